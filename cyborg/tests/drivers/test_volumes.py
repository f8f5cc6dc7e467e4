"""Volumes from the API to the simulated stores, and what the privileged helper refuses."""

import json
import sys

import pytest

from cyborg.drivers.machines import helpers_registry
from cyborg.drivers.storage.spdk.rpc import Target
from cyborg.host.errors import DeviceUnavailable, HostError
from cyborg.sim.disks import set_behaviour
from cyborg.sim.extents import StoreDescription
from cyborg.sim.hardware import lvm
from cyborg.sim.hardware.spdk import SpdkTarget
from cyborg.tests.drivers.volume_support import GIB, HOST_NQN, SPDK_SPEC, STORAGE, data_in, scribble
from cyborg.tests.support.clients import binding, new_uuid
from cyborg.tests.support.waiting import eventually

TARGET = SpdkTarget(lvstores=[StoreDescription(name="fast", size_gib=10)])
GROUPS = [StoreDescription(name=name, size_gib=30, volumes={"logs": 3}) for name in ("scratch", "system")]


@pytest.fixture
def node(site):
    node = site.node(drivers="")
    node.install(lvm.Lvm(volume_groups=GROUPS))
    node.install(TARGET)
    node.stop_target = TARGET.start(node.tree)
    node.start(
        agent={"enabled_drivers": "lvm_driver, nvmf_spdk_driver", "max_parallel_erases": 1},
        lvm={"device_spec": {"volume_group": "scratch"}},
        spdk={"device_spec": SPDK_SPEC},
    )
    site.settle()
    site.admin.profile("two", {f"resources:{STORAGE}": "2"})
    yield node
    node.stop_target()


def bind(site, node, store="lvm_scratch", profile="two", *more):
    (uuid,) = site.admin.create(profile)
    operations = [*binding(node.name, node.provider(store), new_uuid()), *more]
    site.admin.call("PATCH", "/accelerator_requests", {uuid: operations}, expect=202)
    if not site.is_running:
        site.settle()
    eventually(lambda: site.admin.request(uuid)["state"] != "BindStarted")
    request = site.admin.request(uuid)
    assert request["state"] == "Bound", request
    return request


def file_of(node, request):
    return node.root / request["attach_handle_info"]["path"].lstrip("/")


def device_of(site, name="scratch"):
    (device,) = (one for one in site.admin.devices() if one["model"] == name)
    return device


def test_space_is_off_offer_until_it_is_erased_and_a_failed_erase_waits_for_a_clean(site, node):
    provider = node.provider("lvm_scratch")
    assert site.placement.capacity(provider) == (30, 3)
    first, second = bind(site, node), bind(site, node)
    assert first["attach_handle_type"] == "LVM"
    for request in (first, second):
        scribble(file_of(node, request), b"secret")

    with lvm.opened(file_of(node, first)):
        site.admin.delete(first["uuid"])
        site.settle()
        assert site.placement.capacity(provider) == (30, 5)
    set_behaviour(file_of(node, first), zeroing="fails")
    site.settle()
    node.reboot()
    node.start()
    site.restart_conductors()
    site.settle()
    assert (device_of(site)["device_state"], site.placement.capacity(provider)) == ("error", (30, 5))

    # The group's other tenants neither stand in the way of the clean, nor suffer from it.
    with lvm.edited(node.tree) as groups:
        space = lvm.space_of(node.tree, groups["scratch"])
    set_behaviour(space.file_of(first["attach_handle_info"]["logical_volume"]))
    site.admin.call("POST", f"/devices/{device_of(site)['uuid']}/clean", expect=202)
    site.settle()
    assert (site.placement.capacity(provider), space.left_over()) == ((30, 3), b"")
    assert data_in(file_of(node, second)) == b"secret" * 3


def test_a_volume_that_the_database_does_not_know_is_kept_until_an_operator_cleans_it(site, node):
    name = f"cyborg-{new_uuid()}"
    tags = ["--addtag", f"cyborg_host={node.name}", "--addtag", "cyborg_ready"]
    node.kernel.run(["lvm", "lvcreate", "-n", name, "-l", "512", *tags, "scratch"], 60).check("lvcreate")
    scribble(file := node.kernel.dev / "scratch" / name, b"secret")
    site.settle()
    device, provider = device_of(site), node.provider("lvm_scratch")
    assert (device["device_state"], site.placement.capacity(provider)) == ("error", (30, 5))
    assert data_in(file) == b"secret" * 3

    site.admin.call("POST", f"/devices/{device['uuid']}/clean", expect=202)
    site.settle()
    assert (file.exists(), site.placement.capacity(provider)) == (False, (30, 3))


