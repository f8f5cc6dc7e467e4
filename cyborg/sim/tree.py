"""A simulated host's /sys, /proc and /dev, as real files in a directory."""

import os
import shutil
import struct
import uuid
import zlib
from functools import lru_cache
from pathlib import Path

from cyborg.host.kernel import link_name, names_in, read, read_count
from cyborg.sim import topology
from cyborg.sim.cards import Card
from cyborg.sim.files import link, put
from cyborg.sim.journal import Journal
from cyborg.sim.mdevs import Mdevs, add_cdev

VFIO = "vfio-pci"
_CONFIG_SIZE, _CLASS_OFFSET, _SERIAL_OFFSET, _SERIAL_HEADER = 4096, 10, 0x100, 0x00010003


class CardHooks:
    """How a card reacts to events. Each hook but `write` runs after the simulator's own work."""

    def plugged(self, tree: "Tree", card: Card) -> None:
        """Before any driver has it."""

    def attached(self, tree: "Tree", card: Card, driver: str) -> None: ...

    def detached(self, tree: "Tree", card: Card) -> None:
        """Also when it had no driver."""

    def was_reset(self, tree: "Tree", card: Card) -> None: ...

    def rebooted(self, tree: "Tree", card: Card) -> None:
        """Between `detached` and `attached`."""

    def write(self, tree: "Tree", card: Card, attribute: Path, content: bytes) -> bool:
        """To a file below the card, before the simulator's own work. True if that is all; or OSError."""
        return False

    def ioctl(self, tree: "Tree", card: Card, node: Path, request: int, argument: bytes) -> bool:
        """False if the node is not its own."""
        return False

    def registers(self, tree: "Tree", card: Card) -> bytes:
        """The start of its first BAR."""
        return b""


def hooks_of(card: Card) -> CardHooks:
    return card.inside if isinstance(card.inside, CardHooks) else CardHooks()


