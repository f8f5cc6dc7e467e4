"""Keeps threads apart on each GPU, and scans from waiting for NVIDIA's slow programs."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import Any, TypeVar, cast

from cyborg.common.locks import DeviceLocks, acquired_within
from cyborg.host.pci import Address, Function

T = TypeVar("T")
_POLL_INTERVAL = 0.1


class GpuLocks:
    def __init__(self) -> None:
        self._locks = DeviceLocks()
        self._slow: set[Address] = set()
        self._seen: defaultdict[Address, dict[str, Any]] = defaultdict(dict)

    def lock(self, function: Function) -> threading.Lock:
        return self._locks[str(function.physical_address())]

    @contextmanager
    def slow_work(self, gpu: Function) -> Iterator[None]:
        """With its lock. It may keep NVML from all the host's GPUs for minutes."""
        with self.lock(gpu):
            self._slow.add(gpu.address)
            try:
                yield
            finally:
                self._seen[gpu.address].clear()
                self._slow.discard(gpu.address)

    def look(self, function: Function, card_key: str, look: Callable[[], T]) -> T:
        """During slow work on any GPU, what was seen last. Whoever changes a GPU looks for itself."""
        lock, seen = self.lock(function), self._seen[function.address]
        while not (self._slow and (last := seen.get(card_key))):
            with acquired_within(lock, _POLL_INTERVAL) as is_acquired:
                if is_acquired:
                    last = seen[card_key] = look()
                    break
        # The scanner adds to what it is given.
        return cast(T, deepcopy(last))
