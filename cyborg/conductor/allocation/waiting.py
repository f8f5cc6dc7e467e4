"""Binds that wait for a handle to be cleaned. The caller holds the device's lock."""

from collections.abc import Sequence

import sqlalchemy as sa

from cyborg.conductor.allocation import transitions
from cyborg.conductor.allocation.amounts import AmountAllocator
from cyborg.conductor.transaction import LocatedHandle, Transaction
from cyborg.db.models import Deployable, Device, Handle, Host, Request
from cyborg.objects.ids import DeployableId
from cyborg.objects.rules.availability import why_unbindable
from cyborg.objects.states import (
    HandleState,
    RequestState,
)

_WAITERS = (
    sa.select(Request)
    .where(Request.deployable_id == sa.bindparam("deployable"), Request.state == RequestState.BIND_STARTED)
    .where(Request.handle_id.is_(None))
    .order_by(Request.deadline, Request.amount.desc(), Request.id)
)


def serve_amounts(
    transaction: Transaction, deployable: Deployable, device: Device, host: Host
) -> list[Request]:
    """Give each waiter its amount if that fits now. Return those for whom no reclaim will free enough."""
    if not (waiting := waiters(transaction, deployable.id)):
        return []
    handles = list(
        transaction.session.scalars(sa.select(Handle).where(Handle.deployable_id == deployable.id))
    )
    is_on_offer, allocator, left = why_unbindable(device) is None, AmountAllocator(deployable, handles), []
    for request in waiting:
        if not (is_on_offer and (handle := allocator.take(request))):
            left.append(request)
            continue
        if handle.id is None:
            transaction.insert(handle)
            handles.append(handle)
        transitions.take(transaction, request, LocatedHandle(handle, deployable, device, host))
    later = AmountAllocator(deployable, handles, once_reclaimed=True)
    is_anything_coming = any(one.state is HandleState.RECLAIMING for one in handles)
    return [request for request in left if not (is_anything_coming and later.take(request))]


def serve_waiters(transaction: Transaction, deployable: Deployable, device: Device, host: Host) -> None:
    if deployable.sizing:
        serve_amounts(transaction, deployable, device, host)
    elif waiting := waiters(transaction, deployable.id):
        free = transaction.handles(
            Handle.deployable_id == deployable.id,
            Handle.state == HandleState.FREE,
            Handle.is_usable & ~Handle.companion,
        )
        for request, located in zip(waiting, free, strict=False):
            if why_unbindable(located.device) is None:
                transitions.take(transaction, request, located)


def waiters(transaction: Transaction, deployable_id: DeployableId) -> Sequence[Request]:
    """Binds that wait for a handle to be reclaimed, oldest first."""
    return transaction.session.scalars(_WAITERS, {"deployable": deployable_id}).all()


def count_reclaiming(transaction: Transaction, deployable_id: DeployableId) -> int:
    query = sa.select(sa.func.count()).where(
        Handle.deployable_id == deployable_id,
        Handle.state == HandleState.RECLAIMING,
        Handle.is_usable & ~Handle.companion,
    )
    return transaction.session.execute(query).scalar_one()