class Tree:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.bus = root / "sys/bus/pci"
        self.events = root / "sys/kernel/uevent_seqnum"
        self.journal = Journal(root)

    def create(self) -> None:
        for directory in (self.bus / "devices", self.root / "cards"):
            directory.mkdir(parents=True, exist_ok=True)
        put(self.bus / "drivers_probe", "")
        self.register_driver(VFIO)
        self.new_boot_id()

    def new_boot_id(self) -> None:
        put(self.root / "proc/sys/kernel/random/boot_id", f"{uuid.uuid4()}\n")

    def announce(self, address: str = "") -> None:
        """A device event. It has an address if only that function's driver or mdevs have changed."""
        self.events.parent.mkdir(parents=True, exist_ok=True)
        with self.events.open("a") as events:
            events.write(f"{address}\n")

    def path(self, address: str) -> Path:
        try:
            # Only a card that is not straight below the first root has this link.
            return self.root / os.readlink(f"{self.root}/cards/{address}/place")  # noqa: PTH115
        except FileNotFoundError:
            return self.root / topology.FIRST_ROOT / address

    def addresses(self) -> list[str]:
        """Of its cards, without the bridges above them."""
        return [one for one in names_in(self.bus / "devices") if not topology.is_bridge(one)]

    def address_of(self, attribute: Path) -> str:
        """The card that a file of sysfs belongs to."""
        below_root = attribute.resolve().relative_to((self.root / "sys/devices").resolve()).parts[1:]
        return next(one for one in below_root if not topology.is_bridge(one))

    def private(self, address: str) -> Path:
        """What only the simulator knows about a card."""
        return self.root / "cards" / address

    def cards(self) -> list[Card]:
        return [self.card(address) for address in self.addresses()]

    def physical_cards(self) -> list[Card]:
        """VFs are left out before they are read, since they are many, and come and go."""
        cards, vfs = [], set[str]()
        for address in names_in(self.bus / "devices"):
            if address in vfs or topology.is_bridge(address):
                continue
            if (path := self.path(address)).exists() and not (path / "physfn").is_symlink():
                cards.append(card := self.card(address))
                vfs.update(self.vf_addresses(card))
        return cards

    def card(self, address: str) -> Card:
        return _parsed_card(Path(f"{self.root}/cards/{address}/card.json").read_bytes())

    def describe(self, card: Card) -> None:
        put(self.private(card.address) / "card.json", card.to_json())

    def vfio_node(self, card: Card) -> Path:
        return self.root / "dev/vfio" / _group_number(card)

    def references(self, card: Card) -> Path:
        """While this file is locked, the card's host driver does not let go of it."""
        return self.private(card.address) / "references"

    def mdevs(self, card: Card) -> Mdevs:
        return Mdevs(self.root, self.path(card.address), card)

    def add(self, card: Card) -> None:
        path = self._place(card)
        vendor, product = card.ids.split(":")
        attributes = {
            "vendor": f"0x{vendor}",
            "device": f"0x{product}",
            "class": f"0x{card.pci_class}00",
            "numa_node": str(card.numa_node),
            "driver_override": "(null)",
            "modalias": f"pci:{_alias(card.ids)}sv00000000sd00000000bc00sc00i00",
            "power/control": "on",
            "power_state": "D0",
            "aer_dev_fatal": "TOTAL_ERR_FATAL 0",
            **(_sriov_attributes(card) if card.total_vfs else {}),
            **({"reset": "", "reset_method": "flr"} if card.can_reset else {}),
            **({"boot_vga": str(int(card.boot_vga))} if card.pci_class == "0300" or card.boot_vga else {}),
        }
        for name, text in attributes.items():
            put(path / name, f"{text}\n")
        (path / "config").write_bytes(config_space(card))
        self.describe(card)
        if card.parent:
            link(path / "physfn", self.path(card.parent))
        if card.vfio_variant and not card.total_vfs:
            self._load_variant(card.vfio_variant, card.ids)
        if card.iommu_group != "none":
            link(self._group(card) / "devices" / card.address, path)
            link(path / "iommu_group", self._group(card))
        hooks_of(card).plugged(self, card)
        if card.in_vfio_ids:
            self.set_vfio_ids(self.vfio_ids() | {card.ids})
        if card.driver:
            self.register_driver(card.driver)
        if driver := self.first_driver(card):
            self.attach(card, driver)
        link(self.bus / "devices" / card.address, path)
        self.announce()

    def vfs(self, card: Card) -> list[Card]:
        return [self.card(address) for address in self.vf_addresses(card)]

    def vf_addresses(self, card: Card) -> tuple[str, ...]:
        count = read_count(self.path(card.address) / "sriov_numvfs")
        return _vf_addresses(card.to_json(), count) if count else ()

    def set_vf_count(self, card: Card, count: int, *, was_interrupted: bool = False) -> None:
        if not card.total_vfs:
            return
        path = self.path(card.address)
        before = read_count(path / "sriov_numvfs")
        with self.journal.step("set_vf_count", card.address, str(count)):
            # Half-made VFs may have no description yet.
            old = map(card.vf, range(max(before, count))) if was_interrupted else self.vfs(card)
            for index, vf in enumerate(old):
                (path / f"virtfn{index}").unlink(missing_ok=True)
                self.remove(vf)
            for index in range(count):
                self.add(card.vf(index))
                link(path / f"virtfn{index}", self.path(card.vf(index).address))
            put(path / "sriov_numvfs", f"{count}\n")
        self.announce()

    def finish_abandoned_steps(self) -> None:
        for step, address, *details in self.journal.abandoned():
            card = self.card(address)
            match step, details:
                case "set_vf_count", [count]:
                    self.set_vf_count(card, int(count), was_interrupted=True)
                case "detach", _:
                    self.detach(card)
                case "attach", [driver]:
                    self.detach(card)
                    self.attach(card, driver)
                case "create_mdev", [mdev_type, mdev_uuid]:
                    self.mdevs(card).create(mdev_type, mdev_uuid)
                case "remove_mdev", [mdev_uuid]:
                    self.mdevs(card).remove(mdev_uuid)

    def vfio_ids(self) -> set[str]:
        """vfio-pci's dynamic ids, from its parameter and its new_id file."""
        return set((read(self.root / "vfio_ids") or "").split())

    def set_vfio_ids(self, ids: set[str]) -> None:
        put(self.root / "vfio_ids", " ".join(ids))

    def first_driver(self, card: Card) -> str | None:
        """Without an override. A host that is set up for passthrough registers vfio-pci first."""
        return VFIO if card.ids in self.vfio_ids() else card.driver

    def register_driver(self, driver: str) -> None:
        for name in ("bind", "unbind", *(("new_id", "remove_id") if driver == VFIO else ())):
            if not (attribute := self.bus / "drivers" / driver / name).exists():
                put(attribute, "")

    def set_power_control(self, card: Card, control: str) -> None:
        sleeps = control == "auto" and "vfio" in (self.driver(card) or "")
        put(self.path(card.address) / "power/control", f"{control}\n")
        put(self.path(card.address) / "power_state", "D3hot\n" if sleeps else "D0\n")

    def remove(self, card: Card) -> None:
        self.set_vf_count(card, 0)
        (self.bus / "devices" / card.address).unlink(missing_ok=True)
        self.detach(card)
        (self._group(card) / "devices" / card.address).unlink(missing_ok=True)
        for directory in (self.path(card.address), self.private(card.address)):
            shutil.rmtree(directory, ignore_errors=True)
        self.announce()

    def driver(self, card: Card) -> str | None:
        return link_name(self.path(card.address) / "driver")

    def attach(self, card: Card, driver: str) -> None:
        path = self.path(card.address)
        self.register_driver(driver)
        if "vfio" in driver:
            self.vfio_node(card).parent.mkdir(parents=True, exist_ok=True)
            self.vfio_node(card).touch()
            add_cdev(self.root, path)
        elif card.interface:
            put(path / "net" / card.interface / "flags", "0x1003\n" if card.used_by_host else "0x1002\n")
        elif card.disk:
            put(path / "block" / card.disk / "uevent", f"DEVNAME={card.disk}\n")
            put(self.root / "dev" / card.disk, "")
            if card.used_by_host:
                line = f"1 1 0:1 / /mnt/{card.disk} rw - ext4 /dev/{card.disk} rw"
                mounts = self.root / "proc/self/mountinfo"
                put(mounts, f"{read(mounts) or ''}\n{line}\n".lstrip())
        link(path / "driver", self.bus / "drivers" / driver)
        if "vfio" not in driver:
            self.mdevs(card).register()
        hooks_of(card).attached(self, card, driver)
        self.set_power_control(card, "auto" if "vfio" in driver else "on")
        self.announce(card.address)

    def detach(self, card: Card) -> None:
        path = self.path(card.address)
        (path / "driver").unlink(missing_ok=True)
        self.mdevs(card).unregister()
        for part in ("net", "block", "vfio-dev"):
            shutil.rmtree(path / part, ignore_errors=True)
        if card.disk:
            mounts = self.root / "proc/self/mountinfo"
            lines = (read(mounts) or "").splitlines()
            put(mounts, "".join(f"{line}\n" for line in lines if f"/dev/{card.disk}" not in line.split()))
        hooks_of(card).detached(self, card)
        self.announce(card.address)

    def _place(self, card: Card) -> Path:
        above = self.path(card.parent).parent if card.parent else topology.make_room_for(self.root, card)
        if (path := above / card.address) != self.path(card.address):
            self.private(card.address).mkdir(exist_ok=True)
            (self.private(card.address) / "place").unlink(missing_ok=True)
            (self.private(card.address) / "place").symlink_to(path.relative_to(self.root))
        return path

    def _load_variant(self, driver: str, ids: str) -> None:
        aliases = self.root / "lib/modules/modules.alias"
        put(aliases, f"{read(aliases) or ''}\nalias vfio_pci:{_alias(ids)}sv*sd*bc*sc*i* {driver}\n")
        self.register_driver(driver)

    def _group(self, card: Card) -> Path:
        return self.root / "sys/kernel/iommu_groups" / _group_number(card)


