"""Runs one of our services, with a defect if asked: `program SERVICE DEFECT KERNEL_LOCK ARGUMENTS`."""

import fcntl
import importlib
import sys
import time
from contextlib import contextmanager, nullcontext
from pathlib import Path

# Wide enough for two binds to meet.
_RACE_SECONDS = 0.2


def _break_the_lock():
    from cyborg.conductor import lifecycle, store

    take = lifecycle.take

    def take_slowly(*arguments):
        time.sleep(_RACE_SECONDS)
        take(*arguments)

    store.Change.lock = lambda *arguments: None
    lifecycle.take = take_slowly


def _skip_the_clean():
    from cyborg.drivers.passthrough import PassthroughDriver

    PassthroughDriver.reclaim = lambda *arguments: None


def _ignore_open_devices():
    from cyborg.host.control import Control

    Control._holding = lambda *arguments: nullcontext()


# Each with the service that it is in.
DEFECTS = {
    "lock": ("conductor", _break_the_lock),
    "clean": ("agent", _skip_the_clean),
    "open": ("agent", _ignore_open_devices),
}


def _keep_system_calls_whole(lock_path):
    """The other half of `Host.between_system_calls`."""
    from cyborg.sim import parts
    from cyborg.sim.hardware.nvidia.gpu import Gpu
    from cyborg.sim.kernel import SimulatedKernel

    @contextmanager
    def system_call():
        with lock_path.open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH)
            yield

    @contextmanager
    def changing(gpu, change=Gpu.changing):
        with system_call(), change(gpu) as state:
            yield state

    Gpu.changing = changing
    SimulatedKernel.write = system_call()(SimulatedKernel.write)
    SimulatedKernel.ioctl = system_call()(SimulatedKernel.ioctl)
    parts.load()
    parts.TOOLS.update({name: system_call()(tool) for name, tool in parts.TOOLS.items()})


def main():
    _, service, defect, kernel_lock, *arguments = sys.argv
    program = importlib.import_module(f"cyborg.cmd.{service}")
    if kernel_lock:
        _keep_system_calls_whole(Path(kernel_lock))
    if defect and DEFECTS[defect][0] == service:
        DEFECTS[defect][1]()
    sys.argv = [f"cyborg-{service}", *arguments]
    program.main()


if __name__ == "__main__":
    main()
