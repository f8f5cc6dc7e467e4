"""Devices that Nova sells, and that Cyborg cleans between its tenants."""

import time
from dataclasses import replace

import pytest

from cyborg.objects.errors import ConfigError
from cyborg.objects.names import provider_uuid
from cyborg.sim.cards import Card
from cyborg.sim.files import put
from cyborg.tests.drivers import nvidia_cards, nvme_rig
from cyborg.tests.drivers.fpga_cards import arria10
from cyborg.tests.drivers.nic_cards import xxv710
from cyborg.tests.drivers.nvme_rig import DISK
from cyborg.tests.support.audits import audit
from cyborg.tests.support.clients import fault, new_uuid
from cyborg.tests.support.nova_compute import DOMAIN, NOVAS_CLASS, ONE_TIME_USE, TRAITS, NovasDevice
from cyborg.tests.support.shell import Openstack
from cyborg.tests.support.site import GPU, OTHER_GPU, gpu
from cyborg.tests.support.stories import device_at, device_state, resets_of
from cyborg.tests.support.waiting import eventually

NOVAS = {"owner": "nova"}
AUDIT_INTERVAL = 601


def offered_by_nova(site, address=GPU, **details):
    site.nova_service.clock = site.now
    return NovasDevice(site.placement, site.nova_service, "cn1", address, **details)


def adopt(site, cards, driver="pci_driver", section="pci", **keys):
    spec = {"address": cards[0].address, **NOVAS, **keys}
    own = {"agent": {"standalone": False, "resource_provider_name": "cn1"}}
    return site.node(cards=cards, drivers=driver, **{**own, section: {"device_spec": spec}})


@pytest.fixture
def card(site):
    novas = offered_by_nova(site)
    return novas, adopt(site, [gpu()])


def disk_of(site, **keys):
    novas = offered_by_nova(site, DISK)
    return novas, adopt(site, [nvme_rig.disk()], "nvme_driver", "nvme", clean_unasked=True, **keys)


def reason(site, address=GPU):
    return device_at(site, address)["health"]["reason"]


def operate(site, action, address=GPU, expect=202):
    body = {"action": action, "device_uuid": device_at(site, address)["uuid"]}
    return site.admin.call("POST", "/operations", body, expect=expect)


def ended(site, response):
    site.settle()
    operation = site.admin.get(f"/operations/{response.json()['uuid']}")
    return operation["state"], operation["error"]


def audited(site):
    site.pass_time(AUDIT_INTERVAL)
    site.settle()


@pytest.mark.database
def test_a_card_is_cleaned_between_novas_tenants_and_gets_no_provider_of_ours(site, card):
    novas, node = card
    assert (sorted(site.placement.providers()), novas.is_reserved) == (["cn1", novas.name], False)
    assert (resets_of(node), device_at(site)["owner"]) == (1, "nova")

    server = novas.boot()
    with node.tenant(GPU, "secret"):
        site.settle()
    assert device_state(site) == "allocated"
    tree = Openstack.through_keystone(site).run("device tree")
    assert f"server {server}" in tree
    assert "Nova has given it to a server" in fault(operate(site, "reset", expect=409))
    # It is stopped, and its host reboots.
    node.reboot()
    node.start()
    audited(site)
    assert (resets_of(node), novas.is_reserved, device_state(site)) == (1, True, "allocated")

    put(node.tree.private(GPU) / "memory", "secret")
    novas.delete(server)
    site.settle()
    assert (node.memory(GPU), novas.is_reserved, device_state(site)) == (None, False, "available")
    assert site.placement.traits(novas.uuid) == {*TRAITS, ONE_TIME_USE}
    (used,) = site.admin.get("/usage")["usage"]
    assert (used["consumer_uuid"], used["project_id"], used["resource_class"]) == (
        server,
        "blue",
        NOVAS_CLASS,
    )
    assert used["ended_at"] is not None
    assert [one["resource_classes"] for one in site.admin.deployables()] == [[NOVAS_CLASS]]


