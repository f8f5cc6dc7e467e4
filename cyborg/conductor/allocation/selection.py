"""Binding all of one consumer's requests, with the cards that suit each other best."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import sqlalchemy as sa

from cyborg.conductor.allocation.binding import Binds
from cyborg.conductor.transaction import Transaction
from cyborg.db import supply
from cyborg.db.models import Device, Request
from cyborg.objects.errors import Invalid, ProviderUnavailable
from cyborg.objects.ids import HostId
from cyborg.objects.names import new_uuid
from cyborg.objects.rules import topology
from cyborg.objects.states import HOLDING_STATES, HandleState


def bind(transaction: Transaction, consumer: str, providers: Sequence[Binds], *, has_others: bool) -> None:
    held = supply.held_places(transaction.session, consumer) if has_others else supply.HeldPlaces()
    by_host: defaultdict[HostId, list[Binds]] = defaultdict(list)
    for provider in providers:
        by_host[provider.host.id].append(provider)
    for on_host in by_host.values():
        _bind_on_host(transaction, consumer, on_host, held)


def _bind_on_host(
    transaction: Transaction, consumer: str, providers: Sequence[Binds], held: supply.HeldPlaces
) -> None:
    supplies = {provider: cards for provider in providers if (cards := provider.survey())}
    linked = [provider for provider, cards in supplies.items() if cards.is_linked]
    _check_one_set(transaction, consumer, linked)
    placed = sorted(supplies, key=lambda one: (supplies[one].precedence, min(r.id for r in one.requests)))
    picks = dict(zip(placed, _choose(placed, held), strict=True)) if placed else {}
    for provider in linked:
        uuid, addresses = new_uuid(), provider.linked_addresses(picks[provider])
        for request in provider.requests:
            request.set_uuid, request.set_addresses = uuid, addresses
    for provider in providers:
        provider.bind_picks(picks.get(provider) or Counter())


def _choose(providers: Sequence[Binds], held: supply.HeldPlaces) -> topology.Picks:
    """A bind waits for a clean only if nothing else fits."""
    for freed in ((), (HandleState.RECLAIMING,)):
        asks = [
            one.ask(*freed)._replace(near=held.beside(one.host.id, one.resource_class)) for one in providers
        ]
        if picks := topology.choose(asks):
            return picks
    affinity = topology.strictest(provider.affinity for provider in providers)
    raise ProviderUnavailable(
        f"What is free of {' and '.join(provider.name for provider in providers)} is too far apart for "
        f"accel:affinity={affinity}."
    )


def _check_one_set(transaction: Transaction, consumer: str, linked: Sequence[Binds]) -> None:
    """Two sets in one guest would have no links between them, and nothing says that its driver copes."""
    if not linked:
        return
    held = sa.select(Request.id).join(Device, Device.id == Request.device_id)
    held = held.where(Request.instance_uuid == consumer, Request.state.in_(HOLDING_STATES))
    held = held.where(Request.set_uuid.is_not(None), Device.host_id == linked[0].host.id)
    if len(linked) > 1 or transaction.session.scalar(held.limit(1)):
        raise Invalid(
            f"The cards of {linked[-1].name} are on a fabric, of which a consumer gets one linked set. Ask "
            "one pool for all of them, in one bind."
        )
