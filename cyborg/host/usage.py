"""Whether the host itself is using a PCI function."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Final

from cyborg.host import mdev
from cyborg.host.kernel import (
    Kernel,
    is_there,
    link_name,
    names_in,
    paths_matching,
    read,
    read_if_there,
    unless_absent,
)
from cyborg.host.mounts import mounts_of
from cyborg.host.pci import Function
from cyborg.host.processes import device_identity, openers

HAS_MDEV: Final = "it has the mdev"
_IFF_UP = 1
# With multipath, a controller has only a hidden path to its namespace, whose disk is elsewhere.
_NVME_PATH = re.compile(r"(nvme\d+)c\d+(n\d+)")
_NVME_DISK = re.compile(r"nvme\d+n\d+")
# These use a disk without claiming it or becoming its holder.
_USES_WITHOUT_A_CLAIM = {
    "block/loop*/loop/backing_file": "behind a loop device",
    "kernel/config/nvmet/subsystems/*/namespaces/*/device_path": "exported by nvmet",
}


@dataclass(frozen=True, slots=True)
class Parts:
    """What a host driver has made of a function, as sysfs directories."""

    interfaces: list[Path]
    disks: list[Path]
    # Everything that has a device node, disks included.
    nodes: list[Path]


def parts_of(kernel: Kernel, function: Function) -> Parts:
    parts = Parts([], [], [])
    roots = [function.path]
    while roots:
        for name, _, files in os.walk(roots.pop(), onerror=_raise_unless_absent):
            directory = Path(name)
            if hidden := _NVME_PATH.fullmatch(directory.name):
                disk = "".join(hidden.groups())
                roots += [kernel.sys / "block" / disk, kernel.sys / "class/nvme-generic" / f"ng{disk[4:]}"]
            elif directory.parent.name == "net":
                parts.interfaces.append(directory)
            elif (
                directory.parent.name == "block"
                or "partition" in files
                or _NVME_DISK.fullmatch(directory.name)
            ):
                parts.disks.append(directory)
                parts.nodes.append(directory)
            elif "dev" in files:
                parts.nodes.append(directory)
    return parts


def _raise_unless_absent(error: OSError) -> None:
    with unless_absent():
        raise error


def node_name(part: Path) -> str:
    """Its path below /dev."""
    stated = re.search(r"^DEVNAME=(.+)$", read_if_there(part / "uevent") or "", re.MULTILINE)
    return stated[1] if stated else part.name


def own_badge(kernel: Kernel) -> IO[str]:
    """A file that marks a tool as ours when it is given to `Kernel.run`, without locking anything."""
    kernel.lock_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    return (kernel.lock_directory / "badge").open("a")


def host_use(
    kernel: Kernel, function: Function, *, stays_on_host: bool = False, open_nodes: bool = True
) -> str | None:
    """How the host uses the function, or None. Only root sees what other users' processes have open.

    A parent of VFs or mdevs stays on the host, where its link is up and its vendor's daemons have it open.
    With `stays_on_host`, only what a reset or a restart of its driver would disturb counts. Handing out
    its VFs and mdevs disturbs nothing, and needs no check.
    """

    def uses() -> Iterator[str]:
        if read_if_there(function.path / "boot_vga") == "1":
            yield "it is the host's console"
        parts = parts_of(kernel, function)
        yield from _traffic(kernel, function, parts, link_local=not stays_on_host)
        if not stays_on_host:
            yield from (f"{HAS_MDEV} {uuid}" for uuid in mdev.children_of(function))
            yield from filter(None, (hook(kernel, str(function.address)) for hook in kernel.module_use_hooks))
            yield from map(str, openers(kernel, nodes_of(kernel, function, parts) if open_nodes else ()))

    return None if function.is_on_vfio() else first_use(uses)


def use_that_new_vfs_interrupt(kernel: Kernel, function: Function) -> str | None:
    """Many drivers reset a PF when its number of VFs changes. A display goes on."""
    return first_use(lambda: _traffic(kernel, function, parts_of(kernel, function), link_local=False))


def first_use(uses: Callable[[], Iterator[str]]) -> str | None:
    """A look that fails counts as a use."""
    try:
        return next(uses(), None)
    except OSError as error:
        return f"that cannot be ruled out, since {error.filename} cannot be read ({error.strerror})"


def _traffic(kernel: Kernel, function: Function, parts: Parts, *, link_local: bool) -> Iterator[str]:
    yield from _network_uses(kernel, parts, link_local=link_local)
    yield from _disk_uses(kernel, parts)
    if is_there(function.path / "net") and not parts.interfaces and function.driver():
        yield "its interface is in another network namespace"


def lasting_disk_use(kernel: Kernel, function: Function) -> str | None:
    """A mount, a holder or the like, as opposed to a process that may only be looking, or OSError."""
    return next(_disk_uses(kernel, parts_of(kernel, function)), None)


def _network_uses(kernel: Kernel, parts: Parts, *, link_local: bool) -> Iterator[str]:
    for interface in parts.interfaces:
        flags = read(interface / "flags")
        is_up = int(flags, 16) & _IFF_UP if flags else read(interface / "operstate") != "down"
        uppers = [name.removeprefix("upper_") for name in names_in(interface) if name.startswith("upper_")]
        if user := link_name(interface / "master") or next(iter(uppers), None):
            yield f"its interface {interface.name} is part of {user}"
        elif is_up and kernel.has_address(interface.name, link_local=link_local):
            yield f"its interface {interface.name} is up, with an address"


def _disk_uses(kernel: Kernel, parts: Parts) -> Iterator[str]:
    if not parts.disks:
        return
    mounts = mounts_of(kernel, "self")
    # The host's own, for an agent in a container. Where /proc hides them from a user, the helper sees them.
    with suppress(PermissionError):
        mounts += mounts_of(kernel, "1")
    swaps = (read_if_there(kernel.proc / "swaps") or "").split()
    if is_there(kernel.sys / "module/nvmet"):
        # This fails unless configfs is mounted, without which nvmet's exports do not show.
        (kernel.sys / "kernel/config/nvmet").stat()
    quiet_uses = {
        known_as: use
        for pattern, use in _USES_WITHOUT_A_CLAIM.items()
        for name in filter(None, map(read_if_there, paths_matching(kernel.sys, pattern)))
        for known_as in filter(None, (name, device_identity(name)))
    }
    for disk in parts.disks:
        node, number = f"/dev/{node_name(disk)}", read_if_there(disk / "dev")
        # btrfs shows an anonymous device number, so the source's name counts too.
        yield from (
            f"{node} is mounted on {one.point}"
            for one in mounts
            if number == one.device or node == one.source
        )
        if node in swaps:
            yield f"{node} is swap space"
        if use := quiet_uses.get(node) or quiet_uses.get(device_identity(kernel.dev / node_name(disk)) or ""):
            yield f"{node} is {use}"
        yield from (f"{node} is part of {holder}" for holder in names_in(disk / "holders"))


def nodes_of(kernel: Kernel, function: Function, parts: Parts) -> set[str]:
    nodes = {node for hook in kernel.device_node_hooks for node in hook(kernel, str(function.address))}
    return nodes | {f"/dev/{node_name(part)}" for part in parts.nodes}
