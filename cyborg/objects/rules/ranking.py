"""Which providers of a host can serve a profile, and which choice costs later requests least. No I/O."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from random import Random
from typing import NamedTuple

from cyborg.objects import profiles
from cyborg.objects.profiles import Affinity
from cyborg.objects.rules import topology
from cyborg.objects.rules.availability import Reason, Refusal, Wanted, best_image, why_unavailable
from cyborg.objects.rules.geometry import Place
from cyborg.objects.rules.matching import HasRoom, Need, matches
from cyborg.objects.rules.pools import Member, PoolSupply, choose_apart
from cyborg.objects.rules.supply import Supply

_CHOICES = 8
# Of the ways to share a profile's groups out among like cards, only the likeliest are worked out.
_MOST_TRIED = 64
# A sliced GPU that goes whole is lost to every size, so a card that is only sold whole goes first.
_COST_OF_ENDING_SLICES = 0.5


class Group(NamedTuple):
    resource_class: str
    wanted: Wanted
    affinity: Affinity | None = None


class _Unbound(NamedTuple):
    supply_before: Supply
    amounts: tuple[tuple[int, int | None], ...] = ()


@dataclass(frozen=True, slots=True)
class Provider:
    uuid: str
    # A pool's cards, or its own.
    members: tuple[Member, ...]
    is_pool: bool = False
    is_silent: bool = False
    # The id of its device, if that has other providers which exclude this one.
    rivalry: int | None = None
    # Of a sized class: what has been counted as given, but is not bound yet.
    unbound: "_Unbound | None" = None
    # What the consumer has already.
    near: tuple[topology.Neighbour, ...] = ()

    @property
    def is_sized(self) -> bool:
        return not self.is_pool and self.members[0].supply.is_sized

    def why_unavailable(self, wanted: Wanted) -> Refusal | None:
        if self.is_pool:
            return PoolSupply(self.members, is_silent=self.is_silent).why_unavailable(wanted)
        (own,) = self.members
        return why_unavailable(
            own.device, own.supply, wanted, loaded_uuid=own.loaded_uuid, is_silent=self.is_silent
        )


class Choice(NamedTuple):
    # By the group's index.
    providers: Mapping[int, str]
    # Only its order among other choices for the same profile means anything. The lowest is the best.
    cost: float


class Ranking(NamedTuple):
    # The ways to serve the profile now, the best first.
    choices: Sequence[Choice]
    # After the first of those: the best for a second consumer, for a third, and so on.
    following: Sequence[Choice]
    # Why there is no choice.
    refusal: Refusal | None


_Host = Mapping[str, Provider]


class _Outcome(NamedTuple):
    cost: float
    # The providers that it changes.
    changed: _Host


def rank(
    host: _Host,
    groups: Mapping[int, Group],
    candidates: Mapping[int, Sequence[str]],
    *,
    count: int = 1,
    isolate: bool = False,
    luck: Random,
) -> Ranking:
    """`candidates` has each group's providers. `luck` keeps racing callers from wanting the same one."""
    planner = _Planner(groups, candidates, isolate, luck)
    first, refusal = planner.best(host, _CHOICES)
    found, following = first, list[Choice]()
    while found and len(following) + 1 < count:
        host = _after(host, found[0][1].changed)
        found, _ = planner.best(host, 1)
        following += [choice for choice, _ in found[:1]]
    return Ranking([choice for choice, _ in first], following, None if first else refusal)


def after_pending(host: _Host, pending: Iterable[tuple[str, Group]]) -> _Host:
    """Once others, who have chosen these providers but not bound yet, have what fits."""
    for uuid, group in pending:
        if (provider := host[uuid]).why_unavailable(group.wanted):
            continue
        if provider.is_sized and provider.unbound is None:
            provider = replace(provider, unbound=_Unbound(provider.members[0].supply))
        if isinstance(outcome := _serve_together([(provider, [group])]), _Outcome):
            host = _after(host, outcome.changed)
    return host


