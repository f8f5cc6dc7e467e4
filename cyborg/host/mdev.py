"""Mediated devices, as sysfs shows them."""

from dataclasses import dataclass
from pathlib import Path

from cyborg.host.kernel import Kernel, is_there, link_name, names_in, read, read_count
from cyborg.host.pci import Function

_TYPES = "mdev_supported_types"
_DEVICES = "bus/mdev/devices"


@dataclass(frozen=True, slots=True)
class Mdev:
    path: Path
    parent_address: str
    type: str | None
    iommu_group: str | None


def types_of(parent: Function) -> list[str]:
    return names_in(parent.path / _TYPES)


def type_path(parent: Function, mdev_type: str) -> Path:
    return parent.path / _TYPES / mdev_type


def available(parent: Function, mdev_type: str) -> int:
    """How many more fit. Making one of any type may lower it, since types share a pool."""
    return read_count(type_path(parent, mdev_type) / "available_instances")


def is_full(parent: Function, mdev_type: str) -> bool:
    """Only if it says so."""
    return read(type_path(parent, mdev_type) / "available_instances") == "0"


def children_of(parent: Function) -> list[str]:
    return [uuid for name in types_of(parent) for uuid in names_in(type_path(parent, name) / "devices")]


def exists(kernel: Kernel, uuid: str) -> bool:
    """Raises OSError if that cannot be told."""
    return is_there(kernel.sys / _DEVICES / uuid)


def find(kernel: Kernel, uuid: str) -> Mdev | None:
    if not exists(kernel, uuid):
        return None
    path = kernel.sys / _DEVICES / uuid
    return Mdev(
        path, path.resolve().parent.name, link_name(path / "mdev_type"), link_name(path / "iommu_group")
    )
