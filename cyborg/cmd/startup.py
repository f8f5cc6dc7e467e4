"""What every service does first: read and check its options, and set up logging."""

from collections.abc import Sequence
from typing import Any

from oslo_config import cfg
from oslo_log import log

from cyborg import conf as options
from cyborg.cmd import command_line
from cyborg.cmd.command_line import Registrar
from cyborg.conf import slips
from cyborg.conf.logs import log_destination
from cyborg.objects.errors import ConfigError
from cyborg.rpc import transport

_QUIET = [
    "alembic=WARN",
    # It logs a traceback for each error that it passes on to us.
    "oslo_db.sqlalchemy.exc_filters=ERROR",
    "oslo_service.backend=ERROR",
    "oslo.privsep.daemon=INFO",
]


def load_options(
    conf: cfg.ConfigOpts,
    arguments: Sequence[str],
    *registrars: Registrar,
    with_clients: bool = True,
    **parse_options: Any,
) -> cfg.ConfigOpts:
    """Without the options for reaching other OpenStack services, no HTTP client is loaded."""
    clients = [_register_clients] if with_clients else []
    command_line.read(conf, arguments, transport.register_options, *clients, *registrars, **parse_options)
    with command_line.naming_bad_options(conf):
        options.check(conf)
    return conf


def add_options(conf: cfg.ConfigOpts, *registrars: Registrar) -> None:
    """For a program that has read its command line before it loaded the libraries."""
    for register in (transport.register_options, _register_clients, *registrars):
        register(conf)
    slips.check(conf)


def _register_clients(conf: cfg.ConfigOpts) -> None:
    from cyborg.conf import clients

    clients.register(conf)


def start_logging(conf: cfg.ConfigOpts) -> None:
    # With nowhere else to go, oslo.log would write among the results on stdout.
    conf.set_default("use_stderr", not (log_destination(conf) or conf.use_journal))
    conf.set_default("default_log_levels", [*log.get_default_log_levels(), *_QUIET])
    try:
        log.setup(conf, "cyborg", fix_eventlet=False)
    except (OSError, ValueError, log.LogConfigError) as error:
        option = log_destination(conf) or "use_syslog"
        raise ConfigError.about(f"[DEFAULT] {option}", str(error)) from None
