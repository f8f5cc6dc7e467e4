"""Operations on a whole device. Their conflicts are decided here, under the device's lock.

While one is unfinished, the handles that it covers are `reclaiming`: off offer, with binds waiting.
"""

from collections.abc import Sequence

from cyborg.conductor import publishing, takeover, work_queue
from cyborg.conductor.allocation import images, release, transitions
from cyborg.conductor.operations import unknown_holders
from cyborg.conductor.operations.unknown_holders import AllocationsByProvider
from cyborg.conductor.transaction import LocatedHandle, Transaction
from cyborg.db.models import Device, Host, Operation, Request
from cyborg.objects.commands import Caller, Created, CreateOperation
from cyborg.objects.errors import DeviceNotReady, Invalid, UnknownHolder
from cyborg.objects.ids import DeviceId
from cyborg.objects.rules.availability import fault_of
from cyborg.objects.states import (
    REPAIRING_ACTIONS,
    TAKEN_STATES,
    UNFINISHED_STATES,
    Action,
    HandleEvent,
    HandleState,
    OperationEvent,
    OperationState,
)


def create(transaction: Transaction, command: CreateOperation, allocations: AllocationsByProvider) -> Created:
    neighbours = images.disturbed_by(transaction, command.device_uuid) if command.bitstream else []
    device = transaction.locked_device(command.device_uuid, beside=neighbours)
    if command.action not in device.capabilities:
        raise Invalid(f"Device {device.uuid} has no '{command.action}' capability.")
    if takeover.is_made_of_vfs(device):
        raise Invalid(f"Device {device.uuid} stands for separate VFs, which only its /clean route can clean.")
    host, handles = transaction.host_of(device), transaction.handles(Device.id == device.id)
    if command.bitstream:
        images.check_fits(command.bitstream, device)
    if conflict := _conflict(transaction, device, host, handles, command.action) or _neighbours_conflict(
        transaction, neighbours
    ):
        raise DeviceNotReady(f"Device {device.uuid} cannot {command.action} now: {conflict}.")
    cleans = command.action in (Action.CLEAN, Action.PROGRAM) or (
        command.action is Action.RESET and device.reset_cleans
    )
    covered = [
        located
        for located in handles
        if located.handle.is_usable and (cleans or located.handle.state is HandleState.FREE)
    ]
    if command.action in (Action.CLEAN, Action.PROGRAM):
        covered += [
            located
            for located in handles
            if not located.handle.is_usable and located.handle.state is HandleState.QUARANTINED
        ]
    named = command.discard_holders or []
    if objection := unknown_holders.objection(transaction, device, handles, allocations, named):
        raise UnknownHolder(f"Device {device.uuid} cannot {command.action} now. {objection}")
    operation = _enqueue(transaction, device, host, covered, command.action, command.caller)
    operation.discard_holders = command.discard_holders
    operation.arguments = dict(command.arguments)
    operation.bitstream = command.bitstream
    transaction.log(who_asked(command.caller, command.action, device, named))
    return Created(uuid=operation.uuid, created_at=transaction.now.isoformat())


def who_asked(caller: Caller, action: Action, device: Device, discarded: Sequence[str]) -> str:
    overriding = f", discarding the holders {', '.join(discarded)}" if discarded else ""
    return f"User {caller.user_id} asked for a {action} of device {device.uuid}{overriding}."


def in_the_way(operation: Operation) -> str:
    what = f"operation {operation.uuid} ({operation.action}) is {operation.state}"
    if operation.state is OperationState.QUEUED and operation.stage:
        return f"{what}, and cannot start ({operation.stage}); 'operation cancel' gets past it"
    return what


def partition_if_idle(transaction: Transaction, device: Device, host: Host) -> None:
    """Handles whose hardware is gone, as VFs are after a reboot, do not stand in the way of making it."""
    if device.pending_layout is None or fault_of(device) or not host.is_alive(transaction.now):
        return
    # Programming takes VFs away, and makes them again itself.
    if images.is_about_to_be_disturbed(transaction, device):
        return
    handles = [
        located for located in transaction.handles(Device.id == device.id) if not located.handle.missing
    ]
    is_idle = all(located.handle.state is HandleState.FREE for located in handles)
    if is_idle and not work_queue.operations_on(transaction, device.uuid, *UNFINISHED_STATES):
        _enqueue(transaction, device, host, handles, Action.PARTITION, None)


def covered_by(transaction: Transaction, operation: Operation) -> list[LocatedHandle]:
    return [
        located
        for located in transaction.handles(Device.id == operation.device_id)
        if located.handle.uuid in operation.handles
    ]


def settle(transaction: Transaction, operation: Operation, device: Device, event: OperationEvent) -> None:
    """Give the handles back. `event` is DEFER if the agent touched nothing."""
    is_suspect = event is OperationEvent.FAIL and operation.action in REPAIRING_ACTIONS
    for located in covered_by(transaction, operation):
        was_quarantined = located.handle.error is not None
        if is_suspect or (was_quarantined and event is not OperationEvent.SUCCEED):
            release.quarantine(
                transaction, located, str(operation.error if is_suspect else located.handle.error)
            )
        else:
            release.finish_reclaim(transaction, located)
    if operation.action is Action.PARTITION:
        device.layout_error, device.updated_at = operation.error, transaction.now


def _conflict(
    transaction: Transaction, device: Device, host: Host, handles: Sequence[LocatedHandle], action: Action
) -> str | None:
    if use := _use_of(transaction, device, handles):
        return use
    if device.missing or device.nova_problem or (device.owned_by_nova and not handles):
        return fault_of(device)
    if not host.is_alive(transaction.now):
        return f"the agent on {host.name} is down"
    if action is Action.POWER and any(located.handle.state is HandleState.QUARANTINED for located in handles):
        return "it needs a clean first"
    return None


def _neighbours_conflict(transaction: Transaction, device_ids: Sequence[DeviceId]) -> str | None:
    for device_id in device_ids:
        device = transaction.device(device_id)
        if use := _use_of(transaction, device, transaction.handles(Device.id == device_id)):
            return f"that would disturb device {device.uuid} at {device.address}, and {use}"
    return None


def _use_of(transaction: Transaction, device: Device, handles: Sequence[LocatedHandle]) -> str | None:
    if taken := [located.handle for located in handles if located.handle.state in TAKEN_STATES]:
        if device.owned_by_nova:
            return "Nova has given it to a server"
        holder = transaction.session.scalar(work_queue.holder_of(taken[0]).with_only_columns(Request.uuid))
        return f"request {holder} holds it"
    unfinished = work_queue.unfinished_on_device(transaction.session, device.id)
    return in_the_way(unfinished[0]) if unfinished else None


def _enqueue(
    transaction: Transaction,
    device: Device,
    host: Host,
    handles: Sequence[LocatedHandle],
    action: Action,
    caller: Caller | None,
) -> Operation:
    for located in handles:
        transitions.move_handle(transaction, located, HandleEvent.SET_ASIDE)
    operation = work_queue.enqueue_on(transaction, host, device, device.uuid, action, caller)
    operation.handles = [located.handle.uuid for located in handles]
    if device.owned_by_nova:
        # Even if it covers no handle, as the reset of a quarantined disk does not.
        publishing.republish_devices(transaction, [device.id])
    return operation
