"""PCI functions, whole or as their VFs: bound to VFIO at bind, and reset at release."""

import re
from abc import abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import ClassVar, Final

from oslo_config import cfg

from cyborg.drivers.base import Delegation, FunctionDriver, PreparedHandle, TaskContext, TaskHandle
from cyborg.drivers.pci.pci_facts import address_info, board_fields
from cyborg.drivers.support.device_spec import DeviceSpec
from cyborg.drivers.support.devnames import DevnameActions
from cyborg.host import pci, vfio
from cyborg.host.errors import DeviceUnavailable, InUse
from cyborg.host.machine import Machine
from cyborg.objects.maturity import TestedOn
from cyborg.objects.reports import Capability, DeployableReport, DeviceIdentity, DeviceReport, HandleReport
from cyborg.objects.tasks import Attachment

SPEC_KEYS: Final = (
    "devname",
    "managed",
    "physical_network",
    "allow_no_reset",
    "allow_physical_function",
    "keep_awake",
    "num_vfs",
)
# Handle keys: the function itself, and vf0, vf1 and so on.
WHOLE: Final = ""
VF: Final = "vf"
NETWORK_CLASS: Final = 0x02
AS_VFS: Final = "VFs"
_UNMANAGED = "`managed: false`"


def vfs_needed_by(keys: Iterable[str]) -> int:
    """How many VFs a card must have for all of these handles to exist."""
    return max((_vf_index(key) + 1 for key in keys), default=0)


def check_can_reset(function: pci.Function, spec: DeviceSpec) -> None:
    if not (spec.allow_no_reset or function.can_reset()):
        raise DeviceUnavailable(f"{function.address} has no way to reset.")


