"""One host with a held card of each of Cyborg 17's drivers, from the take-over to the next tenant."""

import json
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import zip_longest

import pytest

from cyborg.sim.cards import Card
from cyborg.sim.hardware.fpga.intel import FACTORY_FUNCTION
from cyborg.sim.hardware.nic.port import change_vf_settings, vf_settings
from cyborg.tests.drivers import fpga_cards, nic_cards, nvidia_cards, nvme_rig
from cyborg.tests.drivers.imported_drivers import (
    HOST,
    ROOT,
    OldHost,
    clean_imported_disk,
    enable_fpga_vf,
    libvirt_detaches,
    libvirt_reattaches,
    lists,
    make_mdev,
    old_node,
    on_offer,
    write_filesystem,
)
from cyborg.tests.support.clients import address_of, fault, new_uuid
from cyborg.tests.support.takeover import taken_over

pytestmark = pytest.mark.slow
DRIVERS = (
    "fake_driver, pci_driver, nvidia_gpu_driver, intel_fpga_driver, xilinx_fpga_driver, inspur_fpga_driver, "
    "intel_qat_driver, intel_nic_driver, inspur_nvme_ssd_driver, huawei_ascend_driver"
)
GENERIC = Card("0000:10:00.0", "1002:73a1", "0380", "amdgpu", serial="aa01")
GPU = nvidia_cards.card("A100-40GB", "0000:20:00.0")
T4 = nvidia_cards.card("T4", "0000:21:00.0", vgpu="mdev")
FPGA, FPGA_WITH_VF = fpga_cards.arria10("0000:30:00.0"), fpga_cards.arria10("0000:31:00.0")
ALVEO = fpga_cards.alveo()
INSPUR = Card("0000:32:00.0", "1bd4:0911")
QAT = nic_cards.qat_c62x("0000:40:00.0", has_vfs=True, disable_denylist=True)
NIC, PORT = nic_cards.xxv710("0000:50:00.0", "ens1f0", vfs=2), nic_cards.xxv710("0000:51:00.0", "ens2f0")
DISK, IDLE_DISK = (nvme_rig.disk(f"0000:6{n}:00.0", f"S{n}", ids="1bd4:1001") for n in (0, 1))
ASCEND = Card("0000:70:00.0", "19e5:d100")
CARDS = [GENERIC, GPU, T4, FPGA, FPGA_WITH_VF, *ALVEO, INSPUR, QAT, NIC, PORT, DISK, IDLE_DISK, ASCEND]
OPTIONS = {
    "pci": {"passthrough_whitelist": {"vendor_id": "1002"}},
    "gpu_devices": {"enabled_vgpu_types": "nvidia-232"},
    "vgpu_nvidia-232": {"device_addresses": T4.address},
    "intel_nic_driver": {"device_spec": {"product_id": "158b", "allow_physical_function": True}},
    "nic_devices": {"enabled_nic_types": "x710_static"},
    "x710_static": {"physical_device_mappings": "physnet1:ens1f0,physnet2:ens2f0"},
}
FPGAS = ("fpga", "fpga vf", "xilinx", "inspur")
# What a tenant would notice.
HARMFUL = {"reset", "unbind", "remove", "create", "sriov_numvfs", "ioctl"}


@dataclass
class Guest:
    deployable: dict
    requests: list
    # What it opens: PCI functions, or mdevs.
    functions: list
    mdevs: list


