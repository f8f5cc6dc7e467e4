"""Options for reaching the other OpenStack services."""

from keystoneauth1 import loading
from oslo_config import cfg

_TIMEOUT = 30
_GLANCES_OLD_NAMES = {
    "insecure": [cfg.DeprecatedOpt("api_insecure", group="glance")],
    "cafile": [cfg.DeprecatedOpt("ca_file", group="ssl")],
    "certfile": [cfg.DeprecatedOpt("cert_file", group="ssl")],
    "keyfile": [cfg.DeprecatedOpt("key_file", group="ssl")],
}


def _login_options(old_names: dict[str, list[cfg.DeprecatedOpt]] | None = None) -> list[cfg.Opt]:
    options = [*loading.get_session_conf_options(old_names), *loading.get_auth_common_conf_options()]
    # Without a timeout, one hung call would stop a background loop for good.
    cfg.set_defaults(options, timeout=_TIMEOUT)
    return options


def _endpoint_options(service_type: str) -> list[cfg.Opt]:
    options = loading.get_adapter_conf_options(include_deprecated=False)
    cfg.set_defaults(options, service_type=service_type, valid_interfaces=["internal", "public"])
    return options


SECTIONS = {
    "placement": [*_login_options(), *_endpoint_options("placement")],
    "nova": [*_login_options(), *_endpoint_options("compute")],
    "glance": [
        cfg.IntOpt(
            "num_retries", default=0, min=0, help="Further tries of a download that broke off, 1 s apart."
        ),
        *_login_options(_GLANCES_OLD_NAMES),
        *_endpoint_options("image"),
    ],
    "service_user": [
        cfg.BoolOpt(
            "send_service_user_token",
            default=False,
            help="Send Glance this section's token beside the caller's, which then counts even if it has "
            "just expired.",
        ),
        *_login_options(),
    ],
}


def register(conf: cfg.ConfigOpts) -> None:
    for section, options in SECTIONS.items():
        conf.register_opts(options, group=section)
