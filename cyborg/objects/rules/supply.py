"""What a deployable has, and what of that is free. No I/O."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, cast

from cyborg.objects.reports import PoolReport
from cyborg.objects.rules.geometry import Geometry, Limits, Place
from cyborg.objects.states import TAKEN_STATES, HandleState


class HandleStatus(NamedTuple):
    """All of a handle that decides what its deployable can give."""

    state: HandleState
    is_usable: bool
    companion: bool
    amount: int
    cells: frozenset[int]
    compute: int | None = None
    is_alternative: bool = False

    @property
    def place(self) -> Place:
        return Place(self.amount, self.cells)

    def has_shape(self, amount: int, compute: int | None) -> bool:
        return self.amount == amount and (self.compute == compute if compute else not self.is_alternative)


class Supply:
    """Amounts are in units, or in gigabytes if the deployable has a sized class."""

    def __init__(
        self, sizing: PoolReport | None, handles: Iterable[HandleStatus], rival: HandleState | None = None
    ) -> None:
        """`rival` is the state of another part of the device, which has to be free first."""
        self._rival = rival
        self.is_sized = sizing is not None
        self._sizing = sizing
        self._handles = [
            one for one in handles if one.is_usable or one.companion or one.state is not HandleState.FREE
        ]
        units = [one for one in self._handles if not one.companion]
        amounts = Counter[HandleState]()
        for handle in units:
            amounts[handle.state] += handle.amount if sizing else 1
        companions = [one for one in self._handles if one.companion]
        self.has_companion = bool(companions)
        self.is_companion_usable = any(one.is_usable for one in companions)
        # A card's unit cannot be had while its second function is in use.
        self.is_companion_taken = any(one.state is not HandleState.FREE for one in companions)
        self.total = sizing.total if sizing else amounts.total()
        in_use = amounts.total() - amounts[HandleState.FREE] + (sizing.taken_by_others if sizing else 0)
        self.free = 0 if self.is_companion_taken or rival else max(self.total - in_use, 0)
        self.held = sum(amounts[state] for state in TAKEN_STATES)
        # Work on a whole GPU sets aside every slice that it could make, and those overlap.
        self.cleaning = (
            self.total
            if rival is HandleState.RECLAIMING
            else min(amounts[HandleState.RECLAIMING], self.total)
        )
        self.quarantined = min(amounts[HandleState.QUARANTINED], self.total)
        # For volumes: what every size is a multiple of.
        self.step = sizing.step if sizing and sizing.template else None
        # For a sliced device: the slices that it can make.
        is_sliced = sizing is not None and sizing.template is None
        self.sizes = tuple(sorted({one.amount for one in units if one.is_usable})) if is_sliced else None
        self.has_usable_handle = self.step is not None or any(one.is_usable for one in units)

    def fingerprint(self) -> object:
        """Equal for those that can give the same, whoever holds the rest."""
        amounts = (self.total, self.free, self.cleaning, self.quarantined, self.step, self._rival)
        # Units and volumes are interchangeable, so only their sums count.
        distinct = sorted(
            (
                *(one.amount, sorted(one.cells), one.compute or 0, one.is_alternative, one.is_usable),
                HandleState.HELD if one.state in TAKEN_STATES else one.state,
            )
            for one in self._handles
            if one.companion or self.sizes is not None
        )
        return amounts, self.has_usable_handle, self._sizing and self._sizing.one_size_at_a_time, distinct

    def why_never(self, amount: int, compute: int | None = None) -> str | None:
        """The reason, if it could not give that amount even if all were free."""
        if compute and self.sizes and amount in self.sizes:
            own = sorted({one for size, one in self.shapes if size == amount and one})
            known = f"a compute of {' or '.join(map(str, own))}" if own else "no compute of their own"
            return None if compute in own else f"its slices of {amount} GB have {known}"
        if self.sizes is not None:
            listed = ", ".join(map(str, self.sizes)) or "none, for now"
            return None if amount in self.sizes else f"its sizes are {listed}"
        if self.step is not None and (amount % self.step or amount > self.total):
            return f"it makes multiples of {self.step}, up to {self.total}"
        return f"it has only {self.total} in all" if amount > self.total else None

    def fits(self, amount: int, compute: int | None = None) -> bool:
        return amount <= self.free if self.sizes is None else self.how_many_fit(amount, compute) > 0

    def how_many_fit(self, amount: int, compute: int | None = None) -> int:
        """Of slices, if no other is made."""
        return self._geometry_with(amount, compute).how_many_fit(amount, self._taken_places)

    def most_memory(self) -> int:
        """The largest sum of slices that still fits."""
        return self._geometry.most(self._taken_places)

    def place_for(self, amount: int, compute: int | None = None) -> Place | None:
        """The best free slice of that shape."""
        return self._geometry_with(amount, compute).choose(amount, self._taken_places)

    @cached_property
    def shapes(self) -> Counter[tuple[int, int | None]]:
        """The number of places for each size by itself, and with each compute that it has."""
        slices = [one for one in self._handles if one.cells]
        by_size = Counter((one.amount, cast(int | None, None)) for one in slices if not one.is_alternative)
        return by_size + Counter((one.amount, one.compute) for one in slices if one.compute)

    def limits(self, held: Sequence[int]) -> Limits:
        """What one inventory may admit of a sized class, beside the consumers' `held` amounts."""
        if self.step is not None:
            return Limits(self.free, self.step, max(self.total, self.step, *held), self.step)
        return self._geometry.limits(self.total, held, self._taken_places)

    def cost_of_becoming(self, later: "Supply") -> float:
        """To later requests. A volume fits anywhere in its store, so it costs nothing."""
        if self.sizes is None:
            return 0
        before, after = (self._geometry.cost(self.total, one._taken_places) for one in (self, later))
        return after - before

    def after_freeing(self, *states: HandleState) -> "Supply":
        """What it will be once the handles in those states are free."""
        freed = (
            one._replace(state=HandleState.FREE) if one.state in states else one for one in self._handles
        )
        return Supply(self._sizing, freed, None if self._rival in states else self._rival)

    def after_taking(self, handle: HandleStatus) -> "Supply":
        """What a sized class will be once that slice or volume is given out."""
        taken = handle._replace(state=HandleState.HELD, is_usable=False)
        return Supply(self._sizing, [*self._handles, taken], self._rival)

    def after_giving(self, amount: int, compute: int | None = None) -> "Supply | None":
        """Of a sized class, as a bind would. None if it does not fit."""
        if self.sizes is None:
            cells = frozenset[int]() if self.fits(amount) else None
        else:
            cells = place.cells if (place := self.place_for(amount, compute)) else None
        return (
            None
            if cells is None
            else self.after_taking(HandleStatus(HandleState.HELD, False, False, amount, cells))
        )

    def after_taking_units(self, count: int) -> "Supply":
        free = [
            index
            for index, one in enumerate(self._handles)
            if one.state is HandleState.FREE and not one.companion
        ]
        handles = (
            one._replace(state=HandleState.HELD) if index in free[:count] else one
            for index, one in enumerate(self._handles)
        )
        return Supply(self._sizing, handles, self._rival)

    def shut_out(self) -> "Supply":
        """Once a rival part of its device is held."""
        return Supply(self._sizing, self._handles, HandleState.HELD)

    def _geometry_with(self, amount: int, compute: int | None) -> Geometry:
        if not compute:
            return self._geometry
        others = (one for one in self._geometry.places if one.size != amount)
        own = (one.place for one in self._handles if one.is_usable and one.has_shape(amount, compute))
        return replace(self._geometry, places=(*others, *own))

    @cached_property
    def _geometry(self) -> Geometry:
        slices = (one for one in self._handles if one.is_usable and one.cells and not one.is_alternative)
        places = sorted((one.place for one in slices), key=lambda one: (one.size, min(one.cells)))
        return Geometry(tuple(places), self._sizing is not None and self._sizing.one_size_at_a_time)

    @cached_property
    def _taken_places(self) -> list[Place]:
        # A handle from before the device was sliced occupies all of it.
        everything = frozenset(cell for place in self._geometry.places for cell in place.cells)
        taken = (one for one in self._handles if one.state is not HandleState.FREE)
        rival = [Place(self.total, everything)] if self._rival else []
        return [*rival, *(Place(one.amount, one.cells or everything) for one in taken)]
