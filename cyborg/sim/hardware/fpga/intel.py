"""An Intel FPGA card under the DFL driver, or under Intel's older one."""

import errno
import shutil
import struct
import subprocess
import sys
import threading
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Final

from pydantic import Field

from cyborg.host.kernel import read
from cyborg.host.pci import Address
from cyborg.objects.bitstreams import fit_name
from cyborg.sim.cards import Card
from cyborg.sim.files import link, put
from cyborg.sim.hardware.fpga import upload
from cyborg.sim.hardware.fpga.chip import Chip, Design, Seconds, Uuid
from cyborg.sim.kernel import os_error
from cyborg.sim.parts import Inside
from cyborg.sim.tree import Tree

INTERFACE: Final = "51a7ed00-0000-4000-8000-0000000000a1"
FACTORY_FUNCTION: Final = "51a7ed00-0000-4000-8000-00000000fac7"
FLASH_HEADER: Final = 1024
_Address = Annotated[str, Field(pattern=r"^[0-9a-f]{4}:[0-9a-f]{2}:[01][0-9a-f]\.[0-7]$")]
_WITH_FLASH = ("8086:0b30", "8086:bcce", "8086:0b2b")
_OFS = ("8086:bcce", "8086:bccf")
# By whether the driver is the older one: the requests that release and assign a port, and their argument.
_PORT_REQUESTS = {
    False: (0x4004B681, 0x4004B682, struct.pack("<i", 0)),
    True: (0xB581, 0xB582, struct.pack("<III", 12, 0, 0)),
}


