"""Waiting for another service without flooding the log."""

import logging
import time
from collections.abc import Callable

from cyborg.objects.errors import Unavailable

LOG = logging.getLogger(__name__)
_REPEAT_AFTER = 60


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


def wait_for(what: str, check: Callable[[], None]) -> None:
    """Return once `check` no longer raises Unavailable."""
    complaint = Complaint()
    while True:
        try:
            check()
        except Unavailable as error:
            complaint.log(f"Waiting for {what}: {error.detail}")
            time.sleep(1)
        else:
            complaint.clear(f"Done waiting for {what}.")
            return
