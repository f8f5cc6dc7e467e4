"""Locks between the threads of one process."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class DeviceLocks:
    """A lock for each device's address, made on first use."""

    def __init__(self) -> None:
        self._locks: dict[str, threading.Lock] = {}

    def __getitem__(self, address: str) -> threading.Lock:
        return self._locks.setdefault(address, threading.Lock())


@contextmanager
def acquired_within(lock: threading.Lock, timeout: float) -> Iterator[bool]:
    """Yield whether the lock was acquired in time. The body runs either way."""
    is_acquired = lock.acquire(timeout=timeout)
    try:
        yield is_acquired
    finally:
        if is_acquired:
            lock.release()
