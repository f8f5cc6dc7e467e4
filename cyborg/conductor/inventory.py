"""Making one host's records follow its report. Holders and operators' decisions are never touched."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from itertools import count

import sqlalchemy as sa

from cyborg.conductor import announcements, attributes, device_operations, lifecycle, matching
from cyborg.conductor.store import Change
from cyborg.db.models import Attribute, Deployable, Device, Handle, Host, Record
from cyborg.objects import names
from cyborg.objects.errors import shown
from cyborg.objects.reports import DeployableReport, DeviceReport, HandleReport, Hardware
from cyborg.objects.states import DeviceStatus, HandleEvent, HandleState


class Inventory:
    """A host's devices, locked and loaded."""

    def __init__(self, change: Change, host: Host) -> None:
        self._change = change
        self._host = host
        session = change.session
        on_host = Device.host_id == host.id
        change.lock(session.scalars(sa.select(Device.id).where(on_host)).all())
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
        matched = matching.match(self._devices, busy_ids, [report.identity for report in hardware.devices])
        self._vacate_addresses(hardware, matched)
        unreported = list(self._devices)
        lost = [one for one in self._devices if one.id in busy_ids and one not in matched.values()]
        for report in hardware.devices:
            device = matched.get(report.identity.address)
            # Only the driver that prepared a device knows how to clean it.
            if device is not None and device.driver != report.driver and device.id in busy_ids:
                continue
            if device is not None:
                unreported.remove(device)
            followed = self._follow_device(device, report)
            if device is None and report.identity.serial is None:
                self._quarantine_if_lost(followed, lost)
        for device in unreported:
            error = hardware.unreadable.get(device.address or "") or hardware.failed_drivers.get(
                device.driver
            )
            self._set_condition(device, missing=device.missing or error is None, problem=error)

    def _vacate_addresses(self, hardware: Hardware, matched: dict[str, Device]) -> None:
        """An address has one device, so two cards that swapped places both give theirs up first."""
        claimed = {report.identity.address for report in hardware.devices}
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
        self._change.session.flush()

    def _follow_device(self, device: Device | None, report: DeviceReport) -> Device:
        identity = report.identity
        is_same_card = device is not None and identity.could_be(device.ids, device.serial)
        facts = {
            "address": identity.address,
            "last_address": identity.address,
            "ids": identity.ids,
            "serial": identity.serial or (device.serial if device and is_same_card else None),
            "driver": report.driver,
            "type": report.type,
            "vendor": report.vendor,
            "model": report.model,
            "std_board_info": report.std_board_info,
            "vendor_board_info": report.vendor_board_info,
            "capabilities": [capability.value for capability in report.capabilities],
            "reset_cleans": report.reset_cleans,
            "pending_layout": report.pending_layout,
        }
        if device is None:
            device = Device(host_id=self._host.id, status=DeviceStatus.ENABLED, missing=False, **facts)
            device.condition_since = self._change.now
            self._insert(device)
            self._change.log(f"Found device {device.uuid} at {identity.address} on {self._host.name}.")
            announcements.device_changed(self._change, device, self._host)
        else:
            self._update(device, **facts)
        if device.missing:
            # It may have lost its VFIO binding, its VFs or its mdevs meanwhile.
            lifecycle.restore_held_handles(self._change, Device.id == device.id)
        self._set_condition(device, missing=False, problem=report.problem or report.fault)
        deployables = self._deployables[device.id]
        for wanted in report.deployables:
            self._follow_deployable(device, deployables.get(wanted.key), wanted)
        for key in deployables.keys() - {wanted.key for wanted in report.deployables}:
            self._follow_handles(deployables[key], [])
        if report.pending_layout is None:
            device.layout_error = None
        device_operations.partition_if_idle(self._change, device, self._host)
        return device

    def _quarantine_if_lost(self, newcomer: Device, lost: Sequence[Device]) -> None:
        """Without a serial number, a card that was renumbered looks like a new one."""
        if twin := next((one for one in lost if one.ids == newcomer.ids), None):
            reason = f"It may be the card that was at {twin.last_address}, which is held or not clean."
            for slot in self._change.slots(Device.id == newcomer.id, Handle.state == HandleState.FREE):
                lifecycle.move_handle(self._change, slot, HandleEvent.SET_ASIDE)
                lifecycle.quarantine(self._change, slot, reason)

    def _set_condition(self, device: Device, *, missing: bool, problem: str | None) -> None:
        if not self._update(device, missing=missing, problem=problem):
            return
        device.condition_since = self._change.now
        for deployable in self._deployables[device.id].values():
            self._change.republish(deployable)
        announcements.device_changed(self._change, device, self._host)
        where = f"Device {device.uuid} at {device.last_address} on {self._host.name}"
        if missing or problem:
            self._change.log(f"{where} is off offer: {shown(problem or 'it is missing')}", logging.WARNING)
        else:
            self._change.log(f"{where} is back.")

    def _follow_deployable(
        self, device: Device, deployable: Deployable | None, report: DeployableReport
    ) -> None:
        facts = {"driver_name": report.driver_name, "resource_class": report.resource_class}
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
            self._insert(deployable)
        elif self._update(deployable, **facts):
            self._change.republish(deployable)
        attributes.follow_report(self._change, deployable, self._attributes[deployable.id], report)
        self._follow_handles(deployable, report.handles)

    def _follow_handles(self, deployable: Deployable, reports: list[HandleReport]) -> None:
        handles = self._handles[deployable.id]
        changed = self._update(deployable, num_accelerators=sum(not report.withheld for report in reports))
        for report in reports:
            facts = {
                "type": report.type,
                "info": dict(report.info),
                "needs_agent": report.needs_agent,
                "stateful": report.stateful,
                "managed": report.managed,
                "numa_node": report.numa_node,
                "missing": False,
                "withheld": report.withheld,
            }
            if handle := handles.get(report.key):
                changed |= self._update(handle, **facts)
            else:
                handle = Handle(deployable_id=deployable.id, key=report.key, state=HandleState.FREE, **facts)
                handle.created_at = self._change.now
                self._change.session.add(handle)
                changed = True
        for key in handles.keys() - {report.key for report in reports}:
            changed |= self._update(handles[key], missing=True)
        if changed:
            self._change.republish(deployable)
        if changed and handles:
            lifecycle.serve_waiters(self._change, deployable.id)

    def _unused_name(self, wanted: str) -> str:
        for number in count(1):
            suffix = "" if number == 1 else f"_{number}"
            name = wanted[: names.MAX_PROVIDER_NAME - len(suffix)] + suffix
            taken = sa.select(Deployable.id).where(Deployable.provider_uuid == names.provider_uuid(name))
            if self._change.session.scalar(taken) is None:
                break
        return name

    def _insert(self, record: Record) -> None:
        record.created_at = self._change.now
        self._change.session.add(record)
        self._change.session.flush()

    def _update(self, record: Record, **facts: object) -> bool:
        changes = {name: value for name, value in facts.items() if getattr(record, name) != value}
        for name, value in changes.items():
            setattr(record, name, value)
            record.updated_at = self._change.now
        return bool(changes)
