"""Each feature at a usual size and at ten times that: python -m benchmarks.features [NAME ...]

The client, the services and the simulated hosts share one process, whose CPU time is measured.
"""

import argparse
import logging
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

from cyborg.db.migration import Schema
from cyborg.local.placement_child import PlacementChild
from cyborg.objects.profiles import MEMORY_CLASS
from cyborg.tests.drivers import nvidia_cards
from cyborg.tests.support import ai_server
from cyborg.tests.support.claims import connect
from cyborg.tests.support.nova_compute import NovasDevice
from cyborg.tests.support.pools import Server, pool
from cyborg.tests.support.schemas import open_database
from cyborg.tests.support.shell import Openstack
from cyborg.tests.support.site import NVIDIA, Site, gpu

# Each has a label. It leaves the site as it found it, so that it can be repeated.
Works = Iterator[tuple[str, Callable[[], object]]]
_RUNS = 3
_CARD = {"resources:CUSTOM_PCI": "1"}


def _addresses(count: int) -> list[str]:
    return [f"0000:{number + 1:02x}:00.0" for number in range(count)]


def _commands(site: Any, *lines: str) -> Works:
    openstack = Openstack.through_keystone(site)
    yield from ((f"command: {line}", partial(openstack.run, line)) for line in lines)


def _reads(site: Any, profile: str, candidates: list[str]) -> Works:
    question = {"device_profile_name": profile, "candidates": {uuid: [0] for uuid in candidates}}
    yield "REST: /rankings", partial(site.admin.call, "POST", "/rankings", question, expect=200)
    yield "REST: /capacity/fits", partial(site.admin.get, "/capacity/fits")
    yield from _commands(site, "device tree", f"device profile explain {profile}")


def _boot_and_delete(site: Any, node: Any, group: dict[str, str], provider: str) -> None:
    (name,) = (key.removeprefix("resources:") for key in group)
    Server(site, node, group, providers={name: provider}).boot().delete()
    site.settle()


def pools(site: Any, scale: int) -> Works:
    """A pool of 4 cards, of which a server takes 2."""
    node = site.node(cards=map(gpu, _addresses(4 * scale)), spec={**NVIDIA, "pool": "gpus"})
    site.admin.profile("two", two := {"resources:CUSTOM_PCI": "2"})
    yield "REST: bind and release", partial(_boot_and_delete, site, node, two, pool(node))
    yield from _reads(site, "two", [pool(node)])


def linked_sets(site: Any, scale: int) -> Works:
    """A host of 8 linked GPUs, of which a server takes 4."""
    nodes = [ai_server.ai_server(site, f"ai{number}", only_gpus=True) for number in range(scale)]
    # Otherwise the site would have each of them scan its hardware whenever it settles.
    for idle in nodes[1:]:
        idle.stop()
    site.admin.profile("four", four := {"resources:PGPU": "4"})
    yield "REST: bind and release", partial(_boot_and_delete, site, nodes[0], four, pool(nodes[0]))
    yield from _reads(site, "four", list(map(pool, nodes)))


def elastic_sizes(site: Any, scale: int) -> Works:
    """One elastic GPU."""
    addresses = _addresses(scale)
    node = nvidia_cards.elastic_node(site, cards=[nvidia_cards.card(address=one) for one in addresses])
    site.admin.profile("slice", {f"resources:{MEMORY_CLASS}": "20"})
    yield from _reads(site, "slice", list(map(node.provider, addresses)))
    yield "command: capacity list", partial(Openstack.through_keystone(site).run, "capacity list")


def drains(site: Any, scale: int) -> Works:
    """A host of 4 cards."""
    addresses, openstack = _addresses(4 * scale), Openstack.through_keystone(site)
    site.node(cards=map(gpu, addresses))

    def by_rest() -> None:
        for action in ("drain", "undrain"):
            site.admin.call("POST", f"/hosts/cn1/{action}", expect=204)

    def by_command(*arguments: str) -> None:
        for action in ("drain", "undrain"):
            openstack.run(f"device {action}", *arguments)

    yield "REST: the host", by_rest
    yield "command: the host", partial(by_command, "--host=cn1")
    yield "command: each card by name", partial(by_command, *(f"cn1:{one}" for one in addresses))


