"""AMD GPUs: whole, or as the VFs that MxGPU's host driver has made."""

from dataclasses import replace
from typing import ClassVar, Final

from cyborg.drivers.base import Claim
from cyborg.drivers.gpu.base import GpuDriver
from cyborg.host import pci
from cyborg.objects.maturity import TestedOn

_MXGPU_DRIVER: Final = "gim"
_MODELS: Final = {
    "6929": "S7150",
    "738c": "MI100",
    "73a1": "V620",
    "740c": "MI250",
    "740f": "MI210",
    "74a0": "MI300A",
    "74a1": "MI300X",
    "74a5": "MI325X",
}


class AmdGpuDriver(GpuDriver):
    name = "amd_gpu_driver"
    tested_on = TestedOn.KERNEL
    vendor = "AMD"
    models: ClassVar = {f"1002:{product}": model for product, model in _MODELS.items()}

    def claim(self, function: pci.Function) -> Claim | None:
        claim = super().claim(function)
        if claim is None or function.driver() != _MXGPU_DRIVER:
            return claim
        if claim.spec.num_vfs is not None:
            reason = f"{_MXGPU_DRIVER} makes its VFs itself: set that module's vf_num instead of num_vfs."
            return replace(claim, refusal=reason)
        return replace(claim, stays_on_host=True, keeps_vfs=True)
