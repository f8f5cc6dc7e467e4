"""A sliced GPU or a board in one state, as the conductor's own code sees it, but with no services.

Each is a value: a bind or a release gives another. `held` has what each of its consumers was given.
"""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cache
from random import Random
from typing import NamedTuple

from cyborg.conductor.allocation.amounts import AmountAllocator
from cyborg.conductor.placement.desired import desired_provider
from cyborg.conductor.placement.loading import ProviderRecords
from cyborg.db.models import Deployable, Device, Handle, Host, Request
from cyborg.objects import profiles
from cyborg.objects.reports import PoolReport
from cyborg.objects.rules import ranking, topology
from cyborg.objects.rules.availability import Wanted
from cyborg.objects.rules.pools import Member, PoolSupply
from cyborg.objects.states import DeviceStatus, HandleState
from cyborg.sim.hardware.nvidia.boards import BOARDS
from cyborg.tests.support import ai_server

_HOST = Host(silent=False)


class Slot(NamedTuple):
    amount: int
    cells: tuple[int, ...]
    compute: int | None = None
    is_alternative: bool = False

    @classmethod
    def of(cls, report):
        return cls(report.amount, tuple(report.cells), report.compute, report.is_alternative)


def _device(**facts):
    return Device(type="GPU", status=DeviceStatus.ENABLED, missing=False, is_fabric_switch=False, **facts)


def _handle(number, is_held, **facts):
    state = HandleState.HELD if is_held else HandleState.FREE
    return Handle(id=number, state=state, missing=False, companion=False, **{"amount": 1, **facts})


def _deployable(number, resource_class, **facts):
    return Deployable(id=number, resource_class=resource_class, traits=[], unallocated=0, **facts)


@dataclass(frozen=True, eq=False)
class Table:
    """All that a model's card could be sliced into."""

    total: int
    slots: tuple[Slot, ...]
    one_size_at_a_time: bool = False


class _Recorded:
    @cache  # noqa: B019 (there are few states, and they are met again and again)
    def admits(self, shape, pending=()):
        """By Placement's rules, beside the `pending` shapes that it has admitted and that are not bound."""
        inventories, used = self._published()
        used = sum((Counter(self.allocation(one)) for one in pending), used)
        return all(
            (one := inventories.get(name))
            and one.min_unit <= amount <= min(one.max_unit, one.total - one.reserved - used[name])
            and amount % one.step_size == 0
            for name, amount in self.allocation(shape).items()
        )

    @cache  # noqa: B019
    def cost(self, shape):
        """None if the ranking refuses it."""
        group = ranking.Group(self.resource_class, Wanted(shape[0], compute=shape[1]))
        found = ranking.rank({"only": self._provider()}, {0: group}, {0: ["only"]}, luck=Random(0))
        return found.choices[0].cost if found.choices else None

    def holding(self, given):
        return replace(self, held=self.held | {given})

    def without(self, given):
        return replace(self, held=self.held - {given})

    @cache  # noqa: B019
    def _published(self):
        allocations = {str(one): self.allocation(self._shape_of(one)) for one in self.held}
        inventories = desired_provider(self._records(), allocations).inventories
        return inventories, sum(map(Counter, allocations.values()), Counter())


@dataclass(frozen=True)
class SlicedGpu(_Recorded):
    """A shape is a size, and a compute or None."""

    table: Table
    held: frozenset[Slot] = frozenset()
    resource_class = profiles.MEMORY_CLASS

    def allocation(self, shape):
        return profiles.allocation(profiles.with_size_class(self._group(shape)))

    @cache  # noqa: B019
    def choose(self, shape):
        """What a bind would give, or None."""
        records = self._records()
        request = Request(amount=shape[0], group=self._group(shape))
        handle = AmountAllocator(records.deployable, records.handles).take(request)
        return handle and self.table.slots[handle.id]

    def _group(self, shape):
        size, compute = shape
        group = {f"resources:{self.resource_class}": str(size)}
        return {**group, profiles.COMPUTE_KEY: str(compute)} if compute else group

    def _shape_of(self, slot):
        return slot.amount, slot.compute if slot.is_alternative else None

    @cache  # noqa: B019
    def _records(self):
        slots = list(enumerate(self.table.slots))
        sizing = PoolReport(total=self.table.total, one_size_at_a_time=self.table.one_size_at_a_time)
        return ProviderRecords(
            _HOST,
            _device(),
            _deployable(0, self.resource_class, sizing=sizing, has_size_classes=True),
            [_handle(number, one in self.held, **one._asdict()) for number, one in slots],
            {number: str(one) for number, one in slots if one in self.held},
        )

    def _provider(self):
        _, device, deployable, handles, *_ = self._records()
        return ranking.Provider("only", (Member(0, device, deployable.supply(handles)),))


@dataclass(frozen=True)
class Board(_Recorded):
    """The pool of an HGX H100. A shape is a number of GPUs, and None."""

    held: frozenset[tuple[int, ...]] = frozenset()
    resource_class = "PGPU"

    def allocation(self, shape):
        return {self.resource_class: shape[0]}

    @cache  # noqa: B019
    def choose(self, shape):
        picks = topology.choose([PoolSupply(self._provider().members, is_silent=False).ask(shape[0], None)])
        return picks and tuple(sorted(+picks[0]))

    def _shape_of(self, gpus):
        return len(gpus), None

    @cache  # noqa: B019
    def _records(self):
        address_of = dict(zip(ai_server.MODULE_IDS, ai_server.GPUS, strict=True))
        sets = [[address_of[module] for module in one] for one in BOARDS["hgx-h100"].partitions.values()]
        holders, cards = {gpu: str(gpus) for gpus in self.held for gpu in gpus}, []
        for gpu, address in enumerate(ai_server.GPUS):
            device = _device(
                last_address=address,
                numa_node=ai_server.NUMA_NODES[gpu],
                pcie_path=ai_server.PCIE_SWITCHES[gpu].split("/"),
                linked_sets=[one for one in sets if address in one],
            )
            handles, consumers = [_handle(gpu, gpu in holders)], {gpu: holders[gpu]} if gpu in holders else {}
            cards.append(
                ProviderRecords(_HOST, device, _deployable(gpu, self.resource_class), handles, consumers)
            )
        pool = _deployable(len(cards), self.resource_class, is_pool=True)
        return ProviderRecords(_HOST, cards[0].device, pool, [], {}, cards)

    def _provider(self):
        cards = self._records().members
        members = (
            Member(gpu, one.device, one.deployable.supply(one.handles), holder=one.consumers.get(gpu))
            for gpu, one in enumerate(cards)
        )
        return ranking.Provider("only", tuple(members), is_pool=True)
