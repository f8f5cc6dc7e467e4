"""How far a driver has been tried."""

from enum import StrEnum, auto


class TestedOn(StrEnum):
    """The most real thing that a driver has run on."""

    SIMULATOR = auto()
    # Linux in a virtual machine, with emulated devices.
    KERNEL = auto()
    HARDWARE = auto()

    @property
    def is_experimental(self) -> bool:
        return self is TestedOn.SIMULATOR
