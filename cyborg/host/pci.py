"""PCI functions, as sysfs shows them."""

import re
import struct
from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from cyborg.host.errors import HostError
from cyborg.host.kernel import (
    Kernel,
    is_there,
    link_name,
    may_be_there,
    names_in,
    paths_matching,
    read,
    read_count,
)
from cyborg.objects.errors import quoted

_ADDRESS = re.compile(r"(?:([0-9a-f]{4,8}):)?([0-9a-f]{2}):([01][0-9a-f])\.([0-7])", re.ASCII | re.IGNORECASE)
_ROOT = re.compile(r"pci[0-9a-f]{4,8}:[0-9a-f]{2}")
_LINK_SPEED = re.compile(r"([0-9]+(?:\.[0-9])?) GT/s(?: PCIe)?")
_PART = r"\s*(?:0x)?([0-9a-f]{1,8})\s*"
_TYPED_ADDRESS = re.compile(rf"(?:{_PART}:)?{_PART}:{_PART}\.{_PART}", re.IGNORECASE)
_BRIDGE_CLASS, _NVME_CLASS = 0x06, 0x0108
# Called "other bridge", but an endpoint with nothing below it, as an NVSwitch is.
_OTHER_BRIDGE_CLASS = 0x0680
_COMPANION_CLASSES = (0x0403, 0x0C80)
_EXTENDED_CAPABILITIES, _SERIAL_CAPABILITY = 0x100, 0x0003


class Address(NamedTuple):
    domain: int
    bus: int
    slot: int
    function: int

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (parts := _ADDRESS.fullmatch(text)):
            raise ValueError(f"{quoted(text)} is not a PCI address like 0000:3b:00.0")
        return cls(*(int(part or "0", 16) for part in parts.groups()))

    @classmethod
    def as_typed(cls, text: str) -> Self:
        """Also with spaces, 0x, or fewer zeros, as 0x3B:0.0."""
        if parts := _TYPED_ADDRESS.fullmatch(text):
            address = cls(*(int(part or "0", 16) for part in parts.groups()))
            if _ADDRESS.fullmatch(str(address)):
                return address
        return cls.parse(text)

    def padded(self) -> tuple[str, str, str, str]:
        return f"{self.domain:04x}", f"{self.bus:02x}", f"{self.slot:02x}", f"{self.function:x}"

    def __str__(self) -> str:
        return "{}:{}:{}.{}".format(*self.padded())


class Plugging(NamedTuple):
    """One stay of a function on the bus. It changes at a reboot, and when the function leaves and returns."""

    boot_id: str
    ids: str
    # Of one of its files, which sysfs makes anew each time the function arrives.
    inode: int
    # This can also change while the function stays, so it is never stored.
    changed_at: int

    def stored(self, *, with_ids: bool) -> str:
        return f"{self.boot_id} {self.ids} {self.inode}" if with_ids else f"{self.boot_id} {self.inode}"


@dataclass(frozen=True, slots=True)
class Function:
    address: Address
    path: Path
    vendor_id: str
    product_id: str
    # Class and subclass, without the programming interface.
    device_class: int

    @property
    def ids(self) -> str:
        return f"{self.vendor_id}:{self.product_id}"

    @property
    def is_bridge(self) -> bool:
        return self.device_class >> 8 == _BRIDGE_CLASS and self.device_class != _OTHER_BRIDGE_CLASS

    @property
    def is_nvme(self) -> bool:
        return self.device_class == _NVME_CLASS

    @property
    def is_companion(self) -> bool:
        """A GPU's audio or USB-C function, which often has no reset of its own."""
        return self.device_class in _COMPANION_CLASSES

    def driver(self) -> str | None:
        return link_name(self.path / "driver")

    def is_on_vfio(self) -> bool:
        return "vfio" in (self.driver() or "") or is_there(self.path / "vfio-dev")

    def iommu_group(self) -> str | None:
        return link_name(self.path / "iommu_group")

    def group_members(self) -> list[Address]:
        """The other functions in its IOMMU group."""
        members = (name for name in names_in(self.path / "iommu_group/devices") if _ADDRESS.fullmatch(name))
        return sorted({*map(Address.parse, members)} - {self.address})

    def numa_node(self) -> int | None:
        node = read(self.path / "numa_node") or ""
        return int(node) if node.isdecimal() else None

    def pcie_path(self) -> list[str]:
        """Its root, as pci0000:10, and each bridge above it. A VF has its PF's."""
        above = self.path.resolve().parts[:-1]
        return [part for part in above if _ROOT.fullmatch(part) or _ADDRESS.fullmatch(part)]

    def fastest_link(self) -> tuple[str, str] | None:
        """The speed, as "16.0 GT/s PCIe", and the width that both it and its port can do."""
        ends = (path := self.path.resolve(), path.parent)
        speeds = [
            found for end in ends if (found := _LINK_SPEED.fullmatch(read(end / "max_link_speed") or ""))
        ]
        widths = [width for end in ends if (width := read_count(end / "max_link_width"))]
        return (
            (min(speeds, key=lambda one: float(one[1]))[0], str(min(widths))) if speeds and widths else None
        )

    def can_reset(self) -> bool:
        return is_there(self.path / "reset") and read(self.path / "reset_method") != ""

    def can_sleep(self) -> bool:
        return (self.path / "power/control").exists()

    def parent_address(self) -> Address | None:
        """Its PF's, if it is a VF."""
        parent = link_name(self.path / "physfn")
        return Address.parse(parent) if parent else None

    def physical_address(self) -> Address:
        """Its PF's if it is a VF, and otherwise its own."""
        return self.parent_address() or self.address

    def vf_addresses(self) -> dict[int, Address]:
        return {index: address for index in self._vf_indexes() if (address := self.vf_address(index))}

    def vf_address(self, index: int) -> Address | None:
        name = link_name(self.path / f"virtfn{index}")
        return Address.parse(name) if name else None

    def vf_index(self, address: Address) -> int | None:
        """SR-IOV gives VFs rising addresses, so few links need reading."""
        index = bisect_left(range(self.vf_count()), address, key=lambda one: self.vf_address(one) or address)
        return index if self.vf_address(index) == address else None

    def vf_count(self) -> int:
        # Reading sriov_numvfs takes the device's lock, which an unbind that hangs never gives up.
        return sum(name.startswith("virtfn") for name in names_in(self.path))

    def _vf_indexes(self) -> list[int]:
        return sorted(int(name[6:]) for name in names_in(self.path) if name.startswith("virtfn"))

    def total_vfs(self) -> int:
        return read_count(self.path / "sriov_totalvfs")

    def vf_product_id(self) -> str:
        return (read(self.path / "sriov_vf_device") or self.product_id).zfill(4)

    def interfaces(self) -> list[str]:
        return [
            one.name for pattern in ("net/*", "virtio*/net/*") for one in paths_matching(self.path, pattern)
        ]