class Story:
    def __init__(self, site):
        self.site, self.old = site, (old := OldHost())
        self.node = old_node(site, CARDS, DRIVERS, **OPTIONS)
        enable_fpga_vf(self.node, FPGA_WITH_VF)
        vgpus, qat, nic = (
            old.vgpus(T4, "nvidia-232", "T4_4Q", 4),
            old.qat(QAT, 4),
            old.nic(NIC, 2, "physnet1"),
        )
        fake, self.idle_disk = old.fake_device(HOST), old.ssd(IDLE_DISK)
        old.rows["devices"][-2]["hostname"] = ROOT
        self.free = {one["name"]: 1 for one in (*qat[::2], qat[3], nic[0])} | {
            vgpus["name"]: 2,
            fake["name"]: 15,
        }
        held = {
            "fake": (fake, 7),
            "generic": (old.pci(GENERIC), 0),
            # With the traits of an earlier release.
            "gpu": (old.gpu(GPU, traits=["CUSTOM_GPU_NVIDIA", "CUSTOM_GPU_PRODUCT_ID_20F1"]), 0),
            "vgpu": (vgpus, 1, 3),
            "fpga": (old.intel_fpga(FPGA, FACTORY_FUNCTION, bitstream_id=new_uuid()), 0),
            "fpga vf": (old.intel_fpga(FPGA_WITH_VF, FACTORY_FUNCTION, FPGA_WITH_VF.vf(0).address), 0),
            "xilinx": (old.xilinx(*ALVEO), 0, 1),
            "inspur": (old.inspur_fpga(INSPUR), 0),
            "qat": (qat[1], 0),
            "nic": (nic[1], 0),
            "port": (old.nic(PORT, 0, "physnet2")[0], 0),
            "disk": (old.ssd(DISK), 0),
        }
        self.guests = {name: self._guest(*what) for name, what in held.items()}
        self.functions = [one for guest in self.guests.values() for one in guest.functions]
        self.mdevs = self.guests["vgpu"].mdevs
        for uuid in self.mdevs:
            make_mdev(self.node, T4.address, "nvidia-232", uuid)
        for disk in (DISK, IDLE_DISK):
            write_filesystem(self.node, disk.address)
        change_vf_settings(self.node.tree, NIC.vf(1), {"vlan": "7"})

    def _guest(self, deployable, *numbers):
        handles = [self.old.handles(deployable)[one] for one in numbers]
        functions = [
            address_of({"attach_handle_info": json.loads(one["attach_info"])})
            for one in handles
            if one["attach_type"] == "PCI"
        ]
        mdevs = [one["uuid"] for one in handles if one["attach_type"] == "MDEV"]
        return Guest(deployable, self.old.hold(deployable, *numbers), functions, mdevs)

    @contextmanager
    def guests_running(self):
        libvirt_detaches(self.node, *(one for one in self.functions if self.node.driver(one) != "vfio-pci"))
        with ExitStack() as stack:
            for name in (*self.functions, *self.mdevs):
                stack.enter_context(self.node.tenant(name, "a secret"))
            yield

    def start_agent(self):
        self.node.start()
        self.site.settle()

    def writes(self):
        return {one.address: self.node.writes(one.address) for one in self.node.tree.cards()}

    def harm_since(self, earlier):
        later = {one: HARMFUL.intersection(now[len(earlier[one]) :]) for one, now in self.writes().items()}
        return {address: writes for address, writes in later.items() if writes}

    def secrets(self):
        return [name for name in (*self.functions, *self.mdevs) if self._has_secret(name)]

    def _has_secret(self, name):
        return nvme_rig.has_secret(self.node, name) if name == DISK.address else self.node.memory(name)

    def offers(self):
        """Of the old providers."""
        rows = self.old.rows["deployables"]
        return {one["name"]: count for one in rows if (count := on_offer(self.site, one["rp_uuid"]))}

    def delete_servers(self):
        for guest in self.guests.values():
            self.site.nova.delete(*(one["uuid"] for one in guest.requests))
            self.site.placement.call("DELETE", f"/allocations/{guest.requests[0]['instance_uuid']}")

    def clean_the_released_disk(self):
        clean_imported_disk(self.site, self.node, self.old, self.guests["disk"].deployable, DISK.address)

    def all_free(self, *but):
        rows = (one for one in self.old.rows["deployables"] if one not in (self.idle_disk, *but))
        return {one["name"]: one["num_accelerators"] for one in rows}

    def free_without_programming(self):
        """No clean hands on the design that a tenant has left in a card that can be programmed."""
        return self.all_free(*(self.guests[name].deployable for name in ("fpga", "xilinx")))

    def bind(self, guest, expect=202):
        requests = self.site.nova.create(self.old.profile_for(guest.deployable)["name"])
        return requests, self.site.nova.bind(requests, ROOT, guest.deployable["rp_uuid"], expect=expect)


def changes(before, after):
    pairs = (pair for kind in before for pair in zip_longest(before[kind], after[kind]))
    return [(old, new) for old, new in pairs if old != new]


@pytest.fixture
def site(make_site):
    return make_site(conductor={"nova_attach_types": "PCI,TEST_PCI,MDEV"})


@pytest.fixture
def story(site):
    return Story(site)


