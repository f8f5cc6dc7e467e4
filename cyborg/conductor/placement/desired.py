"""What Placement should say about a deployable. No I/O."""

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import gcd

from cyborg.conductor.placement.loading import ProviderRecords
from cyborg.db.models import Deployable, Handle
from cyborg.objects import names, profiles
from cyborg.objects.rules.availability import why_withdrawn
from cyborg.objects.rules.pools import Member, PoolSupply
from cyborg.objects.rules.supply import Supply
from cyborg.objects.states import TAKEN_STATES
from cyborg.openstack.placement import Inventory

# By consumer: the amount of each class.
Allocations = Mapping[str, Mapping[str, int]]


@dataclass(frozen=True, slots=True)
class DesiredProvider:
    inventories: Mapping[str, Inventory]
    traits: frozenset[str]

    def digest(self, generation: int) -> str:
        facts = (generation, sorted(self.inventories.items()), sorted(self.traits))
        return hashlib.sha256(repr(facts).encode()).hexdigest()


def desired_provider(records: ProviderRecords, allocations: Allocations) -> DesiredProvider:
    """The provider's allocations count only if it `needs_allocations`."""
    deployable = records.deployable
    inventories = _by_size(records, allocations) if _is_sold_by_size(records) else None
    return DesiredProvider(
        inventories or {deployable.resource_class: _inventory(records)}, frozenset(deployable.traits)
    )


def needs_allocations(records: ProviderRecords) -> bool:
    return _is_sold_by_size(records) and bool(records.consumers)


def is_ours(resource_class: str, deployable: Deployable) -> bool:
    return resource_class in deployable.owned_classes or profiles.is_size_class(resource_class)


def _is_sold_by_size(records: ProviderRecords) -> bool:
    deployable = records.deployable
    return deployable.resource_class == profiles.MEMORY_CLASS and deployable.has_size_classes is not None


def _by_size(records: ProviderRecords, allocations: Allocations) -> dict[str, Inventory]:
    """Each size's class admits just what fits, so the memory only has to add up."""
    supply, held = records.deployable.supply(records.handles), _held([records])
    is_on_offer = why_withdrawn(records.device, supply, is_silent=records.host.silent) is None
    fits = {shape: supply.how_many_fit(*shape) * is_on_offer for shape in supply.shapes}
    sizes = {*held, *(size for (size, _), count in fits.items() if count)} or {1}
    free = supply.most_memory() if is_on_offer else 0
    total = max(supply.total, sum(held) + free, 1)
    available = sum(held) - min(records.deployable.unallocated, sum(held)) + free if is_on_offer else 0
    # A consumer that adds a slice asks for the sum of its slices.
    most = max(free + max(held, default=0), *sizes)
    memory = Inventory(total, total - available, most, min(sizes), gcd(*sizes))
    inventories = {profiles.MEMORY_CLASS: memory}
    for shape, places in supply.shapes.items():
        capacity = fits[shape] + _allocated_holders(records, shape, allocations) * is_on_offer
        total = max(places, capacity)
        inventories[profiles.size_class(*shape)] = Inventory(total, total - capacity, total)
    return inventories


def _allocated_holders(
    records: ProviderRecords, shape: tuple[int, int | None], allocations: Allocations
) -> int:
    """Nova allocates before it binds, so counting allocations would oversell. Older holders have none."""
    holders = Counter(
        records.consumers[one.id]
        for one in records.handles
        if one.id in records.consumers and one.status.has_shape(*shape)
    )
    name = profiles.size_class(*shape)
    return sum(min(count, allocations.get(consumer, {}).get(name, 0)) for consumer, count in holders.items())


def _inventory(records: ProviderRecords) -> Inventory:
    host, device, deployable, handles, *_ = records
    if deployable.pool_id is not None:
        total = max(deployable.num_accelerators, 1)
        return Inventory(total=total, reserved=total, max_unit=total)
    if deployable.is_pool:
        cards = [
            one
            for one in records.members
            if one.deployable.resource_class == deployable.resource_class or one.device.is_fabric_switch
        ]
        members = (Member(one.deployable.id, one.device, one.deployable.supply(one.handles)) for one in cards)
        return _sized(PoolSupply(members, is_silent=host.silent), _held(cards), deployable.unallocated, False)
    supply = deployable.supply(handles)
    is_withdrawn = why_withdrawn(device, supply, is_silent=host.silent) is not None
    if deployable.sizing:
        return _sized(supply, _held([records]), deployable.unallocated, is_withdrawn)
    return _counted(supply, handles, deployable.unallocated, is_withdrawn)


def _held(cards: Sequence[ProviderRecords]) -> list[int]:
    """Placement sees one allocation for all that a consumer has on a provider."""
    held: Counter[str] = Counter()
    for card in cards:
        for handle in card.handles:
            if handle.id in card.consumers and not (handle.companion or card.device.is_fabric_switch):
                held[card.consumers[handle.id]] += handle.amount
    return list(held.values())


def traits_to_publish(
    published: frozenset[str], deployable: Deployable, wanted: DesiredProvider
) -> frozenset[str]:
    """Ours, and those that others have put on the provider."""
    # A database that was restored has forgotten the functions that we published since.
    others = {one for one in published if not one.startswith(names.FUNCTION_TRAIT_PREFIX)}
    return frozenset(others - {*deployable.owned_traits}) | wanted.traits


def _sized(
    supply: Supply | PoolSupply, amounts: Sequence[int], unallocated: int, is_withdrawn: bool
) -> Inventory:
    limits, held = supply.limits(amounts), sum(amounts)
    total = max(supply.total, 1)
    available = 0 if is_withdrawn else held - min(unallocated, held) + limits.free
    return Inventory(
        total=total,
        reserved=max(total - available, 0),
        min_unit=limits.min_unit,
        max_unit=limits.max_unit,
        step_size=limits.step_size,
    )


def _counted(supply: Supply, handles: Sequence[Handle], unallocated: int, is_withdrawn: bool) -> Inventory:
    held = [one for one in handles if one.state in TAKEN_STATES and one.is_usable and not one.companion]
    # Placement has no empty inventory, and deleting a provider breaks nova-compute's cache.
    total = max(supply.total, 1)
    if is_withdrawn or supply.is_companion_taken:
        reserved = total
    elif total == 1 and held and held[0].stateful:
        # Nova frees the allocation on its own schedule, so reserving at release would be too late.
        reserved = 1
    else:
        reserved = total - supply.free - len(held) + min(unallocated, len(held))
    return Inventory(total=total, reserved=reserved, max_unit=total)
