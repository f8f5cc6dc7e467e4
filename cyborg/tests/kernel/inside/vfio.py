"""A tenant: it opens a function or an mdev through VFIO, as a hypervisor does."""

import ctypes
import fcntl
import mmap
import os
import struct
from contextlib import ExitStack
from pathlib import Path

# From linux/vfio.h.
_SET_IOMMU, _SET_CONTAINER, _GET_DEVICE_FD, _MAP_DMA = (ord(";") << 8 | 100 + n for n in (2, 4, 6, 13))
_TYPE1V2_IOMMU, _READ_WRITE = 3, 3
_CONFIG_REGION = 7 << 40

_tenants = {}


def open_device(name):
    """Keep it open, with memory mapped for its DMA, until `close_device`."""
    bus = "pci" if ":" in name else "mdev"
    number = Path(f"/sys/bus/{bus}/devices/{name}/iommu_group").readlink().name
    with ExitStack() as stack:

        def kept(descriptor):
            stack.callback(os.close, descriptor)
            return descriptor

        memory = stack.enter_context(mmap.mmap(-1, 16 * mmap.PAGESIZE))
        container = kept(os.open("/dev/vfio/vfio", os.O_RDWR))
        group = kept(os.open(f"/dev/vfio/{number}", os.O_RDWR))
        fcntl.ioctl(group, _SET_CONTAINER, struct.pack("i", container))
        fcntl.ioctl(container, _SET_IOMMU, _TYPE1V2_IOMMU)
        start = ctypes.addressof(ctypes.c_char.from_buffer(memory))
        fcntl.ioctl(container, _MAP_DMA, struct.pack("IIQQQ", 32, _READ_WRITE, start, 0, len(memory)))
        device = kept(fcntl.ioctl(group, _GET_DEVICE_FD, bytearray(f"{name}\0".encode())))
        _tenants[name] = (device, stack.pop_all())


def ids_seen(name):
    """The vendor and product that the tenant reads from its open function."""
    return "{:04x}:{:04x}".format(*struct.unpack("<HH", os.pread(_tenants[name][0], 4, _CONFIG_REGION)))


def close_device(name):
    _tenants.pop(name)[1].close()
