"""NVIDIA GPUs, with the host driver's files, library and programs."""

from cyborg.sim import parts
from cyborg.sim.hardware.nvidia import nvml, tools

parts.LIBRARIES["pynvml"] = nvml.load
parts.TOOLS["sriov-manage"] = tools.sriov_manage
parts.TOOLS["nvidia-smi"] = tools.nvidia_smi
