"""The helper's one use of NVML.

Starting NVML initialises every GPU on NVIDIA's driver, which takes seconds for each without persistence. So
calls that overlap share one session. While it is open, no GPU can be unbound, reset or given VFs, and one
that has been bound since is not seen. So such work is done alone.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from cyborg.drivers.gpu.nvidia.software import nvml
from cyborg.host.errors import InUse
from cyborg.host.kernel import Kernel

_LONGEST_WAIT = 240


class Sessions:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._changed = threading.Condition()
        self._sharers = 0
        self._waiting_to_be_alone = 0
        self._alone_thread: int | None = None
        # Work is being done alone, or the session is being started or ended.
        self._is_taken = False
        self._session = ExitStack()
        self._library: Any = None
        self._probing = threading.Lock()
        self._probes = 0
        self._why_unusable: str | None = None

    @contextmanager
    def shared(self) -> Iterator[Any]:
        """The started library. Raises NoNvml."""
        with self._changed:
            self._wait_for(lambda: not self._waiting_to_be_alone)
            self._sharers += 1
        try:
            with self._taken(lambda: True):
                if self._library is None:
                    self._library = self._session.enter_context(nvml.started(self._kernel))
            yield self._library
        finally:
            self._leave()

    @contextmanager
    def alone(self) -> Iterator[None]:
        """No session is open meanwhile, but for those that the body starts by itself. It may be nested."""
        if self._alone_thread == threading.get_ident():
            yield
            return
        with self._changed:
            self._waiting_to_be_alone += 1
        try:
            with self._taken(lambda: not self._sharers):
                self._alone_thread = threading.get_ident()
                try:
                    yield
                finally:
                    self._alone_thread = None
        finally:
            with self._changed:
                self._waiting_to_be_alone -= 1
                self._changed.notify_all()

    def why_unusable(self) -> str | None:
        """Why NVML does not start. It touches no GPU, and gives its last answer while NVML is busy."""
        probes_before = self._probes
        with self._probing, ExitStack() as stack:
            # A scan asks for all its GPUs at once, and one answer serves those that waited for it.
            if self._probes > probes_before:
                return self._why_unusable
            with self._changed:
                if self._probes and (self._is_taken or self._sharers or self._waiting_to_be_alone):
                    return self._why_unusable
                stack.enter_context(self._taken(lambda: not self._sharers))
            self._why_unusable = nvml.why_unusable(self._kernel)
            self._probes += 1
            return self._why_unusable

    def _leave(self) -> None:
        with ExitStack() as stack:
            with self._changed:
                self._sharers -= 1
                self._changed.notify_all()
                if self._sharers or self._library is None:
                    return
                stack.enter_context(self._taken(lambda: True))
            self._library = None
            self._session.close()

    @contextmanager
    def _taken(self, is_ready: Callable[[], bool]) -> Iterator[None]:
        with self._changed:
            self._wait_for(lambda: not self._is_taken and is_ready())
            self._is_taken = True
        try:
            yield
        finally:
            with self._changed:
                self._is_taken = False
                self._changed.notify_all()

    def _wait_for(self, condition: Callable[[], bool]) -> None:
        if not self._changed.wait_for(condition, _LONGEST_WAIT):
            raise InUse("Earlier work with NVIDIA's driver is still running.")
