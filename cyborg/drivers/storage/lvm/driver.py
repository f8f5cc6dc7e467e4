from collections.abc import Mapping
from types import MappingProxyType

from oslo_config import cfg

from cyborg.drivers.base import TaskHandle
from cyborg.drivers.storage.lvm.actions import LvmActions
from cyborg.drivers.storage.lvm.tool import Lvm
from cyborg.drivers.storage.volume_actions import GIB, PREFIX
from cyborg.drivers.storage.volumes import VolumeDriver, store_name
from cyborg.host.isolation import HostNeeds
from cyborg.host.machine import Machine
from cyborg.host.udev import UdevRule
from cyborg.objects.maturity import TestedOn
from cyborg.objects.tasks import Attachment

# Device-mapper's 127 characters hold this name and a volume's, each with its dashes doubled.
_LONGEST_NAME = 39


class LvmDriver(VolumeDriver):
    name = "lvm_driver"
    tested_on = TestedOn.KERNEL
    host_needs = HostNeeds(udev_rules=[UdevRule.LVM], shares_ipc=True)
    version_commands = (("lvm", "version"),)
    kind = "lvm"
    named_by = "volume_group"
    spec_keys = MappingProxyType({"volume_group": store_name(_LONGEST_NAME)})
    spec_help = 'A volume group that lvm_driver may make volumes in, as {"volume_group": "scratch"}.'
    actions: LvmActions

    def __init__(self, conf: cfg.ConfigOpts, machine: Machine) -> None:
        super().__init__(conf, machine)
        self.actions = machine.privileged(self.name, LvmActions(machine.kernel, self.specs, conf.host))

    def all_stores(self) -> Mapping[str, str]:
        # Not through the privileged helper, which knows only what is delegated.
        return {
            one.vg_name: f"Volume group: {one.vg_free_count * one.vg_extent_size / GIB:.0f} GiB free of "
            f"{one.vg_extent_count * one.vg_extent_size / GIB:.0f}, logical volumes: {one.lv_count}"
            for one in Lvm(self.machine.kernel).groups()
        }

    def handle_type(self, store: str) -> str:
        return "LVM"

    def attach(self, store: str, handle: TaskHandle) -> Attachment:
        volume, name = self.actions.activate(store, handle.uuid), PREFIX + handle.uuid
        return Attachment(
            info={
                "path": f"/dev/{store}/{name}",
                "volume_group": store,
                "logical_volume": name,
                "size_bytes": str(volume.size),
                **({"device_nodes": volume.node} if volume.node else {}),
            }
        )
