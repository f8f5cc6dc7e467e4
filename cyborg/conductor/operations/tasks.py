"""The work queue: agents claim operations and hand in their outcomes."""

from __future__ import annotations

import logging
from datetime import UTC
from typing import NamedTuple

import sqlalchemy as sa

from cyborg.conductor import notifications, prepared
from cyborg.conductor.allocation import images, transitions
from cyborg.conductor.allocation.pools import makes_handles
from cyborg.conductor.imported import recognition
from cyborg.conductor.operations import whole_device
from cyborg.conductor.transaction import LocatedHandle, Transaction
from cyborg.db.models import Device, Host, Operation, Request
from cyborg.objects.commands import Done
from cyborg.objects.errors import quoted
from cyborg.objects.imported import is_unmatched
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
    located: LocatedHandle | None


def claim(transaction: Transaction, command: ClaimTask) -> ClaimedTask:
    target = _locked_target(
        transaction, prepared.TARGET_WITH_WORK, target=command.target, agent=command.agent_uuid
    )
    while target and (unfinished := transitions.operations_on(transaction, target.uuid, *UNFINISHED_STATES)):
        operation = unfinished[0]
        if operation.attempt >= _MAX_ATTEMPTS:
            _abandon(transaction, operation, target, f"The agent was interrupted {_MAX_ATTEMPTS} times.")
        elif operation.action is Action.PREPARE and _must_wait(transaction, operation, target.device):
            # The sweep will nudge again.
            break
        elif target.located and is_unmatched(target.located.handle.key):
            _defer(transaction, operation, target, _NOT_FOUND, operation.attempt)
            if operation.state is OperationState.QUEUED:
                break
        elif not target.device.missing:
            return ClaimedTask(task=_start(transaction, operation, target))
        elif operation.bitstream and operation.state is OperationState.RUNNING:
            # A card leaves the bus while it loads a new image. The deadline still runs.
            break
        else:
            _defer(transaction, operation, target, "The device is missing from its host.", operation.attempt)
            if operation.state is OperationState.QUEUED:
                break
    return ClaimedTask(task=None)


def record_progress(transaction: Transaction, progress: Progress) -> Done:
    is_current = (Operation.uuid == progress.operation_uuid) & (Operation.token == progress.token)
    transaction.lock_found(sa.select(Operation.device_id).where(is_current))
    if operation := transaction.session.scalars(sa.select(Operation).where(is_current)).first():
        operation.stage, operation.updated_at = progress.stage, transaction.now
        operation.percent = max(operation.percent, progress.percent)
        extended = transaction.after(max(transaction.options.operation_timeout, progress.patience))
        operation.deadline = max(operation.deadline or extended, extended)
        if operation.action is Action.PREPARE:
            # A large volume takes long to zero. Only Nova has a deadline of its own to be kept.
            is_waiting = (Request.state == RequestState.BIND_STARTED) & ~Request.of_server
            for request in transaction.session.scalars(
                sa.select(Request).where(Request.uuid == operation.holder, is_waiting)
            ):
                request.deadline = max(request.deadline or extended, extended)
    return Done()


def finish(transaction: Transaction, outcome: Outcome) -> Acknowledged:
    """An outcome under any token but the latest is late or repeated, and changes nothing."""
    if (target := _locked_target(transaction, prepared.TARGET_BY_UUID, uuid=outcome.operation_uuid)) is None:
        return Acknowledged(target_has_more=True, waits=False)
    attempt = {"uuid": outcome.operation_uuid, "token": outcome.token}
    operation = transaction.session.scalar(prepared.OPERATION_UNDER_TOKEN, attempt)
    reason = outcome.reason or "The agent gave no reason."
    if operation and outcome.event is OperationEvent.SUCCEED:
        _succeed(transaction, operation, target, outcome.attachment)
    elif operation and outcome.event is OperationEvent.DEFER:
        _defer(transaction, operation, target, reason, operation.attempt - 1, untouched=outcome.untouched)
    elif operation:
        _fail(transaction, operation, target, reason)
    if operation and operation.bitstream and (waiting := images.held_back(transaction, target.host.id)):
        transaction.nudges[target.host.name].update(waiting)
    is_held = target.located is not None and target.located.handle.state is HandleState.HELD
    return Acknowledged(
        target_has_more=bool(transitions.operations_on(transaction, target.uuid, *UNFINISHED_STATES)),
        waits=operation is not None and operation.state is OperationState.QUEUED,
        bound_request=_holder(transaction, target.located).uuid if is_held and target.located else None,
    )


def handle_overdue(transaction: Transaction, operation_id: int) -> None:
    """Deal with an operation whose deadline has come."""
    target = _locked_target(transaction, prepared.TARGET_BY_ID, id=operation_id)
    operation = transaction.session.scalars(
        sa.select(Operation).where(Operation.id == operation_id, Operation.deadline <= transaction.now)
    ).first()
    if operation is None or target is None:
        return
    if operation.state is OperationState.RUNNING:
        limit = round((transaction.now - (operation.started_at or transaction.now)).total_seconds())
        _abandon(
            transaction, operation, target, f"The agent did not finish the {operation.action} in {limit} s."
        )
    elif not target.host.is_alive(transaction.now):
        # Its first heartbeat will tell it.
        operation.deadline = None
    else:
        transaction.nudges[target.host.name].add(operation.target)
        waited = (transaction.now - operation.created_at).total_seconds()
        operation.deadline = transaction.after(max(waited, transitions.NUDGE_AGAIN_AFTER))


