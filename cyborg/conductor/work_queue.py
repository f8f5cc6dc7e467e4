"""Adding operations to the agents' queue, and moving them on. The caller holds the device's lock."""

from collections.abc import Sequence

import sqlalchemy as sa
from sqlalchemy.orm import Session

from cyborg.conductor.transaction import LocatedHandle, Transaction
from cyborg.db.models import Device, Handle, Host, Operation, Request
from cyborg.objects import profiles
from cyborg.objects.commands import Caller
from cyborg.objects.ids import DeviceId
from cyborg.objects.names import new_uuid
from cyborg.objects.states import (
    NEXT_OPERATION_STATE,
    UNFINISHED_STATES,
    Action,
    OperationEvent,
    OperationState,
    RequestState,
)
from cyborg.objects.tasks import NEVER_BOUND

NUDGE_AGAIN_AFTER = 5
_OPERATIONS_ON = (
    sa.select(Operation)
    .where(Operation.target == sa.bindparam("target"), Operation.state.in_(sa.bindparam("states")))
    .order_by(Operation.id)
)


def move_operation(transaction: Transaction, operation: Operation, event: OperationEvent) -> None:
    operation.state = NEXT_OPERATION_STATE[operation.state, event]
    operation.updated_at = transaction.now
    operation.stage = operation.token = operation.deadline = None
    if operation.state not in UNFINISHED_STATES:
        operation.finished_at = transaction.now


def enqueue(
    transaction: Transaction,
    located: LocatedHandle,
    action: Action,
    holder: Request | None,
    *,
    nudge: bool = True,
) -> Operation:
    operation = enqueue_on(
        transaction, located.host, located.device, located.handle.uuid, action, None, nudge=nudge
    )
    if holder:
        operation.holder, operation.consumer = holder.uuid, holder.instance_uuid
        operation.set_uuid, operation.set_addresses = holder.set_uuid, holder.set_addresses
    if holder and action is not Action.RECLAIM:
        operation.arguments = {**profiles.settings(holder.group), **(holder.settings or {})}
    if holder and action is Action.RECLAIM and holder.state is RequestState.BIND_FAILED:
        operation.arguments = {NEVER_BOUND: "true"}
    if holder and action is Action.PREPARE:
        operation.bitstream = holder.bitstream
    return operation


def enqueue_on(
    transaction: Transaction,
    host: Host,
    device: Device,
    target: str,
    action: Action,
    caller: Caller | None,
    *,
    nudge: bool = True,
) -> Operation:
    """Without a nudge, the agent learns of it from the reply to a heartbeat, and lets binds go first."""
    operation = Operation(
        uuid=new_uuid(),
        created_at=transaction.now,
        host_id=host.id,
        device_id=device.id,
        target=target,
        action=action,
        arguments={},
        handles=[],
        user_id=caller and caller.user_id,
        project_id=caller and caller.project_id,
        state=OperationState.QUEUED,
    )
    transaction.session.add(operation)
    # On a device that Nova owns, the keeper nudges once the work may start.
    if nudge and not device.owned_by_nova:
        nudge_agent(transaction, host, operation)
    return operation


def nudge_agent(transaction: Transaction, host: Host, operation: Operation) -> None:
    operation.deadline = transaction.after(NUDGE_AGAIN_AFTER)
    transaction.nudges[host.name].add(operation.target)


def unfinished_on_device(session: Session, device_id: DeviceId) -> list[Operation]:
    chosen = (Operation.device_id == device_id) & Operation.state.in_(UNFINISHED_STATES)
    return list(session.scalars(sa.select(Operation).where(chosen).order_by(Operation.id)))


def operations_on(transaction: Transaction, target: str, *states: OperationState) -> Sequence[Operation]:
    return transaction.session.scalars(_OPERATIONS_ON, {"target": target, "states": states}).all()


def cancel_queued(transaction: Transaction, located: LocatedHandle, reason: str) -> None:
    cancel(transaction, operations_on(transaction, located.handle.uuid, OperationState.QUEUED), reason)


def cancel(transaction: Transaction, queued: Sequence[Operation], reason: str) -> None:
    for operation in queued:
        move_operation(transaction, operation, OperationEvent.FAIL)
        operation.error = reason


def holder_of(handle: Handle) -> sa.Select[Request]:
    return sa.select(Request).where(Request.handle_id == handle.id)
