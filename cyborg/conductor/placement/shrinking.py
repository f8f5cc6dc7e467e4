"""Taking removed requests out of their consumers' allocations. The services write no other allocation."""

import logging
from collections.abc import Iterable
from datetime import timedelta

import sqlalchemy as sa

from cyborg.conductor.transaction import TransactionRunner
from cyborg.db.models import Handle, Request
from cyborg.objects import allocations
from cyborg.openstack.placement import Placement, Refused

LOG = logging.getLogger(__name__)
_BATCH = 20
_RETRY_AFTER = 2
# For this long a refusal is likely to be a lost race, or an inventory that is about to be published.
_LIKELY_TO_PASS = timedelta(seconds=30)


def shrink_due(transactions: TransactionRunner, placement: Placement) -> None:
    shrink(transactions, placement, list(transactions.lease(Request.shrink_due, _RETRY_AFTER, _BATCH)))


def shrink(transactions: TransactionRunner, placement: Placement, ids: Iterable[int]) -> None:
    if not (ids := list(ids)):
        return
    consumers = sa.select(Request.change_consumer).where(Request.id.in_(ids), Request.shrink_due.is_not(None))
    for (consumer,) in transactions.read(consumers.distinct()):
        try:
            _shrink_allocation(transactions, placement, consumer)
        except Refused as refusal:
            now = transactions.now()
            is_stuck = Request.shrink_due.is_not(None) & (Request.updated_at < now - _LIKELY_TO_PASS)
            stuck = sa.update(Request).where(Request.change_consumer == consumer, is_stuck)
            if transactions.write(stuck.values(shrink_due=now + 2 * _LIKELY_TO_PASS)):
                LOG.warning("The allocation of %s cannot be made smaller: %s", consumer, refusal.message)


def _shrink_allocation(transactions: TransactionRunner, placement: Placement, consumer: str) -> None:
    # An addition's requests are made before it is allocated, so reading in this order misses none.
    found = placement.consumer(consumer)
    query = sa.select(Request, Handle).outerjoin(Handle, Handle.id == Request.handle_id)
    with transactions.autocommit() as session:
        rows = session.execute(query.where(Request.of_consumer(consumer))).all()
    shares = {
        one: (str(one.provider_uuid or one.change_provider), one.resources(handle)) for one, handle in rows
    }
    gone = {one.id: shares.pop(one) for one, _ in rows if one.shrink_due}
    before = allocations.read(found)
    if (after := allocations.without(before, gone.values(), shares.values())) != before:
        placement.replace_allocation(consumer, allocations.replacement(found, after))
    transactions.write(sa.delete(Request).where(Request.id.in_(gone)))
