"""Reacts to writes and opens as Linux does, its hazards included."""

import errno
import fcntl
import os
import socket
import struct
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

from cyborg.common.loop import Loop
from cyborg.host import mdev
from cyborg.host.blocks import BlockDevice
from cyborg.host.errors import DeviceUnavailable, HostError
from cyborg.host.kernel import Kernel, read, unless_absent
from cyborg.host.tools import Ran
from cyborg.sim import disks, parts
from cyborg.sim.cards import Card
from cyborg.sim.disks import SimulatedBlockDevice
from cyborg.sim.files import put
from cyborg.sim.mdevs import vfio_node_of
from cyborg.sim.tree import VFIO, Tree, hooks_of

_EVENT_POLL = 0.2
_PAGE = 4096


def os_error(code: int) -> OSError:
    return OSError(code, os.strerror(code))


@contextmanager
def locked(path: Path, *, wait: bool = False) -> Iterator[None]:
    """A file lock stands for an open device: it works between processes, and ends with its owner."""
    with path.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except BlockingIOError:
            raise os_error(errno.EBUSY) from None
        yield


class SimulatedKernel(Kernel):
    def __init__(self, tree: Tree) -> None:
        super().__init__(tree.root / "sys")
        self._tree = tree

    def write(self, attribute: Path, content: str | bytes) -> None:
        if not attribute.exists():
            raise os_error(errno.ENOENT)
        data = content.encode() if isinstance(content, str) else content
        text = data[:_PAGE].decode(errors="replace")
        if attribute.name in ("new_id", "remove_id"):
            self._change_vfio_ids(":".join(text.split()), is_added=attribute.name == "new_id")
            return
        if attribute.name in ("bind", "unbind", "drivers_probe"):
            address = text
        else:
            address = self._tree.address_of(attribute)
        if not (self._tree.bus / "devices" / address).exists():
            raise os_error(errno.ENODEV)
        card = self._tree.card(address)
        self._record(card, attribute.name)
        if hooks_of(card).write(self._tree, card, attribute, data):
            return
        match attribute.name:
            case "driver_override":
                put(attribute, f"{text.strip() or '(null)'}\n")
            case "unbind":
                self._unbind(card)
            case "drivers_probe":
                self._probe(card)
            case "bind":
                self._bind(card, attribute.parent.name)
            case "reset" if text.strip() == "1":
                self._reset(card)
            case "reset":
                raise os_error(errno.EINVAL)
            case "control":
                time.sleep(card.wake_seconds if text.strip() == "on" else 0)
                self._tree.set_power_control(card, text.strip())
            case "sriov_numvfs":
                self._set_vf_count(card, int(text))
            case "create":
                self._create_mdev(card, attribute.parent.name, text.strip())
            case "remove":
                self._remove_mdev(card, attribute.parent.name)
            case _:
                raise os_error(errno.EACCES)

    @contextmanager
    def hold(self, node: Path) -> Iterator[None]:
        with locked(node):
            yield

    @contextmanager
    def open_block(self, node: Path) -> Iterator[BlockDevice]:
        with locked(node), node.open("r+b", buffering=0) as file, disks.counted_as_open(node):
            yield SimulatedBlockDevice(node, file.fileno())

    def flush(self, path: Path) -> None:
        disks.flush(path)

    def ioctl(self, node: Path, request: int, argument: bytes) -> None:
        if not node.exists():
            raise os_error(errno.ENOENT)
        for card in self._tree.cards():
            if hooks_of(card).ioctl(self._tree, card, node, request, argument):
                self._record(card, "ioctl")
                return
        raise os_error(errno.ENOTTY)

    def read_registers(self, group: Path, address: str, length: int) -> bytes:
        card = self._tree.card(address)
        with locked(group):
            return hooks_of(card).registers(self._tree, card).ljust(length, b"\0")[:length]

    @contextmanager
    def open_vfio(self, group: Path, name: str) -> Iterator[bytes]:
        found = mdev.find(self, name)
        card = self._tree.card(found.parent_address if found else name)
        with locked(group):
            if card.open_fails:
                raise os_error(errno.EPERM)
            # VFIO fills in a VF's ids, which its own configuration space lacks.
            yield struct.pack("<HH", *(int(part, 16) for part in card.ids.split(":")))

    def connect(self, where: str | tuple[str, int], timeout: float) -> socket.socket:
        ours, theirs = socket.socketpair()
        if not any(accept(self._tree, where, theirs) for accept in parts.LISTENERS):
            with ours, theirs:
                raise os_error(errno.ECONNREFUSED)
        ours.settimeout(timeout)
        return ours

    def run(self, command: Sequence[str], timeout: float, lock: IO[str] | None = None) -> Ran:
        if (tool := parts.TOOLS.get(Path(command[0]).name)) is None:
            raise DeviceUnavailable(f"{command[0]} is not installed on this host.")
        answer: futures.Future[Ran] = futures.Future()
        # As a child process would, it keeps the lock after it has been given up on.
        inherited = [os.dup(lock.fileno())] if lock else []

        def work() -> None:
            try:
                with ExitStack() as stack:
                    for descriptor in inherited:
                        stack.callback(os.close, descriptor)
                    ran = tool(self._tree, command[1:])
                answer.set_result(ran)
            except Exception as error:
                answer.set_exception(error)

        threading.Thread(target=work, name="simulated tool", daemon=True).start()
        if not futures.wait([answer], timeout).done:
            raise HostError(f"{command[0]} did not finish in {timeout:.0f} s.")
        return answer.result()

    def library(self, name: str) -> Any:
        if name not in parts.LIBRARIES:
            raise ImportError(f"No module named {name!r}")
        return parts.LIBRARIES[name](self._tree)

    def has_address(self, interface: str, *, link_local: bool) -> bool:
        return any(card.interface == interface and card.used_by_host for card in self._tree.cards())

    def watch(self, on_event: Callable[[str | None], None]) -> Callable[[], None]:
        events = self._tree.events
        seen = events.stat().st_size if events.exists() else 0

        def poll() -> None:
            nonlocal seen
            with unless_absent(), events.open("rb") as file:
                file.seek(seen)
                for line in file:
                    seen += len(line)
                    on_event(line.decode().strip() or None)

        loop = Loop("watch for device events", poll, _EVENT_POLL)
        loop.start()
        return loop.stop

    def _unbind(self, card: Card) -> None:
        with self._tree.journal.step("detach", card.address):
            driver = self._tree.driver(card)
            # As in Linux, the link goes before the driver is asked to let go.
            (self._tree.path(card.address) / "driver").unlink(missing_ok=True)
            self._wait_until_closed(card, driver)
            self._tree.detach(card)

    def _wait_until_closed(self, card: Card, driver: str | None) -> None:
        node = self._tree.vfio_node(card) if "vfio" in (driver or "") else self._tree.references(card)
        if node.exists():
            with locked(node, wait=True):
                pass

    def _change_vfio_ids(self, ids: str, *, is_added: bool) -> None:
        known = self._tree.vfio_ids()
        if not (is_added or ids in known):
            raise os_error(errno.ENODEV)
        self._tree.set_vfio_ids(known | {ids} if is_added else known - {ids})
        for card in self._tree.cards():
            if is_added and card.ids == ids and self._override(card) in (None, VFIO):
                self._attach(card, VFIO)

    def _set_vf_count(self, card: Card, count: int) -> None:
        vfs = self._tree.vfs(card)
        if count > card.total_vfs:
            raise os_error(errno.ERANGE)
        if count == len(vfs):
            return
        if "vfio" in (self._tree.driver(card) or "vfio"):
            raise os_error(errno.ENOENT)
        if count and vfs:
            raise os_error(errno.EBUSY)
        for vf in vfs:
            self._wait_until_closed(vf, self._tree.driver(vf))
        self._tree.set_vf_count(card, count)

    def _create_mdev(self, card: Card, mdev_type: str, uuid: str) -> None:
        time.sleep(card.bind_seconds)
        with locked(self._tree.path(card.address) / "vendor", wait=True):
            mdevs = self._tree.mdevs(card)
            if (self.sys / "bus/mdev/devices" / uuid).exists():
                raise os_error(errno.EEXIST)
            if card.bind_fails or not mdevs.available(mdev_type):
                raise os_error(errno.ENOSPC)
            with self._tree.journal.step("create_mdev", card.address, mdev_type, uuid):
                mdevs.create(mdev_type, uuid)
        self._tree.announce(card.address)

    def _remove_mdev(self, card: Card, uuid: str) -> None:
        with (
            locked(vfio_node_of(self._tree.root, uuid), wait=True),
            locked(self._tree.path(card.address) / "vendor", wait=True),
        ):
            if card.reset_fails:
                raise os_error(errno.EIO)
            with self._tree.journal.step("remove_mdev", card.address, uuid):
                self._tree.mdevs(card).remove(uuid)
        self._tree.announce(card.address)

    def _probe(self, card: Card) -> None:
        """It succeeds whether or not a driver takes the card."""
        self._attach(card, self._override(card) or self._tree.first_driver(card))

    def _bind(self, card: Card, driver: str) -> None:
        override = self._override(card)
        if driver not in ([override] if override else [card.driver, self._tree.first_driver(card)]):
            raise os_error(errno.ENODEV)
        if self._tree.driver(card):
            raise os_error(errno.EBUSY)
        self._attach(card, driver)
        if not self._tree.driver(card):
            raise os_error(errno.EINVAL)

    def _override(self, card: Card) -> str | None:
        override = read(self._tree.path(card.address) / "driver_override")
        return None if override == "(null)" else override

    def _attach(self, card: Card, driver: str | None) -> None:
        if self._tree.driver(card) or not driver or not (self._tree.bus / "drivers" / driver).exists():
            return
        if "vfio" in driver:
            time.sleep(card.bind_seconds)
            if card.bind_fails or card.iommu_group == "none" or self._tree.vfs(card):
                return
        with self._tree.journal.step("attach", card.address, driver):
            self._tree.attach(card, driver)

    def _reset(self, card: Card) -> None:
        """It succeeds under a running tenant."""
        time.sleep(card.reset_seconds)
        if card.reset_fails:
            raise os_error(errno.ENOTTY)
        (self._tree.private(card.address) / "memory").unlink(missing_ok=True)
        hooks_of(card).was_reset(self._tree, card)

    def _record(self, card: Card, attribute: str) -> None:
        with (self._tree.private(card.address) / "writes").open("a") as journal:
            journal.write(f"{attribute}\n")
