"""What can be told of Cyborg 17's devices from their rows alone. No I/O.

The rows do not say which driver made them. That, and the keys, come with the agent's first report.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count

from cyborg.objects import imported
from cyborg.objects.handle_info import pci_address
from cyborg.objects.old_rows import OldDevice, OldHandle, json_object

_DISKS = ("SSD", "NVME")
_UNKNOWN = "contents unknown: Cyborg 17 did not clean it"
_ID = re.compile("(?:0x)?([0-9a-f]{4})")
_MARK = re.compile(r"([\w.-]{1,100})_\d{1,4}", re.ASCII)


@dataclass(frozen=True, slots=True, kw_only=True)
class ImportedHandle:
    """The fields mean what a HandleReport's do."""

    key: str
    needs_agent: bool = True
    stateful: bool = False
    companion: bool = False
    # Why it is quarantined, unless a request holds it.
    unclean: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class ImportedDevice:
    address: str
    ids: str
    # Where its control path is.
    card_address: str
    # By the id of the old row. Every deployable has one, and they differ.
    deployable_keys: Mapping[int, str]
    # By the id of the old row. Rows that make no sense are left out, and duplicates have the same key.
    handles: Mapping[int, ImportedHandle]


def describe(device: OldDevice) -> ImportedDevice | None:
    """None if the rows do not tell which hardware they mean."""
    if (card := _address(device.cpid_info)) is None:
        return None
    firsts = {one.id: _address(one.handles[0].attach_info) for one in device.deployables if one.handles}
    functions = sorted({address for address in firsts.values() if address})
    address = card
    if len(functions) > 1:
        address = f"{card}{imported.OF_ITS_VFS}"
    elif functions and _has_only_vfs(device, card):
        # While its VFs are gone, the card that is offered whole must not be taken for them.
        address = functions[0]
    return ImportedDevice(
        address=address,
        ids=_ids(device),
        card_address=card,
        deployable_keys={one.id: f"{imported.UNMATCHED_PREFIX}{one.id}" for one in device.deployables},
        handles=_handles(device, card),
    )


def _address(text: str | None) -> str | None:
    return pci_address(json_object(text) or {})


def _rows(device: OldDevice) -> list[OldHandle]:
    return [handle for deployable in device.deployables for handle in deployable.handles]


def _has_only_vfs(device: OldDevice, card: str) -> bool:
    return all(one.attach_type == "PCI" and _address(one.attach_info) != card for one in _rows(device))


def _ids(device: OldDevice) -> str:
    board = json_object(device.std_board_info) or {}
    given = (device.vendor, board.get("product_id") or board.get("device_id"))
    vendor, product = (_ID.fullmatch(str(one).lower()) for one in given)
    return f"{vendor[1]}:{product[1]}" if vendor and product else ""


def _handles(device: OldDevice, card: str) -> dict[int, ImportedHandle]:
    rows = _rows(device)
    keys = _keys(rows)
    on_card = {one.id for one in rows if one.attach_type == "PCI" and _address(one.attach_info) == card}
    # An Alveo is one unit with two functions.
    is_pair = [one.num_accelerators for one in device.deployables] == [1] and len({*keys.values()}) == 2
    return {
        row.id: ImportedHandle(
            key=keys[row.id],
            needs_agent=row.attach_type != "TEST_PCI",
            stateful=row.attach_type == "PCI" and (row.id in on_card or device.type == "FPGA"),
            companion=is_pair and row.id in on_card,
            unclean=_UNKNOWN if device.type in _DISKS else None,
        )
        for row in rows
        if row.id in keys
    }


def _keys(rows: Sequence[OldHandle]) -> dict[int, str]:
    keys = {row.id: key for row in rows if (key := _key(row))}
    held = [row for row in rows if row.is_held and row.id in keys]
    taken, seen = {keys[row.id] for row in held}, set()
    for row in held:
        if keys[row.id] in seen and (mark := _mark(row)):
            # An mdev is known by its UUID, so any number that is not held will do for it.
            address = _address(row.attach_info)
            others = (imported.unmatched_key(row.attach_type, address, f"{mark[1]}_{n}") for n in count())
            keys[row.id] = next(key for key in others if key not in taken)
        seen.add(keys[row.id])
        taken.add(keys[row.id])
    return keys


def _mark(row: OldHandle) -> re.Match[str] | None:
    mark = (json_object(row.attach_info) or {}).get("vgpu_mark")
    return _MARK.fullmatch(str(mark)) if row.attach_type == "MDEV" else None


def _key(row: OldHandle) -> str | None:
    address, mark = _address(row.attach_info), _mark(row)
    if address is None or (row.attach_type == "MDEV" and mark is None):
        return None
    return imported.unmatched_key(row.attach_type, address, mark[0] if mark else "")
