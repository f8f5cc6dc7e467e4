"""What a pool of like cards has, and why it cannot give an amount. No I/O."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

from cyborg.objects.profiles import Affinity
from cyborg.objects.rules.availability import (
    DeviceCondition,
    Reason,
    Refusal,
    Wanted,
    why_no_pair,
    why_withdrawn,
    why_wrong_image,
)
from cyborg.objects.rules.geometry import Geometry, Limits, Place
from cyborg.objects.rules.supply import Supply
from cyborg.objects.rules.topology import Ask, Candidate, choose
from cyborg.objects.states import HandleState

# Of the pools of one bind, the others are chosen to be near the one whose type comes first here.
_FOLLOWING_TYPES = ("PCI", "NIC", "NVME", "SSD")


class PlacedDevice(DeviceCondition, Protocol):
    """A device's record, with its place on its host."""

    @property
    def type(self) -> str: ...
    @property
    def last_address(self) -> str: ...
    @property
    def numa_node(self) -> int | None: ...
    @property
    def pcie_path(self) -> Sequence[str] | None: ...


@dataclass(frozen=True, slots=True)
class Member:
    # Its deployable's id.
    key: int
    device: PlacedDevice
    supply: Supply
    loaded_uuid: str | None = None
    # The binds that wait for its cleans.
    waiters: int = 0
    # Equal for the linked cards that will be released together.
    holder: str | None = None

    @property
    def reach(self) -> set[str]:
        """The addresses of the devices whose holders an image for this one would disturb."""
        return {self.device.last_address, *(self.device.image.disturbs if self.device.image else ())}

    def candidate(self, free: int, total: int) -> Candidate:
        return Candidate(self.key, self.device.numa_node, tuple(self.device.pcie_path or ()), free, total)


