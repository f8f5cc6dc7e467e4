"""What Placement should say about a deployable. No I/O."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from cyborg.conductor.lifecycle import why_not_on_offer
from cyborg.db.models import Deployable, Device, Handle, Host
from cyborg.objects.states import TAKEN_STATES, HandleState
from cyborg.openstack.placement import Inventory


@dataclass(frozen=True, slots=True)
class Offer:
    inventories: Mapping[str, Inventory]
    traits: frozenset[str]


def offer(host: Host, device: Device, deployable: Deployable, handles: Sequence[Handle]) -> Offer:
    units = [one for one in handles if one.is_usable or one.state is not HandleState.FREE]
    free = sum(one.state is HandleState.FREE for one in units)
    held = sum(one.state in TAKEN_STATES and one.is_usable for one in units)
    # Placement has no empty inventory, and deleting a provider breaks nova-compute's cache.
    total = max(len(units), 1)
    if host.silent or why_not_on_offer(device):
        reserved = total
    elif total == 1 and held and units[0].stateful:
        # Nova frees the allocation on its own schedule, so reserving at release would be too late.
        reserved = 1
    else:
        reserved = total - free - held + min(deployable.unallocated, held)
    inventory = Inventory(total=total, reserved=reserved, max_unit=total)
    return Offer({deployable.resource_class: inventory}, frozenset(deployable.traits))
