"""Using a MIG device through CUDA, in a child, since libcuda keeps it open until its process ends."""

import ctypes
import os
import select
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from cyborg.host.errors import HostError

_SIZE, _PATTERN = 1024 * 1024, 0xA5
_READY = "ready"
_TIMEOUT = 120


@contextmanager
def process_on(uuid: str) -> Iterator[None]:
    """Have a process use the device's memory, and keep it open. It ends when its standard input does."""
    with subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env={**os.environ, "CUDA_VISIBLE_DEVICES": uuid},
        start_new_session=True,
        text=True,
    ) as child:
        assert child.stdout is not None
        if not select.select([child.stdout], [], [], _TIMEOUT)[0]:
            child.kill()
            raise HostError(f"CUDA did not answer in {_TIMEOUT} s.")
        if (answer := child.stdout.readline().strip()) != _READY:
            raise HostError(answer or f"The CUDA program ended with the status {child.wait()}.")
        yield


def _use_memory(library: ctypes.CDLL) -> None:
    """The calls are those of cuda.h. Its context stays."""

    def call(name: str, *arguments: Any) -> None:
        if status := library[name](*arguments):
            raise HostError(f"CUDA's {name} failed with the error {status}.")

    device, context, memory = ctypes.c_int(), ctypes.c_void_p(), ctypes.c_uint64()
    copy, size = ctypes.create_string_buffer(_SIZE), ctypes.c_size_t(_SIZE)
    call("cuInit", 0)
    call("cuDeviceGet", ctypes.byref(device), 0)
    call("cuCtxCreate_v2", ctypes.byref(context), 0, device)
    call("cuMemAlloc_v2", ctypes.byref(memory), size)
    call("cuMemsetD8_v2", memory, ctypes.c_ubyte(_PATTERN), size)
    call("cuMemcpyDtoH_v2", copy, memory, size)
    if copy.raw != bytes([_PATTERN]) * _SIZE:
        raise HostError("Its memory does not give back what is written to it.")


def _main() -> None:
    try:
        _use_memory(ctypes.CDLL("libcuda.so.1"))
    except (HostError, OSError) as error:
        print(error)
    else:
        print(_READY, flush=True)
        sys.stdin.read()


if __name__ == "__main__":
    _main()