class PoolSupply:
    """Amounts are in units. A card that is in no pool can be taken as a pool of one."""

    def __init__(self, members: Iterable[Member], *, is_silent: bool) -> None:
        self.members = list(members)
        self._is_silent = is_silent
        self._cards = [one for one in self.members if not one.device.is_fabric_switch]
        self._withdrawals = {
            one.key: why_withdrawn(one.device, one.supply, is_silent=is_silent, is_in_pool=True)
            for one in self.members
        }
        # A device that is missing may be from before the host's cards were delegated in another way.
        self.is_linked = any(
            one.device.linked_sets is not None and not one.device.missing for one in self.members
        )
        self.total = sum(one.supply.total for one in self._cards)
        self.free = sum(self._room(one) for one in self._cards)
        self.held = sum(one.supply.held for one in self._cards)
        self.cleaning = sum(one.supply.cleaning for one in self._cards)
        self.quarantined = sum(one.supply.quarantined for one in self._cards)
        self.step = None
        self.sizes = tuple(sorted({len(cards) for cards in self._sets})) if self.is_linked else None

    @property
    def withdrawal(self) -> Refusal | None:
        """Why none of it is on offer."""
        withdrawals = [self._withdrawals[one.key] for one in self._cards]
        if not withdrawals:
            return Refusal(Reason.UNHEALTHY, "it has no cards")
        return withdrawals[0] if all(withdrawals) else None

    @property
    def precedence(self) -> tuple[bool, int]:
        """Of several pools in one bind, the lowest leads."""
        kind = self._cards[0].device.type if self._cards else ""
        return not self.is_linked, _FOLLOWING_TYPES.index(kind) if kind in _FOLLOWING_TYPES else -1

    def able_to_give(self, wanted: Wanted) -> "PoolSupply":
        """Without the cards that could not take its image, or give both their functions."""
        if not (wanted.images or wanted.is_pair):
            return self
        able = (one for one in self.members if one.device.is_fabric_switch or not _why_unable(one, wanted))
        return PoolSupply(able, is_silent=self._is_silent)

    def units_for(self, wanted: Wanted) -> int:
        """A card that has no second function gives two of its units instead."""
        has_companions = any(one.supply.has_companion for one in self._cards)
        return wanted.amount * (2 if wanted.is_pair and not has_companions else 1)

    def why_unavailable(self, wanted: Wanted) -> Refusal | None:
        able = self.able_to_give(wanted)
        if self._cards and not able._cards:
            return _why_unable(self._cards[0], wanted)
        return able.why_no_room(self.units_for(wanted))

    def why_no_room(self, units: int) -> Refusal | None:
        if self.sizes and units not in self.sizes:
            return Refusal(Reason.WRONG_AMOUNT, f"its cards are linked in sets of {_listed(self.sizes)}")
        if 0 < self.total < units:
            return Refusal(Reason.WRONG_AMOUNT, f"it has only {self.total} in all")
        if refusal := self.withdrawal:
            return refusal
        if self.fits(units):
            return None
        if self.fits(units, HandleState.RECLAIMING):
            return Refusal(Reason.CLEANING, "it is being cleaned")
        if self.fits(units, HandleState.RECLAIMING, HandleState.QUARANTINED):
            return Refusal(Reason.QUARANTINED, "a card waits for an operator's clean")
        return self._why_too_few_on_offer(units) or Refusal(Reason.FULL, self._why_full(units))

    def fits(self, units: int, *freed: HandleState) -> bool:
        """Once the handles in those states are free."""
        return self._fits(units, {one.key: self._room(one, *freed) for one in self.members})

    def how_many_fit(self, units: int) -> int:
        """Of consumers that each take so many."""
        return (
            self._geometry.how_many_fit(units, self._taken_places) if self.is_linked else self.free // units
        )

    def limits(self, held: Sequence[int]) -> Limits:
        """What Placement may admit, beside the consumers' `held` amounts."""
        if not self.is_linked:
            return Limits(self.free, 1, max(self.total, 1), 1)
        return self._geometry.limits(self.total, held, self._taken_places)

    def cost_of_becoming(self, later: "PoolSupply") -> float:
        """To later requests. Without a fabric any cards make a set, so only the fullest pool is preferred."""
        before, after = (self._geometry.cost(self.total, one._taken_places) for one in (self, later))
        return after - before

    def ask(self, units: int, affinity: Affinity | None, *freed: HandleState) -> Ask:
        rooms = {one.key: self._room(one, *freed) for one in self.members}
        cards = [one.candidate(rooms[one.key], one.supply.total) for one in self._cards]
        sets = [own for own, members in self._sets.items() if all(rooms[key] for key in members - own)]
        return Ask(units, cards, sets if self.is_linked else None, affinity)

    def set_of(self, keys: Iterable[int]) -> list[Member]:
        """Those cards, and the switches that go with them."""
        members = self._sets[frozenset(keys)]
        return [one for one in self.members if one.key in members]

    @cached_property
    def _geometry(self) -> Geometry:
        """Its cells count from 0, so that like hosts have equal ones."""
        cells = {one.key: cell for cell, one in enumerate(self.members)}
        sets = self._sets.items()
        return Geometry(
            tuple(Place(len(cards), frozenset(cells[key] for key in keys)) for cards, keys in sets)
        )

    @property
    def _taken_places(self) -> list[Place]:
        """One for each holder of a linked set, and else one for each card."""
        units = defaultdict[str | int, dict[int, int]](dict)
        for cell, one in enumerate(self.members):
            room = self._room(one)
            if gone := int(not room) if self.is_linked else one.supply.total - room:
                units[one.holder or cell][cell] = gone
        return [Place(sum(own.values()), frozenset(own)) for own in units.values()]

    @cached_property
    def _sets(self) -> dict[frozenset[int], frozenset[int]]:
        """The keys of each linked set's members, by those of its cards alone. All members must report it."""
        reported = {
            one.device.last_address: (one.key, _sets_of(one.device))
            for one in self.members
            if self.is_linked and not one.device.missing
        }
        cards, sets = {one.key for one in self._cards}, {}
        for addresses in dict.fromkeys(one for _, own in reported.values() for one in own):
            if all(one in reported and addresses in reported[one][1] for one in addresses):
                members = frozenset(reported[one][0] for one in addresses)
                sets[members & cards] = members
        return dict(sorted(sets.items(), key=lambda item: sorted(item[0])))

    def _room(self, member: Member, *freed: HandleState) -> int:
        supply, withdrawal = member.supply, self._withdrawals[member.key]
        # The clean after its last holder overwrites a tenant's image.
        is_overwritten = bool(freed and supply.cleaning and not supply.held)
        if withdrawal and not (withdrawal.reason is Reason.PRIVATE_IMAGE and is_overwritten):
            return 0
        return max((supply.after_freeing(*freed) if freed else supply).free - member.waiters, 0)

    def _fits(self, units: int, rooms: dict[int, int]) -> bool:
        if not self.is_linked:
            return units <= sum(rooms.values())
        return any(
            len(cards) == units and all(map(rooms.get, members)) for cards, members in self._sets.items()
        )

    def _why_too_few_on_offer(self, units: int) -> Refusal | None:
        if self._fits(units, {one.key: one.supply.free for one in self.members}):
            for one in self.members:
                if one.supply.free and (refusal := self._withdrawals[one.key]):
                    return refusal._replace(
                        detail=f"{one.device.last_address} is off offer: {refusal.detail}"
                    )
        return None

    def _why_full(self, units: int) -> str:
        if not (fitting := [size for size in self.sizes or () if self.fits(size)]):
            return (
                f"it has only {self.free} free"
                if self.free and not self.is_linked
                else "others hold too much of it"
            )
        return f"no linked set of {units} is free, but one of {_listed(fitting)} is"


def choose_apart(asked: Sequence[tuple[PoolSupply, int]]) -> list[Counter[int]] | None:
    """Cards for the units of each of several images, so that no two images meet on a card."""
    picks, used = [Counter[int]() for _ in asked], set[str]()
    for index, (pool, units) in sorted(enumerate(asked), key=lambda one: -one[1][1]):
        rest = PoolSupply((one for one in pool.members if used.isdisjoint(one.reach)), is_silent=False)
        freed = () if rest.fits(units) else (HandleState.RECLAIMING,)
        if not (rest.fits(units, *freed) and (found := choose([rest.ask(units, None, *freed)]))):
            return None
        picks[index] = +found[0]
        used.update(*(one.reach for one in rest.members if one.key in picks[index]))
    return picks


def _sets_of(device: PlacedDevice) -> list[frozenset[str]]:
    """Beside cards that are on a fabric, one that is not can only be had alone."""
    return list(map(frozenset, [[device.last_address]] if device.linked_sets is None else device.linked_sets))


def _why_unable(card: Member, wanted: Wanted) -> Refusal | None:
    wrong_image = why_wrong_image(card.device, wanted.images, card.loaded_uuid) if wanted.images else None
    return wrong_image or (why_no_pair(card.supply) if wanted.is_pair else None)


def _listed(sizes: Sequence[int]) -> str:
    *others, last = map(str, sizes)
    return f"{', '.join(others)} or {last}" if others else last
