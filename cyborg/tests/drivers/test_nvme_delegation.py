"""Which disks are offered and under what names, and that no other disk, nor the host's data, is erased."""

import re
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from cyborg.objects.errors import ConfigError
from cyborg.sim.files import put
from cyborg.sim.hardware.nvme import drive as drives
from cyborg.sim.kernel import locked
from cyborg.tests.drivers.nvme_rig import (
    DISK,
    SAMSUNG,
    SECRET,
    Rig,
    change,
    disk,
    drive,
    has_secret,
    write_everywhere,
)
from cyborg.tests.support.waiting import eventually

OTHER = "0000:5f:00.0"


@pytest.fixture
def rig(tmp_path):
    rig = Rig(tmp_path)
    yield rig
    rig.stop()


def put_on_vfio(host):
    card = host.tree.card(DISK)
    host.tree.detach(card)
    host.tree.attach(card, "vfio-pci")


def test_a_disk_is_reported_alike_on_the_host_and_with_a_tenant(rig):
    rig.delegate({"traits": "CUSTOM_FAST"}, model="PM9A3 U.2")
    device = rig.device()
    (deployable,) = device.deployables
    assert (device.type, device.identity.serial, device.reset_cleans) == ("NVME", "S1", False)
    assert (deployable.resource_class, device.capabilities) == ("CUSTOM_NVME_144D_A80A", ["clean", "reset"])
    assert set(deployable.traits) == {
        *("HW_NVME_CES", "HW_NVME_BES", "HW_NVME_WZS"),
        *("CUSTOM_NVME_144D", "CUSTOM_NVME_144D_PM9A3_U_2", "CUSTOM_FAST"),
    }
    assert (rig.handle().keeps_data, rig.handle().clean_unasked) == (True, False)
    assert "contents unknown" in rig.refused("prepare", "defer")
    assert "contents unknown" in rig.refused("reclaim")
    assert (rig.host.writes(DISK), rig.take_commands()) == ([], [])

    rig.do("clean", "")
    clean = rig.device().obj_to_primitive()
    assert rig.handle().unclean is None
    rig.do("prepare", "")
    rig.start(nvme={**SAMSUNG, "traits": "CUSTOM_FAST"})
    assert (rig.host.driver(DISK), rig.device().obj_to_primitive()) == ("vfio-pci", clean)


