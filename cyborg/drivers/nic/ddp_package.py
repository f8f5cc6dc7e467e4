"""The headers of a DDP package: a table of segments, of which one names it and one is the profile."""

import struct
from dataclasses import dataclass
from typing import BinaryIO, Final

from cyborg.host.errors import ImageUnusable

# The kernel's drivers, each with packages of its own.
I40E: Final = "i40e"
ICE: Final = "ice"
_MAX_SIZE, _MAX_SEGMENTS = 16 * 1024 * 1024, 64
_METADATA = 0x01
# The format's major version, and the type of the profile's segment.
_FORMATS = {I40E: (0, 0x11), ICE: (1, 0x10)}
# Type, version, size and name.
_SEGMENT = struct.Struct("<I4xI32x")
# In an i40e profile, a version and a name come before the table of devices.
_I40E_TABLE = 36


@dataclass(frozen=True, slots=True)
class Package:
    content: bytes
    # With its version, as devlink shows an E810's.
    name: str


def read_package(file: BinaryIO, family: str, ids: str) -> Package:
    """Raise ImageUnusable unless it is for a card of that family, with those ids."""
    if len(content := file.read(_MAX_SIZE + 1)) > _MAX_SIZE:
        raise ImageUnusable(f"A DDP package may have at most {_MAX_SIZE} bytes.")
    major, profile_type = _FORMATS[family]
    try:
        segments = _segments(content)
        if content[0] != major or not {_METADATA, profile_type} <= segments.keys():
            raise ImageUnusable(f"The image is not a DDP package for the {family} driver.")
        version, name = struct.unpack_from("<4s4x32s", segments[_METADATA])
        devices = _devices(segments[profile_type][_I40E_TABLE:]) if family == I40E else []
    except struct.error:
        raise ImageUnusable("The image is not a DDP package, or is cut short.") from None
    if devices and ids not in devices:
        raise ImageUnusable(f"The DDP package does not list {ids} among its devices.")
    text = name.partition(b"\0")[0].decode("ascii", errors="replace")
    return Package(content, f"{text} {'.'.join(map(str, version))}")


def _segments(content: bytes) -> dict[int, memoryview]:
    """The body of the first segment of each type."""
    (count,) = struct.unpack_from("<4xI", content)
    if count > _MAX_SEGMENTS:
        raise struct.error
    segments: dict[int, memoryview] = {}
    for offset in struct.unpack_from(f"<8x{count}I", content):
        kind, size = _SEGMENT.unpack_from(content, offset)
        if offset + size > len(content):
            raise struct.error
        segments.setdefault(kind, memoryview(content)[offset + _SEGMENT.size : offset + size])
    return segments


def _devices(table: memoryview) -> list[str]:
    """An empty table admits every device."""
    (count,) = struct.unpack_from("<I", table)
    if len(entries := table[4 : 4 + 8 * count]) != 8 * count:
        raise struct.error
    return [f"{vendor:04x}:{product:04x}" for product, vendor in struct.iter_unpack("<HH4x", entries)]
