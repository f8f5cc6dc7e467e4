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
from cyborg.sim.tree import VFIO, Tree, put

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
        address = text if attribute.name in ("unbind", "drivers_probe") else attribute.parent.name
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
            case _:
                raise _error(errno.EACCES)

    @contextmanager
    def hold(self, node: Path) -> Iterator[None]:
        with locked(node):
            yield

    def has_address(self, interface: str) -> bool:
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
        if "vfio" in (self._tree.driver(card) or ""):
            # For as long as a tenant has it open.
            with locked(self._tree.vfio_node(card), wait=True):
                pass
        self._tree.detach(card)

    def _probe(self, card: Card) -> None:
        """It succeeds whether or not a driver takes the card."""
        override = read(self._tree.path(card.address) / "driver_override")
        driver = card.driver if override == "(null)" else override
        if self._tree.driver(card) or not driver or not (self._tree.bus / "drivers" / driver).exists():
            return
        if driver == VFIO:
            time.sleep(card.bind_seconds)
            if card.bind_fails or card.iommu_group == "none":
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
