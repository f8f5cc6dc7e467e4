"""Which place on its board each GPU has. Fabric Manager names GPUs by that, and PCI order does not tell."""

import threading
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from oslo_config import cfg

from cyborg.drivers.gpu.nvidia.fabric.actions import FabricActions
from cyborg.drivers.gpu.nvidia.software.host_driver import DRIVER
from cyborg.drivers.support.records import Records
from cyborg.host import pci
from cyborg.host.errors import DeviceUnavailable, HostError, InUse
from cyborg.host.machine import Machine

_KEY = "board"


@dataclass(frozen=True, slots=True)
class _Module:
    id: int
    # Of the card that had the address then. A change of firmware can renumber the buses.
    serial: str | None


class ModuleIds:
    """They are kept on disk, since NVML cannot tell them once a GPU is on VFIO."""

    def __init__(self, conf: cfg.ConfigOpts, machine: Machine, actions: FabricActions) -> None:
        self._machine = machine
        self._actions = actions
        self._records = Records(conf, "nvidia-module-ids", dict[str, _Module])
        self._lock = threading.Lock()
        # The ids that were found to be right, each during that stay of its GPU on the bus.
        self._checked: dict[str, tuple[pci.Plugging, int]] = {}

    def of(self, gpus: Sequence[pci.Function]) -> dict[str, int]:
        """By address. GPUs whose id is unknown are left out, and so are two that claim the same."""
        ids = {str(one.address): self._checked[str(one.address)][1] for one in gpus if self.is_known(one)}
        counts = Counter(ids.values())
        return {address: one for address, one in ids.items() if counts[one] == 1}

    def is_known(self, gpu: pci.Function) -> bool:
        checked = self._checked.get(str(gpu.address))
        return checked is not None and checked[0] == pci.plugging(self._machine.kernel, gpu)

    def refresh(self, gpus: Sequence[pci.Function]) -> None:
        """It changes nothing on a GPU. One that cannot be read stays unknown, and its own scan says why."""
        recorded, to_ask = self._recorded(), {}
        for gpu in gpus:
            with suppress(HostError, OSError):
                if self.is_known(gpu):
                    continue
                old, serial = recorded.get(str(gpu.address)), self._serial(gpu)
                is_on_driver = gpu.driver() == DRIVER
                # Without a serial number another card may be in its place, which only NVML can tell.
                if old and old.serial == serial and (serial or not is_on_driver):
                    self.put(gpu, old.id)
                elif is_on_driver:
                    to_ask[str(gpu.address)] = gpu
        with suppress(DeviceUnavailable, InUse):
            for address, module_id in self._actions.module_ids(list(to_ask)).items() if to_ask else ():
                self.put(to_ask[address], module_id)

    def put(self, gpu: pci.Function, module_id: int) -> None:
        address, module = str(gpu.address), _Module(module_id, self._serial(gpu))
        with self._lock:
            if (recorded := self._recorded()).get(address) != module:
                self._records.put(_KEY, {**recorded, address: module})
            self._checked[address] = (pci.plugging(self._machine.kernel, gpu), module_id)

    def _serial(self, gpu: pci.Function) -> str | None:
        return self._machine.control.serial_number(str(gpu.address))

    def _recorded(self) -> dict[str, _Module]:
        return self._records.get(_KEY) or {}
