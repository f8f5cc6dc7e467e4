"""Putting held handles back after their host or their device was away. The caller holds the locks."""

from collections import defaultdict
from collections.abc import Sequence

import sqlalchemy as sa

from cyborg.conductor import notifications, work_queue
from cyborg.conductor.allocation import images
from cyborg.conductor.operations import outcomes
from cyborg.conductor.transaction import LocatedHandle, Transaction
from cyborg.db.models import Device, Handle, Operation, Request
from cyborg.objects.reports import RestoredHandle
from cyborg.objects.states import UNFINISHED_STATES, Action, HandleState, OperationEvent, OperationState
from cyborg.objects.tasks import Attachment


def restore_held_handles(
    transaction: Transaction,
    handles: Sequence[LocatedHandle],
    restored: Sequence[RestoredHandle] = (),
    *,
    nudge: bool = True,
) -> None:
    """Queue a restore for each that is held. One that the agent has done already is only recorded."""
    if not (held := [one for one in handles if _needs_restoring(one.handle, one.device)]):
        return
    of_handles = Request.handle_id.in_([one.handle.id for one in held])
    holders = {
        one.handle_id: one for one in transaction.session.scalars(sa.select(Request).where(of_handles))
    }
    on_handles = Operation.target.in_([one.handle.uuid for one in held])
    unfinished = defaultdict(list)
    for operation in transaction.session.scalars(
        sa.select(Operation).where(on_handles, Operation.state.in_(UNFINISHED_STATES))
    ):
        unfinished[operation.target].append(operation)
    done = {(one.handle_uuid, one.request_uuid, one.tenancy): one for one in restored}
    for located in held:
        handle, holder = located.handle, holders.get(located.handle.id)
        earlier = unfinished[handle.uuid]
        queued = [one for one in earlier if one.state is OperationState.QUEUED]
        work_queue.cancel(transaction, queued, "A later restore replaces it.")
        result = done.get((handle.uuid, holder.uuid, handle.tenancy)) if holder else None
        if result is None or earlier != queued or not _can_take_agents_word(handle, located.device):
            work_queue.enqueue(transaction, located, Action.RESTORE, holder, nudge=nudge)
            continue
        operation = work_queue.enqueue(transaction, located, Action.RESTORE, holder, nudge=False)
        work_queue.move_operation(transaction, operation, OperationEvent.CLAIM)
        operation.attempt, operation.started_at = 1, transaction.now
        notifications.operation_changed(transaction, "start", operation, located.device, located.host)
        target = outcomes.Target(handle.uuid, located.device, located.host, located)
        attachment = None if result.info is None else Attachment(info=result.info, type=result.type)
        outcomes.succeed(transaction, operation, target, attachment)


def _needs_restoring(handle: Handle, device: Device) -> bool:
    return handle.state is HandleState.HELD and handle.needs_agent and not device.owned_by_nova


def _can_take_agents_word(handle: Handle, device: Device) -> bool:
    """An agent loads an image again only once a task has told it that the holder is still Bound."""
    is_sound = not (device.missing or device.problem or handle.missing or handle.is_in_doubt)
    return is_sound and not images.has_images(device)
