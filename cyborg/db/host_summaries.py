"""The fleet's capacity, read with like hosts together.

A conductor keeps a summary of each host. A host that has changed since is summed up as it is read.
"""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy.orm import Session

from cyborg.db import supply
from cyborg.db.models import Device, Host, HostSummary
from cyborg.objects.ids import HostId
from cyborg.objects.rules import capacity
from cyborg.objects.rules.availability import why_withdrawn
from cyborg.objects.rules.capacity import Amount, Aspect, Listing

CHANGED_HOSTS = sa.select(Device.host_id).where(Device.summed_generation.is_(None))


class LikeHosts(NamedTuple):
    # The fields of each Amount or Offer.
    entries: Sequence[Sequence[Any]]
    # Withdrawn by the conductor, which covers even what needs no agent.
    is_silent: bool
    is_alive: bool
    hosts: int
    example: HostId

    def cannot_serve(self, needs_agent: bool) -> bool:
        return self.is_silent or (needs_agent and not self.is_alive)


class LikeProviders(NamedTuple):
    kind: str
    # A host that has one.
    host_id: HostId
    providers: int


def parts_by_host(
    session: Session, host_ids: Collection[HostId], now: datetime, *, in_detail: bool = True
) -> dict[HostId, list[supply.Part]]:
    found = defaultdict(list)
    if host_ids:
        for part in supply.parts(session, [Device.host_id.in_(host_ids)], now, in_detail=in_detail):
            found[part.row.host_id].append(part)
    return found


def listings(parts: Sequence[supply.Part]) -> list[Listing]:
    """Of one host's deployables: those that requests can have."""
    members = supply.by_pool(parts)
    return [
        Listing(
            supply.provider_of(part._replace(is_silent=False), members.get(part.row.id, [])),
            part.row.resource_class,
            tuple(sorted(part.row.traits)),
            part.needs_agent,
        )
        for part in parts
        if part.row.pool_id is None and not part.row.owned_by_nova
    ]


def summary(parts: Sequence[supply.Part], aspect: Aspect) -> Sequence[Sequence[Any]]:
    if aspect is not Aspect.AMOUNTS:
        return capacity.offers(listings(parts), placed=aspect is Aspect.PLACED_OFFERS)
    amounts = Counter[tuple[str, str, bool, str, bool]]()
    for part in (one for one in parts if not one.row.is_pool):
        row, has, needs_agent = part.row, part.supply, part.needs_agent
        withdrawal = why_withdrawn(row, has, is_silent=False, is_in_pool=row.pool_id is not None)
        for state, amount in capacity.amounts_by_state(has, withdrawal).items():
            amounts[row.resource_class, row.model_name or row.ids, row.owned_by_nova, state, needs_agent] += (
                amount
            )
    return [Amount(*key, amount) for key, amount in sorted(amounts.items())]


def rows_of(host_id: HostId, parts: Sequence[supply.Part]) -> list[dict[str, object]]:
    contents = {aspect: json.dumps(summary(parts, aspect)) for aspect in Aspect}
    return [
        {"host_id": host_id, "aspect": aspect.value, "digest": capacity.digest(text), "content": text}
        for aspect, text in contents.items()
    ]


def census(
    session: Session, aspect: Aspect, now: datetime, host: str | None
) -> tuple[list[LikeHosts], Mapping[HostId, list[supply.Part]]]:
    """Of the fleet, or of the host that goes by that name. With the deployables that had to be read."""
    chosen = CHANGED_HOSTS if host is None else sa.select(Host.id).where(Host.goes_by(host))
    changed = set(session.scalars(chosen))
    read = parts_by_host(session, changed, now, in_detail=aspect is not Aspect.AMOUNTS)
    found = [
        LikeHosts(summary(parts, aspect), parts[0].row.silent, parts[0].row.is_alive, 1, host_id)
        for host_id, parts in read.items()
    ]
    return [*found, *(_stored(session, aspect, now, changed) if host is None else ())], read


def kinds_of_providers(
    session: Session, resource_class: str | None, now: datetime
) -> tuple[list[LikeProviders], Mapping[HostId, list[supply.Part]]]:
    """With the deployables of their hosts."""
    hosts, read = census(session, Aspect.OFFERS, now, None)
    counts, examples = Counter[tuple[str, bool]](), dict[tuple[str, bool], HostId]()
    for alike in hosts:
        for offer in map(capacity.Offer._make, alike.entries):
            if resource_class in (None, offer.resource_class):
                for kind in (*offer.open_kinds, *offer.closed_kinds):
                    key = kind, alike.cannot_serve(offer.needs_agent)
                    counts[key] += alike.hosts
                    examples.setdefault(key, alike.example)
    parts = parts_by_host(session, set(examples.values()) - read.keys(), now)
    parts.update(read)
    return [LikeProviders(key[0], examples[key], count) for key, count in counts.items()], parts


def _stored(session: Session, aspect: Aspect, now: datetime, but: Collection[HostId]) -> Iterable[LikeHosts]:
    is_aspect = HostSummary.aspect == aspect.value
    is_alive = sa.case((Host.is_alive(now), 1), else_=0).label("is_alive")
    # A retirement leaves the summary of a host that has no more devices.
    has_devices = sa.exists().where(Device.host_id == Host.id)
    hosts = sa.select(HostSummary.digest, Host.silent, is_alive, Host.id).join(
        Host, Host.id == HostSummary.host_id
    )
    digest, silent, alive, host_id = hosts.where(is_aspect, has_devices, Host.id.not_in(but)).subquery().c
    counts = sa.select(silent, alive, sa.func.count().label("hosts"), sa.func.min(host_id).label("example"))
    alike = counts.group_by(digest, silent, alive).subquery()
    query = sa.select(HostSummary.content, alike).join(alike, alike.c.example == HostSummary.host_id)
    for content, is_silent, is_up, count, example in session.connection().execute(query.where(is_aspect)):
        yield LikeHosts(json.loads(content), is_silent, bool(is_up), count, example)
