from collections.abc import Callable
from datetime import UTC, datetime

Clock = Callable[[], datetime]


def utcnow() -> datetime:
    """The time in UTC without a zone, as the database stores it."""
    return datetime.now(UTC).replace(tzinfo=None)
