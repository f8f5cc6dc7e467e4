"""What a simulated target remembers."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from cyborg.sim.extents import Runs, Space, edited_file, units_in
from cyborg.sim.tree import Tree


class Lvol(msgspec.Struct):
    uuid: str
    runs: Runs
    clear_method: str = "unmap"
    has_snapshot: bool = False


class Lvstore(msgspec.Struct):
    uuid: str
    cluster_size: int
    clusters: int
    zeroing: str
    zeroing_seconds: float
    lvols: dict[str, Lvol] = {}

    @property
    def free_clusters(self) -> int:
        return self.clusters - sum(units_in(one.runs) for one in self.lvols.values())


class Subsystem(msgspec.Struct):
    serial_number: str
    allow_any_host: bool
    hosts: list[str] = []
    listeners: list[dict[str, str]] = []
    namespaces: list[dict[str, Any]] = []


class Memory(msgspec.Struct):
    """All that a restart loses."""

    transports: list[str] = []
    # After a start, volumes are not listed until somebody waits for them.
    is_examining: bool = True
    # The bdev of each, by name.
    controllers: dict[str, str | None] = {}
    nbd_disks: dict[str, str] = {}
    subsystems: dict[str, Subsystem] = {}
    # The name of a controller or a subsystem, once for each connection.
    connections: list[str] = []


class State(msgspec.Struct):
    lvstores: dict[str, Lvstore] = {}
    memory: Memory = msgspec.field(default_factory=Memory)
    # Faults, by the names of methods. A hidden session is one that an older target would not list.
    unanswered: list[str] = []
    absent: list[str] = []
    hides_sessions: bool = False


class Files:
    def __init__(self, tree: Tree, socket: str) -> None:
        self.root = tree.root
        self.socket = tree.root / socket.lstrip("/")
        self._directory = tree.root / "spdk" / socket.replace("/", "_")

    @contextmanager
    def edited(self) -> Iterator[State]:
        with edited_file(self._directory / "state.json", State, State) as state:
            yield state

    def space(self, lvstore: Lvstore) -> Space:
        return Space(self._directory / lvstore.uuid, lvstore.cluster_size)

    def node(self, device: str) -> Path:
        return self.root / device.lstrip("/")
