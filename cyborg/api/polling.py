"""Holding an answer back while work is in progress."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")
_FIRST_PAUSE, _LONGEST_PAUSE = 0.01, 0.25


def poll(read: Callable[[], T], is_final: Callable[[T], bool], seconds: float) -> T:
    """What was read last: when it was final, or the time was up."""
    deadline, pause = time.monotonic() + seconds, _FIRST_PAUSE
    while not is_final(latest := read()) and time.monotonic() < deadline:
        time.sleep(pause)
        pause = min(pause * 1.5, _LONGEST_PAUSE)
    return latest
