from dataclasses import dataclass
from importlib.metadata import entry_points

import pytest

from cyborg.objects import names
from cyborg.sim.cards import Card

WHOLE = Card("", "1b36:00a0")
WITH_VFS = Card("", "1b36:00f0", total_vfs=4, vf_product_id="00f1")
WITH_MDEVS = Card("", "1b36:00b0", mdev_types="small=1,large=2", mdev_pool=4)


@dataclass
class Subject:
    address: str
    specs: dict
    key: str


@pytest.fixture(params=["pci", "sriov", "mdev"])
def subject(request, rig, bench):
    """A delegated card in its delegated layout, and one of its handles."""
    address = rig.plug({"pci": WHOLE, "sriov": WITH_VFS, "mdev": WITH_MDEVS}[request.param])
    specs = {
        "pci": {"pci": {"address": address}},
        "sriov": {"pci": {"address": address, "num_vfs": 2}},
        "mdev": {"mdev": {"address": address, "mdev_type": rig.mdev_type("small")}},
    }[request.param]
    bench.start(**specs)
    if bench.device().pending_layout:
        bench.do("partition")
    return Subject(address, specs, bench.offered()[-1])


def test_these_tests_know_every_driver():
    drivers = {entry.name for entry in entry_points(group="cyborg.accelerator.driver")}
    assert drivers == {"pci_driver", "mdev_driver", "fake_driver"}


def test_the_fake_driver_has_nothing_to_do(bench):
    bench.start(fake=None)
    bench.do("prepare", "1")
    bench.do("reclaim", "1")
    assert len(bench.offered()) == 16


def test_a_report_is_stable_and_fit_for_placement(bench, subject):
    device = bench.device()
    assert device.obj_to_primitive() == bench.device().obj_to_primitive()
    assert (device.problem, device.fault, device.pending_layout) == (None, None, None)
    for deployable in device.deployables:
        assert names.is_resource_class(deployable.resource_class)
        assert all(map(names.is_publishable_trait, deployable.traits))
        assert len({handle.key for handle in deployable.handles}) == len(deployable.handles)


def test_every_step_can_be_repeated_and_the_handle_used_again(rig, bench, subject):
    offered = bench.offered()
    for holder in ("blue", "green"):
        for _ in range(2):
            bench.do("prepare", subject.key, holder=holder)
        with rig.tenant(bench.attachable(subject.key)):
            bench.do("restore", subject.key, holder=holder)
        for _ in range(2):
            bench.do("reclaim", subject.key, holder=holder)
    assert bench.offered() == offered


def test_nothing_touches_a_handle_that_is_open(rig, bench, subject):
    bench.do("prepare", subject.key)
    name = bench.attachable(subject.key)
    with rig.tenant(name):
        resets = 0 if names.as_uuid(name) else rig.resets(name)
        for action in ("reclaim", "reset", "power"):
            assert bench.run(action, subject.key, state="low") == "defer", action
        assert bench.run("clean", subject.key, holder=None, force=True) == "defer"
        assert "still open" in bench.reason
        bench.start(**subject.specs)
        assert names.as_uuid(name) or rig.resets(name) == resets
    bench.do("reclaim", subject.key)


def test_another_request_can_neither_take_nor_reclaim_a_held_handle(bench, subject):
    bench.do("prepare", subject.key)
    bench.start(**subject.specs)
    for action in ("prepare", "reclaim", "clean"):
        assert bench.run(action, subject.key, holder="green") == "fail", action
    bench.do("reclaim", subject.key)


def test_a_card_that_has_fallen_off_the_bus_is_not_prepared(rig, bench, subject):
    rig.fall_off_the_bus(subject.address)
    assert bench.device().fault == "it has fallen off the bus"
    assert bench.run("prepare", subject.key) == "defer"
