"""oslo.messaging, set up for our messages."""

import socket
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any

import amqp
import kombu.exceptions
import oslo_messaging
from oslo_config import cfg
from oslo_context import context as oslo_context
from oslo_messaging._drivers import amqpdriver

from cyborg import conf as options
from cyborg.objects import errors
from cyborg.objects.errors import ConfigError, Unavailable
from cyborg.rpc.lanes import Lanes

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
_AMQP_PORT, _AMQPS_PORT = 5672, 5671
_STOP_PATIENCE = 10
# After each message the library would wake at 1, 2, 4, ... ms for late acknowledgements, which RPC never has.
amqpdriver.ACK_REQUEUE_EVERY_SECONDS_MIN = 0.25


class Serializer(oslo_messaging.NoOpSerializer):
    """Arguments and replies come encoded; the context is only the request id, for logs."""

    def serialize_context(self, context: Any) -> dict[str, str | None]:
        current = oslo_context.get_current()
        return {"request_id": current.request_id if current else None}

    def deserialize_context(self, context: Any) -> oslo_context.RequestContext:
        return oslo_context.RequestContext(request_id=context.get("request_id"))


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
        raise ConfigError(f"{url_option}: it is not a URL like rabbit://USER:PASSWORD@HOST/.") from None


def check_broker(transport: Transport) -> None:
    """Raise Unavailable unless one of the brokers lets us in."""
    _check_broker_ports(transport.conf)
    # No queue is bound to this topic, so the broker drops the message.
    client = oslo_messaging.get_rpc_client(transport, oslo_messaging.Target(topic="cyborg-probe"), retry=0)
    try:
        with _explaining_other_queues():
            client.cast({}, "probe")
    except BROKER_ERRORS as error:
        raise Unavailable("It does not let us in; check [DEFAULT] transport_url.") from error


def _check_broker_ports(conf: cfg.ConfigOpts) -> None:
    """The library would log each refused connection as an error."""
    url = oslo_messaging.TransportURL.parse(conf)
    if url.transport not in ("rabbit", "kombu"):
        return
    default_port = _AMQPS_PORT if conf.oslo_messaging_rabbit.ssl else _AMQP_PORT
    brokers = [(host.hostname, host.port or default_port) for host in url.hosts]
    failures = []
    for hostname, port in brokers or [("localhost", default_port)]:
        try:
            socket.create_connection((hostname, port), timeout=5).close()
        except (OSError, UnicodeError, OverflowError) as error:
            failures.append(f"{hostname}:{port}: {error}")
        else:
            return
    raise Unavailable("; ".join(failures))


class Server:
    """Serves the methods of `endpoint` that are marked with `oslo_messaging.expose`."""

    def __init__(self, transport: Transport, topics: Sequence[str], name: str, endpoint: object) -> None:
        self._servers = [
            oslo_messaging.get_rpc_server(
                transport,
                oslo_messaging.Target(topic=topic, server=name),
                [endpoint],
                serializer=Serializer(),
                access_policy=oslo_messaging.ExplicitRPCAccessPolicy,
            )
            for topic in topics
        ]
        self._started: list[Any] = []
        self._lanes: Lanes | None = None

    def start(self, lanes: Lanes | None = None) -> None:
        self._lanes = lanes
        for server in self._servers:
            # The default pool makes a thread for each of its first 64 calls, and takes a second to stop.
            server._executor_cls = ThreadPoolExecutor
            if lanes:
                server._on_incoming = partial(lanes.submit, server._process_incoming)
            with _explaining_other_queues():
                server.start()
            self._started.append(server)

    def stop(self) -> None:
        """Finish the calls in progress, and take no more. Without its broker, the library never would."""
        started, self._started = self._started, []
        if started:
            _in_background(self._drain, started).join(_STOP_PATIENCE)

    def _drain(self, servers: Sequence[Any]) -> None:
        # Together, since each takes up to a second to notice.
        for stopper in [_in_background(_stop_listening, server) for server in servers]:
            stopper.join()
        if self._lanes:
            self._lanes.close()
        for server in servers:
            server.wait()


def _stop_listening(server: Any) -> None:
    """Give the broker back the calls that it has sent since. The library would acknowledge and drop them."""
    server.stop()
    if listener := getattr(server.listener, "_poll_style_listener", None):
        for consumer in getattr(listener.conn, "_consumers", ()):
            consumer.callback = lambda message: None
        listener.cleanup()


@contextmanager
def _explaining_other_queues() -> Iterator[None]:
    try:
        yield
    except BROKER_ERRORS as error:
        if "PRECONDITION_FAILED" not in str(error):
            raise
        raise ConfigError(
            "[oslo_messaging_rabbit] rabbit_quorum_queue, rabbit_transient_quorum_queue or "
            "amqp_durable_queues: the broker has our queues or exchanges already, and of another kind. "
            "doc/scaling.md says how to switch."
        ) from error


def _in_background(work: Callable[..., None], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=arguments, name="RPC server's stop", daemon=True)
    thread.start()
    return thread
