"""The geometry, against brute force on the tables of real cards and on made-up ones."""

from functools import cache
from itertools import combinations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cyborg.objects.rules.geometry import Geometry, Limits, Place

# Eighths of the memory, and where an instance may start.
MIG_PROFILES = {
    "1g": (1, range(7)),
    "1g, double": (2, (0, 2, 4, 6)),
    "2g": (2, (0, 2, 4)),
    "3g": (4, (0, 4)),
    "4g": (4, (0,)),
    "7g": (8, (0,)),
}


def place(size, start, length):
    return Place(size, frozenset(range(start, start + length)))


def mig(total, *profiles):
    shapes = (MIG_PROFILES[name] for name in profiles)
    return Geometry(tuple(place(total // 8 * n, start, n) for n, starts in shapes for start in starts))


def time_sliced(total, sizes, vfs=32):
    places = (place(size, index, 1) for size in sizes for index in range(min(total // size, vfs)))
    return Geometry(tuple(places), one_size_at_a_time=True)


CARDS = {
    "A100 40 GB": (40, mig(40, "1g", "2g", "3g")),
    "A100 40 GB, every profile": (40, mig(40, *MIG_PROFILES)),
    "A100 or H100 80 GB": (80, mig(80, "1g", "2g", "3g")),
    "A100 or H100 80 GB, four 20s": (80, mig(80, "1g", "1g, double", "3g")),
    "A100 or H100 80 GB, every profile": (80, mig(80, *MIG_PROFILES)),
    "A100 or H100 80 GB, large shapes": (80, mig(80, "1g, double", "4g", "7g")),
    "time-sliced 8 GB": (8, time_sliced(8, (1, 2, 4, 8))),
    "time-sliced, uneven sizes": (23, time_sliced(23, (3, 4, 6, 11, 23))),
    "time-sliced, few VFs": (24, time_sliced(24, (2, 3, 8, 12, 24), vfs=6)),
}
every_card = pytest.mark.parametrize(("total", "geometry"), CARDS.values(), ids=CARDS)
A100 = CARDS["A100 or H100 80 GB"][1]


def clash(geometry, one, other):
    return bool(one.cells & other.cells) or (geometry.one_size_at_a_time and one.size != other.size)


def open_beside(geometry, taken):
    return [one for one in geometry.places if not any(clash(geometry, one, other) for other in taken)]


@cache
def layouts(geometry):
    """Every set of slices that can exist together."""
    found = {frozenset()}
    for new in geometry.places:
        found |= {old | {new} for old in found if not any(clash(geometry, new, one) for one in old)}
    return found


@cache
def most_apart(places):
    for count in range(len(places), 0, -1):
        for some in combinations(places, count):
            if not any(one.cells & other.cells for one, other in combinations(some, 2)):
                return count
    return 0


def most_that_fit(geometry, size, taken):
    return most_apart(tuple(one for one in open_beside(geometry, taken) if one.size == size))


def sizes_of(geometry):
    return sorted({one.size for one in geometry.places})


def in_range(limits, amount):
    return limits.min_unit <= amount <= limits.max_unit and amount % limits.step_size == 0


def admitted(limits, size):
    """How many claims Placement lets in."""
    return limits.free // size if in_range(limits, size) else 0


def offered(geometry, limits):
    return [size for size in sizes_of(geometry) if admitted(limits, size)]


def check_limits(total, geometry, held, taken):
    limits = geometry.limits(total, held, taken)
    assert 0 <= limits.free <= max(total - sum(held), 0)
    assert 1 <= limits.min_unit <= limits.max_unit
    assert all(in_range(limits, amount) for amount in held)
    for size in sizes_of(geometry):
        batch = list(taken)
        for _ in range(admitted(limits, size)):
            chosen = geometry.choose(size, batch)
            assert chosen in open_beside(geometry, batch)
            assert chosen.size == size
            batch.append(chosen)
    return limits


@every_card
def test_in_every_layout_what_is_open_and_what_fits_are_what_brute_force_finds(total, geometry):
    for taken in layouts(geometry):
        assert geometry.open_places(taken) == open_beside(geometry, taken)
        for size in sizes_of(geometry):
            assert geometry.how_many_fit(size, taken) == most_that_fit(geometry, size, taken)
    for one, other in combinations(set(geometry.places), 2):
        assert geometry.exclude_each_other(one, other) == (frozenset((one, other)) not in layouts(geometry))


@every_card
def test_in_every_layout_no_place_leaves_more_room_than_the_chosen_one(total, geometry):
    @cache
    def room(taken):
        return sum(size * most_that_fit(geometry, size, taken) for size in sizes_of(geometry))

    for taken in layouts(geometry):
        for size in sizes_of(geometry):
            rooms = {one: room(taken | {one}) for one in open_beside(geometry, taken) if one.size == size}
            assert rooms.get(geometry.choose(size, taken)) == max(rooms.values(), default=None)


@every_card
def test_in_every_layout_each_admitted_batch_binds_and_little_is_held_back(total, geometry):
    for taken in layouts(geometry):
        held = [one.size for one in taken]
        limits = check_limits(total, geometry, held, taken)
        if not (fitting := open_beside(geometry, taken)):
            assert limits.free == 0
            continue
        smallest = min(one.size for one in fitting)
        if not admitted(limits, smallest):
            assert held
            assert limits.free > smallest * most_that_fit(geometry, smallest, taken), (
                "it gave way for nothing"
            )
            assert offered(geometry, limits)
        more = Limits(limits.free + limits.step_size, limits.min_unit, limits.max_unit, limits.step_size)
        assert more.free > total - sum(held) or any(
            admitted(more, size) > most_that_fit(geometry, size, taken) for size in sizes_of(geometry)
        )


@every_card
@settings(max_examples=40)
@given(data=st.data())
def test_places_that_are_neither_held_nor_free_may_overlap_anything(total, geometry, data):
    holders = []
    for one in data.draw(st.lists(st.sampled_from(geometry.places), max_size=4)):
        if one in open_beside(geometry, holders):
            holders.append(one)
    unclean = data.draw(st.lists(st.sampled_from(geometry.places), max_size=3))
    held = [one.size for one in holders]
    check_limits(total, geometry, held, [*holders, *unclean])
    assert check_limits(total, geometry, held, geometry.places).free == 0, "during a reset"


scattered_places = st.builds(
    Place, st.integers(1, 6), st.frozensets(st.integers(0, 9), min_size=1, max_size=3)
)


@settings(max_examples=200)
@given(
    st.builds(Geometry, st.lists(scattered_places, max_size=16).map(tuple), st.booleans()),
    st.lists(scattered_places, max_size=2),
    st.integers(0, 40),
)
def test_batches_bind_on_any_table_even_beside_holders_of_shapes_that_it_has_lost(geometry, taken, total):
    check_limits(total, geometry, [one.size for one in taken], taken)


def test_a_slice_goes_where_it_is_least_in_the_way_of_the_others():
    assert A100.choose(40, []) == place(40, 4, 4), "only a 40 can use the last eighth"
    assert A100.choose(10, []) == place(10, 6, 1), "no 20 can use the seventh"
    assert A100.choose(10, [place(10, 6, 1), place(10, 2, 1)]) == place(10, 3, 1), "no 20 fits there now"


@pytest.mark.parametrize(
    ("total", "geometry", "sizes", "free"),
    [
        (80, A100, [10, 20, 40], 70),
        (80, mig(80, "1g, double", "3g", "7g"), [20, 40, 80], 80),
        (24, time_sliced(24, (1, 2, 3, 4, 6, 8, 12, 24)), [1, 2, 3, 4, 6, 8, 12, 24], 24),
        (23, time_sliced(23, (3, 4, 6, 11, 23)), [3, 4, 6, 11, 23], 23),
    ],
)
def test_an_empty_card_is_open_to_every_shape(total, geometry, sizes, free):
    limits = geometry.limits(total, [], [])
    assert (offered(geometry, limits), limits.free) == (sizes, free)


@pytest.mark.parametrize(
    ("total", "geometry", "sizes"),
    [(80, mig(80, "1g", "2g", "3g", "7g"), [10, 20, 40]), (48, time_sliced(48, (1, 24, 48)), [1, 24])],
)
def test_a_whole_card_shape_gives_way_to_a_small_one_that_cannot_fill_the_card(total, geometry, sizes):
    assert offered(geometry, geometry.limits(total, [], [])) == sizes
    assert geometry.choose(total, []).size == total, "it binds if it is asked for all the same"


def test_the_room_of_a_released_slice_is_offered_again_for_its_own_size():
    _, geometry = CARDS["A100 or H100 80 GB, four 20s"]
    assert geometry.limits(80, [20] * 3, [place(20, start, 2) for start in (0, 2, 4)]) == Limits(
        20, 20, 20, 20
    )
    assert geometry.limits(80, [40], [place(40, 0, 4)]) == Limits(40, 20, 40, 20)


def test_a_card_of_one_size_at_a_time_keeps_that_size_until_the_last_slice_is_gone():
    geometry, slice_ = time_sliced(23, (3, 4, 11)), place(4, 0, 1)
    assert geometry.limits(23, [4], [slice_]) == Limits(16, 4, 4, 4)
    assert geometry.limits(23, [], [slice_]) == Limits(16, 4, 4, 4), "while it is being reclaimed"
    assert geometry.choose(11, [slice_]) is None
