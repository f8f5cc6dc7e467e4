"""What Placement should say about a deployable. No I/O."""

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from cyborg.conductor.allocation.pools import PoolAllocator
from cyborg.conductor.allocation.transitions import why_not_on_offer
from cyborg.db.models import Deployable, Device, Handle, Host
from cyborg.objects import names
from cyborg.objects.states import TAKEN_STATES, HandleState
from cyborg.openstack.placement import Inventory


@dataclass(frozen=True, slots=True)
class DesiredProvider:
    inventories: Mapping[str, Inventory]
    traits: frozenset[str]

    def digest(self, generation: int) -> str:
        facts = (generation, sorted(self.inventories.items()), sorted(self.traits))
        return hashlib.sha256(repr(facts).encode()).hexdigest()


def desired_provider(
    host: Host,
    device: Device,
    deployable: Deployable,
    handles: Sequence[Handle],
    consumers: Mapping[int, str],
) -> DesiredProvider:
    is_withdrawn = host.silent or why_not_on_offer(device) is not None
    if deployable.pool:
        # Placement sees one allocation for all that a consumer has here.
        held: Counter[str] = Counter()
        for handle in handles:
            if handle.id in consumers:
                held[consumers[handle.id]] += handle.amount
        inventory = _sized(
            PoolAllocator(deployable, handles), [*held.values()], deployable.unallocated, is_withdrawn
        )
    else:
        is_one_tenants = bool(device.image and device.image.is_private)
        inventory = _counted(handles, deployable.unallocated, is_withdrawn or is_one_tenants)
    return DesiredProvider({deployable.resource_class: inventory}, frozenset(deployable.traits))


def traits_to_publish(
    published: frozenset[str], deployable: Deployable, wanted: DesiredProvider
) -> frozenset[str]:
    """Ours, and those that others have put on the provider."""
    # A database that was restored has forgotten the functions that we published since.
    others = {one for one in published if not one.startswith(names.FUNCTION_TRAIT_PREFIX)}
    return frozenset(others - {*deployable.owned_traits}) | wanted.traits


def _sized(
    allocator: PoolAllocator, amounts: Sequence[int], unallocated: int, is_withdrawn: bool
) -> Inventory:
    limits, held = allocator.limits(amounts), sum(amounts)
    total = max(allocator.total, 1)
    available = 0 if is_withdrawn else held - min(unallocated, held) + limits.free
    return Inventory(
        total=total,
        reserved=max(total - available, 0),
        min_unit=limits.min_unit,
        max_unit=limits.max_unit,
        step_size=limits.step_size,
    )


def _counted(handles: Sequence[Handle], unallocated: int, is_withdrawn: bool) -> Inventory:
    present = [one for one in handles if one.is_usable or one.state is not HandleState.FREE]
    units = [one for one in present if not one.companion]
    free = sum(one.state is HandleState.FREE for one in units)
    held = sum(one.state in TAKEN_STATES and one.is_usable for one in units)
    # Placement has no empty inventory, and deleting a provider breaks nova-compute's cache.
    total = max(len(units), 1)
    if is_withdrawn or any(one.companion and one.state is not HandleState.FREE for one in present):
        reserved = total
    elif total == 1 and held and units[0].stateful:
        # Nova frees the allocation on its own schedule, so reserving at release would be too late.
        reserved = 1
    else:
        reserved = total - free - held + min(unallocated, held)
    return Inventory(total=total, reserved=reserved, max_unit=total)
