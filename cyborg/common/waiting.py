"""Waiting for another service without flooding the log, and for anything else with a limit."""

import logging
import random
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from cyborg.objects.errors import Unavailable

LOG = logging.getLogger(__name__)
_REPEAT_AFTER = 60
_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 5.0


class Complaint:
    """Logs a lasting problem once a minute, and its end once."""

    def __init__(self) -> None:
        self._logged_at: float | None = None

    def log(self, message: str) -> None:
        if self._logged_at is None or time.monotonic() - self._logged_at > _REPEAT_AFTER:
            self._logged_at = time.monotonic()
            LOG.warning("%s", message)

    def clear(self, message: str) -> None:
        if self._logged_at is not None:
            self._logged_at = None
            LOG.info("%s", message)


class Backoff:
    """Pauses that double while failures last, and differ between hosts that failed together."""

    def __init__(self, first: float, longest: float) -> None:
        self._first = self._next = min(first, longest)
        self._longest = longest

    def pause(self) -> float:
        pause, self._next = self._next, min(2 * self._next, self._longest)
        return pause * random.uniform(0.5, 1)

    def reset(self) -> None:
        self._next = self._first


def wait_for(what: str, check: Callable[[], None]) -> None:
    """Return once `check` no longer raises Unavailable."""
    complaint, pause, last_reason = Complaint(), _FIRST_PAUSE, None
    while True:
        try:
            check()
        except Unavailable as error:
            reason, detail = error.message, error.detail
        else:
            complaint.clear(f"Done waiting for {what}.")
            return
        if reason != last_reason:
            complaint, last_reason = Complaint(), reason
        # Outside the handler, where oslo.log would append the error a second time.
        complaint.log(f"Waiting for {what}: {detail}")
        time.sleep(pause)
        pause = min(pause * 1.2, _LONGEST_PAUSE)


def wait_until(check: Callable[[], bool], patience: float, pause: float = 0.1) -> bool:
    """Return whether it came true in time."""
    deadline = time.monotonic() + patience
    while not check():
        if time.monotonic() > deadline:
            return False
        time.sleep(pause)
    return True


@contextmanager
def acquired_within(lock: threading.Lock, patience: float) -> Iterator[bool]:
    """Gives whether the lock was had in time. The body runs either way."""
    has_it = lock.acquire(timeout=patience)
    try:
        yield has_it
    finally:
        if has_it:
            lock.release()
