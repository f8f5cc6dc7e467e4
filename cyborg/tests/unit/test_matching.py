"""Giving groups the providers of one host, against trying every way."""

from collections import Counter
from itertools import product

from hypothesis import given, settings
from hypothesis import strategies as st

from cyborg.objects.rules.matching import Need, matches

PROVIDERS = {"GPU": "abcd", "NIC": "xy"}


@st.composite
def need(draw):
    name = draw(st.sampled_from(sorted(PROVIDERS)))
    return Need(
        name,
        draw(st.integers(1, 2)),
        tuple(sorted(draw(st.sets(st.sampled_from(PROVIDERS[name]), min_size=1)))),
    )


@settings(max_examples=150)
@given(
    st.lists(st.tuples(need(), st.integers(1, 2)), min_size=1, max_size=3),
    st.fixed_dictionaries(dict.fromkeys("abcdxy", st.integers(2, 4))),
)
def test_every_way_is_found_once(kinds, room):
    needs = [one for one, count in kinds for _ in range(count)]

    def fits(providers):
        loads = Counter()
        for one, uuid in zip(needs, providers, strict=True):
            loads[uuid] += one.amount
        return all(load <= room[uuid] for uuid, load in loads.items())

    def without_order(providers):
        return tuple(sorted(zip(needs, providers, strict=True)))

    found = matches(dict(enumerate(needs)), lambda uuid, _, amount: amount <= room[uuid])
    ways = {without_order(one) for one in product(*(one.providers for one in needs)) if fits(one)}
    assert sorted(without_order([one[index] for index in range(len(needs))]) for one in found) == sorted(ways)


def test_like_cards_are_not_tried_in_every_order():
    cards, questions = Need("GPU", 1, tuple(map(str, range(24)))), []

    def has_room(*question):
        questions.append(question)
        return False

    assert len(list(matches(dict.fromkeys(range(24), cards), has_room))) == 1
    assert list(matches(dict.fromkeys(range(25), cards), has_room)) == []
    assert len(questions) < 24**3


def test_a_search_that_would_take_years_is_given_up():
    scarce = tuple(map(str, range(20)))
    needs = [Need("GPU", 1, scarce, kind) for kind in range(21)] + [Need("GPU", 1, (*scarce, "a", "b"))]
    assert list(matches(dict(enumerate(needs)), lambda *question: False)) == []
