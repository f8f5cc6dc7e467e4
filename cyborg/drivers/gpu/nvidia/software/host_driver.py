"""Getting NVIDIA's driver to let go of a GPU. It runs as root.

An unbind waits for ever while the GPU has a client, and resets and sriov-manage fail.
"""

import logging
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Final

from cyborg.common.waiting import poll
from cyborg.drivers.gpu.nvidia.software import nodes, nvml
from cyborg.drivers.gpu.nvidia.software.nvml import Facts
from cyborg.drivers.gpu.nvidia.software.sessions import Sessions
from cyborg.host import processes, usage
from cyborg.host.errors import DeviceUnavailable, HostError, InUse
from cyborg.host.kernel import Kernel, may_be_there, read
from cyborg.host.pci import Address, Function
from cyborg.host.processes import Opener

LOG = logging.getLogger(__name__)
DRIVER: Final = "nvidia"
_DCGM = ("nv-hostengine", "dcgm-exporter")


def is_loaded(kernel: Kernel) -> bool:
    return (kernel.sys / "bus/pci/drivers" / DRIVER).exists()


class HostDriver:
    def __init__(self, kernel: Kernel) -> None:
        self.sessions = Sessions(kernel)
        self._kernel = kernel
        # The processes that did not close a GPU while we waited for them, until they are seen to close it.
        self._lasting_openers: dict[Address, set[Opener]] = {}

    def facts(self, gpu: Function) -> Facts:
        if gpu.driver() != DRIVER:
            return Facts(unknown="NVIDIA's driver does not have it")
        return nvml.facts_of(self.sessions.shared(), gpu.address)

    def module_ids(self, gpus: Sequence[Function]) -> dict[str, int]:
        """By address. A GPU that does not tell its id is left out."""
        found = {}
        with self.sessions.shared() as library:
            for gpu in gpus:
                with suppress(HostError), nvml.opened(nullcontext(library), gpu.address, "Asking") as opened:
                    found[str(gpu.address)] = opened.module_id()
        return {address: one for address, one in found.items() if one}

    def shared(self, gpu: Function, what: str) -> AbstractContextManager[nvml.Gpu]:
        return nvml.opened(self.sessions.shared(), gpu.address, what)

    def own(self, gpu: Function, what: str) -> AbstractContextManager[nvml.Gpu]:
        """Open the GPU in a session of its own, which is only for work inside `sessions.alone`."""
        return nvml.opened(nvml.started(self._kernel), gpu.address, what)

    def lasting_use(self, gpu: Function) -> str | None:
        """What would keep the GPU on NVIDIA's driver even with its persistence mode off."""
        return usage.first_use(lambda: self._lasting_uses(gpu))

    def _lasting_uses(self, gpu: Function) -> Iterator[str]:
        if reason := nodes.modeset_use(self._kernel, str(gpu.address)):
            yield reason
        openers, waited_for = self._openers(gpu), self._lasting_openers.get(gpu.address, set())
        waited_for.intersection_update(openers)
        yield from (str(one) for one in openers if one in waited_for or _never_lets_go(one))

    @contextmanager
    def undisturbed(self, gpu: Function, *, may_be_persistent: bool = True) -> Iterator[None]:
        """Keep both our own NVML session and nvidia-persistenced off the GPU meanwhile."""
        with self.sessions.alone():
            was_persistent = may_be_persistent and self._set_persistence(gpu, is_on=False)
            try:
                yield
            finally:
                if was_persistent and gpu.driver() == DRIVER:
                    self._set_persistence(gpu, is_on=True)

    def between_clients(self, gpu: Function, work: Callable[[], None]) -> None:
        """Repeat work that raises InUse, until it falls between two looks of the host's monitors."""

        def attempt() -> InUse | None:
            try:
                work()
            except InUse as error:
                return error
            return None

        timeout = self._kernel.unbind_seconds / 2
        if error := poll(attempt, lambda error: not error or bool(self.lasting_use(gpu)), timeout):
            if not self.lasting_use(gpu):
                self._lasting_openers[gpu.address] = set(self._openers(gpu))
            use = self.lasting_use(gpu)
            raise DeviceUnavailable(f"NVIDIA's driver keeps {gpu.address}: {use}." if use else str(error))

    @contextmanager
    def unbinding(self, gpu: Function) -> Iterator[None]:
        """Around each unbind from NVIDIA's driver, whichever of our drivers asks for it."""
        with self.sessions.alone(), self._unbind_lock(gpu):
            # An idle MIG instance has nothing open, and may be a tenant's.
            if nodes.has_mig_instances(self._kernel, str(gpu.address)):
                raise DeviceUnavailable(f"{gpu.address} has a MIG instance, which would go with its driver.")
            yield

    @contextmanager
    def _unbind_lock(self, gpu: Function) -> Iterator[None]:
        """The vGPU manager's driver gives this lock only without clients, and then keeps new ones off."""
        if not may_be_there(lock := nodes.gpu_directory(self._kernel, str(gpu.address)) / "unbindLock"):
            yield
            return
        self._kernel.write(lock, "1\n")
        if read(lock) != "1":
            raise InUse(f"NVIDIA's driver has a client on {gpu.address}, and does not give its unbindLock.")
        try:
            yield
        finally:
            if gpu.driver() == DRIVER:
                with suppress(OSError):
                    self._kernel.write(lock, "0\n")

    def _set_persistence(self, gpu: Function, *, is_on: bool) -> bool:
        """If it cannot be turned off, the work itself finds the daemon in its way, and names it."""
        try:
            with self.own(gpu, "Changing the persistence mode") as opened:
                return opened.set_persistence(is_on)
        except HostError as error:
            LOG.warning("The persistence mode of %s is left as it is: %s", gpu.address, error)
            return False

    def _openers(self, gpu: Function) -> list[Opener]:
        own_nodes = usage.nodes_of(self._kernel, gpu, usage.parts_of(self._kernel, gpu))
        return list(processes.openers(self._kernel, own_nodes))


def _never_lets_go(opener: Opener) -> bool:
    """NVML's clients have only the GPU's own node. A display server has one in /dev/dri."""
    return opener.program in _DCGM or not re.search(r"/nvidia\d+$", opener.node)
