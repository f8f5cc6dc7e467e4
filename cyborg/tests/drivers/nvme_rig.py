"""Simulated NVMe disks under an agent's parts, and what a tenant can do to one."""

from dataclasses import replace

import os_traits

from cyborg.sim.cards import Card
from cyborg.sim.hardware.nvme import Nvme
from cyborg.sim.host import SimulatedHost
from cyborg.tests.conformance.bench import Bench

DISK = "0000:5e:00.0"
SAMSUNG = {"vendor_id": "144d"}
SECRET = b"a tenant's secret"
MEGABYTE = 1 << 20
SANITIZE, FORMAT, ZEROES = ("sanitize_crypto",), ("format",), ("zeroes",)

# OpenStack 2026.1 has none of them.
ERASE_TRAITS = sorted({"HW_NVME_CES", "HW_NVME_BES", "HW_NVME_WZS"}.intersection(os_traits.get_traits()))


def disk(address=DISK, serial="S1", *, ids="144d:a80a", iommu_group=None, **details):
    inside = Nvme(**{"serial": serial, "namespaces_mb": (8, 16), "spare_mb": 8, **details})
    return Card(address, ids, "0108", "nvme", iommu_group=iommu_group, inside=inside)


def drive(host, address=DISK):
    return host.tree.card(address).inside.opened(host.tree)


def change(host, address=DISK, **details):
    host.change(address, inside=replace(host.tree.card(address).inside, **details))


def write_everywhere(host, address=DISK):
    """In namespaces that it then detaches and deletes too, where the disk lets it."""
    with drive(host, address) as held:
        namespaces = held.state.namespaces
        for nsid, namespace in namespaces.items():
            for offset in (0, namespace.size // 3 + 17, namespace.size - len(SECRET)):
                held.write(nsid, offset, SECRET)
        if host.tree.card(address).inside.manages_namespaces:
            if spare := held.spare.stat().st_size:
                nsid = held.create_namespace(type(namespaces[1])(spare))
                held.write(nsid, spare // 2, SECRET)
                held.delete_namespace(nsid)
            namespaces[max(namespaces)].is_attached = False


def put_on_vfio(host):
    card = host.tree.card(DISK)
    host.tree.detach(card)
    host.tree.attach(card, "vfio-pci")


def has_secret(host, address=DISK):
    with drive(host, address) as held:
        return held.holds(SECRET)


class Rig(Bench):
    def __init__(self, directory):
        self.host = SimulatedHost(directory / "host")
        super().__init__(self.host.kernel, directory / "state")

    def delegate(self, spec=None, **details):
        self.host.plug(disk(**details))
        self.start(nvme={**SAMSUNG, **(spec or {})})

    def lend(self, spec=None, **details):
        """Delegate a disk, clean it, and give it to a tenant who writes on it."""
        self.delegate(spec, **details)
        self.do("clean", "")
        self.layout_at_first = self.layout()
        self.do("prepare", "")
        write_everywhere(self.host)
        self.take_commands()

    def handle(self):
        return self.device().handle("")

    def layout(self):
        with drive(self.host) as held:
            return [one for _, one in sorted(held.state.namespaces.items())]

    def take_commands(self):
        """Those that have changed the disk since the last call."""
        with drive(self.host) as held:
            commands, held.state.commands = held.state.commands, []
            return commands

    def block_directory(self, nsid=1):
        card = self.host.tree.card(DISK)
        return self.host.kernel.sys / "block" / card.inside.disk_name(self.host.tree, card, nsid)

    def refused(self, action, outcome="fail"):
        """The reason."""
        assert self.run(action, "") == outcome, self.reason
        return self.reason

    def check_reclaim(self, action="reclaim"):
        self.do(action, "")
        assert not has_secret(self.host)
        assert self.layout() == self.layout_at_first
