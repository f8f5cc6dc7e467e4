from collections.abc import Iterator
from contextlib import contextmanager


class HostError(Exception):
    """The machine refused or failed. The text is for operators."""


class InUse(HostError):
    """Something on the host is using the device, so nothing was done to it."""


class OutOfReach(HostError):
    """The device is gone, or not ours to touch, so nothing was done to it."""


class Unfit(OutOfReach):
    """An image cannot be had, or cannot go onto the device now, so nothing was done to it."""


@contextmanager
def card_has_changed() -> Iterator[None]:
    """Around work that follows a change: InUse and OutOfReach would say that nothing was done to it."""
    try:
        yield
    except (InUse, OutOfReach) as error:
        raise HostError(str(error)) from None
