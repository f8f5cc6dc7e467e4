"""NVIDIA's Fabric Manager, and the routes that it sets. Any process can drive it through its files."""

import itertools
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import IO

from cyborg.common.serialisation import from_json, to_json
from cyborg.common.waiting import result_within
from cyborg.drivers.gpu.nvidia.software.nvfm import Answer, Call, Function, Partition, Status
from cyborg.host.kernel import Kernel, read
from cyborg.host.pci import Address
from cyborg.sim.files import put
from cyborg.sim.hardware.nvidia.boards import BOARDS, Board
from cyborg.sim.hardware.nvidia.card import Nvidia, gpu_at
from cyborg.sim.kernel import locked
from cyborg.sim.tree import Tree

_PID = "901"
_BARE_METAL, _SHARED, _VGPU = range(3)


@dataclass(frozen=True, slots=True)
class Settings:
    board: str
    mode: int
    address: str
    enabled: bool
    activation_seconds: float


@dataclass(slots=True)
class _State:
    settings: Settings
    boot_id: str = ""
    is_running: bool = False
    starts: int = 0
    # The VFs of each partition that the switches route, by its id. They go on without the daemon.
    routed: dict[str, list[str]] = field(default_factory=dict)
    # After a start with --restart: when it exits unless it has been told what is active.
    exits_at: float | None = None
    refusal: int = Status.NOT_CONFIGURED
    # The status that each of these functions gives, having done nothing.
    failing: dict[str, int] = field(default_factory=dict)

    @property
    def board(self) -> Board:
        return BOARDS[self.settings.board]

    def routed_modules(self) -> set[int]:
        return {module for one in self.routed for module in self.board.partitions[int(one)]}


