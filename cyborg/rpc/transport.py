"""The connection to the message broker."""

import functools
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import amqp
import kombu.exceptions
import oslo_messaging
from oslo_config import cfg
from oslo_messaging import opts

from cyborg import conf as options
from cyborg.objects import errors
from cyborg.objects.errors import ConfigError, Unavailable

Transport = Any
REMOTE_ERROR_MODULES = [errors.__name__]
EXCHANGE = "cyborg"
# oslo.messaging lets the refusal of a login, or of a new connection, through as it is.
BROKER_ERRORS = (
    oslo_messaging.MessagingException,
    oslo_messaging.MessageUndeliverable,
    amqp.AMQPError,
    kombu.exceptions.KombuError,
    OSError,
)
# oslo.messaging uses it even with TLS, unless the URL has another.
_DEFAULT_PORT = 5672
_METRICS = "oslo_messaging_metrics"


@functools.cache
def _library_options() -> dict[str | None, list[cfg.Opt]]:
    # First, since the list holds copies, which must equal what the library registers later.
    oslo_messaging.set_transport_defaults(control_exchange=EXCHANGE)
    return dict(opts.list_opts())


def register_options(conf: cfg.ConfigOpts, section: str | None = None) -> None:
    """One section of oslo.messaging's options, which it would register only as it makes a transport."""
    conf.register_opts(_library_options()[section], section)


def connect(conf: cfg.ConfigOpts) -> Transport:
    """The broker that `transport_url` names. Nothing is sent until it is used."""
    with opening(conf, "[DEFAULT] transport_url"):
        return oslo_messaging.get_rpc_transport(conf, allowed_remote_exmods=REMOTE_ERROR_MODULES)


@contextmanager
def opening(conf: cfg.ConfigOpts, url_option: str) -> Iterator[None]:
    """Around the making of a transport: sets our exchange, and explains a bad option."""
    oslo_messaging.set_transport_defaults(control_exchange=EXCHANGE)
    try:
        yield
    except (oslo_messaging.InvalidTransportURL, oslo_messaging.DriverLoadFailure, ValueError):
        # The fault may be in one of the driver's own options, which it has only now registered.
        options.check(conf)
        # The library's message would show the password.
        raise ConfigError.about(url_option, "it is not a URL like rabbit://USER:PASSWORD@HOST/.") from None


def client_for(transport: Transport, target: Any, **settings: Any) -> Any:
    client = oslo_messaging.get_rpc_client(transport, target, **settings)
    if _METRICS not in transport.conf:
        # Older releases of the library read this for each call, but register it only on the global options.
        transport.conf.register_opt(cfg.BoolOpt("metrics_enabled"), _METRICS)
        transport.conf.set_override("metrics_enabled", False, _METRICS)
    return client


def check_broker(transport: Transport) -> None:
    """Raise Unavailable unless one of the brokers lets us in."""
    _check_ports(broker_addresses(transport.conf))
    # No queue is bound to this topic, so the broker drops the message.
    client = client_for(transport, oslo_messaging.Target(topic="cyborg-probe"), retry=0)
    try:
        with explaining_other_queues():
            client.cast({}, "probe")
    except BROKER_ERRORS as error:
        raise Unavailable("It does not let us in; check [DEFAULT] transport_url.") from error


def broker_addresses(conf: cfg.ConfigOpts) -> list[tuple[str, int]]:
    """Where oslo.messaging looks for RabbitMQ. Empty for another kind of transport."""
    url = oslo_messaging.TransportURL.parse(conf)
    if url.transport not in ("rabbit", "kombu"):
        return []
    addresses = [(host.hostname, host.port or _DEFAULT_PORT) for host in url.hosts]
    return addresses or [("localhost", _DEFAULT_PORT)]


def _check_ports(addresses: list[tuple[str, int]]) -> None:
    """The library would log each refused connection as an error."""
    failures = []
    for hostname, port in addresses:
        try:
            socket.create_connection((hostname, port), timeout=5).close()
        except (OSError, UnicodeError, OverflowError) as error:
            failures.append(f"{hostname}:{port}: {error}")
        else:
            return
    if failures:
        raise Unavailable("; ".join(failures))


@contextmanager
def explaining_other_queues() -> Iterator[None]:
    try:
        yield
    except BROKER_ERRORS as error:
        if not _is_failed_precondition(error):
            raise
        raise ConfigError(
            "[oslo_messaging_rabbit] rabbit_quorum_queue, rabbit_transient_quorum_queue or "
            "amqp_durable_queues: the broker has our queues or exchanges already, and of another kind. "
            "doc/admin/scaling.md says how to switch."
        ) from error


def _is_failed_precondition(error: BaseException | None) -> bool:
    """oslo.messaging raises an error of its own while it handles the broker's."""
    if error is None:
        return False
    return isinstance(error, amqp.PreconditionFailed) or _is_failed_precondition(error.__context__)
