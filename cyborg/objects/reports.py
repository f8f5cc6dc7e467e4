"""How an agent describes its host. Reports describe hardware, never who holds it."""

import hashlib
import json
from enum import StrEnum, auto
from typing import Annotated, Final

from cyborg.objects.base import Message, Since
from cyborg.objects.maturity import TestedOn
from cyborg.objects.nova_owned import RELEASE_OF_NOVA_OWNED
from cyborg.objects.releases import CURRENT, Release

# The `unclean` of a newly delegated disk. Conductors know it by these words, which release 19 sends too.
NEVER_CLEANED: Final = "contents unknown: it has not been cleaned on this host"


class Capability(StrEnum):
    RESET = auto()
    CLEAN = auto()
    POWER = auto()
    PARTITION = auto()
    PROGRAM = auto()


class HandleReport(Message):
    VERSION = "1.1"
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
    # How much of a sized class it is.
    amount: int = 1
    # For a slice: the parts of the device that it occupies. Slices that share one exclude each other.
    cells: list[int] | None = None
    # No unit by itself: the second of two requests that one consumer binds together gets it.
    companion: bool = False
    # It keeps data without power, so it needs a clean after it was out of our sight.
    keeps_data: bool = False
    # Why it needs a clean although no request has it. It is quarantined until an operator asks for one.
    unclean: str | None = None
    # True if the `device_spec` allows that clean to start without an operator's command.
    clean_unasked: bool = False
    # It was prepared, and has lost that since. The agent restores it.
    lapsed: bool = False
    # For a slice: its share of the device's compute, as the vendor counts that.
    compute: Annotated[int | None, Since("1.1", droppable=True)] = None
    # Its size has another shape, which is for all requests but those that name this one's compute.
    is_alternative: Annotated[bool, Since("1.1", droppable=True)] = False


class PoolReport(Message):
    """A sized class: a request takes an amount of it."""

    VERSION = "1.0"
    total: int
    # What others than Cyborg have taken.
    taken_by_others: int = 0
    # Amounts are multiples of it.
    step: int = 1
    # With this, handles of any amount are made at bind, in its likeness, and their key is their UUID. The
    # deployable's `handles` are then those that exist. Without it they are every slice that could be made.
    template: HandleReport | None = None
    # Slices of different sizes exclude each other, whatever their cells.
    one_size_at_a_time: bool = False


class DeployableReport(Message):
    VERSION = "1.1"
    key: str
    name: str
    driver_name: str
    resource_class: str
    traits: list[str]
    handles: list[HandleReport]
    # Only for a sized class.
    pool: PoolReport | None = None
    # The agent fills it in.
    bitstream_id: str | None = None
    # The pool of like cards that its device_spec puts it in. The agent fills it in, if there is one spec.
    pool_name: Annotated[str | None, Since("1.1", droppable=True)] = None


class ImageReport(Message):
    """What programming a device needs to know."""

    VERSION = "1.0"
    # Its interface ids and board names, each as `bitstreams.fit_name` gives it.
    fits: list[str]
    # What the hardware calls the image that it runs: empty for none, and None if it cannot be asked now.
    running: str | None
    # A reboot takes the image away.
    volatile: bool
    # The operator's image, which overwrites a tenant's.
    default_bitstream: str | None
    # The addresses of the other PCI functions that programming interrupts.
    disturbs: list[str]
    # It has a tenant's own image, so its other handles are for nobody else. The agent fills it in.
    is_private: bool = False


class DeviceIdentity(Message):
    """An address alone is no identity: cards move, and others take their place."""

    VERSION = "1.0"
    address: str
    ids: str
    serial: str | None = None
    # What the host's records call a PCI card. It never changes while the card is held or unclean.
    key: str = ""

    def could_be(self, ids: str, serial: str | None) -> bool:
        """An unreadable serial number means "unchanged"."""
        return self.ids == ids and (self.serial is None or serial is None or self.serial == serial)


