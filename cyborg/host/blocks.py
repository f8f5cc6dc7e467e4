"""Zeroing and reading block devices, past every cache."""

import fcntl
import mmap
import os
import struct

_BLKZEROOUT = 0x127F


class BlockDevice:
    """An open one. Offsets and lengths are multiples of its sector size; a failure raises OSError."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self.size = os.lseek(descriptor, 0, os.SEEK_END)

    def zero(self, offset: int, length: int) -> None:
        """Return once the zeroes would survive a power cut."""
        fcntl.ioctl(self._descriptor, _BLKZEROOUT, struct.pack("QQ", offset, length))
        os.fsync(self._descriptor)

    def read(self, offset: int, length: int) -> bytes:
        # O_DIRECT needs memory that starts at a page.
        with mmap.mmap(-1, length) as buffer:
            return buffer[: os.preadv(self._descriptor, [buffer], offset)]
