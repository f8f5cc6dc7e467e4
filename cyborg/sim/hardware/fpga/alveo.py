"""An Alveo's two functions under XRT's drivers, and a stand-in for xrt-smi."""

import shutil
import struct
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Final

from cyborg.host.kernel import read
from cyborg.host.tools import Ran
from cyborg.objects.bitstreams import fit_name
from cyborg.sim import parts
from cyborg.sim.cards import Card
from cyborg.sim.files import put
from cyborg.sim.hardware.fpga.chip import Chip, Design, Seconds, Uuid
from cyborg.sim.tree import Tree

INTERFACE: Final = "51a7ed00-0000-4000-8000-0000000000b1"
_COMMON = {"ready": "0x1", "dev_offline": "0", "mig_calibration": "1"}
_OF_MANAGEMENT = {
    "mgmt_pf": "",
    "mfg": "0",
    "icap.m.0/data_retention": "0",
    "firewall.m.0/status": "0",
}
# The driver keeps it for as long as it is bound.
_LAST_TRIP = "firewall.m.0/detected_status"
_OF_USER = {"user_pf": "", "device_bad_state": "0"}
_INTERFACE_OFFSET, _UUID_OFFSET, _FIRST_SECTION_PLACE = 336, 416, 480


@dataclass(frozen=True)
class Alveo(parts.Inside):
    """Both functions have one: .0 with the driver xclmgmt, and .1 with xocl."""

    key = "alveo"
    interface: Uuid = INTERFACE
    load_seconds: Seconds = 0

    def plugged(self, tree: Tree, card: Card) -> None:
        Chip(tree, user_address(card.address)).run(None)
        _last_uuid(tree, card).unlink(missing_ok=True)

    def rebooted(self, tree: Tree, card: Card) -> None:
        self.plugged(tree, card)

    def attached(self, tree: Tree, card: Card, driver: str) -> None:
        if "vfio" in driver:
            return
        own = _OF_USER if driver == "xocl" else _OF_MANAGEMENT
        for name, text in {**_COMMON, **own, "interface_uuids": fit_name(self.interface)}.items():
            put(tree.path(card.address) / name, f"{text}\n")
        if own is _OF_MANAGEMENT and not (last_trip := tree.path(card.address) / _LAST_TRIP).exists():
            put(last_trip, "0\n")
        _show_image(tree, card)

    def detached(self, tree: Tree, card: Card) -> None:
        for name in (*_COMMON, *_OF_MANAGEMENT, *_OF_USER, "interface_uuids", "xclbinuuid"):
            (tree.path(card.address) / name).unlink(missing_ok=True)
        for part in tree.path(card.address).glob("*.m.0"):
            shutil.rmtree(part)

    def load(self, tree: Tree, card: Card, design: Design | None) -> None:
        """By the host, or by a guest through the mailbox."""
        Chip(tree, card.address).run(design)
        put(_last_uuid(tree, card), f"{uuid.UUID(design.function if design else '0' * 32)}\n")
        _show_image(tree, card)


def user_address(address: str) -> str:
    return f"{address.rpartition('.')[0]}.1"


def _show_image(tree: Tree, card: Card) -> None:
    if tree.driver(card) == "xocl":
        put(tree.path(card.address) / "xclbinuuid", read(_last_uuid(tree, card)) or "")


def _last_uuid(tree: Tree, card: Card) -> Path:
    """What XRT believes to be loaded. It cannot ask the chip."""
    return Chip(tree, user_address(card.address)).directory / "xclbinuuid"


def _xrt_smi(tree: Tree, arguments: Sequence[str]) -> Ran:
    image: bytes | None
    match arguments:
        case ["program", "-d", address, "--user", name]:
            image = Path(name).read_bytes()
        case ["reset", "-d", address, "--force"]:
            image = None
        case _:
            return Ran(1, stderr="ERROR: unrecognized arguments")
    pair = [one for one in tree.cards() if user_address(one.address) == address]
    if [tree.driver(one) for one in pair] != ["xclmgmt", "xocl"] or not isinstance(pair[1].inside, Alveo):
        return Ran(1, stderr=f"ERROR: No such device with index '{address}'")
    card, alveo, chip = pair[1], pair[1].inside, Chip(tree, address)
    if image is None:
        return _reset(tree, pair, alveo)
    if image[_INTERFACE_OFFSET:][:16].hex() not in (fit_name(alveo.interface), "0" * 32):
        return Ran(1, stderr="ERROR: Could not program device: Operation not supported")
    design = Design.of(image[struct.unpack_from("<Q", image, _FIRST_SECTION_PLACE)[0] :])
    succeeded = Ran(0, f"INFO: xrt-smi program succeeded on {address}")
    if image[_UUID_OFFSET:][:16].hex() == fit_name(read(_last_uuid(tree, card)) or ""):
        return succeeded
    chip.record("load")
    alveo.load(tree, card, None)
    chip.take(alveo.load_seconds)
    if design.broken:
        return Ran(1, stderr="ERROR: Could not program device: Input/output error")
    alveo.load(tree, card, design)
    return succeeded


def _reset(tree: Tree, pair: Sequence[Card], alveo: Alveo) -> Ran:
    """A secondary bus reset, which leaves the chip's configuration as it is."""
    address = pair[1].address
    if any(one.reset_fails for one in pair):
        return Ran(
            0, f"Reset failed on Device[{address}]", "ERROR: failed to reset device: Operation not supported"
        )
    Chip(tree, address).record("reset")
    _last_uuid(tree, pair[1]).unlink(missing_ok=True)
    for one in pair:
        (tree.private(one.address) / "memory").unlink(missing_ok=True)
        alveo.attached(tree, one, str(one.driver))
    return Ran(0, f"Successfully reset Device[{address}]")


parts.TOOLS["xrt-smi"] = _xrt_smi
