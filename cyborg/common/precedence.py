"""Letting urgent work have the process to itself.

Threads have no priorities, and one that waits for the database must win the interpreter's lock again after
each statement. So routine work starts its next piece only when nothing urgent is under way.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

# Routine work must not starve either: hosts whose heartbeats go unanswered count as down.
_SHARE_OF_TIME = 0.5
_LONGEST_WAIT = 0.5


class Precedence:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._urgent = 0

    @contextmanager
    def urgent(self) -> Iterator[None]:
        with self._changed:
            self._urgent += 1
        try:
            yield
        finally:
            with self._changed:
                self._urgent -= 1
                self._changed.notify_all()

    def wait_for_a_lull(self, timeout: float) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._urgent, timeout)


class Routine:
    """One kind of routine work, which spends up to half of its time giving way."""

    def __init__(self, precedence: Precedence) -> None:
        self._precedence = precedence
        self._lock = threading.Lock()
        self._allowance = _LONGEST_WAIT
        self._reckoned_at = time.monotonic()

    def give_way(self) -> None:
        with self._lock:
            now = time.monotonic()
            earned = (now - self._reckoned_at) * _SHARE_OF_TIME
            self._allowance, self._reckoned_at = min(self._allowance + earned, _LONGEST_WAIT), now
            # Spent in one go, so that what waits here gets stretches of time, not slivers.
            if self._allowance > _LONGEST_WAIT / 10:
                self._precedence.wait_for_a_lull(self._allowance)
                self._allowance -= time.monotonic() - now
