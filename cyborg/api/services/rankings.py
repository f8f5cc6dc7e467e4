"""Ranking hosts and their providers for a profile."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial
from random import Random
from typing import NamedTuple

import sqlalchemy as sa

from cyborg.db import supply
from cyborg.db.models import Deployable, Request
from cyborg.db.queries import Queries
from cyborg.db.tenancy import visible_to
from cyborg.objects import profiles
from cyborg.objects.bitstreams import Bitstream
from cyborg.objects.commands import Caller
from cyborg.objects.errors import Invalid, NotFound, quoted
from cyborg.objects.rules import ranking
from cyborg.objects.rules.availability import Wanted
from cyborg.objects.rules.ranking import Group, Ranking

# Each group of each consumer is planned for on each host, so a large batch gets fewer consumers on each.
_MOST_PLANS = 2000
_NOTHING_HELD = supply.HeldPlaces()


class RankedHost(NamedTuple):
    root_uuid: str
    hostname: str
    ranking: Ranking
    # It has choices only if a pending consumer does not come.
    is_contested: bool
    # More consumers may fit than were planned for.
    is_cut_short: bool


class Pending(NamedTuple):
    """A group that a scheduler has placed, and that may not be bound yet."""

    consumer_uuid: str | None
    provider_uuid: str
    resources: Mapping[str, int]
    # Nova deletes an evacuated server's old requests only just before it binds the new ones.
    is_moving: bool


def settled(queries: Queries, caller: Caller, pending: Sequence[Pending]) -> set[str]:
    """Those of the consumers whose binds have come. Only a scheduler may learn this of other projects."""
    if not (consumers := {one.consumer_uuid for one in pending if one.consumer_uuid}):
        return set()
    query = sa.select(Request.instance_uuid, Request.provider_uuid).where(
        Request.instance_uuid.in_(consumers), sa.true() if caller.has_service_role else visible_to(caller)
    )
    providers = defaultdict(set)
    with queries.session() as session:
        for consumer_uuid, provider_uuid in session.execute(query):
            providers[consumer_uuid].add(provider_uuid)
    return {
        one.consumer_uuid
        for one in pending
        if one.consumer_uuid
        and (bound := providers.get(one.consumer_uuid))
        and (one.provider_uuid in bound or not one.is_moving)
    }


def held_by(queries: Queries, caller: Caller, consumer_uuid: str | None) -> supply.HeldPlaces:
    if consumer_uuid is None:
        return supply.HeldPlaces()
    with queries.session() as session:
        return supply.held_places(session, consumer_uuid, visible_to(caller))


def groups_of(
    queries: Queries, profile_name: str | None, more: Sequence[profiles.Group]
) -> list[profiles.Group]:
    rows = queries.profiles({"name": profile_name}) if profile_name is not None else []
    if profile_name is not None and not rows:
        raise NotFound(f"There is no device profile named {quoted(profile_name)}.")
    groups = [*(group for row in rows for group in row.groups), *more]
    if not groups:
        raise Invalid("Give 'device_profile_name' or 'groups'.")
    profiles.check_usable(groups)
    return groups


def asking(
    groups: Sequence[profiles.Group], look_up: Callable[[str, str], Sequence[Bitstream]] | None
) -> dict[int, Group]:
    """Those that ask for resources, by their indexes."""
    found = {}
    for index, group in enumerate(groups):
        if len(resources := profiles.resources(group)) > 1:
            raise Invalid(f"Group {index} has several classes, and no provider has more than one.")
        for name, amount in resources.items():
            images = look_up(*image) if look_up and (image := profiles.image(group)) else ()
            wanted = Wanted(amount, images, profiles.asks_for_pairs(group), profiles.compute(group))
            found[index] = Group(name, wanted, profiles.affinity(group))
    return found


def rank_hosts(
    queries: Queries,
    groups: Mapping[int, Group],
    candidates: Mapping[str, Sequence[int]],
    now: datetime,
    *,
    count: int,
    isolate: bool,
    pending: Sequence[Pending] = (),
    held: supply.HeldPlaces = _NOTHING_HELD,
) -> list[RankedHost]:
    """A provider that is not ours, or has another class than its group, is left out."""
    with queries.session() as session:
        named = sa.select(Deployable.id).where(
            Deployable.provider_uuid.in_({*candidates, *(one.provider_uuid for one in pending)}),
            Deployable.pool_id.is_(None),
        )
        ids = session.scalars(named).all()
        parts = supply.parts(session, [Deployable.offered_by(ids)], now, in_detail=True)
    members, by_host = supply.by_pool(parts), defaultdict(list)
    for part in parts:
        if part.row.pool_id is None and part.row.root_provider_uuid:
            by_host[part.row.root_provider_uuid, part.row.hostname].append(part)
    each, luck, ranked = min(count, max(_MOST_PLANS // max(len(by_host) * len(groups), 1), 2)), Random(), []
    for (root_uuid, hostname), own in by_host.items():
        if not any(one.row.provider_uuid in candidates for one in own):
            continue
        providers = {
            one.row.provider_uuid: supply.provider_of(one, members.get(one.row.id, [])) for one in own
        }
        for row in (one.row for one in own if held.rows):
            near = held.beside(row.host_id, row.resource_class)
            providers[row.provider_uuid] = replace(providers[row.provider_uuid], near=near)
        offered = {
            index: [
                one.row.provider_uuid
                for one in own
                if index in candidates.get(one.row.provider_uuid, ())
                and one.row.resource_class == group.resource_class
            ]
            for index, group in groups.items()
        }
        rank = partial(
            ranking.rank, groups=groups, candidates=offered, count=each, isolate=isolate, luck=luck
        )
        coming = _pending_groups(pending, own)
        found, is_contested = rank(ranking.after_pending(providers, coming)), False
        # A pending consumer may never come, so it makes no refusal.
        if coming and not found.choices:
            found = rank(providers)
            is_contested = bool(found.choices)
        is_cut_short = len(found.following) + 1 == each < count
        ranked.append(RankedHost(root_uuid, hostname, found, is_contested, is_cut_short))
    luck.shuffle(ranked)
    return sorted(ranked, key=_best_first)


def _best_first(host: RankedHost) -> tuple[bool, bool, float]:
    costs = [one.cost for one in host.ranking.choices]
    return not costs, host.is_contested, min(costs, default=0)


def _pending_groups(pending: Sequence[Pending], parts: Sequence[supply.Part]) -> list[tuple[str, Group]]:
    classes = {one.row.provider_uuid: one.row.resource_class for one in parts}
    return [
        (one.provider_uuid, Group(name, Wanted(one.resources[name])))
        for one in pending
        if (name := classes.get(one.provider_uuid, "")) and name in one.resources
    ]
