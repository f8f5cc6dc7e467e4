"""The computes' simulated cards, and how they are delegated."""

from typing import NamedTuple

from cyborg.sim.cards import Card
from cyborg.tests.cloud.settings import HOSTS, PHYSNET
from cyborg.tests.support.site import GPU, NVIDIA, OTHER_GPU, gpu

# Every host has these, and the fake device.
GPUS = (GPU, OTHER_GPU)
# Only this one has the cards below.
RICH_HOST = HOSTS[1]
NIC = "0000:18:00.0"
VFS = ("0000:18:00.1", "0000:18:00.2")
MDEV_PARENT = "0000:d8:00.0"


class Offer(NamedTuple):
    total: int
    # It is reserved from its bind until it is clean again.
    is_stateful: bool = False


def cards_of(host):
    cards = [gpu(address) for address in GPUS]
    if host == RICH_HOST:
        cards += [
            Card(NIC, "8086:158b", "0200", "i40e", interface="eth2", total_vfs=8, vf_product_id="154c"),
            Card(MDEV_PARENT, "1b36:00b0", driver="parent", mdev_types="small=1", mdev_pool=2),
        ]
    return cards


DELEGATION = {
    "agent": {"enabled_drivers": "fake_driver,pci_driver,mdev_driver"},
    "pci": {
        "device_spec": [
            NVIDIA,
            {
                "address": NIC,
                "num_vfs": len(VFS),
                "physical_network": PHYSNET,
                "resource_class": "CUSTOM_NIC",
                "traits": "CUSTOM_PHYSNET1",
            },
        ]
    },
    "mdev": {"device_spec": {"address": MDEV_PARENT, "mdev_type": "small"}},
}
# By the name of the deployable.
OFFERS = {
    **{f"{host}_FakeDevice": Offer(16) for host in HOSTS},
    **{f"{host}_{address}": Offer(1, is_stateful=True) for host in HOSTS for address in GPUS},
    f"{RICH_HOST}_{NIC}": Offer(len(VFS)),
    f"{RICH_HOST}_{MDEV_PARENT}_small": Offer(2),
}