def test_inspurs_driver_needs_no_device_spec_and_keeps_cyborg_17s_names(rig):
    for card in (disk(ids="1bd4:1001"), disk(OTHER, "S2")):
        rig.host.plug(card)
    rig.start(inspur_nvme_ssd=None)
    (deployable,) = rig.device().deployables
    assert (rig.device().type, deployable.driver_name, deployable.resource_class) == (
        "SSD",
        "INSPUR",
        "CUSTOM_SSD",
    )
    assert {"CUSTOM_SSD_INSPUR", "CUSTOM_SSD_PRODUCT_ID_1001"} < set(deployable.traits)
    write_everywhere(rig.host)
    assert "contents unknown" in rig.handle().unclean
    rig.do("clean", "")
    assert not has_secret(rig.host)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"clear_action": "zero", "clear_strategy": "crypto"}, "allows no erase at all"),
        ({"clear_action": "none"}, "'clear_action' must be one of auto, sanitize, zero"),
        ({"cleanup_timeout": 0}, "'cleanup_timeout' must be a whole number of seconds"),
        ({"num_vfs": 2}, "the key 'num_vfs' is unknown"),
    ],
)
def test_a_bad_device_spec_is_refused(rig, spec, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        rig.start(nvme={**SAMSUNG, **spec})


@pytest.mark.parametrize(
    ("spec", "offers", "fault"),
    [
        ({}, (), "it offers no way to erase it"),
        ({"clear_action": "sanitize"}, ("format",), "allows none of its ways to erase it (format with user"),
    ],
)
def test_a_disk_that_cannot_be_erased_is_not_offered(rig, spec, offers, fault):
    rig.delegate(spec, offers=offers)
    assert fault in rig.device().fault
    assert fault in rig.refused("clean")


def test_disks_that_cannot_be_told_apart_or_parted_are_withheld(rig):
    rig.lend(iommu_group="shared")
    for neighbour, reason in [
        (disk(OTHER, "S2", iommu_group="shared"), f"it shares its IOMMU group with {OTHER}"),
        (disk(OTHER, "S1"), f"{DISK} has the same serial number"),
        (disk(OTHER, ""), "it has no serial number"),
    ]:
        rig.host.plug(neighbour)
        rig.start(nvme=SAMSUNG if neighbour.iommu_group else {"address": OTHER})
        assert reason in rig.device().problem
        rig.host.unplug(OTHER)
    rig.host.plug(disk(OTHER, "S1"))
    rig.start(nvme={"address": DISK})
    assert f"{OTHER} has the same serial number" in rig.refused("reclaim", "defer")
    assert has_secret(rig.host)


@pytest.mark.parametrize("multipath", [False, True])
def test_a_disk_that_the_host_uses_is_never_touched(rig, multipath):
    rig.delegate(multipath=multipath)
    kernel, block = rig.host.kernel, rig.block_directory(2)
    node = f"/dev/{block.name}"
    for path, text, use in [
        (kernel.proc / "self/mountinfo", f"1 1 0:1 / /srv rw - ext4 {node} rw", "is mounted on /srv"),
        (kernel.proc / "swaps", f"{node} partition 1 0 -2", "is swap space"),
        (block / "holders/md0", "", "is part of md0"),
        (kernel.sys / "block/loop3/loop/backing_file", node, "is behind a loop device"),
        (
            kernel.sys / "kernel/config/nvmet/subsystems/a/namespaces/1/device_path",
            node,
            "is exported by nvmet",
        ),
    ]:
        put(path, text)
        assert f"{node} {use}" in rig.refused("clean", "defer")
        path.unlink()
    with locked(kernel.dev / block.name):
        assert f"The host is using the disk {block.name}" in rig.refused("clean", "defer")
    assert (rig.host.writes(DISK), rig.take_commands()) == ([], [])


def test_another_process_with_the_disk_open_is_the_host_but_our_own_tool_is_not(rig):
    rig.delegate()
    descriptors = rig.host.kernel.proc / "4242/fd"
    descriptors.mkdir(parents=True)
    (descriptors / "3").symlink_to("/dev/nvme0")
    assert "a process has /dev/nvme0 open" in rig.device().problem
    with rig.host.kernel.lock("anything") as lock:
        (descriptors / "9").symlink_to(Path(f"/proc/self/fd/{lock.fileno()}").readlink())
    assert rig.device().problem is None


def test_a_disk_that_the_host_takes_up_in_mid_clean_is_left_alone(rig):
    rig.lend()
    holder = None

    def take_it_up():
        nonlocal holder
        eventually(lambda: rig.host.driver(DISK) == "nvme" and any(rig.host.kernel.sys.glob("block/nvme*")))
        put(holder := rig.block_directory() / "holders/dm-0", "")
        change(rig.host, erase_seconds=0)

    # The tenant's sanitize holds the clean up, after the agent's own checks.
    change(rig.host, erase_seconds=100_000, erase="lies")
    with drive(rig.host) as held:
        held.state.sanitize_status, held.state.sanitize_began = drives.RUNNING, time.time()
    with ThreadPoolExecutor() as pool:
        taken = pool.submit(take_it_up)
        assert "is part of dm-0" in rig.refused("reclaim", "defer")
        taken.result()
    assert (rig.take_commands(), has_secret(rig.host)) == (["attach-ns"], True)
    holder.unlink()
    change(rig.host, erase="works")
    rig.check_reclaim()


def test_signatures_stop_the_first_clean_even_in_a_detached_namespace(rig):
    rig.delegate({"clean_unasked": True})
    write_everywhere(rig.host)
    with drive(rig.host) as held:
        held.write(2, *drives.SIGNATURES["ext4"])
    for _ in range(2):
        assert "ext4 on /dev/nvme0n1. If none of it is needed" in rig.refused("clean")
    assert has_secret(rig.host)
    # Nor is an old failure in its log a reason to sanitize.
    with drive(rig.host) as held:
        held.state.sanitize_status = drives.FAILED
    assert "ext4" in rig.refused("clean")
    with drive(rig.host) as held:
        held.write(2, 1024, bytes(1024))
    rig.do("clean", "")
    assert not has_secret(rig.host)


@pytest.mark.parametrize("signature", ["LVM2_member", "linux_raid_member"])
def test_a_tenants_volumes_are_not_activated_by_a_reboot_and_do_not_stop_the_erase(rig, signature):
    rig.lend()
    with drive(rig.host) as held:
        held.write(1, *drives.SIGNATURES[signature])
    rig.host.reboot()
    rig.start(nvme=SAMSUNG)
    assert (rig.host.driver(DISK), has_secret(rig.host)) == ("vfio-pci", True)
    rig.check_reclaim()

    # Once it is clean, the host sees what is on it again.
    with drive(rig.host) as held:
        held.write(1, *drives.SIGNATURES[signature])
    rig.host.reboot()
    assert "is part of" in rig.device().problem


def test_what_the_host_wrote_on_a_clean_disk_is_neither_handed_out_nor_erased_unasked(rig):
    rig.delegate()
    rig.do("clean", "")
    with drive(rig.host) as held:
        held.write(2, 4096, SECRET)
    assert "the host has written to it" in rig.refused("prepare")
    assert "the host has written to it" in rig.refused("reclaim")
    assert (rig.host.driver(DISK), has_secret(rig.host), bool(rig.handle().unclean)) == ("nvme", True, True)
    rig.do("clean", "")
    assert (has_secret(rig.host), rig.handle().unclean) == (False, None)


def test_a_disk_that_was_on_vfio_at_first_waits_for_an_operator_and_for_its_user(rig):
    rig.delegate({"clean_unasked": True})
    assert rig.handle().clean_unasked
    write_everywhere(rig.host)
    put_on_vfio(rig.host)
    assert (rig.device().identity.serial, rig.handle().clean_unasked) == (None, False)
    with rig.host.tenant(DISK, "running"):
        assert "is still open" in rig.refused("clean", "defer")
    rig.do("clean", "")
    assert (rig.device().identity.serial, rig.handle().unclean, has_secret(rig.host)) == ("S1", None, False)


@pytest.mark.parametrize("action", ["prepare", "reclaim"])
def test_a_disk_that_was_swapped_behind_vfio_is_not_taken_for_the_old_one(rig, action):
    rig.lend()
    if action == "prepare":
        rig.check_reclaim()
    rig.host.unplug(DISK)
    rig.host.plug(disk(serial="S2"))
    write_everywhere(rig.host)
    rig.host.reboot()
    put_on_vfio(rig.host)
    assert "is now the disk 'S2', not 'S1'" in rig.refused(action, "defer")
    assert (rig.take_commands(), rig.host.driver(DISK), has_secret(rig.host)) == ([], "nvme", True)
    assert (rig.device().identity.serial, bool(rig.handle().unclean)) == ("S2", True)
