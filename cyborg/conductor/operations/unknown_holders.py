"""Holders that the database lacks, and that a host or Placement knows of. No work overrides one unasked."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

import sqlalchemy as sa
from sqlalchemy.orm import Session

from cyborg.conductor import takeover
from cyborg.conductor.operations import moved_cards, nova_owned
from cyborg.conductor.transaction import LocatedHandle, Transaction, TransactionRunner
from cyborg.db.models import Deployable, Device, Handle, Request
from cyborg.objects.errors import Unavailable, quoted
from cyborg.objects.holders import holder_name, how_to_discard
from cyborg.objects.ids import DeviceId
from cyborg.objects.states import HOLDING_STATES
from cyborg.openstack.placement import Gone, Placement

# The amount of each class, by provider and then by consumer.
AllocationsByProvider = Mapping[str, Mapping[str, Mapping[str, int]]]


def read_allocations(
    transactions: TransactionRunner, placement: Placement, device_uuid: str
) -> AllocationsByProvider:
    """On the device's providers, and on those that the card had on other hosts."""
    with transactions.autocommit() as session:
        if (device := session.scalar(sa.select(Device).where(Device.uuid == device_uuid))) is None:
            return {}
        former = moved_cards.former_records(session, device, transactions.now())
        found = _providers_of(session, [device.id, *(other.id for other, _ in former)])
        providers = [one.provider_uuid for one in found]
    allocations = {}
    try:
        for provider in providers:
            with suppress(Gone):
                allocations[provider] = placement.consumers_of(provider)
    except Unavailable as error:
        raise Unavailable(f"Placement must be asked who holds the device. {error.message}") from error
    return allocations


def _providers_of(session: Session, device_ids: Collection[DeviceId]) -> list[Deployable]:
    """An allocation on a pool does not say which card it is for, so it may be any."""
    query = sa.select(Deployable).where(Deployable.device_id.in_(device_ids), ~Deployable.is_pool)
    own = session.scalars(query).all()
    pool_ids = {one.pool_id for one in own} - {None}
    return [
        *own,
        *(session.scalars(sa.select(Deployable).where(Deployable.id.in_(pool_ids))) if pool_ids else ()),
    ]


def objection(
    transaction: Transaction,
    device: Device,
    covered: Sequence[LocatedHandle],
    allocations: AllocationsByProvider,
    named: Collection[str],
) -> str | None:
    """Why work on these handles may harm a holder that is not named. The caller holds the device's lock."""
    former = moved_cards.former_records(transaction.session, device, transaction.now)
    elsewhere = [other.id for other, _ in former]
    providers = {one.id: one for one in _providers_of(transaction.session, [device.id, *elsewhere])}
    is_offered = Deployable.offered_by(providers.keys())
    query = sa.select(Request, Deployable).join(Deployable, Deployable.id == Request.deployable_id)
    requests = transaction.session.execute(query.where(is_offered, Request.state.in_(HOLDING_STATES))).all()
    recorded = transaction.handles(is_offered, Handle.unknown_request.is_not(None))
    # What stands in the way, as a request and its consumer, and who says so.
    holders: dict[tuple[str | None, str | None], str] = {}
    accounted: Counter[tuple[int | None, str | None]] = Counter()
    for request, part in requests:
        accounted[part.pool_id or part.id, request.instance_uuid] += request.amount
        if request.device_id in elsewhere:
            holders[request.uuid, request.instance_uuid] = "The card's record on its former host"
    for handle, part, *_ in recorded:
        accounted[part.pool_id or part.id, handle.unknown_consumer] += handle.amount
    for handle in recorded_in_the_way(transaction, device, covered):
        holders[handle.unknown_request, handle.unknown_consumer] = "Its host's holder record"
    for deployable in providers.values():
        for consumer, amounts in allocations.get(deployable.provider_uuid, {}).items():
            if amounts.get(deployable.resource_class, 1) > accounted[deployable.id, consumer]:
                holders[None, consumer] = "Placement"
    for server in nova_owned.servers_from_before(transaction, device):
        holders[None, server] = "The card's record from when Nova owned it"
    for one in takeover.unplaced_holders(transaction.session, transaction.host_of(device), but=named):
        if one.may_hold(device.last_address, device.ids):
            source = f"If its host was called {quoted(one.host_name)}, Cyborg 17's record"
            holders[one.request_uuid, one.consumer_uuid] = source

    unnamed = {holder: source for holder, source in holders.items() if set(holder).isdisjoint(named)}
    return _in_words(unnamed) if unnamed else None


def recorded_in_the_way(
    transaction: Transaction, device: Device, covered: Sequence[LocatedHandle]
) -> list[Handle]:
    """Those of these handles, and of the card's on other hosts, that have a holder without a request."""
    former = moved_cards.former_records(transaction.session, device, transaction.now)
    elsewhere = transaction.handles(Device.id.in_([other.id for other, _ in former])) if former else []
    return [one.handle for one in (*covered, *elsewhere) if one.handle.unknown_request]


def _in_words(holders: Mapping[tuple[str | None, str | None], str]) -> str:
    sentences = (
        f"{source} says that {holder_name(request, consumer) if request else consumer} holds it."
        for (request, consumer), source in holders.items()
    )
    uuids = dict.fromkeys(str(consumer or request) for request, consumer in holders)
    return " ".join((*sentences, how_to_discard(uuids)))