@lru_cache(maxsize=4096)
def _parsed_card(text: bytes) -> Card:
    """Each look at a host reads its cards many times."""
    return Card.from_json(text.decode())


@lru_cache(maxsize=256)
def _vf_addresses(description: str, count: int) -> tuple[str, ...]:
    card = Card.from_json(description)
    return tuple(card.vf(index).address for index in range(count))


def config_space(card: Card) -> bytes:
    config = bytearray(_CONFIG_SIZE)
    # A VF's ids are only in sysfs.
    struct.pack_into(
        "<HH", config, 0, *(0xFFFF if card.parent else int(part, 16) for part in card.ids.split(":"))
    )
    struct.pack_into("<H", config, _CLASS_OFFSET, int(card.pci_class, 16))
    if card.serial:
        struct.pack_into("<IQ", config, _SERIAL_OFFSET, _SERIAL_HEADER, int(card.serial, 16))
    return bytes(config)


def _alias(ids: str) -> str:
    return "v0000{}d0000{}".format(*ids.upper().split(":"))


def _sriov_attributes(card: Card) -> dict[str, str]:
    product = card.vf(0).ids.partition(":")[2].lstrip("0")
    return {"sriov_totalvfs": str(card.total_vfs), "sriov_numvfs": "0", "sriov_vf_device": product}


def _group_number(card: Card) -> str:
    return str(zlib.crc32((card.iommu_group or card.address).encode()))
