"""What image files say of themselves. They are untrusted, so every read is bounded."""

import os
import re
import struct
from dataclasses import dataclass
from typing import BinaryIO

from pydantic import ConfigDict, with_config

from cyborg.common.serialisation import Malformed, from_json
from cyborg.host.errors import ImageUnusable
from cyborg.objects.bitstreams import fit_name
from cyborg.objects.names import as_uuid

_MAX_METADATA = 1024 * 1024
_GBS_MAGIC = b"XeonFPGA\xb7GBSv001"
_GBS_MAGIC_NUMBER = 488605312
_FLASH_MAGIC = struct.pack("<I", 0xB6EAFD19)
_FLASH_SIGNATURE_SIZE = 1024
# The privileged helper holds all of a flash image in memory.
_MAX_FLASH_SIZE = 512 * 1024 * 1024
_XCLBIN_MAGIC = b"xclbin2\0"
# The file's length, interface UUID, image UUID and number of sections.
_XCLBIN_HEADER = struct.Struct("<304xQ24x16s64x16s16xI4x")
# Kind, offset and size.
_XCLBIN_SECTION = struct.Struct("<I20xQQ")
_MAX_SECTIONS = 1024
_LOGIC_SECTIONS = {0, 18, 19}
# The management and scheduler firmware, the satellite controller's, and two forms of flash contents.
_FIRMWARE_SECTIONS = {3, 5, 12, 13, 24}
_KERNELS_SECTION, _PARTITION_SECTION = 8, 20


@dataclass(frozen=True, slots=True)
class Header:
    """Ids are as `fit_name` gives them."""

    interfaces: frozenset[str]
    # What the card will call it.
    function: str

    def check_fit(self, address: str, interfaces: tuple[str, ...]) -> None:
        if self.interfaces.isdisjoint(interfaces):
            raise ImageUnusable(
                f"The image was built for the interface {min(self.interfaces)}, "
                f"and {address} has {' and '.join(interfaces) or 'none'}."
            )


_KEBAB_CASE = ConfigDict(alias_generator=lambda name: name.replace("_", "-"))


@with_config(_KEBAB_CASE)
@dataclass(frozen=True, slots=True)
class _Cluster:
    accelerator_type_uuid: str


@with_config(_KEBAB_CASE)
@dataclass(frozen=True, slots=True)
class _AfuImage:
    interface_uuid: str
    magic_no: int
    accelerator_clusters: list[_Cluster]


@with_config(_KEBAB_CASE)
@dataclass(frozen=True, slots=True)
class _GbsMetadata:
    afu_image: _AfuImage


def read_gbs(file: BinaryIO) -> Header:
    if not _starts_with(file, _GBS_MAGIC):
        raise ImageUnusable("The image is not a .gbs file.")
    (length,) = struct.unpack("<I", _read(file, len(_GBS_MAGIC), 4))
    start = len(_GBS_MAGIC) + 4
    try:
        image = from_json(_read(file, start, length), _GbsMetadata).afu_image
    except Malformed as error:
        raise ImageUnusable(f"The image's .gbs metadata is malformed: {error}.") from None
    if image.magic_no != _GBS_MAGIC_NUMBER:
        raise ImageUnusable("The image's .gbs metadata has the wrong magic-no.")
    interface = as_uuid(image.interface_uuid)
    function = next((as_uuid(one.accelerator_type_uuid) for one in image.accelerator_clusters), None)
    if not (interface and function):
        raise ImageUnusable(
            "The image's .gbs metadata needs UUIDs as interface-uuid and accelerator-type-uuid."
        )
    if _size(file) == start + length:
        raise ImageUnusable("The image has a header, and no bitstream after it.")
    return Header(frozenset({fit_name(interface)}), fit_name(function))


def is_flash_image(file: BinaryIO) -> bool:
    return _starts_with(file, _FLASH_MAGIC)


def check_flash_image(file: BinaryIO) -> None:
    """The same upload would take the board controller's firmware, or lock the card to a key for good."""
    if not is_flash_image(file):
        raise ImageUnusable("The image is not a signed flash image.")
    length, target, purpose, page = struct.unpack("<IBBH", _read(file, len(_FLASH_MAGIC), 8))
    if purpose:
        raise ImageUnusable("The image changes the card's signing keys; only workload images are loaded.")
    if target or page:
        raise ImageUnusable("The image is board firmware, or not for the FPGA's first user page.")
    if not 0 < length <= _size(file) - _FLASH_SIGNATURE_SIZE:
        raise ImageUnusable("The image is cut short.")
    if _size(file) > _MAX_FLASH_SIZE:
        raise ImageUnusable(f"A flash image may have at most {_MAX_FLASH_SIZE} bytes.")


def read_xclbin(file: BinaryIO) -> Header:
    if not _starts_with(file, _XCLBIN_MAGIC):
        raise ImageUnusable("The image is not an .xclbin file.")
    length, interface, function, count = _XCLBIN_HEADER.unpack(_read(file, 0, _XCLBIN_HEADER.size))
    if count > _MAX_SECTIONS:
        raise ImageUnusable(f"An .xclbin file may have at most {_MAX_SECTIONS} sections, not {count}.")
    table = list(_XCLBIN_SECTION.iter_unpack(_read(file, _XCLBIN_HEADER.size, count * _XCLBIN_SECTION.size)))
    if length > _size(file) or any(offset + size > length for _, offset, size in table):
        raise ImageUnusable("The image is cut short.")
    sections = {kind: (offset, size) for kind, offset, size in table}
    if sections.keys() & _FIRMWARE_SECTIONS or _KERNELS_SECTION not in sections:
        raise ImageUnusable("The image is a shell or board firmware; only workload images are loaded.")
    if not (sections.keys() & _LOGIC_SECTIONS and any(function)):
        raise ImageUnusable("The image lacks a bitstream or a UUID of its own.")
    interfaces = {interface.hex()} if any(interface) else set()
    if not interfaces and _PARTITION_SECTION in sections:
        # Older tools put it only here, as a string in a device tree.
        found = re.findall(rb"([0-9a-fA-F]{32})\0", _read(file, *sections[_PARTITION_SECTION]))
        interfaces = {one.decode().lower() for one in found}
    if not interfaces:
        raise ImageUnusable("The image does not say which interface it was built for.")
    return Header(frozenset(interfaces), function.hex())


def _starts_with(file: BinaryIO, magic: bytes) -> bool:
    file.seek(0)
    return file.read(len(magic)) == magic


def _size(file: BinaryIO) -> int:
    return file.seek(0, os.SEEK_END)


def _read(file: BinaryIO, offset: int, length: int) -> bytes:
    if length > _MAX_METADATA:
        raise ImageUnusable(f"An image's metadata may have at most {_MAX_METADATA} bytes, not {length}.")
    file.seek(offset)
    if len(content := file.read(length)) < length:
        raise ImageUnusable("The image is cut short.")
    return content