class PciBus(NamedTuple):
    functions: dict[Address, Function]
    # The reason, for each function that is there but cannot be read.
    unreadable: dict[Address, str]


def function_at(kernel: Kernel, address: Address) -> Function:
    path = kernel.sys / "bus/pci/devices" / str(address)
    vendor, product, device_class = (_number(path / name) for name in ("vendor", "device", "class"))
    return Function(address, path, f"{vendor:04x}", f"{product:04x}", device_class >> 8)


def function_named(kernel: Kernel, address: str) -> Function:
    try:
        return function_at(kernel, Address.parse(address))
    except ValueError as error:
        raise HostError(f"{error}.") from None


def function_if_any(kernel: Kernel, address: str) -> Function | None:
    """None unless the text is the address of a function that can be read."""
    try:
        return function_named(kernel, address)
    except HostError:
        return None


def is_gone(kernel: Kernel, address: Address) -> bool:
    """As opposed to a function that only cannot be read."""
    return not may_be_there(kernel.sys / "bus/pci/devices" / str(address))


def physical_function(kernel: Kernel, function: Function) -> Function:
    """Its PF if it is a VF, and otherwise itself."""
    parent = function.parent_address()
    return function_at(kernel, parent) if parent else function


def plugging(kernel: Kernel, function: Function) -> Plugging:
    stat = (function.path / "vendor").stat()
    return Plugging(kernel.boot_id(), function.ids, stat.st_ino, stat.st_ctime_ns)


def _number(attribute: Path) -> int:
    try:
        return int(read(attribute) or "", 16)
    except ValueError:
        raise HostError(f"The '{attribute.name}' of {attribute.parent.name} cannot be read.") from None


def scan(kernel: Kernel, only: Iterable[Address] | None = None) -> PciBus:
    directory = kernel.sys / "bus/pci/devices"
    try:
        names = [entry.name for entry in directory.iterdir()] if only is None else list(map(str, only))
    except FileNotFoundError:
        names = []
    except OSError as error:
        raise HostError(f"{directory} cannot be listed: {error.strerror}.") from None
    bus = PciBus({}, {})
    for address in sorted(Address.parse(name) for name in names if _ADDRESS.fullmatch(name)):
        try:
            bus.functions[address] = function_at(kernel, address)
        except HostError as error:
            if not is_gone(kernel, address):
                bus.unreadable[address] = str(error)
    return bus


def serial_number(function: Function) -> str | None:
    """The PCIe Device Serial Number. Only root can read this far into the configuration space.

    A failed read raises OSError: without its number, a card could pass for the one that it replaced.
    """
    try:
        config = (function.path / "config").read_bytes()
    except FileNotFoundError:
        return None
    offset, seen = _EXTENDED_CAPABILITIES, set()
    while _EXTENDED_CAPABILITIES <= offset <= len(config) - 12 and offset not in seen:
        seen.add(offset)
        header, serial = struct.unpack_from("<IQ", config, offset)
        if header & 0xFFFF == _SERIAL_CAPABILITY:
            return None if serial in (0, 2**64 - 1) else f"{serial:016x}"
        offset = header >> 20
    return None
