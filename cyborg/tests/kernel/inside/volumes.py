"""A tenant of a block device, who reads and writes all of it past every cache."""

import mmap
import os
from contextlib import contextmanager

from cyborg.host.blocks import BlockDevice

SECRET = b"what the last tenant wrote here\n"
_PIECE = 4 << 20
_descriptors = []


@contextmanager
def _pieces(path):
    descriptor = os.open(path, os.O_RDWR | os.O_DIRECT)
    try:
        with mmap.mmap(-1, _PIECE) as buffer:
            yield descriptor, buffer, range(0, BlockDevice(descriptor).size, _PIECE)
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def fill(path):
    with _pieces(path) as (descriptor, buffer, offsets):
        buffer.write(SECRET * (_PIECE // len(SECRET)))
        for offset in offsets:
            os.pwrite(descriptor, buffer, offset)


def zero_bytes(path):
    """How much of it reads as zeroes, counted in whole pieces."""
    zeroes = bytes(_PIECE)
    with _pieces(path) as (descriptor, buffer, offsets):
        lengths = (os.preadv(descriptor, [buffer], offset) for offset in offsets)
        return sum(length for length in lengths if zeroes.startswith(buffer))


def open_plainly(path):
    """As QEMU does."""
    _descriptors.append(os.open(path, os.O_RDWR))


def close():
    os.close(_descriptors.pop())
