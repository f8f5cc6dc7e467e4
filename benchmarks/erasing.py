"""Zeroing a loop device and reading it back, beside dd: sudo python -m benchmarks.erasing DIRECTORY

Volumes and NVMe disks are erased by the same code. The calls of LVM or nvme-cli between its steps are not
in these figures. On tmpfs the kernel has to write each zero, and on a disk it may only mark the blocks.
"""

import argparse
import signal
import statistics
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from cyborg.drivers.storage.volume_actions import GIB, PIECE
from cyborg.host.blocks import pieces
from cyborg.host.kernel import Kernel

_STEP_SECONDS = 5
_BLOCK = 4 << 20


@contextmanager
def _loop_device(directory: Path, size: int) -> Iterator[Path]:
    with tempfile.NamedTemporaryFile(dir=directory) as file:
        file.truncate(size)
        node = subprocess.check_output(["losetup", "--find", "--show", "--direct-io", file.name], text=True)
        try:
            yield Path(node.strip())
        finally:
            subprocess.run(["losetup", "--detach", node.strip()], check=True)


def _dd(size: int, *operands: str) -> None:
    subprocess.run(["dd", f"bs={_BLOCK}", f"count={size // _BLOCK}", "status=none", *operands], check=True)


def _fill(node: Path, size: int) -> None:
    with Kernel().open_block(node) as device:
        for offset in range(0, size, PIECE):
            device.write(offset, b"\xa5" * PIECE)


def _in_steps(node: Path, size: int, *, zeroes: bool) -> None:
    offset = 0
    while offset < size:
        with Kernel().open_block(node) as device:
            for length in pieces(size - offset, PIECE, _STEP_SECONDS):
                if zeroes:
                    device.zero(offset, length)
                elif not device.is_zero(offset, length):
                    raise SystemExit(f"{node} is not erased at {offset}.")
                offset += length


def _seconds(work: Callable[[], None]) -> float:
    began = time.monotonic()
    work()
    return time.monotonic() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="for the loop device's file")
    parser.add_argument("--gib", type=int, default=2)
    parser.add_argument("--runs", type=int, default=5)
    arguments = parser.parse_args()
    # So that the loop device is detached then too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    size, times = arguments.gib * GIB, defaultdict(list)
    with _loop_device(arguments.directory, size) as node:
        ways = {
            "dd": (
                partial(_dd, size, "if=/dev/zero", f"of={node}", "oflag=direct", "conv=fsync"),
                partial(_dd, size, f"if={node}", "of=/dev/null", "iflag=direct"),
            ),
            "Cyborg": [partial(_in_steps, node, size, zeroes=one) for one in (True, False)],
        }
        for _ in range(arguments.runs):
            for name, (write, read) in ways.items():
                _fill(node, size)
                times[name].append((_seconds(write), _seconds(read)))
    for name, own in times.items():
        writing, reading = (size / GIB / statistics.median(one) for one in zip(*own, strict=True))
        print(f"{name}: writes {writing:.2f} GiB/s, reads {reading:.2f} GiB/s")
    ratios = sorted(sum(dds) / sum(ours) for dds, ours in zip(*times.values(), strict=True))
    print(
        f"Both together: {statistics.median(ratios):.0%} of dd's speed ({ratios[0]:.0%} to {ratios[-1]:.0%})"
    )


if __name__ == "__main__":
    main()
