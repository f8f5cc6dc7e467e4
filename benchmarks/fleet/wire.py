"""oslo.messaging's calls over one AMQP connection, with any number of them waiting at once.

The library needs a thread for each waiting call, and 10,000 threads would measure the generator.
"""

import heapq
import itertools
import json
import time
import uuid
from collections import Counter
from collections.abc import Callable, Generator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import amqp

from cyborg.objects.base import Message
from cyborg.objects.errors import Unavailable
from cyborg.objects.releases import CURRENT
from cyborg.rpc import calls
from cyborg.rpc.serializer import ClientSerializer, Peer
from cyborg.rpc.transport import EXCHANGE

_TIMEOUT = 60


@dataclass(frozen=True, slots=True)
class Call:
    method: calls.Method[Any, Any]
    # Or its primitive, where making the message would cost the generator as much as a conductor.
    message: Message | dict[str, Any]
    background: bool = False


# It yields a call, and gets the reply or Unavailable; or it yields seconds to sleep.
Script = Generator[Call | float, Any, None]


class Wire:
    def __init__(self, address: str, on_nudge: Callable[[str, list[str]], None]) -> None:
        self.answered: Counter[str] = Counter()
        self._on_nudge = on_nudge
        self._waiting: dict[str, tuple[Script, Call]] = {}
        self._timers: list[tuple[float, int, Script | str]] = []
        self._order = itertools.count()
        self._connection = amqp.Connection(address)
        self._connection.connect()
        self._channel = channel = self._connection.channel()
        self._replies = channel.queue_declare(f"reply_{uuid.uuid4().hex}", exclusive=True).queue
        channel.basic_consume(self._replies, callback=self._on_reply, no_ack=True)
        nudges = channel.queue_declare(exclusive=True).queue
        channel.queue_bind(nudges, EXCHANGE, f"{calls.AGENT.name}.*")
        channel.basic_consume(nudges, callback=self._on_cast, no_ack=True)

    def start(self, script: Script, delay: float = 0) -> None:
        self._at(delay, script)

    def drop_all_scripts(self) -> None:
        self._waiting.clear()
        self._timers.clear()

    def run_briefly(self) -> None:
        now = time.monotonic()
        while self._timers and self._timers[0][0] <= now:
            if not isinstance(due := heapq.heappop(self._timers)[2], str):
                self._advance(due, None)
            elif unanswered := self._waiting.pop(due, None):
                self.answered["timed out"] += 1
                self._advance(unanswered[0], Unavailable("No conductor answered in time."))
        pause = self._timers[0][0] - time.monotonic() if self._timers else 1
        with suppress(TimeoutError):
            self._connection.drain_events(min(max(pause, 0.001), 0.05))

    def _at(self, delay: float, what: Script | str) -> None:
        heapq.heappush(self._timers, (time.monotonic() + delay, next(self._order), what))

    def _advance(self, script: Script, answer: object) -> None:
        with suppress(StopIteration):
            wish = script.throw(answer) if isinstance(answer, Unavailable) else script.send(answer)
            if isinstance(wish, Call):
                self._send(script, wish)
            else:
                self._at(wish, script)

    def _send(self, script: Script, call: Call) -> None:
        call_id = uuid.uuid4().hex
        content = {
            "method": call.method.name,
            "version": call.method.since,
            "args": {"message": call.message if isinstance(call.message, dict) else primitive(call.message)},
            "_msg_id": call_id,
            "_unique_id": call_id,
            "_reply_q": self._replies,
        }
        body = json.dumps({"oslo.version": "2.0", "oslo.message": json.dumps(content)})
        message = amqp.Message(body, content_type="application/json", expiration=str(_TIMEOUT * 1000))
        topic = calls.BACKGROUND.name if call.background else calls.CONDUCTOR.name
        self._channel.basic_publish(message, EXCHANGE, topic)
        self._waiting[call_id] = (script, call)
        self._at(_TIMEOUT, call_id)

    def _on_reply(self, message: amqp.Message) -> None:
        content = _content(message)
        if (waiting := self._waiting.pop(content["_msg_id"], None)) is None:
            return
        script, call = waiting
        self.answered["failed" if content["failure"] else call.method.name] += 1
        if content["failure"]:
            self._advance(script, Unavailable(content["failure"]))
        else:
            self._advance(script, call.method.reply.obj_from_primitive(content["result"]))

    def _on_cast(self, message: amqp.Message) -> None:
        nudge = calls.NUDGE.argument.obj_from_primitive(_content(message)["args"]["message"])
        self._on_nudge(message.delivery_info["routing_key"].partition(".")[2], list(nudge.targets))


def primitive(message: Message) -> dict[str, Any]:
    return ClientSerializer().serialize_entity(Peer(CURRENT), message)


def _content(message: amqp.Message) -> Any:
    return json.loads(json.loads(message.body)["oslo.message"])
