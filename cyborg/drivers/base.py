"""What every driver is, and what some can do beside."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import ClassVar, Final, Protocol, runtime_checkable

from oslo_config import cfg

from cyborg.drivers.support.device_spec import DeviceSpec
from cyborg.drivers.support.images import Image
from cyborg.host import pci_names
from cyborg.host.isolation import HostNeeds
from cyborg.host.machine import Machine
from cyborg.host.pci import Function
from cyborg.objects.bitstreams import Bitstream
from cyborg.objects.maturity import TestedOn
from cyborg.objects.nova_owned import LastUse
from cyborg.objects.reports import Capability, DeviceIdentity, DeviceReport
from cyborg.objects.tasks import Attachment

NO_RESET: Final = "it has no way to reset, and its device_spec does not say allow_no_reset"


@dataclass(frozen=True, slots=True)
class DelegationTerms:
    """On what terms the operator has delegated a function to a driver."""

    specs: tuple[DeviceSpec, ...]
    # Which option delegates it, for people.
    reason: str
    # Tenants get parts of it, such as VFs, while the function itself stays with the host's driver.
    stays_on_host: bool = False
    # Why the driver will have nothing to do with it all the same.
    refusal: str | None = None
    # Its VFs are parts of it, though no num_vfs says how many.
    keeps_vfs: bool = False
    # The driver's table lacks its model, so any other driver that it is delegated to gets it.
    is_unknown_model: bool = False
    # What its device_spec asks for in vain, though the rest is delegated.
    shortfall: str | None = None
    # Its vendor's daemons have it open while it is idle, so its driver reports which openers are a use.
    judges_open_nodes: bool = False
    # It stays on the host, except while a tenant has all of it. Its driver cleans it at each such prepare.
    may_go_whole: bool = False

    @property
    def spec(self) -> DeviceSpec:
        return self.specs[0]

    @property
    def is_novas(self) -> bool:
        return any(spec.is_novas for spec in self.specs)

    @property
    def takes_vfs(self) -> bool:
        return self.keeps_vfs or self.spec.num_vfs is not None


@dataclass(frozen=True, slots=True)
class VirtualFunction:
    index: int
    function: Function
    problem: str | None


@dataclass(frozen=True, slots=True)
class Delegation:
    """A delegated function, as it is now."""

    function: Function
    terms: DelegationTerms
    # Why it can be neither offered nor touched now.
    problem: str | None
    # Empty unless the terms take its VFs. For a task, only those that `vfs_behind` names.
    vfs: list[VirtualFunction] = field(default_factory=list)
    # If it may go whole: why it cannot, though its parts can be offered.
    whole_problem: str | None = None
    # If Nova is to own it: why that cannot be.
    nova_refusal: str | None = None
    # How many more VFs it has than are in `vfs`.
    unexamined_vfs: int = 0


@dataclass(frozen=True, slots=True)
class LinkedSet:
    """One bind of one of a device's `linked_sets`.

    Its devices are prepared side by side, and none is Bound before all are prepared. If one fails, all are
    reclaimed. None is reclaimed before all are released and closed.
    """

    # New at each bind.
    uuid: str
    addresses: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class AfterNova:
    """Who may have had a device that Nova owns, since its last clean."""

    last_use: LastUse
    # If one was seen to hold it.
    server: str | None


@dataclass(frozen=True, slots=True)
class TaskHandle:
    """An attach handle, as a task gives it to a driver."""

    key: str
    uuid: str
    # These two are given for a prepare or a restore. Settings are what the request's consumer says of
    # itself (host_nqn) and its profile group's accel:* keys, without that prefix: a user's text.
    amount: int = 1
    settings: Mapping[str, str] = field(default_factory=dict, compare=False)
    # For a prepare or a restore of a device that reports `linked_sets`. A conductor of release 19 gives none.
    linked_set: LinkedSet | None = field(default=None, compare=False)
    # For a prepare or a restore: the id of this bind. A conductor that speaks release 19 gives none.
    tenancy: str | None = field(default=None, compare=False)
    # A reclaim that an operator or the delegation asked for, not one that follows a release or a failed bind.
    is_asked_for: bool = False
    # A reclaim that comes just before a prepare, since the agent has not cleaned the function yet.
    is_first_clean: bool = False
    # For the reclaim of a device that Nova owns. A prepare follows at once, for whoever gets it next.
    after_nova: AfterNova | None = None


@dataclass(frozen=True, slots=True)
class ImageTerms:
    """What is known about a card's images even while it cannot be programmed."""

    has_default: bool = False
    # The operator lets it go to a tenant with whatever it runs.
    allows_unknown: bool = False
    # The addresses of the other PCI functions that run on its image.
    neighbours: Sequence[str] = ()


