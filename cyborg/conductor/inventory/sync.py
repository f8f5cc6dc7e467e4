"""Making one host's records follow its report. Holders and operators' decisions are never touched."""

import logging
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import count

import sqlalchemy as sa

from cyborg.conductor import notifications, publishing
from cyborg.conductor.allocation import release, rivals
from cyborg.conductor.inventory import attributes, matching, pools, retirement
from cyborg.conductor.inventory.handles import HandleSync
from cyborg.conductor.inventory.records import HostRecords
from cyborg.conductor.operations import drains, moved_cards, restores, whole_device
from cyborg.conductor.operations.nova_owned import has_changed_owners
from cyborg.conductor.transaction import Transaction
from cyborg.db.models import Deployable, Device, Handle
from cyborg.objects import names
from cyborg.objects.errors import quoted
from cyborg.objects.ids import DeviceId
from cyborg.objects.reports import DeployableReport, DeviceReport, HandleReport, Hardware
from cyborg.objects.states import HandleState

_PUBLISHED_FACTS = ("last_address", "image", "class_advice", "linked_sets", "is_fabric_switch")
_LONGEST_NAME = 255
_DESCRIPTION = ("type", "vendor", "model", "std_board_info", "vendor_board_info")


class InventorySync:
    """`follow` does the work. The other public methods are its steps, which a subclass may refine."""

    def __init__(self, transaction: Transaction, records: HostRecords, hardware: Hardware) -> None:
        self.transaction = transaction
        self.records = records
        self.hardware = hardware
        self._pool_names: dict[Deployable, str | None] = {}
        self._newcomers: list[Deployable] = []

    def follow(self) -> None:
        devices = self.records.devices
        busy_ids = {one.id for one in devices if self.records.handle_states(one) - {HandleState.FREE}}
        reports, matched = self.match(busy_ids)
        self._vacate_addresses({report.identity.address for report in reports}, matched)
        unreported = list(devices)
        lost = [one for one in devices if one.id in busy_ids and one not in matched.values()]
        for report in reports:
            if (device := matched.get(report.identity.address)) is None:
                self._quarantine_if_lost(self._add_device(report), lost)
            elif device.id not in busy_ids or self.can_clean(device, report):
                unreported.remove(device)
                self._follow_device(device, report)
        for device in unreported:
            error = self.why_not_reported(device)
            self._set_condition(device, missing=device.missing or error is None, problem=error)
            self._follow_delegation(device, is_readable=error is None)
        pools.follow(self.transaction, self.records, self._pool_names, self._newcomers, self._add_pool)

    def match(self, busy_ids: Collection[DeviceId]) -> tuple[Sequence[DeviceReport], dict[str, Device]]:
        """The reports to follow, and the record for each of their addresses that has one."""
        reports = self.hardware.devices
        return reports, matching.match(self.records.devices, busy_ids, reports)

    def can_clean(self, device: Device, report: DeviceReport) -> bool:
        """Only the driver that prepared a device knows how to clean it."""
        return device.driver == report.driver

    def could_be(self, lost: Device, newcomer: Device) -> bool:
        """Without a serial number, a card that was renumbered looks like a new one."""
        return newcomer.serial is None and lost.ids == newcomer.ids

    def why_not_reported(self, device: Device) -> str | None:
        """None if the device is simply not there."""
        hardware = self.hardware
        return hardware.unreadable.get(device.address or "") or hardware.failed_drivers.get(device.driver)

    def update_device(self, device: Device, report: DeviceReport, facts: Mapping[str, object]) -> None:
        self.transaction.update(device, **facts, **_description(report))

    def follow_deployable(self, device: Device, deployable: Deployable, report: DeployableReport) -> None:
        # Its class and traits are Nova's.
        if deployable.owned_by_nova:
            return
        if self.transaction.update(deployable, **_deployables_facts(report)):
            publishing.republish(self.transaction, deployable)
        attributes.follow_report(self.transaction, deployable, self.records.attributes[deployable.id], report)

    def follow_handles(
        self, device: Device, deployable: Deployable, reports: Sequence[HandleReport], *, was_away: bool
    ) -> None:
        known = self.records.handles[deployable.id]
        HandleSync(self.transaction, self.records.host, device, deployable, known).follow(
            reports, was_away=was_away
        )

    def _follow_delegation(self, device: Device, *, is_readable: bool) -> None:
        is_in_place = is_readable and self.hardware.bystanders.get(device.address or "") == device.ids
        if self.transaction.update(device, is_left_to_nova=device.owned_by_nova and is_in_place):
            publishing.republish_devices(self.transaction, [device.id])

    def _vacate_addresses(self, reported: Collection[str], matched: Mapping[str, Device]) -> None:
        """An address has one device, so two cards that swapped places both give theirs up first."""
        for device in self.records.devices:
            address = device.last_address
            if address in reported:
                keeps_place = matched.get(address) is device
            else:
                keeps_place = self.hardware.bystanders.get(address, device.ids) == device.ids
            if not keeps_place:
                device.address = None
        self.transaction.session.flush()

    def _add_device(self, report: DeviceReport) -> Device:
        transaction, host = self.transaction, self.records.host
        device = Device(
            host_id=host.id,
            missing=False,
            condition_since=transaction.now,
            **drains.status_on(host),
            **_devices_facts(report),
            **_description(report),
        )
        transaction.insert(device)
        transaction.log(f"Found device {device.uuid} at {device.address} on {host.name}.")
        notifications.device_changed(transaction, device, host)
        self._follow_parts(device, report, was_away=False, is_arrival=True)
        return device

    def _follow_device(self, device: Device, report: DeviceReport) -> None:
        is_same_card = report.identity.could_be(device.ids, device.serial)
        was_away = device.missing or not is_same_card or device.driver != report.driver
        facts = _devices_facts(report)
        if is_same_card:
            facts["serial"] = report.identity.serial or device.serial
        else:
            self.transaction.log(
                f"Device {device.uuid} at {report.identity.address} on {self.records.host.name} is another "
                f"card now, with the serial number {quoted(report.identity.serial)} "
                f"in place of {quoted(device.serial)}."
            )
        if device.class_advice != report.class_advice:
            facts["nova_vgpu_provider"] = None
        if any(getattr(device, name) != facts[name] for name in _PUBLISHED_FACTS):
            publishing.republish_devices(self.transaction, [device.id])
        self.update_device(device, report, facts)
        if device.missing:
            # It may have lost its VFIO binding, its VFs or its mdevs meanwhile.
            restores.restore_held_handles(self.transaction, self.transaction.handles(Device.id == device.id))
        if device.owned_by_nova and (was_away or device.problem) and not (report.problem or report.fault):
            doubt_novas_devices(self.records, [device])
        self._follow_parts(device, report, was_away=was_away, is_arrival=was_away)

    def _follow_parts(
        self, device: Device, report: DeviceReport, *, was_away: bool, is_arrival: bool
    ) -> None:
        device.tested_on = report.tested_on
        self._set_condition(device, missing=False, problem=report.problem or report.fault)
        known = self.records.deployables[device.id]
        for wanted in report.deployables:
            if deployable := known.get(wanted.key):
                self.follow_deployable(device, deployable, wanted)
            else:
                deployable = self._add_deployable(device, wanted)
            self._pool_names[deployable] = wanted.pool_name
            self.follow_handles(device, deployable, wanted.handles, was_away=was_away)
        for key in known.keys() - {wanted.key for wanted in report.deployables}:
            self.follow_handles(device, known[key], [], was_away=was_away)
        if device.has_rival_parts or any(one.rival_state for one in known.values()):
            rivals.follow(self.transaction, device)
        if is_arrival:
            retirement.recall_card(self.transaction, self.records.host, device)
            moved_cards.follow_arrival(self.transaction, device)
        if report.pending_layout is None:
            device.layout_error = None
        whole_device.partition_if_idle(self.transaction, device, self.records.host)

    def _quarantine_if_lost(self, newcomer: Device, lost: Sequence[Device]) -> None:
        alike = (one for one in lost if self.could_be(one, newcomer) or has_changed_owners(one, newcomer))
        if twin := next(alike, None):
            reason = f"It may be the card that was at {twin.last_address}, which is held or not clean."
            for located in self.transaction.handles(
                Device.id == newcomer.id, Handle.state == HandleState.FREE
            ):
                release.quarantine_free(self.transaction, located, reason)

    def _set_condition(self, device: Device, *, missing: bool, problem: str | None) -> None:
        transaction, host = self.transaction, self.records.host
        if not transaction.update(device, missing=missing, problem=problem):
            return
        device.condition_since = transaction.now
        for deployable in self.records.deployables[device.id].values():
            publishing.republish(transaction, deployable)
        notifications.device_changed(transaction, device, host)
        where = f"Device {device.uuid} at {device.last_address} on {host.name}"
        if missing or problem:
            transaction.log(f"{where} is off offer: {quoted(problem or 'it is missing')}", logging.WARNING)
        else:
            transaction.log(f"{where} is back.")

    def _add_pool(self, card: Deployable, report: DeployableReport) -> Deployable:
        return self._add_deployable(self.transaction.device(card.device_id), report, is_pool=True)

    def _add_deployable(
        self, device: Device, report: DeployableReport, *, is_pool: bool = False
    ) -> Deployable:
        # The name stays for life, wherever the card moves: allocations point at its UUID.
        name = self._unused_name(report.name)
        deployable = Deployable(
            device_id=device.id,
            owned_by_nova=device.owned_by_nova,
            is_pool=is_pool,
            key=report.key,
            name=name,
            provider_uuid=names.provider_uuid(name),
            num_accelerators=0,
            traits=[],
            owned_traits=[],
            owned_classes=[],
            **_deployables_facts(report),
        )
        if not retirement.recall_provider(self.transaction, deployable):
            self._newcomers.append(deployable)
        self.transaction.insert(deployable)
        if not deployable.owned_by_nova:
            attributes.follow_report(self.transaction, deployable, [], report)
        return deployable

    def _unused_name(self, wanted: str) -> str:
        for number in count(1):
            suffix = "" if number == 1 else f"_{number}"
            name = wanted[: names.MAX_PROVIDER_NAME - len(suffix)] + suffix
            taken = sa.select(Deployable.id).where(Deployable.provider_uuid == names.provider_uuid(name))
            if self.transaction.session.scalar(taken) is None:
                break
        return name