def test_it_is_offered_to_no_request(site, card):
    site.admin.profile("gpu", {f"resources:{NOVAS_CLASS}": "1"})
    (deployable,) = site.admin.deployables()
    assert (deployable["rp_uuid"], site.admin.get("/capacity")["capacity"]) == (None, [])
    assert [one["count"] for one in site.admin.get("/capacity/fits")["fits"]] == [0]
    for provider in (card[0].uuid, provider_uuid(deployable["name"])):
        site.nova.bind(site.nova.create("gpu"), "cn1", provider, expect=404)


def test_an_nvidia_gpu_gets_its_drivers_whole_clean(site):
    novas = offered_by_nova(site, nvidia_cards.GPU)
    node = adopt(site, [nvidia_cards.card()], nvidia_cards.DRIVER, nvidia_cards.DRIVER)
    server = novas.boot()
    with node.tenant(nvidia_cards.GPU, "secret"):
        nvidia_cards.tamper(node, pending_mig=True, pending_ecc=False)
    novas.delete(server)
    site.settle()
    inside = nvidia_cards.inside(node)
    assert (node.memory(nvidia_cards.GPU), inside.mig, inside.ecc) == (None, False, True)
    assert not novas.is_reserved


@pytest.mark.slow
def test_a_card_waits_quietly_for_a_definition_that_outlives_its_server(site, card, caplog):
    novas, node = card
    server = novas.boot()
    put(definition := node.root / "etc/libvirt/qemu/instance-00000001.xml", DOMAIN)
    site.settle()
    novas.delete(server)
    site.settle()
    assert (resets_of(node), novas.is_reserved, device_state(site)) == (1, True, "pending_cleaning")

    def attempts():
        return caplog.text.count("cannot start")

    before = attempts()
    site.run()
    eventually(lambda: attempts() > before)
    before = attempts()
    # The agent looks twice a second, and must not claim the task each time. A heartbeat brings one attempt.
    time.sleep(3)
    assert attempts() - before <= 2
    definition.unlink()
    eventually(lambda: not novas.is_reserved)
    assert resets_of(node) == 2


def test_a_card_waits_for_a_guest_that_outlives_its_server_and_a_failed_clean_leaves_it_reserved(site, card):
    novas, node = card
    server = novas.boot()
    with node.tenant(GPU, "secret"):
        novas.delete(server)
        site.settle()
        assert (node.memory(GPU), novas.is_reserved, device_state(site)) == (
            "secret",
            True,
            "pending_cleaning",
        )
        node.change(GPU, reset_fails=True)
    site.settle()
    assert (novas.is_reserved, device_state(site)) == (True, "error")

    novas.set_reserved(0)
    audited(site)
    assert novas.is_reserved
    node.change(GPU, reset_fails=False)
    assert ended(site, operate(site, "clean")) == ("succeeded", None)
    assert (node.memory(GPU), novas.is_reserved) == (None, False)


def test_a_drain_a_fault_and_a_silent_agent_each_reserve_an_idle_card(site, card):
    novas, node = card
    site.fake_node("cn2")
    path = f"/devices/{device_at(site)['uuid']}"
    site.admin.call("POST", f"{path}/disable", expect=204)
    audited(site)
    assert novas.is_reserved
    site.admin.call("POST", f"{path}/enable", expect=204)
    site.settle()
    assert (novas.is_reserved, resets_of(node)) == (False, 1)

    node.suffer_fatal_error(GPU)
    site.settle()
    assert novas.is_reserved
    assert ended(site, operate(site, "reset")) == ("succeeded", None)
    assert not novas.is_reserved

    node.stop()
    audited(site)
    assert novas.is_reserved
    node.start()
    site.settle()
    assert not novas.is_reserved


def test_work_that_nova_gets_ahead_of_never_runs(site, card):
    novas, node = card
    asked, server = operate(site, "reset"), new_uuid()
    site.placement_proxy.before_next_write = lambda: novas.schedule(server)
    assert ended(site, asked) == ("failed", "Nova has given the device to a server.")
    assert (resets_of(node), device_state(site), novas.is_reserved) == (1, "allocated", True)


def test_work_that_was_cleared_does_not_start_once_somebody_has_lifted_the_reservation(site, card):
    novas, node = card
    novas.delete(novas.boot())
    while site.conduct():
        pass
    assert device_state(site) == "pending_cleaning"
    novas.set_reserved(0)
    assert novas.schedule(new_uuid())
    site.settle()
    assert (resets_of(node), device_state(site)) == (1, "allocated")


