"""Looking at devices in threads of their own, since a broken one can block a read for ever."""

from collections.abc import Callable, Mapping
from concurrent import futures
from typing import Generic, TypeVar

from cyborg.common.waiting import in_thread

T = TypeVar("T")


class Probes(Generic[T]):
    def __init__(self, on_late_answer: Callable[[], None]) -> None:
        self._on_late_answer = on_late_answer
        self._overdue: dict[str, futures.Future[T]] = {}

    def run(self, probes: Mapping[str, Callable[[], T]], timeout: float) -> dict[str, futures.Future[T]]:
        """One that is still stuck from an earlier run is not started again, and counts as unanswered.

        An answer that comes meanwhile is to the earlier question, which may have been a narrower one.
        """
        self._overdue = {name: future for name, future in self._overdue.items() if not future.done()}
        started = {
            name: in_thread(probe, "probe") for name, probe in probes.items() if name not in self._overdue
        }
        futures.wait(started.values(), timeout)
        for name, future in started.items():
            if not future.done():
                self._overdue[name] = future
                future.add_done_callback(lambda _: self._on_late_answer())
        return {name: started.get(name) or futures.Future() for name in probes}
