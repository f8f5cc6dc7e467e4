"""Reading what nvme-cli prints, in the shapes of its versions 1.16 to 2.16."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, TypeVar

from cyborg.drivers.storage.nvme.policy import EraseMethod
from cyborg.host.errors import HostError
from cyborg.objects.errors import quoted

T = TypeVar("T")
_SPROG_END = 65536
_OPAL_HEADER, _OPAL_LOCKING = 48, b"\x00\x02"
_WARNINGS = {
    0: "its spare capacity is low",
    2: "its reliability is degraded",
    3: "it has become read-only",
    4: "its backup power has failed",
    5: "its persistent memory has become read-only",
}


@dataclass(frozen=True, slots=True)
class DiskIdentity:
    serial: str
    model: str
    firmware: str
    methods: list[EraseMethod]
    controller_id: int
    manages_namespaces: bool
    unallocated_bytes: int
    has_security: bool
    saves_features: bool
    has_reservations: bool


@dataclass(frozen=True, slots=True)
class Shape:
    """Of a namespace. The last three are the specification's fields."""

    blocks: int
    block_size: int
    flbas: int
    dps: int
    nmic: int

    @property
    def size(self) -> int:
        return self.blocks * self.block_size


@dataclass(frozen=True, slots=True)
class Namespace:
    shape: Shape
    is_write_protected: bool
    takes_reservations: bool


class Status(IntEnum):
    NEVER, DONE, RUNNING, FAILED, DONE_AND_DEALLOCATED = range(5)


@dataclass(frozen=True, slots=True)
class Sanitize:
    status: Status
    fraction: float
    action: int
    # Nothing was written since the last good one.
    is_unwritten: bool

    @property
    def has_erased_all(self) -> bool:
        return self.status in (Status.DONE, Status.DONE_AND_DEALLOCATED) and self.is_unwritten


@dataclass(frozen=True, slots=True)
class DiskHealth:
    warnings: list[str]
    writes: int


def understood(parser: Callable[[str], T], text: str, command: str) -> T:
    try:
        return parser(text)
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError):
        raise HostError(f"The answer of nvme {command} is not understood: {quoted(text)}.") from None


def format_index(flbas: int) -> int:
    return flbas & 0x0F | flbas >> 1 & 0x30


def identity(text: str) -> DiskIdentity:
    page = json.loads(text, strict=False)
    offers = {
        EraseMethod.SANITIZE_CRYPTO: _bit(page["sanicap"], 0),
        EraseMethod.SANITIZE_BLOCK: _bit(page["sanicap"], 1),
        EraseMethod.FORMAT_CRYPTO: _bit(page["oacs"], 1) and _bit(page["fna"], 2),
        EraseMethod.FORMAT_ERASE: _bit(page["oacs"], 1),
        EraseMethod.ZEROES: _bit(page["oncs"], 3),
    }
    return DiskIdentity(
        serial=page["sn"].strip(),
        model=page["mn"].strip(),
        firmware=page["fr"].strip(),
        methods=[method for method, is_offered in offers.items() if is_offered],
        controller_id=int(page["cntlid"]),
        manages_namespaces=_bit(page["oacs"], 3),
        # A float, a string or an integer, by version.
        unallocated_bytes=int(page["unvmcap"]),
        has_security=_bit(page["oacs"], 0),
        saves_features=_bit(page["oncs"], 4),
        has_reservations=_bit(page["oncs"], 5),
    )


def namespace_ids(text: str) -> list[int]:
    return sorted(int(one["nsid"]) for one in json.loads(text).get("nsid_list", []))


def namespace(text: str) -> Namespace:
    page = json.loads(text)
    block_size = 2 ** page["lbafs"][format_index(page["flbas"])]["ds"]
    shape = Shape(int(page["nsze"]), block_size, page["flbas"], page["dps"], page["nmic"])
    return Namespace(shape, _bit(page["nsattr"], 0), bool(page["rescap"]))


def sanitize(text: str) -> Sanitize:
    page = _only_value(text)
    # In 2.7 and 2.8 its key is not "status".
    (status,) = (
        int(found[1]) for one in page["sstat"].values() if (found := re.match(r"\((\d)\)", str(one)))
    )
    is_unwritten = bool(page["sstat"]["global_erased"])
    return Sanitize(Status(status), page["sprog"] / _SPROG_END, page["cdw10_info"] & 7, is_unwritten)


def firmware_slots(text: str) -> dict[str, int]:
    """The image in each slot, and under "" which slots are active now and after the next reset."""
    return {re.sub(r"\D", "", key): int(str(value).split()[0]) for key, value in _only_value(text).items()}


def feature_value(text: str) -> int:
    return int(re.findall(r"value: ?(\w+)", text)[0], 16)


def registrants(text: str) -> int:
    return int(json.loads(text)["regctl"])


def health(text: str) -> DiskHealth:
    """Heat is left out, since it passes."""
    page = json.loads(text)
    given = page["critical_warning"]
    bits = given["value"] if isinstance(given, dict) else given
    warnings = [warning for bit, warning in _WARNINGS.items() if _bit(bits, bit)]
    return DiskHealth(warnings, int(page["host_write_commands"]))


def opal_locking_is_enabled(text: str) -> bool:
    """From the hex dump of a TCG level 0 discovery."""
    data = bytes.fromhex("".join(re.findall(r"^[0-9a-f]{4}:((?: [0-9a-f]{2})+)", text, re.MULTILINE)))
    offset, end = _OPAL_HEADER, min(int.from_bytes(data[:4]) + 4, len(data))
    if len(data) < _OPAL_HEADER:
        raise ValueError
    while offset + 4 < end:
        if data[offset : offset + 2] == _OPAL_LOCKING:
            return _bit(data[offset + 4], 1)
        offset += 4 + data[offset + 3]
    return False


def _bit(field: int, number: int) -> bool:
    return bool(field >> number & 1)


def _only_value(text: str) -> Any:
    """A log is keyed by the device's name."""
    (page,) = json.loads(text).values()
    return page
