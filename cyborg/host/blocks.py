"""Zeroing and reading block devices, past every cache."""

import errno
import fcntl
import mmap
import os
import struct
import time
from collections.abc import Iterator

_BLKZEROOUT = 0x127F
# The kernel splits a read of this size, and so keeps several in the device's queue.
_READ_SIZE = 4 * 1024 * 1024


def pieces(total: int, length: int, seconds: float) -> Iterator[int]:
    """The lengths of the pieces of `total` bytes, until work on them has taken that long. At least one."""
    deadline = time.monotonic() + seconds
    for start in range(0, total, length):
        yield min(length, total - start)
        if time.monotonic() > deadline:
            return


class BlockDevice:
    """An open one. Offsets and lengths are multiples of its sector size; a failure raises OSError."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self.size = os.lseek(descriptor, 0, os.SEEK_END)

    def zero(self, offset: int, length: int) -> None:
        """Return once the zeroes would survive a power cut, if the device takes flushes."""
        fcntl.ioctl(self._descriptor, _BLKZEROOUT, struct.pack("QQ", offset, length))
        os.fsync(self._descriptor)

    def read(self, offset: int, length: int) -> bytes:
        # O_DIRECT needs memory that starts at a page.
        with mmap.mmap(-1, length) as buffer:
            return buffer[: os.preadv(self._descriptor, [buffer], offset)]

    def is_zero(self, offset: int, length: int) -> bool:
        """By reading every byte."""
        zeroes, end = bytes(_READ_SIZE), offset + length
        with mmap.mmap(-1, _READ_SIZE) as buffer, memoryview(buffer) as view:
            for start in range(offset, end, _READ_SIZE):
                with view[: end - start] as part:
                    if os.preadv(self._descriptor, [part], start) != len(part) or not zeroes.startswith(part):
                        return False
        return True

    def write(self, offset: int, data: bytes) -> None:
        """Return once it would survive a power cut."""
        with mmap.mmap(-1, len(data)) as buffer:
            buffer.write(data)
            if os.pwritev(self._descriptor, [buffer], offset) != len(data):
                raise OSError(errno.EIO, os.strerror(errno.EIO))
        # Not RWF_DSYNC, which portable builds of Python lack.
        os.fdatasync(self._descriptor)
