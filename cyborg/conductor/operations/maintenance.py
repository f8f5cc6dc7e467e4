"""What an operator does to a device."""

from cyborg.conductor import notifications
from cyborg.conductor.allocation import transitions
from cyborg.conductor.transaction import Change
from cyborg.db.models import Device, Handle
from cyborg.objects.commands import CleanDevice, Done, SetDeviceStatus
from cyborg.objects.errors import Conflict, Invalid
from cyborg.objects.reports import Capability
from cyborg.objects.states import UNFINISHED_STATES, Action, HandleEvent, HandleState


def set_status(change: Change, command: SetDeviceStatus) -> Done:
    device = change.locked_device(command.device_uuid)
    if (device.status, device.disabled_reason) != (command.status, command.reason):
        device.status, device.disabled_reason = command.status, command.reason
        device.updated_at = change.now
        change.republish_devices([device.id])
        notifications.device_changed(change, device, change.host_of(device))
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
    if unfinished := transitions.operations_on(change, device.uuid, *UNFINISHED_STATES):
        raise Conflict(f"Device {device.uuid} is busy with operation {unfinished[0].uuid}.")
    for slot in slots:
        transitions.move_handle(change, slot, HandleEvent.SET_ASIDE)
        transitions.enqueue_on(change, slot.host, device, slot.handle.uuid, Action.CLEAN, command.caller)
    change.log(f"An operator asked for device {device.uuid} to be cleaned.")
    return Done()
