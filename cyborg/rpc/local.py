"""An oslo.messaging transport within one process.

Messages go through JSON, as they do over a broker. The stock in-process transports either skip
that, and so hide wire bugs, or spin when idle.
"""

import json
import queue
import random
import threading
from collections import defaultdict
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from typing import Any

import oslo_messaging
from oslo_config import cfg
from oslo_messaging._drivers import base, common

from cyborg.rpc.transport import EXCHANGE, REMOTE_ERROR_MODULES, Transport


@dataclass(frozen=True, slots=True)
class Envelope:
    topic: str
    server: str | None
    method: str
    body: str
    # Gets (JSON, whether it is a failure).
    replies: queue.SimpleQueue[tuple[str, bool]] = field(default_factory=queue.SimpleQueue)


class _Incoming(base.RpcIncomingMessage):
    def __init__(self, envelope: Envelope) -> None:
        super().__init__(*json.loads(envelope.body))
        self._replies = envelope.replies
        self.answered: Future[None] = Future()

    def reply(self, reply: object = None, failure: object = None) -> None:
        """The server calls it for a cast too."""
        try:
            body = common.serialize_remote_exception(failure) if failure else json.dumps(reply)
            self._replies.put((body, bool(failure)))
        finally:
            self.answered.set_result(None)

    def requeue(self) -> None:
        """RPC servers never requeue."""

    def heartbeat(self) -> None:
        """Calls are not monitored within one process."""


class _Listener(base.Listener):
    def __init__(self, bus: "Bus", target: Any) -> None:
        super().__init__(batch_size=1, batch_timeout=None)
        self._bus = bus
        self.topic: str = target.topic
        self.server: str = target.server
        self._unanswered: set[Future[None]] = set()

    def start(self, on_incoming_callback: Any) -> None:
        super().start(on_incoming_callback)
        self._bus.subscribe(self)

    def take(self, envelope: Envelope) -> None:
        incoming = _Incoming(envelope)
        self._unanswered.add(incoming.answered)
        incoming.answered.add_done_callback(self._unanswered.discard)
        self.on_incoming_callback([incoming])

    def stop(self) -> None:
        """Return once every call that it took is answered."""
        self._bus.unsubscribe(self)
        wait(self._unanswered.copy())
        super().stop()

    def cleanup(self) -> None:
        """Stopping leaves nothing behind."""


class LocalTransport(oslo_messaging.transport.RPCTransport):
    """Its listeners have answered all their calls by the time that they stop."""


class Bus:
    """Stands where the broker would."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._listeners: dict[str, list[_Listener]] = defaultdict(list)

    def transport(self, conf: cfg.ConfigOpts) -> Transport:
        return LocalTransport(_Driver(conf, self))

    def subscribe(self, listener: _Listener) -> None:
        with self._lock:
            self._listeners[listener.topic].append(listener)

    def unsubscribe(self, listener: _Listener) -> None:
        with self._lock:
            self._listeners[listener.topic].remove(listener)

    def deliver(self, envelope: Envelope) -> None:
        with self._lock:
            listeners = self._listeners[envelope.topic]
            if not (ready := [one for one in listeners if envelope.server in (None, one.server)]):
                raise oslo_messaging.MessageDeliveryFailure(f"Nothing listens on {envelope.topic}.")
            random.choice(ready).take(envelope)


class _Driver(base.BaseDriver):
    def __init__(self, conf: cfg.ConfigOpts, bus: Bus) -> None:
        super().__init__(conf, None, EXCHANGE, REMOTE_ERROR_MODULES)
        self._bus = bus

    def send(
        self,
        target: Any,
        ctxt: dict[str, Any],
        message: dict[str, Any],
        wait_for_reply: bool | None = None,
        timeout: float | None = None,
        **unused_options: object,
    ) -> object:
        envelope = Envelope(target.topic, target.server, message["method"], json.dumps([ctxt, message]))
        self._bus.deliver(envelope)
        if not wait_for_reply:
            return None
        try:
            body, failed = envelope.replies.get(timeout=timeout)
        except queue.Empty:
            raise oslo_messaging.MessagingTimeout(f"No reply to {envelope.method}.") from None
        if failed:
            raise common.deserialize_remote_exception(body, REMOTE_ERROR_MODULES)
        return json.loads(body)

    def listen(self, target: Any, batch_size: int, batch_timeout: float | None) -> _Listener:
        return _Listener(self._bus, target)

    def send_notification(self, *arguments: object, **options: object) -> None:
        raise oslo_messaging.MessageDeliveryFailure("The in-process transport carries only RPC.")

    def listen_for_notifications(self, *arguments: object) -> None:
        raise oslo_messaging.MessageDeliveryFailure("The in-process transport carries only RPC.")

    def cleanup(self) -> None:
        """There are no connections to close."""
