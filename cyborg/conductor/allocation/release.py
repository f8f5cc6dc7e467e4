"""Ending a request's hold, and returning its handle to the pool. The caller holds the device's lock."""

import logging
from collections.abc import Sequence

from cyborg.conductor import notifications, publishing, work_queue
from cyborg.conductor.allocation import linked_sets, membership, transitions, waiting
from cyborg.conductor.transaction import LocatedHandle, Transaction
from cyborg.conductor.usage import requests as usage
from cyborg.db.engine import LostRace
from cyborg.db.models import BindFailure, Handle, Request
from cyborg.objects.holders import without_holders
from cyborg.objects.rules.availability import why_unbindable
from cyborg.objects.states import (
    NEXT_HANDLE_STATE,
    Action,
    HandleEvent,
    RequestEvent,
    RequestState,
)

_WITHDRAWN = "The device is no longer on offer"


def fail_bind(transaction: Transaction, request: Request, reason: str, *, untouched: bool = False) -> None:
    transitions.move_request(transaction, request, RequestEvent.FAIL)
    _give_handles_back(transaction, [request], untouched=untouched)
    request.failure_reason = told = without_holders(reason)
    request.deadline = transaction.after(transaction.options.request_expiry)
    linked_sets.fail_the_rest(transaction, [request], told)
    transitions.tell_nova(transaction, request)
    notifications.request_changed(transaction, "bind.error", request)
    record_failure(transaction, str(request.instance_uuid), request.project_id, request.hostname, told)
    transaction.log(f"The bind of request {request.uuid} failed: {reason}", logging.WARNING)


def record_failure(
    transaction: Transaction, instance_uuid: str, project_id: str | None, hostname: str | None, reason: str
) -> None:
    transaction.insert(
        BindFailure(instance_uuid=instance_uuid, project_id=project_id, hostname=hostname, reason=reason)
    )


def unbind(transaction: Transaction, requests: Sequence[Request]) -> None:
    _release(transaction, requests)
    for request in requests:
        transitions.move_request(transaction, request, RequestEvent.UNBIND)
        request.hostname = request.provider_uuid = request.instance_uuid = request.failure_reason = None
        request.device_id = request.deployable_id = request.settings = request.bitstream = None
        request.set_uuid = request.set_addresses = None
        request.deadline = request.event_due = request.leak_check_due = None
        request.by_nova = request.by_tenant = request.of_server = request.additive = False
        request.consumer_name = request.addition_uuid = request.change = request.change_consumer = None
        request.change_provider = request.shrink_due = request.nova_action = request.nova_action_due = None


def lock_and_delete(transaction: Transaction, requests: Sequence[Request]) -> None:
    """For a caller that holds no lock yet."""
    switches = linked_sets.switch_devices(transaction, requests)
    transaction.lock([*switches, *(request.device_id for request in requests)])
    delete(transaction, [*requests, *linked_sets.switches_left_behind(transaction, requests)])


def delete(transaction: Transaction, requests: Sequence[Request]) -> None:
    _record_lost_additions(transaction, requests)
    # A flush in between would write the requests that are about to go.
    with transaction.session.no_autoflush:
        _release(transaction, requests)
        for request in requests:
            transaction.session.delete(request)


def quarantine(
    transaction: Transaction, located: LocatedHandle, reason: str, level: int = logging.ERROR
) -> None:
    transitions.move_handle(transaction, located, HandleEvent.GAVE_UP)
    located.handle.error = reason
    work_queue.cancel_queued(transaction, located, "The handle was quarantined.")
    notifications.device_changed(transaction, located.device, located.host)
    transaction.log(f"A handle of {located.deployable.name} is quarantined: {reason}", level)
    _fail_hopeless_waiters(
        transaction, located, f"The device could not be cleaned after its last holder: {reason}"
    )


def quarantine_free(
    transaction: Transaction, located: LocatedHandle, reason: str, level: int = logging.ERROR
) -> None:
    transitions.move_handle(transaction, located, HandleEvent.SET_ASIDE)
    quarantine(transaction, located, reason, level)


def reclaim_free(transaction: Transaction, located: LocatedHandle) -> None:
    """Take it off offer until its agent has cleaned it, which that refuses if it has a holder after all."""
    transitions.move_handle(transaction, located, HandleEvent.SET_ASIDE)
    work_queue.enqueue(transaction, located, Action.RECLAIM, None)


