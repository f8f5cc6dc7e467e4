"""What an operator does to a device."""

from cyborg.conductor import notifications, publishing, work_queue
from cyborg.conductor.allocation import transitions
from cyborg.conductor.transaction import Transaction
from cyborg.db.models import Device, Handle
from cyborg.objects.commands import CleanDevice, Done, SetDeviceStatus
from cyborg.objects.errors import DeviceNotReady, Invalid, NoFailedClean
from cyborg.objects.reports import Capability
from cyborg.objects.states import UNFINISHED_STATES, Action, HandleEvent, HandleState


def set_status(transaction: Transaction, command: SetDeviceStatus) -> Done:
    device = transaction.locked_device(command.device_uuid)
    if (device.status, device.disabled_reason) != (command.status, command.reason):
        device.status, device.disabled_reason = command.status, command.reason
        device.updated_at = transaction.now
        publishing.republish_devices(transaction, [device.id])
        notifications.device_changed(transaction, device, transaction.host_of(device))
        transaction.log(f"Device {device.uuid} is now {device.status}.")
    return Done()


def clean(transaction: Transaction, command: CleanDevice) -> Done:
    """Try again on every quarantined handle."""
    device = transaction.locked_device(command.device_uuid)
    if Capability.CLEAN not in device.capabilities:
        raise Invalid(f"Device {device.uuid} has no 'clean' capability.")
    handles = transaction.handles(Device.id == device.id, Handle.state == HandleState.QUARANTINED)
    if not handles:
        raise NoFailedClean(f"Device {device.uuid} can be cleaned only when its device_state is 'error'.")
    if unfinished := work_queue.operations_on(transaction, device.uuid, *UNFINISHED_STATES):
        raise DeviceNotReady(f"Device {device.uuid} is busy with operation {unfinished[0].uuid}.")
    for located in handles:
        transitions.move_handle(transaction, located, HandleEvent.SET_ASIDE)
        work_queue.enqueue_on(
            transaction, located.host, device, located.handle.uuid, Action.CLEAN, command.caller
        )
    transaction.log(f"An operator asked for device {device.uuid} to be cleaned.")
    return Done()
