"""How an agent describes its host. Reports describe hardware, never who holds it."""

import hashlib
import json
from enum import StrEnum, auto

from cyborg.objects.base import Message


class Capability(StrEnum):
    RESET = auto()
    CLEAN = auto()
    POWER = auto()
    PARTITION = auto()


class HandleReport(Message):
    VERSION = "1.0"
    # Names the handle within its device, whatever address the device has.
    key: str
    type: str
    info: dict[str, str]
    # False when there is no hardware to prepare or reclaim.
    needs_agent: bool = True
    stateful: bool = False
    managed: bool = True
    numa_node: int | None = None
    # Why it is not on offer, though the rest of its device may be.
    withheld: str | None = None


class DeployableReport(Message):
    VERSION = "1.0"
    key: str
    name: str
    driver_name: str
    resource_class: str
    traits: list[str]
    handles: list[HandleReport]


class DeviceIdentity(Message):
    """An address alone is no identity: cards move, and others take their place."""

    VERSION = "1.0"
    address: str
    ids: str
    serial: str | None = None

    def could_be(self, ids: str, serial: str | None) -> bool:
        """An unreadable serial number means "unchanged"."""
        return self.ids == ids and (self.serial is None or serial is None or self.serial == serial)


class DeviceReport(Message):
    VERSION = "1.0"
    identity: DeviceIdentity
    driver: str
    type: str
    vendor: str
    model: str
    std_board_info: str
    vendor_board_info: str
    capabilities: list[Capability]
    deployables: list[DeployableReport]
    reset_cleans: bool = False
    # Why the device can be neither offered nor touched now.
    problem: str | None = None
    # Why it cannot be offered, where a reset may help.
    fault: str | None = None
    # How it differs from the layout that was delegated.
    pending_layout: str | None = None

    def handle(self, key: str) -> HandleReport | None:
        return next((one for part in self.deployables for one in part.handles if one.key == key), None)


class Hardware(Message):
    VERSION = "1.0"
    devices: list[DeviceReport]
    # "Could not look" is not "nothing there": the reasons, by address and by driver.
    unreadable: dict[str, str]
    failed_drivers: dict[str, str]
    # The ids of what sits at every other PCI address, to notice a stranger in a held device's place.
    bystanders: dict[str, str]


class HostReport(Message):
    VERSION = "1.0"
    # Names that the host's root provider may have, best first.
    provider_names: list[str]
    standalone: bool
    version: str
    boot_id: str
    heartbeat_interval: int
    hardware: Hardware

    def digest(self) -> str:
        return hashlib.sha256(json.dumps(self.obj_to_primitive(), sort_keys=True).encode()).hexdigest()


class Heartbeat(Message):
    VERSION = "1.0"
    agent_uuid: str
    name: str
    digest: str


class Report(Message):
    VERSION = "1.0"
    heartbeat: Heartbeat
    # From the reply that asked for this report, so that a late or repeated one is ignored.
    sequence: int
    host: HostReport


class HeartbeatReply(Message):
    VERSION = "1.0"
    # Set when the conductor wants a full report.
    report_sequence: int | None
    # Targets that have unfinished operations.
    targets: list[str]
