"""What the `openstack` commands cost the servers, beside a page of `device tree`."""

import statistics
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from types import SimpleNamespace

from benchmarks.fleet import hardware
from benchmarks.fleet.cloud import Cloud
from benchmarks.fleet.figures import say
from cyborg.tests.support import neighbours
from cyborg.tests.support.clients import ADMIN, Api
from cyborg.tests.support.shell import Openstack

_RUNS = 3
_SERVERS = ("API", "Placement", "MariaDB")
_CARD = {"resources:CUSTOM_PCI": "1"}
_PROFILES = {
    "typo": [{**_CARD, "trait:CUSTOM_PCI_PRODUCT_ID_20B6": "required"}],
    "two-in-one": [{"resources:CUSTOM_PCI": "2"}],
    "eight": [_CARD] * 8,
}
_READS = (
    *(f"device profile explain {name}" for name in ("gpu", *_PROFILES)),
    "claim list",
    "capacity list --all-profiles",
    "usage list",
    "service list --limit 100",
)


def add_profiles(cloud: Cloud) -> None:
    for name, groups in _PROFILES.items():
        Api(cloud.url, ADMIN).profile(name, *groups)


def run(cloud: Cloud) -> None:
    with ExitStack() as stack:
        keystone = neighbours.Keystone()
        stack.callback(keystone.stop)
        site = SimpleNamespace(keystone=keystone, url=cloud.url, placement_proxy=cloud.placement)
        _measure_all(cloud, Openstack.through_keystone(site))


def _measure_all(cloud: Cloud, openstack: Openstack) -> None:
    def measure(label: str, work: Callable[[], object]) -> None:
        seconds = _cpu(cloud, work)
        say(f"  {label}: {1000 * seconds:.0f} ms ({seconds / page:.2f} pages)")

    def claim_and_delete() -> None:
        openstack.run("claim delete", openstack.json("claim create gpu")["uuid"])

    def drain_and_undrain() -> None:
        for action in ("drain", "undrain"):
            openstack.run(f"device {action} --host {hardware.host_name(13)}")

    page = _cpu(cloud, partial(openstack.run, "device tree -f json"))
    say(f"  CPU of {', '.join(_SERVERS)}. A page of device tree takes {1000 * page:.0f} ms.")
    measure(
        "its call to Cyborg alone", partial(Api(cloud.url, ADMIN, version="latest").get, "/hosts", limit=101)
    )
    claim = openstack.json("claim create gpu")["uuid"]
    for command in _READS:
        measure(command, partial(openstack.run, command))
    openstack.run("claim delete", claim)
    measure("claim create and delete", claim_and_delete)
    measure("device drain and undrain", drain_and_undrain)


def _cpu(cloud: Cloud, work: Callable[[], object]) -> float:
    seconds = []
    for _ in range(_RUNS):
        used = cloud.meter()
        work()
        cpu = used().cpu
        seconds.append(sum(cpu[name] for name in _SERVERS))
    return statistics.median(seconds)
