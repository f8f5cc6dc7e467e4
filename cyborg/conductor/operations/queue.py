"""The work queue: agents claim operations and hand in their outcomes."""

from __future__ import annotations

import logging
from datetime import UTC
from typing import NamedTuple

import sqlalchemy as sa

from cyborg.conductor import notifications, prepared
from cyborg.conductor.allocation import images, transitions
from cyborg.conductor.allocation.pools import makes_handles
from cyborg.conductor.imported import adoption
from cyborg.conductor.operations import whole_device
from cyborg.conductor.transaction import Change, Slot
from cyborg.db.models import Device, Host, Operation, Request
from cyborg.objects.bitstreams import Bitstream
from cyborg.objects.commands import Done
from cyborg.objects.errors import quoted
from cyborg.objects.inheritance import is_provisional
from cyborg.objects.names import new_uuid
from cyborg.objects.reports import DeviceIdentity
from cyborg.objects.states import (
    CLEANING_ACTIONS,
    UNFINISHED_STATES,
    Action,
    HandleState,
    OperationEvent,
    OperationState,
    RequestState,
)
from cyborg.objects.tasks import Acknowledged, Attachment, ClaimedTask, ClaimTask, Outcome, Progress, Task

# An operation that kills its agent every time must not do so for ever.
_MAX_ATTEMPTS = 10
_NOT_FOUND = "The agent has not found this handle since the take-over."


class _Target(NamedTuple):
    uuid: str
    device: Device
    host: Host
    # None when the target is the whole device.
    slot: Slot | None


def claim(change: Change, command: ClaimTask) -> ClaimedTask:
    target = _locked_target(
        change, prepared.TARGET_WITH_WORK, target=command.target, agent=command.agent_uuid
    )
    while target and (unfinished := transitions.operations_on(change, target.uuid, *UNFINISHED_STATES)):
        operation = unfinished[0]
        if operation.attempt >= _MAX_ATTEMPTS:
            _abandon(change, operation, target, f"The agent was interrupted {_MAX_ATTEMPTS} times.")
        elif operation.action is Action.PREPARE and _must_wait(change, operation, target.device):
            # The sweep will nudge again.
            break
        elif target.slot and is_provisional(target.slot.handle.key):
            _hold_up(change, operation, target, _NOT_FOUND, operation.attempt)
            if operation.state is OperationState.QUEUED:
                break
        elif not target.device.missing:
            return ClaimedTask(task=_start(change, operation, target))
        elif operation.bitstream and operation.state is OperationState.RUNNING:
            # A card leaves the bus while it loads a new image. The deadline still runs.
            break
        else:
            _hold_up(change, operation, target, "The device is missing from its host.", operation.attempt)
            if operation.state is OperationState.QUEUED:
                break
    return ClaimedTask(task=None)


def record_progress(change: Change, progress: Progress) -> Done:
    is_current = (Operation.uuid == progress.operation_uuid) & (Operation.token == progress.token)
    change.lock_found(sa.select(Operation.device_id).where(is_current))
    if operation := change.session.scalars(sa.select(Operation).where(is_current)).first():
        operation.stage, operation.updated_at = progress.stage, change.now
        operation.percent = max(operation.percent, progress.percent)
        extended = change.after(max(change.options.operation_timeout, progress.patience))
        operation.deadline = max(operation.deadline or extended, extended)
        if operation.action is Action.PREPARE:
            # A large volume takes long to zero. Only Nova has a deadline of its own to be kept.
            is_waiting = (Request.state == RequestState.BIND_STARTED) & ~Request.of_server
            for request in change.session.scalars(
                sa.select(Request).where(Request.uuid == operation.holder, is_waiting)
            ):
                request.deadline = max(request.deadline or extended, extended)
    return Done()


