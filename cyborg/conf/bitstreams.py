"""Options for the images that devices are programmed with."""

from oslo_config import cfg

SECTIONS: dict[str, list[cfg.Opt]] = {}

SECTIONS["bitstreams"] = [
    cfg.StrOpt(
        "directory",
        help="Take bitstreams from here instead of from Glance: each file X that has a side file X.yaml. "
        "The API and the agents need the same files.",
    ),
    cfg.ListOpt(
        "trusted_owners",
        default=[],
        help="Ids of the projects among whose images the API looks for an accel:function_id. "
        "With none, it looks among public images. A directory's public images always count.",
    ),
    cfg.IntOpt("max_size_mb", default=512, min=1, help="The largest bitstream, in MiB."),
    cfg.IntOpt(
        "cache_size_mb",
        default=4096,
        min=1,
        help="MiB of bitstreams that an agent keeps. Those of held devices must all fit.",
    ),
    cfg.IntOpt(
        "download_timeout",
        default=240,
        min=1,
        max=86400,
        help="Seconds after which an agent gives up a download, retries included.",
    ),
    cfg.BoolOpt(
        "require_signature",
        default=False,
        help="Take only signed bitstreams. An agent verifies the signature; the API only refuses "
        "an unsigned image early.",
    ),
    cfg.StrOpt(
        "certificate_directory",
        default="/etc/cyborg/bitstream-certificates",
        help="Where an agent finds the trusted signers' certificates, each named "
        "<img_signature_certificate_uuid>.pem.",
    ),
]
