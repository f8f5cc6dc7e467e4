"""How requests, handles and operations move together. The caller holds the device's lock."""

import logging
from collections.abc import Sequence

import sqlalchemy as sa

from cyborg.conductor import notifications, prepared
from cyborg.conductor.allocation.pools import Room, makes_handles
from cyborg.conductor.transaction import Change, Slot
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


def move_handle(change: Change, slot: Slot, event: HandleEvent) -> None:
    handle = slot.handle
    handle.state = NEXT_HANDLE_STATE[handle.state, event]
    handle.updated_at = change.now
    # Placement is told nothing new when a prepare ends, or a handle with no hardware is taken or freed.
    is_news = handle.needs_agent or not handle.is_usable or slot.deployable.unallocated
    if is_news and event is not HandleEvent.PREPARED:
        change.republish(slot.deployable, only_capacity=True)


def move_request(change: Change, request: Request, event: RequestEvent) -> None:
    request.state = NEXT_REQUEST_STATE[request.state, event]
    request.updated_at = change.now


def move_operation(change: Change, operation: Operation, event: OperationEvent) -> None:
    operation.state = NEXT_OPERATION_STATE[operation.state, event]
    operation.updated_at = change.now
    operation.stage = operation.token = operation.deadline = None
    if operation.state not in UNFINISHED_STATES:
        operation.finished_at = change.now


def enqueue(
    change: Change, slot: Slot, action: Action, holder: Request | None, *, nudge: bool = True
) -> None:
    operation = enqueue_on(change, slot.host, slot.device, slot.handle.uuid, action, None, nudge=nudge)
    operation.holder = holder.uuid if holder else None
    if holder and action is not Action.RECLAIM:
        operation.arguments = {**profiles.settings(holder.group), **(holder.settings or {})}
    if holder and action is Action.RECLAIM and holder.state is RequestState.BIND_FAILED:
        operation.arguments = {NEVER_BOUND: "true"}
    if holder and action is Action.PREPARE:
        operation.bitstream = holder.bitstream


def enqueue_on(
    change: Change,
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
        created_at=change.now,
        host_id=host.id,
        device_id=device.id,
        target=target,
        action=action,
        arguments={},
        handles=[],
        user_id=caller and caller.user_id,
        project_id=caller and caller.project_id,
        state=OperationState.QUEUED,
        deadline=change.after(NUDGE_AGAIN_AFTER) if nudge else None,
    )
    change.session.add(operation)
    if nudge:
        change.nudges[host.name].add(target)
    return operation


def operations_on(change: Change, target: str, *states: OperationState) -> Sequence[Operation]:
    return change.session.scalars(prepared.OPERATIONS_ON, {"target": target, "states": states}).all()


def cancel_queued(change: Change, slot: Slot, reason: str) -> None:
    for operation in operations_on(change, slot.handle.uuid, OperationState.QUEUED):
        move_operation(change, operation, OperationEvent.FAIL)
        operation.error = reason


def take(change: Change, request: Request, slot: Slot) -> None:
    request.handle_id = slot.handle.id
    move_handle(change, slot, HandleEvent.TAKEN)
    if slot.handle.needs_agent:
        enqueue(change, slot, Action.PREPARE, request)
    else:
        complete_bind(change, request, slot)


def complete_bind(change: Change, request: Request, slot: Slot) -> None:
    move_handle(change, slot, HandleEvent.PREPARED)
    move_request(change, request, RequestEvent.SUCCEED)
    request.deadline = None
    # Without an agent it is Bound before the PATCH is answered, so Nova's first look finds it so.
    if slot.handle.needs_agent:
        _tell_nova(change, request)
    notifications.request_changed(change, "bind.end", request)
    change.log(f"Request {request.uuid} of {request.instance_uuid} is bound to {slot.deployable.name}.")


def fail_bind(change: Change, request: Request, reason: str, *, untouched: bool = False) -> None:
    move_request(change, request, RequestEvent.FAIL)
    _give_handles_back(change, [request], untouched=untouched)
    request.failure_reason = reason
    request.deadline = change.after(change.options.request_expiry)
    _tell_nova(change, request)
    notifications.request_changed(change, "bind.error", request)
    record_failure(change, str(request.instance_uuid), request.project_id, reason)
    change.log(f"The bind of request {request.uuid} failed: {reason}", logging.WARNING)


def record_failure(change: Change, instance_uuid: str, project_id: str | None, reason: str) -> None:
    change.insert(BindFailure(instance_uuid=instance_uuid, project_id=project_id, reason=reason))


def unbind(change: Change, requests: Sequence[Request]) -> None:
    _release(change, requests)
    for request in requests:
        move_request(change, request, RequestEvent.UNBIND)
        request.hostname = request.provider_uuid = request.instance_uuid = request.failure_reason = None
        request.device_id = request.deployable_id = request.settings = request.bitstream = None
        request.deadline = request.event_due = request.leak_check_due = None
        request.by_nova = request.of_server = request.additive = False


def delete(change: Change, requests: Sequence[Request]) -> None:
    # A flush in between would write the requests that are about to go.
    with change.session.no_autoflush:
        _release(change, requests)
        for request in requests:
            change.session.delete(request)


def quarantine(change: Change, slot: Slot, reason: str) -> None:
    move_handle(change, slot, HandleEvent.GAVE_UP)
    slot.handle.error = reason
    cancel_queued(change, slot, "The handle was quarantined.")
    notifications.device_changed(change, slot.device, slot.host)
    change.log(f"A handle of {slot.deployable.name} is quarantined: {reason}", logging.ERROR)
    _fail_hopeless_waiters(change, slot, f"The device could not be cleaned after its last holder: {reason}")


