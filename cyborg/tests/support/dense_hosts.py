"""Hosts with any number of one kind of device, to compare what a bind costs on a small and a large one."""

from dataclasses import dataclass, replace

from cyborg.objects.profiles import MEMORY_CLASS
from cyborg.sim.cards import Card
from cyborg.sim.extents import StoreDescription
from cyborg.sim.hardware import lvm
from cyborg.tests.drivers import nic_cards, nvidia_cards, nvme_rig
from cyborg.tests.drivers.volume_support import STORAGE
from cyborg.tests.support.site import Node


@dataclass
class DenseHost:
    node: Node
    # Of its first device, and a profile's group that asks that for one unit.
    provider: str
    group: dict


def _addresses(count):
    return [f"0000:{0x10 + 4 * number:02x}:00.0" for number in range(count)]


def _with_cards(site, name, cards, driver, section, spec, group):
    node = site.node(name, cards, drivers=driver, **{section: {"device_spec": spec}})
    return DenseHost(node, node.provider(cards[0].address), group)


def nics(site, name, count, vfs, make=nic_cards.connectx6, driver="mellanox_nic_driver"):
    cards = [
        replace(make(address, f"ens{number}", vfs=vfs), total_vfs=vfs)
        for number, address in enumerate(_addresses(count))
    ]
    spec = {"product_id": cards[0].ids[5:], "num_vfs": vfs}
    return _with_cards(site, name, cards, driver, driver, spec, {"resources:CUSTOM_NIC": "1"})


def intel_nics(site, name, count, vfs):
    return nics(site, name, count, vfs, nic_cards.xxv710, "intel_nic_driver")


def mdevs(site, name, count, instances=16):
    cards = [
        Card(address, "1b36:00b0", driver="parent", mdev_types="small=1", mdev_pool=instances)
        for address in _addresses(count)
    ]
    spec = {"vendor_id": "1b36", "mdev_type": "small"}
    host = _with_cards(site, name, cards, "mdev_driver", "mdev", spec, {"resources:CUSTOM_MDEV_SMALL": "1"})
    return replace(host, provider=host.node.provider(f"{cards[0].address}_small"))


def _sliced_gpus(site, name, cards, elastic, gigabytes):
    spec, group = {"vendor_id": "10de", "elastic": elastic}, {f"resources:{MEMORY_CLASS}": str(gigabytes)}
    return _with_cards(site, name, cards, nvidia_cards.DRIVER, nvidia_cards.DRIVER, spec, group)


def mig_slices(site, name, count):
    return _sliced_gpus(site, name, [nvidia_cards.card(address=one) for one in _addresses(count)], "mig", 10)


def vgpus(site, name, count):
    cards = [nvidia_cards.card("A10", one, vgpu="mdev") for one in _addresses(count)]
    return _sliced_gpus(site, name, cards, "vgpu", 4)


def disks(site, name, count):
    cards = [nvme_rig.disk(address, f"{name}{address}") for address in _addresses(count)]
    spec, group = {**nvme_rig.SAMSUNG, "clean_unasked": True}, {"resources:CUSTOM_NVME_144D_A80A": "1"}
    return _with_cards(site, name, cards, "nvme_driver", "nvme", spec, group)


def volume_groups(site, name, count):
    node, names = site.node(name, drivers=""), [f"group{number}" for number in range(count)]
    node.install(lvm.Lvm(volume_groups=[StoreDescription(name=one, size_gib=100) for one in names]))
    specs = [{"volume_group": one} for one in names]
    node.start(agent={"enabled_drivers": "lvm_driver"}, lvm={"device_spec": specs})
    site.settle()
    return DenseHost(node, node.provider("lvm_group0"), {f"resources:{STORAGE}": "1"})