def test_a_reservation_is_lifted_only_under_the_generation_of_its_clean(site, card):
    novas, node = card
    novas.delete(novas.boot())
    while site.conduct():
        pass
    node.work()
    assert device_state(site) == "available"

    def come_and_go_unseen():
        novas.set_reserved(0)
        server = novas.boot()
        put(node.tree.private(GPU) / "memory", "secret")
        novas.delete(server)

    site.placement_proxy.before_next_write = come_and_go_unseen
    site.conduct()
    assert (node.memory(GPU), novas.is_reserved) == ("secret", True)
    site.settle()
    assert (node.memory(GPU), novas.is_reserved) == (None, False)


def test_a_reservation_that_was_lifted_by_hand_is_put_back_before_the_next_audit(site, card):
    novas, _ = card
    site.options.append({"conductor": {"drift_interval": 45}})
    site.restart_conductors()
    site.admin.call("POST", f"/devices/{device_at(site)['uuid']}/disable", expect=204)
    site.settle()
    site.placement.replace(novas.uuid, "inventories", {NOVAS_CLASS: {"total": 1}})
    assert not novas.is_reserved
    site.pass_time(46)
    site.settle()
    assert novas.is_reserved


def test_the_audit_finds_a_release_that_nova_does_not_tell_of(site, card):
    novas, node = card
    server = novas.boot()
    site.settle()
    site.nova_service.is_down = True
    novas.delete(server)
    site.settle()
    assert novas.is_reserved
    assert [one.kind for one in audit(site).differences] == ["allocation"]
    audited(site)
    assert (novas.is_reserved, resets_of(node)) == (False, 2)


def test_a_disk_is_erased_after_a_delete_and_kept_after_a_move(site):
    novas, node = disk_of(site)
    server = novas.boot()
    nvme_rig.write_everywhere(node)
    site.settle()
    migration = novas.start_move(server)
    site.settle()
    novas.revert_move(server, migration)
    site.settle()
    assert (nvme_rig.has_secret(node), device_state(site, DISK)) == (True, "allocated")

    # Nova frees the allocation before it records the server as deleted.
    site.nova_service.deleting.add(server)
    site.placement.call("DELETE", f"/allocations/{server}")
    site.settle()
    assert (nvme_rig.has_secret(node), device_state(site, DISK)) == (True, "pending_cleaning")
    site.nova_service.delete(server)
    site.pass_time(15)
    site.settle()
    assert (nvme_rig.has_secret(node), novas.is_reserved) == (False, False)

    server = novas.boot()
    nvme_rig.write_everywhere(node)
    site.settle()
    novas.end_move(server, novas.start_move(server))
    site.settle()
    assert (nvme_rig.has_secret(node), novas.is_reserved, device_state(site, DISK)) == (True, True, "error")
    assert f"may have the data of the server {server}" in reason(site, DISK)
    stranger = site.api("red:manager,member,reader", version="latest")
    assert not any(server in str(stranger.get(path)) for path in ("/devices", "/hosts", "/operations"))
    assert ended(site, operate(site, "reset", DISK)) == ("succeeded", None)
    assert (nvme_rig.has_secret(node), novas.is_reserved, node.driver(DISK)) == (True, True, "nvme")
    site.admin.call("POST", f"/devices/{device_at(site, DISK)['uuid']}/clean", expect=202)
    site.settle()
    assert (nvme_rig.has_secret(node), novas.is_reserved, node.driver(DISK)) == (False, False, "vfio-pci")


@pytest.mark.parametrize(("keys", "is_written"), [({"erase_after_move": True}, True), ({}, False)])
def test_a_moved_servers_disk_goes_back_on_offer_if_that_is_allowed_or_it_is_blank(site, keys, is_written):
    novas, node = disk_of(site, **keys)
    server = novas.boot()
    if is_written:
        nvme_rig.write_everywhere(node)
    site.settle()
    novas.end_move(server, novas.start_move(server))
    site.settle()
    assert (nvme_rig.has_secret(node), novas.is_reserved) == (False, False)


