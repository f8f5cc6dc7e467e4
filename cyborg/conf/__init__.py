"""Internal: the options of cyborg.conf. The options themselves are public."""

import sys
from collections.abc import Iterable, Sequence

from oslo_config import cfg

from cyborg.conf import bitstreams, clients, services, upgrade_levels
from cyborg.objects.errors import ConfigError

_SECTIONS = {**services.SECTIONS, **bitstreams.SECTIONS, **clients.SECTIONS, **upgrade_levels.SECTIONS}


def register(conf: cfg.ConfigOpts) -> None:
    for section, options in _SECTIONS.items():
        conf.register_opts(options, group=None if section == "DEFAULT" else section)


def list_opts() -> list[tuple[str, Sequence[cfg.Opt]]]:
    return list(_SECTIONS.items())


def check(conf: cfg.ConfigOpts, sections: Iterable[str] | None = None) -> None:
    """Read every registered option, since oslo.config notices a bad value only then."""
    for name in conf if sections is None else sections:
        value = _read(conf, "DEFAULT", name)
        if isinstance(value, cfg.ConfigOpts.GroupAttr):
            for option in value:
                _read(value, name, option)


def _read(section: cfg.ConfigOpts | cfg.ConfigOpts.GroupAttr, section_name: str, option: str) -> object:
    outer = sys.exception()
    try:
        return section[option]
    except (cfg.Error, ValueError, RecursionError) as error:
        raise ConfigError(f"[{section_name}] {option}: {_cause(error, outer)}") from None


def _cause(error: BaseException, outer: BaseException | None) -> str:
    """The first error of the chain, short of the one that our caller is handling."""
    while error.__context__ is not None and error.__context__ is not outer:
        error = error.__context__
    # oslo.config's own message would quote what follows the $, which is often part of a password.
    if isinstance(error, cfg.NoSuchOptError | cfg.NoSuchGroupError | cfg.TemplateSubstitutionError):
        return "a $ in it does not name another option. Write $$ for a plain $."
    return "it refers to itself." if isinstance(error, RecursionError) else str(error)