def test_running_guests_keep_their_cards_untouched_and_the_next_tenants_get_them_clean(site, story):
    node, guests = story.node, story.guests
    with taken_over(site, story.old), story.guests_running():
        before, writes, providers = lists(site), story.writes(), site.placement.providers()
        traits = {one["uuid"]: site.placement.traits(one["uuid"]) for one in providers.values()}
        story.start_agent()
        assert story.writes() == writes
        assert site.admin.get("/operations")["operations"] == []
        # Cyborg 17 could not report an Ascend, so it is the only newcomer.
        assert site.placement.providers().keys() - providers.keys() == {f"{HOST}_{ASCEND.address}"}
        after = lists(site)
        assert changes(before, {kind: rows[: len(before[kind])] for kind, rows in after.items()}) == []
        assert {one["deployable_id"] for one in after["attributes"][len(before["attributes"]) :]} == {
            1 + story.old.rows["deployables"][-1]["id"]
        }
        assert all(site.placement.traits(uuid) >= had for uuid, had in traits.items())
        assert story.offers() == story.free

        story.start_agent()
        story.delete_servers()
        site.settle()
        assert story.harm_since(writes) == {}
        assert story.offers() == {**story.free, guests["fake"].deployable["name"]: 16}
        assert vf_settings(node.tree, NIC.vf(1))["vlan"] == "7"
    assert story.secrets() == [*story.functions, *story.mdevs]

    libvirt_reattaches(node, *story.functions)
    site.settle()
    story.clean_the_released_disk()
    assert story.secrets() == []
    # Not under the host's driver, which libvirt left it with.
    assert node.writes(GENERIC.address)[-3:] == ["drivers_probe", "reset", "control"]
    assert not story.offers().keys() & {guests[name].deployable["name"] for name in FPGAS}
    fpga_cards.vouch(site)
    assert story.offers() == story.free_without_programming()
    assert [nvme_rig.has_secret(node, one.address) for one in (DISK, IDLE_DISK)] == [False, True]
    assert vf_settings(node.tree, NIC.vf(1))["vlan"] == "0"

    assert "allow_management_function" in fault(story.bind(guests.pop("xilinx"), expect=400)[1])
    story.bind(guests.pop("fpga"), expect=404)
    bound = {name: story.bind(guest)[0][0] for name, guest in guests.items()}
    site.settle()
    infos = {one["uuid"]: one["attach_handle_info"] for one in before["arqs"]}
    for name, guest in guests.items():
        request = site.nova.request(bound[name])
        assert request["state"] == "Bound", name
        if guest.functions:
            assert request["attach_handle_info"] == infos[guest.requests[0]["uuid"]]
            assert node.driver(guest.functions[0]) == "vfio-pci"
    # Cards that left VFIO have shown more of themselves.
    changed = changes(after, {**lists(site), "arqs": after["arqs"]})
    fields = {(old.get("name"), key) for old, new in changed for key in {*old, *new} if old[key] != new[key]}
    # The Alveo's count, while its image is unknown, depends on which of its functions was back first.
    fields -= {(f"{HOST}_{ALVEO[0].address}", "num_accelerators")}
    assert {key for _, key in fields} <= {"updated_at"}


def test_stopped_guests_keep_their_cards_through_hard_reboots_and_a_reboot_of_the_host(site, story):
    node = story.node
    with taken_over(site, story.old):
        writes = story.writes()
        story.start_agent()
    before = lists(site)
    for _ in range(2):
        with story.guests_running():
            site.settle()
        libvirt_reattaches(node, *story.functions)
        site.settle()
    assert story.writes() == writes
    assert changes(before, lists(site)) == []
    assert story.offers() == story.free

    node.reboot()
    enable_fpga_vf(node, FPGA_WITH_VF)
    story.start_agent()
    assert sorted(nvidia_cards.inside(node, T4.address).vgpus) == sorted(story.mdevs)
    assert [one for one in story.functions if node.driver(one) != "vfio-pci"] == [ALVEO[0].address]
    assert {one["state"] for one in site.admin.get("/operations")["operations"]} == {"succeeded"}
    assert nvme_rig.has_secret(node, DISK.address)
    assert changes(before, lists(site)) == []
    assert story.offers() == story.free

    with story.guests_running():
        pass
    story.delete_servers()
    site.settle()
    story.clean_the_released_disk()
    fpga_cards.vouch(site)
    assert (story.secrets(), story.offers()) == ([], story.free_without_programming())
    assert not nvme_rig.has_secret(node, DISK.address)


def test_servers_that_are_deleted_before_the_agent_starts_leave_nothing_behind(site, story):
    with story.guests_running():
        pass
    # This operator keeps the cards on vfio-pci.
    with taken_over(site, story.old):
        story.delete_servers()
        site.settle()
        assert story.offers() == {**story.free, story.guests["fake"].deployable["name"]: 16}
        story.start_agent()
    story.clean_the_released_disk()
    fpga_cards.vouch(site)
    assert (story.secrets(), story.offers()) == ([], story.free_without_programming())
    assert [nvme_rig.has_secret(story.node, one.address) for one in (DISK, IDLE_DISK)] == [False, True]
    assert nvidia_cards.inside(story.node, T4.address).vgpus == {}
