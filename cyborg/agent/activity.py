"""What this agent's workers are in the middle of."""

import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from cyborg.host.errors import InUse


class Activity:
    """A conductor that has given up on a slow task sends new ones, while the old one still runs here."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        # A device's address, and the key of a handle or None for all of them.
        self._busy: frozenset[tuple[str, str | None]] = frozenset()

    def is_busy(self, address: str, keys: Collection[str | None]) -> bool:
        return any(
            where == address and (key is None or None in keys or key in keys) for where, key in self._busy
        )

    @contextmanager
    def working_on(self, address: str, keys: Collection[str | None]) -> Iterator[None]:
        entries = {(address, key) for key in keys}
        with self._lock:
            if self.is_busy(address, keys):
                raise InUse(f"Earlier work on {address} is still running.")
            self._busy |= entries
        try:
            yield
        finally:
            with self._lock:
                self._busy -= entries
