"""One call to NVIDIA's Fabric Manager through its C library.

This file is run as a program, so that a library that hangs or crashes takes only that process with it. It
imports nothing of ours, which keeps its start short.
"""

import ctypes
import json
import signal
import sys
from collections.abc import Sequence
from ctypes import Structure, byref, c_char, c_uint
from enum import IntEnum, StrEnum
from typing import IO, TYPE_CHECKING, Any, NamedTuple, Self

if TYPE_CHECKING:
    from cyborg.host.kernel import Kernel

# Seconds that the program may need to start, before its own time limit begins.
_SLOW_START = 10
_MAX_GPUS, _MAX_PARTITIONS = 16, 64
_CONNECT_MILLISECONDS = 1000
_TCP, _UNIX, _VSOCK = 1, 2, 3


class Status(IntEnum):
    """Those of the library's codes that we tell apart."""

    SUCCESS = 0
    BADPARAM = -1
    GENERIC_ERROR = -2
    NOT_SUPPORTED = -3
    UNINITIALIZED = -4
    TIMEOUT = -5
    VERSION_MISMATCH = -6
    IN_USE = -7
    NOT_CONFIGURED = -8
    CONNECTION_NOT_VALID = -9
    NVLINK_ERROR = -10
    NOT_READY = -22


class Function(StrEnum):
    LIST = "fmGetSupportedFabricPartitions"
    ACTIVATE = "fmActivateFabricPartition"
    ACTIVATE_WITH_VFS = "fmActivateFabricPartitionWithVFs"
    DEACTIVATE = "fmDeactivateFabricPartition"
    SET_ACTIVATED = "fmSetActivatedFabricPartitions"


class Call(NamedTuple):
    # A socket's path, IPV4:PORT or CID:PORT.
    address: str
    function: Function
    partition_ids: Sequence[int] = ()
    # The domain, bus, device and function of each.
    vfs: Sequence[Sequence[int]] = ()


class Partition(NamedTuple):
    id: int
    is_active: bool
    module_ids: tuple[int, ...]


class Answer(NamedTuple):
    status: int
    partitions: tuple[Partition, ...] = ()

    @classmethod
    def printed(cls, output: str) -> Self:
        """The library may print lines of its own."""
        status, partitions = json.loads(output.splitlines()[-1])
        return cls(status, tuple(Partition(key, is_active, tuple(ids)) for key, is_active, ids in partitions))


def ask(kernel: "Kernel", call: Call, seconds: int, lock: IO[str], library: str = "libnvfm.so.1") -> Answer:
    """Raises HostError if the library is missing or crashes."""
    command = [sys.executable, "-I", "-S", __file__, library, str(seconds), json.dumps(call)]
    ran = kernel.run(command, seconds + _SLOW_START, lock)
    if ran.status == -signal.SIGALRM:
        return Answer(Status.TIMEOUT)
    return Answer.printed(ran.check("Fabric Manager's library").stdout)


def _numbers(names: str) -> list[tuple[str, Any]]:
    return [(name, c_uint) for name in names.split()]


class _Connection1(Structure):
    _fields_ = (("version", c_uint), ("address", c_char * 256), *_numbers("milliseconds is_unix"))


class _Connection2(_Connection1):
    _fields_ = (("address_type", c_uint),)


class _Gpu(Structure):
    _fields_ = (
        ("module_id", c_uint),
        ("uuid", c_char * 80),
        ("bus_id", c_char * 32),
        *_numbers("links most_links line_rate"),
    )


class _Partition(Structure):
    _fields_ = (*_numbers("id is_active count"), ("gpus", _Gpu * _MAX_GPUS))


class _PartitionList(Structure):
    _fields_ = (*_numbers("version count most"), ("partitions", _Partition * _MAX_PARTITIONS))


class _ActiveList(Structure):
    _fields_ = (*_numbers("version count"), ("ids", c_uint * _MAX_PARTITIONS))


def _version(structure: type[Structure], number: int) -> int:
    return ctypes.sizeof(structure) | number << 24


def _connect(library: ctypes.CDLL, address: str, handle: ctypes.c_void_p) -> int:
    kind = _UNIX if address.startswith("/") else _TCP if "." in address else _VSOCK
    fields = (address.encode(), _CONNECT_MILLISECONDS, kind == _UNIX)
    status = library.fmConnect(byref(_Connection2(_version(_Connection2, 2), *fields, kind)), byref(handle))
    # An older library has only the first version, and would take a vsock's address for a host's.
    if status == Status.VERSION_MISMATCH and kind != _VSOCK:
        status = library.fmConnect(byref(_Connection1(_version(_Connection1, 1), *fields)), byref(handle))
    return int(status)


def _perform(function: Any, handle: ctypes.c_void_p, call: Call) -> Answer:
    ids = call.partition_ids
    match call.function:
        case Function.LIST:
            listed = _PartitionList(_version(_PartitionList, 1))
            status = function(handle, byref(listed))
            partitions = (
                Partition(one.id, bool(one.is_active), tuple(gpu.module_id for gpu in one.gpus[: one.count]))
                for one in listed.partitions[: 0 if status else listed.count]
            )
            return Answer(status, tuple(partitions))
        case Function.SET_ACTIVATED:
            active = _ActiveList(_version(_ActiveList, 1), len(ids), tuple(ids))
            return Answer(function(handle, byref(active)))
        case Function.ACTIVATE_WITH_VFS:
            numbers = [number for vf in call.vfs for number in vf]
            vfs = (c_uint * len(numbers))(*numbers)
            return Answer(function(handle, c_uint(ids[0]), vfs, c_uint(len(call.vfs))))
    return Answer(function(handle, c_uint(ids[0])))


def _call(library: ctypes.CDLL, call: Call) -> Answer:
    handle = ctypes.c_void_p()
    if status := library.fmLibInit() or _connect(library, call.address, handle):
        return Answer(status)
    answer = _perform(library[call.function], handle, call)
    library.fmDisconnect(handle)
    library.fmLibShutdown()
    return answer


def _main(library: str, seconds: str, call: str) -> None:
    # It ends by itself even if its parent has died.
    signal.alarm(int(seconds))
    try:
        answer = _call(ctypes.CDLL(library), Call(*json.loads(call)))
    except (OSError, AttributeError) as error:
        sys.exit(str(error))
    # The library's own buffered output must not follow the answer.
    ctypes.CDLL(None).fflush(None)
    print(f"\n{json.dumps(answer)}")


if __name__ == "__main__":
    _main(*sys.argv[1:])