@dataclass(frozen=True, slots=True)
class SpecAdvice:
    """What a card needs in cyborg.conf, beside a device_spec that names it."""

    # A few words that follow the card's name, and say why.
    remark: str
    keys: Mapping[str, object]
    # Other options of the driver's section.
    options: Mapping[str, str]


class TaskContext(Protocol):
    """The task that a step is part of."""

    def progress(self, stage: str, percent: float, *, timeout: float = 0) -> None:
        """It neither blocks nor fails, and the percentage shown never goes back.

        A step that is silent for [conductor] operation_timeout, or for `timeout` seconds if that is longer,
        is given up on and its handle quarantined. A step that reports enforces its own time limit.
        """

    def erasing(self) -> AbstractContextManager[None]:
        """Wait until fewer than [agent] max_parallel_erases erases run. A bind must never use this."""


@dataclass(frozen=True, slots=True)
class PreparedHandle:
    """A handle that was prepared, and is not yet reclaimed."""

    uuid: str
    # No worker is making or removing it just now.
    is_settled: bool
    # False once it is released, and only waits to be cleaned.
    is_held: bool
    # What its request asked for.
    amount: int = 1


class Driver(ABC):
    """Turns one kind of hardware into devices and handles.

    A crash repeats any step, so each must be safe to repeat. A step that fails raises HostError. One that
    finds the device in use or gone raises InUse or DeviceUnavailable, before it changes anything.
    """

    name: ClassVar[str]
    # The most that one of its devices can do; each report narrows it.
    capabilities: ClassVar[frozenset[Capability]] = frozenset()
    # What has met only the simulator is experimental. A report's own `tested_on` wins over this.
    tested_on: ClassVar[TestedOn] = TestedOn.SIMULATOR
    # The ways of using its devices that were tested on something else, as the support table words them.
    other_uses: ClassVar[Mapping[str, TestedOn]] = {}
    # The agent withholds its devices unless the host meets these. None if they are not on the host at all.
    host_needs: ClassVar[HostNeeds | None] = HostNeeds()
    # The commands that print the versions of the programs that it runs, for `cyborg-manage selftest`.
    version_commands: ClassVar[Sequence[Sequence[str]]] = ()

    @classmethod
    def options(cls) -> Mapping[str, Sequence[cfg.Opt]]:
        """Its own options, by section."""
        return {}

    def __init__(self, conf: cfg.ConfigOpts, machine: Machine) -> None:
        """Raise ConfigError for a bad option. Touch no hardware: the privileged helper makes one too."""
        self.conf = conf
        self.machine = machine

    def addresses(self) -> Sequence[str]:
        """Of its devices that are not PCI functions. It must read nothing that can block."""
        return []

    def discover(self, address: str, prepared: Mapping[str, PreparedHandle]) -> DeviceReport | None:
        """One of `addresses`, or None if it is gone. Change nothing. `prepared` is by the handles' keys."""
        return None

    def watch(self, on_change: Callable[[], None]) -> Callable[[], None] | None:
        """Ask for a scan upon changes that the kernel does not announce, until the result is called."""
        return None

    @abstractmethod
    def why_busy(self, device: DeviceReport, handle: TaskHandle) -> str | None:
        """Who on the host has the handle open, if anyone."""

    @abstractmethod
    def prepare(self, device: DeviceReport, handle: TaskHandle, context: TaskContext) -> Attachment | None:
        """Make the handle ready to attach.

        A plain HostError takes the hardware off offer, so a fault of the request is DeviceUnavailable.
        """

    def restore(self, device: DeviceReport, handle: TaskHandle, context: TaskContext) -> Attachment | None:
        """Put back what a reboot took, if anything. It must not disturb the holder, who may be running."""
        return self.prepare(device, handle, context)

    @abstractmethod
    def reclaim(self, device: DeviceReport, handle: TaskHandle, context: TaskContext) -> None:
        """Return only once the handle is fit for the next tenant. It may never have been prepared."""

    def record_imported(self, device: DeviceReport, handle: TaskHandle) -> None:
        """Record what a prepare would have, for a handle that a take-over imported. Change no hardware."""
        return

    def versions(self, device: DeviceReport) -> Mapping[str, str]:
        """By their labels, for `cyborg-manage selftest`: the versions that only this driver can find out."""
        return {}


