"""One PF of a NIC."""

import errno
import json
import uuid
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from cyborg.host.kernel import read
from cyborg.host.pci import Address
from cyborg.sim.cards import Card
from cyborg.sim.descriptions import Boolean
from cyborg.sim.files import link, put
from cyborg.sim.hardware.nic import ddp, infiniband
from cyborg.sim.kernel import os_error
from cyborg.sim.parts import Inside
from cyborg.sim.tree import Tree

Link = Literal["up", "down", "no_carrier"]
NO_MAC = "00:00:00:00:00:00"
_FIRST_VF_OFFSET = 16


@dataclass(frozen=True)
class Nic(Inside):
    key = "nic"

    # These four are what the operator sets up at every boot.
    link: Link = "up"
    vfs: Annotated[int, Field(ge=0, le=256)] = 0
    switchdev: Boolean = False
    bridge: str | None = None
    infiniband: Boolean = False
    refuses_zero_mac: Boolean = False
    # Settings that its driver accepts and does nothing about, by their names in `ip link set`.
    ignores: tuple[str, ...] = ()
    # The health reporter that is in error.
    failed_reporter: str | None = None
    # Its driver does not say which mode it is in, as while that changes.
    eswitch_is_busy: Boolean = False

    def plugged(self, tree: Tree, card: Card) -> None:
        (tree.private(card.address) / "booting").touch()
        # A second link keeps the file's inode number from being used again, as sysfs does.
        vendor = tree.path(card.address) / "vendor"
        (tree.root / "pluggings").mkdir(exist_ok=True)
        (tree.root / "pluggings" / uuid.uuid4().hex).hardlink_to(vendor)
        if not any((tree.bus / "devices").glob(f"{card.address[:-1]}?")):
            ddp.power_off(tree, card)

    def rebooted(self, tree: Tree, card: Card) -> None:
        (tree.private(card.address) / "booting").touch()
        ddp.power_off(tree, card)

    def attached(self, tree: Tree, card: Card, driver: str) -> None:
        if driver != card.driver or not card.interface:
            return
        ddp.start_driver(tree, card)
        directory, booting = tree.path(card.address) / "net", tree.private(card.address) / "booting"
        put(directory / card.interface / "phys_port_name", "p0\n")
        last_index = tree.root / "last-ifindex"
        put(last_index, index_text := f"{int(read(last_index) or 1) + 1}\n")
        for name in ("ifindex", "iflink"):
            put(directory / card.interface / name, index_text)
        put(directory / card.interface / "type", "32\n" if self.infiniband else "1\n")
        set_link(tree, card, self.link if booting.exists() else "down")
        if not booting.exists():
            return
        booting.unlink()
        if self.bridge:
            link(directory / card.interface / "master", tree.root / "sys/class/net" / self.bridge)
        count = min(self.vfs, card.total_vfs)
        for index in range(count if self.switchdev else 0):
            # These sort before the uplink.
            put(directory / f"_rep{index}" / "phys_port_name", f"pf0vf{index}\n")
            put(directory / f"_rep{index}" / "flags", "0x1002\n")
        tree.set_vf_count(card, count)

    def detached(self, tree: Tree, card: Card) -> None:
        tree.set_vf_count(card, 0)
        infiniband.forget(tree, card)

    def vf(self, card: Card, plain: Card, index: int) -> Card:
        """They leave room for the card's other ports, and for those ports' VFs."""
        port = Address.parse(card.address)
        offset = _FIRST_VF_OFFSET + port.function * card.total_vfs + index
        bus, rest = divmod((port.bus << 8 | port.slot << 3) + offset, 256)
        return replace(plain, address=str(Address(port.domain, bus, *divmod(rest, 8))))

    def write(self, tree: Tree, card: Card, attribute: Path, content: bytes) -> bool:
        if attribute.name == "sriov_numvfs" and int(content) and ddp.is_in_safe_mode(tree, card):
            raise os_error(errno.EOPNOTSUPP)
        return False


def nic_of(card: Card) -> Nic:
    return card.inside if isinstance(card.inside, Nic) else Nic()


def set_link(tree: Tree, card: Card, state: Link) -> None:
    directory = tree.path(card.address) / "net" / str(card.interface)
    put(directory / "flags", "0x1002\n" if state == "down" else "0x1003\n")
    if state == "down":
        (directory / "carrier").unlink(missing_ok=True)
    else:
        put(directory / "carrier", f"{int(state == 'up')}\n")


def vf_settings(tree: Tree, vf: Card) -> dict[str, Any]:
    return settings_at(tree, tree.card(str(vf.parent)), vf.address)


def settings_at(tree: Tree, port: Card, vf_address: str) -> dict[str, Any]:
    """By their names in `ip link set`. They last as long as the VF does, through any reset."""
    is_switchdev = nic_of(port).switchdev
    fresh = {
        "mac": NO_MAC,
        **dict.fromkeys(("vlan", "qos", "min_tx_rate", "max_tx_rate"), "0"),
        "spoofchk": "off" if is_switchdev else "on",
        "state": "disable" if is_switchdev else "auto",
        "trust": "off",
    }
    changed = read(tree.private(vf_address) / "settings")
    return {**fresh, **json.loads(changed)} if changed else fresh


def change_vf_settings(tree: Tree, vf: Card, changes: dict[str, str]) -> None:
    put(tree.private(vf.address) / "settings", json.dumps({**vf_settings(tree, vf), **changes}))
