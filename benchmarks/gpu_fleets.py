"""Ways to run the same GPUs, each replaying a trace."""

import heapq
import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import accumulate
from typing import Final

from benchmarks.gpu_demand import GPU_MEMORY, GPUS, SIZES, Request
from cyborg.objects.geometry import Geometry, Limits, Place

# What nvidia_gpu_driver makes on an 80 GB A100 or H100 (1g.10gb, 1g.20gb and 3g.40gb), and the eighths of the
# memory that each may start at.
_STARTS: Final = {10: range(7), 20: (0, 2, 4, 6), 40: (0, 4)}
MIG_CARD: Final = Geometry(
    tuple(
        Place(size, frozenset(range(start, start + size // 10)))
        for size, starts in _STARTS.items()
        for start in starts
    )
)
TIME_SLICED_CARD: Final = Geometry(
    tuple(Place(size, frozenset({vf})) for size in SIZES for vf in range(GPU_MEMORY // size)),
    one_size_at_a_time=True,
)

# What serving a request is worth.
Worth = Callable[[Request], float]
# How many slices of each of SIZES.
Counts = tuple[int, ...]


def passthrough(requests: Iterable[Request]) -> list[Request]:
    return [one for one, slot in _lowest_free_slots(requests) if slot < GPUS]


def one_pool(requests: Iterable[Request]) -> list[Request]:
    """If the fleet's memory had no cards and no places: what there is to gain by slicing on demand."""
    served, free = [], GPUS * GPU_MEMORY
    ending: list[tuple[float, int]] = []
    for request in requests:
        while ending and ending[0][0] <= request.start:
            free += heapq.heappop(ending)[1]
        if request.size <= free:
            free -= request.size
            heapq.heappush(ending, (request.end, request.size))
            served.append(request)
    return served


def best_fixed(requests: Sequence[Request], worth: Worth, *, mixed: bool) -> float:
    """What the best of all layouts of the fleet would have served. With `mixed`, a card has several sizes.

    A size's slices serve only that size, so what each number of them is worth can be tabled apart.
    """
    tables = []
    for size in SIZES:
        by_slot = [0.0] * (GPUS * MIG_CARD.how_many_fit(size, []))
        for request, slot in _lowest_free_slots(one for one in requests if one.size == size):
            if slot < len(by_slot):
                by_slot[slot] += worth(request)
        tables.append([0.0, *accumulate(by_slot)])
    return max(
        sum(table[count] for table, count in zip(tables, counts, strict=True))
        for counts in _fleet_layouts(mixed)
    )


def _lowest_free_slots(requests: Iterable[Request]) -> Iterable[tuple[Request, int]]:
    """Of endless slots. Those that get one of the first n are just those that n slots would serve."""
    free: list[int] = []
    busy: list[tuple[float, int]] = []
    for request in requests:
        while busy and busy[0][0] <= request.start:
            heapq.heappush(free, heapq.heappop(busy)[1])
        slot = heapq.heappop(free) if free else len(busy)
        heapq.heappush(busy, (request.end, slot))
        yield request, slot


@cache
def _fleet_layouts(mixed: bool) -> set[Counts]:
    layouts: list[list[Place]] = [[]]
    for place in MIG_CARD.places:
        layouts += [[*one, place] for one in layouts if place in MIG_CARD.open_places(one)]
    full = (one for one in layouts if not MIG_CARD.open_places(one))
    cards = {tuple(sum(place.size == size for place in one) for size in SIZES) for one in full}
    if not mixed:
        cards = {tuple(MIG_CARD.how_many_fit(size, []) * (size == only) for size in SIZES) for only in SIZES}
    fleets: set[Counts] = {(0,) * len(SIZES)}
    for _ in range(GPUS):
        fleets = {tuple(map(sum, zip(fleet, card, strict=True))) for fleet in fleets for card in cards}
    return fleets


@cache
def _limits(card: Geometry, slices: frozenset[Place]) -> Limits:
    return card.limits(GPU_MEMORY, [one.size for one in slices], slices)


class Gpu:
    def __init__(self, card: Geometry) -> None:
        self._card = card
        # What Placement has admitted, and is not bound yet.
        self.admitted = 0
        self._publish(frozenset())

    @property
    def room(self) -> int:
        return self._limits.free - self.admitted

    def is_candidate(self, amount: int) -> bool:
        """Placement's rules."""
        limits = self._limits
        return limits.min_unit <= amount <= min(limits.max_unit, self.room) and amount % limits.step_size == 0

    def bind(self, amount: int) -> Place | None:
        self.admitted -= amount
        if place := self._card.choose(amount, self._slices):
            self._publish(self._slices | {place})
        return place

    def release(self, place: Place) -> None:
        self._publish(self._slices - {place})

    def _publish(self, slices: frozenset[Place]) -> None:
        self._slices = slices
        self._limits = _limits(self._card, slices)


Picker = Callable[[Sequence[Gpu], random.Random], Gpu]
PICKERS: Final[Mapping[str, Picker]] = {
    "random": lambda gpus, dice: dice.choice(gpus),
    "fullest": lambda gpus, dice: min(gpus, key=lambda one: one.room),
}


@dataclass(slots=True)
class Outcome:
    served: list[Request] = field(default_factory=list)
    # Placement admitted them, and they found no place.
    failed: int = 0


def elastic(
    requests: Sequence[Request], picker: str, *, racing: int = 1, gpus: int = GPUS, card: Geometry = MIG_CARD
) -> Outcome:
    """Placement admits `racing` requests at a time before the first of them binds."""
    fleet, outcome, dice = [Gpu(card) for _ in range(gpus)], Outcome(), random.Random(0)
    ending: list[tuple[float, int, Gpu, Place]] = []
    for first in range(0, len(requests), racing):
        batch, admitted = requests[first : first + racing], []
        while ending and ending[0][0] <= batch[0].start:
            *_, gpu, released = heapq.heappop(ending)
            gpu.release(released)
        for request in batch:
            if candidates := [one for one in fleet if one.is_candidate(request.size)]:
                gpu = PICKERS[picker](candidates, dice)
                gpu.admitted += request.size
                admitted.append((request, gpu))
        for request, gpu in dice.sample(admitted, len(admitted)):
            if place := gpu.bind(request.size):
                heapq.heappush(ending, (request.end, len(outcome.served), gpu, place))
                outcome.served.append(request)
            else:
                outcome.failed += 1
    return outcome