def doubt_novas_devices(records: HostRecords, devices: Iterable[Device]) -> None:
    """The host may have used them, and no prepare will look before Nova's next tenant."""
    for device in (one for one in devices if one.owned_by_nova):
        for deployable in records.deployables[device.id].values():
            for handle in records.handles[deployable.id].values():
                handle.is_in_doubt |= handle.state is not HandleState.HELD


def _devices_facts(report: DeviceReport) -> dict[str, object]:
    return {
        "address": report.identity.address,
        "last_address": report.identity.address,
        "ids": report.identity.ids,
        "serial": report.identity.serial or None,
        "driver": report.driver,
        "model_name": report.model_name and report.model_name[:_LONGEST_NAME],
        "capabilities": [capability.value for capability in report.capabilities],
        "reset_cleans": report.reset_cleans,
        "pending_layout": report.pending_layout,
        "image": report.image,
        "class_advice": report.class_advice,
        "numa_node": report.numa_node,
        "pcie_path": None if report.pcie_path is None else list(report.pcie_path),
        "linked_sets": None if report.linked_sets is None else [list(one) for one in report.linked_sets],
        "is_fabric_switch": report.is_fabric_switch,
        "has_rival_parts": report.has_rival_parts,
        "owned_by_nova": report.owned_by_nova,
        "is_left_to_nova": False,
    }


def _description(report: DeviceReport) -> dict[str, object]:
    return {name: getattr(report, name) for name in _DESCRIPTION}


def _deployables_facts(report: DeployableReport) -> dict[str, object]:
    return {
        "driver_name": report.driver_name,
        "resource_class": report.resource_class,
        "sizing": report.pool,
        "bitstream_id": report.bitstream_id,
    }
