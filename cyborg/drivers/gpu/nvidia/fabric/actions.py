"""What nvidia_gpu_driver does as root to a board's fabric."""

from collections.abc import Callable, Sequence

from cyborg.drivers.gpu.nvidia.software import nvfm
from cyborg.drivers.gpu.nvidia.software.host_driver import DRIVER, HostDriver
from cyborg.drivers.gpu.nvidia.software.nvfm import Answer, Call
from cyborg.host import pci
from cyborg.host.errors import DeviceUnavailable, HostError
from cyborg.host.kernel import paths_matching
from cyborg.host.machine import Machine

# Together they leave time to answer a restart of Fabric Manager within its 60 s.
_LISTING_SECONDS, _CHANGE_SECONDS = 10, 30
_MANAGEMENT_MARK = b"SMDL=SW_MNG"


class FabricActions:
    """Each method may be repeated. Those that return a number give Fabric Manager's status."""

    def __init__(
        self,
        machine: Machine,
        host_driver: HostDriver,
        driver_name: str,
        address: str | None,
        is_shared: Callable[[pci.Function], bool],
    ) -> None:
        self._kernel = machine.kernel
        self._guard = machine.guard
        self._host_driver = host_driver
        self._driver_name = driver_name
        self._address = address
        self._is_shared = is_shared

    def partitions(self) -> Answer:
        return self._ask(nvfm.Function.LIST, seconds=_LISTING_SECONDS)

    def activate(self, partition_id: int, gpus: Sequence[str], vfs: Sequence[str]) -> int:
        for gpu in map(self._delegated, gpus):
            if not self._is_shared(gpu):
                raise DeviceUnavailable(f"The fabric of {gpu.address} is not delegated as shared.")
        function = nvfm.Function.ACTIVATE_WITH_VFS if vfs else nvfm.Function.ACTIVATE
        return self._ask(function, [partition_id], [self._delegated(one).address for one in vfs]).status

    def deactivate(self, partition_id: int, gpu: str) -> int:
        """`gpu` is one of the partition's, whose delegation may have changed since it was activated."""
        self._delegated(gpu)
        return self._ask(nvfm.Function.DEACTIVATE, [partition_id]).status

    def set_activated(self, partition_ids: Sequence[int]) -> int:
        return self._ask(nvfm.Function.SET_ACTIVATED, partition_ids, seconds=_LISTING_SECONDS).status

    def module_ids(self, addresses: Sequence[str]) -> dict[str, int]:
        """Of those that NVIDIA's driver has and can tell of."""
        gpus = [gpu for gpu in map(self._delegated, addresses) if gpu.driver() == DRIVER]
        return self._host_driver.module_ids(gpus) if gpus else {}

    def manages_switches(self, address: str) -> bool:
        """Only root can read the product data, and only some of such a card's functions have the mark."""
        self._guard.check_functions([function := pci.function_named(self._kernel, address)], to_change=False)
        slot = str(function.physical_address()).rpartition(".")[0]
        files = paths_matching(self._kernel.sys / "bus/pci/devices", f"{slot}.*/vpd")
        return any(_MANAGEMENT_MARK in one.read_bytes() for one in files)

    def _delegated(self, address: str) -> pci.Function:
        return self._guard.function_of(self._driver_name, address)

    def _ask(
        self,
        function: nvfm.Function,
        partition_ids: Sequence[int] = (),
        vfs: Sequence[pci.Address] = (),
        seconds: int = _CHANGE_SECONDS,
    ) -> Answer:
        if self._address is None:
            raise DeviceUnavailable(f"[{self._driver_name}] fabric_manager is not set.")
        # A call that outlives its agent must end before the next agent believes a listing.
        with self._kernel.lock("Fabric Manager") as lock:
            call = Call(self._address, function, partition_ids, vfs)
            try:
                answer: Answer = self._kernel.library(nvfm.__name__).ask(self._kernel, call, seconds, lock)
            except HostError as error:
                raise DeviceUnavailable(str(error)) from None
        return answer
