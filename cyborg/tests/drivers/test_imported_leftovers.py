"""Take-overs of what Cyborg 17 never forgot: a host's earlier names, and cards and hosts that have gone."""

import pytest

from cyborg.manage.auditing.audit import Audit
from cyborg.manage.retire import retire
from cyborg.objects.maintenance import AuditNow, Retire
from cyborg.rpc import calls
from cyborg.rpc.client import ConductorClient
from cyborg.tests.drivers import fpga_cards, nic_cards, nvme_rig
from cyborg.tests.drivers.imported_drivers import (
    HOST,
    ROOT,
    WHITELIST,
    OldHost,
    amd,
    clean_imported_disk,
    delete_server,
    device_of,
    libvirt_detaches,
    named_after,
    old_node,
    on_offer,
    take_over,
    write_filesystem,
)
from cyborg.tests.support.takeover import old_tables_in, publish, taken_over, upgrade

pytestmark = pytest.mark.slow
DISK = nvme_rig.disk("0000:60:00.0", ids="1bd4:1001")
DRIVERS = "pci_driver,inspur_nvme_ssd_driver"


def clean_all_in_error(site):
    """As the manual tells the operator to."""
    for device in site.admin.devices():
        if device["device_state"] == "error" and not device["missing"]:
            site.admin.call("POST", f"/devices/{device['uuid']}/clean", expect=202)
    site.settle()


def conductor_of(site):
    return ConductorClient(site.transport(site.conf(with_api=False)))


def differences(site):
    audit = Audit(site.conf(with_api=False), site.database, rate=1000, pause=0)
    return audit.run(None, lambda count: None, None).differences


def test_of_a_cards_two_records_the_held_or_else_the_newer_gets_it_and_keeps_it(site):
    old, (idle, disabled) = OldHost(), (cards := [amd("0000:10:00.0"), amd("0000:11:00.0")])
    node = old_node(site, [DISK, *cards], DRIVERS, pci=WHITELIST)
    earlier = [old.ssd(DISK, hostname=HOST), old.pci(idle, hostname=HOST)]
    earlier.append(old.pci(disabled, hostname=HOST, status="maintaining"))
    for one in earlier:
        named_after("earlier", one)
    disk, card, enabled = old.ssd(DISK), old.pci(idle), old.pci(disabled)
    requests = old.hold(disk)
    write_filesystem(node, DISK.address)
    take_over(site, old, node)
    clean_all_in_error(site)
    assert nvme_rig.has_secret(node, DISK.address), "its guest is only shut off"
    assert [on_offer(site, one["rp_uuid"]) for one in (*earlier, disk, card, enabled)] == [0, 0, 0, 0, 1, 0]
    delete_server(site, requests)
    clean_imported_disk(site, node, old, disk, DISK.address)
    assert (nvme_rig.has_secret(node, DISK.address), on_offer(site, disk["rp_uuid"])) == (False, 1)
    node.plug(amd("0000:12:00.0"))
    site.settle()
    assert [on_offer(site, one["rp_uuid"]) for one in (*earlier, disk, card)] == [0, 0, 0, 1, 1]


def test_an_agent_that_is_given_its_old_name_late_hands_a_held_disk_back_to_its_holder(site):
    old, node = OldHost(), old_node(site, [DISK], DRIVERS, pci=WHITELIST)
    disk = named_after("earlier", old.ssd(DISK, hostname="earlier"))
    requests = old.hold(disk)
    write_filesystem(node, DISK.address)
    take_over(site, old, node)
    node.start(agent={"resource_provider_name": "earlier"})
    site.settle()
    clean_all_in_error(site)
    assert nvme_rig.has_secret(node, DISK.address)
    delete_server(site, requests)
    clean_imported_disk(site, node, old, disk, DISK.address)
    assert (nvme_rig.has_secret(node, DISK.address), on_offer(site, disk["rp_uuid"])) == (False, 1)


def test_a_disk_that_takes_the_place_of_a_missing_one_is_not_erased_for_its_holder(site):
    old, node = OldHost(), old_node(site, [], DRIVERS, pci=WHITELIST)
    disk = old.ssd(DISK)
    requests = old.hold(disk)
    take_over(site, old, node)
    delete_server(site, requests)
    node.plug(DISK)
    write_filesystem(node, DISK.address)
    site.settle()
    assert nvme_rig.has_secret(node, DISK.address)
    assert "contents unknown" in device_of(site, old, disk)["health"]["reason"]
    clean_all_in_error(site)
    assert "wipefs" in device_of(site, old, disk)["health"]["reason"]
    assert (nvme_rig.has_secret(node, DISK.address), on_offer(site, disk["rp_uuid"])) == (True, 0)


@pytest.mark.parametrize("is_on_vfio", [False, True])
def test_a_held_disk_may_have_been_swapped_so_its_release_erases_nothing(site, is_on_vfio):
    old, node = OldHost(), old_node(site, [DISK], DRIVERS, pci=WHITELIST)
    disk = old.ssd(DISK)
    requests = old.hold(disk)
    node.unplug(DISK.address)
    node.plug(nvme_rig.disk(DISK.address, "ANOTHER", ids=DISK.ids))
    write_filesystem(node, DISK.address)
    if is_on_vfio:
        libvirt_detaches(node, DISK.address)
    take_over(site, old, node)
    delete_server(site, requests)
    assert "contents unknown" in device_of(site, old, disk)["health"]["reason"]
    clean_all_in_error(site)
    assert "wipefs" in device_of(site, old, disk)["health"]["reason"]
    assert (nvme_rig.has_secret(node, DISK.address), on_offer(site, disk["rp_uuid"])) == (True, 0)
    clean_imported_disk(site, node, old, disk, DISK.address)
    assert (nvme_rig.has_secret(node, DISK.address), on_offer(site, disk["rp_uuid"])) == (False, 1)


