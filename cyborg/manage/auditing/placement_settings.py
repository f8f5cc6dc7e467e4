"""Whether Placement has the settings that a profile of eight cards needs.

No call shows its configuration, so this asks for allocation candidates, which changes nothing. Each
question is bounded by its size or by the answer to the one before.
"""

import math
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import sqlalchemy as sa

from cyborg.db.engine import Database
from cyborg.db.models import Deployable, Device
from cyborg.objects import names, profiles
from cyborg.objects.errors import Unavailable
from cyborg.openstack.placement import BadReference, Placement

_CARDS = 8
# Of four groups on eight cards.
_CANDIDATES = math.perm(_CARDS, 4)
# With more free cards, even three groups would make Placement try over 20,000 combinations.
_MOST_CARDS = 27
# About ten seconds of one worker, if Placement tries every one.
_MOST_COMBINATIONS = 1_000_000
# A group without resources makes Placement read every provider, and with more that hides the difference.
_MOST_PROVIDERS = 2000
_SEE = "See 'Placement on dense hosts' in the manual."
_CAP = "[placement] max_allocation_candidates = 1000"
_BREADTH_FIRST = "[placement] allocation_candidates_generation_strategy = breadth-first"
_PRUNING = "[workarounds] optimize_for_wide_provider_trees = true"
_Group = Mapping[str, str]


def check(database: Database, placement: Placement) -> Iterator[str]:
    """Warnings. A cloud with no host of eight like providers needs no settings."""
    classes = _dense_classes(database)
    for resource_class in classes:
        cards = _offers(placement, resource_class, 1)
        # Where a provider gives several units, Placement has more combinations, and few to prune.
        for root_uuid in _offers(placement, resource_class, 2):
            del cards[root_uuid]
        if hosts := [(count, root) for root, count in cards.items() if _CARDS <= count <= _MOST_CARDS]:
            count, root_uuid = min(hosts)
            probe = _Probe(placement, resource_class, root_uuid, count)
            try:
                yield from probe.warnings(len(hosts), _providers(database))
            except Unavailable as error:
                yield (
                    f"Placement did not answer a question about several cards. {error.detail} Check that "
                    f"placement.conf has {_CAP}, {_BREADTH_FIRST} and {_PRUNING}. {_SEE}"
                )
            return
    if classes:
        yield (
            f"Placement's settings were not checked, since no host has {_CARDS} to {_MOST_CARDS} like cards "
            f"free. {_SEE}"
        )


def _dense_classes(database: Database) -> list[str]:
    query = (
        sa.select(Deployable.resource_class)
        .join(Device)
        .where(Deployable.resource_class.not_in(profiles.SIZED_CLASSES), Deployable.num_accelerators <= 1)
        .where(Deployable.pool_id.is_(None), ~Deployable.is_pool)
        .group_by(Device.host_id, Deployable.resource_class)
        .having(sa.func.count() >= _CARDS)
    )
    with database.autocommit() as session:
        return sorted(set(session.scalars(query)))


def _providers(database: Database) -> int:
    with database.autocommit() as session:
        return session.execute(sa.select(sa.func.count(Deployable.id))).scalar_one()


def _offers(placement: Placement, resource_class: str, amount: int) -> Counter[str]:
    """How many providers under each root have that much free."""
    try:
        found = placement.providers(resources=f"{resource_class}:{amount}", required=names.OWNER_TRAIT)
    except BadReference:
        # None of that class is published yet.
        return Counter()
    return Counter(one.parent_uuid for one in found if one.parent_uuid)


class _Probe:
    def __init__(self, placement: Placement, resource_class: str, root_uuid: str, cards: int) -> None:
        self._placement = placement
        self._resource_class = resource_class
        self._root_uuid = root_uuid
        self._cards = cards
        self._card = {"resources": f"{resource_class}:1", "required": names.OWNER_TRAIT}
        self._card_of_host = {**self._card, "in_tree": root_uuid}
        self._few_groups = 3 if math.perm(cards, 3) >= _CANDIDATES else 4

    def warnings(self, dense_hosts: int, providers: int) -> Iterator[str]:
        if len(self._ask([self._card_of_host] * self._few_groups, _CANDIDATES)) == _CANDIDATES:
            yield (
                f"Placement built {_CANDIDATES} candidates on one host, so a boot with {_CARDS} cards "
                f"may keep it busy for minutes. In placement.conf, set {_CAP}, {_BREADTH_FIRST} and "
                f"{_PRUNING}. {_SEE}"
            )
            return
        # Only a cap makes the other two questions safe, and a card that was just taken looks like a cap.
        if _offers(self._placement, self._resource_class, 1)[self._root_uuid] != self._cards:
            yield "Placement's settings were not checked, since a card was taken or freed meanwhile."
            return
        if dense_hosts > 1 and self._fills_one_host_first():
            yield (
                "Placement spends its candidates on one host, so Nova's filters never see the others. "
                f"In placement.conf, set {_BREADTH_FIRST}. {_SEE}"
            )
        if providers > _MOST_PROVIDERS:
            yield f"With over {_MOST_PROVIDERS} providers, time cannot tell if Placement has {_PRUNING}."
        elif self._tries_hopeless_combinations():
            yield (
                "Placement tries the combinations that ask one card for two things, which takes it seconds "
                f"for a boot with {_CARDS} cards. In placement.conf, set {_PRUNING}. {_SEE}"
            )

    def _fills_one_host_first(self) -> bool:
        """Breadth-first, two hosts with that many cards would each have about half."""
        roots = Counter(self._ask([self._card] * self._few_groups, _CANDIDATES))
        return max(roots.values(), default=0) > 0.75 * roots.total()

    def _tries_hopeless_combinations(self) -> bool:
        """Pruning changes no answer, so only time tells: that of the same groups in two orders.

        Placement begins by giving the first two groups the same card. Unless it prunes, it then tries every
        combination of the later ones. Groups without resources multiply those.
        """
        on_host = len(self._placement.providers(in_tree=self._root_uuid, required=names.OWNER_TRAIT))
        count = int(math.log(_MOST_COMBINATIONS / self._cards**2, on_host))
        cards, others = [self._card_of_host] * 2, [{"required": names.OWNER_TRAIT}] * count
        quick, slow = others + cards + cards, cards + others + cards
        # Twice, since anything can hold up one call.
        return all(3 * self._seconds(quick) + 0.2 < self._seconds(slow) for _ in range(2))

    def _seconds(self, groups: Sequence[_Group]) -> float:
        began = time.monotonic()
        self._ask(groups, 1)
        return time.monotonic() - began

    def _ask(self, groups: Sequence[_Group], limit: int) -> list[str]:
        query = {
            f"{name}_{index}": value for index, group in enumerate(groups) for name, value in group.items()
        }
        # Placement takes a group without resources only as part of a subtree.
        subtrees = [f"_{index}" for index, group in enumerate(groups) if "resources" not in group]
        return self._placement.candidates(
            {**query, "group_policy": "none", "limit": str(limit), "same_subtree": subtrees}
        )
