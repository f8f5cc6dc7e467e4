"""A simulated host's /sys, /proc and /dev, as real files in a directory."""

import json
import os
import shutil
import struct
import uuid
import zlib
from dataclasses import asdict
from pathlib import Path

from cyborg.host.kernel import link_name, names_in, read
from cyborg.sim.cards import Card

VFIO = "vfio-pci"
_CONFIG_SIZE, _SERIAL_OFFSET, _SERIAL_HEADER = 4096, 0x100, 0x00010003


def put(path: Path, text: str) -> None:
    """Readers in other threads see the old text or the new."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4()}")
    draft.write_text(text)
    draft.replace(path)


def _link(link: Path, target: Path) -> None:
    link.parent.mkdir(parents=True, exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(os.path.relpath(target, link.parent))


class Tree:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.bus = root / "sys/bus/pci"
        self.events = root / "sys/kernel/uevent_seqnum"

    def create(self) -> None:
        for directory in (self.bus / "devices", self.root / "cards"):
            directory.mkdir(parents=True, exist_ok=True)
        put(self.bus / "drivers_probe", "")
        put(self.bus / "drivers" / VFIO / "unbind", "")
        self.new_boot_id()

    def new_boot_id(self) -> None:
        put(self.root / "proc/sys/kernel/random/boot_id", f"{uuid.uuid4()}\n")

    def announce(self) -> None:
        put(self.events, f"{uuid.uuid4().int}\n")

    def path(self, address: str) -> Path:
        return self.root / "sys/devices/pci0000:00" / address

    def private(self, address: str) -> Path:
        """What only the simulator knows about a card."""
        return self.root / "cards" / address

    def cards(self) -> list[Card]:
        return [self.card(address) for address in names_in(self.bus / "devices")]

    def card(self, address: str) -> Card:
        return Card(**json.loads((self.private(address) / "card.json").read_text()))

    def describe(self, card: Card) -> None:
        put(self.private(card.address) / "card.json", json.dumps(asdict(card)))

    def vfio_node(self, card: Card) -> Path:
        return self.root / "dev/vfio" / _group_number(card)

    def add(self, card: Card) -> None:
        path = self.path(card.address)
        vendor, product = card.ids.split(":")
        attributes = {
            "vendor": f"0x{vendor}",
            "device": f"0x{product}",
            "class": f"0x{card.pci_class}00",
            "numa_node": str(card.numa_node),
            "driver_override": "(null)",
            **({"reset": "", "reset_method": "flr"} if card.can_reset else {}),
            **({"boot_vga": str(int(card.boot_vga))} if card.pci_class == "0300" or card.boot_vga else {}),
        }
        for name, text in attributes.items():
            put(path / name, f"{text}\n")
        config = bytearray(_CONFIG_SIZE)
        struct.pack_into("<HH", config, 0, int(vendor, 16), int(product, 16))
        if card.serial:
            struct.pack_into("<IQ", config, _SERIAL_OFFSET, _SERIAL_HEADER, int(card.serial, 16))
        (path / "config").write_bytes(config)
        self.describe(card)
        if card.iommu_group != "none":
            _link(self._group(card) / "devices" / card.address, path)
            _link(path / "iommu_group", self._group(card))
        if card.driver:
            self.attach(card, card.driver)
        _link(self.bus / "devices" / card.address, path)
        self.announce()

    def remove(self, card: Card) -> None:
        (self.bus / "devices" / card.address).unlink()
        self.detach(card)
        (self._group(card) / "devices" / card.address).unlink(missing_ok=True)
        shutil.rmtree(self.path(card.address))
        shutil.rmtree(self.private(card.address))
        self.announce()

    def driver(self, card: Card) -> str | None:
        return link_name(self.path(card.address) / "driver")

    def attach(self, card: Card, driver: str) -> None:
        path = self.path(card.address)
        put(self.bus / "drivers" / driver / "unbind", "")
        if "vfio" in driver:
            self.vfio_node(card).parent.mkdir(parents=True, exist_ok=True)
            self.vfio_node(card).touch()
        elif card.interface:
            put(path / "net" / card.interface / "flags", "0x1003\n" if card.used_by_host else "0x1002\n")
        elif card.disk:
            put(path / "block" / card.disk / "uevent", f"DEVNAME={card.disk}\n")
            put(self.root / "dev" / card.disk, "")
            if card.used_by_host:
                line = f"1 1 0:1 / /mnt/{card.disk} rw - ext4 /dev/{card.disk} rw"
                mounts = self.root / "proc/self/mountinfo"
                put(
                    mounts,
                    f"{read(mounts) or ''}\n{line}\n".lstrip(),
                )
        _link(path / "driver", self.bus / "drivers" / driver)
        self.announce()

    def detach(self, card: Card) -> None:
        path = self.path(card.address)
        (path / "driver").unlink(missing_ok=True)
        for part in ("net", "block"):
            shutil.rmtree(path / part, ignore_errors=True)
        if card.disk:
            mounts = self.root / "proc/self/mountinfo"
            lines = (read(mounts) or "").splitlines()
            put(mounts, "".join(f"{line}\n" for line in lines if f"/dev/{card.disk}" not in line.split()))
        self.announce()

    def _group(self, card: Card) -> Path:
        return self.root / "sys/kernel/iommu_groups" / _group_number(card)


def _group_number(card: Card) -> str:
    return str(zlib.crc32((card.iommu_group or card.address).encode()))
