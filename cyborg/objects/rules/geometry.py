"""Where slices fit on a device, and how much of that Placement can be told. No I/O, and no vendors."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import gcd
from statistics import fmean

_CACHED_STATES = 16384
_FULLNESS = 0.003
# For each holder: soon, and later. A place that one holder blocks comes free before one that four do.
_CHANCES_OF_LEAVING = (0.2, 0.5)


@dataclass(frozen=True, slots=True)
class Place:
    """A slice that could be made. It has at least one cell."""

    size: int
    cells: frozenset[int]


@dataclass(frozen=True, slots=True)
class Limits:
    """What Placement may admit beside what is held."""

    free: int
    min_unit: int
    max_unit: int
    step_size: int


@dataclass(frozen=True, slots=True)
class Geometry:
    """`taken` is always every place that is not free. They may overlap, and need not be among `places`."""

    places: tuple[Place, ...]
    one_size_at_a_time: bool = False

    def exclude_each_other(self, one: Place, other: Place) -> bool:
        return not one.cells.isdisjoint(other.cells) or (self.one_size_at_a_time and one.size != other.size)

    def open_places(self, taken: Collection[Place]) -> list[Place]:
        return self.open_places_among(self.places, taken)

    def how_many_fit(self, size: int, taken: Collection[Place]) -> int:
        return _fits(_in_packing_order(self.open_places(taken)))[size]

    def most(self, taken: Collection[Place]) -> int:
        """The largest sum of sizes that still fits. It never overstates, and is exact for adjacent cells."""
        places = _in_packing_order(self.open_places(taken))
        if self.one_size_at_a_time:
            return max((size * count for size, count in _fits(places).items()), default=0)
        # By the last cell that may be used.
        best = {-1: 0}
        for place in places:
            before = max(total for cell, total in best.items() if cell < min(place.cells))
            best[max(place.cells)] = max(before + place.size, *best.values())
        return max(best.values())

    def cost(self, total: int, taken: Collection[Place]) -> float:
        """Less the more places are free or soon will be. A large one counts for more than its parts.

        Of equal choices, the fullest is a little better.
        """
        return _cost(self, max(total, 1), frozenset(taken))

    def choose(self, size: int, taken: Collection[Place]) -> Place | None:
        """The place for one of that size that leaves the most room.

        It keeps room for the rest of a batch of that size first, and then for all sizes alike.
        """
        return _choose(self, size, frozenset(taken))

    def limits(self, total: int, held: Collection[int], taken: Collection[Place]) -> Limits:
        """Any batch of equal claims that they admit fits, and they admit the `held` amounts too.

        One number has to speak for every size: where seven 10s fit it is below 80, so it shuts out an 80
        that fits as well. On an empty card the smaller size wins, since a whole card can be had in other
        ways. Beside holders, small sizes give way if that admits more memory.
        """
        fits = _fits(_in_packing_order(self.open_places(taken)))
        shapes = {*held, *(one.size for one in self.places)}
        most = {size: fits[size] for size in shapes}

        def admitting(least: int, largest: int) -> Limits:
            sizes = {*held, *(size for size in fits if least <= size <= largest)}
            return _admitting(sizes, most, total - sum(held))

        sizes = sorted(fits)
        lowered = (one for size in sizes[::-1] if (one := admitting(sizes[0], size)).free >= size)
        raised = (one for size in sizes if held and (one := admitting(size, sizes[-1])).free >= size)
        best = next(lowered, None) or _admitting({*held} or shapes or {1}, most, 0)
        return max([best, *raised], key=lambda limits: limits.free)

    def open_places_among(self, places: Iterable[Place], taken: Collection[Place]) -> list[Place]:
        cells = frozenset[int]().union(*(one.cells for one in taken))
        sizes = {one.size for one in taken} if self.one_size_at_a_time else set()
        return [one for one in places if sizes <= {one.size} and cells.isdisjoint(one.cells)]


# A fleet's cards have few states between them, and a ranking meets each many times.
@lru_cache(maxsize=_CACHED_STATES)
def _choose(geometry: Geometry, size: int, taken: frozenset[Place]) -> Place | None:
    open_places = _in_packing_order(geometry.open_places(taken))

    def room_beside(place: Place) -> tuple[int, int]:
        fits = _fits(geometry.open_places_among(open_places, [place]))
        return fits[size], sum(one * count for one, count in fits.items())

    return max((one for one in open_places if one.size == size), key=room_beside, default=None)


@lru_cache(maxsize=_CACHED_STATES)
def _cost(geometry: Geometry, total: int, taken: frozenset[Place]) -> float:
    def worth(place: Place) -> float:
        holders = sum(geometry.exclude_each_other(place, one) for one in taken)
        return (place.size / total) ** 2 * fmean(chance**holders for chance in _CHANCES_OF_LEAVING)

    return -sum(map(worth, geometry.places)) - _FULLNESS * (sum(one.size for one in taken) / total) ** 2


def _in_packing_order(places: Iterable[Place]) -> list[Place]:
    return sorted(places, key=lambda one: max(one.cells))


def _fits(in_packing_order: Sequence[Place]) -> Counter[int]:
    """How many of each size fit if no other is made.

    Taking the place that ends first is exact where cells are adjacent, and never overstates elsewhere.
    """
    fits = Counter[int]()
    used = defaultdict[int, set[int]](set)
    for place in in_packing_order:
        if used[place.size].isdisjoint(place.cells):
            used[place.size].update(place.cells)
            fits[place.size] += 1
    return fits


def _admitting(sizes: Collection[int], most: Mapping[int, int], left: int) -> Limits:
    """The narrowest range with those sizes, and as much of `left` as admits too many of no shape in it."""
    least, largest, step = min(sizes), max(sizes), gcd(*sizes)
    in_range = (size for size in most if least <= size <= largest and size % step == 0)
    free = min([left, *((most[size] + 1) * size - 1 for size in in_range)])
    return Limits(free - free % step, least, largest, step)
