"""How soon providers that were edited or deleted by hand are mended, and what the watch costs Placement."""

import random
import time
from collections.abc import Callable
from functools import partial

from benchmarks.fleet import hardware
from benchmarks.fleet.cloud import Cloud
from benchmarks.fleet.figures import say, spread

_DAY, _AUDIT_INTERVAL = 86400, 600
# Twice the default drift_interval, so that the edits fall at every point of it.
_SECONDS, _EDITS = 80, 18
_TIMEOUT = 300
_IS_MENDED = (
    "SELECT 1 FROM placement.inventories JOIN placement.resource_providers AS provider "
    "ON provider.id = resource_provider_id WHERE uuid = %s AND total = 1 AND name LIKE 'rack%%'"
)
_IDLE = (
    "SELECT provider_uuid FROM cyborg.deployable JOIN cyborg.attach_handle ON deployable.id = deployable_id "
    "WHERE state = 'free' ORDER BY provider_uuid"
)


def run(cloud: Cloud, hosts: int, shape: hardware.Shape) -> None:
    model = cloud.model(shape)
    cloud.grow(cloud.fill_first_rack(model), hosts, model)
    cloud.spread_audits(0, after=_DAY)
    meter = cloud.meter()
    time.sleep(_SECONDS)
    usage = meter()
    say(f"{hosts * shape.devices} providers at rest, without the paced audit, for {usage.seconds:.0f} s")
    say(f"  the conductors' Placement calls: {dict(usage.placement_calls)}")
    say(f"  {usage.cores()}")
    cloud.spread_audits(_AUDIT_INTERVAL)
    meter = cloud.meter()
    times = _edit_and_wait(cloud)
    usage = meter()
    say(f"\nEdits, deletions and renamings by hand, beside the paced audit, for {usage.seconds:.0f} s")
    say(f"  until each is mended: {spread(times)}")
    say(f"  {usage.cores()}")


def _edit_and_wait(cloud: Cloud) -> list[float]:
    edits: list[Callable[[str], object]] = [partial(one, cloud) for one in (_enlarge, _delete, _rename)]
    providers = random.Random(1).sample([uuid for (uuid,) in cloud.mariadb.sql(_IDLE)], _EDITS)
    began, edited_at, times = time.monotonic(), dict[str, float](), list[float]()
    while providers or edited_at:
        now = time.monotonic()
        assert now < began + _SECONDS + _TIMEOUT, f"These were never mended: {list(edited_at)}"
        if providers and now >= began + _SECONDS * (1 - len(providers) / _EDITS):
            edits[len(providers) % len(edits)](providers[-1])
            edited_at[providers.pop()] = now
        for uuid in [one for one in edited_at if cloud.mariadb.sql(_IS_MENDED, one)]:
            times.append(time.monotonic() - edited_at.pop(uuid))
        time.sleep(0.5)
    return times


def _enlarge(cloud: Cloud, uuid: str) -> None:
    path = f"/resource_providers/{uuid}/inventories"
    found = cloud.placement.call("GET", path)
    found["inventories"]["CUSTOM_PCI"]["total"] = 9
    cloud.placement.call("PUT", path, found)


def _delete(cloud: Cloud, uuid: str) -> None:
    cloud.placement.call("DELETE", f"/resource_providers/{uuid}")


def _rename(cloud: Cloud, uuid: str) -> None:
    cloud.placement.call("PUT", f"/resource_providers/{uuid}", {"name": f"renamed-{uuid}"})
