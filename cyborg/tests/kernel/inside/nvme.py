"""A tenant of an NVMe disk. The kernel's driver stands in for the one that its own guest would have."""

import json
import mmap
import os
import re
import subprocess
import time
from pathlib import Path

_DEVICES = Path("/sys/bus/pci/devices")
_CHUNK = 4 << 20
_TIMEOUT = 300


def nvme(address, command, *options):
    (controller,) = (_DEVICES / address / "nvme").iterdir()
    words = ["nvme", command, f"/dev/{controller.name}", *options]
    return subprocess.run(words, check=True, capture_output=True, text=True).stdout


def rebind(address, driver):
    (_DEVICES / address / "driver_override").write_text(driver)
    (_DEVICES / address / "driver/unbind").write_text(address)
    Path("/sys/bus/pci/drivers_probe").write_text(address)


def nodes(address, count):
    """By NSID, once the kernel has that many."""
    deadline = time.monotonic() + _TIMEOUT
    while time.monotonic() < deadline:
        paths = (_DEVICES / address).glob("nvme/nvme*/nvme*n*/nsid")
        found = {int(one.read_text()): Path("/dev", re.sub(r"c\d+", "", one.parent.name)) for one in paths}
        if len(found) == count and all(node.exists() for node in found.values()):
            return found
        time.sleep(0.1)
    raise AssertionError(f"{address} does not show {count} namespaces.")


def fill(address, count, pattern):
    with mmap.mmap(-1, _CHUNK) as buffer:
        buffer.write(pattern * (_CHUNK // len(pattern)))
        for node in nodes(address, count).values():
            descriptor = os.open(node, os.O_WRONLY | os.O_DIRECT)
            for offset in range(0, os.lseek(descriptor, 0, os.SEEK_END), _CHUNK):
                assert os.pwritev(descriptor, [buffer], offset) == _CHUNK
            os.close(descriptor)


def read_all(address, count):
    """The bytes that were read, and those of them that lie in a chunk that is not all zeroes."""
    total, unerased, zeroes = 0, 0, bytes(_CHUNK)
    with mmap.mmap(-1, _CHUNK) as buffer:
        for node in nodes(address, count).values():
            descriptor = os.open(node, os.O_RDONLY | os.O_DIRECT)
            for offset in range(0, os.lseek(descriptor, 0, os.SEEK_END), _CHUNK):
                total += os.preadv(descriptor, [buffer], offset)
                unerased += 0 if buffer[:] == zeroes else _CHUNK
            os.close(descriptor)
    return total, unerased


def block_size(address, nsid):
    page = json.loads(nvme(address, "id-ns", "-n", str(nsid), "-o", "json"))
    return 2 ** page["lbafs"][page["flbas"] & 0xF]["ds"]
