"""Choosing the devices of one consumer from the pools of one host. No I/O, and no vendors.

A host is a tree: its NUMA nodes, their PCIe roots, the bridges below those, and the devices. One pool leads,
as the GPUs do, and the others follow it. What a choice costs is a sum over the branches of that tree, so the
best one is found branch by branch, without trying every combination.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import product
from math import prod
from operator import add, le
from typing import NamedTuple

from cyborg.objects.profiles import Affinity

# The followers that would make the search larger than this are chosen afterwards, one by one.
_MOST_STATES = 300
# A cost is a number with a field of this many bits for each criterion, and the weightiest on top.
_FIELD = 32
_CACHED_CHOICES = 2048
_COST_OF_A_NEW_BRANCH = 0.1


# Below a NUMA node comes a root, and then a root port, which all that is behind one switch shares.
_DEPTH_OF = {Affinity.NUMA: 1, Affinity.SWITCH: 3}


class Candidate(NamedTuple):
    """A card. Its key tells it from all others of the host."""

    key: int
    numa_node: int | None
    pcie_path: Sequence[str]
    free: int
    total: int


class Neighbour(NamedTuple):
    """A device that the consumer has already."""

    # Its NUMA node, its PCIe root, and the bridges above it.
    route: tuple[object, ...]
    # Whether it has the class that is asked for.
    is_alike: bool


class Ask(NamedTuple):
    """So many units from these cards."""

    units: int
    cards: Sequence[Candidate]
    # On a fabric: the keys of each set of cards that can be had, be it free or not.
    sets: Sequence[frozenset[int]] | None = None
    affinity: Affinity | None = None
    near: tuple[Neighbour, ...] = ()


# For each ask: how many units each card gives, by its key.
Picks = list[Counter[int]]
# By the number of units that each ask gets in a branch: the least cost, and the ask and key of each unit.
_Options = dict[tuple[int, ...], tuple[int, tuple[tuple[int, int], ...]]]


def strictest(affinities: Iterable[Affinity | None]) -> Affinity | None:
    given = set(affinities)
    return next((one for one in Affinity if one in given), None)


def fixed(card: Candidate, affinity: Affinity | None) -> Ask:
    """All of a card that is chosen already, so that others are chosen to be near it."""
    return Ask(card.free, [card], None, affinity)


def distance(asks: Sequence[Ask], picks: Picks) -> float:
    """To compare hosts by: the shares of the followers that are on another node, and on another switch.

    Each node that the leaders span beyond their first counts as one.
    """
    total = 0.0
    for depth in _DEPTH_OF.values():
        shares = [Counter[tuple[object, ...]]() for _ in asks]
        for ask, own, share in zip(asks, picks, shares, strict=True):
            for card in (one for one in ask.cards if own[one.key]):
                share[_route(card, depth)] += own[card.key] * prod(other.units for other in asks) // ask.units
        total += sum((shares[0] - one).total() / one.total() for one in shares[1:])
        total += len(shares[0]) - 1 if depth == _DEPTH_OF[Affinity.NUMA] else 0
    return total


def remoteness(near: Sequence[Neighbour], cards: Sequence[Candidate]) -> float:
    """To compare choices by: how far these units, one for each item, are from what the consumer has."""
    if not (near and cards):
        return 0
    total, routes = 0.0, [(one.numa_node, *one.pcie_path) for one in cards]
    for depth in range(1, max(map(len, routes)) + 1):
        units = Counter[tuple[object, ...]](route[:depth] for route in routes)
        for branch in {*units, *(one.route[:depth] for one in near)}:
            beside = _Beside.of(near, branch)
            total += beside.imbalance(units[branch], len(cards)) / max(
                beside.others * (beside.alike + len(cards)), 1
            )
            total += _COST_OF_A_NEW_BRANCH * beside.is_empty
    # Hosts have trees of any height, and a card that hangs lower is no further away for that.
    return total / max(map(len, routes))


def choose(asks: Sequence[Ask]) -> Picks | None:
    """The first ask leads. None if they do not fit, or not as near as their affinities require.

    In this order: a set is valid on its fabric; each follower is as near its leader as it can be; each kind
    is shared out among the other kinds that the consumer has already; the whole, with those, spans the fewest
    nodes, roots and switches; the largest sets stay free.
    """
    keys = [card.key for ask in asks for card in ask.cards]
    picks = _choose(tuple(_renumbered(ask, {key: number for number, key in enumerate(keys)}) for ask in asks))
    return picks and [Counter({keys[number]: units for number, units in own.items()}) for own in picks]


def _renumbered(ask: Ask, numbers: Mapping[int, int]) -> Ask:
    """So that like hosts in like states ask the same, and are answered from the cache."""
    cards = tuple(card._replace(key=numbers[card.key], pcie_path=tuple(card.pcie_path)) for card in ask.cards)
    sets = None if ask.sets is None else tuple(frozenset(numbers[key] for key in one) for one in ask.sets)
    return ask._replace(cards=cards, sets=sets)


@lru_cache(maxsize=_CACHED_CHOICES)
def _choose(asks: tuple[Ask, ...]) -> Picks | None:
    ranked = (found for sets in product(*map(_open_sets, asks)) if (found := _with_sets(asks, sets)))
    best = min(ranked, key=lambda found: found[0], default=None)
    return best[1] if best else None


def _open_sets(ask: Ask) -> Sequence[frozenset[int] | None]:
    return [None] if ask.sets is None else [one for one in _free_sets(ask) if len(one) == ask.units]


def _free_sets(ask: Ask) -> Iterator[frozenset[int]]:
    free = {card.key for card in ask.cards if card.free}
    return (one for one in ask.sets or () if one <= free)


def _with_sets(
    asks: Sequence[Ask], sets: Sequence[frozenset[int] | None]
) -> tuple[tuple[object, ...], Picks] | None:
    """The best choice that has these sets, behind what it is ranked by."""
    limits = [None if one is None else Counter(one) for one in sets]
    together = _chosen_together(asks, limits)
    picks: dict[int, Counter[int]] = {}
    spread = fragmentation = 0
    for batch in (together, *([0, index] for index in range(len(asks)) if index not in together)):
        search = _Search([asks[index] for index in batch], [picks.get(i) or limits[i] for i in batch])
        if (found := search.run()) is None:
            return None
        picks |= zip(batch, found.picks, strict=True)
        spread, fragmentation = spread + found.spread, fragmentation + found.fragmentation
    if not _is_compact_enough(asks, picks[0]):
        return None
    lost = [
        len(one) for ask, own in zip(asks, sets, strict=True) for one in _free_sets(ask) if own and own & one
    ]
    return (spread, sorted(lost, reverse=True), fragmentation), [picks[index] for index in range(len(asks))]


def _chosen_together(asks: Sequence[Ask], limits: Sequence[Counter[int] | None]) -> list[int]:
    def states(index: int) -> int:
        ask = asks[index]
        spare = sum(card.free for card in ask.cards) - ask.units
        return 1 if limits[index] else max(min(ask.units, spare), 0) + 1

    together = [0]
    for index in sorted(range(1, len(asks)), key=lambda index: asks[index].affinity is None):
        if prod(map(states, [*together, index])) <= _MOST_STATES:
            together.append(index)
    return together


def _is_compact_enough(asks: Sequence[Ask], picks: Counter[int]) -> bool:
    """Alone, the leaders share one switch or node. With followers, as few as they would on an empty host."""
    leader = asks[0]
    if leader.affinity is None:
        return True
    branch = {card.key: _route(card, _DEPTH_OF[leader.affinity]) for card in leader.cards}
    span = len({branch[key] for key in picks})
    if len(asks) == 1:
        return span == 1
    if leader.sets is not None:
        return all(
            span <= len({branch[key] for key in one}) for one in leader.sets if len(one) == leader.units
        )
    totals = Counter[tuple[object, ...]]()
    for card in leader.cards:
        totals[branch[card.key]] += card.total
    return sum(total for _, total in totals.most_common(span - 1)) < leader.units


def _route(card: Candidate, depth: int) -> tuple[object, ...]:
    """The branches above it. A card that hangs higher has those below it to itself."""
    return (card.numa_node, *card.pcie_path, *[card.key] * depth)[:depth]


class _Leaf(NamedTuple):
    ask: int
    card: Candidate
    route: tuple[object, ...]
    most: int


class _Beside(NamedTuple):
    """How many of the consumer's devices are in one branch, and on the whole host."""

    alike_here: int
    others_here: int
    alike: int
    others: int

    @classmethod
    def of(cls, near: Sequence[Neighbour], branch: tuple[object, ...]) -> "_Beside":
        here = [one.is_alike for one in near if one.route[: len(branch)] == branch]
        alike = sum(one.is_alike for one in near)
        return cls(sum(here), len(here) - sum(here), alike, len(near) - alike)

    @property
    def is_empty(self) -> bool:
        return not (self.alike_here or self.others_here)

    def imbalance(self, units_here: int, units: int) -> int:
        """Zero if the branch then has the same share of this kind as it has of the others."""
        return abs(self.others_here * (self.alike + units) - (self.alike_here + units_here) * self.others)


