"""claim ...: names, what is printed for a VM, and allocations that are left over."""

import re
import shlex
from xml.etree import ElementTree

import pytest

from cyborg.tests.support.clients import Api, fault, new_uuid
from cyborg.tests.support.every_handle import CARD, GROUPS, report_instead, running_host
from cyborg.tests.support.shell import Openstack
from cyborg.tests.support.site import GPU, OTHER_GPU, gpu
from cyborg.tests.support.waiting import eventually

NQN = "nqn.2026-01.test.example:blue"
ODD_PATH = "/run/a b,path=c'\"<&>$(id)é"


@pytest.mark.slow
def test_each_type_of_handle_is_given_to_a_vm_in_its_own_way(site, openstack):
    with running_host(site):
        site.admin.profile("all", *(group for name, group in GROUPS.items() if name != "wide"))
        claim = openstack.json(f"claim create all --host-nqn {NQN}")
        of_type = {one["type"]: one for one in claim["attachments"]}
        libvirt, qemu = (openstack.call(f"claim show all --attach {name}") for name in ("libvirt", "qemu"))

        vhost = openstack.json("claim create VHOST_USER_BLK")
        report_instead(site, vhost, socket=ODD_PATH)
        (source,) = ElementTree.fromstring(openstack.run("claim show VHOST_USER_BLK --attach libvirt")).iter(
            "source"
        )
        words = shlex.split(openstack.run("claim show VHOST_USER_BLK --attach qemu"))
        assert words == openstack.json("claim show VHOST_USER_BLK --attach qemu")["qemu"]
        assert (source.get("path"), words[1].partition(",path=")[2]) == (
            ODD_PATH,
            ODD_PATH.replace(",", ",,"),
        )
        report_instead(site, vhost, socket="/run/\x1b[2J")
        refused = openstack.call("claim show VHOST_USER_BLK --attach libvirt")
        assert (refused.status, refused.output.strip(), "\x1b" in refused.errors) == (1, "", False)

    mdev, remote = of_type["MDEV"]["handle_uuid"], of_type["NVMEOF"]["info"]
    paths = [of_type["LVM"]["info"]["path"], f"/dev/disk/by-id/nvme-uuid.{remote['namespace_uuid']}"]
    socket = of_type["VHOST_USER_BLK"]["info"]["socket"]
    devices = ElementTree.fromstring(f"<devices>{libvirt.output}</devices>")
    assert [one.tag for one in devices] == ["hostdev", "rng", "hostdev", "disk", "disk", "disk"]
    assert [one.attrib for one in devices.iter("address")] == [
        {"domain": "0xcafe", "bus": "0x3b", "slot": "0x00", "function": "0x0"},
        {"uuid": mdev},
    ]
    assert [one.get("dev") or one.get("path") for one in devices.findall("disk/source")] == [
        paths[0],
        socket,
        paths[1],
    ]
    assert len({re.fullmatch("vd[a-z]{3,7}", one.get("dev"))[0] for one in devices.iter("target")}) == 3
    assert {one.get("type") for one in devices.iter("driver")} == {"raw"}
    options = [option for word in shlex.split(qemu.output) for option in word.split(",")]
    assert [one for one in options if one.startswith(("host=", "sysfsdev=", "file.filename=", "path="))] == [
        f"host={CARD}",
        f"sysfsdev=/sys/bus/mdev/devices/{mdev}",
        f"file.filename={paths[0]}",
        f"path={socket}",
        f"file.filename={paths[1]}",
    ]
    for result in (libvirt, qemu):
        assert result.status == 1
        assert f"CUDA_VISIBLE_DEVICES={of_type['MIG']['info']['mig_uuid']}" in result.errors
        assert f"--traddr=127.0.0.1 --trsvcid=4420 --nqn={remote['nqn']} --hostnqn={NQN}" in result.errors
        assert "memory must be shared" in result.errors


def test_a_name_never_reaches_another_projects_claim(site, openstack):
    site.admin.profile("gpu", {"resources:CUSTOM_PCI": "1"})
    node = site.node(cards=[gpu()])
    site.run()
    stranger, claim = Api(site.url, "green:admin"), new_uuid()
    stranger.bind(stranger.create("gpu"), "cn1", node.provider(GPU), claim)
    eventually(lambda: stranger.requests(instance=claim)[0]["state"] == "Bound")
    for name in ("gpu", f"cn1:{GPU}"):
        assert "There is no claim" in openstack.refusal(f"claim delete {name}")
    assert openstack.json(f"claim show {claim}")["state"] == "Bound"


