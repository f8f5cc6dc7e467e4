"""The choice of cards from pools, against a search that tries every combination and every pairing."""

import random
from collections import Counter
from functools import cache
from itertools import combinations, permutations, product
from math import lcm

import pytest

from cyborg.objects.profiles import Affinity
from cyborg.objects.rules.topology import Ask, Candidate, choose

# By module id, which does not follow the order on the bus.
H100_SETS = [
    {*range(1, 9)},
    {1, 2, 3, 4},
    {5, 6, 7, 8},
    {1, 3},
    {2, 4},
    {5, 7},
    {6, 8},
    *({n} for n in range(1, 9)),
]
MODULES = (8, 5, 7, 6, 4, 1, 3, 2)
DEPTH = 5


def card(key, node, root, switch=None, free=1, total=1):
    path = [f"root{root}", *([f"port{switch}", f"switch{switch}", f"down{key}"] if switch else [f"own{key}"])]
    return Candidate(key, node, path, free, total)


def server(first_key, *, per_switch=1, every=1, taken=()):
    """Eight slots on two nodes, with a card in each or in every second."""
    return [
        card(first_key + slot, slot // 4, slot // 2, f"s{slot // per_switch}", int(slot not in taken))
        for slot in range(0, 8, every)
    ]


def h100_sets(first_key=0):
    return [frozenset(first_key + MODULES.index(module) for module in one) for one in H100_SETS]


def route(one):
    return (one.numa_node, *one.pcie_path, *[one.key] * DEPTH)[: DEPTH + 1]


@cache
def nearest_pairing(leaders, followers):
    """Each is repeated until both kinds are as many, so that one NIC can serve two GPUs."""
    count = lcm(len(leaders), len(followers))
    leaders, followers = (some * (count // len(some)) for some in (leaders, followers))
    pairings = (zip(leaders, order, strict=True) for order in set(permutations(followers)))
    return (
        max(
            sum(a[:depth] == b[:depth] for a, b in pairs for depth in range(1, DEPTH + 1))
            for pairs in pairings
        )
        / count
    )


def can_be_shared_out(leaders, followers, depth):
    few, many = sorted((leaders, followers), key=len)
    homes = [[index for index, one in enumerate(few) if one[:depth] == other[:depth]] for other in many]
    loads = (Counter(choice) for choice in product(*homes))
    return any(len(load) == len(few) and max(load.values()) - min(load.values()) < 2 for load in loads)


def ways(ask, *, on_empty_host=False):
    units = [one for one in ask.cards for _ in range(one.total if on_empty_host else one.free)]
    found = {tuple(one.key for one in some): some for some in combinations(units, ask.units)}
    return [some for keys, some in found.items() if ask.sets is None or frozenset(keys) in ask.sets]


def is_near_enough(asks, choice):
    depths = {Affinity.NUMA: 1, Affinity.SWITCH: 3, None: 0}
    leaders, *followers = (tuple(map(route, some)) for some in choice)
    for ask, some in zip(asks[1:], followers, strict=True):
        depth = max(depths[ask.affinity], depths[asks[0].affinity])
        if depth and not can_be_shared_out(leaders, some, depth):
            return False

    def span(cards):
        return len({route(one)[: depths[asks[0].affinity]] for one in cards})

    return span(choice[0]) <= (min(map(span, ways(asks[0], on_empty_host=True))) if followers else 1)


def merit(asks, choice):
    leaders, *followers = (tuple(map(route, some)) for some in choice)
    nearness = sum(nearest_pairing(leaders, some) * len(some) for some in followers)
    routes = [one for some in (leaders, *followers) for one in some]
    spans = [-len({one[:depth] for one in routes}) for depth in range(1, DEPTH + 2)]
    left = Counter({one.key: one.free for one in asks[0].cards}) - Counter(one.key for one in choice[0])
    free_sets = Counter(len(one) for one in asks[0].sets or () if one <= left.keys())
    lumps = []
    for depth in range(1, DEPTH + 2):
        free = Counter()
        for one in asks[0].cards:
            free[route(one)[:depth]] += left[one.key]
        lumps.append(sum(count**2 for count in free.values()))
    return round(nearness, 6), spans, [free_sets[size] for size in (8, 4, 2, 1)], lumps


def check(asks):
    possible = [choice for choice in product(*map(ways, asks)) if is_near_enough(asks, choice)]
    picks = choose(asks)
    assert (picks is None) == (not possible), asks
    if picks:
        chosen = tuple(
            tuple(one for one in ask.cards for _ in range(own[one.key]))
            for ask, own in zip(asks, picks, strict=True)
        )
        assert chosen in possible, asks
        assert merit(asks, chosen) == max(merit(asks, choice) for choice in possible), asks
    return picks


@pytest.mark.parametrize("size", [1, 2, 3, 4, 8])
def test_every_state_of_a_board_with_held_and_failed_gpus(size):
    served = 0
    for count in range(9):
        for taken in combinations(range(8), count):
            served += check([Ask(size, server(0, taken=taken), h100_sets())]) is not None
    assert served == {1: 255, 2: 175, 3: 0, 4: 31, 8: 1}[size]


@pytest.mark.parametrize("is_linked", [True, False], ids=["board", "no fabric"])
@pytest.mark.parametrize("gpus_to_a_nic", [1, 2])
def test_gpus_with_their_nics_and_disks(is_linked, gpus_to_a_nic):
    luck, outcomes = random.Random(19), Counter()

    def some_taken(least):
        return luck.sample(range(8), luck.randint(least, 4))

    for _ in range(25):
        size = luck.choice([1, 2, 4])
        affinities = luck.choices([None, None, None, *Affinity], k=2)
        gpus = server(0, per_switch=gpus_to_a_nic, taken=some_taken(1))
        nics = server(10, per_switch=gpus_to_a_nic, every=gpus_to_a_nic, taken=some_taken(3 - gpus_to_a_nic))
        disks = server(20, per_switch=gpus_to_a_nic, every=2, taken=some_taken(0))
        asks = [
            Ask(size, gpus, h100_sets() if is_linked else None, affinities[0]),
            Ask(max(size // gpus_to_a_nic, 1), nics, None, affinities[1]),
            *([Ask(1, disks)] if luck.random() < 0.5 else []),
        ]
        outcomes[check(asks) is None] += 1
    assert min(outcomes[True], outcomes[False]) >= 1


def test_irregular_hosts_with_several_units_on_a_card():
    luck, served = random.Random(20), 0

    def scattered(first_key, most):
        roots = [luck.randrange(3) for _ in range(luck.randint(2, 5))]
        return [
            card(
                key, root // 2, root, luck.choice([None, f"{root}a", f"{root}b"]), luck.randint(0, most), most
            )
            for key, root in enumerate(roots, first_key)
        ]

    for _ in range(300):
        affinities = luck.choices([None, None, None, *Affinity], k=2)
        asks = [
            Ask(luck.randint(1, 3), scattered(0, 1), None, affinities[0]),
            Ask(luck.randint(1, 3), scattered(10, 3), None, affinities[1]),
        ]
        served += check(asks[: luck.randint(1, 2)]) is not None
    assert served > 75


def test_a_choice_too_large_for_brute_force_still_pairs_every_card():
    def sixteen(first_key, units):
        return [card(first_key + n, n // 8, n // 2, f"s{n}", units, units) for n in range(16)]

    asks = [Ask(8, sixteen(100 * index, units)) for index, units in enumerate((1, 64, 1, 1, 1))]
    slots = [sorted(key % 100 for key in picks.elements()) for picks in choose(asks)]
    assert slots == [list(range(8))] * 5
