"""One host that can give a handle of every type."""

from contextlib import contextmanager

import sqlalchemy as sa

from cyborg.db.models import Handle
from cyborg.objects.profiles import MEMORY_CLASS, STORAGE_CLASS
from cyborg.sim.extents import StoreDescription
from cyborg.sim.hardware.lvm import Lvm
from cyborg.sim.hardware.spdk import SpdkTarget
from cyborg.tests.drivers.nvidia_cards import card
from cyborg.tests.drivers.volume_support import SPDK_SPEC
from cyborg.tests.support.site import gpu

# In a PCI domain that no machine has, since QEMU is given these addresses.
CARD, WIDE_CARD = "cafe:3b:00.0", "1cafe:3b:00.0"
GROUPS = {
    "PCI": {"resources:CUSTOM_PCI": "1", "trait:CUSTOM_PCI_PRODUCT_ID_73A1": "required"},
    "wide": {"resources:CUSTOM_PCI": "1", "trait:CUSTOM_PCI_PRODUCT_ID_73A1": "forbidden"},
    "TEST_PCI": {"resources:FPGA": "1"},
    "MDEV": {"resources:VGPU": "1"},
    "MIG": {f"resources:{MEMORY_CLASS}": "20"},
    "LVM": {f"resources:{STORAGE_CLASS}": "1", "trait:CUSTOM_STORAGE_LVM": "required"},
    "VHOST_USER_BLK": {f"resources:{STORAGE_CLASS}": "1", "trait:CUSTOM_STORAGE_SPDK": "required"},
    "NVMEOF": {
        f"resources:{STORAGE_CLASS}": "1",
        "trait:CUSTOM_STORAGE_SPDK": "required",
        "accel:export": "nvmeof",
    },
}


@contextmanager
def running_host(site):
    """With a profile for each of GROUPS."""
    node = site.fake_node()
    for one in (
        gpu(CARD, ids="1002:73a1"),
        gpu(WIDE_CARD, ids="1002:73a2"),
        card(),
        card("T4", "0000:5e:00.0", vgpu="mdev"),
    ):
        node.plug(one)
    target = SpdkTarget(lvstores=[StoreDescription(name="fast", size_gib=10)])
    node.install(target)
    node.install(Lvm(volume_groups=[StoreDescription(name="scratch", size_gib=10)]))
    stop_target = target.start(node.tree)
    try:
        node.start(
            agent={"enabled_drivers": "fake_driver,pci_driver,nvidia_gpu_driver,lvm_driver,spdk_driver"},
            pci={"device_spec": {"vendor_id": "1002"}},
            nvidia_gpu_driver={
                "device_spec": [
                    {"product_id": "20b5", "elastic": "mig", "shapes": [10, 20, 40]},
                    {"product_id": "1eb8", "vgpu_type": "nvidia-232"},
                ]
            },
            lvm={"device_spec": {"volume_group": "scratch"}},
            spdk={"device_spec": SPDK_SPEC},
        )
        site.settle()
        for name, group in GROUPS.items():
            site.admin.profile(name, group)
        site.run()
        yield node
    finally:
        node.stop()
        stop_target()


def report_instead(site, claim, **info):
    """As if the driver had said so when it prepared the claim's one handle."""
    (attachment,) = claim["attachments"]
    values = {name: value for name, value in attachment["info"].items() if isinstance(value, str)} | info
    change = sa.update(Handle).where(Handle.uuid == attachment["handle_uuid"]).values(prepared_info=values)
    site.database.transact(lambda session: session.execute(change))
