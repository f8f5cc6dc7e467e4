"""Privileged work on NVMe disks. Each action finds the disk afresh, and checks its serial number."""

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import IO

from cyborg.common.files import remove_durably
from cyborg.drivers.storage import marks
from cyborg.drivers.storage.nvme import answers, canaries, host_data, leftovers, namespaces, regions
from cyborg.drivers.storage.nvme.answers import DiskIdentity, Sanitize, Shape
from cyborg.drivers.storage.nvme.cli import NvmeCli
from cyborg.drivers.storage.nvme.controller import Controller
from cyborg.drivers.storage.nvme.disk import Disk, wait_for_kernel
from cyborg.drivers.storage.nvme.leftovers import Setup
from cyborg.drivers.storage.nvme.policy import FORMAT_SETTINGS, SANITIZE_ACTIONS, EraseMethod
from cyborg.drivers.storage.nvme.regions import Region, Regions
from cyborg.host import usage
from cyborg.host.blocks import BlockDevice, pieces
from cyborg.host.errors import HostError, InUse
from cyborg.host.kernel import is_there
from cyborg.host.machine import Machine
from cyborg.host.pci import Function

_EXIT_FAILURE_MODE = 1
_STEP_SECONDS = 2
_MIB = 1024 * 1024
_PIECES, _LARGEST_PIECE = 64, 256 * _MIB


@dataclass(frozen=True, slots=True)
class DiskTarget:
    address: str
    serial: str
    # The action's time limit.
    seconds: float


