"""The lines of cyborg.conf that an error is about."""

from oslo_config import cfg

from cyborg.conf import files, opts
from cyborg.conf.known import KnownOptions
from cyborg.objects.errors import ConfigError


def entries_of(conf: cfg.ConfigOpts, option: str, value: str | None = None) -> list[files.Entry]:
    """Those that give "[section] option" its value. `value` picks one line of a repeatable option."""
    known = KnownOptions(conf, opts.installed(conf))
    found, is_repeatable = [], False
    for entry in files.entries(conf):
        name = known.current_name(entry.section, entry.option)
        if name and "[{}] {}".format(*name).lower() == option.lower():
            found.append(entry)
            is_repeatable = known.is_repeatable(name)
    if not is_repeatable:
        return found[-1:]
    return [entry for entry in found if entry.value == value][:1] or found


def with_location(conf: cfg.ConfigOpts, error: ConfigError) -> ConfigError:
    entries = entries_of(conf, error.option, error.value) if error.option else []
    if not entries:
        return error
    return ConfigError(f"{error.message} ({'; '.join(entry.where for entry in entries)})")
