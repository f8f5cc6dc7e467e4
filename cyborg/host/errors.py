class HostError(Exception):
    """The machine refused or failed. The text is for operators."""


class InUse(HostError):
    """Something on the host is using the device, so nothing was done to it."""


class OutOfReach(HostError):
    """The device is gone, or not ours to touch, so nothing was done to it."""


class Unfit(OutOfReach):
    """An image cannot be had, or cannot go onto the device now, so nothing was done to it."""