def novas_devices(site: Any, scale: int) -> Works:
    """A host of 2 cards that Nova sells."""
    addresses = _addresses(2 * scale)
    card, *_ = (NovasDevice(site.placement, site.nova_service, "cn1", one) for one in addresses)
    agent = {"standalone": False, "resource_provider_name": "cn1"}
    site.node(cards=map(gpu, addresses), spec={**NVIDIA, "owner": "nova"}, agent=agent)

    def boot_and_delete() -> None:
        server = card.boot()
        site.settle()
        card.delete(server)
        site.settle()

    yield "Nova: boot and delete", boot_and_delete
    yield from _commands(site, "device tree")


def claims(site: Any, scale: int) -> Works:
    """A claim of 1 unit of the fake driver, under 5 unified limits."""
    site.fake_node()
    site.admin.profile("one", {"resources:FPGA": "1"})
    site.admin.profile("many", {"resources:FPGA": str(scale)})
    limit = {"service_id": "accelerator", "region_id": "one", "default_limit": 100}
    classes = ("FPGA", *(f"CUSTOM_{number}" for number in range(5 * scale - 1)))
    site.keystone.limits["registered_limits"] = [
        {**limit, "resource_name": f"class:{one}"} for one in classes
    ]
    site.run()
    library, openstack = connect(site), Openstack.through_keystone(site)
    yield "library: create and delete", lambda: library.delete(library.create("many").uuid)
    yield (
        "command: create and delete",
        lambda: openstack.run("claim delete", openstack.json("claim create many")["uuid"]),
    )
    claim = library.create("many").uuid
    yield "library: add and remove", lambda: library.remove(claim, library.add(claim, "one")[0].request_uuid)

    def add_and_remove() -> None:
        (added,) = openstack.json(f"claim add {claim} one")["attachments"]
        openstack.run(f"claim remove {claim}", added["request_uuid"])

    yield "command: add and remove", add_and_remove
    yield "REST: /usage/sums", partial(site.admin.get, "/usage/sums")
    yield from _commands(site, "claim list", "usage list")


def profile_files(site: Any, scale: int) -> Works:
    """A file of 5 profiles, each with a count of 8."""
    names, path = [f"p{number}" for number in range(5 * scale)], site.directory / "profiles.yaml"
    for name in names:
        site.admin.profile(name, {**_CARD, "count": 8})
    openstack = Openstack.through_keystone(site)

    def delete_and_import() -> None:
        site.admin.call("DELETE", "/device_profiles", params={"value": ",".join(names)}, expect=204)
        openstack.run("device profile import", str(path))

    yield "command: export", partial(openstack.run, "device profile export --file", str(path))
    yield "command: import", delete_and_import
    yield from _commands(site, "capacity list --all-profiles")


_FEATURES = {
    one.__name__: one
    for one in (pools, linked_sets, elastic_sizes, drains, novas_devices, claims, profile_files)
}


def _cpu(work: Callable[[], object]) -> float:
    seconds = []
    for _ in range(_RUNS):
        before = time.process_time()
        work()
        seconds.append(time.process_time() - before)
    return statistics.median(seconds)


def run(directory: Path, names: list[str]) -> None:
    url = f"sqlite:///{directory}/cyborg.sqlite"
    with ExitStack() as stack:
        placement = PlacementChild(directory / "placement", 0, durable=False)
        stack.callback(placement.stop)
        database = stack.enter_context(open_database(url))
        Schema(database).upgrade()
        for name in names:
            costs = []
            for scale in (1, 10):
                (own := directory / f"{name}-{scale}").mkdir()
                with closing(Site(own, url, placement.url, engines=database)) as site:
                    costs.append({label: _cpu(work) for label, work in _FEATURES[name](site, scale)})
            print(f"{name}: {_FEATURES[name].__doc__}")
            for label, usual in costs[0].items():
                large = costs[1][label]
                print(f"  {label}: {1000 * usual:.0f} ms, and {large / usual:.1f} times that", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.features")
    parser.add_argument("names", metavar="NAME", nargs="*", help=f"default: {', '.join(_FEATURES)}")
    given = parser.parse_args().names
    if unknown := set(given) - _FEATURES.keys():
        parser.error(f"There is no feature {unknown.pop()!r}.")
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory(prefix="cyborg-features-") as scratch:
        run(Path(scratch), given or list(_FEATURES))
