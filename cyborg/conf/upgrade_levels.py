"""Options that hold services to an earlier release."""

from oslo_config import cfg

from cyborg.objects import releases


def _level(name: str, help_text: str) -> cfg.Opt:
    choices = ["auto", *(str(release.number) for release in releases.RELEASES)]
    return cfg.StrOpt(name, default="auto", choices=choices, help=help_text)


SECTIONS: dict[str, list[cfg.Opt]] = {}

SECTIONS["upgrade_levels"] = [
    _level(
        "conductor",
        "The release to speak to conductors. With auto it is that of the oldest live conductor. Set on the "
        "conductors, it holds for every service; set on another, it is the newest that this one speaks.",
    ),
]


def level(conf: cfg.ConfigOpts, name: str) -> releases.Release | None:
    chosen = conf.upgrade_levels[name]
    return None if chosen == "auto" else releases.at_most(int(chosen))
