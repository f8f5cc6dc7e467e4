"""Back-pressure on the calls that no user is waiting for: heartbeats, reports and restores.

oslo.messaging takes every call from the broker at once, and does not tell how many wait for its pool. So the
pool is large, and the calls wait here, where they are counted. Few run at once, since each would compete with
binds for the interpreter and the database.
"""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Final

from cyborg.objects.errors import Unavailable
from cyborg.rpc import calls

# Few enough that the last report is answered well before its agent gives up.
MAX_PENDING: Final = 64
_RESTORE = "restore"
# Each kind waits apart. A host whose heartbeat waited behind reports would count as down, and a handle whose
# restore did could not be cleaned meanwhile.
_AT_ONCE = {calls.HEARTBEAT.name: 2, calls.REPORT.name: 1, _RESTORE: 1}
# These start work. The outcome of a task is never refused, since it could miss its deadline.
_REFUSABLE = (calls.REPORT, calls.CLAIM_TASK)


class Throttle:
    # Reports and restores can each take only a third of them, so heartbeats always find one.
    threads: Final = 3 * MAX_PENDING

    def __init__(self) -> None:
        self._slots = {kind: threading.Semaphore(count) for kind, count in _AT_ONCE.items()}
        self._lock = threading.Lock()
        self._pending: Counter[str] = Counter()

    def accepts_reports(self) -> bool:
        """Heartbeats count too: reports would slow them until hosts counted as down."""
        with self._lock:
            return self._pending.total() < MAX_PENDING

    @contextmanager
    def slot_for(self, method: calls.Method[Any, Any]) -> Iterator[None]:
        kind = method.name if method.name in self._slots else _RESTORE
        with self._lock:
            # Another conductor, which is not behind, may have asked for it. The agent will call again.
            if method in _REFUSABLE and self._pending[kind] >= MAX_PENDING:
                raise Unavailable(f"The conductor is busy with other hosts' {kind}s.")
            self._pending[kind] += 1
        try:
            with self._slots[kind]:
                yield
        finally:
            with self._lock:
                self._pending[kind] -= 1
