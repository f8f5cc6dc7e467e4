"""Where slices fit on a device, and how much of that Placement can be told. No I/O, and no vendors."""

from collections.abc import Collection
from dataclasses import dataclass
from math import gcd


@dataclass(frozen=True, slots=True)
class Place:
    """A slice that could be made."""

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
    places: tuple[Place, ...]
    one_size_at_a_time: bool = False

    def exclude_each_other(self, one: Place, other: Place) -> bool:
        return bool(one.cells & other.cells) or (self.one_size_at_a_time and one.size != other.size)

    def open_places(self, taken: Collection[Place]) -> list[Place]:
        return [one for one in self.places if not any(self.exclude_each_other(one, other) for other in taken)]

    def how_many_fit(self, size: int, taken: Collection[Place]) -> int:
        chosen = list(taken)
        while place := next((one for one in self.open_places(chosen) if one.size == size), None):
            chosen.append(place)
        return len(chosen) - len(taken)

    def choose(self, size: int, taken: Collection[Place]) -> Place | None:
        """The place for one of that size that leaves the most room."""
        fitting = [one for one in self.open_places(taken) if one.size == size]
        return max(
            fitting, key=lambda one: sum(left.size for left in self.open_places([*taken, one])), default=None
        )

    def limits(self, total: int, held: Collection[int], taken: Collection[Place]) -> Limits:
        """Any batch of equal claims that they admit fits, and they admit the `held` amounts too.

        `taken` are the places of those, and of all else that is not free.
        """
        sizes = {one.size for one in self.open_places(taken)} | {*held} or {total}
        step = gcd(*sizes)
        admitted = {one.size for one in self.places if min(sizes) <= one.size <= max(sizes)}
        room = [(self.how_many_fit(size, taken) + 1) * size - 1 for size in admitted if size % step == 0]
        return Limits(min(total - sum(held), *room or [0]), min(sizes), max(sizes), step)