def test_a_restored_database_does_not_erase_a_moved_servers_disk_for_an_earlier_servers_delete(site):
    novas, node = disk_of(site)
    first = novas.boot()
    site.settle()
    restore = site.backup()
    novas.delete(first)
    site.settle()
    second = novas.boot()
    nvme_rig.write_everywhere(node)
    novas.end_move(second, novas.start_move(second))
    restore()
    audited(site)
    assert (nvme_rig.has_secret(node), novas.is_reserved, device_state(site, DISK)) == (True, True, "error")


def test_an_idle_disk_is_checked_after_a_reboot_and_not_erased_again(site):
    novas, node = disk_of(site)
    for is_used_by_the_host in (False, True):
        with nvme_rig.drive(node) as drive:
            drive.state.commands = []
        node.reboot()
        if is_used_by_the_host:
            nvme_rig.write_everywhere(node)
        node.start()
        site.settle()
        with nvme_rig.drive(node) as drive:
            assert drive.state.commands == []
        assert (novas.is_reserved, node.driver(DISK) == "nvme") == (is_used_by_the_host,) * 2
    assert "the host has used it" in reason(site, DISK)


def test_adopting_and_leaving_disturb_no_server(site):
    novas = offered_by_nova(site, DISK, traits=TRAITS)
    server = novas.boot()
    node = site.node(cards=[nvme_rig.disk()], drivers="", agent={"standalone": False})
    nvme_rig.put_on_vfio(node)
    nvme_rig.write_everywhere(node)
    generation, writes = novas.generation, node.writes(DISK)
    spec = {"address": DISK, "clean_unasked": True, **NOVAS}
    node.start(agent={"enabled_drivers": "nvme_driver"}, nvme={"device_spec": spec})
    site.settle()
    assert "lacks one_time_use" in reason(site, DISK)
    assert (device_state(site, DISK), novas.generation) == ("allocated", generation)

    site.placement.replace(novas.uuid, "traits", [*TRAITS, ONE_TIME_USE])
    site.pass_time(15)
    site.settle()
    assert (reason(site, DISK), device_state(site, DISK), node.writes(DISK)) == (None, "allocated", writes)
    # Nothing says what the disk was like before that server.
    novas.delete(server)
    site.settle()
    assert (nvme_rig.has_secret(node), novas.is_reserved, device_state(site, DISK)) == (True, True, "error")

    assert [one["reason"] for one in device_at(site, DISK)["attention"]] == ["quarantined"]
    assert server in reason(site, DISK)

    node.start(agent={"enabled_drivers": ""})
    site.settle()
    novas.set_reserved(0)
    generation = novas.generation
    audited(site)
    site.admin.call("POST", f"/devices/{device_at(site, DISK)['uuid']}/retire", expect=200)
    audited(site)
    assert (site.admin.devices(), novas.generation, nvme_rig.has_secret(node)) == ([], generation, True)


@pytest.mark.parametrize(
    ("traits", "words"),
    [
        (None, "Nova has no provider named cn1_0000:3B:00.0"),
        (TRAITS, "lacks one_time_use"),
        ((*TRAITS, ONE_TIME_USE, "HW_PCI_LIVE_MIGRATABLE"), "marks it live_migratable"),
    ],
)
def test_a_card_that_nova_does_not_protect_is_left_alone_with_the_reason(site, traits, words):
    novas = offered_by_nova(site, traits=traits) if traits else site.placement.create_root("cn1") and None
    node = adopt(site, [gpu()])
    assert words in reason(site)
    assert words in fault(operate(site, "reset", expect=409))
    assert words in audit(site).differences[0].detail
    assert (node.writes(GPU), novas and novas.is_reserved) in (([], None), ([], False))


