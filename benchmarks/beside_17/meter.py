"""What a piece of work costs, read from outside the services."""

import statistics
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from typing import Any

import psutil

from benchmarks.beside_17.contenders import Contender

Figures = dict[str, float]
_MIB = 2**20


def _family(process: Any) -> list[psutil.Process]:
    leader = psutil.Process(process.pid)
    return [leader, *leader.children(recursive=True)]


def with_helper(process: Any) -> set[psutil.Process]:
    """It, its children and its privileged helper, which has its files but no parent."""
    family = _family(process)
    own_file = family[0].cmdline()[-1].removeprefix("--config-file=")
    for other in psutil.process_iter(["name", "cmdline"]):
        if other.info["name"] == "privsep-helper" and own_file in (other.info["cmdline"] or ()):
            family.append(other)
    return set(family)


def memory(process: Any) -> float:
    """PSS in MiB, of all those."""
    return round(sum(int(one.memory_full_info().pss) for one in with_helper(process)) / _MIB, 1)


def own_memory(process: Any) -> float:
    """Anonymous memory in MiB. Unlike PSS, it does not change with what else the machine does."""
    sizes = (one.memory_info() for one in with_helper(process))
    return round(sum(int(size.rss - size.shared) for size in sizes) / _MIB, 1)


def _counters(contender: Contender) -> Counter[str]:
    counters: Counter[str] = Counter()
    servers = {"mariadb": contender.settings.mariadb, "rabbitmq": contender.settings.rabbitmq}
    for name, process in {**contender.processes, **contender.cloud.processes, **servers}.items():
        if process.pid:
            seconds = sum(sum(one.cpu_times()[:2]) for one in _family(process))
            counters[f"{name.partition('-')[0]} CPU ms"] += round(1000 * seconds)
    contender.sql("SET GLOBAL userstat = 1")
    commands = "SELECT_COMMANDS + UPDATE_COMMANDS, OTHER_COMMANDS"
    for statements, others in contender.sql(
        f"SELECT {commands} FROM information_schema.USER_STATISTICS WHERE USER = '$'"
    ):
        counters.update({"reads and writes": statements, "COMMITs and the like": others})
    counters["Placement calls"] = contender.placement_calls()
    return counters


def measure(
    contender: Contender, work: Callable[[int], object], *, seconds: float, clients: int = 1
) -> Figures:
    """Repeat `work`, which is given its number, until the time is up; it runs at least once."""
    numbers = count()
    durations: list[float] = []

    def repeat() -> None:
        while not durations or time.monotonic() < began + seconds:
            start = time.monotonic()
            work(next(numbers))
            durations.append(time.monotonic() - start)

    before, began = _counters(contender), time.monotonic()
    with ThreadPoolExecutor(clients) as pool:
        for client in [pool.submit(repeat) for _ in range(clients)]:
            client.result()
    elapsed = time.monotonic() - began
    costs = {name: used / len(durations) for name, used in (_counters(contender) - before).items()}
    return {
        "runs": len(durations),
        "median ms": round(1000 * statistics.median(durations), 1),
        "p99 ms": round(1000 * sorted(durations)[len(durations) * 99 // 100], 1),
        "per second": round(len(durations) / elapsed, 2),
        **{name: round(cost, 1) for name, cost in costs.items() if cost >= 0.05},
    }
