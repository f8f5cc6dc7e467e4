"""A simulated host, and what a person or a tenant can do to it. All its state is in its directory."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from cyborg.host.kernel import names_in, read
from cyborg.objects.names import as_uuid
from cyborg.sim import container, hardware
from cyborg.sim.cards import Card
from cyborg.sim.files import put
from cyborg.sim.kernel import SimulatedKernel, locked
from cyborg.sim.mdevs import vfio_node_of
from cyborg.sim.parts import Software
from cyborg.sim.tree import Tree, config_space, hooks_of


class SimulatedHost:
    def __init__(self, root: Path) -> None:
        hardware.load()
        self.root = root
        self.tree = Tree(root)
        if not self.tree.bus.exists():
            self.tree.create()
        container.start_on_the_host(root)
        self.tree.finish_abandoned_steps()
        self.kernel = SimulatedKernel(self.tree)
        self._software: list[Software] = []

    def install(self, software: Software) -> None:
        software.install(self.tree)
        self._software.append(software)

    def plug(self, card: Card) -> None:
        self.tree.add(card)

    def unplug(self, address: str) -> Card:
        card = self.tree.card(address)
        self.tree.remove(card)
        return card

    def set_cards(self, cards: Sequence[Card]) -> None:
        """Those that are there already keep their state."""
        present = [card for card in self.tree.physical_cards() if card.brought_by is None]
        for card in present:
            if card not in cards:
                self.unplug(card.address)
        for card in cards:
            if card not in present:
                self.plug(card)

    def change(self, address: str, **faults: Any) -> None:
        """Make a card slow or broken, or mend it."""
        self.tree.describe(replace(self.tree.card(address), **faults))

    def fall_off_the_bus(self, address: str) -> None:
        """Until the next reboot."""
        (self.tree.path(address) / "config").write_bytes(b"\xff" * 4096)

    def suffer_fatal_error(self, address: str) -> None:
        counter = self.tree.path(address) / "aer_dev_fatal"
        put(counter, f"TOTAL_ERR_FATAL {int(counter.read_text().split()[-1]) + 1}\n")

    @contextmanager
    def hanging(self, address: str) -> Iterator[None]:
        """Reads of the card's configuration space block meanwhile."""
        config = self.tree.path(address) / "config"
        saved = config.rename(self.tree.private(address) / "config")
        os.mkfifo(config)
        writer = os.open(config, os.O_RDWR)
        try:
            yield
        finally:
            saved.replace(config)
            os.close(writer)

    @contextmanager
    def driver_holding_on(self, address: str) -> Iterator[None]:
        """An unbind from its host driver blocks meanwhile, though no process has the card open."""
        references = self.tree.references(self.tree.card(address))
        references.touch()
        with locked(references):
            yield

    @contextmanager
    def process(self, program: str, *nodes: str) -> Iterator[int]:
        """A process of the host that has these paths open. Yields its id."""
        pid = max(map(int, filter(str.isdecimal, names_in(self.kernel.proc))), default=1) + 1
        directory = self.kernel.proc / str(pid)
        put(directory / "comm", f"{program[:15]}\n")
        (directory / "exe").symlink_to(f"/usr/bin/{program}")
        (directory / "fd").mkdir()
        for descriptor, node in enumerate(nodes, 3):
            (directory / "fd" / str(descriptor)).symlink_to(node)
        try:
            yield pid
        finally:
            shutil.rmtree(directory)

    def move_agent_into_container(self, volumes: Sequence[str] = (), namespaces: Sequence[str] = ()) -> None:
        container.move_into_container(self.root, volumes, namespaces)

    def load_iommufd(self) -> None:
        """What VFIO takes from now on gets a node of its own, beside its group's."""
        (self.kernel.sys / "module/iommufd").mkdir(parents=True)

    def reboot(self) -> None:
        self.tree.set_vfio_ids({card.ids for card in self.tree.physical_cards() if card.in_vfio_ids})
        for card in self.tree.physical_cards():
            path = self.tree.path(card.address)
            self.tree.set_vf_count(card, 0)
            self.tree.detach(card)
            put(path / "driver_override", "(null)\n")
            put(path / "aer_dev_fatal", "TOTAL_ERR_FATAL 0\n")
            (path / "config").write_bytes(config_space(card))
            hooks_of(card).rebooted(self.tree, card)
            if driver := self.tree.first_driver(card):
                self.tree.attach(card, driver)
        for software in self._software:
            software.rebooted(self.tree)
        self.tree.new_boot_id()

    @contextmanager
    def tenant(self, name: str, secret: str) -> Iterator[None]:
        """Open a function (by address) or an mdev (by UUID) through VFIO, and leave data in its memory."""
        if as_uuid(name):
            node = vfio_node_of(self.root, name)
        elif "vfio" in (self.driver(name) or "") or (self.tree.path(name) / "vfio-dev").exists():
            node = self.tree.vfio_node(self.tree.card(name))
        else:
            raise FileNotFoundError(f"{name} is not bound to a VFIO driver.")
        with locked(node, wait=True):
            put(self.tree.private(name) / "memory", secret)
            yield

    def memory(self, name: str) -> str | None:
        """What a tenant has left in it since its last reset."""
        return read(self.tree.private(name) / "memory")

    def driver(self, address: str) -> str | None:
        return self.tree.driver(self.tree.card(address))

    def writes(self, address: str) -> list[str]:
        """The attributes that have been written for a card, in order."""
        return (read(self.tree.private(address) / "writes") or "").split()
