"""The first page of every list, with each filter, as an admin and as a tenant."""

import statistics
import time
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from benchmarks.fleet import hardware
from benchmarks.fleet.cloud import Cloud
from benchmarks.fleet.figures import say
from cyborg.api.controllers.root import ROUTES
from cyborg.api.schemas.parameters import PAGING
from cyborg.tests.support.clients import ADMIN, Api

_RUNS = 3
_CALLERS = {"admin": ADMIN, "tenant": "blue:manager,member,reader"}
# A tenant may not read the first, and has the same statements for the others.
_FOR_ADMINS = ("/services", "/devices", "/deployables", "/attributes", "/operations")
_NOT_FILTERS = (*PAGING, "filters.field", "filters.value")
_NOTHING = "00000000-0000-4000-8000-00000000dead"
_HOST = hardware.host_name(3)
# Values that many rows have, or that one host's have.
_FOUND = {
    **dict.fromkeys(("host", "hostname"), _HOST),
    "name_contains": "rack",
    "type": "PCI",
    "vendor": "10de",
    "resource_class": "CUSTOM_PCI",
    "key": "rc",
    "project_id": "blue",
    "device_profile_name": "gpu",
    "device_uuid": f"{_HOST}:{hardware.card_address(0)}",
    "address": hardware.card_address(0),
}


class Cost(NamedTuple):
    rows_read: int
    seconds: float


def _pages() -> Iterator[tuple[str, str]]:
    """Each list's path, and its query."""
    day = datetime.now(UTC).date() - timedelta(days=30)
    period = f"since={day}&until={day + timedelta(days=1)}"
    for query in (f"since={day}", f"until={day}", period):
        yield from (("/usage", f"{query}&sort_dir={direction}") for direction in ("asc", "desc"))
    for route in (one for one in ROUTES if "limit" in one.query):
        yield route.path, ""
        for name in sorted(route.query.keys() - {*_NOT_FILTERS, "since", "until"}):
            values = route.query[name].schema().get("enum") or [_NOTHING, _FOUND.get(name)]
            yield from ((route.path, f"{name}={value}") for value in values if value not in (None, "asc"))


def first_pages(cloud: Cloud) -> dict[str, Cost]:
    def rows_read() -> int:
        names = "('Rows_read', 'Handler_icp_attempts')"
        return sum(
            int(count) for _, count in cloud.mariadb.sql(f"SHOW GLOBAL STATUS WHERE Variable_name IN {names}")
        )

    found = {}
    for path, query in _pages():
        for caller in ["admin"] if path in _FOR_ADMINS else _CALLERS:
            api, costs = Api(cloud.url, _CALLERS[caller], version="latest"), []
            for _ in range(_RUNS):
                before, started = rows_read(), time.perf_counter()
                response = api.call("GET", f"{path}?limit=20&{query}")
                seconds = time.perf_counter() - started
                costs.append(Cost(rows_read() - before, seconds))
                if response.status_code >= 500:
                    raise SystemExit(f"{path}?{query}: {response.text}")
            if response.ok:
                # The conductors' loops read rows too.
                cost = Cost(
                    min(one.rows_read for one in costs), statistics.median(one.seconds for one in costs)
                )
                found[f"{path}?{query.replace(_NOTHING, 'NOTHING')}, as {caller}"] = cost
    return found


def compare(small: Mapping[str, Cost], large: Mapping[str, Cost]) -> None:
    growing = [name for name, cost in large.items() if cost.rows_read > 2 * small[name].rows_read + 100]
    say(f"Of {len(large)} first pages, {len(growing)} read over twice as many rows in the larger fleet:")
    for name in growing:
        before, after = small[name], large[name]
        say(
            f"  {name}: {before.rows_read} rows in {1000 * before.seconds:.0f} ms, "
            f"and {after.rows_read} in {1000 * after.seconds:.0f} ms"
        )


def deployables(cloud: Cloud) -> None:
    for version in ("2.0", "latest"):
        api, seconds = Api(cloud.url, ADMIN, version=version), []
        for _ in range(_RUNS):
            used = cloud.meter()
            count = len(
                api.get("/deployables", **{"filters.field": "limit", "filters.value": 10_000})["deployables"]
            )
            cpu = used().cpu
            seconds.append((cpu["API"], cpu["MariaDB"]))
        of_api, of_database = (1000 * statistics.median(column) for column in zip(*seconds, strict=True))
        say(f"  {count} deployables at {version}: API {of_api:.0f} ms of CPU, MariaDB {of_database:.0f}")
