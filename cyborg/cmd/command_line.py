"""Reading a program's arguments and files. It loads few libraries, so that --help answers at once."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from oslo_config import cfg
from oslo_log import log

from cyborg import conf as options
from cyborg.common.program import running
from cyborg.conf import parsing
from cyborg.objects.errors import ConfigError

Registrar = Callable[[cfg.ConfigOpts], None]


@contextmanager
def program(failure: int = 1) -> Iterator[None]:
    with running(failure), naming_bad_options(cfg.CONF):
        yield


@contextmanager
def naming_bad_options(conf: cfg.ConfigOpts) -> Iterator[None]:
    """Add the file and line to an error about an option."""
    try:
        yield
    except cfg.Error as error:
        # A library has registered and read its own option, and its message may quote a password.
        raise _with_location(conf, next(options.bad_values(conf), ConfigError(str(error)))) from None
    except ConfigError as error:
        raise _with_location(conf, error) from None


def _with_location(conf: cfg.ConfigOpts, error: ConfigError) -> ConfigError:
    # It knows the options of every library, and so loads them.
    from cyborg.conf import locations

    return locations.with_location(conf, error)


def read(
    conf: cfg.ConfigOpts, arguments: Sequence[str], *registrars: Registrar, **parse_options: Any
) -> None:
    """With the options of logging, our own, and those of `registrars`. Their values are not checked yet."""
    for register in (log.register_options, options.register, *registrars):
        register(conf)
    parsing.parse(conf, arguments, **parse_options)


def read_with_subcommands(add_commands: Callable[[Any], None]) -> cfg.ConfigOpts:
    """This process's own arguments. Without a subcommand, it prints the help and ends."""
    conf = cfg.CONF
    conf.register_cli_opt(cfg.SubCommandOpt("command", handler=add_commands))
    read(conf, sys.argv[1:])
    if conf.command.name is None:
        conf.print_help(sys.stderr)
        sys.exit(2)
    return conf