def test_a_server_on_a_renamed_host_keeps_its_disk_while_the_agent_is_yet_to_start(site):
    old, node = OldHost(), old_node(site, [DISK], DRIVERS, pci=WHITELIST)
    (staying,), (moved,) = old.hold(old.ssd(DISK, hostname="earlier")), old.hold(old.fake_device("dead"))
    there = old.fake_device("cn2")
    again = old.bound(old.profile_for(there), there, instance_uuid=moved["instance_uuid"])
    publish(site.placement, old)
    site.placement.create_root(ROOT)
    site.placement.call("DELETE", f"/allocations/{staying['instance_uuid']}")
    site.nova_service.servers = {staying["instance_uuid"]: ROOT, moved["instance_uuid"]: "cn2"}
    write_filesystem(node, DISK.address)
    with old_tables_in(site, old):
        upgrade(site)
    site.settle()
    site.pass_time(601)
    site.settle()
    assert {one["uuid"] for one in site.admin.requests()} == {staying["uuid"], again["uuid"]}
    assert "It is kept" in "".join(one.detail for one in differences(site))
    node.start()
    site.settle()
    site.pass_time(601)
    site.settle()
    assert (site.admin.request(staying["uuid"])["state"], nvme_rig.has_secret(node, DISK.address)) == (
        "Bound",
        True,
    )


def test_a_host_that_is_retired_before_its_agent_starts_comes_back_with_its_unclean_cards_quarantined(site):
    old, nic = OldHost(), nic_cards.xxv710(vfs=2)
    used, idle = cards = amd("0000:10:00.0"), amd("0000:11:00.0")
    node = old_node(site, [*cards, nic], "pci_driver,intel_nic_driver", pci=WHITELIST)
    old.pci(idle)
    servers = [old.hold(one) for one in (old.pci(used), old.nic(nic, 2, "physnet1")[0])]
    with taken_over(site, old):
        for requests in servers:
            delete_server(site, requests)
    retire(site.database, conductor_of(site), Retire(host=ROOT), 0, lambda line: None)
    site.settle()
    node.start()
    site.settle()
    addresses = [one.address for one in (used, nic.vf(0), idle, nic.vf(1))]
    assert [on_offer(site, node.provider(one)) for one in addresses] == [0, 0, 1, 1]
    clean_all_in_error(site)
    assert [on_offer(site, node.provider(one)) for one in addresses] == [1, 1, 1, 1]


@pytest.mark.parametrize("root", [ROOT, HOST])
def test_lost_providers_are_made_again_by_their_agents_report_alone_with_what_is_held_reserved(site, root):
    old, cards = OldHost(), [amd("0000:10:00.0"), amd("0000:11:00.0")]
    node = old_node(site, cards, "pci_driver,fake_driver", pci=WHITELIST)
    node.options["agent"]["resource_provider_name"] = root
    lost, _ = (old.pci(one, hostname=root) for one in cards)
    fake = old.fake_device(HOST)
    old.rows["devices"][-1]["hostname"] = root
    publish(site.placement, old)
    (request,) = old.hold(fake)
    site.nova_service.servers[request["instance_uuid"]] = root
    for one in (lost, fake):
        site.placement.call("DELETE", f"/resource_providers/{one['rp_uuid']}")
    with old_tables_in(site, old):
        upgrade(site)
    assert [one.fixable for one in differences(site)] == [False] * 3
    conductor_of(site).call(calls.AUDIT_NOW, AuditNow(provider_uuids=[lost["rp_uuid"]]))
    site.settle()
    assert lost["name"] not in site.placement.providers(), "its host may be gone"
    node.start()
    site.settle()
    assert [on_offer(site, one["rp_uuid"]) for one in (lost, fake)] == [1, 15]
    assert [one.kind for one in differences(site)] == ["request"]


def test_both_requests_for_an_alveo_are_covered_by_its_one_unit_and_leak_together(site):
    old, cards = OldHost(), fpga_cards.alveo()
    node = old_node(site, cards, "xilinx_fpga_driver")
    server = old.hold(old.xilinx(*cards), 0, 1)[0]["instance_uuid"]
    site.nova_service.servers[server] = ROOT
    take_over(site, old, node)
    assert differences(site) == []
    site.nova_service.servers.clear()
    site.placement.call("DELETE", f"/allocations/{server}")
    for _ in range(2):
        site.pass_time(3601)
        site.settle()
    assert site.admin.requests() == []


def test_a_record_that_is_set_aside_passes_on_that_its_card_is_disabled_leaked_or_held(site):
    old, cards = OldHost(), [amd(f"0000:1{number}:00.0") for number in range(6)]
    old.pci(cards[0], status="maintaining")
    named_after("earlier", old.pci(cards[1], status="maintaining"))
    for leaky in (old.pci(cards[2]), named_after("earlier", old.pci(cards[3]))):
        old.handles(leaky)[0]["in_use"] = True
    old.hold(named_after("earlier", old.pci(cards[4], hostname=HOST)))
    old.hold(named_after("elsewhere", old.pci(cards[5], hostname=f"{HOST}.elsewhere.test")))
    newest = list(map(old.pci, cards))
    with taken_over(site, old) as report:
        site.settle()
        assert [on_offer(site, one["rp_uuid"]) for one in newest] == [0, 0, 0, 0, 0, 1]
        assert f"on '{HOST}', which is held. It is disabled. Do not clean it" in "".join(report)
