"""What this agent's workers are in the middle of."""

import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from cyborg.host.errors import InUse


class Activity:
    """A conductor that has given up on a slow task sends new ones, while the old one still runs here."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        # By a device's address: the keys of its handles, and None for all of them.
        self._busy: dict[str, frozenset[str | None]] = {}

    def is_busy(self, address: str, keys: Collection[str | None]) -> bool:
        busy = self._busy.get(address, frozenset())
        return bool(busy) and (None in busy or None in keys or not busy.isdisjoint(keys))

    @contextmanager
    def working_on(self, address: str, keys: Collection[str | None]) -> Iterator[None]:
        with self._lock:
            if self.is_busy(address, keys):
                raise InUse(f"Earlier work on {address} is still running.")
            self._busy[address] = self._busy.get(address, frozenset()).union(keys)
        try:
            yield
        finally:
            with self._lock:
                self._busy[address] = self._busy[address].difference(keys)


class InProgress:
    """A count of like work, for whose end other work can wait."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._count = 0

    @contextmanager
    def counted(self) -> Iterator[None]:
        self._add(1)
        try:
            yield
        finally:
            self._add(-1)

    def wait_for_end(self, seconds: float) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._count, seconds)

    def _add(self, number: int) -> None:
        with self._changed:
            self._count += number
            self._changed.notify_all()
