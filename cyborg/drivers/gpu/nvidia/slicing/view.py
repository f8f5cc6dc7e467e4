"""A GPU that is sliced, as it is at one moment."""

from dataclasses import dataclass
from functools import cached_property

from cyborg.drivers.gpu.nvidia.software import vgpus
from cyborg.drivers.gpu.nvidia.software.host_driver import DRIVER
from cyborg.drivers.gpu.nvidia.software.nvml import Facts
from cyborg.drivers.gpu.nvidia.software.vgpus import Vgpu, VgpuType
from cyborg.host import mdev, pci
from cyborg.host.kernel import Kernel


@dataclass
class GpuView:
    kernel: Kernel
    # What was delegated: the GPU, or one VF of it.
    function: pci.Function
    facts: Facts

    @cached_property
    def gpu(self) -> pci.Function:
        return pci.physical_function(self.kernel, self.function)

    @cached_property
    def vfs(self) -> dict[int, pci.Function]:
        return {index: pci.function_at(self.kernel, one) for index, one in self.gpu.vf_addresses().items()}

    @cached_property
    def uses_vfs(self) -> bool:
        """Some older cards can have VFs, and yet make their vGPUs on the PF."""
        return bool(self.gpu.total_vfs()) and not mdev.types_of(self.gpu)

    @cached_property
    def parents(self) -> list[pci.Function]:
        return list(self.vfs.values()) if self.uses_vfs else [self.gpu]

    @cached_property
    def has_vendor_interface(self) -> bool:
        return any(map(vgpus.has_vendor_interface, self.parents))

    @cached_property
    def types(self) -> dict[str, VgpuType]:
        """All that it has, whether or not they fit now."""
        found = self.facts.vgpu_types or [
            one for parent in self.parents[:1] for one in vgpus.mdev_types(parent)
        ]
        return {one.name: one for one in found}

    @cached_property
    def vgpus(self) -> list[Vgpu]:
        return [one for parent in self.parents for one in vgpus.vgpus_on(parent)]

    @property
    def why_blind(self) -> str | None:
        """Why a job of the host's on it would not be seen."""
        reason = self.facts.why_blind if self.gpu.driver() == DRIVER else None
        return reason and f"the host's use of it cannot be seen, since {reason}"

    def vgpus_per_instance(self, kind: VgpuType) -> int:
        """From Blackwell on, a MIG instance holds as many vGPUs as its memory allows."""
        places = next((len(one.placements) for one in self.facts.profiles if one.id == kind.profile_id), 0)
        return max(kind.most // places, 1) if places else 1

    @property
    def has_slices(self) -> bool:
        return bool(self.vgpus or self.facts.instances)

    @property
    def host_use(self) -> str | None:
        """Open device nodes cannot tell, since NVIDIA's own daemons hold them."""
        return "a process runs on it" if self.facts.has_processes and not self.vgpus else None
