"""What every driver is, and what some can do beside."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import ClassVar, Protocol, runtime_checkable

from oslo_config import cfg

from cyborg.drivers.device_spec import DeviceSpec
from cyborg.host.machine import Machine
from cyborg.host.pci import Function
from cyborg.objects.reports import DeviceIdentity, DeviceReport


@dataclass(frozen=True, slots=True)
class Claim:
    """A driver's answer that the operator delegated a function to it."""

    specs: tuple[DeviceSpec, ...]
    reason: str
    # Tenants get parts of it, such as VFs, while the function itself stays with the host's driver.
    stays_on_host: bool = False
    # Why the driver will have nothing to do with it all the same.
    refusal: str | None = None

    @property
    def spec(self) -> DeviceSpec:
        return self.specs[0]


@dataclass(frozen=True, slots=True)
class VirtualFunction:
    index: int
    function: Function
    problem: str | None


@dataclass(frozen=True, slots=True)
class Delegation:
    function: Function
    claim: Claim
    # Why it can be neither offered nor touched now.
    problem: str | None
    # Only where the delegation gives their number.
    vfs: list[VirtualFunction] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Handle:
    key: str
    uuid: str


@dataclass(frozen=True, slots=True)
class Made:
    """A handle that was prepared, and is not yet reclaimed."""

    uuid: str
    # No worker is making or removing it just now.
    is_settled: bool


class Driver(ABC):
    """Turns one kind of hardware into devices and handles.

    A crash repeats any step, so each must be safe to repeat. A step that fails raises HostError. One that
    finds the device in use or gone raises InUse or OutOfReach, before it changes anything.
    """

    name: ClassVar[str]

    def __init__(self, conf: cfg.ConfigOpts, machine: Machine) -> None:
        """Raise ConfigError for a bad option. Touch no hardware."""
        self.conf = conf
        self.machine = machine

    def discover(self) -> list[DeviceReport]:
        """Its devices that are not PCI functions."""
        return []

    @abstractmethod
    def why_busy(self, device: DeviceReport, handle: Handle) -> str | None:
        """Who on the host has the handle open, if anyone."""

    @abstractmethod
    def prepare(self, device: DeviceReport, handle: Handle) -> None:
        """Make the handle ready to attach. It must not disturb a holder: a restart repeats it."""

    @abstractmethod
    def reclaim(self, device: DeviceReport, handle: Handle) -> None:
        """Return only once the handle is fit for the next tenant."""


class FunctionDriver(Driver):
    """A driver whose devices are PCI functions."""

    # When two drivers claim a function, a generic one gives way.
    is_generic: ClassVar[bool] = False

    @abstractmethod
    def claim(self, function: Function) -> Claim | None:
        """It must read nothing that can block."""

    @abstractmethod
    def describe(
        self, delegation: Delegation, identity: DeviceIdentity, made: Mapping[str, Made]
    ) -> DeviceReport:
        """Change nothing. `made` is by the handles' keys."""


@runtime_checkable
class Resets(Protocol):
    def reset(self, device: DeviceReport) -> None:
        """Reset the whole of an idle device."""


@runtime_checkable
class Powers(Protocol):
    def set_power(self, device: DeviceReport, *, awake: bool) -> None:
        """Wake an idle device, or let it sleep."""


@runtime_checkable
class Partitions(Protocol):
    def partition(self, device: DeviceReport, keep: Collection[str]) -> None:
        """Give the device its delegated layout. Handles in `keep` are made if gone, never disturbed."""
