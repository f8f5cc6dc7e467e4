"""How long the programs take to start, beside those of the previous release: python -m benchmarks.startup"""

import argparse
import io
import resource
import statistics
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import nullcontext, redirect_stdout
from functools import partial
from pathlib import Path
from typing import NamedTuple

import psutil

from cyborg.sim.host import SimulatedHost
from cyborg.tests.services.other_releases import previous_release
from cyborg.tests.support import programs
from cyborg.tests.support.local import ANY_PORTS, Local
from cyborg.tests.support.site import NVIDIA, config_text, gpu

_COMMANDS = (
    "cyborg-manage --help",
    "cyborg-dbsync --help",
    "cyborg-status --help",
    "cyborg-local --help",
    "cyborg-manage --config-file=cyborg.conf discover",
    "cyborg-dbsync --config-file=cyborg.conf upgrade",
    "cyborg-status --config-file=cyborg.conf upgrade check",
)


class Cost(NamedTuple):
    seconds: float
    cpu: float


def _command(directory: Path, line: str) -> Cost:
    def cpu() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    started, before = time.monotonic(), cpu()
    result = programs.run(directory, *line.split())
    cost = Cost(time.monotonic() - started, cpu() - before)
    # To cyborg-status, 1 is a warning.
    if result.returncode > line.startswith("cyborg-status"):
        raise subprocess.SubprocessError(f"{line}: {result.stderr}")
    return cost


def _local(directory: Path, state: str, *rack: Path) -> Cost:
    """Until its greeting, with Placement's CPU time."""
    started, arguments = time.monotonic(), (*ANY_PORTS, "--state-dir", state, "--simulate", *rack)
    # It would print its log, for pytest.
    with redirect_stdout(io.StringIO()), Local(directory, *arguments) as local:
        local.wait_for_log("Cyborg is ready")
        processes = (psutil.Process(local.process.pid), *local.children())
        cost = Cost(time.monotonic() - started, sum(sum(one.cpu_times()[:4]) for one in processes))
        local.stop()
    return cost


def _works(
    directory: Path, previous_rack: Path, *, is_current: bool
) -> Iterator[tuple[str, Callable[[], Cost]]]:
    directory.mkdir()
    host = SimulatedHost(directory / "host")
    host.plug(gpu())
    options = {
        "DEFAULT": {"state_path": directory},
        "agent": {"enabled_drivers": "pci_driver", "simulated_host": host.root},
        "pci": {"device_spec": {"vendor_id": NVIDIA["vendor_id"]}},
    }
    (directory / "cyborg.conf").write_text(config_text(options))
    for line in _COMMANDS:
        yield line.replace(" --config-file=cyborg.conf", ""), partial(_command, directory, line)
    for start in ("first", "later"):
        yield f"cyborg-local, previous rack, {start} start", partial(_local, directory, "same", previous_rack)
    for start in ("first", "later") if is_current else ():
        yield f"cyborg-local, default rack, {start} start", partial(_local, directory, "default")


def _median(costs: list[Cost]) -> Cost:
    return Cost(*map(statistics.median, zip(*costs, strict=True)))


def run(directory: Path, runs: int, only: str) -> None:
    previous, _ = previous_release(directory / "previous")
    rack = previous.directory / "cyborg/sim/default_rack.yaml"
    # As pip would have.
    subprocess.run([programs.BIN / "python", "-m", "compileall", "-q", previous.directory], check=True)
    found = defaultdict[str, defaultdict[bool, list[Cost]]](lambda: defaultdict(list))
    for number in range(runs):
        for is_current in (True, False):
            for name, work in _works(directory / f"{number}-{is_current}", rack, is_current=is_current):
                if only in name:
                    with nullcontext() if is_current else previous.in_use():
                        found[name][is_current].append(work())
    print(f"Medians of {runs} runs, and their ratios to the previous release's.")
    for name, costs in found.items():
        now, line = _median(costs[True]), name
        line += f": {now.seconds:.2f} s, {now.cpu:.2f} s of CPU"
        if costs[False]:
            then = _median(costs[False])
            line += f"; {now.seconds / then.seconds:.2f} of {then.seconds:.2f} s"
            line += f", {now.cpu / then.cpu:.2f} of {then.cpu:.2f} s of CPU"
        print(line)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.startup")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--only", metavar="TEXT", default="", help="those whose name has this in it")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="cyborg-startup-") as scratch:
        run(Path(scratch), given.runs, given.only)