def finish(change: Change, outcome: Outcome) -> Acknowledged:
    """An outcome under any token but the latest is late or repeated, and changes nothing."""
    if (target := _locked_target(change, prepared.TARGET_BY_UUID, uuid=outcome.operation_uuid)) is None:
        return Acknowledged(target_has_more=True, waits=False)
    attempt = {"uuid": outcome.operation_uuid, "token": outcome.token}
    operation = change.session.scalar(prepared.OPERATION_UNDER_TOKEN, attempt)
    reason = outcome.reason or "The agent gave no reason."
    if operation and outcome.event is OperationEvent.SUCCEED:
        _succeed(change, operation, target, outcome.attachment)
    elif operation and outcome.event is OperationEvent.DEFER:
        _hold_up(change, operation, target, reason, operation.attempt - 1, untouched=outcome.untouched)
    elif operation:
        _fail(change, operation, target, reason)
    if operation and operation.bitstream and (waiting := images.held_back(change, target.host.id)):
        change.nudges[target.host.name].update(waiting)
    is_held = target.slot is not None and target.slot.handle.state is HandleState.HELD
    return Acknowledged(
        target_has_more=bool(transitions.operations_on(change, target.uuid, *UNFINISHED_STATES)),
        waits=operation is not None and operation.state is OperationState.QUEUED,
        bound_request=_holder(change, target.slot).uuid if is_held and target.slot else None,
    )


def chase(change: Change, operation_id: int) -> None:
    """Deal with an operation whose deadline has come."""
    target = _locked_target(change, prepared.TARGET_BY_ID, id=operation_id)
    operation = change.session.scalars(
        sa.select(Operation).where(Operation.id == operation_id, Operation.deadline <= change.now)
    ).first()
    if operation is None or target is None:
        return
    if operation.state is OperationState.RUNNING:
        limit = round((change.now - (operation.started_at or change.now)).total_seconds())
        _abandon(change, operation, target, f"The agent did not finish the {operation.action} in {limit} s.")
    elif target.host.alive_until < change.now:
        # Its first heartbeat will tell it.
        operation.deadline = None
    else:
        change.nudges[target.host.name].add(operation.target)
        waited = (change.now - operation.created_at).total_seconds()
        operation.deadline = change.after(max(waited, transitions.NUDGE_AGAIN_AFTER))


def _locked_target(change: Change, query: sa.Select[int, str], **values: object) -> _Target | None:
    if (found := change.session.execute(query, values).first()) is None:
        return None
    device_id, uuid = found
    change.lock([device_id])
    if slots := change.slots_from(prepared.SLOT_BY_UUID, uuid=uuid):
        return _Target(uuid, slots[0].device, slots[0].host, slots[0])
    device = change.session.get_one(Device, device_id)
    return _Target(uuid, device, change.host_of(device), None)


def _must_wait(change: Change, prepare: Operation, device: Device) -> bool:
    # The handle appeared during work on its whole device.
    if transitions.operations_on(change, device.uuid, *UNFINISHED_STATES):
        return True
    return not (prepare.bitstream or prepare.attempt) and images.is_about_to_be_disturbed(change, device)


def _start(change: Change, operation: Operation, target: _Target) -> Task:
    transitions.move_operation(change, operation, OperationEvent.CLAIM)
    operation.attempt += 1
    operation.token = new_uuid()
    operation.deadline = change.after(change.options.operation_timeout)
    device = target.device
    if operation.started_at is None:
        operation.started_at = change.now
        notifications.operation_changed(change, "start", operation, device, target.host)
    slots = [target.slot] if target.slot else whole_device.covered_by(change, operation)
    identity = DeviceIdentity(address=device.last_address, ids=device.ids, serial=device.serial)
    if part := target.slot and adoption.part_of(target.slot.deployable):
        identity = DeviceIdentity(address=part["address"], ids=part["ids"])
    return Task(
        operation_uuid=operation.uuid,
        token=operation.token,
        action=operation.action,
        holder=operation.holder,
        driver=part["driver"] if part else device.driver,
        device=identity,
        handles={slot.handle.key: slot.handle.uuid for slot in slots if not is_provisional(slot.handle.key)},
        arguments=operation.arguments,
        forced=[slot.handle.key for slot in slots if slot.handle.error is not None and operation.user_id],
        asked_at=operation.created_at.replace(tzinfo=UTC).timestamp(),
        amount=target.slot.handle.amount if target.slot else 1,
        bitstream=Bitstream(**operation.bitstream) if operation.bitstream else None,
    )


