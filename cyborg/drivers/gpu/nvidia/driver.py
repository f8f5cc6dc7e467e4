"""nvidia_gpu_driver: the work on each GPU, with what an NVSwitch board needs before and after it."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import ClassVar

from oslo_config import cfg

from cyborg.drivers.base import (
    Delegation,
    DelegationTerms,
    PreparedHandle,
    SpecAdvice,
    TaskContext,
    TaskHandle,
)
from cyborg.drivers.gpu.nvidia import models
from cyborg.drivers.gpu.nvidia.fabric.actions import FabricActions
from cyborg.drivers.gpu.nvidia.fabric.address import FABRIC_MANAGER, fabric_manager_address
from cyborg.drivers.gpu.nvidia.fabric.baseboard import is_behind_switches
from cyborg.drivers.gpu.nvidia.fabric.board import ON_A_BOARD, Board, advice
from cyborg.drivers.gpu.nvidia.options import Elastic, Fabric, fabric_of, plan_of
from cyborg.drivers.gpu.nvidia.whole_or_sliced import WholeOrSlicedCards
from cyborg.drivers.pci.passthrough import WHOLE, PassthroughDriver
from cyborg.drivers.support.device_spec import DeviceSpec
from cyborg.host import pci
from cyborg.host.errors import HostError, InUse
from cyborg.host.machine import Machine
from cyborg.objects.maturity import TestedOn
from cyborg.objects.reports import Capability, DeviceIdentity, DeviceReport
from cyborg.objects.tasks import Attachment


class NvidiaGpuDriver(WholeOrSlicedCards):
    """A switch of a whole board is passed through as any PCI function is."""

    other_uses: ClassVar = {**WholeOrSlicedCards.other_uses, ON_A_BOARD: TestedOn.SIMULATOR}

    @classmethod
    def options(cls) -> Mapping[str, Sequence[cfg.Opt]]:
        sections = super().options()
        return {**sections, cls.name: [*sections[cls.name], FABRIC_MANAGER]}

    def __init__(self, conf: cfg.ConfigOpts, machine: Machine) -> None:
        super().__init__(conf, machine)
        self._shares_fabric = any(fabric_of(spec) is Fabric.SHARED for spec in self.specs)
        address = fabric_manager_address(conf, self.name, is_needed=self._shares_fabric)
        actions = FabricActions(
            machine, self._host_driver, self.name, address, lambda one: self._board.is_shared(one)
        )
        self._board: Board = Board(
            conf, machine, machine.privileged(f"{self.name}.fabric", actions), self._spec_if_delegated
        )
        machine.reservations[self.name] = self._board.why_kept

    def delegation_terms(self, function: pci.Function) -> DelegationTerms | None:
        if models.is_switch(function):
            return self._board.switch_terms(function)
        return super().delegation_terms(function)

    def entries_naming(self, function: pci.Function) -> Iterator[DeviceSpec]:
        """An entry for all of NVIDIA's devices is not meant for the switches."""
        return iter(()) if models.is_switch(function) else super().entries_naming(function)

    def watch(self, on_change: Callable[[], None]) -> Callable[[], None] | None:
        return self._board.shared.watch(on_change) if self._shares_fabric else None

    def visible_fault(self, delegation: Delegation) -> str | None:
        """Only NVML tells whether a vGPU type needs MIG, and so no partition."""
        function, spec = delegation.function, delegation.terms.spec
        needs_fabric = (plan := plan_of(spec)) is None or plan.elastic is Elastic.VGPU
        reason = self._board.why_unusable(function, spec) if needs_fabric else None
        return reason or super().visible_fault(delegation)

    def why_it_needs_a_bind(self, function: pci.Function) -> str | None:
        fabric = self._board.fabric(function)
        if fabric is Fabric.EXTERNAL or not (fabric or is_behind_switches(self.machine.kernel, function)):
            return None
        return (
            "it is on an NVSwitch board, whose partitions Cyborg activates only at a bind of its own; see to "
            'the fabric yourself, and add "fabric": "external" to its device_spec'
        )

    def advice_for(self, function: pci.Function) -> SpecAdvice | None:
        return advice(function, DeviceSpec()) if is_behind_switches(self.machine.kernel, function) else None

    def uses(self, delegation: Delegation) -> list[str]:
        own = [ON_A_BOARD] if self._board.fabric(delegation.function) else []
        return [*super().uses(delegation), *own]

    def model_name(self, card: pci.Function) -> str | None:
        return "NVSWITCH" if models.is_switch(card) else super().model_name(card)

    def describe(
        self, delegation: Delegation, identity: DeviceIdentity, prepared: Mapping[str, PreparedHandle]
    ) -> DeviceReport:
        if not models.is_switch(delegation.function):
            return super().describe(delegation, identity, prepared)
        report = PassthroughDriver.describe(self, delegation, identity, prepared)
        self._board.add_to_report(report, delegation.function, prepared)
        return report

    def prepare(self, device: DeviceReport, handle: TaskHandle, context: TaskContext) -> Attachment | None:
        function = self.function_of(device)
        if device.linked_sets is not None:
            self._board.check_set(function, handle)
        if device.is_fabric_switch:
            return PassthroughDriver.prepare(self, device, handle, context)
        attachment = super().prepare(device, handle, context)
        if self._needs_partition(device):
            if handle.key == WHOLE and models.has_hidden_switches(function):
                # It joins the fabric only after a reset that follows Fabric Manager's start.
                self.machine.control.reset(self.group_of(device, WHOLE))
            self._board.shared.prepare(function, handle, self._vf_of(device, handle))
        return attachment

    def restore(self, device: DeviceReport, handle: TaskHandle, context: TaskContext) -> Attachment | None:
        attachment = super().restore(device, handle, context)
        function = self.function_of(device)
        # After a reboot, `device` may be from before its GPU was laid out.
        if self._board.is_shared(function) and ((vf := self._vf_of(device, handle)) or handle.key == WHOLE):
            self._board.shared.restore(function, handle, vf)
        return attachment

    def reclaim(self, device: DeviceReport, handle: TaskHandle, context: TaskContext) -> None:
        if device.is_fabric_switch:
            PassthroughDriver.reclaim(self, device, handle, context)
            return
        self._board.release(self.function_of(device))
        super().reclaim(device, handle, context)

    def reset(self, device: DeviceReport, context: TaskContext) -> None:
        if device.is_fabric_switch:
            PassthroughDriver.reset(self, device, context)
            return
        self._board.release(self.function_of(device))
        super().reset(device, context)

    def partition(self, device: DeviceReport, keep: Collection[str]) -> None:
        if self._plan(gpu := self.function_of(device)) is None and self._board.is_shared(gpu):
            self._read_module_id(device, keep)
        else:
            super().partition(device, keep)

    def _add_fabric(
        self, report: DeviceReport, delegation: Delegation, prepared: Mapping[str, PreparedHandle]
    ) -> None:
        function, spec = delegation.function, delegation.terms.spec
        if plan_of(spec):
            report.fault = report.fault or self._board.why_unusable(function, spec)
        elif self._board.is_shared(function):
            report.capabilities = [*report.capabilities, Capability.PARTITION]
        self._board.add_to_report(report, function, prepared)

    def _needs_partition(self, device: DeviceReport) -> bool:
        return device.linked_sets is not None and self._board.is_shared(self.function_of(device))

    def _vf_of(self, device: DeviceReport, handle: TaskHandle) -> str | None:
        if handle.key == WHOLE:
            return None
        with self._locks.lock(gpu := self.function_of(device)):
            return self._slicer(gpu, device.identity).vf_of(handle.key)

    def _read_module_id(self, device: DeviceReport, keep: Collection[str]) -> None:
        """A whole GPU that was on VFIO before the agent first saw it has not told NVML its module id."""
        address, gpu = device.identity.address, self.function_of(device)
        if keep:
            raise InUse(f"The module id of {address} is read once it is free.")
        if (means := self._whole_actions.means(address)).has_neither:
            raise HostError(
                f"The module id of {address} cannot be read: {means.why_no_driver}, and {means.why_no_tools}."
            )
        self._clean.discard(device.identity.key)
        with self._locks.slow_work(gpu):
            self._whole_actions.take_from_driver(address)
            self.reset_on_vfio(device, self.group_of(device, WHOLE))
            self._board.shared.module_ids.put(gpu, self._whole_actions.module_id(address))

    def _spec_if_delegated(self, function: pci.Function) -> DeviceSpec | None:
        terms = None if function.address in self._excluded else self.delegation_terms(function)
        return terms.spec if terms and not terms.refusal else None
