"""What a bind and its release cost on a small host and on a large one: python -m benchmarks.dense_hosts

The API, a conductor and both agents run in this process, on SQLite. The figures are its CPU time without the
client's. The conductor's loops do not poll: they are run after the call, and again after the agent's work.
What that costs with nothing to do is taken off. Placement's own time is not counted.
"""

import argparse
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial, wraps
from inspect import unwrap
from pathlib import Path
from typing import Any, NamedTuple

import sqlalchemy as sa
from oslo_config import cfg

from cyborg.cmd.startup import load_options
from cyborg.db import engine
from cyborg.db.migration import Schema
from cyborg.db.models import Operation
from cyborg.local.placement_child import PlacementChild
from cyborg.objects.states import UNFINISHED_STATES
from cyborg.sim import parts
from cyborg.tests.support import dense_hosts as hosts
from cyborg.tests.support.site import Site

# For the look at the hardware and the report that follow a task.
_AFTERMATH = 1
_NEVER = 36000


class Side(NamedTuple):
    make: Callable[[Site, str], hosts.DenseHost]
    # How many units one bind takes, and how many others are held meanwhile.
    units: int = 1
    held: int = 0


def _side(make: Any, *sizes: int, units: int = 1, held: int = 0) -> Side:
    return Side(lambda site, name: make(site, name, *sizes), units, held)


_CASES: Mapping[str, tuple[str, Side, Side]] = {
    "vf": ("a VF, of 16 and of 8 x 128", _side(hosts.nics, 1, 16), _side(hosts.nics, 8, 128)),
    "intel-vf": ("the same on Intel's NICs", _side(hosts.intel_nics, 1, 16), _side(hosts.intel_nics, 8, 128)),
    "busy-vf": (
        "a VF, beside 8 and 120 that are held",
        _side(hosts.nics, 1, 16, held=8),
        _side(hosts.nics, 1, 128, held=120),
    ),
    "many-vfs": (
        "16 and 64 VFs at once",
        _side(hosts.nics, 1, 16, units=16),
        _side(hosts.nics, 1, 64, units=64),
    ),
    "mdev": ("an mdev, of 1 and 10 parents", _side(hosts.mdevs, 1), _side(hosts.mdevs, 10)),
    "busy-mdev": (
        "an mdev, of 16 and 160 on its parent, with half of them held",
        _side(hosts.mdevs, 1, 16, held=8),
        _side(hosts.mdevs, 1, 160, held=80),
    ),
    "mig": ("a MIG slice, of 1 and 10 GPUs", _side(hosts.mig_slices, 1), _side(hosts.mig_slices, 10)),
    "vgpu": ("a vGPU, of 1 and 10 GPUs", _side(hosts.vgpus, 1), _side(hosts.vgpus, 10)),
    "nvme": ("a disk, of 2 and 20", _side(hosts.disks, 2), _side(hosts.disks, 20)),
    "volume": ("a volume, of 1 and 10 groups", _side(hosts.volume_groups, 1), _side(hosts.volume_groups, 10)),
    "busy-volume": (
        "a volume, beside 4 and 40 in its group",
        _side(hosts.volume_groups, 1, held=4),
        _side(hosts.volume_groups, 1, held=40),
    ),
}


class Meter:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._simulated: list[float] = []

    def counted_as_simulated(self, work: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(work)
        def counted(*arguments: Any) -> Any:
            began = time.thread_time()
            try:
                return work(*arguments)
            finally:
                self._simulated.append(time.thread_time() - began)

        return counted

    def measure(self, call: Callable[[], object]) -> tuple[float, float]:
        """CPU seconds, and how many of them were the simulated kernel's writes and the simulated tools'."""
        self._simulated.clear()
        before = time.process_time() - time.thread_time()
        call()
        conducting = self._conduct()
        while self._has_unfinished_operations():
            time.sleep(0.2)
        time.sleep(_AFTERMATH)
        conducting += self._conduct()
        return time.process_time() - time.thread_time() - before + conducting, sum(self._simulated)

    def _conduct(self) -> float:
        began = time.thread_time()
        while self._site.conduct():
            pass
        self._site.keep_books()
        return time.thread_time() - began

    def _has_unfinished_operations(self) -> bool:
        with self._site.database.autocommit() as session:
            return bool(session.scalar(sa.select(sa.exists().where(Operation.state.in_(UNFINISHED_STATES)))))


@contextmanager
def site_in(directory: Path, placement_url: str, transport_url: str | None = None) -> Iterator[Site]:
    url = f"sqlite:///{directory}/cyborg.sqlite"
    conf = load_options(
        cfg.ConfigOpts(), [], engine.register_options, default_config_files=[], default_config_dirs=[]
    )
    conf.set_override("connection", url, "database")
    with closing(engine.Database(conf)) as database:
        Schema(database).upgrade()
    # The timed scans, heartbeats and audits go on whether or not anything is bound.
    options: dict[str, Any] = {
        "DEFAULT": {"periodic_interval": 3600},
        "agent": {"rescan_interval": _NEVER, "probe_timeout": 600},
        "placement": {"endpoint_override": placement_url},
    }
    with closing(Site(directory, url, placement_url, transport_url, **options)) as site:
        yield site


def _bind(site: Site, host: hosts.DenseHost, units: int, bound: list[str]) -> None:
    bound += [uuid for _ in range(units) for uuid in site.admin.create(host.node.name)]
    site.admin.bind(bound, host.node.name, host.provider)


def _compare(site: Site, title: str, sides: Sequence[Side], runs: int) -> None:
    site.stop_clock()
    meter, made = Meter(site), [side.make(site, f"cn{number}") for number, side in enumerate(sides)]
    for host in made:
        site.admin.profile(host.node.name, host.group)
        host.node.kernel.write = meter.counted_as_simulated(host.node.kernel.write)
    parts.TOOLS.update({name: meter.counted_as_simulated(unwrap(tool)) for name, tool in parts.TOOLS.items()})
    for side, host in zip(sides, made, strict=True):
        host.node.agent.start()
        meter.measure(partial(_bind, site, host, side.held, []) if side.held else lambda: None)
    costs = defaultdict(list)
    # The first run is left out: it has each function's first clean.
    for _ in range(runs + 1):
        idle, _ = meter.measure(lambda: None)
        for side, host in zip(sides, made, strict=True):
            bound: list[str] = []
            bind, simulated = meter.measure(partial(_bind, site, host, side.units, bound))
            assert {site.admin.request(one)["state"] for one in bound} == {"Bound"}
            release, more = meter.measure(partial(site.admin.delete, *bound))
            costs[host.node.name].append((bind - idle, bind + release - 2 * idle, simulated + more))
    small, large = ([statistics.median(one) for one in zip(*own[1:], strict=True)] for own in costs.values())
    print(
        f"{title}: {large[1] / small[1]:.2f} times the CPU, and {large[0] / small[0]:.2f} for the bind alone"
    )
    for name, (bind, both, simulated) in (("small", small), ("large", large)):
        print(
            f"  {name}: {both:.3f} s, of which the bind {bind:.3f} s and the simulator {simulated / both:.0%}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"by default all of {', '.join(_CASES)}")
    parser.add_argument("--runs", type=int, default=5)
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - _CASES.keys():
        parser.error(f"there is no case {min(unknown)}")
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        placement = PlacementChild(directory / "placement", 0, durable=False)
        stack.callback(placement.stop)
        for name in arguments.cases or _CASES:
            (directory / name).mkdir()
            title, *sides = _CASES[name]
            with site_in(directory / name, placement.url) as site:
                _compare(site, title, sides, arguments.runs)


if __name__ == "__main__":
    main()