class FunctionDriver(Driver):
    """A driver whose devices are PCI functions."""

    # When a function is delegated to two drivers, a generic one gives way.
    is_generic: ClassVar[bool] = False
    # The entries of its device_spec.
    specs: Sequence[DeviceSpec] = ()

    def entries_naming(self, function: Function) -> Iterator[DeviceSpec]:
        """In order, and for a VF its own before those that name its PF. `num_vfs` is only for a PF."""
        kernel = self.machine.kernel
        for spec in self.specs:
            if spec.matches(kernel, function) and (spec.num_vfs is None or not function.parent_address()):
                yield spec
        places = [spec for spec in self.specs if spec.num_vfs is None and spec.is_one_place]
        if places and (parent := function.parent_address()):
            yield from (spec for spec in places if spec.matches_through(kernel, function, parent))

    def spec_for(self, function: Function) -> DeviceSpec | None:
        return next(self.entries_naming(function), None)

    def product_name(self, function: Function) -> str | None:
        """Its model, for people."""
        return pci_names.known_name(function)

    def why_not_taken(self, function: Function) -> str:
        """Why it has no terms for a function that its device_spec names."""
        return f"{self.name} takes no device of class {function.device_class:04x} from {function.vendor_id}"

    def advice_for(self, function: Function) -> SpecAdvice | None:
        """What `cyborg-manage discover` must add to the lines that it suggests for a card, if anything."""
        return None

    def why_unsafe(self, delegation: Delegation) -> str | None:
        """What one tenant could leave for the next, unless the operator has accepted that."""
        return None

    def why_it_needs_a_bind(self, function: Function) -> str | None:
        """Why a prepare in advance is not enough for a whole card, so that Nova cannot be its owner."""
        return None

    def visible_fault(self, delegation: Delegation) -> str | None:
        """Why it cannot be offered, as far as sysfs tells without privileges. `discover` shows it too."""
        return None

    @abstractmethod
    def delegation_terms(self, function: Function) -> DelegationTerms | None:
        """None unless the function is delegated to this driver. It must read nothing that can block."""

    @abstractmethod
    def describe(
        self, delegation: Delegation, identity: DeviceIdentity, prepared: Mapping[str, PreparedHandle]
    ) -> DeviceReport:
        """Change nothing. `prepared` is by the handles' keys."""

    def vfs_behind(self, keys: Collection[str]) -> set[int] | None:
        """The indexes of the only VFs that a task on these handles needs described, or None for all."""
        return None

    def image_terms(self, device: DeviceReport) -> ImageTerms:
        """The agent keeps any FPGA off offer while its image is unknown, as after it was held whole."""
        if device.image is None:
            return ImageTerms()
        return ImageTerms(bool(device.image.default_bitstream), neighbours=device.image.disturbs)

    def may_make_mdev(self, terms: DelegationTerms, mdev_type: str) -> bool:
        """Whether the privileged helper allows that type, on the function and on those that go with it."""
        return False


@runtime_checkable
class Resets(Protocol):
    def reset(self, device: DeviceReport, context: TaskContext) -> None:
        """Reset the whole of an idle device."""


@runtime_checkable
class Powers(Protocol):
    def set_power(self, device: DeviceReport, *, awake: bool) -> None:
        """Wake an idle device, or let it sleep."""


@runtime_checkable
class Partitions(Protocol):
    def partition(self, device: DeviceReport, keep: Collection[str]) -> None:
        """Give the device its delegated layout. Handles in `keep` are made if gone, never disturbed."""


@runtime_checkable
class Opens(Protocol):
    """For `cyborg-manage selftest`, if a handle is neither a PCI function nor an mdev."""

    def opened(
        self, device: DeviceReport, handle: TaskHandle, attachment: Attachment
    ) -> AbstractContextManager[str]:
        """Have a prepared handle open as its consumer would. It gives a few words on what was seen."""


@runtime_checkable
class Stores(Protocol):
    """For `cyborg-manage selftest`, if a handle keeps data. A mark is a UUID."""

    def whose_data(self, device: DeviceReport) -> str | None:
        """Why its contents may be a holder's or the host's, though no holder record says so."""

    def write_mark(self, device: DeviceReport, handle: TaskHandle, mark: str) -> None:
        """Across a prepared handle that nobody has open, and that is reclaimed next."""

    def count_marks(self, device: DeviceReport, handle: TaskHandle, mark: str) -> int:
        """On a new volume that is reclaimed next, or on a clean disk, which is unclean if there are any."""


@runtime_checkable
class Programs(Protocol):
    """For devices that have an `image` in their report.

    The agent fetches and verifies images, keeps holders and neighbours out of harm's way, remembers what was
    loaded, and overwrites what a tenant brought.
    """

    def check_image(self, device: DeviceReport, image: Image) -> None:
        """Raise ImageUnusable unless it is a workload image for this very card. Touch no hardware."""

    def program(self, device: DeviceReport, image: Image, context: TaskContext) -> None:
        """Load it and leave the device in its delegated layout; stages write and activate, from 20 to 95%.

        After a crash, wait for a write that still runs rather than interrupt it.
        """

    def traits_of(self, bitstream: Bitstream) -> list[str]:
        """What the device gains while it runs that image."""