class NvmeActions:
    """Each may be repeated. `shapes` are all of the disk's namespaces, by NSID."""

    def __init__(self, driver_name: str, machine: Machine) -> None:
        self._driver_name = driver_name
        self._machine = machine
        self._kernel = machine.kernel
        self._cli = NvmeCli(machine.kernel)

    def identify(self, target: DiskTarget) -> DiskIdentity:
        """It takes no lock, since scans go on beside an erase."""
        function, deadline = self._function(target.address), time.monotonic() + target.seconds
        return Disk(self._kernel, self._cli, function, target.serial, self._badge, deadline).identify()

    def why_busy(self, address: str) -> str | None:
        try:
            with self._lock(self._function(address)):
                return self._machine.control.why_busy([address])
        except InUse as error:
            return str(error)

    def take_back(self, address: str, seconds: float) -> str:
        """Give it to the host's driver, and return its serial number."""
        function, control = self._function(address), self._machine.control

        def serial() -> str | None:
            if function.driver() != "nvme":
                raise HostError(f"{address} is bound to {function.driver() or 'no driver'}, not to nvme.")
            controller = Controller.of(self._kernel, function)
            return controller.serial() if controller else None

        with self._lock(function):
            if function.is_on_vfio():
                control.reset([address])
            control.bind_to_host([address], driver="nvme")
            return wait_for_kernel(serial, f"{address} does not answer.", time.monotonic() + seconds)

    def hand_over(self, target: DiskTarget) -> None:
        """The mark keeps the host from activating the volumes and arrays that a tenant makes on it."""
        with self._disk(target) as disk:
            mark, had_it = disk.mark, is_there(disk.mark)
            disk.put_mark()
            try:
                self._machine.control.bind_to_vfio([target.address], False)
            except HostError:
                if not had_it:
                    remove_durably(mark)
                raise

    def refuse_the_hosts_data(self, target: DiskTarget, owed: Setup | None) -> Setup:
        """Return the setup that this clean must put back. `owed` is that of an unfinished earlier clean."""
        with self._disk(target) as disk:
            found = host_data.refuse_any(disk, may_be_unreadable=owed is not None)
            return owed or leftovers.setup_of(disk, found)

    def find_regions(self, target: DiskTarget) -> Regions:
        """It leaves the disk on VFIO."""
        with self._disk(target) as disk:
            identity = disk.identity
            self._machine.control.bind_to_vfio([target.address], False)
            found = regions.in_registers(self._kernel, self._function(target.address))
            return Regions(identity.firmware, [*found, *([Region.RPMB] if identity.has_rpmb else [])])

    def setup_unless_used(self, target: DiskTarget, least_writes: int, writes: int) -> Setup | None:
        """None unless it is as a clean left it. It changes nothing."""
        with self._disk(target) as disk:
            found = host_data.unless_used(disk, range(least_writes, writes + 1))
            return None if found is None else leftovers.setup_of(disk, found)

    def check_unlocked(self, target: DiskTarget) -> None:
        with self._disk(target) as disk:
            leftovers.check_unlocked(disk)

    def lay_out(self, target: DiskTarget, setup: Setup, with_the_rest: bool) -> dict[int, Shape]:
        """Restore its namespaces. `with_the_rest` has them cover its unallocated capacity too."""
        with self._disk(target) as disk:
            found = namespaces.reach_all(disk)
            leftovers.clear_reservations(disk, found)
            restored = namespaces.restore(disk, found, setup.layout)
            if with_the_rest:
                restored = namespaces.allocate_the_rest(disk, restored)
            return namespaces.shapes_of(restored)

    def plant(self, target: DiskTarget, shapes: dict[int, Shape], word: str) -> None:
        with self._disk(target) as disk, disk.opened(namespaces.sizes(shapes)) as devices:
            if not all(canaries.plant(device, word) for device in devices.values()):
                raise HostError(f"{target.address} does not give back what is written to it.")

    def sanitize_log(self, target: DiskTarget) -> Sanitize:
        with self._disk(target) as disk:
            return disk.ask(answers.sanitize, "sanitize-log")

    def start_sanitize(self, target: DiskTarget, method: EraseMethod) -> None:
        """A method that is no sanitize only asks to leave a failed one behind."""
        with self._disk(target) as disk, disk.alone():
            disk.do("sanitize", f"--sanact={SANITIZE_ACTIONS.get(method, _EXIT_FAILURE_MODE)}")

    def format(self, target: DiskTarget, nsid: int, shape: Shape, method: EraseMethod) -> None:
        with self._disk(target) as disk:
            namespaces.format_namespace(disk, nsid, shape, FORMAT_SETTINGS[method])

    def zero_some(self, target: DiskTarget, shapes: dict[int, Shape], nsid: int, offset: int) -> int:
        """Return how far it got."""
        with self._disk(target) as disk, disk.opened(namespaces.sizes(shapes)) as devices:
            for length in _pieces(devices[nsid].size, offset, target.seconds):
                devices[nsid].zero(offset, length)
                offset += length
            return offset

    def read_back_some(self, target: DiskTarget, shapes: dict[int, Shape], nsid: int, offset: int) -> int:
        """Return how far it read as zeroes."""
        with self._disk(target) as disk, disk.opened(namespaces.sizes(shapes)) as devices:
            for length in _pieces(devices[nsid].size, offset, target.seconds):
                if not devices[nsid].is_zero(offset, length):
                    raise HostError(
                        f"{target.address} reported success, but namespace {nsid} is not erased between "
                        f"bytes {offset} and {offset + length}."
                    )
                offset += length
            return offset

    def check_canaries(
        self, target: DiskTarget, shapes: dict[int, Shape], word: str, method: EraseMethod
    ) -> bool:
        """That they are gone. Return whether the erase left zeroes in their places, and not noise."""
        with self._disk(target) as disk, disk.opened(namespaces.sizes(shapes)) as devices:
            for nsid, device in devices.items():
                if (offset := canaries.first_survivor(device, word)) is not None:
                    raise HostError(
                        f"{target.address} reported success for '{method}', but namespace {nsid} "
                        f"is not erased at byte {offset}."
                    )
            return all(map(canaries.left_zeroes, devices.values()))

    def finish(self, target: DiskTarget, setup: Setup) -> int:
        """Return its count of write commands."""
        with self._disk(target) as disk:
            restored = namespaces.restore(disk, namespaces.reach_all(disk), setup.layout)
            with disk.opened(namespaces.sizes(namespaces.shapes_of(restored))) as devices:
                for device in devices.values():
                    canaries.blank(device)
                if not all(map(canaries.is_blank, devices.values())):
                    raise HostError(f"{target.address} does not give back the zeroes that are written to it.")
            leftovers.restore_features(disk, setup)
            leftovers.check_firmware(disk, setup)
            health = disk.ask(answers.health, "smart-log")
            if health.warnings:
                raise HostError(f"{target.address} is erased, but {' and '.join(health.warnings)}.")
            remove_durably(disk.mark)
            return health.writes

    def write_mark(self, target: DiskTarget, mark: str) -> None:
        with self._namespaces(target) as devices:
            if not all(map(canaries.is_blank, devices)):
                raise HostError(f"{target.address} is not blank, so nothing was written to it.")
            marks.write(devices, mark)

    def count_marks(self, target: DiskTarget, mark: str) -> int:
        with self._namespaces(target) as devices:
            return marks.count(devices, mark)

    @contextmanager
    def _namespaces(self, target: DiskTarget) -> Iterator[list[BlockDevice]]:
        with self._disk(target) as disk:
            attached, _ = namespaces.listed(disk)
            shapes = namespaces.shapes_of(namespaces.identify(disk, attached))
            with disk.opened(namespaces.sizes(shapes)) as devices:
                yield [*devices.values()]

    @cached_property
    def _badge(self) -> IO[str]:
        return usage.own_badge(self._kernel)

    def _function(self, address: str) -> Function:
        return self._machine.guard.function_of(self._driver_name, address)

    def _lock(self, function: Function) -> AbstractContextManager[IO[str]]:
        return self._kernel.lock(str(function.address))

    @contextmanager
    def _disk(self, target: DiskTarget) -> Iterator[Disk]:
        function = self._function(target.address)
        with self._lock(function) as lock:
            yield Disk(
                self._kernel, self._cli, function, target.serial, lock, time.monotonic() + target.seconds
            )


def _pieces(size: int, offset: int, seconds: float) -> Iterator[int]:
    # In whole MiB, and small enough for a slow disk's progress to show.
    length = min(max(size // _PIECES // _MIB * _MIB, _MIB), _LARGEST_PIECE)
    return pieces(size - offset, length, min(_STEP_SECONDS, seconds / 2))
