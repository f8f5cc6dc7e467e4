"""Any PCI function, whole or as its VFs: bound to VFIO at bind, and reset at release."""

from collections.abc import Collection, Mapping

from oslo_config import cfg

from cyborg.drivers import device_spec
from cyborg.drivers.base import Claim, Delegation, FunctionDriver, Handle, Made
from cyborg.drivers.device_spec import DeviceSpec
from cyborg.drivers.pci_facts import address_info, board_fields
from cyborg.host import pci
from cyborg.host.errors import InUse, OutOfReach
from cyborg.host.machine import Machine
from cyborg.objects.reports import Capability, DeployableReport, DeviceIdentity, DeviceReport, HandleReport

# Existing profiles rely on a vendor trait for exactly these.
_VENDORS = {
    "10de": "NVIDIA",
    "102b": "MATROX",
    "8086": "INTEL",
    "1bd4": "INSPUR",
    "10ee": "XILINX",
    "19e5": "HUAWEI",
}
_OPTION = "[pci] device_spec"
_KEYS = ("devname", "managed", "physical_network", "allow_no_reset", "keep_awake", "num_vfs")
# Handle keys: the function itself, and vf0, vf1 and so on.
_WHOLE, _VF = "", "vf"


class PciDriver(FunctionDriver):
    name = "pci_driver"
    is_generic = True

    def __init__(self, conf: cfg.ConfigOpts, machine: Machine) -> None:
        super().__init__(conf, machine)
        self._specs = device_spec.parse(conf.pci.device_spec, _OPTION, _KEYS)

    def claim(self, function: pci.Function) -> Claim | None:
        if (spec := self._spec(function)) is None:
            return None
        refusal = None
        if function.is_nvme and not self.conf.workarounds.allow_unsafe_devices:
            refusal = (
                f"It is an NVMe disk, which {self.name} cannot erase; see [workarounds] allow_unsafe_devices."
            )
        return Claim((spec,), f"{_OPTION} names it.", stays_on_host=bool(spec.num_vfs), refusal=refusal)

    def describe(
        self, delegation: Delegation, identity: DeviceIdentity, made: Mapping[str, Made]
    ) -> DeviceReport:
        function, spec = delegation.function, delegation.claim.spec
        units = [vf.function for vf in delegation.vfs] or [function]
        capabilities = {
            Capability.CLEAN: True,
            Capability.RESET: all(unit.can_reset() for unit in units),
            Capability.POWER: all(unit.can_sleep() for unit in units),
            Capability.PARTITION: spec.num_vfs is not None,
        }
        vendor = _VENDORS.get(function.vendor_id)
        product_id = function.vf_product_id() if spec.num_vfs else function.product_id
        deployable = DeployableReport(
            key="",
            name=f"{self.conf.host}_{function.address}",
            driver_name=vendor or function.vendor_id.upper(),
            resource_class=spec.resource_class or "CUSTOM_PCI",
            traits=[
                *([f"CUSTOM_PCI_{vendor}"] if vendor else []),
                f"CUSTOM_PCI_PRODUCT_ID_{product_id.upper()}",
                *spec.traits,
            ],
            handles=_handles(delegation),
        )
        is_laid_out = spec.num_vfs in (None, count := len(delegation.vfs))
        return DeviceReport(
            identity=identity,
            driver=self.name,
            type="PCI",
            capabilities=[capability for capability, has_it in capabilities.items() if has_it],
            reset_cleans=True,
            deployables=[deployable],
            problem=delegation.problem,
            pending_layout=None if is_laid_out else f"it has {count} VFs, and num_vfs is {spec.num_vfs}",
            **board_fields(function),
        )

    def why_busy(self, device: DeviceReport, handle: Handle) -> str | None:
        if self._is_removed_vf(device, handle.key):
            return None
        return self.machine.control.why_busy(self._group(device, handle.key))

    def prepare(self, device: DeviceReport, handle: Handle) -> None:
        group = self._group(device, handle.key)
        self.machine.control.bind_to_vfio(group, not self._current_spec(device).managed)
        self.machine.control.keep_awake(group, True)

    def reclaim(self, device: DeviceReport, handle: Handle) -> None:
        # All that a VF held went with it.
        if self._is_removed_vf(device, handle.key):
            return
        # It stays on VFIO: a host driver has no business with what a tenant left behind.
        group, spec = self._group(device, handle.key), self._current_spec(device)
        if not (
            spec.allow_no_reset
            or pci.function_at(self.machine.kernel, pci.Address.parse(group[0])).can_reset()
        ):
            raise OutOfReach(f"{group[0]} has no way to reset.")
        self.machine.control.reset(group)
        self.machine.control.keep_awake(group, spec.keep_awake)

    def reset(self, device: DeviceReport) -> None:
        self.machine.control.reset(self._offered(device))

    def set_power(self, device: DeviceReport, *, awake: bool) -> None:
        # Many host drivers never let a device sleep; vfio-pci does.
        self.machine.control.bind_to_vfio(self._offered(device), not self._current_spec(device).managed)
        self.machine.control.keep_awake(self._offered(device), awake)

    def partition(self, device: DeviceReport, keep: Collection[str]) -> None:
        function = self._function(device)
        if _WHOLE in keep or not all(self._is_removed_vf(device, key) for key in keep):
            raise InUse(f"{function.address} keeps its number of VFs until all of it is free.")
        needed = (int(key.removeprefix(_VF)) + 1 for key in keep)
        self.machine.control.set_vf_count(
            str(function.address), max([self._current_spec(device).num_vfs or 0, *needed])
        )

    def _is_removed_vf(self, device: DeviceReport, key: str) -> bool:
        return key != _WHOLE and int(key.removeprefix(_VF)) >= self._function(device).vf_count()

    def _spec(self, function: pci.Function) -> DeviceSpec | None:
        fitting = (spec for spec in self._specs if spec.num_vfs is None or not function.parent_address())
        return next((spec for spec in fitting if spec.matches(function)), None)

    def _current_spec(self, device: DeviceReport) -> DeviceSpec:
        if (spec := self._spec(self._function(device))) is None:
            raise OutOfReach(f"{device.identity.address} is no longer delegated.")
        return spec

    def _function(self, device: DeviceReport) -> pci.Function:
        return pci.function_at(self.machine.kernel, pci.Address.parse(device.identity.address))

    def _group(self, device: DeviceReport, key: str) -> list[str]:
        """A handle's function, and those that share its IOMMU group."""
        if device.handle(key) is None:
            raise OutOfReach(f"{device.identity.address} does not have {key or 'its whole function'} now.")
        function = self._function(device)
        if key != _WHOLE:
            return [str(function.vf_addresses()[int(key.removeprefix(_VF))])]
        others = (pci.function_at(self.machine.kernel, address) for address in function.group_members())
        return [str(one.address) for one in (function, *others) if not one.is_bridge]

    def _offered(self, device: DeviceReport) -> list[str]:
        handles = (handle for handle in device.deployables[0].handles if not handle.withheld)
        if not (addresses := [address for handle in handles for address in self._group(device, handle.key)]):
            raise OutOfReach(f"No function of {device.identity.address} is on offer.")
        return addresses


def _handles(delegation: Delegation) -> list[HandleReport]:
    """What exists but is no longer wanted is reported as withheld, so that it can still be reclaimed."""
    spec = delegation.claim.spec
    if not delegation.vfs:
        unwanted = "it is delegated as VFs, not whole" if spec.num_vfs else None
        return [_handle(_WHOLE, delegation.function, spec, unwanted)]
    unwanted = None if spec.num_vfs else "num_vfs is 0"
    return [_handle(f"{_VF}{vf.index}", vf.function, spec, unwanted or vf.problem) for vf in delegation.vfs]


def _handle(key: str, function: pci.Function, spec: DeviceSpec, problem: str | None) -> HandleReport:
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
