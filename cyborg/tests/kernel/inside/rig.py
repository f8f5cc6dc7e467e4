"""The conformance suite's rig on a real kernel. `SimulatedRig` says what each method does."""

import itertools
from contextlib import contextmanager

from cyborg.host.kernel import Kernel
from cyborg.tests.kernel.inside import pci_sim, vfio

DOMAIN = "0200"


class KernelRig:
    has_every_kind = False

    def __init__(self, directory):
        self.kernel = Kernel()
        self._buses = itertools.count(1)

    def plug(self, card):
        address = f"{DOMAIN}:{next(self._buses):02x}:00.0"
        settings = {
            "ids": card.ids,
            "class": card.pci_class,
            "serial": card.serial,
            "numa_node": card.numa_node,
            "netdev": card.interface,
            "vfs": card.total_vfs,
            "vf_device": card.vf_product_id,
            "mdev_pool": card.mdev_pool,
        }
        words = [f"{name}={value}" for name, value in settings.items() if value is not None]
        words += [f"mdev={name}:{cost}" for name, cost in card.mdev_costs().items()]
        pci_sim.plug(address, " ".join(words if card.can_reset else [*words, "no_reset"]))
        return address

    def mdev_type(self, name):
        return f"pci_sim_mdev-{name}"

    @contextmanager
    def tenant(self, address_or_uuid):
        vfio.open_device(address_or_uuid)
        try:
            yield
        finally:
            vfio.close_device(address_or_uuid)

    def resets(self, address):
        return pci_sim.resets(address)

    def break_reset(self, address):
        pci_sim.change(address, reset_fails=True)

    def fall_off_the_bus(self, address):
        pci_sim.change(address, off_bus=True)

    def close(self):
        pci_sim.unplug_all()
