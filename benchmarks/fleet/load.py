"""Allocation latency on a small fleet, on a large one, and while every host restarts at once."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from benchmarks.fleet import hardware
from benchmarks.fleet.cloud import REAL_HOST, Cloud
from benchmarks.fleet.figures import say, spread
from cyborg.objects.names import provider_uuid
from cyborg.tests.support.clients import new_uuid
from cyborg.tests.support.site import GPU

_AUDIT_INTERVAL = 600
_RUNS = 3
_LONGEST_REBOOT = 1800
# So that a cycle meets the fleet's work, and not what the last cycle left to do.
_PAUSE = 0.2
_PROBES = {
    "fake driver": ("fpga", provider_uuid(f"{REAL_HOST}_FakeDevice")),
    "through an agent": ("gpu", provider_uuid(f"{REAL_HOST}_{GPU}")),
}


class _Watched(NamedTuple):
    cycles: Mapping[str, Sequence[float]]
    # When the last host's heartbeat was answered.
    all_heard_after: float | None


def run(cloud: Cloud, hosts: int, shape: hardware.Shape, seconds: int) -> None:
    model = cloud.model(shape)
    first_rack = cloud.fill_first_rack(model)
    cloud.start_real_agent()
    cloud.wait_until_published(hardware.HOSTS_IN_A_RACK + 1)
    _watch(cloud, lambda elapsed: elapsed < 3)
    small = _phase(cloud, f"{hardware.HOSTS_IN_A_RACK} hosts", lambda elapsed: elapsed < seconds / 2, None)
    started = time.monotonic()
    cloud.grow(first_rack, hosts, model)
    cloud.give_agents_their_holders()
    cloud.spread_audits(_AUDIT_INTERVAL)
    say(
        f"Copied that rack to {hosts} hosts of {shape.devices} devices in {time.monotonic() - started:.0f} s."
    )
    for _ in range(_RUNS):
        _phase(cloud, f"{hosts} hosts", lambda elapsed: elapsed < seconds, small)
    cloud.agents.restart(reboot=False)
    _phase(cloud, f"{hosts} agents restart at once", lambda elapsed: elapsed < seconds, small, is_storm=True)
    cloud.agents.restart(reboot=True)
    title = f"{hosts} hosts reboot at once, until all is recorded"
    _phase(cloud, title, partial(_is_recording_reboot, cloud), small, is_storm=True)
    restores = "SELECT state, COUNT(*) FROM cyborg.operation WHERE action = 'restore' GROUP BY state"
    say(f"  restores: {dict(cloud.mariadb.sql(restores))}")


def _is_recording_reboot(cloud: Cloud, elapsed: float) -> bool:
    waiting = (
        "SELECT 1 FROM cyborg.host WHERE boot_id = 'boot-0' "
        "UNION ALL SELECT 1 FROM cyborg.operation WHERE finished_at IS NULL AND action = 'restore' LIMIT 1"
    )
    if elapsed > _LONGEST_REBOOT:
        say("\nThe reboot is not all recorded, and the benchmark gives up.")
        return False
    return bool(cloud.mariadb.sql(waiting))


def _phase(
    cloud: Cloud, title: str, goes_on: Callable[[float], bool], small: _Watched | None, is_storm: bool = False
) -> _Watched:
    meter = cloud.meter()
    watched = _watch(cloud, goes_on)
    usage = meter()
    say(f"\n{title}, for {usage.seconds:.0f} s")
    for name, cycles in watched.cycles.items():
        ratio = statistics.median(cycles) / statistics.median((small or watched).cycles[name])
        say(f"  allocation cycle, {name}: {spread(cycles)}; {ratio:.2f} times the small case")
    say(f"  the fleet's calls: {dict(usage.answers)}")
    say(f"  Placement calls a second: {usage.placement_calls.total() / usage.seconds:.1f}")
    say(f"  {usage.cores()}")
    down, silence = cloud.silence()
    say(f"  at its end {down} hosts counted as down, and the longest unheard for {silence} s")
    if is_storm:
        heard = watched.all_heard_after
        say(f"  every host was heard after {heard:.0f} s" if heard else "  not every host was heard")
    if reports := usage.answers["report"]:
        say(f"  reports a second: {reports / usage.seconds:.1f}")
        say(f"  {usage.cpu_per('report, with its restores and all else', reports)}")
    return watched


def _watch(cloud: Cloud, goes_on: Callable[[float], bool]) -> _Watched:
    """Nova's cycle on the one real agent's host, over and over. Any refusal ends the benchmark."""
    cycles: dict[str, list[float]] = {name: [] for name in _PROBES}
    began, all_heard_after = time.monotonic(), None
    while goes_on(time.monotonic() - began):
        for name, (profile, provider) in _PROBES.items():
            server, started = new_uuid(), time.monotonic()
            cloud.bind(profile, REAL_HOST, provider, server)
            cloud.release(server)
            cycles[name].append(time.monotonic() - started)
            time.sleep(_PAUSE)
        if all_heard_after is None and not cloud.agents.counts()["unheard"]:
            all_heard_after = time.monotonic() - began
    return _Watched(cycles, all_heard_after)
