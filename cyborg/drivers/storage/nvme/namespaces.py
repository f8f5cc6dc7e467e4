"""A disk's namespaces and their layout. Each step starts from what is there, so it can be resumed."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from cyborg.drivers.storage.nvme import answers
from cyborg.drivers.storage.nvme.answers import Namespace, Shape
from cyborg.drivers.storage.nvme.disk import Disk, status_of
from cyborg.host.errors import HostError
from cyborg.host.tools import Ran

_FORMAT = 0x80
_NO_CAPACITY, _NO_NSID = 0x115, 0x116
_WRITE_PROTECTION = 0x84
# Disks round a namespace up to a unit that few of them state.
_UNITS = [1 << power for power in range(20, 35)]
# At its own limit the kernel resets the controller, so ours comes first.
_MARGIN = 60


def sizes(shapes: Mapping[int, Shape]) -> dict[int, int]:
    return {nsid: shape.size for nsid, shape in shapes.items()}


def shapes_of(namespaces: Mapping[int, Namespace]) -> dict[int, Shape]:
    return {nsid: one.shape for nsid, one in namespaces.items()}


def listed(disk: Disk) -> tuple[list[int], list[int]]:
    """The NSIDs that are attached, and those that are not."""
    attached = disk.ask(answers.namespace_ids, "list-ns")
    every = disk.ask(answers.namespace_ids, "list-ns", "--all") if disk.identity.manages_namespaces else []
    return attached, [nsid for nsid in every if nsid not in attached]


def identify(disk: Disk, nsids: Iterable[int]) -> dict[int, Namespace]:
    return {nsid: disk.ask(answers.namespace, "id-ns", f"--namespace-id={nsid}") for nsid in sorted(nsids)}


def attachment(disk: Disk, nsid: int) -> tuple[str, str]:
    return f"--namespace-id={nsid}", f"--controllers={disk.identity.controller_id}"


def attach(disk: Disk, nsids: Sequence[int]) -> None:
    if nsids:
        with disk.alone():
            for nsid in nsids:
                disk.do("attach-ns", *attachment(disk, nsid))


def reach_all(disk: Disk) -> dict[int, Namespace]:
    """Attach every namespace, and lift its write protection. By NSID, in order."""
    attached, detached = listed(disk)
    attach(disk, detached)
    found = identify(disk, (*attached, *detached))
    for nsid in (nsid for nsid, one in found.items() if one.is_write_protected):
        options = (f"--namespace-id={nsid}", f"--feature-id={_WRITE_PROTECTION}", "--value=0")
        with disk.alone():
            if disk.attempt("set-feature", *options).status:
                raise HostError(
                    f"Namespace {nsid} of {disk.address} is write-protected, until a power cycle or for good."
                )
    return found


def restore(disk: Disk, found: Mapping[int, Namespace], wanted: Sequence[Shape]) -> Mapping[int, Namespace]:
    """The controller picks NSIDs, so a layout is only the shapes, in order."""
    shapes = shapes_of(found)
    if [*shapes.values()] == wanted:
        return found
    if len(shapes) == len(wanted):
        for (nsid, shape), as_wanted in zip(shapes.items(), wanted, strict=True):
            if (shape.flbas, shape.dps) != (as_wanted.flbas, as_wanted.dps):
                format_namespace(disk, nsid, as_wanted, erase_setting=0)
        found = reach_all(disk)
    if [*shapes_of(found).values()] != wanted and disk.identity.manages_namespaces:
        with disk.alone():
            for nsid in found:
                delete(disk, nsid)
        # Or the kernel might take a new namespace for the old one with its NSID.
        disk.wait_for_nodes({})
        for shape in wanted:
            _create(disk, shape).check(f"Making a namespace on {disk.address}")
        found = reach_all(disk)
    if [*shapes_of(found).values()] != wanted:
        raise HostError(f"{disk.address} cannot be given back the namespaces that it had.")
    return found


def allocate_the_rest(disk: Disk, found: Mapping[int, Namespace]) -> Mapping[int, Namespace]:
    """A deleted namespace's data can show in the next one made."""
    if not (disk.identity.manages_namespaces and disk.identify().unallocated_bytes):
        return found
    last, has_made_room = max(found), False
    while free := disk.identify().unallocated_bytes:
        refusal = _create_largest(disk, found[last].shape, free)
        if refusal == _NO_NSID and not has_made_room:
            # One namespace must then cover both the last and the rest.
            with disk.alone():
                delete(disk, last)
            disk.wait_for_nodes(sizes(shapes_of({nsid: found[nsid] for nsid in found if nsid != last})))
            has_made_room = True
        elif refusal and free >= _UNITS[-1]:
            raise HostError(f"{disk.address} has {free} bytes of spare capacity that no erase can reach.")
        elif refusal:
            # The disk gives nobody a piece this small.
            break
    return reach_all(disk)


def _create_largest(disk: Disk, like: Shape, free: int) -> int | None:
    """Return the disk's reason if it makes none."""
    amounts = dict.fromkeys(free // unit * unit // like.block_size for unit in (like.block_size, *_UNITS))
    for blocks in filter(None, amounts):
        if (status := status_of(ran := _create(disk, replace(like, blocks=blocks)))) == _NO_NSID:
            return status
        if status != _NO_CAPACITY:
            ran.check(f"Allocating the spare capacity of {disk.address}")
            return None
    return _NO_CAPACITY


def format_namespace(disk: Disk, nsid: int, shape: Shape, erase_setting: int) -> None:
    """As a raw command: `nvme format` of 2.2 to 2.4 drops its timeout, and the kernel's own is a minute."""
    index = answers.format_index(shape.flbas)
    dword = index & 0xF | shape.flbas & 0x10 | (shape.dps & 0xF) << 5 | erase_setting << 9 | index >> 4 << 12
    options = (f"--opcode={_FORMAT}", f"--namespace-id={nsid}", f"--cdw10={dword}", _timeout(disk))
    with disk.alone():
        disk.attempt("admin-passthru", *options).check(f"The format of namespace {nsid} of {disk.address}")


def delete(disk: Disk, nsid: int) -> None:
    disk.do("delete-ns", f"--namespace-id={nsid}", _timeout(disk))


def _create(disk: Disk, shape: Shape) -> Ran:
    return disk.attempt(
        "create-ns",
        f"--nsze={shape.blocks}",
        f"--ncap={shape.blocks}",
        f"--flbas={shape.flbas}",
        f"--dps={shape.dps}",
        f"--nmic={shape.nmic}",
        _timeout(disk),
    )


def _timeout(disk: Disk) -> str:
    return f"--timeout={int(disk.seconds_left + _MARGIN) * 1000}"
