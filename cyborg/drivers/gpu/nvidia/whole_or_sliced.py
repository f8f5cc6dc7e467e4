"""An elastic GPU that can also be had whole: it leaves slicing at that bind, and returns after its clean."""

import logging
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from typing import Final

from oslo_config import cfg

from cyborg.drivers.base import Delegation, DelegationTerms, PreparedHandle, TaskContext, TaskHandle
from cyborg.drivers.gpu.nvidia.cards import NvidiaCards, stages_of
from cyborg.drivers.gpu.nvidia.fabric import baseboard
from cyborg.drivers.gpu.nvidia.options import Fabric, WholeTerms, fabric_of, may_go_whole, whole_terms_of
from cyborg.drivers.gpu.nvidia.slicing.report import SliceReport, report_from_ledger
from cyborg.drivers.gpu.nvidia.slicing.slicer import Slicer
from cyborg.drivers.gpu.nvidia.software.host_driver import DRIVER
from cyborg.drivers.pci.passthrough import function_handle
from cyborg.drivers.support.records import Records
from cyborg.host import pci, vfio
from cyborg.host.errors import DeviceUnavailable, HostError, InUse
from cyborg.host.machine import Machine
from cyborg.objects.reports import DeployableReport, DeviceIdentity, DeviceReport
from cyborg.objects.tasks import Attachment

LOG = logging.getLogger(__name__)
# Of the deployable, and of its one handle.
WHOLE_CARD: Final = "whole"
_NO_PARTITION = (
    "it is on an NVSwitch board, where CUDA fails on a whole GPU without an active partition, and Cyborg "
    'activates none for an elastic one. If you do that yourself, set "fabric": "external"'
)


@dataclass(frozen=True, slots=True)
class WhileSliced:
    """The modes that a GPU had while sliced. It has this record until it is clean and sliced again."""

    ecc: bool | None = None
    is_persistent: bool = False


