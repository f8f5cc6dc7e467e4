"""What the tests of both drivers of volumes use."""

import os
from pathlib import Path

from cyborg.sim.disks import written_ranges

GIB = 1024**3
STORAGE = "CUSTOM_ACCELERATOR_STORAGE_GB"
HOST_NQN = "nqn.2026-01.test.example:blue"
SPDK_SPEC = {"lvstore": "fast", "exports": ["vhost", "nvmeof"], "listen_address": "127.0.0.1"}


def scribble(file, secret):
    """At both ends, and in the middle."""
    size = Path(file).stat().st_size
    with Path(file).open("r+b") as disk:
        for offset in (0, size // 2 + 12345, size - len(secret)):
            disk.seek(offset)
            disk.write(secret)


def data_in(file):
    """Without its zeroes."""
    with Path(file).open("rb", buffering=0) as disk:
        ranges = written_ranges(disk.fileno(), 0, Path(file).stat().st_size)
        return b"".join(os.pread(disk.fileno(), size, at).replace(b"\0", b"") for at, size in ranges)


def key_for(bench, name):
    """A volume's key is its UUID."""
    key = bench.uuids[name]
    bench.uuids[key] = key
    return key


def pool_of(bench):
    """The total, what others have, and the amount of each volume of ours."""
    (deployable,) = bench.device().deployables
    amounts = sorted(one.amount for one in deployable.handles)
    return deployable.pool.total, deployable.pool.taken_by_others, amounts
