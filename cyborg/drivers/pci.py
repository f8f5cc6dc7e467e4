"""Any PCI function, passed through whole: bound to vfio-pci at bind, and reset at release."""

import json
from collections.abc import Sequence

from oslo_config import cfg

from cyborg.drivers import device_spec
from cyborg.drivers.base import Claim, Delegation, Driver
from cyborg.host import pci
from cyborg.host.errors import HostError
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


class PciDriver(Driver):
    name = "pci_driver"
    is_generic = True

    def __init__(self, conf: cfg.ConfigOpts, machine: Machine) -> None:
        super().__init__(conf, machine)
        self._specs = device_spec.parse(conf.pci.device_spec, _OPTION)
        self._serials: dict[pci.Address, tuple[object, str | None]] = {}

    def claim(self, function: pci.Function) -> Claim | None:
        if (spec := next((spec for spec in self._specs if spec.matches(function)), None)) is None:
            return None
        refusal = None
        if function.is_nvme and not self.conf.workarounds.allow_unsafe_devices:
            refusal = (
                f"It is an NVMe disk, which {self.name} cannot erase; see [workarounds] allow_unsafe_devices."
            )
        return Claim(spec, f"{_OPTION} names it.", refusal)

    def discover(self, delegations: Sequence[Delegation]) -> list[DeviceReport]:
        return [self._describe(delegation) for delegation in delegations]

    def why_busy(self, device: DeviceReport, handle_key: str) -> str | None:
        return self.machine.control.why_busy(self._group(device))

    def prepare(self, device: DeviceReport, handle_key: str) -> None:
        if not device.deployables[0].handles[0].managed and not self._function(device).is_on_vfio():
            raise HostError(
                f"{device.identity.address} has managed=false, but is not bound to a VFIO driver."
            )
        self.machine.control.bind_to_vfio(self._group(device))

    def reclaim(self, device: DeviceReport, handle_key: str) -> None:
        # It stays on vfio-pci: a host driver has no business with what a tenant left behind.
        self.machine.control.reset(self._group(device))

    def _function(self, device: DeviceReport) -> pci.Function:
        return pci.function_at(self.machine.kernel, pci.Address.parse(device.identity.address))

    def _group(self, device: DeviceReport) -> list[str]:
        function = self._function(device)
        others = (pci.function_at(self.machine.kernel, address) for address in function.group_members())
        return [str(one.address) for one in (function, *others) if not one.is_bridge]

    def _describe(self, delegation: Delegation) -> DeviceReport:
        function, problem = delegation.function, delegation.problem
        try:
            serial = self._serial(function)
        except (HostError, OSError) as error:
            serial, problem = None, problem or f"its serial number cannot be read: {error}"
        return DeviceReport(
            identity=DeviceIdentity(address=str(function.address), ids=function.ids, serial=serial),
            driver=self.name,
            type="PCI",
            vendor=function.vendor_id,
            model=function.product_id,
            std_board_info=json.dumps(
                {"product_id": function.product_id, "controller": None, "address": str(function.address)}
            ),
            vendor_board_info="miss_vb_info",
            capabilities=[Capability.CLEAN, *([Capability.RESET] if function.can_reset() else [])],
            deployables=[self._deployable(delegation)],
            problem=problem,
        )

    def _deployable(self, delegation: Delegation) -> DeployableReport:
        function, spec = delegation.function, delegation.spec
        vendor = _VENDORS.get(function.vendor_id)
        info = dict(zip(("domain", "bus", "device", "function"), function.address.padded(), strict=True))
        if spec.physical_network:
            info["physical_network"] = spec.physical_network
        handle = HandleReport(
            key="",
            type="PCI",
            info=info,
            stateful=not function.is_vf(),
            managed=spec.managed,
            numa_node=function.numa_node(),
        )
        return DeployableReport(
            key="",
            name=f"{self.conf.host}_{function.address}",
            driver_name=vendor or function.vendor_id.upper(),
            resource_class=spec.resource_class or "CUSTOM_PCI",
            traits=[
                *([f"CUSTOM_PCI_{vendor}"] if vendor else []),
                f"CUSTOM_PCI_PRODUCT_ID_{function.product_id.upper()}",
                *spec.traits,
            ],
            handles=[handle],
        )

    def _serial(self, function: pci.Function) -> str | None:
        """Read once for each time it is plugged in, since reading wakes a sleeping device."""
        stat = (function.path / "vendor").stat()
        plugging = (stat.st_ino, stat.st_ctime_ns)
        if (known := self._serials.get(function.address)) is None or known[0] != plugging:
            serial = None if function.is_vf() else self.machine.control.serial_number(str(function.address))
            # A card's functions share one number.
            known = self._serials[function.address] = (
                plugging,
                serial and f"{serial}.{function.address.function}",
            )
        return known[1]