class PassthroughDriver(FunctionDriver):
    capabilities = frozenset({Capability.CLEAN, Capability.RESET, Capability.POWER, Capability.PARTITION})
    other_uses: ClassVar[Mapping[str, TestedOn]] = {_UNMANAGED: TestedOn.SIMULATOR}
    device_type: ClassVar[str]
    resource_class: ClassVar[str]
    # False if what is reported of the card, or done to one VF, depends on its other VFs.
    has_independent_vfs: ClassVar[bool] = True

    def __init__(self, conf: cfg.ConfigOpts, machine: Machine) -> None:
        super().__init__(conf, machine)
        actions = DevnameActions(machine.kernel, machine.guard, self.name, self._devnames_in_use)
        self._devnames = machine.privileged(f"{self.name} devnames", actions)

    @abstractmethod
    def vendor_name(self, function: pci.Function) -> str:
        """The deployable's driver_name."""

    @abstractmethod
    def traits(self, delegation: Delegation) -> list[str]:
        """Beside those of the device_spec."""

    def uses(self, delegation: Delegation) -> list[str]:
        """How the device is used, in the words of `other_uses`."""
        is_split = delegation.terms.stays_on_host or delegation.function.parent_address()
        return [*([AS_VFS] if is_split else []), *([] if delegation.terms.spec.managed else [_UNMANAGED])]

    def why_unsafe(self, delegation: Delegation) -> str | None:
        for driver, why_kept in self.machine.reservations.items():
            if driver != self.name and (reason := why_kept(delegation.function)):
                return reason
        if delegation.terms.stays_on_host or delegation.terms.spec.allow_physical_function:
            return None
        for member in self.with_its_group(delegation.function):
            if member.device_class >> 8 == NETWORK_CLASS and not member.parent_address():
                return (
                    f"a holder of the whole NIC {member.address} could rewrite its flash and reprogram all "
                    "of its ports; delegate its VFs, or accept that with allow_physical_function in its "
                    "device_spec"
                )
        return None

    def visible_fault(self, delegation: Delegation) -> str | None:
        if delegation.terms.stays_on_host:
            return None
        return vfio.missing_variant(self.machine.kernel, delegation.function)

    def describe(
        self, delegation: Delegation, identity: DeviceIdentity, prepared: Mapping[str, PreparedHandle]
    ) -> DeviceReport:
        function, spec = delegation.function, delegation.terms.spec
        units = [vf.function for vf in delegation.vfs] or [function]
        possible = {
            Capability.CLEAN: True,
            Capability.RESET: all(unit.can_reset() for unit in units),
            Capability.POWER: all(unit.can_sleep() for unit in units),
            Capability.PARTITION: spec.num_vfs is not None,
        }
        # Only a present holder's handle is still restored and reclaimed.
        unsafe = self.why_unsafe(delegation)
        deployable = DeployableReport(
            key="",
            name=f"{self.conf.host}_{function.address}",
            driver_name=self.vendor_name(function),
            resource_class=spec.resource_class or self.resource_class,
            traits=[*self.traits(delegation), *spec.traits],
            handles=_handles(delegation, unsafe),
        )
        is_laid_out = spec.num_vfs in (None, count := len(delegation.vfs) + delegation.unexamined_vfs)
        tested_on = [self.other_uses[use] for use in self.uses(delegation) if use in self.other_uses]
        return DeviceReport(
            identity=identity,
            driver=self.name,
            type=self.device_type,
            capabilities=[one for one, has_it in possible.items() if has_it and one in self.capabilities],
            reset_cleans=True,
            tested_on=min(tested_on, key=list(TestedOn).index, default=None),
            deployables=[deployable],
            problem=delegation.problem or (None if prepared else unsafe),
            fault=self.visible_fault(delegation),
            pending_layout=None if is_laid_out else f"it has {count} VFs, and num_vfs is {spec.num_vfs}",
            **board_fields(function),
        )

    def vfs_behind(self, keys: Collection[str]) -> set[int] | None:
        are_vfs = keys and all(re.fullmatch(f"{VF}[0-9]+", key) for key in keys)
        return set(map(_vf_index, keys)) if are_vfs and self.has_independent_vfs else None

    def why_busy(self, device: DeviceReport, handle: TaskHandle) -> str | None:
        if self.is_removed_vf(device, handle.key):
            return None
        return self.machine.control.why_busy(self.group_of(device, handle.key))

    def prepare(self, device: DeviceReport, handle: TaskHandle, context: TaskContext) -> Attachment | None:
        group = self.group_of(device, handle.key)
        self.bind_to_vfio(device, group)
        self.machine.control.keep_awake(group, True)
        return None

    def reclaim(self, device: DeviceReport, handle: TaskHandle, context: TaskContext) -> None:
        # All that a VF held went with it.
        if self.is_removed_vf(device, handle.key):
            return
        # It stays on VFIO: a host driver has no business with what a tenant left behind.
        group, spec = self.group_of(device, handle.key), self.spec_of(device)
        check_can_reset(pci.function_named(self.machine.kernel, group[0]), spec)
        self.reset_on_vfio(device, group)
        self.machine.control.keep_awake(group, spec.keep_awake)

    def reset(self, device: DeviceReport, context: TaskContext) -> None:
        self.reset_on_vfio(device, self._offered(device))

    def reset_on_vfio(self, device: DeviceReport, addresses: Sequence[str]) -> None:
        """A host's driver would not expect a reset. libvirt gives a managed function back to one."""
        self.bind_to_vfio(device, addresses)
        self.machine.control.reset(addresses)

    def set_power(self, device: DeviceReport, *, awake: bool) -> None:
        # Many host drivers never let a device sleep; vfio-pci does.
        self.bind_to_vfio(device, self._offered(device))
        self.machine.control.keep_awake(self._offered(device), awake)

    def partition(self, device: DeviceReport, keep: Collection[str]) -> None:
        function = self.function_of(device)
        if self.has_any_of(device, keep):
            raise InUse(f"{function.address} keeps its number of VFs until all of it is free.")
        count = max(self.spec_of(device).num_vfs or 0, vfs_needed_by(keep))
        self.machine.control.set_vf_count(str(function.address), count)

    def bind_to_vfio(self, device: DeviceReport, addresses: Sequence[str]) -> None:
        self.remember_devnames(addresses)
        self.machine.control.bind_to_vfio(addresses, not self.spec_of(device).managed)

    def remember_devnames(self, addresses: Sequence[str]) -> None:
        """Before these functions leave the host's driver, and their interfaces go."""
        if self._devnames_in_use():
            self._devnames.remember(addresses)

    def has_any_of(self, device: DeviceReport, keys: Iterable[str]) -> bool:
        """Whether one of these handles exists, so that a new layout would take it away."""
        return not all(self.is_removed_vf(device, key) for key in keys)

    def is_removed_vf(self, device: DeviceReport, key: str) -> bool:
        return key != WHOLE and _vf_index(key) >= self.function_of(device).vf_count()

    def spec_of(self, device: DeviceReport) -> DeviceSpec:
        if (terms := self.delegation_terms(self.function_of(device))) is None:
            raise DeviceUnavailable(f"{device.identity.address} is no longer delegated.")
        return terms.spec

    def function_of(self, device: DeviceReport) -> pci.Function:
        return pci.function_named(self.machine.kernel, device.identity.address)

    def group_of(self, device: DeviceReport, key: str) -> list[str]:
        """A handle's function, and those that share its IOMMU group."""
        if device.handle(key):
            function = self.function_of(device)
            if key == WHOLE:
                return [str(one.address) for one in self.with_its_group(function)]
            if address := function.vf_address(_vf_index(key)):
                return [str(address)]
        raise DeviceUnavailable(f"{device.identity.address} does not have {key or 'its whole function'} now.")

    def with_its_group(self, function: pci.Function) -> list[pci.Function]:
        others = (pci.function_at(self.machine.kernel, address) for address in function.group_members())
        return [one for one in (function, *others) if not one.is_bridge]

    def _devnames_in_use(self) -> list[str]:
        return [spec.devname for spec in self.specs if spec.devname]

    def _offered(self, device: DeviceReport) -> list[str]:
        handles = (handle for handle in device.deployables[0].handles if not handle.withheld)
        if not (
            addresses := [address for handle in handles for address in self.group_of(device, handle.key)]
        ):
            raise DeviceUnavailable(f"No function of {device.identity.address} is on offer.")
        return addresses


def _vf_index(key: str) -> int:
    return int(key.removeprefix(VF))


def _handles(delegation: Delegation, unsafe: str | None) -> list[HandleReport]:
    """What exists but is no longer wanted is reported as withheld, so that it can still be reclaimed."""
    spec = delegation.terms.spec
    if not delegation.vfs:
        unwanted = "it is delegated as VFs, and has none now" if delegation.terms.stays_on_host else unsafe
        return [function_handle(WHOLE, delegation.function, spec, unwanted)]
    unwanted = unsafe if delegation.terms.stays_on_host else "num_vfs is 0"
    return [
        function_handle(f"{VF}{vf.index}", vf.function, spec, unwanted or vf.problem) for vf in delegation.vfs
    ]


def function_handle(key: str, function: pci.Function, spec: DeviceSpec, problem: str | None) -> HandleReport:
    return HandleReport(
        key=key,
        type="PCI",
        info={
            **address_info(function),
            **({"physical_network": spec.physical_network} if spec.physical_network else {}),
        },
        stateful=function.parent_address() is None,
        managed=spec.managed,
        numa_node=function.numa_node(),
        withheld=problem and f"{function.address} is withheld: {problem}",
    )
