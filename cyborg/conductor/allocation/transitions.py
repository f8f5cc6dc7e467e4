"""How requests, handles and operations move together. The caller holds the device's lock."""

import logging
from collections.abc import Sequence

import sqlalchemy as sa

from cyborg.conductor import notifications, prepared
from cyborg.conductor.allocation.pools import PoolAllocator, makes_handles
from cyborg.conductor.transaction import LocatedHandle, Transaction
from cyborg.db.engine import LostRace
from cyborg.db.models import BindFailure, Deployable, Device, Handle, Host, Operation, Request
from cyborg.objects import profiles
from cyborg.objects.commands import Caller
from cyborg.objects.names import new_uuid
from cyborg.objects.states import (
    NEXT_HANDLE_STATE,
    NEXT_OPERATION_STATE,
    NEXT_REQUEST_STATE,
    UNFINISHED_STATES,
    Action,
    DeviceStatus,
    HandleEvent,
    HandleState,
    OperationEvent,
    OperationState,
    RequestEvent,
    RequestState,
)
from cyborg.objects.tasks import NEVER_BOUND

NUDGE_AGAIN_AFTER = 5


def why_not_on_offer(device: Device) -> str | None:
    if device.missing:
        return "it is missing from its host"
    if device.status is not DeviceStatus.ENABLED:
        return "it is disabled"
    return device.problem


def move_handle(transaction: Transaction, located: LocatedHandle, event: HandleEvent) -> None:
    handle = located.handle
    handle.state = NEXT_HANDLE_STATE[handle.state, event]
    handle.updated_at = transaction.now
    # Placement is told nothing new when a prepare ends, or a handle with no hardware is taken or freed.
    is_news = handle.needs_agent or not handle.is_usable or located.deployable.unallocated
    if is_news and event is not HandleEvent.PREPARED:
        transaction.republish(located.deployable, only_capacity=True)


def move_request(transaction: Transaction, request: Request, event: RequestEvent) -> None:
    request.state = NEXT_REQUEST_STATE[request.state, event]
    request.updated_at = transaction.now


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
) -> None:
    operation = enqueue_on(
        transaction, located.host, located.device, located.handle.uuid, action, None, nudge=nudge
    )
    operation.holder = holder.uuid if holder else None
    if holder and action is not Action.RECLAIM:
        operation.arguments = {**profiles.settings(holder.group), **(holder.settings or {})}
    if holder and action is Action.RECLAIM and holder.state is RequestState.BIND_FAILED:
        operation.arguments = {NEVER_BOUND: "true"}
    if holder and action is Action.PREPARE:
        operation.bitstream = holder.bitstream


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
    """Without a nudge, the agent learns of it from the reply to a heartbeat, and takes it as routine."""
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
        deadline=transaction.after(NUDGE_AGAIN_AFTER) if nudge else None,
    )
    transaction.session.add(operation)
    if nudge:
        transaction.nudges[host.name].add(target)
    return operation


def operations_on(transaction: Transaction, target: str, *states: OperationState) -> Sequence[Operation]:
    return transaction.session.scalars(prepared.OPERATIONS_ON, {"target": target, "states": states}).all()


def cancel_queued(transaction: Transaction, located: LocatedHandle, reason: str) -> None:
    for operation in operations_on(transaction, located.handle.uuid, OperationState.QUEUED):
        move_operation(transaction, operation, OperationEvent.FAIL)
        operation.error = reason


def take(transaction: Transaction, request: Request, located: LocatedHandle) -> None:
    request.handle_id = located.handle.id
    move_handle(transaction, located, HandleEvent.TAKEN)
    if located.handle.needs_agent:
        enqueue(transaction, located, Action.PREPARE, request)
    else:
        complete_bind(transaction, request, located)


def complete_bind(transaction: Transaction, request: Request, located: LocatedHandle) -> None:
    move_handle(transaction, located, HandleEvent.PREPARED)
    move_request(transaction, request, RequestEvent.SUCCEED)
    request.deadline = None
    # Without an agent it is Bound before the PATCH is answered, so Nova's first look finds it so.
    if located.handle.needs_agent:
        _tell_nova(transaction, request)
    notifications.request_changed(transaction, "bind.end", request)
    transaction.log(
        f"Request {request.uuid} of {request.instance_uuid} is bound to {located.deployable.name}."
    )


