"""Any network controller, whole or as its VFs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from oslo_config import cfg

from cyborg.drivers.base import Delegation, DelegationTerms, PreparedHandle, TaskContext, TaskHandle
from cyborg.drivers.dpdk import DpdkDriver, offers_vfs
from cyborg.drivers.nic import ports, sections
from cyborg.drivers.nic.actions import NicActions
from cyborg.drivers.support.records import Records
from cyborg.drivers.vendor import model_traits
from cyborg.host import pci
from cyborg.host.errors import DeviceUnavailable, HostError
from cyborg.host.health import is_off_the_bus
from cyborg.host.machine import Machine
from cyborg.objects import names
from cyborg.objects.reports import DeviceIdentity, DeviceReport
from cyborg.objects.tasks import Attachment


@dataclass(frozen=True, slots=True)
class _AsFound:
    """A function before it was first handed over."""

    # A PF's. It has none while VFIO has it.
    interface: str | None = None
    # A VF's.
    spoof_check: bool = True


class NicDriver(DpdkDriver):
    """A vendor's driver gives `vendor` and `models`, and takes only that vendor's cards."""

    name = "nic_driver"
    is_generic: ClassVar[bool] = True
    device_type = "NIC"
    resource_class = "CUSTOM_NIC"
    version_commands: ClassVar[Sequence[Sequence[str]]] = (("devlink", "-V"), ("ip", "-V"))
    models: ClassVar[Mapping[str, str]] = {}
    # Ethernet and InfiniBand controllers.
    generic_classes = (0x0200, 0x0207)

    @classmethod
    def options(cls) -> Mapping[str, Sequence[cfg.Opt]]:
        return {**super().options(), **sections.OPTIONS}

    def __init__(self, conf: cfg.ConfigOpts, machine: Machine) -> None:
        super().__init__(conf, machine)
        self._sections = sections.Sections(conf)
        self._found = Records(conf, "nics", _AsFound)
        self._actions = machine.privileged(self.name, NicActions(self.name, machine))

    def knows(self, card: pci.Function) -> bool:
        return ports.is_port(card) if self.is_generic else super().knows(card)

    def why_not_taken(self, function: pci.Function) -> str:
        return (
            f"{self.name} takes only network controllers"
            if self.is_generic
            else super().why_not_taken(function)
        )

    def delegation_terms(self, function: pci.Function) -> DelegationTerms | None:
        listed = self._sections.addresses
        if listed and not self.specs and listed.isdisjoint((function.address, function.parent_address())):
            return None
        return super().delegation_terms(function)

    def vendor_name(self, function: pci.Function) -> str:
        return function.vendor_id.upper() if self.is_generic else self.vendor

    def traits(self, delegation: Delegation) -> list[str]:
        card, network = self.card_of(delegation.function), delegation.terms.spec.physical_network
        labels = [*self._sections.functions(self._names(card)), *([network] if network else [])]
        return [
            *(
                model_traits("NIC", card.vendor_id, card.product_id)
                if self.is_generic
                else super().traits(delegation)
            ),
            "CUSTOM_VF" if offers_vfs(delegation) else "CUSTOM_PF",
            *(["CUSTOM_NIC_INFINIBAND"] if offers_vfs(delegation) and ports.is_infiniband(card) else []),
            *map(names.custom, labels),
        ]

    def visible_fault(self, delegation: Delegation) -> str | None:
        fault, card = super().visible_fault(delegation), self.card_of(delegation.function)
        if fault or card.is_on_vfio() or not _has_port_for_vfs(card, delegation):
            return fault
        return ports.link_fault(card)

    def describe(
        self, delegation: Delegation, identity: DeviceIdentity, prepared: Mapping[str, PreparedHandle]
    ) -> DeviceReport:
        card, spec = self.card_of(delegation.function), delegation.terms.spec
        spec = replace(
            spec, physical_network=spec.physical_network or self._sections.network(self._names(card))
        )
        delegation = replace(delegation, terms=replace(delegation.terms, specs=(spec,)))
        report = super().describe(delegation, identity, prepared)
        if _has_port_for_vfs(card, delegation) and not (card.is_on_vfio() or is_off_the_bus(card)):
            self._add_port_state(report, card)
        return report

    def prepare(self, device: DeviceReport, handle: TaskHandle, context: TaskContext) -> Attachment | None:
        if self._is_infiniband_vf(unit := self._unit(device, handle.key)):
            if handle.tenancy is None:
                raise DeviceUnavailable(f"{unit.address} can get no GUID until the upgrade has ended.")
            return self.restore(device, handle, context)
        self._remember(unit)
        attachment = super().prepare(device, handle, context)
        # Whoever had it before Cyborg may have left it trusted, or on a VLAN.
        self._clear(device, handle.key)
        return attachment

    def record_imported(self, device: DeviceReport, handle: TaskHandle) -> None:
        # A VF's settings are its holder's, and not how it was found.
        if not self._has_settings(unit := self._unit(device, handle.key)):
            self._remember(unit)

    def restore(self, device: DeviceReport, handle: TaskHandle, context: TaskContext) -> Attachment | None:
        attachment = super().prepare(device, handle, context)
        if handle.tenancy and self._is_infiniband_vf(unit := self._unit(device, handle.key)):
            guid = self._actions.give_guid(str(unit.address), handle.tenancy)
            return Attachment(info={"node_guid": guid, "port_guid": guid})
        # An Ethernet VF's settings are its holder's by now.
        return attachment

    def reclaim(self, device: DeviceReport, handle: TaskHandle, context: TaskContext) -> None:
        if handle.is_first_clean:
            self._remember(self._unit(device, handle.key))
        super().reclaim(device, handle, context)
        if not self.is_removed_vf(device, handle.key):
            self._clear(device, handle.key)

    def reset(self, device: DeviceReport, context: TaskContext) -> None:
        super().reset(device, context)
        for handle in device.deployables[0].handles:
            if not handle.withheld:
                self._clear(device, handle.key)

    def set_power(self, device: DeviceReport, *, awake: bool) -> None:
        self._remember(self.function_of(device))
        super().set_power(device, awake=awake)

    def _add_port_state(self, report: DeviceReport, card: pci.Function) -> None:
        try:
            state = self._actions.port_state(report.identity.address)
        except HostError as error:
            report.fault = str(error).rstrip(".")
            return
        if state.failed_reporters:
            report.fault = f"devlink reports an error of {card.address}: {', '.join(state.failed_reporters)}"
        if state.is_switchdev:
            report.deployables[0].traits += ["CUSTOM_NIC_SWITCHDEV"]

    def _unit(self, device: DeviceReport, key: str) -> pci.Function:
        return pci.function_named(self.machine.kernel, self.group_of(device, key)[0])

    def _has_settings(self, unit: pci.Function) -> bool:
        return unit.parent_address() is not None and ports.is_port(unit)

    def _is_infiniband_vf(self, unit: pci.Function) -> bool:
        return self._has_settings(unit) and ports.is_infiniband(self.card_of(unit))

    def _remember(self, unit: pci.Function) -> None:
        if self._has_settings(unit):
            # InfiniBand shows the spoof check as off, which must not outlast a change to Ethernet.
            if self._found.get(_key(unit)) is None and not self._is_infiniband_vf(unit):
                self._found.put(_key(unit), _AsFound(None, self._actions.has_spoof_check(str(unit.address))))
        elif interface := ports.uplink(unit):
            self._found.put(_key(unit), _AsFound(interface))

    def _clear(self, device: DeviceReport, key: str) -> None:
        if self._has_settings(unit := self._unit(device, key)):
            self._actions.clear_vf(str(unit.address), (self._found.get(_key(unit)) or _AsFound()).spoof_check)

    def _names(self, card: pci.Function) -> list[str]:
        interface = ports.uplink(card) or (self._found.get(_key(card)) or _AsFound()).interface
        return [str(card.address), *([interface] if interface else [])]


def _has_port_for_vfs(card: pci.Function, delegation: Delegation) -> bool:
    """A PF that is handed over whole may well be down: its holder brings it up."""
    return ports.is_port(card) and offers_vfs(delegation)


def _key(function: pci.Function) -> str:
    return f"{function.ids} {function.address}"
