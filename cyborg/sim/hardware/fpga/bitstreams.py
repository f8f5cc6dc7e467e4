"""Images for the simulated FPGAs: real headers around a payload that only the simulator understands."""

import hashlib
import json
import struct
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path

from cyborg.sim.hardware.fpga import alveo, intel
from cyborg.sim.hardware.fpga.chip import Design

_SIZE = 128 * 1024
_BITSTREAM, _KERNELS = 0, 8
_XCLBIN_HEADER, _XCLBIN_SECTION = 456, 40


def gbs(function: str, interface: str = intel.INTERFACE, *, broken: bool = False) -> bytes:
    """A `broken` image has a good header, and the card rejects it."""
    clusters = [{"accelerator-type-uuid": function, "total-contexts": 1}]
    image = {"interface-uuid": interface, "magic-no": 488605312, "power": 0, "accelerator-clusters": clusters}
    metadata = json.dumps({"version": 1, "afu-image": image}).encode()
    header = b"XeonFPGA\xb7GBSv001" + struct.pack("<I", len(metadata)) + metadata
    return header + Design(function, broken=broken).payload(_SIZE)


def flash_image(
    function: str, *, brings: str | None = None, broken: bool = False, content_type: int = 0
) -> bytes:
    """A `content_type` of 1 is the board controller's firmware."""
    header = struct.pack("<III", 0xB6EAFD19, _SIZE, content_type).ljust(intel.FLASH_HEADER, b"\0")
    return header + Design(function, brings=brings, broken=broken).payload(_SIZE)


def xclbin(
    function: str,
    interface: str = alveo.INTERFACE,
    *,
    broken: bool = False,
    sections: Mapping[int, bytes] | None = None,
) -> bytes:
    """`sections` follow the bitstream, in the place of the list of kernels."""
    contents = {_BITSTREAM: Design(function, broken=broken).payload(_SIZE), **(sections or {_KERNELS: b"\0"})}
    header = bytearray(_XCLBIN_HEADER + len(contents) * _XCLBIN_SECTION)
    offset = len(header)
    for index, (kind, content) in enumerate(contents.items()):
        struct.pack_into(
            "<I20xQQ", header, _XCLBIN_HEADER + index * _XCLBIN_SECTION, kind, offset, len(content)
        )
        offset += len(content)
    struct.pack_into("<8si", header, 0, b"xclbin2\0", -1)
    struct.pack_into("<Q", header, 304, offset)
    struct.pack_into(
        "<16s64s16s", header, 336, uuid.UUID(interface).bytes, b"simulated", uuid.UUID(function).bytes
    )
    struct.pack_into("<I", header, 448, len(contents))
    return b"".join((header, *contents.values()))


def write_samples(directory: Path) -> None:
    """For the cards of the default rack, as [bitstreams] directory wants them."""
    directory.mkdir(parents=True, exist_ok=True)
    for number, name, content, properties in _samples():
        side = {
            "uuid": f"b1750000-0000-4000-8000-0000000000{number}",
            "name": name.partition(".")[0],
            "sha256": hashlib.sha256(content).hexdigest(),
            "properties": {"accel:function_id": _function(number), **properties},
        }
        (directory / name).write_bytes(content)
        (directory / f"{name}.yaml").write_text(json.dumps(side, indent=2) + "\n")


def _function(number: int) -> str:
    return f"f0c70000-0000-4000-8000-0000000000{number}"


def _samples() -> Iterator[tuple[int, str, bytes, dict[str, str]]]:
    arria10, n3000, u250 = (
        {"region_uuid": intel.INTERFACE},
        {"board": "N3000"},
        {"region_uuid": alveo.INTERFACE},
    )
    compute, network, storage = ({"accel:functionality": one} for one in ("compute", "network", "storage"))
    yield 10, "arria10-default.gbs", gbs(_function(10)), arria10
    yield 11, "arria10-gzip.gbs", gbs(_function(11)), arria10 | storage
    yield 12, "arria10-inference.gbs", gbs(_function(12)), arria10 | compute
    yield 20, "n3000-default.bin", flash_image(_function(20)), n3000
    yield 21, "n3000-ovs.bin", flash_image(_function(21)), n3000 | network
    yield 22, "n3000-5g-fec.bin", flash_image(_function(22), brings="8086:0d8f"), n3000 | network
    yield 30, "u250-default.xclbin", xclbin(_function(30)), u250
    yield 31, "u250-video-transcode.xclbin", xclbin(_function(31)), u250 | compute
