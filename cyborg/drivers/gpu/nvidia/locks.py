"""Keeps threads apart on each GPU, and scans from waiting for NVIDIA's slow driver and programs."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent import futures
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from cyborg.common.locks import DeviceLocks
from cyborg.common.waiting import in_thread
from cyborg.host.pci import Address, Function

T = TypeVar("T")
# A look that takes longer than this hangs, and what was seen before it no longer counts.
_LONGEST_LOOK = 300


@dataclass(slots=True)
class _Looks:
    """The newest look at one card, which may still run, and the newest that has ended."""

    latest: futures.Future[Any] | None = None
    began_at: float = 0
    last_ended: futures.Future[Any] | None = None


class GpuLocks:
    def __init__(self, timeout: float) -> None:
        """A scan waits `timeout` seconds for a fresh look."""
        self._timeout = timeout
        self._locks = DeviceLocks()
        self._slow: set[Address] = set()
        self._looks: defaultdict[Address, defaultdict[str, _Looks]] = defaultdict(lambda: defaultdict(_Looks))

    def lock(self, function: Function) -> threading.Lock:
        return self._locks[str(function.physical_address())]

    def is_in_slow_work(self, gpu: Function) -> bool:
        return gpu.address in self._slow

    @contextmanager
    def slow_work(self, gpu: Function) -> Iterator[None]:
        """Hold the GPU's lock for work that may keep NVML from all the host's GPUs for minutes."""
        with self.lock(gpu):
            self._slow.add(gpu.address)
            try:
                yield
            finally:
                self._looks.pop(gpu.address, None)
                self._slow.discard(gpu.address)

    def look(self, function: Function, card_key: str, look: Callable[[], T]) -> T:
        """Run `look` for a scan. If it is slow, it goes on, and the last look's result is returned."""
        looks = self._looks[function.address][card_key]
        deadline = time.monotonic() + (0 if self._slow else self._timeout)

        def has_ended(future: futures.Future[Any]) -> bool:
            now = time.monotonic()
            can_use_last_look = looks.last_ended is not None and now < looks.began_at + _LONGEST_LOOK
            if has_ended := bool(
                futures.wait([future], max(deadline - now, 0) if can_use_last_look else None).done
            ):
                looks.last_ended = future
            return has_ended

        def with_lock() -> T:
            with self.lock(function):
                return look()

        # A look that began before this call may not show what the caller has just done.
        if looks.latest is None or has_ended(looks.latest):
            looks.began_at = time.monotonic()
            looks.latest = latest = in_thread(with_lock, "look at a GPU")
            has_ended(latest)
        # The scanner adds to what it is given.
        return deepcopy(cast(futures.Future[T], looks.last_ended).result())
