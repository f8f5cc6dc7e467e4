"""A broker that loses, delays and repeats messages."""

import queue
from dataclasses import replace

import oslo_messaging

from cyborg.rpc.local import Bus


class FaultyBus(Bus):
    def __init__(self):
        super().__init__()
        # What happens to the next message of a method: "lost", "reply lost" or "delayed".
        self.faults = {}
        self.sent = []

    def deliver(self, envelope):
        fault = self.faults.pop(envelope.method, None)
        if fault != "lost" and envelope.method != "nudge":
            self.sent.append(envelope)
        if fault is None:
            super().deliver(envelope)
            return
        if fault == "reply lost":
            self.repeat(envelope)
        raise oslo_messaging.MessagingTimeout(f"{envelope.method}: {fault}")

    def last(self, method):
        return next(envelope for envelope in reversed(self.sent) if envelope.method == method)

    def repeat(self, envelope):
        """Deliver it now, and drop the reply."""
        copy = replace(envelope, replies=queue.SimpleQueue())
        super().deliver(copy)
        body, failed = copy.replies.get(timeout=60)
        assert not failed or "cyborg.objects.errors" in body, body
