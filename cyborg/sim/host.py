"""A simulated host, and what a person or a tenant can do to it. All its state is in its directory."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from cyborg.host.control import DirectControl
from cyborg.host.kernel import read
from cyborg.host.machine import Machine
from cyborg.sim.cards import Card
from cyborg.sim.kernel import SimulatedKernel, locked
from cyborg.sim.tree import Tree, put


class SimulatedHost:
    def __init__(self, root: Path) -> None:
        self.root = root
        self._tree = Tree(root)
        if not self._tree.bus.exists():
            self._tree.create()
        kernel = SimulatedKernel(self._tree)
        self.machine = Machine(kernel, DirectControl(kernel))

    def plug(self, card: Card) -> None:
        self._tree.add(card)

    def unplug(self, address: str) -> Card:
        card = self._tree.card(address)
        self._tree.remove(card)
        return card

    def set_cards(self, cards: Sequence[Card]) -> None:
        """Those that are there already keep their state."""
        present = self._tree.cards()
        for card in present:
            if card not in cards:
                self.unplug(card.address)
        for card in cards:
            if card not in present:
                self.plug(card)

    def change(self, address: str, **faults: Any) -> None:
        """Make a card slow or broken, or mend it."""
        self._tree.describe(replace(self._tree.card(address), **faults))

    def reboot(self) -> None:
        for card in self._tree.cards():
            self._tree.detach(card)
            put(self._tree.path(card.address) / "driver_override", "(null)\n")
            if card.driver:
                self._tree.attach(card, card.driver)
        self._tree.new_boot_id()

    @contextmanager
    def tenant(self, address: str, secret: str) -> Iterator[None]:
        """Open a card through VFIO, and leave data in its memory."""
        card = self._tree.card(address)
        if "vfio" not in (self._tree.driver(card) or ""):
            raise FileNotFoundError(f"{address} is not bound to a VFIO driver.")
        with locked(self._tree.vfio_node(card), wait=True):
            put(self._tree.private(address) / "memory", secret)
            yield

    def memory(self, address: str) -> str | None:
        """What a tenant has left in the card since its last reset."""
        return read(self._tree.private(address) / "memory")

    def driver(self, address: str) -> str | None:
        return self._tree.driver(self._tree.card(address))

    def writes(self, address: str) -> list[str]:
        """The attributes that have been written for a card, in order."""
        return (read(self._tree.private(address) / "writes") or "").split()