def fail_bind(transaction: Transaction, request: Request, reason: str, *, untouched: bool = False) -> None:
    move_request(transaction, request, RequestEvent.FAIL)
    _give_handles_back(transaction, [request], untouched=untouched)
    request.failure_reason = reason
    request.deadline = transaction.after(transaction.options.request_expiry)
    _tell_nova(transaction, request)
    notifications.request_changed(transaction, "bind.error", request)
    record_failure(transaction, str(request.instance_uuid), request.project_id, reason)
    transaction.log(f"The bind of request {request.uuid} failed: {reason}", logging.WARNING)


def record_failure(transaction: Transaction, instance_uuid: str, project_id: str | None, reason: str) -> None:
    transaction.insert(BindFailure(instance_uuid=instance_uuid, project_id=project_id, reason=reason))


def unbind(transaction: Transaction, requests: Sequence[Request]) -> None:
    _release(transaction, requests)
    for request in requests:
        move_request(transaction, request, RequestEvent.UNBIND)
        request.hostname = request.provider_uuid = request.instance_uuid = request.failure_reason = None
        request.device_id = request.deployable_id = request.settings = request.bitstream = None
        request.deadline = request.event_due = request.leak_check_due = None
        request.by_nova = request.of_server = request.additive = False


def delete(transaction: Transaction, requests: Sequence[Request]) -> None:
    # A flush in between would write the requests that are about to go.
    with transaction.session.no_autoflush:
        _release(transaction, requests)
        for request in requests:
            transaction.session.delete(request)


def quarantine(transaction: Transaction, located: LocatedHandle, reason: str) -> None:
    move_handle(transaction, located, HandleEvent.GAVE_UP)
    located.handle.error = reason
    cancel_queued(transaction, located, "The handle was quarantined.")
    notifications.device_changed(transaction, located.device, located.host)
    transaction.log(f"A handle of {located.deployable.name} is quarantined: {reason}", logging.ERROR)
    _fail_hopeless_waiters(
        transaction, located, f"The device could not be cleaned after its last holder: {reason}"
    )


def quarantine_free(transaction: Transaction, located: LocatedHandle, reason: str) -> None:
    """Quarantine a free handle."""
    move_handle(transaction, located, HandleEvent.SET_ASIDE)
    quarantine(transaction, located, reason)


def finish_reclaim(transaction: Transaction, located: LocatedHandle) -> None:
    move_handle(transaction, located, HandleEvent.RECLAIMED)
    if located.handle.error is not None:
        located.handle.error, located.device.condition_since = None, transaction.now
        notifications.device_changed(transaction, located.device, located.host)
    located.handle.prepared_info = None
    transaction.log(f"A handle of {located.deployable.name} is free again.")
    reason = why_not_on_offer(located.device) or (
        None if located.handle.is_usable else "its layout has changed"
    )
    if makes_handles(located.deployable) and not located.handle.cells:
        transaction.session.delete(located.handle)
    if reason or located.deployable.pool:
        _fail_hopeless_waiters(
            transaction, located, f"The device is no longer on offer: {reason or 'it is full'}."
        )
    elif not located.handle.companion and (waiting := waiters(transaction, located.deployable.id)):
        take(transaction, waiting[0], located)


def serve_from_pool(
    transaction: Transaction, deployable: Deployable, device: Device, host: Host
) -> list[Request]:
    """Give each waiter its amount if that fits now. Return those for whom no reclaim will make room."""
    if not (waiting := waiters(transaction, deployable.id)):
        return []
    handles = list(
        transaction.session.scalars(sa.select(Handle).where(Handle.deployable_id == deployable.id))
    )
    is_on_offer, allocator, left = why_not_on_offer(device) is None, PoolAllocator(deployable, handles), []
    for request in waiting:
        if not (is_on_offer and (handle := allocator.take(request.amount))):
            left.append(request)
            continue
        if handle.id is None:
            transaction.insert(handle)
            handles.append(handle)
        take(transaction, request, LocatedHandle(handle, deployable, device, host))
    later = PoolAllocator(deployable, handles, once_reclaimed=True)
    is_anything_coming = any(one.state is HandleState.RECLAIMING for one in handles)
    return [request for request in left if not (is_anything_coming and later.take(request.amount))]


