"""Serving the methods of a topic, with oslo.messaging's own server."""

import threading
import time
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import oslo_messaging

from cyborg.objects import releases
from cyborg.objects.errors import CyborgError
from cyborg.objects.releases import CURRENT, Release
from cyborg.rpc import calls, stopping
from cyborg.rpc.calls import A, Method, R, Topic
from cyborg.rpc.local import LocalTransport
from cyborg.rpc.serializer import Peer, ServerSerializer
from cyborg.rpc.throttle import Throttle
from cyborg.rpc.transport import Transport, broker_addresses, explaining_other_queues

_STOP_TIMEOUT = 10


class _Endpoint:
    def __init__(self, version: str) -> None:
        self.target = oslo_messaging.Target(version=version)


class Server:
    """One topic, with a pool of threads of its own. `pin` gives the oldest release among its servers."""

    def __init__(
        self,
        transport: Transport,
        topic: Topic,
        name: str,
        *,
        pin: Callable[[], Release] = lambda: CURRENT,
        throttle: Throttle | None = None,
    ) -> None:
        self._transport = transport
        self._pin = pin
        self._throttle = throttle
        self._endpoint = _Endpoint(topic.version_in(CURRENT))
        self._server = oslo_messaging.get_rpc_server(
            transport,
            oslo_messaging.Target(topic=topic.name, server=name),
            [self._endpoint],
            serializer=ServerSerializer(topic.service, pin),
            access_policy=oslo_messaging.ExplicitRPCAccessPolicy,
        )
        self._is_started = False

    def serve(self, method: Method[A, R], handler: Callable[[A], R]) -> None:
        @oslo_messaging.expose
        @oslo_messaging.expected_exceptions(CyborgError)
        def dispatch(caller: Peer, message: object) -> R:
            if not isinstance(message, method.argument):
                raise ValueError(f"{method.name} takes {method.argument.obj_name()}.")
            try:
                _check_known_to_every_conductor(method, message, self._pin())
                with self._throttle.slot_for(method) if self._throttle else nullcontext():
                    return handler(message)
            except CyborgError as error:
                if error.since <= caller.release.number:
                    raise
                bases = (base for base in type(error).__mro__ if issubclass(base, CyborgError))
                known = next(base for base in bases if base.since <= caller.release.number)
                raise known(error.message) from None

        setattr(self._endpoint, method.name, dispatch)

    def start(self) -> None:
        with explaining_other_queues():
            self._server.start(override_pool_size=self._throttle.threads if self._throttle else None)
        self._is_started = True

    def stop(self) -> None:
        stop_together(self)

    def begin_to_stop(self) -> threading.Thread:
        """The thread ends once the server takes no more calls, and has answered those that it took."""
        return _in_background(self._drain)

    def _drain(self) -> None:
        if not self._is_started:
            return
        self._is_started = False
        self._server.stop()
        if isinstance(self._transport, LocalTransport):
            # Every call is answered by now, and the pool's idle threads take a second to end.
            _in_background(self._server.wait)
            return
        if broker_addresses(self._transport.conf):
            stopping.give_back_unread_calls(self._server)
        self._server.wait()


def stop_together(*servers: Server) -> None:
    """Finish the calls in progress, and take no more. Without its broker, the library never would."""
    deadline = time.monotonic() + _STOP_TIMEOUT
    for thread in [server.begin_to_stop() for server in servers]:
        thread.join(deadline - time.monotonic())


def _check_known_to_every_conductor(method: Method[A, R], message: A, pin: Release) -> None:
    """What this one would store, the older ones would have to carry on with."""
    if pin is not CURRENT:
        with calls.advising_to_upgrade_conductors():
            if releases.is_past(method.since, method.topic.version_in(pin)):
                raise method.unknown_to(pin)
            message.check_known_to(pin)


def _in_background(work: Callable[[], Any]) -> threading.Thread:
    thread = threading.Thread(target=work, name="RPC server's stop", daemon=True)
    thread.start()
    return thread
