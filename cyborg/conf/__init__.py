"""Internal: the options of cyborg.conf. The options themselves are public."""

from collections.abc import Sequence

from oslo_config import cfg

from cyborg.conf import clients, services
from cyborg.objects.errors import ConfigError

_SECTIONS = {**services.SECTIONS, **clients.SECTIONS}


def register(conf: cfg.ConfigOpts) -> None:
    for section, options in _SECTIONS.items():
        conf.register_opts(options, group=None if section == "DEFAULT" else section)


def list_opts() -> list[tuple[str, Sequence[cfg.Opt]]]:
    return list(_SECTIONS.items())


def check(conf: cfg.ConfigOpts) -> None:
    """Read every registered option, since oslo.config notices a bad value only then."""
    for name in conf:
        value = _read(conf, "DEFAULT", name)
        if isinstance(value, cfg.ConfigOpts.GroupAttr):
            for option in value:
                _read(value, name, option)


def _read(section: cfg.ConfigOpts | cfg.ConfigOpts.GroupAttr, section_name: str, option: str) -> object:
    try:
        return section[option]
    except (cfg.Error, ValueError, RecursionError) as error:
        raise ConfigError(f"[{section_name}] {option}: {error}") from None