def finish_reclaim(transaction: Transaction, located: LocatedHandle) -> None:
    transitions.move_handle(transaction, located, HandleEvent.RECLAIMED)
    if located.handle.error is not None:
        located.handle.error, located.device.condition_since = None, transaction.now
        notifications.device_changed(transaction, located.device, located.host)
    located.handle.prepared_info = located.handle.released_by = None
    transaction.log(f"A handle of {located.deployable.name} is free again.")
    if located.deployable.makes_handles and not located.handle.cells:
        transaction.session.delete(located.handle)
    if refusal := why_unbindable(located.device):
        _fail_hopeless_waiters(transaction, located, f"{_WITHDRAWN}: {refusal.detail}.")
    elif not located.handle.is_usable:
        _fail_hopeless_waiters(transaction, located, f"{_WITHDRAWN}: its layout has changed.")
    elif located.deployable.sizing:
        _fail_hopeless_waiters(transaction, located, f"{_WITHDRAWN}: it is full.")
    elif not located.handle.companion and (waiters := waiting.waiters(transaction, located.deployable.id)):
        transitions.take(transaction, waiters[0], located)
    membership.move_if_idle(transaction, located.deployable)


def _record_lost_additions(transaction: Transaction, requests: Sequence[Request]) -> None:
    """Nova binds only its flavor's profile again, and tells nobody that the server had more."""
    added = {one.addition_uuid: one for one in requests if one.addition_uuid and one.change is None}
    for request in (one for one in added.values() if one.of_server):
        reason = (
            f"The addition of {request.profile_name} has ended, since the server's devices were released. "
            "After a shelve or an evacuation, add it again."
        )
        record_failure(transaction, str(request.instance_uuid), request.project_id, request.hostname, reason)
        transaction.log(f"Server {request.instance_uuid}: {reason}")


def _release(transaction: Transaction, requests: Sequence[Request]) -> None:
    for request in requests:
        if request.instance_uuid is not None:
            notifications.request_changed(transaction, "release", request)
            transaction.log(f"Request {request.uuid} of {request.instance_uuid} is released.")
    linked_sets.fail_the_rest(transaction, requests, "Another request of its linked set was released.")
    _give_handles_back(transaction, requests)


def _give_handles_back(
    transaction: Transaction, requests: Sequence[Request], *, untouched: bool = False
) -> None:
    holders = {request.handle_id: request for request in requests if request.handle_id is not None}
    if not holders:
        return
    held = [(holders[one.handle.id], one) for one in transaction.handles(Handle.id.in_(holders))]
    usage.released(transaction, held)
    for request, located in held:
        if (located.handle.state, HandleEvent.RELEASED) not in NEXT_HANDLE_STATE:
            # The request was read before the lock, and another release came in between.
            raise LostRace
        request.handle_id = None
        transitions.move_handle(transaction, located, HandleEvent.RELEASED)
        if (provider := publishing.provider_of(transaction, located.deployable)).unallocated:
            publishing.audit_next(provider)
        if provider.is_pool:
            transaction.pools_to_reserve.add(provider.id)
        if sum(one.set_uuid == request.set_uuid for one in requests) < len(request.set_addresses or ()):
            linked_sets.wake_cleans(transaction, located)
        if untouched:
            finish_reclaim(transaction, located)
        elif located.handle.needs_agent:
            # A restored database may take a bind for failed that went on to succeed.
            located.handle.released_by = None if request.state is RequestState.BIND_FAILED else request.uuid
            work_queue.cancel_queued(transaction, located, "The request was released.")
            work_queue.enqueue(transaction, located, Action.RECLAIM, request)
        else:
            transitions.move_handle(transaction, located, HandleEvent.RECLAIMED)


def _fail_hopeless_waiters(transaction: Transaction, located: LocatedHandle, reason: str) -> None:
    """Fail the binds for which no clean that is still under way will free a handle."""
    deployable = located.deployable
    if deployable.sizing:
        hopeless: Sequence[Request] = waiting.serve_amounts(
            transaction, deployable, located.device, located.host
        )
    else:
        coming = waiting.count_reclaiming(transaction, deployable.id)
        hopeless = waiting.waiters(transaction, deployable.id)[coming:]
    for request in hopeless:
        fail_bind(transaction, request, reason)