@dataclass(frozen=True, slots=True)
class _Planner:
    groups: Mapping[int, Group]
    candidates: Mapping[int, Sequence[str]]
    isolate: bool
    luck: Random

    def best(self, host: _Host, most: int) -> tuple[list[tuple[Choice, _Outcome]], Refusal]:
        refusal = Refusal(Reason.FULL, "they would need the same devices")
        needs, of_kind = {}, dict[object, Need]()
        for index, group in self.groups.items():
            kind = (group._replace(wanted=group.wanted._replace(images=())), group.wanted.image_uuids)
            if (key := (kind, tuple(self.candidates[index]))) not in of_kind:
                if isinstance(providers := self._able(host, index), Refusal):
                    return [], providers
                of_kind[key] = Need(group.resource_class, group.wanted.amount, providers, index)
            needs[index] = of_kind[key]
        found: list[tuple[Choice, _Outcome]] = []
        ways = matches(needs, self._may_share(host), partial(self._can_share, host))
        for providers_by_group in islice(ways, _MOST_TRIED):
            if isinstance(outcome := self._serve(host, providers_by_group), Refusal):
                refusal = outcome
                continue
            found.append((Choice(providers_by_group, round(outcome.cost, 6)), outcome))
            if len(found) == _CHOICES:
                break
        return sorted(found, key=lambda one: one[0].cost)[:most], refusal

    def _able(self, host: _Host, index: int) -> tuple[str, ...] | Refusal:
        """The providers that could serve that group alone, the best first."""
        costs, refusals = {}, []
        for uuid in self.candidates[index]:
            outcome = host[uuid].why_unavailable(self.groups[index].wanted) or _alone(
                host[uuid], self.groups[index]
            )
            if isinstance(outcome, Refusal):
                refusals.append(outcome)
            else:
                costs[uuid] = (round(outcome, 6), self.luck.random())
        nothing = Refusal(Reason.FULL, f"no provider was named for group {index}")
        # The reason that comes last is that of the provider which came nearest.
        nearest = max(refusals, key=lambda one: list(Reason).index(one.reason), default=nothing)
        return tuple(sorted(costs, key=costs.__getitem__)) or nearest

    def _may_share(self, host: _Host) -> HasRoom:
        def has_room(uuid: str, resource_class: str, amount: int) -> bool:
            return not self.isolate and amount <= sum(one.supply.free for one in host[uuid].members)

        return has_room

    def _can_share(self, host: _Host, uuid: str, needs: Sequence[Need]) -> bool:
        """Free memory does not say which slices fit, and a card runs one image."""
        provider, groups = host[uuid], [self.groups[one.kind] for one in needs]
        if provider.is_sized:
            return not isinstance(_take_amounts(provider, groups), Refusal)
        if provider.is_pool:
            pool, units = PoolSupply(provider.members, is_silent=provider.is_silent), Counter[object]()
            for wanted in (group.wanted for group in groups if group.wanted.images):
                pool = pool.able_to_give(wanted)
                units[wanted.image_uuids] += pool.units_for(wanted)
            return len(units) < 2 or choose_apart([(pool, one) for one in units.values()]) is not None
        (own,) = provider.members
        images = (best_image(own.device, group.wanted.images, own.loaded_uuid) for group in groups)
        return len({one.uuid for one in images if one}) < 2

    def _serve(self, host: _Host, providers: Mapping[int, str]) -> _Outcome | Refusal:
        by_provider: defaultdict[str, list[Group]] = defaultdict(list)
        for index, uuid in sorted(providers.items()):
            by_provider[uuid].append(self.groups[index])
        rivalries = Counter(host[uuid].rivalry for uuid in by_provider)
        if any(count > 1 for rivalry, count in rivalries.items() if rivalry is not None):
            return Refusal(Reason.FULL, "a card cannot be had both whole and in slices")
        return _serve_together([(host[uuid], groups) for uuid, groups in by_provider.items()])


def _alone(provider: Provider, group: Group) -> float | Refusal:
    """A host has one pool of a kind, as a rule, so there is no need to work out which is the best."""
    cards = provider.members if provider.near else ()
    apart = min((topology.remoteness(provider.near, [one.candidate(1, 1)]) for one in cards), default=0)
    if not provider.is_sized:
        return apart + _COST_OF_ENDING_SLICES * (provider.rivalry is not None)
    outcome = _take_amounts(provider, [group])
    return outcome if isinstance(outcome, Refusal) else apart + outcome.cost


def _serve_together(asked: Sequence[tuple[Provider, Sequence[Group]]]) -> _Outcome | Refusal:
    """As the bind would."""
    cost, changed, placed = 0.0, dict[str, Provider](), []
    for provider, groups in asked:
        pool = PoolSupply(provider.members, is_silent=provider.is_silent)
        affinity = topology.strictest(group.affinity for group in groups)
        if provider.is_sized:
            if isinstance(outcome := _take_amounts(provider, groups), Refusal):
                return outcome
            cost, changed = cost + outcome.cost, changed | dict(outcome.changed)
            ask = topology.fixed(provider.members[0].candidate(len(groups), len(groups)), affinity)
        else:
            for group in groups:
                pool = pool.able_to_give(group.wanted)
            units = sum(pool.units_for(group.wanted) for group in groups)
            if refusal := pool.why_no_room(units):
                return refusal
            ask = pool.ask(units, affinity)
        if provider.members[0].device.pcie_path is None and affinity:
            return Refusal(Reason.TOO_FAR, "a device has no known place on the PCI bus")
        placed.append((pool, provider, ask._replace(near=provider.near)))
    if sum(pool.is_linked for pool, *_ in placed) > 1:
        return Refusal(Reason.WRONG_AMOUNT, "a consumer gets only one linked set of a fabric")
    return _choose_cards(sorted(placed, key=lambda one: one[0].precedence), _Outcome(cost, changed))


