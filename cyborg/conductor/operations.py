"""The work queue: agents claim operations and hand in their outcomes."""

import logging

import sqlalchemy as sa

from cyborg.conductor import announcements, lifecycle
from cyborg.conductor.store import Change, Slot
from cyborg.db.models import Handle, Host, Operation, Request
from cyborg.objects.errors import shown
from cyborg.objects.names import new_uuid
from cyborg.objects.reports import DeviceIdentity
from cyborg.objects.states import (
    CLEANING_ACTIONS,
    UNFINISHED_STATES,
    Action,
    HandleState,
    OperationEvent,
    OperationState,
)
from cyborg.objects.tasks import Acknowledged, ClaimedTask, ClaimTask, Outcome, Task

# An operation that kills its agent every time must not do so for ever.
_MAX_ATTEMPTS = 10


def claim(change: Change, command: ClaimTask) -> ClaimedTask:
    device_id = change.session.scalar(
        sa.select(Operation.device_id)
        .join(Host, Host.id == Operation.host_id)
        .where(Operation.target == command.target, Operation.state.in_(UNFINISHED_STATES))
        .where(Host.uuid == command.agent_uuid)
        .limit(1)
    )
    if device_id is None:
        return ClaimedTask(task=None)
    slot = _locked_slot(change, device_id, command.target)
    while unfinished := lifecycle.operations_on(change, slot, *UNFINISHED_STATES):
        operation = unfinished[0]
        if operation.attempt >= _MAX_ATTEMPTS:
            _abandon(change, operation, slot, f"The agent was interrupted {_MAX_ATTEMPTS} times.")
        elif not (slot.device.missing or slot.handle.missing):
            return ClaimedTask(task=_start(change, operation, slot))
        elif operation.action is Action.PREPARE:
            _fail(change, operation, slot, "The device is missing from its host.")
        else:
            _defer(change, operation, "The device is missing from its host.")
            break
    return ClaimedTask(task=None)


def finish(change: Change, outcome: Outcome) -> Acknowledged:
    """An outcome under any token but the latest is late or repeated, and changes nothing."""
    chosen = Operation.uuid == outcome.operation_uuid
    if (
        found := change.session.execute(
            sa.select(Operation.device_id, Operation.target).where(chosen)
        ).first()
    ) is None:
        return Acknowledged(target_has_more=True)
    slot = _locked_slot(change, *found)
    operation = change.session.scalars(
        sa.select(Operation).where(chosen, Operation.token == outcome.token)
    ).first()
    if operation is not None:
        if outcome.event is OperationEvent.SUCCEED:
            _succeed(change, operation, slot)
        elif outcome.event is OperationEvent.DEFER:
            _defer(change, operation, outcome.reason)
        else:
            _fail(change, operation, slot, outcome.reason or "The agent gave no reason.")
    return Acknowledged(target_has_more=bool(lifecycle.operations_on(change, slot, *UNFINISHED_STATES)))


def chase(change: Change, operation_id: int) -> None:
    """Deal with an operation whose deadline has come."""
    chosen = Operation.id == operation_id
    slot = _locked_slot(
        change, *change.session.execute(sa.select(Operation.device_id, Operation.target).where(chosen)).one()
    )
    operation = change.session.scalars(
        sa.select(Operation).where(chosen, Operation.deadline <= change.now)
    ).first()
    if operation is None:
        return
    if operation.state is OperationState.RUNNING:
        limit = change.options.operation_timeout
        _abandon(change, operation, slot, f"The agent did not finish the {operation.action} in {limit} s.")
    elif slot.host.alive_until < change.now:
        # Its first heartbeat will tell it.
        operation.deadline = None
    else:
        change.nudges[slot.host.name].add(operation.target)
        waited = (change.now - operation.created_at).total_seconds()
        operation.deadline = change.after(max(waited, lifecycle.NUDGE_AGAIN_AFTER))


def _locked_slot(change: Change, device_id: int, target: str) -> Slot:
    change.lock([device_id])
    (slot,) = change.slots(Handle.uuid == target)
    return slot


def _start(change: Change, operation: Operation, slot: Slot) -> Task:
    is_first_try = operation.updated_at is None
    lifecycle.move_operation(change, operation, OperationEvent.CLAIM)
    operation.attempt += 1
    operation.token = new_uuid()
    operation.deadline = change.after(change.options.operation_timeout)
    if is_first_try:
        announcements.operation_changed(change, "start", operation, slot)
    device = slot.device
    return Task(
        operation_uuid=operation.uuid,
        token=operation.token,
        action=operation.action,
        holder=operation.holder,
        driver=device.driver,
        device=DeviceIdentity(address=device.last_address, ids=device.ids, serial=device.serial),
        handle_key=slot.handle.key,
    )


def _defer(change: Change, operation: Operation, reason: str | None) -> None:
    """Nothing was done, so no time limit runs and no attempt is spent."""
    if operation.state is OperationState.RUNNING:
        lifecycle.move_operation(change, operation, OperationEvent.DEFER)
    operation.stage = reason
    operation.attempt = 0
    operation.deadline = None


def _succeed(change: Change, operation: Operation, slot: Slot) -> None:
    lifecycle.move_operation(change, operation, OperationEvent.SUCCEED)
    announcements.operation_changed(change, "end", operation, slot)
    if operation.action in CLEANING_ACTIONS:
        lifecycle.finish_reclaim(change, slot)
    elif slot.handle.state is HandleState.PREPARING:
        lifecycle.complete_bind(change, _holder(change, slot), slot)
    elif slot.handle.state is HandleState.HELD:
        slot.handle.error = None


def _fail(change: Change, operation: Operation, slot: Slot, reason: str) -> None:
    lifecycle.move_operation(change, operation, OperationEvent.FAIL)
    operation.error = reason
    announcements.operation_changed(change, "error", operation, slot)
    if operation.action in CLEANING_ACTIONS:
        lifecycle.quarantine(change, slot, reason)
    elif slot.handle.state is HandleState.PREPARING:
        lifecycle.fail_bind(change, _holder(change, slot), reason)
    elif slot.handle.state is HandleState.HELD:
        # A Bound request never goes back.
        slot.handle.error = reason
        change.log(f"{slot.deployable.name} was not restored for its holder: {shown(reason)}", logging.ERROR)


def _abandon(change: Change, operation: Operation, slot: Slot, reason: str) -> None:
    """Nobody knows what state the hardware is in, or whether the work still goes on."""
    _fail(change, operation, slot, reason)
    if slot.handle.state is HandleState.RECLAIMING:
        lifecycle.quarantine(change, slot, reason)


def _holder(change: Change, slot: Slot) -> Request:
    return change.session.scalars(sa.select(Request).where(Request.handle_id == slot.handle.id)).one()
