"""Versioned notifications, sent in the background so that a slow broker delays no bind."""

import logging
import queue
from importlib import metadata

import oslo_messaging
from oslo_config import cfg

from cyborg.objects.base import Message
from cyborg.objects.errors import ConfigError, quoted
from cyborg.rpc.transport import opening, register_options

LOG = logging.getLogger(__name__)
_BACKLOG = 10_000
_SECTION = "oslo_messaging_notifications"


class Notifier:
    def __init__(self, conf: cfg.ConfigOpts) -> None:
        register_options(conf, _SECTION)
        drivers = set(conf.oslo_messaging_notifications.driver) - {""}
        known = metadata.entry_points(group="oslo.messaging.notify.drivers").names if drivers else set()
        if unknown := drivers - known:
            # The library would go on without it, and send nothing.
            raise ConfigError.about(
                f"[{_SECTION}] driver", f"{quoted(min(unknown))} is not one of {', '.join(sorted(known))}."
            )
        self.enabled = bool(drivers - {"noop"})
        self._backlog: queue.Queue[tuple[str, Message]] = queue.Queue(_BACKLOG)
        if self.enabled:
            with opening(conf, f"[{_SECTION}] transport_url"):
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
