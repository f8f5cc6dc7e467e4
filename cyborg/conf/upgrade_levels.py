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
    _level(
        "agent",
        "On conductors: the newest release whose operations are asked of agents. With auto it is each "
        "agent's own.",
    ),
    _level(
        "api",
        "On API servers: offer only the microversions of this release, so that a client sees the same "
        "range on every server while they are being upgraded. With auto, all are offered.",
    ),
]


def level(conf: cfg.ConfigOpts, name: str) -> releases.Release | None:
    chosen = conf.upgrade_levels[name]
    return None if chosen == "auto" else releases.at_most(int(chosen))
