"""Which of the host's holder records stand in the way of a task, since they are about the same hardware."""

from collections.abc import Collection

from cyborg.agent.state.holder_record import HolderRecord
from cyborg.agent.state.holders import Holders
from cyborg.host import pci
from cyborg.host.kernel import Kernel
from cyborg.objects.handle_info import pci_address
from cyborg.objects.reports import DeviceIdentity, DeviceReport, HandleReport
from cyborg.objects.rules.geometry import Geometry, Place


def function_of(handle: HandleReport | None) -> str | None:
    """The PCI function that its holder gets, if it is one."""
    return pci_address(handle.info) if handle and handle.type == "PCI" else None


def parent_of(kernel: Kernel, address: str) -> str | None:
    parent = pci.function_named(kernel, address).parent_address()
    return str(parent) if parent else None


def slice_in_the_way(holders: Holders, device: DeviceReport, key: str) -> HolderRecord | None:
    """The record of another slice that cannot exist together with this one."""
    for deployable in device.deployables:
        places = {one.key: Place(one.amount, frozenset(one.cells)) for one in deployable.handles if one.cells}
        if key not in places or deployable.pool is None:
            continue
        geometry = Geometry(tuple(places.values()), deployable.pool.one_size_at_a_time)
        for record in holders.on(device.identity):
            other = places.get(record.handle_key)
            if other and record.handle_key != key and geometry.exclude_each_other(places[key], other):
                return record
    return None


def rival_in_the_way(holders: Holders, device: DeviceReport, key: str) -> HolderRecord | None:
    """The record of a handle of another deployable, where those are ways to sell the same hardware."""
    if not device.has_rival_parts:
        return None
    # Only handles of the first deployable can be absent, as slices are while their VFs are gone.
    parts = {one.key: part.key for part in device.deployables[1:] for one in part.handles}
    return next(
        (one for one in holders.on(device.identity) if parts.get(one.handle_key) != parts.get(key)), None
    )


def separate_vf_in_the_way(holders: Holders, device: DeviceIdentity) -> HolderRecord | None:
    """The record of a held VF of this card that was delegated by itself."""
    on_its_vfs = holders.with_parent(device.address)
    return next((record for record in on_its_vfs if record.holder and not record.is_on(device)), None)


def held_nearby(
    holders: Holders, device: DeviceIdentity, own_keys: Collection[str], neighbours: Collection[str]
) -> str | None:
    """A function of the device, or of those neighbours, that is held by other than these handles."""
    addresses = {device.address, *neighbours}
    for record in holders.records:
        is_own = record.is_on(device)
        is_near = is_own or not addresses.isdisjoint((record.address, record.function, record.parent))
        if record.holder and is_near and not (is_own and record.handle_key in own_keys):
            return record.function or record.address
    return None


def overlap(kernel: Kernel, holders: Holders, device: DeviceReport, handle: HandleReport) -> str | None:
    """Why the handle overlaps a held one, as it may after a delegation or an IOMMU group has changed."""
    address = function_of(handle)
    for record in holders.with_function(filter(None, (address, device.identity.address))):
        if record.is_placeholder:
            return f"a request from before the take-over holds {record.function}"
    if address is None or not holders.records:
        return None
    function = pci.function_named(kernel, address)
    neighbours = {str(one) for one in (*function.group_members(), function.parent_address()) if one}

    def is_in_the_way(record: HolderRecord) -> bool:
        # Slices and rivals have checks of their own, which leave the report as it is.
        is_checked_apart = bool(handle.cells) or device.has_rival_parts
        is_own = record.is_on(device.identity) and (record.handle_key == handle.key or is_checked_apart)
        return record.holder is not None and not is_own

    near = (*holders.with_parent(address), *holders.with_function(sorted(neighbours)))
    if (found := next(filter(is_in_the_way, near), None)) is None:
        return None
    return f"{address} shares its hardware with {found.function or found.address}, which a request holds"