class DeviceReport(Message):
    VERSION = "1.2"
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
    image: ImageReport | None = None
    # Of the way in which it is used. If the driver leaves it out, the agent fills in the driver's own.
    tested_on: TestedOn | None = None
    # If it offers VGPU without having been told to: how to give it a class that Nova does not use.
    class_advice: Annotated[str | None, Since("1.2", droppable=True)] = None
    # The agent fills these two in for a PCI function. The path has its root, and then each bridge above it.
    numa_node: Annotated[int | None, Since("1.2", droppable=True)] = None
    pcie_path: Annotated[list[str] | None, Since("1.2", droppable=True)] = None
    # For a device on a fabric: the only sets of devices, by address, in which it can be given out.
    linked_sets: Annotated[list[list[str]] | None, Since("1.2", droppable=True)] = None
    # A switch of that fabric. Nobody asks for it, and whoever gets one of its sets gets it too.
    is_fabric_switch: Annotated[bool, Since("1.2", droppable=True)] = False
    # Its deployables are ways to sell the same hardware, so only one of them can be in use at a time.
    has_rival_parts: Annotated[bool, Since("1.2", droppable=True)] = False
    # For people, as "NVIDIA H100". If the driver leaves it out, the agent fills it in for a PCI function.
    model_name: Annotated[str | None, Since("1.2", droppable=True)] = None
    # Nova sells it, and Cyborg only cleans and watches it. The agent fills it in.
    owned_by_nova: Annotated[bool, Since("1.2")] = False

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

    def digest(self, release: Release = CURRENT) -> str:
        primitive = self.as_told_to(release).primitive_for(release)
        return hashlib.sha256(json.dumps(primitive, sort_keys=True).encode()).hexdigest()

    def as_told_to(self, release: Release) -> "HostReport":
        """A conductor of release 19 would sell the devices that Nova owns."""
        if release.number >= RELEASE_OF_NOVA_OWNED:
            return self
        report: HostReport = self.obj_clone()
        report.hardware.devices = [one for one in report.hardware.devices if not one.owned_by_nova]
        return report


class RecordedHolder(Message):
    """One of the host's holder records."""

    VERSION = "1.0"
    device: DeviceIdentity
    handle_key: str
    handle_uuid: str
    # None once it is released, and only waits to be cleaned.
    request_uuid: str | None
    consumer_uuid: str | None


class Heartbeat(Message):
    VERSION = "1.1"
    agent_uuid: str
    name: str
    digest: str
    # Of the holder records, and empty if there are none. In a report, they would change it at each bind.
    holders_digest: Annotated[str | None, Since("1.1", droppable=True)] = None
    # The records themselves, when a reply has asked for them.
    holders: Annotated[list[RecordedHolder] | None, Since("1.1", droppable=True)] = None
    # Set if `holders` has only those that are new or changed since the records had this digest.
    holders_since: Annotated[str | None, Since("1.1", droppable=True)] = None


class RestoredHandle(Message):
    """A held handle that the agent has put back by itself, from its holder record."""

    VERSION = "1.0"
    handle_uuid: str
    request_uuid: str
    tenancy: str | None
    # These two are the attachment that the restore gave, if it gave one.
    info: dict[str, str] | None = None
    type: str | None = None


class Report(Message):
    VERSION = "1.1"
    heartbeat: Heartbeat
    # From the reply that asked for this report, so that a late or repeated one is ignored.
    sequence: int
    host: HostReport
    # In an agent's first report, so that a reboot needs no task for each holder.
    restored: Annotated[list[RestoredHandle] | None, Since("1.1", droppable=True)] = None


class Holding(Message):
    """A handle that Cyborg 17 handed out, and that no report has shown yet."""

    VERSION = "1.0"
    handle_uuid: str
    # None once it is released, and only waits to be cleaned.
    holder: str | None
    # An unmatched key; see `imported`.
    key: str
    card_address: str
    card_ids: str
    # For agents of release 19: a report has lacked its card, so what is there now may be another.
    was_away: bool


class HeartbeatReply(Message):
    VERSION = "1.2"
    # Set when the conductor wants a full report.
    report_sequence: int | None
    # Targets that have unfinished operations.
    targets: list[str]
    # The agent must have recorded these before it reports.
    holdings: list[Holding] | None = None
    wants_holders: Annotated[bool, Since("1.2", droppable=True)] = False
