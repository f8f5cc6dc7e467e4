"""Removing the providers of what was retired, however long Placement is away."""

from dataclasses import replace
from functools import partial

import sqlalchemy as sa

from cyborg.conductor import publishing
from cyborg.conductor.transaction import Transaction, TransactionRunner
from cyborg.db.models import Deployable, Host, RetiredProvider
from cyborg.objects import names
from cyborg.objects.errors import Unavailable
from cyborg.openstack.placement import Gone, Placement, Refused

_BATCH = 20
_RETRY = 15
# A publisher that was at work during the retirement may make the provider again.
_SECOND_LOOK = 300


def remove_retired(transactions: TransactionRunner, placement: Placement) -> bool:
    """Return whether there was anything to do."""
    was_busy = False
    for row_id in transactions.lease(RetiredProvider.due, _RETRY, _BATCH):
        was_busy = True
        with transactions.autocommit() as session:
            retired = session.get(RetiredProvider, row_id)
        if retired is None:
            continue
        failure = None
        try:
            if _is_ours(transactions, placement, retired):
                _remove(placement, retired.uuid)
        except Gone:
            pass
        except (Refused, Unavailable) as error:
            failure = error
        transactions.run(partial(_record, seen=retired, failure=failure.message if failure else None))
        if isinstance(failure, Unavailable):
            raise failure
    return was_busy


def _is_ours(transactions: TransactionRunner, placement: Placement, retired: RetiredProvider) -> bool:
    if not retired.is_root:
        return names.NOVA_TRAIT not in placement.traits(retired.uuid)[0]
    tree = {one.uuid for one in placement.providers(in_tree=retired.uuid)}
    with transactions.autocommit() as session:
        ours = session.scalars(sa.select(RetiredProvider.uuid).where(RetiredProvider.uuid.in_(tree))).all()
        has_agent = session.scalar(sa.select(Host.id).where(Host.hostname == retired.name).limit(1))
    return not (has_agent or tree.difference(ours) or placement.inventories(retired.uuid))


def _remove(placement: Placement, uuid: str) -> None:
    if not (consumers := placement.consumers_of(uuid)):
        placement.delete_provider(uuid)
        return
    # It cannot go yet, but must take no more.
    generation, inventories = placement.provider(uuid).generation, placement.inventories(uuid)
    reserved = {name: replace(one, reserved=one.total) for name, one in inventories.items()}
    if reserved != inventories:
        placement.set_inventories(uuid, generation, reserved)
    raise Refused(f"The consumer {min(consumers)} has an allocation on it, which is not Cyborg's to delete.")


def _record(transaction: Transaction, seen: RetiredProvider, failure: str | None) -> None:
    session = transaction.session
    if retired := session.scalars(
        sa.select(RetiredProvider).where(RetiredProvider.uuid == seen.uuid)
    ).first():
        if failure is None and retired.is_done:
            session.delete(retired)
        elif failure is None:
            retired.is_done, retired.error, retired.due = True, None, transaction.after(_SECOND_LOOK)
        else:
            retired.error = failure
    # The card has come back meanwhile, so it is the new deployable's provider that was removed.
    elif device_id := session.scalar(
        sa.select(Deployable.device_id).where(Deployable.provider_uuid == seen.uuid)
    ):
        transaction.lock([device_id])
        publishing.republish_devices(transaction, [device_id])
