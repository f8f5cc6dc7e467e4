"""Which of the host's notes stand in the way of work, since they are about the same hardware."""

from collections.abc import Collection

from cyborg.agent.state.holders import Note, State
from cyborg.host import pci
from cyborg.host.kernel import Kernel
from cyborg.objects.geometry import Geometry, Place
from cyborg.objects.reports import DeviceIdentity, DeviceReport, HandleReport


def function_of(handle: HandleReport | None) -> str | None:
    """The PCI function that its holder gets, if it is one."""
    if handle is None or handle.type != "PCI":
        return None
    return "{domain}:{bus}:{device}.{function}".format_map(handle.info)


def parent_of(kernel: Kernel, address: str) -> str | None:
    parent = pci.function_named(kernel, address).parent_address()
    return str(parent) if parent else None


def slice_in_the_way(state: State, device: DeviceReport, key: str) -> Note | None:
    """The note of another slice that cannot exist together with this one."""
    for deployable in device.deployables:
        places = {one.key: Place(one.amount, frozenset(one.cells)) for one in deployable.handles if one.cells}
        if key not in places or deployable.pool is None:
            continue
        geometry = Geometry(tuple(places.values()), deployable.pool.one_size_at_a_time)
        for note in state.notes_on(device.identity):
            other = places.get(note.handle_key)
            if other and note.handle_key != key and geometry.exclude_each_other(places[key], other):
                return note
    return None


def separate_vf_in_the_way(state: State, device: DeviceIdentity) -> Note | None:
    """The note of a held VF of this card that was delegated by itself."""
    on_its_vfs = (note for note in state.notes if note.parent == device.address)
    return next((note for note in on_its_vfs if note.holder and not note.is_on(device)), None)


def held_nearby(
    state: State, device: DeviceIdentity, own_keys: Collection[str], neighbours: Collection[str]
) -> str | None:
    """A function of the device, or of those neighbours, that is held by other than these handles."""
    addresses = {device.address, *neighbours}
    for note in state.notes:
        is_own = note.is_on(device)
        is_near = is_own or not addresses.isdisjoint((note.address, note.function, note.parent))
        if note.holder and is_near and not (is_own and note.handle_key in own_keys):
            return note.function or note.address
    return None


def overlap(kernel: Kernel, state: State, device: DeviceReport, handle: HandleReport) -> str | None:
    """What it shares with another's holder, after a delegation or an IOMMU group has changed."""
    address = function_of(handle)
    for note in state.notes:
        if note.is_placeholder and note.function and note.function in (address, device.identity.address):
            return f"a request from before the take-over holds {note.function}"
    if address is None or not state.notes:
        return None
    function = pci.function_named(kernel, address)
    neighbours = {str(one) for one in (*function.group_members(), function.parent_address()) if one}

    def is_in_the_way(note: Note) -> bool:
        is_own = note.is_on(device.identity) and (note.handle_key == handle.key or bool(handle.cells))
        return (
            note.holder is not None and not is_own and (note.parent == address or note.function in neighbours)
        )

    if (found := next(filter(is_in_the_way, state.notes), None)) is None:
        return None
    return f"{address} shares its hardware with {found.function or found.address}, which a request holds"