class WholeOrSlicedCards(NvidiaCards):
    """The agent's holder records keep a whole bind and a slice apart, so here they never race."""

    def __init__(self, conf: cfg.ConfigOpts, machine: Machine) -> None:
        super().__init__(conf, machine)
        self._gone_whole = Records(conf, "nvidia-gone-whole", WhileSliced)

    def delegation_terms(self, function: pci.Function) -> DelegationTerms | None:
        if (terms := super().delegation_terms(function)) is None or not may_go_whole(terms.spec):
            return terms
        is_managed_for_us = fabric_of(terms.spec) is Fabric.EXTERNAL
        lacks_fabric = not is_managed_for_us and baseboard.is_behind_switches(self.machine.kernel, function)
        shortfall = f"It is not offered whole: {_NO_PARTITION}." if lacks_fabric else None
        reason = f"{terms.reason} {shortfall or 'It may also be had whole while it is empty.'}"
        return replace(terms, reason=reason, may_go_whole=True, shortfall=shortfall)

    def describe(
        self, delegation: Delegation, identity: DeviceIdentity, prepared: Mapping[str, PreparedHandle]
    ) -> DeviceReport:
        report = super().describe(delegation, identity, prepared)
        if WHOLE_CARD in prepared and not delegation.terms.may_go_whole:
            report.problem = "it is still held whole; delegate it as before until it is released"
        return report

    def why_busy(self, device: DeviceReport, handle: TaskHandle) -> str | None:
        if handle.key != WHOLE_CARD:
            return super().why_busy(device, handle)
        is_on_host = self.function_of(device).driver() == DRIVER
        return None if is_on_host else self.machine.control.why_busy([device.identity.address])

    def prepare(self, device: DeviceReport, handle: TaskHandle, context: TaskContext) -> Attachment | None:
        if handle.key != WHOLE_CARD:
            return super().prepare(device, handle, context)
        announce, terms = stages_of(context), whole_terms_of(self.spec_of(device))
        with self._locks.slow_work(gpu := self.function_of(device)):
            announce("leave slicing")
            before = self._leave_slicing(device, self._slicer(gpu, device.identity))
            # What a card was last bound with says nothing: in between, it had the modes of its slices.
            ecc = before.ecc if terms.ecc is None else terms.ecc
            self._scrub(device, replace(terms, ecc=ecc, confidential=terms.confidential or "off"), announce)
            self._pass_through(device)
        return None

    def restore(self, device: DeviceReport, handle: TaskHandle, context: TaskContext) -> Attachment | None:
        if handle.key != WHOLE_CARD:
            return super().restore(device, handle, context)
        with self._locks.slow_work(gpu := self.function_of(device)):
            if self._may_have_been_whole(device, slicer := self._slicer(gpu, device.identity)):
                # Its MIG mode is the holder's by now.
                self._record_gone_whole(device, WhileSliced())
                slicer.disable_vfs()
            else:
                self._leave_slicing(device, slicer)
            self._pass_through(device)
        return None

    def reclaim(self, device: DeviceReport, handle: TaskHandle, context: TaskContext) -> None:
        if handle.key == WHOLE_CARD:
            # Its quarantine may be older than the agent's records.
            must_clean = handle.is_asked_for and self._can_be_cleaned_whole(device)
            self._return_to_slicing(device, stages_of(context), must_clean=must_clean)
        else:
            super().reclaim(device, handle, context)

    def reset(self, device: DeviceReport, context: TaskContext) -> None:
        """It counts as the clean of the whole handle too."""
        if self._has_gone_whole(device) or self._can_be_cleaned_whole(device):
            self._return_to_slicing(device, stages_of(context), must_clean=True)
        else:
            super().reset(device, context)

    def partition(self, device: DeviceReport, keep: Collection[str]) -> None:
        if WHOLE_CARD in keep or self._has_gone_whole(device):
            raise InUse(f"{device.identity.address} is laid out for slices once it is released and clean.")
        super().partition(device, keep)

    def _describe_sliced(
        self, delegation: Delegation, identity: DeviceIdentity, prepared: Mapping[str, PreparedHandle]
    ) -> DeviceReport:
        if not delegation.terms.may_go_whole:
            return super()._describe_sliced(delegation, identity, prepared)
        gpu, spec, sliced = delegation.function, delegation.terms.spec, None
        if not self._gone_whole.get(identity.key):
            sliced = self._look_at_slices(delegation, identity, prepared)
        # That look may have waited for a whole bind.
        if (has_gone_whole := self._gone_whole.get(identity.key)) or sliced is None:
            sliced = report_from_ledger(self._slicer(gpu, identity))
        handle = function_handle(WHOLE_CARD, gpu, spec, self._why_withheld(delegation, identity, sliced))
        if has_gone_whole and WHOLE_CARD not in prepared:
            # No holder record keeps the slices away, or tells that a clean is owed.
            reason = f"{gpu.address} was passed through whole, and is not clean yet"
            handle.unclean, handle.clean_unasked = f"{reason}.", True
            for one in sliced.handles:
                one.withheld = reason
        report = self._report_of_slices(sliced, delegation, identity, prepared)
        whole = DeployableReport(
            key=WHOLE_CARD,
            name=f"{self.conf.host}_{gpu.address}_{WHOLE_CARD}",
            driver_name=self.vendor,
            resource_class=self.resource_class,
            traits=[*self.traits(delegation), *spec.traits],
            handles=[handle],
        )
        report.deployables, report.has_rival_parts = [*report.deployables, whole], True
        return report

    def _why_withheld(
        self, delegation: Delegation, identity: DeviceIdentity, sliced: SliceReport
    ) -> str | None:
        gpu, terms = delegation.function, delegation.terms
        if terms.shortfall:
            return _NO_PARTITION
        if excluded := self._excluded.intersection(gpu.vf_addresses().values()):
            return f"that would remove {min(excluded)}, which [pci] exclude_list names"
        if sliced.has_strangers:
            return "it has slices that Cyborg did not make"
        if reason := (
            delegation.whole_problem
            or vfio.missing_variant(self.machine.kernel, gpu)
            or self._whole_gpu(identity, whole_terms_of(terms.spec)).why_withheld(sliced.facts)
        ):
            return reason
        use = self._whole_actions.lasting_use(identity.address) if gpu.driver() == DRIVER else None
        return use and f"NVIDIA's driver would not let go of it: {use}"

    def _has_gone_whole(self, device: DeviceReport) -> bool:
        return device.has_rival_parts and self._gone_whole.get(device.identity.key) is not None

    def _can_be_cleaned_whole(self, device: DeviceReport) -> bool:
        """A stranger's slices withhold the handle, and our own are in the ledger."""
        if (handle := device.handle(WHOLE_CARD)) is None or handle.withheld:
            return False
        with self._locks.lock(gpu := self.function_of(device)):
            return not self._slicer(gpu, device.identity).records

    def _may_have_been_whole(self, device: DeviceReport, slicer: Slicer) -> bool:
        """Without a ledger, the agent may have lost its records, and a reboot gives any GPU to the host."""
        if self._has_gone_whole(device) or slicer.function.driver() != DRIVER:
            return True
        return not (slicer.ledger.possible or slicer.look().has_slices)

    def _record_gone_whole(self, device: DeviceReport, now: WhileSliced) -> WhileSliced:
        """The first record counts, since later modes may be a tenant's."""
        if (before := self._gone_whole.get(device.identity.key)) is None:
            self._gone_whole.put(device.identity.key, before := now)
        return before

    def _leave_slicing(self, device: DeviceReport, slicer: Slicer) -> WhileSliced:
        if slicer.function.driver() != DRIVER:
            return self._record_gone_whole(device, WhileSliced())
        facts = slicer.vacate()
        is_persistent = facts.may_be_persistent and not facts.unknown
        return self._record_gone_whole(device, WhileSliced(facts.modes.ecc, is_persistent))

    def _scrub(self, device: DeviceReport, terms: WholeTerms, announce: Callable[[str], None]) -> None:
        address = device.identity.address
        if not self._clean_group(device, [address], terms, announce):
            reason = self._whole_gpu(device.identity, terms).why_withheld(None)
            raise DeviceUnavailable(f"{address} is not clean: {reason or 'it could only be reset'}.")

    def _pass_through(self, device: DeviceReport) -> None:
        group = [device.identity.address]
        self._whole_actions.take_from_driver(device.identity.address)
        self.bind_to_vfio(device, group)
        self.machine.control.keep_awake(group, True)

    def _return_to_slicing(
        self, device: DeviceReport, announce: Callable[[str], None], *, must_clean: bool
    ) -> None:
        address = device.identity.address
        with self._locks.slow_work(gpu := self.function_of(device)):
            slicer, before = self._slicer(gpu, device.identity), WhileSliced()
            if must_clean or self._may_have_been_whole(device, slicer):
                before = self._clean_for_slices(device, slicer, announce)
            announce("lay out for slices")
            try:
                slicer.lay_out([])
                if before.is_persistent:
                    self._actions.make_persistent(address)
            except HostError as error:
                # The card is clean. Its report shows the pending layout, which the conductor asks for.
                LOG.warning("%s is not laid out for slices yet: %s", address, error)
            self._gone_whole.remove(device.identity.key)

    def _clean_for_slices(
        self, device: DeviceReport, slicer: Slicer, announce: Callable[[str], None]
    ) -> WhileSliced:
        """A GPU that cannot be scrubbed waits, since a slice's tenant gets no clean of the whole GPU."""
        spec, address = self.spec_of(device), device.identity.address
        # NVIDIA's driver starts no GPU that is in a confidential mode.
        terms = replace(whole_terms_of(spec), confidential="off")
        if reason := self._whole_gpu(device.identity, terms).why_withheld(None):
            raise DeviceUnavailable(f"{address} is not clean: {reason}.")
        before = self._record_gone_whole(device, WhileSliced())
        slicer.disable_vfs()
        self._scrub(device, terms if before.ecc is None else replace(terms, ecc=before.ecc), announce)
        self.machine.control.keep_awake([address], spec.keep_awake)
        return before
