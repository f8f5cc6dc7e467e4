"""Versioned notifications, sent in the background so that a slow broker delays no bind."""

import logging
import queue

import oslo_messaging
from oslo_config import cfg

from cyborg.objects.base import Message
from cyborg.rpc.transport import EXCHANGE

LOG = logging.getLogger(__name__)
_BACKLOG = 10_000


class Notifier:
    def __init__(self, conf: cfg.ConfigOpts) -> None:
        # oslo.messaging has no other way to register these before a transport is made.
        conf.register_opts(oslo_messaging.notify.notifier._notifier_opts, "oslo_messaging_notifications")
        self.enabled = bool(set(conf.oslo_messaging_notifications.driver) - {"noop"})
        self._backlog: queue.Queue[tuple[str, Message]] = queue.Queue(_BACKLOG)
        if self.enabled:
            oslo_messaging.set_transport_defaults(control_exchange=EXCHANGE)
            transport = oslo_messaging.get_notification_transport(conf)
            self._notifier = oslo_messaging.Notifier(transport, publisher_id=f"cyborg-conductor:{conf.host}")

    def enqueue(self, event_type: str, payload: Message) -> None:
        try:
            self._backlog.put_nowait((event_type, payload))
        except queue.Full:
            LOG.warning("Dropped a %s notification: %d are waiting for the broker.", event_type, _BACKLOG)

    def flush(self) -> None:
        while True:
            try:
                event_type, payload = self._backlog.get_nowait()
            except queue.Empty:
                return
            send = self._notifier.error if event_type.endswith(".error") else self._notifier.info
            send({}, event_type, payload.obj_to_primitive())
