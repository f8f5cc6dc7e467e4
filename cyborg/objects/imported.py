"""Matching the handles that a take-over imported to those that an agent reports. No I/O.

Cyborg 17's rows say only where a handle is. So an imported handle has an *unmatched key*, made of its type
and address, until a report shows the handle that is there. It then takes that handle's key.
"""

from dataclasses import asdict, dataclass, fields
from typing import Any, Final, NamedTuple, Self

from cyborg.objects.handle_info import pci_address
from cyborg.objects.reports import DeployableReport, DeviceReport, HandleReport, Hardware

UNMATCHED_PREFIX: Final = "inherited/"
# Ends the address of a card that has a deployable for each VF, where our drivers report a device for each.
OF_ITS_VFS: Final = "/vfs"
# The driver of a device that no agent has reported yet.
NO_DRIVER: Final = ""


@dataclass(frozen=True, slots=True)
class ImportedVf:
    """A VF that Cyborg 17 recorded as a deployable of its card, and that our agent reports as a device."""

    driver: str
    address: str
    ids: str


@dataclass(frozen=True, slots=True)
class ImportedFacts:
    """What an imported deployable remembers, for as long as its card is the same."""

    # Its card, as the old rows have it. The ids are empty if those do not tell.
    address: str
    ids: str
    bitstream_id: str | None = None
    # The class that our driver gave it first, and the traits that our driver gives it.
    resource_class: str | None = None
    traits: list[str] | None = None
    part: ImportedVf | None = None

    def plain(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_plain(cls, data: dict[str, Any]) -> Self:
        known = {field.name: data[field.name] for field in fields(cls) if field.name in data}
        part = known.pop("part", None)
        return cls(**known, part=ImportedVf(**part) if part else None)


class Match(NamedTuple):
    device: DeviceReport
    deployable: DeployableReport
    handle: HandleReport


def unmatched_key(handle_type: str, address: str | None, mark: str = "") -> str:
    """`mark` tells apart the handles that share an address."""
    return f"{UNMATCHED_PREFIX}{handle_type}/{address or ''}/{mark}"


def unmatched_key_of(handle: HandleReport) -> str:
    """The key that it would have if it had been imported."""
    return unmatched_key(handle.type, pci_address(handle.info), handle.info.get("vgpu_mark", ""))


def is_unmatched(key: str) -> bool:
    return key.startswith(UNMATCHED_PREFIX)


def type_and_address(key: str) -> tuple[str, str]:
    _, handle_type, address, _ = key.split("/", 3)
    return handle_type, address


class ReportedHandles:
    """The agent and the conductor must agree on what has been found, so both ask this."""

    def __init__(self, hardware: Hardware) -> None:
        self.ids = {
            **hardware.bystanders,
            **{one.identity.address: one.identity.ids for one in hardware.devices},
        }
        self._handles = {
            unmatched_key_of(handle): Match(device, deployable, handle)
            for device in hardware.devices
            for deployable in device.deployables
            for handle in deployable.handles
        }

    def find(self, key: str, card_address: str, card_ids: str) -> Match | None:
        """Not if another kind of card is there by now."""
        found = self._handles.get(key)
        is_same = found and card_ids in ("", found.device.identity.ids, self.ids.get(card_address))
        return found if is_same else None