def test_a_claim_is_named_by_its_profile_or_its_device_while_that_is_unambiguous(site, openstack):
    site.admin.profile("gpu", {"resources:CUSTOM_PCI": "1"})
    node = site.node(cards=[gpu(), gpu(OTHER_GPU)])
    site.run()
    first = openstack.json("claim create gpu --name training")
    assert openstack.json("claim show gpu") == first
    assert "training: PCI" in openstack.run("device tree")
    second = openstack.json("claim create gpu")
    refusal = openstack.refusal("claim delete gpu")
    assert all(text in refusal for text in ("could be 2 claims", first["uuid"], second["uuid"]))
    assert "There is no claim 'nope'" in openstack.refusal(f"claim delete nope cn1:{first['addresses'][0]}")
    assert [one["uuid"] for one in openstack.json("claim list")] == [second["uuid"]]

    eventually(lambda: len(site.admin.devices(device_state="available")) == 1)
    site.admin.bind(site.admin.create("gpu"), "cn9", node.provider(GPU), second["uuid"], expect=400)
    (failure,) = openstack.json("bind failure list --instance gpu")
    assert "is not on the host 'cn9'" in failure["reason"]
    assert failure["hostname"] == "cn9"
    assert "no server or claim 'web'" in openstack.refusal("bind failure list --instance web")


def test_a_claim_whose_requests_were_deleted_by_hand_is_still_listed_until_it_is_deleted(site, openstack):
    with running_host(site) as node:
        site.placement.allocate(server := new_uuid(), node.fake_provider, FPGA=1)
        claims = [
            openstack.json(f"claim create {name}") for name in ("TEST_PCI", "PCI", "MIG", "LVM", "TEST_PCI")
        ]
        site.placement_proxy.calls.clear()
        assert len(openstack.json("claim list")) == 5
        assert ("GET", "/allocation_candidates") not in site.placement_proxy.calls

        whole, *broken = (claim["uuid"] for claim in claims)
        site.admin.delete(*(claim["attachments"][0]["request_uuid"] for claim in claims[1:]))
        for filters in ("", "--host cn1"):
            listed = {
                one["uuid"]: (one["state"], one["hostname"])
                for one in openstack.json(f"claim list {filters}")
            }
            assert listed == {whole: ("Bound", "cn1"), **dict.fromkeys(broken, ("Unbound", "cn1"))}
        assert "is Unbound, so it has nothing to attach" in openstack.refusal(
            f"claim show {broken[0]} --attach qemu"
        )
        stranger = Openstack.through_keystone(site, "green:service")
        assert stranger.json("claim list --host cn1") == []
        assert "There is no claim" in stranger.refusal(f"claim show {broken[0]}")

        openstack.run("claim delete", *broken)
        assert [one["uuid"] for one in openstack.json("claim list")] == [whole]
        assert {*site.placement.consumers(node.fake_provider)} == {server, whole}
        site.placement_proxy.is_down = True
        partial = openstack.call("claim list -f value -c uuid")
        assert (partial.output, "are not listed" in partial.errors) == (f"{whole}\n", True)


def test_the_disks_of_two_claims_have_different_names(site, openstack):
    with running_host(site):
        claims = [openstack.json("claim create LVM")["uuid"] for _ in range(2)]

        def names():
            shown = (openstack.run(f"claim show {uuid} --attach libvirt") for uuid in claims)
            return [ElementTree.fromstring(one).find("target").get("dev") for one in shown]

        first, second = names()
        openstack.run("claim delete", claims.pop(0))
        assert (first != second, names()) == (True, [second])


def test_requests_that_a_killed_client_never_bound_are_listed_and_can_be_deleted(site, openstack):
    site.admin.profile("two", *[{"resources:CUSTOM_PCI": "1"}] * 2)
    node = site.node(cards=[gpu()])
    early, late = site.admin.create("two"), site.admin.create("two")
    site.placement.allocate(late[0], node.provider(), kind="CYBORG_CLAIM", project="admin", CUSTOM_PCI=1)
    (strangers, _) = site.nova.create("two")
    listed = {one["uuid"]: (one["state"], one["hostname"]) for one in openstack.json("claim list")}
    assert listed == {early[0]: ("Initial", ""), late[0]: ("Initial", "cn1")}
    assert [one["request_uuid"] for one in openstack.json(f"claim show {early[0]}")["attachments"]] == early
    refusal = fault(site.admin.call("DELETE", "/device_profiles/two", expect=409))
    assert all(f"{uuid} (Initial)" in refusal for uuid in (*early, *late, strangers))

    assert "There is no claim" in openstack.refusal("claim delete", early[0], late[0], strangers)
    assert [one["project_id"] for one in site.admin.requests()] == ["blue", "blue"]
    assert site.placement.consumers(node.provider()) == []
