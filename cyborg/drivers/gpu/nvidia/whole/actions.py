"""What nvidia_gpu_driver does as root to a GPU that is passed through whole."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from cyborg.drivers.gpu.nvidia import models
from cyborg.drivers.gpu.nvidia.options import WholeTerms
from cyborg.drivers.gpu.nvidia.software import nodes, nvml
from cyborg.drivers.gpu.nvidia.software.admin_tools import AdminTools
from cyborg.drivers.gpu.nvidia.software.host_driver import DRIVER, HostDriver, is_loaded
from cyborg.drivers.gpu.nvidia.software.nvml import Facts, Modes
from cyborg.host.errors import DeviceUnavailable, HostError, InUse
from cyborg.host.kernel import Kernel
from cyborg.host.machine import Machine
from cyborg.host.pci import Function


@dataclass(frozen=True, slots=True)
class Means:
    """Why NVIDIA's driver, and why gpu-admin-tools, cannot scrub a GPU and put its modes back."""

    why_no_driver: str | None
    why_no_tools: str | None

    @property
    def has_neither(self) -> bool:
        return bool(self.why_no_driver and self.why_no_tools)

    @property
    def ways_out(self) -> str:
        return (
            f"its memory cannot be scrubbed or its stored modes put back, since {self.why_no_driver}, and "
            f"{self.why_no_tools}. Give the host NVIDIA's driver with NVML, or gpu-admin-tools, or accept "
            "that with allow_reset_only in its device_spec"
        )


@dataclass(frozen=True, slots=True)
class Visit:
    """What a GPU's stay on NVIDIA's driver showed, before any mode was set."""

    facts: Facts
    why_not_scrubbed: str | None = "the driver did not start it with ECC on and MIG off"
    module_id: int | None = None


def why_driver_is_left_out(kernel: Kernel, terms: WholeTerms) -> str | None:
    if not terms.clean_on_host_driver:
        return "its device_spec says clean_on_host_driver: false"
    return None if is_loaded(kernel) else "NVIDIA's driver is not loaded"


class WholeActions:
    """Each method may be repeated."""

    def __init__(
        self,
        machine: Machine,
        host_driver: HostDriver,
        tools: AdminTools,
        driver_name: str,
        terms_of: Callable[[Function], WholeTerms | None],
    ) -> None:
        self._machine = machine
        self._kernel = machine.kernel
        self._host_driver = host_driver
        self._tools = tools
        self._driver_name = driver_name
        self._terms_of = terms_of

    def means(self, address: str) -> Means:
        gpu = self._whole(address)
        return Means(self._why_no_driver(gpu), self._tools.why_unusable(gpu))

    def lasting_use(self, address: str) -> str | None:
        return self._host_driver.lasting_use(self._whole(address))

    def take_from_driver(self, address: str) -> None:
        """Move the GPU to VFIO, if NVIDIA's driver has it."""
        if (gpu := self._whole(address)).driver() != DRIVER:
            return
        facts = self._host_driver.facts(gpu)
        if facts.has_processes or facts.instances:
            use = "a process runs on it" if facts.has_processes else "it has a MIG instance"
            raise InUse(f"The host is using {address}: {use}.")
        with self._host_driver.undisturbed(gpu, may_be_persistent=facts.may_be_persistent):
            self._unbind(gpu)
        self._machine.control.bind_to_vfio([address], False)

    def visit_driver(self, address: str, modes: Modes) -> Visit:
        """Move the GPU from VFIO to NVIDIA's driver, set `modes` there, and move it back."""
        if reason := self._why_no_driver(gpu := self._whole(address)):
            raise DeviceUnavailable(f"{address} cannot be checked: {reason}.")
        with self._host_driver.sessions.alone():
            self._machine.control.bind_to_host([address], DRIVER)
            if gpu.driver() != DRIVER:
                return Visit(Facts(unknown="NVIDIA's driver does not take it"))
            try:
                visit = self._read_and_set(gpu, modes)
            finally:
                self._unbind(gpu)
        self._machine.control.bind_to_vfio([address], False)
        return visit

    def module_id(self, address: str) -> int:
        """The GPU must be on VFIO, and have been reset."""
        if not self._tools.why_unusable(gpu := self._whole(address)):
            return self._tools.module_id(gpu)
        if (visit := self.visit_driver(address, Modes())).module_id is None:
            raise HostError(
                f"The module id of {address} cannot be read: {visit.facts.unknown or 'it has none'}."
            )
        return visit.module_id

    def knobs(self, address: str) -> list[str]:
        return self._tools.knobs(self._whole(address))

    def confidential_mode(self, address: str, knobs: list[str]) -> str:
        return self._tools.confidential_mode(self._whole(address), knobs)

    def set_confidential_mode(self, address: str, found: str, wanted: str) -> None:
        self._tools.set_confidential_mode(self._whole(address), found, wanted)

    def scrub(self, address: str, knobs: list[str]) -> Modes:
        return self._tools.scrub(self._whole(address), knobs)

    def set_defaults(self, address: str, mig: bool, ecc: bool) -> None:
        self._tools.set_defaults(self._whole(address), mig=mig, ecc=ecc)

    def _whole(self, address: str) -> Function:
        gpu = self._machine.guard.function_of(self._driver_name, address)
        if self._terms_of(gpu) is None:
            raise DeviceUnavailable(f"{gpu.address} is not delegated as a whole GPU.")
        return gpu

    def _why_no_driver(self, gpu: Function) -> str | None:
        return (
            why_driver_is_left_out(self._kernel, self._terms_of(gpu) or WholeTerms())
            or nodes.why_modeset_keeps_gpus(self._kernel)
            or self._host_driver.sessions.why_unusable()
        )

    def _read_and_set(self, gpu: Function, modes: Modes) -> Visit:
        try:
            with self._host_driver.own(gpu, "Setting the MIG or ECC mode") as opened:
                facts = opened.facts()
                if facts.unknown:
                    return Visit(facts)
                visit = Visit(facts, module_id=opened.module_id() if models.is_board_module(gpu) else None)
                if facts.modes.allow_a_scrub:
                    visit = replace(
                        visit, why_not_scrubbed=opened.wait_for_scrub(self._kernel.unbind_seconds)
                    )
                if modes.ecc is not None and facts.pending_modes.ecc != modes.ecc:
                    opened.set_ecc_mode(modes.ecc)
                if modes.mig is not None and {facts.modes.mig, facts.pending_modes.mig} != {modes.mig}:
                    opened.set_mig_mode(modes.mig)
                return visit
        except nvml.NoNvml as error:
            return Visit(Facts(unknown=str(error)))

    def _unbind(self, gpu: Function) -> None:
        """Other GPUs wait for this. They need not wait until VFIO has taken it."""
        if use := self._host_driver.lasting_use(gpu):
            raise DeviceUnavailable(f"NVIDIA's driver keeps {gpu.address}: {use}.")
        self._host_driver.between_clients(
            gpu, lambda: self._machine.control.unbind_for_vfio(str(gpu.address))
        )
