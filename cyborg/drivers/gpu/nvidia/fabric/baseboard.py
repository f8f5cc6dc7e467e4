"""What the PCI bus shows of a board whose GPUs are wired to NVSwitches."""

import os
from dataclasses import dataclass
from functools import lru_cache
from typing import Final

from cyborg.drivers.gpu.nvidia import models
from cyborg.host import pci
from cyborg.host.kernel import Kernel
from cyborg.host.pci import Function

GPUS_PER_BOARD: Final = 8
# The card whose functions manage the switches of a B200 or B300 board. Most such cards are plain NICs.
BRIDGE_IDS: Final = "15b3:1021"
_SWITCHES_PER_BOARD = {"1ac2": 6, "1af1": 6, "22a3": 4}


@dataclass(frozen=True, slots=True)
class Baseboard:
    # The host's SXM modules, whether or not their board has switches.
    gpus: list[Function]
    switches: list[Function]

    @property
    def has_hidden_switches(self) -> bool:
        return any(map(models.has_hidden_switches, self.gpus))

    @property
    def is_complete(self) -> bool:
        """Whether the bus shows all its GPUs and switches. Two boards of A100s can be one fabric."""
        boards, spare_gpus = divmod(len(self.gpus), GPUS_PER_BOARD)
        if spare_gpus or not self.switches:
            return False
        # An unknown model of switch may be there in any number.
        per_board = filter(None, (_SWITCHES_PER_BOARD.get(one.product_id) for one in self.switches))
        return all(count * max(boards, 1) == len(self.switches) for count in per_board)


def look(kernel: Kernel) -> Baseboard:
    """Each of a host's GPUs asks at each scan, so the bus is read again only once it has changed."""
    with os.scandir(kernel.sys / "bus/pci/devices") as entries:
        board, is_sure = _read(kernel, kernel.boot_id(), tuple((one.name, one.inode()) for one in entries))
    if not is_sure:
        _read.cache_clear()
    return board


def is_behind_switches(kernel: Kernel, function: Function) -> bool:
    """It may be a GPU or a VF of one. A board of four GPUs links them directly, without switches."""
    if not models.is_gpu(function):
        return False
    gpu = pci.physical_function(kernel, function)
    return models.is_board_module(gpu) and (models.has_hidden_switches(gpu) or bool(look(kernel).switches))


def why_fabric_is_needed(kernel: Kernel, function: Function) -> str | None:
    """Why a driver that knows nothing of partitions must withhold the function."""
    if not is_behind_switches(kernel, function):
        return None
    return (
        "it is on an NVSwitch board, where CUDA fails without an active partition or the board's switches. "
        "Delegate it to nvidia_gpu_driver"
    )


@lru_cache(maxsize=256)
def _read(kernel: Kernel, boot_id: str, entries: tuple[tuple[str, int], ...]) -> tuple[Baseboard, bool]:
    """The board, and whether every function could be read. The last two arguments are the cache's key."""
    bus = pci.scan(kernel)
    own = (one for one in bus.functions.values() if one.vendor_id == models.VENDOR_ID)
    physical = [one for one in own if not one.parent_address()]
    board = Baseboard([*filter(models.is_board_module, physical)], [*filter(models.is_switch, physical)])
    return board, not bus.unreadable
