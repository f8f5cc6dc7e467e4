"""Which of a conductor's calls go first. Everything does, but heartbeats, reports and restores."""

import queue
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from functools import partial
from typing import Any, Final

from oslo_config import cfg
from oslo_messaging import server
from oslo_messaging.rpc import client

from cyborg.common.precedence import Precedence, Routine

# Beside a message's own keys. Release 18 does not send it.
URGENT: Final = "cyborg_object.urgent"
# A call that waits for a lock, or cannot deliver its reply, loses its turn after this many seconds.
_TURN = 1
_THREADS = 16
# A host whose heartbeat waited behind reports would count as down. A handle whose restore did could not be
# cleaned meanwhile.
_AT_ONCE = {"heartbeat": 4, "report": 1, "restore": 1}
# Few enough that the last is answered well before its agent gives up.
MAX_WAITING_REPORTS: Final = 100


class _Lane:
    def __init__(self, name: str, at_once: int, routine: Routine, patience: float) -> None:
        self._turns = ThreadPoolExecutor(at_once, f"turns of {name}")
        self._runners = ThreadPoolExecutor(_THREADS, name)
        self._routine = routine
        self._patience = patience
        self.waiting: queue.SimpleQueue[tuple[float, Callable[[], None]]] = queue.SimpleQueue()

    def add(self, call: Callable[[], None]) -> None:
        self.waiting.put((time.monotonic() + self._patience, call))
        self._turns.submit(self._take_turn)

    def close(self) -> None:
        """Those that wait are answered: an agent would wait out its timeout, and might count as down."""
        self._turns.shutdown()
        self._runners.shutdown()

    def _take_turn(self) -> None:
        self._routine.give_way()
        deadline, call = self.waiting.get()

        def run_unless_abandoned() -> None:
            if time.monotonic() < deadline:
                call()

        # It is raised only while the interpreter ends.
        with suppress(RuntimeError):
            wait([self._runners.submit(run_unless_abandoned)], _TURN)


class Lanes:
    """Stands in for oslo.messaging's pool of threads, which has one queue for all."""

    def __init__(self, precedence: Precedence, conf: cfg.ConfigOpts) -> None:
        # oslo.messaging registers these only when it makes a server and a client.
        conf.register_opts([*server._pool_opts, *client._client_opts])
        threads, patience = conf.executor_thread_pool_size, conf.rpc_response_timeout
        self._precedence = precedence
        self._urgent = ThreadPoolExecutor(threads, "call")
        self._routine = {
            name: _Lane(name, at_once, Routine(precedence), patience) for name, at_once in _AT_ONCE.items()
        }

    def has_room_for_reports(self) -> bool:
        """Heartbeats count too: reports would slow them until hosts counted as down."""
        return sum(lane.waiting.qsize() for lane in self._routine.values()) < MAX_WAITING_REPORTS

    def submit(self, process: Callable[[Sequence[Any]], None], incoming: Sequence[Any]) -> None:
        call = partial(process, incoming)
        if lane := self._lane_of(incoming[0].message):
            lane.add(call)
        else:
            self._urgent.submit(self._run_urgently, call)

    def close(self) -> None:
        self._urgent.shutdown()
        for lane in self._routine.values():
            lane.close()

    def _lane_of(self, message: Any) -> _Lane | None:
        try:
            method = message["method"]
            if message["args"]["message"].get(URGENT, method not in self._routine):
                return None
            return self._routine.get(method, self._routine["restore"])
        except (AttributeError, KeyError, TypeError):
            # Not one of ours. An error here would end the listener; the dispatcher refuses it properly.
            return None

    def _run_urgently(self, call: Callable[[], None]) -> None:
        with self._precedence.urgent():
            call()
