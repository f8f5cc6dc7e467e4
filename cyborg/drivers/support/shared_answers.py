"""Asking a card a question once, for all of its VFs that are being scanned."""

import time
from collections.abc import Callable
from typing import Generic, TypeVar

from cyborg.common.locks import DeviceLocks

T = TypeVar("T")


class SharedAnswers(Generic[T]):
    def __init__(self) -> None:
        self._locks = DeviceLocks()
        self._answers: dict[str, tuple[float, T]] = {}

    def get(self, key: str, ask: Callable[[], T], good_for: float = 0) -> T:
        """An answer that arrived while the caller waited, or at most `good_for` seconds before."""
        oldest = time.monotonic() - good_for
        with self._locks[key]:
            if key not in self._answers or self._answers[key][0] < oldest:
                answer = ask()
                self._answers[key] = (time.monotonic(), answer)
            return self._answers[key][1]
