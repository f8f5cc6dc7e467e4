"""The agents' calls about tasks. A task is one attempt at an operation, known by its token."""

from __future__ import annotations

from datetime import UTC

import sqlalchemy as sa

from cyborg.conductor import notifications, takeover, work_queue
from cyborg.conductor.allocation import images
from cyborg.conductor.operations import outcomes
from cyborg.conductor.operations.outcomes import Target
from cyborg.conductor.transaction import Transaction
from cyborg.db.models import Device, Handle, Host, Operation, Request
from cyborg.objects.commands import Done
from cyborg.objects.ids import OperationId
from cyborg.objects.names import new_uuid
from cyborg.objects.reports import DeviceIdentity
from cyborg.objects.states import (
    UNFINISHED_STATES,
    Action,
    HandleState,
    OperationEvent,
    OperationState,
    RequestState,
)
from cyborg.objects.tasks import Acknowledged, ClaimedTask, ClaimTask, Outcome, Progress, Task

# An operation that kills its agent every time must not do so for ever.
_MAX_ATTEMPTS = 10


def claim(transaction: Transaction, command: ClaimTask) -> ClaimedTask:
    host_id = sa.select(Host.id).where(Host.uuid == command.agent_uuid).scalar_subquery()
    is_its_work = (Operation.target == command.target) & (Operation.host_id == host_id)
    target = _locked_target(transaction, is_its_work & Operation.state.in_(UNFINISHED_STATES))
    while target and (unfinished := work_queue.operations_on(transaction, target.uuid, *UNFINISHED_STATES)):
        operation = unfinished[0]
        if operation.attempt >= _MAX_ATTEMPTS:
            outcomes.abandon(
                transaction, operation, target, f"The agent was interrupted {_MAX_ATTEMPTS} times."
            )
        elif _must_wait(transaction, operation, target.device):
            # The agent is nudged again when the operation's deadline comes.
            break
        elif reason := _why_out_of_reach(target):
            outcomes.defer(transaction, operation, target, reason, operation.attempt)
            if operation.state is OperationState.QUEUED:
                break
        else:
            return ClaimedTask(task=_start(transaction, operation, target))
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
    is_named = Operation.uuid == outcome.operation_uuid
    if (target := _locked_target(transaction, is_named)) is None:
        return Acknowledged(target_has_more=True, waits=False)
    operation = transaction.session.scalar(
        sa.select(Operation).where(is_named, Operation.token == outcome.token)
    )
    reason = outcome.reason or "The agent gave no reason."
    if operation and outcome.event is OperationEvent.SUCCEED:
        outcomes.succeed(transaction, operation, target, outcome.attachment)
    elif operation and outcome.event is OperationEvent.DEFER:
        outcomes.defer(
            transaction, operation, target, reason, operation.attempt - 1, untouched=outcome.untouched
        )
    elif operation:
        outcomes.fail(transaction, operation, target, reason)
    if operation and operation.bitstream and (waiting := images.held_back(transaction, target.host.id)):
        transaction.nudges[target.host.name].update(waiting)
    is_held = target.located is not None and target.located.handle.state is HandleState.HELD
    return Acknowledged(
        target_has_more=bool(work_queue.operations_on(transaction, target.uuid, *UNFINISHED_STATES)),
        waits=operation is not None and operation.state is OperationState.QUEUED,
        bound_request=outcomes.holder(transaction, target.located).uuid
        if is_held and target.located
        else None,
    )


def handle_overdue(transaction: Transaction, operation_id: OperationId) -> None:
    """Deal with an operation whose deadline has come."""
    target = _locked_target(transaction, Operation.id == operation_id)
    operation = transaction.session.scalars(
        sa.select(Operation).where(Operation.id == operation_id, Operation.deadline <= transaction.now)
    ).first()
    if operation is None or target is None:
        return
    if operation.state is OperationState.RUNNING:
        limit = round((transaction.now - (operation.started_at or transaction.now)).total_seconds())
        outcomes.abandon(
            transaction, operation, target, f"The agent did not finish the {operation.action} in {limit} s."
        )
    elif not target.host.is_alive(transaction.now):
        # Its first heartbeat will tell it.
        operation.deadline = None
    else:
        transaction.nudges[target.host.name].add(operation.target)
        waited = (transaction.now - operation.created_at).total_seconds()
        operation.deadline = transaction.after(max(waited, work_queue.NUDGE_AGAIN_AFTER))


def _locked_target(transaction: Transaction, of_operation: sa.ColumnElement[bool]) -> Target | None:
    query = sa.select(Operation.device_id, Operation.target).where(of_operation).limit(1)
    if (found := transaction.session.execute(query).first()) is None:
        return None
    device_id, uuid = found
    transaction.lock([device_id])
    if handles := transaction.handles(Handle.uuid == uuid):
        return Target(uuid, handles[0].device, handles[0].host, handles[0])
    device = transaction.device(device_id)
    return Target(uuid, device, transaction.host_of(device), None)


def _must_wait(transaction: Transaction, operation: Operation, device: Device) -> bool:
    # A card leaves the bus while it loads a new image. The deadline still runs.
    if device.missing and operation.bitstream and operation.state is OperationState.RUNNING:
        return True
    if operation.action is not Action.PREPARE:
        return False
    # Its handle appeared during work on the whole device.
    if work_queue.operations_on(transaction, device.uuid, *UNFINISHED_STATES):
        return True
    is_fresh = not (operation.bitstream or operation.attempt)
    return is_fresh and images.is_about_to_be_disturbed(transaction, device)


def _why_out_of_reach(target: Target) -> str | None:
    if target.located and takeover.is_unknown_to_agent(target.located.handle):
        return "The agent has not found this handle since the take-over."
    return "The device is missing from its host." if target.device.missing else None


def _start(transaction: Transaction, operation: Operation, target: Target) -> Task:
    work_queue.move_operation(transaction, operation, OperationEvent.CLAIM)
    operation.attempt += 1
    operation.token = new_uuid()
    operation.deadline = transaction.after(transaction.options.operation_timeout)
    device = target.device
    if operation.started_at is None:
        operation.started_at = transaction.now
        notifications.operation_changed(transaction, "start", operation, device, target.host)
    handles = [located.handle for located in outcomes.handles_of(transaction, operation, target)]
    own_device = takeover.device_of_its_own(target.located) if target.located else None
    identity = DeviceIdentity(address=device.last_address, ids=device.ids, serial=device.serial)
    driver, identity = own_device or (device.driver, identity)
    return Task(
        operation_uuid=operation.uuid,
        token=operation.token,
        action=operation.action,
        holder=operation.holder,
        driver=driver,
        device=identity,
        handles={one.key: one.uuid for one in handles if not takeover.is_unknown_to_agent(one)},
        arguments=operation.arguments,
        forced=[one.key for one in handles if one.error is not None and operation.user_id],
        asked_at=operation.created_at.replace(tzinfo=UTC).timestamp(),
        amount=target.located.handle.amount if target.located else 1,
        bitstream=operation.bitstream,
    )