def test_what_nova_cannot_protect_is_refused_with_the_reason(site):
    site.placement.create_root("cn1")
    port = xxv710("0000:18:00.0", "ens1f0", vfs=1)
    parent = Card("0000:d8:00.0", "1b36:00b0", driver="parent", mdev_types="small=1", mdev_pool=2)
    with pytest.raises(ConfigError, match="'mdev_type' cannot be used when Nova is the owner"):
        adopt(site, [parent], "mdev_driver", "mdev", mdev_type="small")
    sliced = nvidia_cards.card(address="0000:af:00.0", vgpu="vfio")
    node = site.node(
        "cn2",
        [port, arria10("0000:86:00.0"), sliced],
        drivers=f"pci_driver,intel_fpga_driver,{nvidia_cards.DRIVER}",
        spec={"product_id": "154c", **NOVAS},
        intel_fpga_driver={"device_spec": {"address": "0000:86:00.0", **NOVAS}},
        nvidia_gpu_driver={"device_spec": {"address": sliced.address, "elastic": "mig", **NOVAS}},
    )
    reasons = sorted(one["health"]["reason"] for one in site.admin.devices())
    assert [one.split(",")[0] for one in reasons] == [
        "it is a virtual function",
        "it is an FPGA",
        "it is delegated as VFs",
    ]
    assert (site.admin.deployables(), node.writes(sliced.address)) == ([], [])
    assert "it is an FPGA" in Openstack.through_keystone(site).run("device tree -f csv")


def test_the_audit_reports_a_card_that_both_would_sell(site):
    offered_by_nova(site)
    site.node(cards=[gpu()])
    (difference,) = audit(site).differences
    assert (difference.kind, difference.fixable) == ("sold_twice", False)
    assert "as cn1_0000:3B:00.0" in difference.detail


def test_a_card_that_changes_owners_under_its_holder_is_touched_for_neither(site):
    site.admin.profile("gpu", {"resources:CUSTOM_PCI": "1"})
    novas, node = offered_by_nova(site), site.node(cards=[gpu()])
    site.nova.bind(site.nova.create("gpu"), "cn1", node.provider())
    site.settle()
    put(node.tree.private(GPU) / "memory", "secret")
    node.start(pci={"device_spec": {"address": GPU, **NOVAS}})
    site.settle()
    assert (node.memory(GPU), novas.is_reserved) == ("secret", True)


def test_a_disk_that_is_taken_from_nova_under_its_server_is_neither_sold_nor_erased(site):
    novas, node = disk_of(site)
    server = novas.boot()
    nvme_rig.write_everywhere(node)
    site.settle()
    node.start(nvme={"device_spec": {"address": DISK}})
    site.settle()
    (ours,) = (one for one in site.admin.devices() if one["owner"] == "cyborg")
    refusal = fault(site.admin.call("POST", f"/devices/{ours['uuid']}/clean", expect=409))
    assert (f"--discard-holder {server}" in refusal, nvme_rig.has_secret(node)) == (True, True)
    assert [one["ended_at"] for one in site.admin.get("/usage")["usage"]] == [None]


def test_a_card_that_is_renumbered_stays_held_until_its_server_is_gone(site):
    novas = offered_by_nova(site)
    node = adopt(site, [gpu(serial="a1")], address="*:00.0")
    server = novas.boot()
    site.settle()
    node.plug(replace(node.unplug(GPU), address=OTHER_GPU))
    renumbered = offered_by_nova(site, OTHER_GPU)
    site.settle()
    assert (resets_of(node, OTHER_GPU), renumbered.is_reserved) == (0, True)
    assert site.admin.devices()[0]["device_state"] == "allocated"
    novas.delete(server)
    site.pass_time(15)
    site.settle()
    assert (resets_of(node, OTHER_GPU), renumbered.is_reserved) == (1, False)


def test_a_reset_does_not_vouch_for_a_disk_that_the_host_may_have_used(site):
    novas, node = disk_of(site)
    operate(site, "reset", DISK)
    node.reboot()
    nvme_rig.write_everywhere(node)
    node.start()
    site.settle()
    assert (novas.is_reserved, device_state(site, DISK)) == (True, "error")


def test_a_migration_that_was_seen_first_gives_way_to_its_server(site):
    novas, node = disk_of(site)
    server = novas.boot()
    nvme_rig.write_everywhere(node)
    migration = novas.start_move(server)
    audited(site)
    novas.revert_move(server, migration)
    site.settle()
    novas.delete(server)
    site.settle()
    assert (nvme_rig.has_secret(node), novas.is_reserved) == (False, False)
    assert [one["consumer_uuid"] for one in site.admin.get("/usage")["usage"]] == [migration, server]
