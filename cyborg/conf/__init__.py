"""Internal: the options of cyborg.conf. The options themselves are public."""

import sys
from collections.abc import Iterable, Iterator
from typing import Final

from oslo_config import cfg

from cyborg.conf import bitstreams, services, upgrade_levels
from cyborg.objects.errors import ConfigError

# Without those of cyborg.conf.clients, so that the privileged helper never loads an HTTP client.
SECTIONS: Final = {**services.SECTIONS, **bitstreams.SECTIONS, **upgrade_levels.SECTIONS}
HELPER_SECTION: Final = "cyborg_sys_admin"
BAD_REFERENCE: Final = "a $ in it does not name another option. Write $$ for a plain $."


def register(conf: cfg.ConfigOpts) -> None:
    for section, options in SECTIONS.items():
        conf.register_opts(options, group=None if section == "DEFAULT" else section)


def check(conf: cfg.ConfigOpts, sections: Iterable[str] | None = None) -> None:
    """Read every registered option, since oslo.config notices a bad value only then."""
    for error in bad_values(conf, sections):
        raise error from None


def bad_values(conf: cfg.ConfigOpts, sections: Iterable[str] | None = None) -> Iterator[ConfigError]:
    for name in conf if sections is None else sections:
        if error := _bad_value(conf, "DEFAULT", name):
            yield error
        elif isinstance(group := conf[name], cfg.ConfigOpts.GroupAttr):
            yield from filter(None, (_bad_value(group, name, option) for option in group))


def _bad_value(
    section: cfg.ConfigOpts | cfg.ConfigOpts.GroupAttr, section_name: str, option: str
) -> ConfigError | None:
    outer = sys.exception()
    try:
        section[option]
    except (cfg.Error, ValueError, RecursionError) as error:
        return ConfigError.about(f"[{section_name}] {option}", _cause(error, outer))
    return None


def _cause(error: BaseException, outer: BaseException | None) -> str:
    """The first error of the chain, short of the one that our caller is handling."""
    while error.__context__ is not None and error.__context__ is not outer:
        error = error.__context__
    # oslo.config's own message would quote what follows the $, which is often part of a password.
    if isinstance(error, cfg.NoSuchOptError | cfg.NoSuchGroupError | cfg.TemplateSubstitutionError):
        return BAD_REFERENCE
    return "it refers to itself." if isinstance(error, RecursionError) else str(error)