@dataclass(frozen=True)
class IntelFpga(Inside):
    key = "intel_fpga"
    interface: Uuid = INTERFACE
    # What it runs until it is programmed.
    function: Uuid = FACTORY_FUNCTION
    load_seconds: Seconds = 0
    flash_seconds: Seconds = 0
    reload_seconds: Seconds = 0
    # The reason that every flash write ends with, such as flash-wearout.
    flash_error: str = ""
    # False for the upstream driver, which lacks what rsu needs.
    can_reload: bool = True
    subsystem: str = "0000"
    # What its management engine says. Only the first port is simulated.
    ports_num: str = "1"
    # The other devices behind an N3000's own switch, and the place of a function that an image brings.
    nics: tuple[_Address, ...] = ()
    spare_address: _Address | None = None

    def plugged(self, tree: Tree, card: Card) -> None:
        put(tree.path(card.address) / "subsystem_device", f"0x{self.subsystem}\n")
        if card.parent is None:
            self._wire(tree, card)
            self._start(tree, card)

    def rebooted(self, tree: Tree, card: Card) -> None:
        self._start(tree, card)

    def vf(self, card: Card, plain: Card, index: int) -> Card:
        return replace(plain, driver=card.driver, inside=self)

    def attached(self, tree: Tree, card: Card, driver: str) -> None:
        if "vfio" in driver:
            return
        self._add_port(tree, card)
        if card.parent:
            return
        engine = engine_path(tree, card)
        nested = f"dfl-fme-region.{_number(card) + 1}/fpga_region/region{_number(card) + 2}/compat_id"
        _put_all(
            engine,
            {
                "dev": "245:0",
                "ports_num": self.ports_num,
                "errors/catfatal_errors": "0x0",
                "pr/interface_id" if _is_legacy(card) else nested: fit_name(self.interface_now(tree, card)),
            },
        )
        put(tree.root / "dev" / engine.name, "")
        if card.ids in _WITH_FLASH and not _is_legacy(card):
            directory = upload_path(tree, card)
            _put_all(
                directory, {"status": "idle", "remaining_size": "0", "error": "", "loading": "0", "data": ""}
            )
            link(tree.root / "sys/class/firmware" / directory.name, directory)
            if self.can_reload:
                put(reload_control(tree, card), "")

    def detached(self, tree: Tree, card: Card) -> None:
        (tree.root / "sys/class/firmware" / upload_path(tree, card).name).unlink(missing_ok=True)
        (tree.root / "dev" / engine_path(tree, card).name).unlink(missing_ok=True)
        shutil.rmtree(_region(tree, card).parent, ignore_errors=True)

    def write(self, tree: Tree, card: Card, attribute: Path, content: bytes) -> bool:
        if attribute.name == "sriov_numvfs" and int(content) and port_path(tree, card).exists():
            raise os_error(errno.EINVAL)
        directory = upload_path(tree, card)
        if attribute.parent.resolve() != directory.resolve():
            return False
        status = read(directory / "status")
        if status not in ("idle", "receiving"):
            raise os_error(errno.EBUSY)
        match attribute.name, content[:2].strip():
            case "loading", b"1" | b"-1" as word:
                put(directory / "status", "receiving\n" if word == b"1" else "idle\n")
                put(directory / "data", "")
            case "data", _ if status == "receiving":
                (directory / "data").write_bytes(content)
            case "loading", b"0" if status == "receiving":
                self._start_flash(tree, card, directory)
            case _:
                raise os_error(errno.EINVAL)
        return True

    def ioctl(self, tree: Tree, card: Card, node: Path, request: int, argument: bytes) -> bool:
        release, assign, port_zero = _PORT_REQUESTS[_is_legacy(card)]
        if node.name != engine_path(tree, card).name or request not in (release, assign):
            return False
        if argument != port_zero:
            raise os_error(errno.ENODEV)
        if port_path(tree, card).exists() != (request == release):
            raise os_error(errno.EBUSY)
        if request == release:
            shutil.rmtree(port_path(tree, card))
        else:
            self._add_port(tree, card)
        return True

    def interface_now(self, tree: Tree, card: Card) -> str:
        return self._flashed(tree, card).interface or self.interface

    def load(self, tree: Tree, card: Card, design: Design) -> None:
        """Partial reconfiguration, by the host or by a guest that has the whole card."""
        Chip(tree, card.address).run(design)
        if port_path(tree, card).exists():
            self._add_port(tree, card)

    def _flashed(self, tree: Tree, card: Card) -> Design:
        """What the card last started from."""
        text = read(Chip(tree, card.address).directory / "started")
        return Design.of(text.encode()) if text else Design(self.function)

    def _start(self, tree: Tree, card: Card) -> None:
        chip = Chip(tree, card.address)
        design = Design.of((read(chip.flash) or "").encode())
        # With nothing good in its user page, a card falls back on its factory image.
        design = Design(self.function) if design.broken else design
        put(chip.directory / "started", design.payload(0).decode())
        chip.run(design)
        if self.spare_address is None:
            return
        if (tree.bus / "devices" / self.spare_address).exists():
            tree.remove(tree.card(self.spare_address))
        if design.brings:
            tree.add(
                Card(self.spare_address, design.brings, numa_node=card.numa_node, brought_by=card.address)
            )

    def _wire(self, tree: Tree, card: Card) -> None:
        """Each bus names the bridge above it. A switch takes the two bus numbers below its devices'."""
        addresses = [Address.parse(one) for one in (card.address, *self.nics, self.spare_address) if one]
        buses, domain = sorted({one.bus for one in addresses}), addresses[0].domain
        bridges = {buses[0]: Address(domain, 0, *divmod(buses[0], 8))}
        if len(buses) > 1:
            outer, inner = buses[0] - 2, buses[0] - 1
            bridges = {outer: bridges[buses[0]], inner: Address(domain, outer, 0, 0)}
            bridges |= {bus: Address(domain, inner, 8 + index, 0) for index, bus in enumerate(buses)}
        for bus, bridge in bridges.items():
            if bus > 0:
                link(tree.root / f"sys/class/pci_bus/{domain:04x}:{bus:02x}/device", tree.path(str(bridge)))

    def _add_port(self, tree: Tree, card: Card) -> None:
        port, design = port_path(tree, card), Chip(tree, card.parent or card.address).design()
        put(port / "dev", "244:0\n")
        if card.ids in _OFS:
            # Its accelerators are behind VFs, and the port says nothing of them.
            return
        put(port / "power_state", "0x0\n")
        if design and not design.broken:
            put(port / "afu_id", f"{fit_name(design.function)}\n")
        else:
            # The port stays disabled after a reconfiguration that failed, and its id cannot be read.
            (port / "afu_id").unlink(missing_ok=True)

    def _start_flash(self, tree: Tree, card: Card, directory: Path) -> None:
        image, chip = (directory / "data").read_bytes(), Chip(tree, card.address)
        design = Design.of(image[FLASH_HEADER:])
        reason = self.flash_error or ("firmware-invalid" if design.broken else "")
        chip.record("flash")
        (directory / ".staged").write_bytes(design.payload(0))
        (directory / "error").unlink(missing_ok=True)
        _put_all(directory, {"remaining_size": str(len(image)), "status": "preparing"})
        facts = (
            directory,
            chip.directory,
            len(image),
            self.flash_seconds,
            reason and f"programming:{reason}",
        )
        worker = subprocess.Popen(
            [sys.executable, "-I", "-S", upload.__file__, *map(str, facts)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        threading.Thread(target=worker.wait, name="simulated flash", daemon=True).start()


def engine_path(tree: Tree, card: Card) -> Path:
    return _region(tree, card) / f"{'intel-fpga' if _is_legacy(card) else 'dfl'}-fme.{_number(card)}"


def port_path(tree: Tree, card: Card) -> Path:
    return _region(tree, card) / f"{'intel-fpga' if _is_legacy(card) else 'dfl'}-port.{_number(card)}"


def upload_path(tree: Tree, card: Card) -> Path:
    return engine_path(tree, card) / f"bmc-sec-update.0.auto/firmware/secure-update{_number(card)}"


def reload_control(tree: Tree, card: Card) -> Path:
    return upload_path(tree, card).parents[1] / "control/image_load"


def _region(tree: Tree, card: Card) -> Path:
    name = "fpga/intel-fpga-dev." if _is_legacy(card) else "fpga_region/region"
    return tree.path(card.address) / f"{name}{_number(card)}"


def _is_legacy(card: Card) -> bool:
    return card.driver == "intel-fpga-pci"


def _number(card: Card) -> int:
    return int("".join(Address.parse(card.address).padded()), 16) * 3


def _put_all(directory: Path, attributes: dict[str, str]) -> None:
    for name, text in attributes.items():
        put(directory / name, f"{text}\n")
