from collections.abc import Iterator
from contextlib import contextmanager


class HostError(Exception):
    """The machine refused or failed. The text is for operators."""


class InUse(HostError):
    """Something on the host is using the device, so nothing was done to it."""


class DeviceUnavailable(HostError):
    """The device is gone, or not ours to touch, so nothing was done to it."""


class ImageUnusable(DeviceUnavailable):
    """An image cannot be had, or cannot go onto the device now, so nothing was done to it."""


@contextmanager
def card_has_changed() -> Iterator[None]:
    """Around work that follows a change: InUse and DeviceUnavailable would say that it is untouched."""
    try:
        yield
    except (InUse, DeviceUnavailable) as error:
        raise HostError(str(error)) from None