class _Found(NamedTuple):
    picks: Picks
    spread: int
    fragmentation: int


class _Search:
    def __init__(self, asks: Sequence[Ask], limits: Sequence[Counter[int] | None]) -> None:
        """An ask that has limits takes no more of each card than they say."""
        self._wanted = tuple(ask.units for ask in asks)
        self._leaders_affinity = asks[0].affinity
        self._near = {index: ask.near for index, ask in enumerate(asks) if ask.near}
        self._affinities = [strictest((ask.affinity, asks[0].affinity)) for ask in asks]
        self._height = max([1, *(len(card.pcie_path) for ask in asks for card in ask.cards)]) + 2
        self._leaves = [
            _Leaf(index, card, _route(card, self._height), card.free if limit is None else limit[card.key])
            for index, (ask, limit) in enumerate(zip(asks, limits, strict=True))
            for card in ask.cards
            if card.free
        ]
        self._spare = [-units for units in self._wanted]
        for leaf in self._leaves:
            self._spare[leaf.ask] += leaf.most

    def run(self) -> _Found | None:
        if (best := self._best_of(self._leaves, 0).get(self._wanted)) is None:
            return None
        cost, units = best
        picks = [Counter(key for ask, key in units if ask == index) for index in range(len(self._wanted))]
        return _Found(picks, *divmod(cost, 1 << 2 * self._height * _FIELD))

    def _best_of(self, leaves: Sequence[_Leaf], depth: int) -> _Options:
        branches = defaultdict(list)
        for leaf in leaves:
            branches[leaf.route[depth] if depth < self._height else leaf.ask].append(leaf)
        options: _Options = {(0,) * len(self._wanted): (0, ())}
        # What the other branches cannot give must come from those that have been looked at.
        least = [-spare for spare in self._spare]
        for branch in branches.values():
            for leaf in branch:
                least[leaf.ask] += leaf.most
            below = self._best_of(branch, depth + 1) if depth < self._height else self._of_card(branch[0])
            options = self._combined(options, below, least)
        return dict(self._priced(options, leaves, depth)) if depth else options

    def _of_card(self, leaf: _Leaf) -> _Options:
        before, after = (0,) * leaf.ask, (0,) * (len(self._wanted) - leaf.ask - 1)
        amounts = range(min(leaf.most, self._wanted[leaf.ask]) + 1)
        return {(*before, units, *after): (0, ((leaf.ask, leaf.card.key),) * units) for units in amounts}

    def _combined(self, options: _Options, others: _Options, least: Sequence[int]) -> _Options:
        combined: _Options = {}
        # Of equal choices, the one that takes from the earlier cards wins.
        for other, (others_cost, others_units) in sorted(others.items()):
            for counts, (cost, units) in options.items():
                both, both_cost = tuple(map(add, counts, other)), cost + others_cost
                if both not in combined or both_cost < combined[both][0]:
                    combined[both] = both_cost, units + others_units
        return {
            counts: option
            for counts, option in combined.items()
            if all(map(le, least, counts)) and all(map(le, counts, self._wanted))
        }

    def _priced(
        self, options: _Options, leaves: Sequence[_Leaf], depth: int
    ) -> Iterator[tuple[tuple[int, ...], tuple[int, tuple[tuple[int, int], ...]]]]:
        """With this branch's own cost, and without those that break an affinity here."""
        height, wanted, free = self._height, self._wanted, [0] * len(self._wanted)
        for leaf in leaves:
            free[leaf.ask] += leaf.card.free
        near = [index for index, one in enumerate(self._affinities) if one and _DEPTH_OF[one] == depth]
        is_limited = self._leaders_affinity is not None and _DEPTH_OF[self._leaders_affinity] == depth
        beside = {index: _Beside.of(own, leaves[0].route[:depth]) for index, own in self._near.items()}
        is_new = all(one.is_empty for one in beside.values())
        for counts, (cost, units) in options.items():
            leaders = counts[0]
            if not all(_are_paired(leaders, wanted[0], counts[index], wanted[index]) for index in near):
                continue
            # The traffic that has to leave this branch, if the followers are shared out evenly.
            leaving = sum(
                abs(leaders * all_ - here * wanted[0]) for here, all_ in zip(counts, wanted, strict=True)
            )
            # Taking from a branch that has little left costs least.
            broken = [room**2 - (room - here) ** 2 for room, here in zip(free, counts, strict=True)]
            fields = {
                3 * height + 2: int(is_limited and leaders > 0),
                3 * height + 1: leaving,
                3 * height: sum(one.imbalance(counts[index], wanted[index]) for index, one in beside.items()),
                3 * height - depth: int(is_new and any(counts)),
                2 * height - depth: broken[0],
                height - depth: sum(broken[1:]),
            }
            yield counts, (cost + sum(value << place * _FIELD for place, value in fields.items()), units)


def _are_paired(here: int, in_all: int, others_here: int, others_in_all: int) -> bool:
    """Whether each of the fewer kind has its even share of the other kind beside it."""
    if in_all > others_in_all:
        return _are_paired(others_here, others_in_all, here, in_all)
    return here * (others_in_all // in_all) <= others_here <= here * -(-others_in_all // in_all)