def _choose_cards(
    placed: Sequence[tuple[PoolSupply, Provider, topology.Ask]], so_far: _Outcome
) -> _Outcome | Refusal:
    on_the_bus = [ask for _, provider, ask in placed if provider.members[0].device.pcie_path is not None]
    if (picks := topology.choose(on_the_bus) if on_the_bus else []) is None:
        affinity = topology.strictest(ask.affinity for ask in on_the_bus)
        return Refusal(
            Reason.TOO_FAR, f"what is free is too far apart for {profiles.AFFINITY_KEY}={affinity}"
        )
    cost, changed = so_far.cost + (topology.distance(on_the_bus, picks) if picks else 0), dict(so_far.changed)
    cost += _remoteness(on_the_bus, picks)
    taken = sum(picks, Counter[int]())
    for pool, provider, ask in (one for one in placed if not one[1].is_sized):
        units = taken if any(ask is one for one in on_the_bus) else Counter({ask.cards[0].key: ask.units})
        changed[provider.uuid] = after = replace(provider, members=tuple(_members_after(provider, units)))
        if provider.is_pool:
            cost += pool.cost_of_becoming(PoolSupply(after.members, is_silent=False))
        cost += _COST_OF_ENDING_SLICES * (provider.rivalry is not None)
    return _Outcome(cost, changed)


def _remoteness(asks: Sequence[topology.Ask], picks: topology.Picks) -> float:
    """Like cards of several providers count together, so that they do not all go beside one neighbour."""
    units = defaultdict[tuple[topology.Neighbour, ...], list[topology.Candidate]](list)
    for ask, own in zip(asks, picks, strict=True):
        if ask.near:
            units[ask.near] += [card for card in ask.cards for _ in range(own[card.key])]
    return sum(topology.remoteness(near, cards) for near, cards in units.items())


def _members_after(provider: Provider, units: Counter[int]) -> Iterator[Member]:
    # Only a linked card has one holder at a time.
    is_linked = any(one.device.linked_sets is not None for one in provider.members)
    holder = f"planned for {sorted(+units)}" if is_linked else None
    for one in provider.members:
        taken = units[one.key]
        yield replace(one, supply=one.supply.after_taking_units(taken), holder=holder) if taken else one


def _take_amounts(provider: Provider, groups: Sequence[Group]) -> _Outcome | Refusal:
    (own,) = provider.members
    supply = own.supply
    for wanted in sorted((group.wanted for group in groups), key=lambda one: -one.amount):
        if (after := supply.after_giving(wanted.amount, wanted.compute)) is None:
            return Refusal(Reason.FULL, "the slices do not fit on one GPU together")
        supply = after
    if unbound := provider.unbound:
        asked = ((group.wanted.amount, group.wanted.compute) for group in groups)
        unbound = unbound._replace(amounts=(*unbound.amounts, *asked))
        if supply.sizes and not _fit_in_any_order(unbound):
            return Refusal(Reason.FULL, "it might take the place of a slice that is about to be bound")
    changed = replace(provider, members=(replace(own, supply=supply),), unbound=unbound)
    return _Outcome(own.supply.cost_of_becoming(supply), {provider.uuid: changed})


def _fit_in_any_order(unbound: _Unbound) -> bool:
    """Each bind takes the place that is best for itself, so one order can fit where another does not."""
    supplies = {(frozenset[Place](), frozenset(Counter(unbound.amounts).items())): unbound.supply_before}
    for _ in unbound.amounts:
        later = {}
        for (taken, left), supply in supplies.items():
            for shape, _count in left:
                place, after = supply.place_for(*shape), supply.after_giving(*shape)
                if place is None or after is None:
                    return False
                later[taken | {place}, frozenset((Counter(dict(left)) - Counter([shape])).items())] = after
        if len(supplies := later) > _MOST_TRIED:
            return False
    return True


def _after(host: _Host, changed: _Host) -> _Host:
    rivalries = {one.rivalry for one in changed.values()} - {None}

    def shut_out(provider: Provider) -> Provider:
        return replace(
            provider, members=tuple(replace(one, supply=one.supply.shut_out()) for one in provider.members)
        )

    return {
        uuid: changed.get(uuid) or (shut_out(one) if one.rivalry in rivalries else one)
        for uuid, one in host.items()
    }
