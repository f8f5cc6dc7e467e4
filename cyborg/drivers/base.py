"""What every driver is."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from oslo_config import cfg

from cyborg.drivers.device_spec import DeviceSpec
from cyborg.host.machine import Machine
from cyborg.host.pci import Function
from cyborg.objects.reports import DeviceReport


@dataclass(frozen=True, slots=True)
class Claim:
    """A driver's answer that the operator delegated a function to it."""

    spec: DeviceSpec
    reason: str
    # Why the driver will have nothing to do with it all the same.
    refusal: str | None = None


@dataclass(frozen=True, slots=True)
class Delegation:
    function: Function
    spec: DeviceSpec
    # Why it cannot be offered now.
    problem: str | None


class Driver(ABC):
    """Turns one kind of hardware into devices and handles.

    A crash repeats any step, so each must be safe to repeat. A step that fails raises HostError, and one
    that finds the device in use raises InUse before it changes anything.
    """

    name: ClassVar[str]
    # When two drivers claim a function, a generic one gives way.
    is_generic: ClassVar[bool] = False

    def __init__(self, conf: cfg.ConfigOpts, machine: Machine) -> None:
        """Raise ConfigError for a bad option. Touch no hardware."""
        self.conf = conf
        self.machine = machine

    def claim(self, function: Function) -> Claim | None:
        return None

    @abstractmethod
    def discover(self, delegations: Sequence[Delegation]) -> list[DeviceReport]:
        """Describe the hardware, changing nothing."""

    @abstractmethod
    def why_busy(self, device: DeviceReport, handle_key: str) -> str | None:
        """Who on the host has the handle open, if anyone."""

    @abstractmethod
    def prepare(self, device: DeviceReport, handle_key: str) -> None:
        """Make the handle ready to attach. It must not disturb a holder: a reboot repeats it."""

    @abstractmethod
    def reclaim(self, device: DeviceReport, handle_key: str) -> None:
        """Return only once the handle is fit for the next tenant."""
