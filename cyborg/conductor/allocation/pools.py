"""What still fits on a deployable of a sized class. No I/O."""

from collections.abc import Sequence

from cyborg.db.models import Deployable, Handle
from cyborg.objects.geometry import Geometry, Limits, Place
from cyborg.objects.names import new_uuid
from cyborg.objects.states import HandleState

# The fields of a HandleReport that are stored as they are.
HANDLE_FACTS = (
    "type",
    "info",
    "needs_agent",
    "stateful",
    "managed",
    "numa_node",
    "withheld",
    "amount",
    "cells",
    "companion",
)


def makes_handles(deployable: Deployable) -> bool:
    """Whether its handles are made at bind and go at release, as volumes do."""
    return bool(deployable.pool and deployable.pool.template)


class PoolAllocator:
    def __init__(
        self, deployable: Deployable, handles: Sequence[Handle], *, once_reclaimed: bool = False
    ) -> None:
        self._deployable = deployable
        assert deployable.pool
        self._pool = deployable.pool
        self.total: int = self._pool.total
        open_states = (HandleState.FREE, HandleState.RECLAIMING) if once_reclaimed else (HandleState.FREE,)
        self._taken = [one for one in handles if one.state not in open_states]
        self._usable = [one for one in handles if one.is_usable and one.cells]
        self._open = {_place(one): one for one in self._usable if one.state in open_states}
        self._geometry = Geometry(tuple(map(_place, self._usable)), self._pool.one_size_at_a_time)

    def why_never(self, amount: int) -> str | None:
        """The reason, if nothing of that size could be made even if all were free."""
        if makes_handles(self._deployable):
            step = self._pool.step
            fits = amount % step == 0 and amount <= self.total
            return None if fits else f"it makes multiples of {step}, up to {self.total}"
        sizes = sorted({one.amount for one in self._usable})
        return None if amount in sizes else f"its sizes are {', '.join(map(str, sizes)) or 'none, for now'}"

    def take(self, amount: int) -> Handle | None:
        """The handle for that amount, which then counts as taken. A new one is in no session yet."""
        if makes_handles(self._deployable):
            handle = self._new_handle(amount) if amount <= self._unused() else None
        else:
            place = self._geometry.choose(amount, self._taken_places())
            handle = self._open[place] if place else None
        if handle:
            self._taken.append(handle)
        return handle

    def limits(self, held: Sequence[int]) -> Limits:
        if makes_handles(self._deployable):
            step = self._pool.step
            return Limits(max(self._unused(), 0), step, max(self.total, step, *held), step)
        return self._geometry.limits(self.total, held, self._taken_places())

    def _unused(self) -> int:
        return int(self.total - self._pool.taken_by_others - sum(one.amount for one in self._taken))

    def _taken_places(self) -> list[Place]:
        # A handle from before the device was sliced is all of it.
        everything = frozenset(cell for one in self._usable for cell in one.cells or ())
        return [_place(one) if one.cells else Place(one.amount, everything) for one in self._taken]

    def _new_handle(self, amount: int) -> Handle:
        facts = {name: getattr(self._pool.template, name) for name in HANDLE_FACTS} | {"amount": amount}
        uuid = new_uuid()
        return Handle(
            uuid=uuid,
            key=uuid,
            deployable_id=self._deployable.id,
            state=HandleState.FREE,
            missing=False,
            **facts,
        )


def _place(handle: Handle) -> Place:
    return Place(handle.amount, frozenset(handle.cells or ()))