def _locked_target(transaction: Transaction, query: sa.Select[int, str], **values: object) -> _Target | None:
    if (found := transaction.session.execute(query, values).first()) is None:
        return None
    device_id, uuid = found
    transaction.lock([device_id])
    if handles := transaction.handles_from(prepared.SLOT_BY_UUID, uuid=uuid):
        return _Target(uuid, handles[0].device, handles[0].host, handles[0])
    device = transaction.session.get_one(Device, device_id)
    return _Target(uuid, device, transaction.host_of(device), None)


def _must_wait(transaction: Transaction, prepare: Operation, device: Device) -> bool:
    # The handle appeared during work on its whole device.
    if transitions.operations_on(transaction, device.uuid, *UNFINISHED_STATES):
        return True
    return not (prepare.bitstream or prepare.attempt) and images.is_about_to_be_disturbed(transaction, device)


def _start(transaction: Transaction, operation: Operation, target: _Target) -> Task:
    transitions.move_operation(transaction, operation, OperationEvent.CLAIM)
    operation.attempt += 1
    operation.token = new_uuid()
    operation.deadline = transaction.after(transaction.options.operation_timeout)
    device = target.device
    if operation.started_at is None:
        operation.started_at = transaction.now
        notifications.operation_changed(transaction, "start", operation, device, target.host)
    handles = [target.located] if target.located else whole_device.covered_by(transaction, operation)
    identity = DeviceIdentity(address=device.last_address, ids=device.ids, serial=device.serial)
    if part := target.located and recognition.part_of(target.located.deployable):
        identity = DeviceIdentity(address=part.address, ids=part.ids)
    return Task(
        operation_uuid=operation.uuid,
        token=operation.token,
        action=operation.action,
        holder=operation.holder,
        driver=part.driver if part else device.driver,
        device=identity,
        handles={
            located.handle.key: located.handle.uuid
            for located in handles
            if not is_unmatched(located.handle.key)
        },
        arguments=operation.arguments,
        forced=[
            located.handle.key
            for located in handles
            if located.handle.error is not None and operation.user_id
        ],
        asked_at=operation.created_at.replace(tzinfo=UTC).timestamp(),
        amount=target.located.handle.amount if target.located else 1,
        bitstream=operation.bitstream,
    )


def _defer(
    transaction: Transaction,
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
    if target.located is None or operation.action is Action.PREPARE or is_fresh_clean:
        event = OperationEvent.FAIL if earlier_attempts else OperationEvent.DEFER
        _fail(transaction, operation, target, reason, event, untouched=untouched)
        return
    if operation.state is OperationState.RUNNING:
        transitions.move_operation(transaction, operation, OperationEvent.DEFER)
    operation.stage = reason
    operation.attempt = 0
    operation.deadline = None


def _succeed(
    transaction: Transaction, operation: Operation, target: _Target, attachment: Attachment | None
) -> None:
    transitions.move_operation(transaction, operation, OperationEvent.SUCCEED)
    notifications.operation_changed(transaction, "end", operation, target.device, target.host)
    located = target.located
    if located and attachment:
        located.handle.prepared_info = dict(attachment.info)
        if attachment.type and makes_handles(located.deployable):
            located.handle.type = attachment.type
    if located is None:
        whole_device.settle(transaction, operation, target.device, OperationEvent.SUCCEED)
    elif operation.action in CLEANING_ACTIONS:
        transitions.finish_reclaim(transaction, located)
    elif located.handle.state is HandleState.PREPARING:
        transitions.complete_bind(transaction, _holder(transaction, located), located)
    elif located.handle.state is HandleState.HELD:
        located.handle.error = None
    if operation.action is not Action.PARTITION:
        whole_device.partition_if_idle(transaction, target.device, target.host)


def _fail(
    transaction: Transaction,
    operation: Operation,
    target: _Target,
    reason: str,
    event: OperationEvent = OperationEvent.FAIL,
    *,
    untouched: bool = False,
) -> None:
    _mark_failed(transaction, operation, target, reason)
    located = target.located
    if located is None:
        transaction.log(
            f"The {operation.action} of device {target.uuid} failed: {quoted(reason)}", logging.WARNING
        )
        whole_device.settle(transaction, operation, target.device, event)
    elif operation.action in CLEANING_ACTIONS:
        transitions.quarantine(transaction, located, reason)
    elif located.handle.state is HandleState.PREPARING:
        transitions.fail_bind(transaction, _holder(transaction, located), reason, untouched=untouched)
    elif located.handle.state is HandleState.HELD:
        # A Bound request never goes back.
        located.handle.error, located.handle.updated_at = reason, transaction.now
        transaction.log(
            f"{located.deployable.name} was not restored for its holder: {quoted(reason)}", logging.ERROR
        )


def _abandon(transaction: Transaction, operation: Operation, target: _Target, reason: str) -> None:
    """Nobody knows what state the hardware is in, or whether the work still goes on."""
    if target.located is None:
        _mark_failed(transaction, operation, target, reason)
    else:
        _fail(transaction, operation, target, reason)
    for located in [target.located] if target.located else whole_device.covered_by(transaction, operation):
        if located.handle.state is HandleState.RECLAIMING:
            transitions.quarantine(transaction, located, reason)


def _mark_failed(transaction: Transaction, operation: Operation, target: _Target, reason: str) -> None:
    transitions.move_operation(transaction, operation, OperationEvent.FAIL)
    operation.error = reason
    notifications.operation_changed(transaction, "error", operation, target.device, target.host)


def _holder(transaction: Transaction, located: LocatedHandle) -> Request:
    return transaction.session.scalars(prepared.HOLDER, {"handle": located.handle.id}).one()
