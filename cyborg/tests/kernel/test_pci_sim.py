"""tools/pci-sim does what its README says."""

import errno

import pytest

from cyborg.tests.kernel.inside import pci_sim, server, vfio
from cyborg.tests.kernel.inside.pci_sim import DEVICES

CARD = "0100:01:00.0"


def attributes(guest, address, *names):
    return [guest.call(server.read, DEVICES / address / name) for name in names]


def error_of(guest, function, *arguments):
    with pytest.raises(OSError, match="Errno") as raised:
        guest.call(function, *arguments)
    return raised.value.errno


def test_the_parameters_make_pfs_whose_vfs_a_tenant_can_open_and_unload_removes_them(guest):
    for _ in range(2):
        guest.shell(f"insmod '{guest.image.pci_sim}/pci_sim.ko' num_pfs=2 max_vfs=9")
        assert guest.shell(f"cd {DEVICES}; echo 0100:*").split() == [CARD, "0100:02:00.0"]
        assert attributes(guest, CARD, "vendor", "device", "sriov_totalvfs") == ["0x1b36", "0x00f0", "9"]
        last_vf = "0100:01:01.1"
        guest.shell(
            f"cd {DEVICES}; echo 9 >{CARD}/sriov_numvfs; echo vfio-pci >{last_vf}/driver_override;"
            f"echo {last_vf} >{last_vf}/driver/unbind; echo {last_vf} >../drivers_probe"
        )
        with guest.tenant(last_vf):
            assert guest.call(vfio.ids_seen, last_vf) == "1b36:00f1"
        guest.shell(f"'{guest.image.pci_sim}/unload'")
        assert "0100:" not in guest.shell(f"ls {DEVICES}")
        assert "pci_sim" not in guest.call(server.read, "/proc/modules")


def test_a_description_shapes_the_card(guest):
    guest.load_pci_sim()
    first, second = "10000:3b:00.0", "10000:3b:00.1"
    guest.call(pci_sim.plug, first, "ids=15b3:101d class=0200 numa_node=1 netdev=ens1 group=a serial=c0ffee")
    guest.call(pci_sim.plug, second, "group=a no_reset vfs=2 vf_device=1234 vf_offset=15")
    guest.call(pci_sim.plug, CARD, "no_iommu")
    shown = attributes(
        guest, first, "vendor", "device", "class", "numa_node", "reset_method", "net/ens1/type"
    )
    assert shown == ["0x15b3", "0x101d", "0x020000", "1", "flr", "1"]
    assert guest.shell(f"od -An -tx8 -j260 -N8 {DEVICES}/{first}/config") == "0000000000c0ffee"
    assert guest.shell(f"ls {DEVICES}/{first}/iommu_group/devices").split() == [first, second]
    assert "reset" not in guest.shell(f"ls {DEVICES}/{second}/").split()
    assert "iommu_group" not in guest.shell(f"ls {DEVICES}/{CARD}/").split()
    guest.call(server.write, DEVICES / second / "sriov_numvfs", "2")
    assert attributes(guest, "10000:3b:02.1", "device") == ["0x1234"]
    guest.call(pci_sim.unplug, second)
    assert guest.shell(f"cd {DEVICES}; echo 10000:*") == first


def test_a_bad_description_is_refused_and_changes_nothing(guest):
    guest.load_pci_sim()
    guest.call(pci_sim.plug, "0100:01:00.4")
    before = guest.shell(f"ls {DEVICES} {pci_sim.CONTROLS}")
    for address, settings, code in [
        ("0100:01:20.0", "", errno.EINVAL),
        (CARD, "colour=red", errno.EINVAL),
        (CARD, "ids=10de:20b55", errno.EINVAL),
        (CARD, "ids=ffff:0001", errno.EINVAL),
        (CARD, "vfs=256", errno.EINVAL),
        (CARD, "numa_node=2", errno.EINVAL),
        (CARD, "mdev=free:0", errno.EINVAL),
        (CARD, "no_reset " * 60, errno.E2BIG),
        (CARD, "vfs=4", errno.EEXIST),
        ("0000:00:10.0", "", errno.EEXIST),
    ]:
        assert error_of(guest, pci_sim.plug, address, settings) == code, (address, settings)
    assert error_of(guest, pci_sim.unplug, CARD) == errno.ENODEV
    assert guest.shell(f"ls {DEVICES} {pci_sim.CONTROLS}") == before
    assert "'colour=red' is not a valid setting" in guest.shell("dmesg")


def test_resets_are_counted_and_can_fail_and_a_card_can_fall_off_the_bus(guest):
    guest.load_pci_sim()
    guest.call(pci_sim.plug, CARD)
    guest.call(pci_sim.change, CARD, memory=42, reset_fails=True)
    assert error_of(guest, server.write, DEVICES / CARD / "reset", "1") == errno.ENOTTY
    assert (guest.call(pci_sim.resets, CARD), guest.call(pci_sim.memory, CARD)) == (0, 42)
    guest.call(pci_sim.change, CARD, reset_fails=False)
    guest.call(server.write, DEVICES / CARD / "reset", "1")
    assert (guest.call(pci_sim.resets, CARD), guest.call(pci_sim.memory, CARD)) == (1, 0)

    for off_bus, ids in ((True, "ffffffff"), (False, "00f01b36")):
        guest.call(pci_sim.change, CARD, off_bus=off_bus)
        assert guest.shell(f"od -An -tx4 -N4 {DEVICES}/{CARD}/config") == ids


def test_mdev_types_share_a_pool(guest):
    guest.load_pci_sim()
    guest.call(pci_sim.plug, CARD, "mdev_pool=5 mdev=small:1 mdev=large:4")
    small, large = (f"mdev_supported_types/pci_sim_mdev-{name}" for name in ("small", "large"))
    counts = (f"{small}/available_instances", f"{large}/available_instances")
    first, second = (f"{digit * 8}-0000-0000-0000-000000000000" for digit in "12")
    assert attributes(guest, CARD, *counts) == ["5", "1"]
    guest.call(server.write, DEVICES / CARD / large / "create", first)
    with guest.tenant(first):
        assert attributes(guest, CARD, *counts) == ["1", "0"]
    assert error_of(guest, server.write, DEVICES / CARD / large / "create", second) == errno.ENOSPC
    guest.call(server.write, DEVICES / CARD / first / "remove", "1")
    assert attributes(guest, CARD, *counts) == ["5", "1"]
