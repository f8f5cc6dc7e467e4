"""P7 on the host: a task, and the look that follows it, concern only their own part of the hardware."""

import os
import threading
import traceback
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import pytest

from cyborg.common.waiting import in_thread
from cyborg.host import mdev, pci
from cyborg.sim.hardware.nic.port import set_link
from cyborg.tests.drivers import nvidia_cards
from cyborg.tests.functional.test_cost import recording
from cyborg.tests.support import dense_hosts as hosts
from cyborg.tests.support.site import GPU, OTHER_GPU, gpu
from cyborg.tests.support.waiting import eventually


class Cost(NamedTuple):
    reads: int
    statements: int


def work(site, node):
    """As a running agent does it, with no timed scan."""
    while targets := node.agent.heartbeat():
        for target in targets:
            node.agent.worker(target).step()
        node.agent.recheck()
    while site.conduct():
        pass


def bind(site, host):
    requests = site.admin.create(host.node.name)
    site.admin.bind(requests, host.node.name, host.provider)
    work(site, host.node)
    assert site.admin.request(*requests)["state"] == "Bound"
    return requests


def cycle(site, host):
    site.admin.delete(*bind(site, host))
    work(site, host.node)


def is_simulating():
    return any(
        frame.f_globals["__name__"].startswith("cyborg.sim") for frame, _ in traceback.walk_stack(None)
    )


def cost_of_a_cycle(site, host, monkeypatch):
    """The agent's reads of its host, without the simulator's own, and the statements."""
    site.admin.profile(host.node.name, host.group)
    cycle(site, host)
    cost, roots = Counter(), tuple(str(host.node.root / one) for one in ("sys", "proc", "dev"))

    def counted(function):
        def call(path, *arguments, **options):
            if str(path).startswith(roots) and not is_simulating():
                cost[function.__name__] += 1
            return function(path, *arguments, **options)

        return call

    with monkeypatch.context() as patch, recording(site) as statements:
        for name in ("readlink", "stat", "listdir", "scandir"):
            patch.setattr(os, name, counted(getattr(os, name)))
        patch.setattr(Path, "open", counted(Path.open))
        cycle(site, host)
    return Cost(cost.total(), len(statements))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "small", "large", "allowed"),
    [
        # Finding a VF's index takes a few more links.
        (hosts.nics, (1, 2), (2, 16), Cost(10, 0)),
        (hosts.intel_nics, (1, 2), (2, 16), Cost(10, 0)),
        (hosts.mdevs, (1, 2), (4, 32), Cost(0, 0)),
        (hosts.mig_slices, (1,), (4,), Cost(0, 0)),
        # These two change the host's report, which the conductor follows device by device.
        (hosts.volume_groups, (1,), (4,), Cost(0, 3 * 2)),
        # And no other controller may have the disk's serial number.
        (hosts.disks, (1,), (4,), Cost(3 * 9, 3 * 2)),
    ],
)
def test_a_bind_and_its_release_cost_no_more_on_a_larger_host(site, monkeypatch, make, small, large, allowed):
    site.stop_clock()
    before, after = (
        cost_of_a_cycle(site, make(site, f"cn{number}", *sizes), monkeypatch)
        for number, sizes in enumerate((small, large))
    )
    assert 0 < after.reads <= before.reads + allowed.reads
    assert 0 < after.statements <= before.statements + allowed.statements


def test_the_look_after_a_task_finds_what_a_scan_would(site):
    """A fault of a PF is one of all its VFs, and somebody else's mdev takes from the same pool."""
    nic, parents = hosts.nics(site, "cn1", 2, 2), hosts.mdevs(site, "cn2", 2, 2)
    for host in (nic, parents):
        site.admin.profile(host.node.name, host.group)
    requests = bind(site, nic)
    set_link(nic.node.tree, nic.node.tree.physical_cards()[0], "down")
    site.admin.delete(*requests)
    work(site, nic.node)
    assert site.placement.capacity(nic.provider) == (2, 2)

    card = parents.node.tree.physical_cards()[0]
    parents.node.tree.mdevs(card).create("small", "6f1c2a52-0c0e-4c59-9c43-5a3a8e0d7a11")
    bind(site, parents)
    assert site.placement.capacity(parents.provider) == (1, 0)


def test_a_late_look_at_one_vf_is_not_taken_for_the_whole_card(site):
    host = hosts.nics(site, "cn1", 2, 4)
    node = host.node
    node.start(agent={"probe_timeout": 1})
    site.admin.profile(node.name, host.group)
    site.settle()
    first, second = (one.address for one in node.tree.physical_cards())
    requests = site.admin.create(node.name)
    site.admin.bind(requests, node.name, host.provider)
    (target,) = node.agent.heartbeat()
    node.agent.worker(target).step()
    with ExitStack() as first_hangs:
        first_hangs.enter_context(node.hanging(first))
        node.agent.recheck()
        earlier = set(threading.enumerate())
        # The second card keeps a scan waiting, and meanwhile the first answers.
        with node.hanging(second):
            scan = in_thread(node.agent.rescan, "scan")
            eventually(lambda: any(one.name == "probe" for one in set(threading.enumerate()) - earlier))
            first_hangs.close()
            scan.result()
    work(site, node)
    assert site.placement.capacity(host.provider)[0] == 4


def test_an_mdev_on_one_vf_takes_the_room_of_its_siblings_at_once(site):
    card, node = nvidia_cards.card("A10", vgpu="mdev"), site.node(drivers="")
    node.plug(card)
    node.kernel.run(["sriov-manage", "-e", card.address], 10).check("sriov-manage")
    first, second, *_ = node.tree.vf_addresses(card)
    # It takes all of the card's memory.
    largest = mdev.types_of(pci.function_named(node.kernel, first))[-1]
    specs = [{"address": one, "mdev_type": largest, "resource_class": "VGPU"} for one in (first, second)]
    node.start(agent={"enabled_drivers": "mdev_driver"}, mdev={"device_spec": specs})
    site.settle()
    own, sibling = (node.provider(f"{one}_{largest}") for one in (first, second))
    assert site.placement.capacity(sibling) == (1, 0)
    site.admin.profile(node.name, group := {"resources:VGPU": "1"})
    bind(site, hosts.DenseHost(node, own, group))
    assert site.placement.capacity(sibling) == (1, 1)


def test_device_events_show_without_a_timed_scan(site):
    node = site.node(cards=[gpu(interface="eth9")], agent={"rescan_interval": 3600})
    site.run()
    node.plug(gpu(OTHER_GPU))
    eventually(lambda: len(site.admin.devices()) == 2)
    # Now the only events are those of one function's driver.
    node.change(GPU, used_by_host=True)
    node.tree.detach(card := node.tree.card(GPU))
    node.tree.attach(card, card.driver)
    eventually(lambda: site.placement.capacity(node.provider()) == (1, 1))
