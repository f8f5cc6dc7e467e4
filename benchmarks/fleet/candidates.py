"""How long Placement searches hosts that have many like cards, with and without its tunables."""

import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

import psutil
import requests

from benchmarks.fleet import copying, hardware
from benchmarks.fleet.figures import say
from benchmarks.fleet.placement import Placement
from cyborg.tests.support.servers import MariaDB

_CAPPED = {"max_allocation_candidates": 1000, "allocation_candidates_generation_strategy": "breadth-first"}
_TUNINGS: Mapping[str, Mapping[str, Mapping[str, object]]] = {
    "Placement's defaults": {},
    "max_allocation_candidates = 1000, breadth-first": {"placement": _CAPPED},
    "the same, and optimize_for_wide_provider_trees": {
        "placement": _CAPPED,
        "workarounds": {"optimize_for_wide_provider_trees": True},
    },
}


def run(directory: Path, hosts: int, devices: int, groups: Sequence[int], timeout: int) -> None:
    with ExitStack() as stack:
        mariadb = stack.enter_context(MariaDB(directory / "mariadb"))
        placement = Placement(directory, mariadb)
        stack.callback(placement.process.kill)
        placement.start()
        placement.wait_until_ready()
        for name in map(hardware.host_name, range(hardware.HOSTS_IN_A_RACK)):
            root = placement.add_root(name)
            for number in range(devices):
                placement.add_provider(f"{name}_{number}", "PGPU", 1, root)
        copying.Original(mariadb, copying.PLACEMENT).copy(hosts // hardware.HOSTS_IN_A_RACK)
        say(
            f"{hosts} empty hosts of {devices} cards; each group asks for one card, with Nova's limit of 1000"
        )
        for title, tuning in _TUNINGS.items():
            say(title)
            placement.start(tuning)
            placement.wait_until_ready()
            for count in sorted(groups):
                if not _search(placement, count, timeout):
                    break


def _search(placement: Placement, groups: int, timeout: int) -> bool:
    """Return whether it ended in time."""
    query = {f"resources{number}": "PGPU:1" for number in range(1, groups + 1)}
    query |= {"resources": "VCPU:8", "group_policy": "none", "limit": "1000"}
    (worker,) = psutil.Process(placement.process.pid).children()
    started, cpu = time.monotonic(), sum(worker.cpu_times()[:2])
    try:
        found = placement.call("GET", "/allocation_candidates", None, timeout, **query)
    except requests.Timeout:
        memory = worker.memory_info().rss / 2**20
        say(f"  groups {groups}: no answer in {timeout} s, at {memory:.0f} MiB; more groups were not tried")
        return False
    wall, cpu = time.monotonic() - started, sum(worker.cpu_times()[:2]) - cpu
    roots = {one["root_provider_uuid"] for one in found["provider_summaries"].values()}
    candidates = f"{len(found['allocation_requests'])} candidates on {len(roots)} hosts"
    say(f"  groups {groups}: {wall:.2f} s, {cpu:.2f} s of Placement's CPU, {candidates}")
    return True
