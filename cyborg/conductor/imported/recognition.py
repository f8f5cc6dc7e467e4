"""Recognising imported devices in their host's reports. The caller holds their locks."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TypeVar

from cyborg.conductor.inventory.records import HostRecords
from cyborg.conductor.takeover import has_uncertain_ids, is_made_of_vfs
from cyborg.db.models import Deployable, Device, Handle
from cyborg.objects import imported
from cyborg.objects.handle_info import pci_address
from cyborg.objects.imported import ImportedVf, Match, ReportedHandles, is_unmatched
from cyborg.objects.reports import Capability, DeployableReport, DeviceIdentity, DeviceReport, Hardware
from cyborg.objects.states import DeviceStatus, HandleState

_Row = TypeVar("_Row", Deployable, Handle)
_HELD_ELSEWHERE = "a request from before the take-over holds it, through another deployable"


class Recognition:
    """Gives imported records the keys that the report has for them, so that they can follow it as any do."""

    def __init__(self, hardware: Hardware, records: HostRecords) -> None:
        self._records = records
        self._deployables = records.deployables
        self._handles = records.handles
        self._hardware = hardware
        # By address, with VFs gathered into their cards.
        self.reports = {one.identity.address: one for one in hardware.devices}

    @cached_property
    def _reported(self) -> ReportedHandles:
        return ReportedHandles(self._hardware)

    def recognise(self, devices: Sequence[Device]) -> dict[str, Device]:
        """The imported device for each reported address where one is found by its handles."""
        matched: dict[str, Device] = {}
        candidates = [one for one in devices if has_uncertain_ids(one)]
        owners = [one for one in devices if one.driver != imported.NO_DRIVER] if candidates else []
        in_use = {one.address for one in owners if self._is_in_use(one)}
        settled = {one.address for one in owners if self._is_unclean(one) or self._is_imported(one)}
        for device in sorted(candidates, key=self._precedence):
            taken = {*matched, *in_use, *(() if self._is_in_use(device) else settled)}
            find = self._gather if is_made_of_vfs(device) else self._first_report
            if report := find(device, taken):
                matched[report.identity.address] = device
        return matched

    def has_given_way(self, device: Device) -> bool:
        """Another record has its card, and must not lose it again whenever that is idle."""
        is_displaced = device.driver == imported.NO_DRIVER and device.address is None
        return is_displaced and not self._is_in_use(device)

    def rekey(self, device: Device, report: DeviceReport) -> None:
        deployables = self._deployables[device.id]
        for wanted in report.deployables:
            if wanted.key not in deployables and (spare := self._unrecognised(device)):
                _rekey(deployables, spare[0].key, wanted.key)
            handles = self._handles[deployables[wanted.key].id] if wanted.key in deployables else {}
            for handle in wanted.handles:
                if (place := imported.unmatched_key_of(handle)) in handles and handle.key not in handles:
                    _rekey(handles, place, handle.key)

    def guarded_reports(self) -> list[DeviceReport]:
        """The reports, with each handle withheld that is held under a record that none of them matched."""
        held = {one.key for one in self._unmatched() if one.state is HandleState.HELD and one.needs_agent}
        if not held:
            return list(self.reports.values())
        reports = [one.obj_clone() for one in self.reports.values()]
        for handle in (one for report in reports for part in report.deployables for one in part.handles):
            if imported.unmatched_key_of(handle) in held:
                handle.withheld = _HELD_ELSEWHERE
        return reports

    def is_in_place(self, device: Device) -> bool:
        """Whether an imported card that is not reported is where it was, so that no newcomer can be it."""
        cards = [one.imported for one in self._deployables[device.id].values() if one.imported]
        return has_uncertain_ids(device) and any(
            self._reported.ids.get(one.address) == one.ids for one in cards
        )

    def has_holders_to_find(self) -> bool:
        return any(one.state in (HandleState.HELD, HandleState.RECLAIMING) for one in self._unmatched())

    def _precedence(self, device: Device) -> tuple[int, ...]:
        """Cyborg 17 recorded a card again when its host's name changed."""
        if self._is_in_use(device):
            # The agent records the oldest holder.
            return (0, device.id)
        is_new, is_enabled = device.driver == imported.NO_DRIVER, device.status is DeviceStatus.ENABLED
        return (1, is_new, device.missing, not self._is_unclean(device), is_enabled, -device.id)

    def _is_in_use(self, device: Device) -> bool:
        return not self._records.handle_states(device) <= {HandleState.FREE, HandleState.QUARANTINED}

    def _is_unclean(self, device: Device) -> bool:
        return HandleState.QUARANTINED in self._records.handle_states(device)

    def _is_imported(self, device: Device) -> bool:
        return any(one.imported for one in self._deployables[device.id].values())

    def _unmatched(self) -> list[Handle]:
        return [one for one in self._records.all_handles() if is_unmatched(one.key)]

    def _unrecognised(self, device: Device) -> list[Deployable]:
        """Those that have a holder come first, and then the newest."""

        def rank(deployable: Deployable) -> tuple[bool, int]:
            states = (one.state for one in self._handles[deployable.id].values())
            return all(state is HandleState.FREE for state in states), -deployable.id

        return sorted(
            (one for key, one in self._deployables[device.id].items() if is_unmatched(key)), key=rank
        )

    def _find(self, deployable: Deployable) -> Match | None:
        if deployable.imported is None:
            return None
        card = deployable.imported
        found = (self._reported.find(key, card.address, card.ids) for key in self._handles[deployable.id])
        return next(filter(None, found), None)

    def _first_report(self, device: Device, taken: Collection[str | None]) -> DeviceReport | None:
        found = next(filter(None, map(self._find, self._unrecognised(device))), None)
        if (
            found is None
            or (address := found.device.identity.address) in taken
            or address not in self.reports
        ):
            return None
        # The old rows may have those of another function of the card.
        device.ids = found.device.identity.ids
        return found.device

    def _gather(self, device: Device, taken: Collection[str | None]) -> DeviceReport | None:
        deployables = self._deployables[device.id]
        for deployable in self._unrecognised(device):
            if (found := self._find(deployable)) is None:
                continue
            vf = found.device.identity
            is_a_device = vf.address == pci_address(found.handle.info)
            if is_a_device and vf.address not in (*taken, *deployables):
                part = ImportedVf(found.device.driver, vf.address, vf.ids)
                deployable.imported = deployable.imported and replace(deployable.imported, part=part)
                _rekey(deployables, deployable.key, vf.address)
        parts = [
            self.reports.pop(address)
            for address, deployable in deployables.items()
            if address in self.reports and self._is_part(deployable, self.reports[address])
        ]
        if not parts:
            return None
        card: DeviceReport = parts[0].obj_clone()
        card.identity = DeviceIdentity(address=device.last_address, ids=device.ids)
        card.capabilities = [one for one in card.capabilities if one is Capability.CLEAN]
        card.deployables = [self._as_deployable(deployables[one.identity.address], one) for one in parts]
        card.problem = card.fault = card.pending_layout = card.image = None
        self.reports[device.last_address] = card
        return card

    def _is_part(self, deployable: Deployable, report: DeviceReport) -> bool:
        part = deployable.imported.part if deployable.imported else None
        return part is not None and (part.driver, part.ids) == (report.driver, report.identity.ids)

    def _as_deployable(self, deployable: Deployable, vf: DeviceReport) -> DeployableReport:
        report: DeployableReport = vf.deployables[0].obj_clone()
        report.key, trouble = vf.identity.address, vf.problem or vf.fault
        for handle in report.handles:
            handle.withheld = handle.withheld or (trouble and f"{report.key} is withheld: {trouble}")
        return report


def _rekey(rows: dict[str, _Row], old: str, new: str) -> None:
    rows[new] = rows.pop(old)
    rows[new].key = new