def distrust(change: Change, slot: Slot, reason: str) -> None:
    """Quarantine a free handle."""
    move_handle(change, slot, HandleEvent.SET_ASIDE)
    quarantine(change, slot, reason)


def finish_reclaim(change: Change, slot: Slot) -> None:
    move_handle(change, slot, HandleEvent.RECLAIMED)
    if slot.handle.error is not None:
        slot.handle.error, slot.device.condition_since = None, change.now
        notifications.device_changed(change, slot.device, slot.host)
    slot.handle.prepared_info = None
    change.log(f"A handle of {slot.deployable.name} is free again.")
    reason = why_not_on_offer(slot.device) or (None if slot.handle.is_usable else "its layout has changed")
    if makes_handles(slot.deployable) and not slot.handle.cells:
        change.session.delete(slot.handle)
    if reason or slot.deployable.pool:
        _fail_hopeless_waiters(change, slot, f"The device is no longer on offer: {reason or 'it is full'}.")
    elif not slot.handle.companion and (waiting := waiters(change, slot.deployable.id)):
        take(change, waiting[0], slot)


def serve_from_pool(change: Change, deployable: Deployable, device: Device, host: Host) -> list[Request]:
    """Give each waiter its amount if that fits now. Return those for whom no reclaim will make room."""
    if not (waiting := waiters(change, deployable.id)):
        return []
    handles = list(change.session.scalars(sa.select(Handle).where(Handle.deployable_id == deployable.id)))
    is_on_offer, room, left = why_not_on_offer(device) is None, Room(deployable, handles), []
    for request in waiting:
        if not (is_on_offer and (handle := room.take(request.amount))):
            left.append(request)
            continue
        if handle.id is None:
            change.insert(handle)
            handles.append(handle)
        take(change, request, Slot(handle, deployable, device, host))
    later = Room(deployable, handles, once_reclaimed=True)
    is_anything_coming = any(one.state is HandleState.RECLAIMING for one in handles)
    return [request for request in left if not (is_anything_coming and later.take(request.amount))]


def serve_waiters(change: Change, deployable: Deployable, device: Device, host: Host) -> None:
    if deployable.pool:
        serve_from_pool(change, deployable, device, host)
    elif waiting := waiters(change, deployable.id):
        free = change.slots(
            Handle.deployable_id == deployable.id,
            Handle.state == HandleState.FREE,
            Handle.is_usable & ~Handle.companion,
        )
        for request, slot in zip(waiting, free, strict=False):
            if why_not_on_offer(slot.device) is None:
                take(change, request, slot)


def restore_held_handles(change: Change, chosen: sa.ColumnElement[bool], *, nudge: bool = True) -> None:
    for slot in change.slots(chosen, Handle.state == HandleState.HELD, Handle.needs_agent.is_(True)):
        holder = change.session.scalar(prepared.HOLDER, {"handle": slot.handle.id})
        cancel_queued(change, slot, "A later restore replaces it.")
        enqueue(change, slot, Action.RESTORE, holder, nudge=nudge)


def _fail_hopeless_waiters(change: Change, slot: Slot, reason: str) -> None:
    if slot.deployable.pool:
        hopeless: Sequence[Request] = serve_from_pool(change, slot.deployable, slot.device, slot.host)
    else:
        hopeless = waiters(change, slot.deployable.id)[count_reclaiming(change, slot.deployable.id) :]
    for request in hopeless:
        fail_bind(change, request, reason)


def waiters(change: Change, deployable_id: int) -> Sequence[Request]:
    """Binds that wait for a handle to be reclaimed, oldest first."""
    return change.session.scalars(prepared.WAITERS, {"deployable": deployable_id}).all()


def count_reclaiming(change: Change, deployable_id: int) -> int:
    query = sa.select(sa.func.count()).where(
        Handle.deployable_id == deployable_id,
        Handle.state == HandleState.RECLAIMING,
        Handle.is_usable & ~Handle.companion,
    )
    return change.session.execute(query).scalar_one()


def _release(change: Change, requests: Sequence[Request]) -> None:
    for request in requests:
        if request.instance_uuid is not None:
            notifications.request_changed(change, "release", request)
            change.log(f"Request {request.uuid} of {request.instance_uuid} is released.")
    _give_handles_back(change, requests)


def _give_handles_back(change: Change, requests: Sequence[Request], *, untouched: bool = False) -> None:
    holders = {request.handle_id: request for request in requests if request.handle_id is not None}
    for slot in change.slots_from(prepared.SLOTS_BY_IDS, ids=list(holders)) if holders else ():
        if (slot.handle.state, HandleEvent.RELEASED) not in NEXT_HANDLE_STATE:
            # The request was read before the lock, and another release came in between.
            raise LostRace
        request = holders[slot.handle.id]
        request.handle_id = None
        move_handle(change, slot, HandleEvent.RELEASED)
        if slot.deployable.unallocated:
            change.audit_next(slot.deployable)
        if untouched:
            finish_reclaim(change, slot)
        elif slot.handle.needs_agent:
            cancel_queued(change, slot, "The request was released.")
            enqueue(change, slot, Action.RECLAIM, request)
        else:
            move_handle(change, slot, HandleEvent.RECLAIMED)


def _tell_nova(change: Change, request: Request) -> None:
    if request.by_nova:
        request.event_due = change.now
        change.wakes_events = True
