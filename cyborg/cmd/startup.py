"""What every program does first: read its options, set up logging, and explain a bad option."""

import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from oslo_config import cfg
from oslo_log import log

from cyborg import conf as options
from cyborg.common import memory, release
from cyborg.conf import files
from cyborg.objects.errors import ConfigError, CyborgError
from cyborg.rpc import transport

_QUIET = [
    "alembic=WARN",
    # It logs a traceback for each error that it passes on to us.
    "oslo_db.sqlalchemy.exc_filters=ERROR",
    "oslo_service.backend._threading.service=ERROR",
    "oslo.privsep.daemon=INFO",
]


def program(main: Callable[[], None]) -> Callable[[], None]:
    @functools.wraps(main)
    def run() -> None:
        memory.use_one_arena()
        try:
            with naming_bad_options(cfg.CONF):
                main()
        except CyborgError as error:
            sys.exit(f"error: {error.detail}")
        except KeyboardInterrupt:
            sys.exit(130)

    return run


@contextmanager
def naming_bad_options(conf: cfg.ConfigOpts) -> Iterator[None]:
    """Add the file and line to an error about an option."""
    try:
        yield
    except cfg.Error as error:
        # A library has registered and read its own option, and its message may quote a password.
        raise ConfigError(files.located(conf, next(options.bad_values(conf), str(error)))) from None
    except ConfigError as error:
        raise ConfigError(files.located(conf, error.detail)) from None


def load_options(
    conf: cfg.ConfigOpts,
    arguments: Sequence[str],
    *registrars: Callable[[cfg.ConfigOpts], None],
    **parse_options: Any,
) -> cfg.ConfigOpts:
    read_options(conf, arguments, *registrars, **parse_options)
    with naming_bad_options(conf):
        options.check(conf)
    return conf


def read_options(
    conf: cfg.ConfigOpts,
    arguments: Sequence[str],
    *registrars: Callable[[cfg.ConfigOpts], None],
    **parse_options: Any,
) -> None:
    """Without looking at their values."""
    files.use_our_parser()
    log.register_options(conf)
    transport.register_options(conf)
    for register in (options.register, *registrars):
        register(conf)
    try:
        conf(list(arguments), project="cyborg", version=release.version(), **parse_options)
    except (cfg.Error, OSError) as error:
        raise ConfigError(str(error)) from None


def start_logging(conf: cfg.ConfigOpts) -> None:
    conf.set_default("default_log_levels", [*log.get_default_log_levels(), *_QUIET])
    try:
        log.setup(conf, "cyborg", fix_eventlet=False)
    except (OSError, ValueError, log.LogConfigError) as error:
        raise ConfigError(f"[DEFAULT] log_file, log_dir or log_config_append: {error}") from None
