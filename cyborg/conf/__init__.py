"""Internal: the options of cyborg.conf. The options themselves are public."""

import sys
from collections.abc import Iterable, Iterator, Sequence

from oslo_config import cfg

from cyborg.conf import bitstreams, services, upgrade_levels
from cyborg.objects.errors import ConfigError

_OWN_SECTIONS = {**services.SECTIONS, **bitstreams.SECTIONS, **upgrade_levels.SECTIONS}


def register(conf: cfg.ConfigOpts, *, with_clients: bool = True) -> None:
    for section, options in list_opts() if with_clients else _OWN_SECTIONS.items():
        conf.register_opts(options, group=None if section == "DEFAULT" else section)


def list_opts() -> list[tuple[str, Sequence[cfg.Opt]]]:
    # Only here, so that the privileged helper never loads an HTTP client.
    from cyborg.conf import clients

    return [*_OWN_SECTIONS.items(), *clients.SECTIONS.items()]


def check(conf: cfg.ConfigOpts, sections: Iterable[str] | None = None) -> None:
    """Read every registered option, since oslo.config notices a bad value only then."""
    for message in bad_values(conf, sections):
        raise ConfigError(message) from None


def bad_values(conf: cfg.ConfigOpts, sections: Iterable[str] | None = None) -> Iterator[str]:
    for name in conf if sections is None else sections:
        if message := _fault(conf, "DEFAULT", name):
            yield message
        elif isinstance(group := conf[name], cfg.ConfigOpts.GroupAttr):
            yield from filter(None, (_fault(group, name, option) for option in group))


def _fault(section: cfg.ConfigOpts | cfg.ConfigOpts.GroupAttr, section_name: str, option: str) -> str | None:
    outer = sys.exception()
    try:
        section[option]
    except (cfg.Error, ValueError, RecursionError) as error:
        return f"[{section_name}] {option}: {_cause(error, outer)}"
    return None


def _cause(error: BaseException, outer: BaseException | None) -> str:
    """The first error of the chain, short of the one that our caller is handling."""
    while error.__context__ is not None and error.__context__ is not outer:
        error = error.__context__
    # oslo.config's own message would quote what follows the $, which is often part of a password.
    if isinstance(error, cfg.NoSuchOptError | cfg.NoSuchGroupError | cfg.TemplateSubstitutionError):
        return "a $ in it does not name another option. Write $$ for a plain $."
    return "it refers to itself." if isinstance(error, RecursionError) else str(error)
