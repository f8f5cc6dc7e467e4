"""NVIDIA's gpu-admin-tools, which reaches a GPU through its registers and needs no driver."""

import re
from collections.abc import Sequence

from cyborg.drivers.gpu.nvidia import models
from cyborg.drivers.gpu.nvidia.software.nvml import Modes
from cyborg.host import vfio
from cyborg.host.errors import DeviceUnavailable, HostError
from cyborg.host.kernel import Kernel, names_in
from cyborg.host.pci import Function
from cyborg.objects.errors import quoted

_TIMEOUT = 120
_OFF, _PPCIE = "off", "ppcie"


class AdminTools:
    """Its caller has put the GPU on VFIO."""

    def __init__(self, kernel: Kernel, program: str) -> None:
        self._kernel = kernel
        self._program = program

    def why_unusable(self, gpu: Function) -> str | None:
        if not (self._kernel.sys.parent / self._program.lstrip("/")).is_file():
            return f"gpu-admin-tools is not at {self._program}"
        if models.is_before_turing(gpu):
            return "gpu-admin-tools cannot scrub a GPU from before Turing"
        on_its_bus = f"{str(gpu.address).rpartition(':')[0]}:"
        functions = (one for one in names_in(self._kernel.sys / "bus/pci/devices") if one != str(gpu.address))
        if other := next((one for one in functions if one.startswith(on_its_bus)), None):
            # It restores the configuration of the GPU's function alone.
            return f"the bus reset of gpu-admin-tools would also hit {other}"
        return None

    def knobs(self, gpu: Function) -> list[str]:
        """The stored modes that it knows this GPU to have: ecc, mig, cc and ppcie."""
        listed = self._answer(self._run(gpu, "--knobs-reset-to-defaults-list"), r"(\{'.*\})$", "its modes")
        return re.findall(r"'(\w+)':", listed)

    def confidential_mode(self, gpu: Function, knobs: Sequence[str]) -> str:
        if not (queries := [f"--query-{knob}-mode" for knob in ("cc", _PPCIE) if knob in knobs]):
            return _OFF
        log = self._run(gpu, *queries)
        if _PPCIE in knobs and self._answer(log, r"PPCIe mode is (\S+)$", "its PPCIe mode") != _OFF:
            return _PPCIE
        return self._answer(log, r"CC mode is (\S+)$", "its confidential mode")

    def set_confidential_mode(self, gpu: Function, found: str, wanted: str) -> None:
        """From off, or to off."""
        if wanted not in (_OFF, "on", "devtools", _PPCIE):
            raise HostError(f"{quoted(wanted)} is not a confidential mode.")
        knob = _PPCIE if _PPCIE in (found, wanted) else "cc"
        value = "on" if wanted == _PPCIE else wanted
        self._run(gpu, f"--set-{knob}-mode={value}", f"--reset-after-{knob}-mode-switch")

    def scrub(self, gpu: Function, knobs: Sequence[str]) -> Modes:
        """Reset its bus, wait until the GPU says that its memory is cleared, and read its modes."""
        mig = ["--query-mig-mode"] if "mig" in knobs else []
        log = self._run(gpu, "--reset-with-sbr", "--clear-memory", "--query-ecc-state", *mig)

        def is_on(name: str) -> bool:
            return self._answer(log, rf"{name} is (enabled|disabled)$", f"whether {name} is on") == "enabled"

        return Modes(mig=is_on("MIG mode") if mig else None, ecc=is_on("ECC"))

    def module_id(self, gpu: Function) -> int:
        log = self._run(gpu, "--query-module-name")
        return int(self._answer(log, r"module name SXM_(\d+)$", "its module id"))

    def set_defaults(self, gpu: Function, *, mig: bool, ecc: bool) -> None:
        """MIG off or ECC on, from the next reset. It cannot turn them the other way."""
        self._run(gpu, "--knobs-reset-to-defaults", *["mig"] * mig, *["ecc"] * ecc)

    def _run(self, gpu: Function, *options: str) -> str:
        if not gpu.is_on_vfio():
            raise DeviceUnavailable(f"gpu-admin-tools is run only while {gpu.address} is on VFIO.")
        if reason := self.why_unusable(gpu):
            raise DeviceUnavailable(f"{reason}.")
        what = f"gpu-admin-tools {' '.join(options)} on {gpu.address}"
        # To hold its group fails under a tenant, and keeps one out meanwhile.
        group = vfio.group_node(self._kernel, gpu.iommu_group())
        with self._kernel.lock(str(gpu.address)) as lock, self._kernel.hold(group):
            command = [self._program, "--devices", str(gpu.address), *options]
            log = self._kernel.run(command, _TIMEOUT, lock).check(what).stderr
        # It logs some failures, such as a bus reset that it cannot do, and goes on to end with status 0.
        if failure := re.search(r"^\S+ ERROR +(.*?)\.?$", log, re.MULTILINE):
            raise HostError(f"{what} failed: {failure[1]}.")
        return log

    def _answer(self, log: str, pattern: str, what: str) -> str:
        if (found := re.search(pattern, log, re.MULTILINE)) is None:
            raise HostError(f"gpu-admin-tools does not say {what}.")
        return found[1]
