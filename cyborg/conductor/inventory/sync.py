"""Making one host's records follow its report. Holders and operators' decisions are never touched."""

import logging
from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import count

import sqlalchemy as sa

from cyborg.conductor import notifications
from cyborg.conductor.allocation import transitions
from cyborg.conductor.imported import deployables
from cyborg.conductor.imported.recognition import Recognition, why_not_reported
from cyborg.conductor.inventory import attributes, matching, retirement
from cyborg.conductor.inventory.handles import HandleSync
from cyborg.conductor.operations import whole_device
from cyborg.conductor.transaction import Transaction
from cyborg.db.models import Attribute, Deployable, Device, Handle, Host
from cyborg.objects import names
from cyborg.objects.errors import quoted
from cyborg.objects.imported import NO_DRIVER
from cyborg.objects.reports import DeployableReport, DeviceReport, Hardware
from cyborg.objects.states import DeviceStatus, HandleState

_DESCRIPTION = ("type", "vendor", "model", "std_board_info", "vendor_board_info")


class InventorySync:
    """A host's devices, locked and loaded."""

    def __init__(self, transaction: Transaction, host: Host) -> None:
        self._transaction = transaction
        self._host = host
        session = transaction.session
        on_host = Device.host_id == host.id
        transaction.lock_devices_of(host.id)
        self._devices = session.scalars(sa.select(Device).where(on_host).order_by(Device.id)).all()
        self._deployables: dict[int, dict[str, Deployable]] = defaultdict(dict)
        self._handles: dict[int, dict[str, Handle]] = defaultdict(dict)
        self._attributes: dict[int, list[Attribute]] = defaultdict(list)
        for deployable in session.scalars(sa.select(Deployable).join(Device).where(on_host)):
            self._deployables[deployable.device_id][deployable.key] = deployable
        for handle in session.scalars(sa.select(Handle).join(Deployable).join(Device).where(on_host)):
            self._handles[handle.deployable_id][handle.key] = handle
        for attribute in session.scalars(sa.select(Attribute).join(Deployable).join(Device).where(on_host)):
            self._attributes[attribute.deployable_id].append(attribute)

    def deployables(self) -> list[Deployable]:
        return [one for of_device in self._deployables.values() for one in of_device.values()]

    def follow(self, hardware: Hardware) -> None:
        busy_ids = {
            deployable.device_id
            for deployable in self.deployables()
            if any(one.state is not HandleState.FREE for one in self._handles[deployable.id].values())
        }
        recognition = Recognition(hardware, self._deployables, self._handles)
        matched = recognition.recognise(self._devices)
        others = [
            one for one in self._devices if not (one in matched.values() or recognition.has_given_way(one))
        ]
        seen = [one.identity for address, one in recognition.reports.items() if address not in matched]
        matched |= matching.match(others, busy_ids, seen)
        for address, known in matched.items():
            recognition.rekey(known, recognition.reports[address])
        reports = recognition.guarded_reports()
        self._vacate_addresses(hardware, recognition.reports.keys(), matched)
        unreported = list(self._devices)
        lost = [one for one in self._devices if one.id in busy_ids and one not in matched.values()]
        lost = [one for one in lost if not recognition.is_in_place(one)]
        for report in reports:
            device = matched.get(report.identity.address)
            # Only the driver that prepared a device knows how to clean it.
            if device and device.driver not in (report.driver, NO_DRIVER) and device.id in busy_ids:
                continue
            if device is not None:
                unreported.remove(device)
            followed = self._follow_device(device, report)
            if device is None:
                self._quarantine_if_lost(followed, lost)
        for device in unreported:
            error = (
                hardware.unreadable.get(device.address or "")
                or hardware.failed_drivers.get(device.driver)
                or why_not_reported(device, hardware)
            )
            self._set_condition(device, missing=device.missing or error is None, problem=error)
        if self._host.has_unmatched_holders:
            self._host.has_unmatched_holders = recognition.has_holders_to_find()

    def _vacate_addresses(
        self, hardware: Hardware, claimed: Collection[str], matched: dict[str, Device]
    ) -> None:
        """An address has one device, so two cards that swapped places both give theirs up first."""
        for device in self._devices:
            address = device.last_address
            if address in claimed:
                keeps_place = matched.get(address) is device and device.address is not None
            else:
                keeps_place = (
                    device.address is not None and hardware.bystanders.get(address, device.ids) == device.ids
                )
            if not keeps_place:
                device.address = None
        self._transaction.session.flush()

    def _follow_device(self, device: Device | None, report: DeviceReport) -> Device:
        identity = report.identity
        is_same_card = device is not None and identity.could_be(device.ids, device.serial)
        facts = {
            "address": identity.address,
            "last_address": identity.address,
            "ids": identity.ids,
            "serial": identity.serial or (device.serial if device and is_same_card else None),
            "driver": report.driver,
            "capabilities": [capability.value for capability in report.capabilities],
            "reset_cleans": report.reset_cleans,
            "pending_layout": report.pending_layout,
            "image": report.image,
        }
        if not (device and self._keeps_inheritance(device, is_same_card=is_same_card)):
            facts |= {name: getattr(report, name) for name in _DESCRIPTION}
        was_away = device is not None and (
            device.missing or not is_same_card or device.driver != report.driver
        )
        if device is None:
            device = Device(host_id=self._host.id, status=DeviceStatus.ENABLED, missing=False, **facts)
            device.condition_since = self._transaction.now
            self._transaction.insert(device)
            self._transaction.log(f"Found device {device.uuid} at {identity.address} on {self._host.name}.")
            notifications.device_changed(self._transaction, device, self._host)
        else:
            if device.image != facts["image"]:
                self._transaction.republish_devices([device.id])
            is_first, updated_at = device.driver == NO_DRIVER and is_same_card, device.updated_at
            self._transaction.update(device, **facts)
            if is_first:
                device.updated_at = updated_at
        device.tested_on = report.tested_on
        if device.missing:
            # It may have lost its VFIO binding, its VFs or its mdevs meanwhile.
            transitions.restore_held_handles(self._transaction, Device.id == device.id)
        self._set_condition(device, missing=False, problem=report.problem or report.fault)
        deployables = self._deployables[device.id]
        for wanted in report.deployables:
            deployable = self._follow_deployable(device, deployables.get(wanted.key), wanted)
            self._handles_of(device, deployable).follow(wanted.handles, was_away=was_away)
        for key in deployables.keys() - {wanted.key for wanted in report.deployables}:
            self._handles_of(device, deployables[key]).follow([], was_away=was_away)
        if was_away or not is_same_card:
            retirement.recall_card(self._transaction, self._host, device)
        if report.pending_layout is None:
            device.layout_error = None
        whole_device.partition_if_idle(self._transaction, device, self._host)
        return device

    def _keeps_inheritance(self, device: Device, *, is_same_card: bool) -> bool:
        """An imported card is listed as it was before."""
        deployables = self._deployables[device.id].values()
        for deployable in () if is_same_card else deployables:
            deployable.imported = None
        return any(one.imported for one in deployables)

    def _quarantine_if_lost(self, newcomer: Device, lost: Sequence[Device]) -> None:
        """Without a serial number, a card that was renumbered looks like a new one."""
        doubtful = (one for one in lost if newcomer.serial is None or one.driver == NO_DRIVER)
        if twin := next((one for one in doubtful if one.ids == newcomer.ids), None):
            reason = f"It may be the card that was at {twin.last_address}, which is held or not clean."
            for located in self._transaction.handles(
                Device.id == newcomer.id, Handle.state == HandleState.FREE
            ):
                transitions.quarantine_free(self._transaction, located, reason)

    def _set_condition(self, device: Device, *, missing: bool, problem: str | None) -> None:
        if not self._transaction.update(device, missing=missing, problem=problem):
            return
        device.condition_since = self._transaction.now
        for deployable in self._deployables[device.id].values():
            self._transaction.republish(deployable)
        notifications.device_changed(self._transaction, device, self._host)
        where = f"Device {device.uuid} at {device.last_address} on {self._host.name}"
        if missing or problem:
            self._transaction.log(
                f"{where} is off offer: {quoted(problem or 'it is missing')}", logging.WARNING
            )
        else:
            self._transaction.log(f"{where} is back.")

    def _handles_of(self, device: Device, deployable: Deployable) -> HandleSync:
        return HandleSync(self._transaction, self._host, device, deployable, self._handles[deployable.id])

    def _follow_deployable(
        self, device: Device, deployable: Deployable | None, report: DeployableReport
    ) -> Deployable:
        if deployable and deployable.imported:
            rows, handles = self._attributes[deployable.id], self._handles[deployable.id].values()
            deployables.follow_report(
                self._transaction, device, deployable, rows, handles, deployable.imported, report
            )
            return deployable
        facts = {
            "driver_name": report.driver_name,
            "resource_class": report.resource_class,
            "pool": report.pool,
            "bitstream_id": report.bitstream_id,
        }
        if deployable is None:
            # The name stays for life, wherever the card moves: allocations point at its UUID.
            name = self._unused_name(report.name)
            deployable = Deployable(
                device_id=device.id,
                key=report.key,
                name=name,
                provider_uuid=names.provider_uuid(name),
                num_accelerators=0,
                traits=[],
                owned_traits=[],
                owned_classes=[],
                **facts,
            )
            retirement.recall_provider(self._transaction, deployable)
            self._transaction.insert(deployable)
        elif self._transaction.update(deployable, **facts):
            self._transaction.republish(deployable)
        attributes.follow_report(self._transaction, deployable, self._attributes[deployable.id], report)
        return deployable

    def _unused_name(self, wanted: str) -> str:
        for number in count(1):
            suffix = "" if number == 1 else f"_{number}"
            name = wanted[: names.MAX_PROVIDER_NAME - len(suffix)] + suffix
            taken = sa.select(Deployable.id).where(Deployable.provider_uuid == names.provider_uuid(name))
            if self._transaction.session.scalar(taken) is None:
                break
        return name
