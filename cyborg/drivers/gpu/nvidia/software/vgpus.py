"""vGPUs as sysfs shows them, through mdev or through the vendor's VFIO interface."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Final

from cyborg.host import mdev
from cyborg.host.kernel import names_in, read
from cyborg.host.pci import Function

# Both interfaces number their types alike.
TYPE_PREFIX: Final = "nvidia-"
# Of the vGPU that a VF may have, when its file cannot be read.
UNKNOWN_TYPE: Final = "unknown"


@dataclass(frozen=True, slots=True)
class VgpuType:
    # Such as nvidia-230.
    name: str
    # Such as GRID T4-1Q.
    label: str
    # The memory of one, and how many a GPU can have. Both are 0 where they are not stated.
    megabytes: int
    most: int
    # Of the MIG instance that it runs on. Only NVML tells it.
    profile_id: int | None = None

    @property
    def is_mig_backed(self) -> bool:
        return self.profile_id is not None or bool(re.search(r"-\d+-\d+[A-Z]+$", self.label))

    @property
    def series(self) -> str:
        return self.label[len(self.label.rstrip("ABCDEFGHIJKLMNOPQRSTUVWXYZ")) :]

    @property
    def gigabytes(self) -> int:
        return round(self.megabytes / 1024)


@dataclass(frozen=True, slots=True)
class Vgpu:
    parent: str
    type: str
    # None through the vendor's interface, where the VF is the vGPU.
    uuid: str | None


def type_file(vf: Function) -> Path:
    return vf.path / "nvidia/current_vgpu_type"


def has_vendor_interface(vf: Function) -> bool:
    return type_file(vf).exists()


def has_vgpu_files(parent: Function) -> bool:
    return has_vendor_interface(parent) or bool(mdev.types_of(parent))


def is_known_not_to_fit(parent: Function, vgpu_type: str) -> bool:
    """Whether NVIDIA's driver says that it has no room for one more vGPU of the type."""
    if not has_vendor_interface(parent):
        return read(mdev.type_path(parent, vgpu_type) / "available_instances") == "0"
    listed = read(parent.path / "nvidia/creatable_vgpu_types")
    numbers = re.findall(r"^\s*(\d+)\s*:", listed or "", re.MULTILINE)
    return listed is not None and vgpu_type.removeprefix(TYPE_PREFIX) not in numbers


def mdev_types(parent: Function) -> list[VgpuType]:
    return [_mdev_type(parent, name) for name in mdev.types_of(parent)]


def vgpus_on(parent: Function) -> list[Vgpu]:
    address = str(parent.address)
    if has_vendor_interface(parent):
        if not (number := read(type_file(parent)) or "").isdecimal():
            return [Vgpu(address, UNKNOWN_TYPE, None)]
        return [] if number == "0" else [Vgpu(address, f"{TYPE_PREFIX}{number}", None)]
    return [
        Vgpu(address, name, uuid)
        for name in mdev.types_of(parent)
        for uuid in names_in(mdev.type_path(parent, name) / "devices")
    ]


def _mdev_type(parent: Function, name: str) -> VgpuType:
    path = mdev.type_path(parent, name)
    stated = dict(re.findall(r"(\w+)=(\d+)", read(path / "description") or ""))
    return VgpuType(
        name,
        read(path / "name") or name,
        int(stated.get("framebuffer", 0)),
        int(stated.get("max_instance", 0)),
    )
