"""Having oslo.config read the files, and saying where it finds fault with them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

from oslo_config import cfg

from cyborg import conf as options
from cyborg.common import release
from cyborg.conf import files, known, slips
from cyborg.objects.errors import ConfigError

_PROJECT = "cyborg"


def parse(conf: cfg.ConfigOpts, arguments: Sequence[str], **parse_options: Any) -> None:
    default_files = parse_options.get("default_config_files", cfg.find_config_files(_PROJECT))
    default_dirs = parse_options.get("default_config_dirs", cfg.find_config_dirs(_PROJECT))
    files.make_index(conf, arguments, default_files, default_dirs)
    slips.check(conf)
    with _explaining_errors(conf):
        conf(list(arguments), project=_PROJECT, version=release.version(), **parse_options)


def reload(conf: cfg.ConfigOpts) -> None:
    """Take up the options that may change at run time, such as debug."""
    as_they_are_now = cfg.ConfigOpts()
    files.make_index(as_they_are_now, files.index_of(conf).as_arguments(), (), ())
    with _explaining_errors(as_they_are_now):
        conf.mutate_config_files()


@contextmanager
def _explaining_errors(indexed: cfg.ConfigOpts) -> Iterator[None]:
    logging_entries = _logging_entries(indexed)
    _check_switches(logging_entries)
    try:
        yield
    except (cfg.NoSuchOptError, cfg.NoSuchGroupError, cfg.TemplateSubstitutionError, RecursionError):
        places = [f"{entry.name} in {entry.where}" for entry, _ in logging_entries if "$" in entry.value]
        raise ConfigError(f"{'; '.join(places) or 'A logging option'}: {options.BAD_REFERENCE}") from None
    except (cfg.Error, OSError) as error:
        raise ConfigError(str(error)) from None


def _logging_entries(conf: cfg.ConfigOpts) -> list[tuple[files.Entry, cfg.Opt]]:
    """The command line has these options too, so oslo.config reads them at once, and blames that."""
    last = {entry.option: entry for entry in files.entries(conf) if entry.section == "DEFAULT"}
    return [(last[one.dest], one) for one in _logging_options() if one.dest in last] if last else []


@cache
def _logging_options() -> list[cfg.Opt]:
    return [option for _, declared in known.of_namespaces("oslo.log") for option in declared]


def _check_switches(logging_entries: Sequence[tuple[files.Entry, cfg.Opt]]) -> None:
    for entry, option in logging_entries:
        if isinstance(option, cfg.BoolOpt) and "$" not in entry.value:
            try:
                option.type(entry.value)
            except ValueError as error:
                cause = files.TRAILING_COMMENT if entry.has_trailing_comment else error
                raise ConfigError(f"{entry.name}: {cause} ({entry.where})") from None
