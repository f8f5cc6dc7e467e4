"""What an operator does to a device."""

import sqlalchemy as sa

from cyborg.conductor import announcements, lifecycle
from cyborg.conductor.store import Change
from cyborg.db.models import Device, Handle, Host
from cyborg.objects.commands import CleanDevice, Done, SetDeviceStatus
from cyborg.objects.errors import Conflict, Invalid, NotFound
from cyborg.objects.reports import Capability
from cyborg.objects.states import Action, HandleEvent, HandleState


def set_status(change: Change, command: SetDeviceStatus) -> Done:
    device = _locked_device(change, command.device_uuid)
    if device.status is not command.status:
        device.status = command.status
        device.updated_at = change.now
        change.republish_devices([device.id])
        announcements.device_changed(change, device, change.session.get_one(Host, device.host_id))
        change.log(f"Device {device.uuid} is now {device.status}.")
    return Done()


def clean(change: Change, command: CleanDevice) -> Done:
    """Try again on every quarantined handle."""
    device = _locked_device(change, command.device_uuid)
    if Capability.CLEAN not in device.capabilities:
        raise Invalid(f"Device {device.uuid} has no 'clean' capability.")
    slots = change.slots(Device.id == device.id, Handle.state == HandleState.QUARANTINED)
    if not slots:
        raise Conflict(f"Device {device.uuid} can be cleaned only when its device_state is 'error'.")
    for slot in slots:
        lifecycle.move_handle(change, slot, HandleEvent.CLEAN_REQUESTED)
        lifecycle.enqueue(change, slot, Action.CLEAN, None)
    change.log(f"An operator asked for device {device.uuid} to be cleaned.")
    return Done()


def _locked_device(change: Change, uuid: str) -> Device:
    if (device_id := change.session.scalar(sa.select(Device.id).where(Device.uuid == uuid))) is None:
        raise NotFound(f"There is no device {uuid}.")
    change.lock([device_id])
    return change.session.get_one(Device, device_id)