def serve_waiters(transaction: Transaction, deployable: Deployable, device: Device, host: Host) -> None:
    if deployable.pool:
        serve_from_pool(transaction, deployable, device, host)
    elif waiting := waiters(transaction, deployable.id):
        free = transaction.handles(
            Handle.deployable_id == deployable.id,
            Handle.state == HandleState.FREE,
            Handle.is_usable & ~Handle.companion,
        )
        for request, located in zip(waiting, free, strict=False):
            if why_not_on_offer(located.device) is None:
                take(transaction, request, located)


def restore_held_handles(
    transaction: Transaction, chosen: sa.ColumnElement[bool], *, nudge: bool = True
) -> None:
    for located in transaction.handles(
        chosen, Handle.state == HandleState.HELD, Handle.needs_agent.is_(True)
    ):
        holder = transaction.session.scalar(prepared.HOLDER, {"handle": located.handle.id})
        cancel_queued(transaction, located, "A later restore replaces it.")
        enqueue(transaction, located, Action.RESTORE, holder, nudge=nudge)


def _fail_hopeless_waiters(transaction: Transaction, located: LocatedHandle, reason: str) -> None:
    if located.deployable.pool:
        hopeless: Sequence[Request] = serve_from_pool(
            transaction, located.deployable, located.device, located.host
        )
    else:
        hopeless = waiters(transaction, located.deployable.id)[
            count_reclaiming(transaction, located.deployable.id) :
        ]
    for request in hopeless:
        fail_bind(transaction, request, reason)


def waiters(transaction: Transaction, deployable_id: int) -> Sequence[Request]:
    """Binds that wait for a handle to be reclaimed, oldest first."""
    return transaction.session.scalars(prepared.WAITERS, {"deployable": deployable_id}).all()


def count_reclaiming(transaction: Transaction, deployable_id: int) -> int:
    query = sa.select(sa.func.count()).where(
        Handle.deployable_id == deployable_id,
        Handle.state == HandleState.RECLAIMING,
        Handle.is_usable & ~Handle.companion,
    )
    return transaction.session.execute(query).scalar_one()


def _release(transaction: Transaction, requests: Sequence[Request]) -> None:
    for request in requests:
        if request.instance_uuid is not None:
            notifications.request_changed(transaction, "release", request)
            transaction.log(f"Request {request.uuid} of {request.instance_uuid} is released.")
    _give_handles_back(transaction, requests)


def _give_handles_back(
    transaction: Transaction, requests: Sequence[Request], *, untouched: bool = False
) -> None:
    holders = {request.handle_id: request for request in requests if request.handle_id is not None}
    for located in transaction.handles_from(prepared.SLOTS_BY_IDS, ids=list(holders)) if holders else ():
        if (located.handle.state, HandleEvent.RELEASED) not in NEXT_HANDLE_STATE:
            # The request was read before the lock, and another release came in between.
            raise LostRace
        request = holders[located.handle.id]
        request.handle_id = None
        move_handle(transaction, located, HandleEvent.RELEASED)
        if located.deployable.unallocated:
            transaction.audit_next(located.deployable)
        if untouched:
            finish_reclaim(transaction, located)
        elif located.handle.needs_agent:
            cancel_queued(transaction, located, "The request was released.")
            enqueue(transaction, located, Action.RECLAIM, request)
        else:
            move_handle(transaction, located, HandleEvent.RECLAIMED)


def _tell_nova(transaction: Transaction, request: Request) -> None:
    if request.by_nova:
        request.event_due = transaction.now
        transaction.wakes_events = True