def _hold_up(
    change: Change,
    operation: Operation,
    target: _Target,
    reason: str,
    earlier_attempts: int,
    *,
    untouched: bool = False,
) -> None:
    """Nothing was done this time. Work that somebody is waiting for fails; the rest waits, with no limit."""
    # A clean that waited might erase, weeks later, a disk that the host has used meanwhile.
    is_fresh_clean = operation.action is Action.CLEAN and not earlier_attempts
    if target.slot is None or operation.action is Action.PREPARE or is_fresh_clean:
        event = OperationEvent.FAIL if earlier_attempts else OperationEvent.DEFER
        _fail(change, operation, target, reason, event, untouched=untouched)
        return
    if operation.state is OperationState.RUNNING:
        transitions.move_operation(change, operation, OperationEvent.DEFER)
    operation.stage = reason
    operation.attempt = 0
    operation.deadline = None


def _succeed(change: Change, operation: Operation, target: _Target, attachment: Attachment | None) -> None:
    transitions.move_operation(change, operation, OperationEvent.SUCCEED)
    notifications.operation_changed(change, "end", operation, target.device, target.host)
    slot = target.slot
    if slot and attachment:
        slot.handle.prepared_info = dict(attachment.info)
        if attachment.type and makes_handles(slot.deployable):
            slot.handle.type = attachment.type
    if slot is None:
        whole_device.settle(change, operation, target.device, OperationEvent.SUCCEED)
    elif operation.action in CLEANING_ACTIONS:
        transitions.finish_reclaim(change, slot)
    elif slot.handle.state is HandleState.PREPARING:
        transitions.complete_bind(change, _holder(change, slot), slot)
    elif slot.handle.state is HandleState.HELD:
        slot.handle.error = None
    if operation.action is not Action.PARTITION:
        whole_device.partition_if_idle(change, target.device, target.host)


def _fail(
    change: Change,
    operation: Operation,
    target: _Target,
    reason: str,
    event: OperationEvent = OperationEvent.FAIL,
    *,
    untouched: bool = False,
) -> None:
    _mark_failed(change, operation, target, reason)
    slot = target.slot
    if slot is None:
        change.log(
            f"The {operation.action} of device {target.uuid} failed: {quoted(reason)}", logging.WARNING
        )
        whole_device.settle(change, operation, target.device, event)
    elif operation.action in CLEANING_ACTIONS:
        transitions.quarantine(change, slot, reason)
    elif slot.handle.state is HandleState.PREPARING:
        transitions.fail_bind(change, _holder(change, slot), reason, untouched=untouched)
    elif slot.handle.state is HandleState.HELD:
        # A Bound request never goes back.
        slot.handle.error, slot.handle.updated_at = reason, change.now
        change.log(f"{slot.deployable.name} was not restored for its holder: {quoted(reason)}", logging.ERROR)


def _abandon(change: Change, operation: Operation, target: _Target, reason: str) -> None:
    """Nobody knows what state the hardware is in, or whether the work still goes on."""
    if target.slot is None:
        _mark_failed(change, operation, target, reason)
    else:
        _fail(change, operation, target, reason)
    for slot in [target.slot] if target.slot else whole_device.covered_by(change, operation):
        if slot.handle.state is HandleState.RECLAIMING:
            transitions.quarantine(change, slot, reason)


def _mark_failed(change: Change, operation: Operation, target: _Target, reason: str) -> None:
    transitions.move_operation(change, operation, OperationEvent.FAIL)
    operation.error = reason
    notifications.operation_changed(change, "error", operation, target.device, target.host)


def _holder(change: Change, slot: Slot) -> Request:
    return change.session.scalars(prepared.HOLDER, {"handle": slot.handle.id}).one()
