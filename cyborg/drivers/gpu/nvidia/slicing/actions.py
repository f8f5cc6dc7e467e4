"""What nvidia_gpu_driver does as root to a GPU that is sliced."""

import re
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress

from cyborg.common.waiting import wait_until
from cyborg.drivers.gpu.nvidia.slicing.view import GpuView
from cyborg.drivers.gpu.nvidia.software import nodes, vgpus
from cyborg.drivers.gpu.nvidia.software.host_driver import DRIVER, HostDriver
from cyborg.drivers.gpu.nvidia.software.nvml import Facts, Instance
from cyborg.host import binding, pci, usage
from cyborg.host.errors import DeviceUnavailable, HostError, InUse
from cyborg.host.kernel import read
from cyborg.host.machine import Machine
from cyborg.objects.errors import quoted

_SRIOV_MANAGE = "/usr/lib/nvidia/sriov-manage"
_TOOL_TIMEOUT = 120
# How sriov-manage and nvidia-smi say that the GPU has a client.
_BUSY = re.compile("Cannot obtain unbindLock|in use by another", re.IGNORECASE)


class Actions:
    """Each method may be repeated."""

    def __init__(
        self,
        machine: Machine,
        host_driver: HostDriver,
        driver_name: str,
        is_sliced: Callable[[pci.Function], bool],
        excluded: Collection[pci.Address],
    ) -> None:
        self._machine = machine
        self._kernel = machine.kernel
        self._host_driver = host_driver
        self._driver_name = driver_name
        self._is_sliced = is_sliced
        self._excluded = excluded

    def facts(self, address: str) -> Facts:
        """For the address of a VF, they are those of its GPU."""
        return self._host_driver.facts(pci.physical_function(self._kernel, self._delegated(address)))

    def set_mig_mode(self, address: str, is_on: bool) -> bool:
        """Returns whether the mode is in effect. If it is not, the GPU needs a reset."""
        self._check_unused(gpu := self._sliced(address))

        def attempt() -> None:
            with self._host_driver.own(gpu, "Setting the MIG mode") as opened:
                if not opened.set_mig_mode(is_on):
                    raise InUse(f"{address} keeps its MIG mode while it has another client.")

        with self._host_driver.undisturbed(gpu):
            self._host_driver.between_clients(gpu, attempt)
        return self._host_driver.facts(gpu).modes.mig == is_on

    def make_instance(self, address: str, instance: Instance) -> dict[str, str]:
        """Returns what a tenant needs to find the instance."""
        if not instance.cells:
            raise HostError("A MIG instance needs a place.")
        with self._host_driver.shared(self._sliced(address), "Making a MIG instance") as gpu:
            gpu.make(instance)
            instance_id = gpu.instance_id(instance)
            if instance_id is None or not (devices := gpu.mig_devices(instance_id)):
                raise HostError(f"The new MIG instance on {address} has no MIG device.")
        info = {"mig_uuid": devices[0].uuid, "gpu_instance_id": str(instance_id)}
        own = nodes.instance_nodes(self._kernel, address, instance_id)
        return {**info, "device_nodes": " ".join(own)} if own else info

    def remove_instance(self, address: str, instance: Instance) -> None:
        with self._host_driver.shared(self._sliced(address), "Removing a MIG instance") as gpu:
            gpu.remove(instance)

    def why_instance_busy(self, address: str, instance: Instance) -> str | None:
        """Nothing runs on a GPU that is lost or needs a reset."""
        with self._host_driver.shared(self._sliced(address), "Asking NVML") as gpu:
            if reason := (facts := gpu.facts()).why_blind:
                raise DeviceUnavailable(
                    f"Cannot tell whether a MIG instance of {address} is in use: {reason}."
                )
            if facts.unknown or (instance_id := gpu.instance_id(instance)) is None:
                return None
            if busy := next((one for one in gpu.mig_devices(instance_id) if one.is_busy), None):
                return f"{busy.uuid} is still open."
        user = next(nodes.instance_users(self._kernel, address, instance_id), None)
        return user and f"The MIG instance {instance_id} of {address} is still open: {user}."

    def set_vgpu_type(self, address: str, vgpu_type: str | None) -> None:
        vf = self._delegated(address)
        if (parent := vf.parent_address()) is None or not self._is_sliced(vf):
            self._sliced(str(parent or address))
        if not (number := re.fullmatch(rf"{vgpus.TYPE_PREFIX}([0-9]{{1,9}})", vgpu_type or "nvidia-0")):
            raise HostError(f"{quoted(vgpu_type)} is not a vGPU type.")
        if reason := self._machine.control.why_busy([address]):
            raise InUse(reason)
        what = f"Making a {vgpu_type} on {address}" if vgpu_type else f"Removing the vGPU on {address}"
        way_back = f"If the VF stays so, run `sriov-manage -d {parent}` once its GPU is idle"
        try:
            self._kernel.write(vgpus.type_file(vf), number[1])
        except OSError as error:
            raise HostError(f"{what} failed: {error.strerror}. {way_back}.") from None
        if (found := read(vgpus.type_file(vf))) != number[1]:
            reads = "cannot be read" if found is None else f"reads {quoted(found)}"
            raise HostError(f"{what} failed: its current_vgpu_type {reads}. {way_back}.")

    def set_vfs(self, address: str, enabled: bool) -> None:
        gpu = self._idle(address)
        self._run(gpu, [_SRIOV_MANAGE, "-e" if enabled else "-d", address])
        if enabled and gpu.vf_count() and not self._vfs_have_files(gpu):
            # It tells the driver the vGPU types again. Where systemd runs it, it may not be on our path.
            with suppress(DeviceUnavailable):
                self._kernel.run(["nvidia-vgpud"], _TOOL_TIMEOUT)
            wait_until(lambda: self._vfs_have_files(gpu), self._kernel.unbind_seconds / 2)

    def reset(self, address: str) -> None:
        """Through its own driver, which a reset by the kernel would leave confused."""
        self._run(self._idle(address), ["nvidia-smi", "--gpu-reset", "-i", address])

    def take_from_vfio(self, address: str) -> None:
        gpu = self._sliced(address)
        if not binding.lacks_host_driver(gpu):
            return
        binding.check_host_driver(self._kernel, gpu, DRIVER)
        if reason := self._machine.control.why_busy([address]):
            raise InUse(reason)
        with self._host_driver.sessions.alone():
            binding.bind_to_host(self._kernel, gpu, DRIVER)

    def make_persistent(self, address: str) -> None:
        gpu = self._sliced(address)
        with self._host_driver.shared(gpu, "Turning the persistence mode on") as opened:
            opened.set_persistence(True)

    def _delegated(self, address: str) -> pci.Function:
        function = self._machine.guard.function_of(self._driver_name, address)
        if str(function.address) != address:
            raise HostError(f"{quoted(address)} is not written as {function.address}.")
        return function

    def _sliced(self, address: str) -> pci.Function:
        gpu = self._delegated(address)
        if gpu.parent_address() or not self._is_sliced(gpu):
            raise DeviceUnavailable(f"{address} is not delegated for slicing.")
        return gpu

    def _idle(self, address: str) -> pci.Function:
        """The GPU, if nothing would be lost by work that takes away its VFs and all that is on it."""
        self._check_unused(gpu := self._sliced(address))
        vfs = sorted(gpu.vf_addresses().values())
        if excluded := [one for one in vfs if one in self._excluded]:
            raise DeviceUnavailable(f"That would remove {excluded[0]}, which [pci] exclude_list names.")
        if vfs and (reason := self._machine.control.why_busy(list(map(str, vfs)))):
            raise InUse(reason)
        return gpu

    def _check_unused(self, gpu: pci.Function) -> None:
        view = GpuView(self._kernel, gpu, self._host_driver.facts(gpu))
        if reason := view.facts.why_blind:
            raise DeviceUnavailable(f"Cannot tell whether the host is using {gpu.address}: {reason}.")
        if view.vgpus:
            raise InUse(f"{view.vgpus[0].parent} has a vGPU.")
        if view.facts.instances:
            raise InUse(f"{gpu.address} has a MIG instance.")
        if use := view.host_use or usage.host_use(self._kernel, gpu, stays_on_host=True):
            raise InUse(f"The host is using {gpu.address}: {use}.")

    def _vfs_have_files(self, gpu: pci.Function) -> bool:
        vfs = (pci.function_at(self._kernel, one) for one in gpu.vf_addresses().values())
        return all(map(vgpus.has_vgpu_files, vfs))

    def _run(self, gpu: pci.Function, command: Sequence[str]) -> None:
        def attempt() -> None:
            with self._kernel.lock(str(gpu.address)) as lock:
                ran = self._kernel.run(command, _TOOL_TIMEOUT, lock)
            # Some versions of sriov-manage end with status 0 all the same.
            if _BUSY.search(ran.stdout + ran.stderr):
                raise InUse(f"{command[0]} finds {gpu.address} in use by another of NVIDIA's clients.")
            ran.check(" ".join(command))

        with self._host_driver.undisturbed(gpu):
            self._host_driver.between_clients(gpu, attempt)