class FabricManager:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._directory = tree.root / "fabric"
        self._file = self._directory / "state.json"

    def configure(self, settings: Settings) -> None:
        """With the settings that it has already, nothing changes."""
        if not self._file.exists() or from_json(self._file.read_text(), _State).settings != settings:
            for name in ("changing", "serving"):
                put(self._directory / name, "")
            put(self._file, to_json(_State(settings)))
            self.boot()

    def boot(self) -> None:
        with self._changing() as state:
            self._boot(state)

    def start(
        self, *, restart: bool = False, seconds: float = 60, refusal: int = Status.NOT_CONFIGURED
    ) -> None:
        """Afresh, or as with --restart: it then gives `refusal` until it is told what is active.

        It exits if that takes more than `seconds`. NVIDIA does not say which code it refuses with.
        """
        with self._changing() as state:
            state.is_running, state.starts, state.refusal = True, state.starts + 1, refusal
            state.exits_at = time.time() + seconds if restart else None
            state.routed = state.routed if restart else {}

    def stop(self) -> None:
        """It finishes the call that it is serving."""
        with self.hanging():
            self.kill()

    def kill(self) -> None:
        """A call that it is serving may have had its effect, and gets no answer."""
        with self._changing() as state:
            state.is_running = False

    def hanging(self) -> AbstractContextManager[None]:
        """Calls get no answer meanwhile."""
        return locked(self._directory / "serving", wait=True)

    def fail(self, function: Function, status: int | None) -> None:
        """None mends it."""
        with self._changing() as state:
            state.failing.pop(function, None)
            state.failing |= {} if status is None else {function: status}

    def is_running(self) -> bool:
        with self._changing() as state:
            return state.is_running

    def is_serving(self) -> bool:
        """It runs, and does not wait to be told what is active."""
        with self._changing() as state:
            return state.is_running and state.exits_at is None

    def active(self) -> dict[int, list[str]]:
        """The addresses of each routed partition's GPUs, by its id, whether or not the daemon runs."""
        with self._changing() as state:
            partitions = {int(one): state.board.partitions[int(one)] for one in state.routed}
        gpus = self._gpus()
        return {key: sorted(gpus[one] for one in ids if one in gpus) for key, ids in partitions.items()}

    def links(self) -> dict[tuple[str, str], int]:
        """The number of links between each two GPUs, the lower address first, as nvswitch-audit counts."""
        gpus = sorted(self._gpus().values())
        with self._changing() as state:
            is_all_to_all = state.settings.mode == _BARE_METAL and state.starts
        groups = [gpus] if is_all_to_all else self.active().values()
        linked = {pair for group in groups for pair in itertools.combinations(group, 2)}
        return {one: state.board.links_per_gpu * (one in linked) for one in itertools.combinations(gpus, 2)}

    def ask(self, kernel: Kernel, call: Call, seconds: int, lock: IO[str]) -> Answer:
        """It stands in for the function of that name in the driver's `nvfm` module."""
        return result_within(lambda: self.answer(call), seconds) or Answer(Status.TIMEOUT)

    def answer(self, call: Call) -> Answer:
        if not self._file.exists():
            return Answer(Status.CONNECTION_NOT_VALID)
        with locked(self._directory / "serving", wait=True):
            with self._changing() as before:
                answer = self._serve(before, call)
            if call.function in (Function.ACTIVATE, Function.ACTIVATE_WITH_VFS) and not answer.status:
                time.sleep(before.settings.activation_seconds)
                with self._changing() as after:
                    if not after.is_running or after.starts != before.starts:
                        return Answer(Status.CONNECTION_NOT_VALID)
        return answer

    def _serve(self, state: _State, call: Call) -> Answer:
        if not state.is_running or call.address != state.settings.address:
            return Answer(Status.CONNECTION_NOT_VALID)
        if call.function in state.failing:
            return Answer(state.failing[call.function])
        if state.settings.mode == _BARE_METAL:
            return Answer(Status.NOT_SUPPORTED)
        if call.function is Function.SET_ACTIVATED:
            return Answer(self._resume(state, call.partition_ids))
        if state.exits_at is not None:
            return Answer(state.refusal)
        partitions = self._supported(state)
        if call.function is Function.LIST:
            listed = (Partition(key, str(key) in state.routed, ids) for key, ids in partitions.items())
            return Answer(Status.SUCCESS, tuple(listed))
        if (partition_id := call.partition_ids[0]) not in partitions:
            return Answer(Status.BADPARAM)
        if call.function is Function.DEACTIVATE:
            was_active = state.routed.pop(str(partition_id), None) is not None
            return Answer(Status.SUCCESS if was_active else Status.UNINITIALIZED)
        vfs = [str(Address(*one)) for one in call.vfs]
        if not (status := self._why_not_activated(state, call.function, partitions[partition_id], vfs)):
            state.routed[str(partition_id)] = vfs
        return Answer(status)

    def _supported(self, state: _State) -> dict[int, tuple[int, ...]]:
        """From the H100 on it lists every partition, whatever its health."""
        if not state.board.is_trained_by_software:
            return dict(state.board.partitions)
        present = self._gpus().keys()
        return {key: ids for key, ids in state.board.partitions.items() if {*ids} <= present}

    def _why_not_activated(
        self, state: _State, function: Function, modules: Sequence[int], vfs: list[str]
    ) -> Status:
        if state.settings.mode != (_SHARED if function is Function.ACTIVATE else _VGPU):
            return Status.NOT_SUPPORTED
        if not state.routed_modules().isdisjoint(modules):
            return Status.IN_USE
        addresses = self._gpus()
        gpus = [gpu for one in modules if one in addresses and (gpu := gpu_at(self._tree, addresses[one]))]
        if len(gpus) < len(modules):
            return Status.NVLINK_ERROR
        parents = [self._tree.card(one).parent if one in self._tree.addresses() else None for one in vfs]
        if function is Function.ACTIVATE_WITH_VFS and parents != [gpu.card.address for gpu in gpus]:
            return Status.BADPARAM
        if state.board.is_trained_by_software and len(gpus) > 1 and any(gpu.state().mig for gpu in gpus):
            return Status.GENERIC_ERROR
        return Status.SUCCESS

    def _resume(self, state: _State, partition_ids: Sequence[int]) -> Status:
        if state.exits_at is None:
            return Status.NOT_SUPPORTED
        if not state.board.partitions.keys() >= {*partition_ids}:
            return Status.BADPARAM
        modules = [module for one in partition_ids for module in state.board.partitions[one]]
        if len(modules) != len({*modules}):
            return Status.BADPARAM
        state.routed = {str(one): state.routed.get(str(one), []) for one in partition_ids}
        state.exits_at = None
        return Status.SUCCESS

    def _gpus(self) -> dict[int, str]:
        """Their addresses, by module id."""
        # VFs are left out before they are read, since they come and go.
        physical = (one for one in self._tree.addresses() if not (self._tree.path(one) / "physfn").exists())
        cards = (self._tree.card(one) for one in physical if (self._tree.private(one) / "card.json").exists())
        return {
            card.inside.module_id: card.address
            for card in cards
            if isinstance(card.inside, Nvidia) and card.inside.module_id
        }

    def _boot(self, state: _State) -> None:
        state.is_running, state.starts = state.settings.enabled, int(state.settings.enabled)
        state.routed, state.exits_at = {}, None

    @contextmanager
    def _changing(self) -> Iterator[_State]:
        with locked(self._directory / "changing", wait=True):
            state = from_json(before := self._file.read_text(), _State)
            # The process that rebooted the host may not have known of this daemon.
            if state.boot_id != (boot_id := read(self._tree.root / "proc/sys/kernel/random/boot_id") or ""):
                state.boot_id = boot_id
                self._boot(state)
            if state.exits_at is not None and time.time() > state.exits_at:
                state.is_running, state.exits_at = False, None
            yield state
            if (after := to_json(state)) != before:
                put(self._file, after)
                self._show_process(state)

    def _show_process(self, state: _State) -> None:
        """It has the switches' nodes open."""
        process = self._tree.root / "proc" / _PID
        if not state.is_running:
            shutil.rmtree(process, ignore_errors=True)
        elif not process.exists():
            put(process / "comm", "nv-fabricmanage\n")
            (process / "exe").symlink_to("/usr/bin/nv-fabricmanager")
            (process / "fd").mkdir()
            for number in range(state.board.switch_count):
                (process / "fd" / str(3 + number)).symlink_to(f"/dev/nvidia-nvswitch{number}")
