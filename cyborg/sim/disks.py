"""Simulated block devices: sparse files, so that terabytes cost nothing."""

import errno
import os
import time
from collections.abc import Iterator
from pathlib import Path

from cyborg.host.blocks import BlockDevice
from cyborg.host.kernel import read
from cyborg.sim.files import put

_CHUNK = 1024 * 1024


def set_behaviour(node: Path, *, zeroing_seconds: float = 0, zeroing: str = "works") -> None:
    """The time is for all of it. `zeroing` may be "fails", or "lies": it then succeeds and does nothing."""
    put(_behaviour(node), f"{zeroing_seconds} {zeroing}")


def _behaviour(node: Path) -> Path:
    target = node.resolve()
    return target.with_name(f".{target.name}.behaviour")


def written_ranges(descriptor: int, start: int, end: int) -> Iterator[tuple[int, int]]:
    """Offsets and lengths outside the file's holes."""
    while start < end:
        try:
            start = os.lseek(descriptor, start, os.SEEK_DATA)
        except OSError:
            return
        stop = min(os.lseek(descriptor, start, os.SEEK_HOLE), end, start + _CHUNK)
        if stop > start:
            yield start, stop - start
        start = max(stop, start)


class SimulatedBlockDevice(BlockDevice):
    def __init__(self, node: Path, descriptor: int) -> None:
        super().__init__(descriptor)
        self._node = node

    def zero(self, offset: int, length: int) -> None:
        seconds, zeroing = (read(_behaviour(self._node)) or "0 works").split()
        if offset + length > self.size or zeroing == "fails":
            code = errno.EIO if zeroing == "fails" else errno.EINVAL
            raise OSError(code, os.strerror(code))
        time.sleep(float(seconds) * length / self.size)
        if zeroing != "lies":
            for start, count in written_ranges(self._descriptor, offset, offset + length):
                os.pwrite(self._descriptor, bytes(count), start)

    def is_zero(self, offset: int, length: int) -> bool:
        ranges = written_ranges(self._descriptor, offset, offset + length)
        return all(BlockDevice.is_zero(self, start, count) for start, count in ranges)
