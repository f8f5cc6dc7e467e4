"""A guest that is a compute host of a site: it has disks, hot-plug slots and a real cyborg-agent."""

import subprocess
import time
from contextlib import ExitStack

from cyborg.objects.names import provider_uuid
from cyborg.tests.kernel.inside import agent, pci_sim
from cyborg.tests.kernel.lab.guest import Guest, qemu_text
from cyborg.tests.support.clients import fault
from cyborg.tests.support.site import config_text
from cyborg.tests.support.waiting import eventually

PATIENCE = 400
# Asking more often would take the processor from the guest.
_PAUSE = 0.25
NAME = "guest"
# Mounted on the agent's home, so that its state survives a reboot.
STATE_DISK = "0000:00:04.0"
NVME_DISK = "0000:01:00.0"
# The address that a card gets in each hot-plug slot.
SLOTS = {"slot2": "0000:02:00.0", "slot3": "0000:03:00.0", "slot4": "0000:04:00.0"}
SIM_IDS = "1b36:00f0"
# Settings of pci-sim cards that are delegated as VFs and as mdevs. Those with its own ids go whole.
PF = "ids=1b36:00a0 vfs=4"
MDEV_PARENT = "ids=1b36:00b0 mdev_pool=4 mdev=small:1 mdev=large:2"
MDEV_TYPE = "pci_sim_mdev-small"

_DEVICES = """
    -device virtio-blk-pci,drive=state,addr=4 -device pcie-root-port,id=slot1,chassis=1,addr=5
    -device pcie-root-port,id=slot2,chassis=2,addr=6 -device pcie-root-port,id=slot3,chassis=3,addr=7
    -device pcie-root-port,id=slot4,chassis=4,addr=8
    -device nvme-subsys,id=subsystem -device nvme,id=nvme,bus=slot1,serial=one,subsys=subsystem
    -device nvme-ns,bus=nvme,drive=data
"""
_OPTIONS = {
    # No timer fires during a run, so all that the tests see is caused by events and nudges.
    "DEFAULT": {"host": NAME, "state_path": agent.HOME, "periodic_interval": 86400},
    "agent": {
        "enabled_drivers": "pci_driver, mdev_driver",
        "standalone": True,
        "rescan_interval": 86400,
        "probe_timeout": 60,
    },
    "mdev": {"device_spec": {"vendor_id": "1b36", "product_id": "00b0", "mdev_type": MDEV_TYPE}},
    "pci": {
        "device_spec": [
            {"vendor_id": "1b36", "product_id": "00f0"},
            {"vendor_id": "1b36", "product_id": "00a0", "num_vfs": 2},
            {"vendor_id": "1af4", "product_id": "1044"},
            {"address": STATE_DISK, "allow_no_reset": True},
            {"address": NVME_DISK},
        ]
    },
    # As in the rest of the site.
    "oslo_messaging_rabbit": {"amqp_auto_delete": True},
    "workarounds": {"allow_unsafe_devices": True},
}


class ComputeHost:
    def __init__(self, image, directory, broker):
        self.directory = directory
        self.site = None
        self._image = image
        self._broker = broker
        self._power = ExitStack()
        self._devices = _DEVICES.split()
        for name in ("state", "data"):
            disk, owner = directory / f"{name}.img", f"root_owner={agent.USER_ID}:{agent.USER_ID}"
            subprocess.run(["mkfs.ext4", "-q", "-E", owner, disk, "16M"], check=True, capture_output=True)
            self._devices += ["-drive", f"if=none,format=raw,cache=unsafe,id={name},file={qemu_text(disk)}"]

    def power_on(self):
        self.guest = self._power.enter_context(Guest(self._image, self.directory, self._devices))

    def power_off(self):
        """With no warning to the guest."""
        self._power.close()

    def start_agent(self, cards=None):
        """`cards` has the settings of each pci-sim card that is there already."""
        self.guest.load_pci_sim()
        self.guest.shell(
            f"modprobe -a virtio_blk ext4 nvme; mkdir -p {agent.HOME}; mount -t ext4 /dev/vda {agent.HOME}"
        )
        for address, settings in (cards or {}).items():
            self.guest.call(pci_sim.plug, address, settings)
        self.guest.forward(self._broker.port)
        self.guest.call(
            agent.install, config_text(_OPTIONS, {"DEFAULT": {"transport_url": self._broker.url()}})
        )
        self.guest.call(agent.start)

    def wait(self, check, what):
        def checked():
            if not self.guest.call(agent.is_running):
                raise AssertionError(f"The agent has ended:\n{self.log()[-4000:]}")
            time.sleep(_PAUSE)
            return check()

        return eventually(checked, what, PATIENCE)

    def plug(self, address, settings=""):
        """Return once the site shows the card."""
        # Without a serial number, it could be a held card that an earlier test unplugged.
        if "serial=" not in settings:
            settings = f"serial=f{address.split(':')[1]} {settings}".strip()
        self.guest.call(pci_sim.plug, address, settings)
        return self.wait(lambda: self.device(address), f"{address} to be reported")

    def device(self, address):
        return next((one for one in self.site.admin.devices() if address in one["std_board_info"]), None)

    def trouble(self, address):
        return self.device(address)["health"]["reason"] or ""

    def wait_for_trouble(self, address, reason):
        self.wait(lambda: reason in self.trouble(address), f"'{reason}' to be said of {address}")
        self.wait_for_offer(address, 0)

    def provider(self, address):
        return provider_uuid(f"{NAME}_{address}")

    def on_offer(self, address):
        """The units of it that Placement has not reserved."""
        placement = self.site.placement
        if f"{NAME}_{address}" not in placement.providers():
            return 0
        return sum(
            one["total"] - one["reserved"] for one in placement.inventories(self.provider(address)).values()
        )

    def wait_for_offer(self, address, units=1):
        self.wait(lambda: self.on_offer(address) == units, f"{units} of {address} to be on offer")

    def bind(self, address, profile="pci"):
        """Bind once it is on offer; return the request when the bind has ended."""
        self.wait(lambda: self.on_offer(address), f"{address} to be on offer")
        (request,) = self.site.admin.create(profile)
        self.site.admin.bind([request], NAME, self.provider(address))
        return self._ended(request)

    def why_refused(self, address):
        """The conductor refuses a bind if a scan has shown why; otherwise the agent does."""
        (request,) = self.site.admin.create("pci")
        response = self.site.admin.bind([request], NAME, self.provider(address), expect=None)
        if response.status_code == 409:
            return fault(response)
        ended = self._ended(request)
        assert ended["state"] == "BindFailed"
        return ended["failure_reason"]

    def release(self, request, address):
        """Return once the card is clean."""
        self.site.admin.delete(request["uuid"])
        self.wait(lambda: self.device(address)["device_state"] == "available", f"{address} to be clean")

    def log(self):
        return (self.directory / "agent.log").read_text(errors="replace")

    def _ended(self, request):
        self.wait(lambda: self.site.admin.request(request)["state"] != "BindStarted", "the bind to end")
        return self.site.admin.request(request)