def test_a_bind_does_not_wait_for_an_erase_and_exports_return_when_the_target_does(site, node):
    site.admin.profile("remote", {f"resources:{STORAGE}": "1", "accel:export": "nvmeof"})
    site.admin.profile("large", {f"resources:{STORAGE}": "25"})
    slow = bind(site, node, profile="large")
    site.run()

    def stages():
        return [
            one["stage"] for one in site.admin.get("/operations")["operations"] if one["state"] == "running"
        ]

    set_behaviour(file_of(node, slow), zeroing_seconds=100)
    site.admin.delete(slow["uuid"])
    eventually(lambda: "erase" in stages())
    remote = bind(site, node, "spdk_fast", "remote", {"op": "add", "path": "/host_nqn", "value": HOST_NQN})
    assert stages() == ["erase"]
    set_behaviour(file_of(node, slow))
    eventually(lambda: not file_of(node, slow).exists())
    assert (remote["attach_handle_type"], remote["attach_handle_info"]["host_nqn"]) == ("NVMEOF", HOST_NQN)

    call = Target(TARGET.files(node.tree).socket, 60).call
    before = call("nvmf_get_subsystems")
    node.stop_target()
    node.stop_target = TARGET.start(node.tree)
    eventually(lambda: call("nvmf_get_subsystems") == before)


def test_a_target_in_trouble_is_withheld_with_the_reason_and_costs_no_other_store(site, node, monkeypatch):
    def trouble():
        site.settle()
        offers = [site.placement.capacity(node.provider(store)) for store in ("spdk_fast", "lvm_scratch")]
        assert offers == [(10, 10), (30, 3)]
        return device_of(site, "fast")["health"]["reason"]

    (node.kernel.dev / "nbd0").unlink()
    assert "until the nbd module is loaded" in trouble()
    with TARGET.files(node.tree).edited() as state:
        state.unanswered = ["bdev_wait_for_examine"]
    node.start(spdk={"rpc_timeout": 0.05})
    assert "did not answer bdev_wait_for_examine in 0.05 s" in trouble()
    node.stop_target()
    assert "No SPDK target listens on" in trouble()
    monkeypatch.setitem(sys.modules, "spdk.rpc.client", None)
    assert "package spdk is not installed" in trouble()


def test_the_helper_touches_nothing_undelegated_and_nothing_that_is_held(site, node):
    held = {"lvm_driver": bind(site, node), "spdk_driver": bind(site, node, "spdk_fast")}
    registry = helpers_registry(site.conf(node.options, with_api=False), node.kernel)
    for (driver, request), store in zip(held.items(), ("scratch", "fast"), strict=True):
        uuid = request["attach_handle_uuid"]
        for method, arguments, reason in [
            ("look", {"store": "system"}, "not delegated"),
            ("create", {"store": "system", "uuid": uuid, "amount": 1}, "not delegated"),
            ("withdraw", {"store": store, "uuid": "../logs"}, "not a UUID"),
            ("remove", {"store": store, "uuid": uuid}, "its holder's"),
            ("zero", {"store": store, "uuid": uuid, "offset": 0, "seconds": 1}, "its holder's"),
        ]:
            with pytest.raises(HostError, match=reason):
                registry.call(driver, method, json.dumps(arguments))


def helper_of(site, node, driver, store):
    registry = helpers_registry(site.conf(node.options, with_api=False), node.kernel)
    return lambda method, **given: json.loads(
        registry.call(driver, method, json.dumps({"store": store, **given}))
    )


def test_the_helper_gives_out_only_what_it_has_read_as_zeroes_and_only_to_one_consumer(site, node):
    for driver, store in (("lvm_driver", "scratch"), ("spdk_driver", "fast")):
        ask, uuid = helper_of(site, node, driver, store), new_uuid()
        ask("create", uuid=uuid, amount=1)
        # Nothing, the start alone, and all but a gap.
        for reads in ([], [(0, -1)], [(0, -1), (GIB // 2, 600)]):
            for offset, seconds in reads:
                ask("verify", uuid=uuid, offset=offset, seconds=seconds)
            with pytest.raises(HostError, match="not known to be zeroed"):
                ask("mark_ready", uuid=uuid)

    site.admin.profile(
        "remote", {f"resources:{STORAGE}": "1", "accel:export": "nvmeof", "accel:host_nqn": HOST_NQN}
    )
    local, remote = (
        bind(site, node, "spdk_fast", profile)["attach_handle_uuid"] for profile in ("two", "remote")
    )
    for uuid, export in ((local, "nvmeof"), (remote, "nvmeof"), (remote, "vhost")):
        with pytest.raises(HostError, match="exported to another consumer"):
            ask("export", uuid=uuid, export=export, host_nqn=f"{HOST_NQN}2")


def test_a_volume_is_not_taken_for_gone_when_its_store_turns_unclear_in_mid_release(site, node):
    uuid = bind(site, node, "spdk_fast")["attach_handle_uuid"]
    node.stop_target()
    node.stop_target = TARGET.start(node.tree)
    assert helper_of(site, node, "spdk_driver", "fast")("withdraw", uuid=uuid)["uuid"] == uuid

    uuid = bind(site, node)["attach_handle_uuid"]
    with lvm.edited(node.tree) as groups:
        groups["scratch"].has_namesake = True
    with pytest.raises(DeviceUnavailable, match="Multiple VGs"):
        helper_of(site, node, "lvm_driver", "scratch")("withdraw", uuid=uuid)
