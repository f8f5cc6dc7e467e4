"""NVIDIA GPUs, with the host driver's files, library and programs."""

from cyborg.sim import parts
from cyborg.sim.hardware.nvidia import admin_tools, cuda, fabric, fabric_manager, nvml, tools

__all__ = ["fabric"]

parts.LIBRARIES["cyborg.drivers.gpu.nvidia.software.cuda"] = cuda.Cuda
parts.LIBRARIES["cyborg.drivers.gpu.nvidia.software.nvfm"] = fabric_manager.FabricManager
parts.LIBRARIES["pynvml"] = nvml.load
parts.TOOLS["sriov-manage"] = tools.sriov_manage
parts.TOOLS["nvidia-smi"] = tools.nvidia_smi
parts.TOOLS["nvidia-vgpud"] = tools.nvidia_vgpud
parts.TOOLS["nvidia_gpu_tools.py"] = admin_tools.run
