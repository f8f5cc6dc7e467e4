"""What an operator does to a device."""

import sqlalchemy as sa

from cyborg.conductor import announcements, lifecycle
from cyborg.conductor.store import Change
from cyborg.db.models import Deployable, Device, Handle, Host
from cyborg.objects.commands import CleanDevice, Done, SetDeviceStatus
from cyborg.objects.errors import Conflict, Invalid
from cyborg.objects.maintenance import AuditNow
from cyborg.objects.reports import Capability
from cyborg.objects.states import UNFINISHED_STATES, Action, HandleEvent, HandleState


def set_status(change: Change, command: SetDeviceStatus) -> Done:
    device = change.locked_device(command.device_uuid)
    if (device.status, device.disabled_reason) != (command.status, command.reason):
        device.status, device.disabled_reason = command.status, command.reason
        device.updated_at = change.now
        change.republish_devices([device.id])
        announcements.device_changed(change, device, change.session.get_one(Host, device.host_id))
        change.log(f"Device {device.uuid} is now {device.status}.")
    return Done()


def clean(change: Change, command: CleanDevice) -> Done:
    """Try again on every quarantined handle."""
    device = change.locked_device(command.device_uuid)
    if Capability.CLEAN not in device.capabilities:
        raise Invalid(f"Device {device.uuid} has no 'clean' capability.")
    slots = change.slots(Device.id == device.id, Handle.state == HandleState.QUARANTINED)
    if not slots:
        raise Conflict(f"Device {device.uuid} can be cleaned only when its device_state is 'error'.")
    if unfinished := lifecycle.operations_on(change, device.uuid, *UNFINISHED_STATES):
        raise Conflict(f"Device {device.uuid} is busy with operation {unfinished[0].uuid}.")
    for slot in slots:
        lifecycle.move_handle(change, slot, HandleEvent.SET_ASIDE)
        lifecycle.enqueue_on(change, slot.host, device, slot.handle.uuid, Action.CLEAN, command.caller)
    change.log(f"An operator asked for device {device.uuid} to be cleaned.")
    return Done()


def audit_now(change: Change, command: AuditNow) -> Done:
    """Only what the paced audit would do anyway, sooner."""
    # One that was never published is due already, or waits for its agent after a take-over.
    chosen = Deployable.provider_uuid.in_(command.provider_uuids) & Deployable.audit_due.is_not(None)
    change.lock(change.session.scalars(sa.select(Deployable.device_id).where(chosen)).all())
    change.is_routine = True
    for deployable in change.session.scalars(sa.select(Deployable).where(chosen)):
        change.republish(deployable)
        change.audit_next(deployable)
    return Done()
