"""What the same GPUs would serve of a trace if they were not elastic."""

import heapq
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import accumulate
from operator import add
from typing import Final

from benchmarks.gpu_demand import GPU_MEMORY, GPUS, SIZES, Request
from cyborg.objects.rules.geometry import Geometry, Place

# What nvidia_gpu_driver makes on an 80 GB A100 or H100 (1g.10gb, 1g.20gb, 3g.40gb and 7g.80gb), and the
# eighths of the memory that each may start at.
_STARTS: Final = {10: range(7), 20: (0, 2, 4, 6), 40: (0, 4), 80: (0,)}
MIG_CARD: Final = Geometry(
    tuple(
        Place(size, frozenset(range(start, start + size // 10)))
        for size, starts in _STARTS.items()
        for start in starts
    )
)

# What serving a request is worth.
Worth = Callable[[Request], float]
# How many slices of each of SIZES but the last.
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
    *parts, whole = tables
    return max(
        whole[GPUS - sliced] + sum(table[count] for table, count in zip(parts, counts, strict=True))
        for sliced, layouts in enumerate(_fleet_layouts(mixed))
        for counts in layouts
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
def _fleet_layouts(mixed: bool) -> list[set[Counts]]:
    """For no sliced card, for one, and so on. The other cards are sold whole."""
    *sizes, whole = SIZES
    layouts: list[list[Place]] = [[]]
    for place in (one for one in MIG_CARD.places if one.size != whole):
        layouts += [[*one, place] for one in layouts if place in MIG_CARD.open_places(one)]
    full = (one for one in layouts if not MIG_CARD.open_places(one))
    cards = {tuple(sum(place.size == size for place in one) for size in sizes) for one in full}
    if not mixed:
        cards = {tuple(MIG_CARD.how_many_fit(size, []) * (size == only) for size in sizes) for only in sizes}
    fleets: list[set[Counts]] = [{(0,) * len(sizes)}]
    for _ in range(GPUS):
        grown = sorted({tuple(map(add, fleet, card)) for fleet in fleets[-1] for card in cards})
        # Of those that differ only in the number of the first size, the last has the most.
        fleets.append(set({one[1:]: one for one in grown}.values()))
    return fleets
