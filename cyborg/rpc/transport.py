"""oslo.messaging, set up for our messages."""

import socket
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import oslo_messaging
from oslo_config import cfg
from oslo_context import context as oslo_context
from oslo_versionedobjects import base

from cyborg.objects import errors
from cyborg.objects.base import Message
from cyborg.objects.errors import ConfigError, Unavailable

Transport = Any
REMOTE_ERROR_MODULES = [errors.__name__]
EXCHANGE = "cyborg"
_AMQP_PORT, _AMQPS_PORT = 5672, 5671
_STOP_PATIENCE = 10


class Serializer(base.VersionedObjectSerializer):
    """Arguments and replies are versioned objects; the context is only the request id, for logs."""

    OBJ_BASE_CLASS = Message  # type: ignore[assignment]

    def serialize_context(self, context: Any) -> dict[str, str | None]:
        current = oslo_context.get_current()
        return {"request_id": current.request_id if current else None}

    def deserialize_context(self, context: Any) -> oslo_context.RequestContext:
        return oslo_context.RequestContext(request_id=context.get("request_id"))


def connect(conf: cfg.ConfigOpts) -> Transport:
    """The broker that `transport_url` names. Nothing is sent until it is used."""
    oslo_messaging.set_transport_defaults(control_exchange=EXCHANGE)
    try:
        return oslo_messaging.get_rpc_transport(conf, allowed_remote_exmods=REMOTE_ERROR_MODULES)
    except (oslo_messaging.InvalidTransportURL, oslo_messaging.DriverLoadFailure, ValueError):
        # The library's message would show the password.
        raise ConfigError(
            "[DEFAULT] transport_url: it is not a URL like rabbit://USER:PASSWORD@HOST/."
        ) from None


def check_broker(conf: cfg.ConfigOpts) -> None:
    """Raise Unavailable unless one of the brokers accepts connections."""
    url = oslo_messaging.TransportURL.parse(conf)
    if url.transport not in ("rabbit", "kombu"):
        return
    default_port = _AMQPS_PORT if conf.oslo_messaging_rabbit.ssl else _AMQP_PORT
    brokers = [(host.hostname, host.port or default_port) for host in url.hosts]
    failures = []
    for hostname, port in brokers or [("localhost", default_port)]:
        try:
            socket.create_connection((hostname, port), timeout=5).close()
        except OSError as error:
            failures.append(f"{hostname}:{port}: {error.strerror or error}")
        else:
            return
    raise Unavailable("; ".join(failures))


class Server:
    """Serves the methods of `endpoints` that are marked with `oslo_messaging.expose`."""

    def __init__(self, transport: Transport, topic: str, name: str, endpoints: Sequence[object]) -> None:
        self._server = oslo_messaging.get_rpc_server(
            transport,
            oslo_messaging.Target(topic=topic, server=name),
            endpoints,
            serializer=Serializer(),
            access_policy=oslo_messaging.ExplicitRPCAccessPolicy,
        )
        # The default pool makes a thread for each of its first 64 calls, and takes a second to stop.
        self._server._executor_cls = ThreadPoolExecutor
        self._started = False

    def start(self) -> None:
        self._server.start()
        self._started = True

    def stop(self) -> None:
        """Finish the calls in progress, and take no more. Without its broker, the library never would."""
        if self._started:
            self._started = False
            stopper = threading.Thread(target=self._drain, name="RPC server's stop", daemon=True)
            stopper.start()
            stopper.join(_STOP_PATIENCE)

    def _drain(self) -> None:
        self._server.stop()
        self._server.wait()
