"""Giving each group of a profile one provider of a host. No I/O.

Placement does this too, but cannot be told to leave out a provider, and tries every order of like cards.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import groupby
from typing import Final, NamedTuple

# The providers that one ranking takes.
MOST_CANDIDATES: Final = 1500
# Packing unlike needs can take any time, so a host is given up after so many.
_MOST_DEAD_ENDS = 2000


class Choice(NamedTuple):
    root_uuid: str
    # The provider of each group, by the group's index.
    providers: Mapping[int, str]


class Need(NamedTuple):
    """One group on one host."""

    resource_class: str
    amount: int
    # Those that could serve this group alone, the best first.
    providers: tuple[str, ...]
    # It tells apart those that differ in something else, as in their images.
    kind: int = 0


# Whether a provider can give one consumer so much of a class.
HasRoom = Callable[[str, str, int], bool]
# Whether a provider can serve these needs together. Fewer of them never fit worse.
CanShare = Callable[[str, tuple[Need, ...]], bool]
_Needs = Sequence[tuple[int, Need]]
_Loads = Mapping[str, tuple[Need, ...]]


def matches(
    needs: Mapping[int, Need], has_room: HasRoom, can_share: CanShare = lambda uuid, together: True
) -> Iterator[dict[int, str]]:
    """Each way to serve them all, the best first. Like needs are never merely swapped."""

    def adds_up(uuid: str, together: tuple[Need, ...]) -> bool:
        return has_room(uuid, together[0].resource_class, sum(one.amount for one in together))

    search = _Search(cache(lambda uuid, together: adds_up(uuid, together) and can_share(uuid, together)))
    # A provider has one class, so a class that cannot be served is found without trying the others' ways.
    ordered = sorted(needs.items(), key=lambda item: _hardest_first(item[1]))
    by_class = [list(some) for _, some in groupby(ordered, key=lambda item: item[1].resource_class)]
    if all(_may_fit(some, adds_up) and any(search.fill(some, {}, None)) for some in by_class):
        yield from _Search(search.fits).fill(ordered, {}, None)


def _hardest_first(need: Need) -> tuple[str, int, int, tuple[str, ...], int]:
    return need.resource_class, len(need.providers), -need.amount, need.providers, need.kind


def _may_fit(needs: _Needs, adds_up: CanShare) -> bool:
    """As if each were as small as the smallest, and could use any of the providers."""
    smallest = min((need for _, need in needs), key=lambda need: need.amount)
    everywhere = tuple({uuid for _, need in needs for uuid in need.providers})
    return _has_places(smallest, everywhere, len(needs), {}, adds_up)


def _has_places(need: Need, providers: Sequence[str], count: int, loads: _Loads, fits: CanShare) -> bool:
    for uuid in providers:
        load = loads.get(uuid, ())
        while count and (not load or fits(uuid, (*load, need))):
            load, count = (*load, need), count - 1
    return not count


@dataclass(slots=True)
class _Search:
    fits: CanShare
    dead_ends: int = 0

    def fill(self, needs: _Needs, loads: _Loads, untried: tuple[str, ...] | None) -> Iterator[dict[int, str]]:
        """`untried` is what the previous need left of their providers, if it was like this one."""
        if not needs:
            yield {}
            return
        (index, need), *rest = needs
        # Some GPUs make one size at a time, so a need of another kind goes elsewhere if it can.
        providers = untried or tuple(sorted(need.providers, key=loads.__contains__))
        alike, is_dead_end = sum(other == need for _, other in rest), True
        for position, uuid in enumerate(providers):
            left = providers[position:]
            if self.dead_ends > _MOST_DEAD_ENDS or not _has_places(need, left, alike + 1, loads, self.fits):
                break
            if _has_places(need, [uuid], 1, loads, self.fits):
                more = {**loads, uuid: (*loads.get(uuid, ()), need)}
                for others in self.fill(rest, more, left if alike else None):
                    is_dead_end = False
                    yield {index: uuid, **others}
        self.dead_ends += is_dead_end
