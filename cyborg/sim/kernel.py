"""Reacts to writes and opens as Linux does, its hazards included."""

import errno
import fcntl
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from cyborg.common.loop import Loop
from cyborg.host.kernel import Kernel, read
from cyborg.sim.cards import Card
from cyborg.sim.files import put
from cyborg.sim.mdevs import vfio_node_of
from cyborg.sim.tree import Tree

_EVENT_POLL = 0.2


def _error(code: int) -> OSError:
    return OSError(code, os.strerror(code))


@contextmanager
def locked(path: Path, *, wait: bool = False) -> Iterator[None]:
    """A file lock stands for an open device: it works between processes, and ends with its owner."""
    with path.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except BlockingIOError:
            raise _error(errno.EBUSY) from None
        yield


class SimulatedKernel(Kernel):
    def __init__(self, tree: Tree) -> None:
        super().__init__(tree.root / "sys")
        self._tree = tree

    def write(self, attribute: Path, text: str) -> None:
        if not attribute.exists():
            raise _error(errno.ENOENT)
        if attribute.name in ("unbind", "drivers_probe"):
            address = text
        else:
            address = attribute.resolve().relative_to(self._tree.path("").resolve()).parts[0]
        if not (self._tree.bus / "devices" / address).exists():
            raise _error(errno.ENODEV)
        card = self._tree.card(address)
        self._record(card, attribute.name)
        match attribute.name:
            case "driver_override":
                put(attribute, f"{text.strip() or '(null)'}\n")
            case "unbind":
                self._unbind(card)
            case "drivers_probe":
                self._probe(card)
            case "reset" if text.strip() == "1":
                self._reset(card)
            case "reset":
                raise _error(errno.EINVAL)
            case "control":
                self._tree.set_power_control(card, text.strip())
            case "sriov_numvfs":
                self._set_vf_count(card, int(text))
            case "create":
                self._create_mdev(card, attribute.parent.name, text.strip())
            case "remove":
                self._remove_mdev(card, attribute.parent.name)
            case _:
                raise _error(errno.EACCES)

    @contextmanager
    def hold(self, node: Path) -> Iterator[None]:
        with locked(node):
            yield

    def has_address(self, interface: str, *, link_local: bool) -> bool:
        return any(card.interface == interface and card.used_by_host for card in self._tree.cards())

    def watch(self, on_event: Callable[[], None]) -> Callable[[], None]:
        seen = read(self._tree.events)

        def poll() -> None:
            nonlocal seen
            if (latest := read(self._tree.events)) != seen:
                seen = latest
                on_event()

        loop = Loop("watch for device events", poll, _EVENT_POLL)
        loop.start()
        return loop.stop

    def _unbind(self, card: Card) -> None:
        self._wait_until_closed(card)
        self._tree.detach(card)

    def _wait_until_closed(self, card: Card) -> None:
        if "vfio" in (self._tree.driver(card) or ""):
            with locked(self._tree.vfio_node(card), wait=True):
                pass

    def _set_vf_count(self, card: Card, count: int) -> None:
        vfs = self._tree.vfs(card)
        if count > card.total_vfs:
            raise _error(errno.ERANGE)
        if count == len(vfs):
            return
        if "vfio" in (self._tree.driver(card) or "vfio"):
            raise _error(errno.ENOENT)
        if count and vfs:
            raise _error(errno.EBUSY)
        for vf in vfs:
            self._wait_until_closed(vf)
        self._tree.set_vf_count(card, count)

    def _create_mdev(self, card: Card, mdev_type: str, uuid: str) -> None:
        time.sleep(card.bind_seconds)
        with locked(self._tree.path(card.address) / "vendor", wait=True):
            mdevs = self._tree.mdevs(card)
            if (self.sys / "bus/mdev/devices" / uuid).exists():
                raise _error(errno.EEXIST)
            if card.bind_fails or not mdevs.available(mdev_type):
                raise _error(errno.ENOSPC)
            mdevs.create(mdev_type, uuid)
        self._tree.announce()

    def _remove_mdev(self, card: Card, uuid: str) -> None:
        with (
            locked(vfio_node_of(self._tree.root, uuid), wait=True),
            locked(self._tree.path(card.address) / "vendor", wait=True),
        ):
            if card.reset_fails:
                raise _error(errno.EIO)
            self._tree.mdevs(card).remove(uuid)
        self._tree.announce()

    def _probe(self, card: Card) -> None:
        """It succeeds whether or not a driver takes the card."""
        override = read(self._tree.path(card.address) / "driver_override")
        driver = card.driver if override == "(null)" else override
        if self._tree.driver(card) or not driver or not (self._tree.bus / "drivers" / driver).exists():
            return
        if "vfio" in driver:
            time.sleep(card.bind_seconds)
            if card.bind_fails or card.iommu_group == "none" or self._tree.vfs(card):
                return
        self._tree.attach(card, driver)

    def _reset(self, card: Card) -> None:
        """It succeeds under a running tenant."""
        time.sleep(card.reset_seconds)
        if card.reset_fails:
            raise _error(errno.ENOTTY)
        (self._tree.private(card.address) / "memory").unlink(missing_ok=True)

    def _record(self, card: Card, attribute: str) -> None:
        with (self._tree.private(card.address) / "writes").open("a") as journal:
            journal.write(f"{attribute}\n")
