"""Stand-ins for ip, devlink and ethtool."""

import errno
import json
import os
from collections.abc import Sequence
from typing import Any

from cyborg.host.kernel import read
from cyborg.host.tools import Ran
from cyborg.sim.cards import Card
from cyborg.sim.files import put
from cyborg.sim.hardware.nic import ddp, infiniband
from cyborg.sim.hardware.nic.port import (
    NO_MAC,
    change_vf_settings,
    nic_of,
    set_link,
    settings_at,
    vf_settings,
)
from cyborg.sim.tree import Tree

_USAGE = Ran(255, stderr="The simulator does not know this command line.")


def ip(tree: Tree, arguments: Sequence[str]) -> Ran:
    match arguments:
        case ["-json", "link", "show", "dev", name] if card := _with_interface(tree, name):
            if nic_of(card).infiniband:
                return Ran(0, json.dumps([infiniband.link_entry(tree, card)]))
            vfs = [
                _vf_entry(index, settings_at(tree, card, vf))
                for index, vf in enumerate(tree.vf_addresses(card))
                # The kernel leaves out a VF that ice will not describe yet.
                if not (card.driver == "ice" and _is_still_in_reset(tree, vf))
            ]
            return Ran(0, json.dumps([{"ifname": name, "link_type": "ether", "vfinfo_list": vfs}]))
        case ["link", "set", "dev", name, "up"] if card := _with_interface(tree, name):
            set_link(tree, card, "no_carrier" if nic_of(card).link == "no_carrier" else "up")
            return Ran(0)
        case ["link", "set", "dev", name, "vf", index, *words] if card := _with_interface(tree, name):
            code = _set_vf(tree, card, int(index), dict(zip(words[::2], words[1::2], strict=True)))
            return Ran(2, stderr=f"RTNETLINK answers: {os.strerror(code)}\n") if code else Ran(0)
    return _USAGE


def _set_vf(tree: Tree, card: Card, index: int, changes: dict[str, str]) -> int:
    nic, vfs = nic_of(card), tree.vfs(card)
    if nic.infiniband and index < len(vfs):
        return infiniband.set_vf(tree, card, index, changes, nic.ignores)
    if index >= len(vfs) or not changes.keys() <= vf_settings(tree, vfs[index]).keys():
        return errno.EINVAL
    if nic.switchdev and not changes.keys() <= {"mac", "min_tx_rate", "max_tx_rate"}:
        return errno.EOPNOTSUPP
    if nic.refuses_zero_mac and changes.get("mac") == NO_MAC:
        return errno.EINVAL
    if _is_still_in_reset(tree, vfs[index].address):
        return errno.EAGAIN
    change_vf_settings(tree, vfs[index], {key: changes[key] for key in changes if key not in nic.ignores})
    return 0


def _is_still_in_reset(tree: Tree, vf: str) -> bool:
    """The first request after a reset finds the VF still in it."""
    private = tree.private(vf)
    resets = str((read(private / "writes") or "").split().count("reset"))
    if is_first := resets != (read(private / "resets_over") or "0"):
        put(private / "resets_over", resets)
    return is_first


def _vf_entry(index: int, settings: dict[str, Any]) -> dict[str, Any]:
    return {
        "vf": index,
        "link_type": "ether",
        "address": settings["mac"],
        "broadcast": "ff:ff:ff:ff:ff:ff",
        "vlan_list": [{key: int(settings[key]) for key in ("vlan", "qos") if int(settings[key])}],
        "rate": {"max_tx": int(settings["max_tx_rate"]), "min_tx": int(settings["min_tx_rate"])},
        "spoofchk": settings["spoofchk"] == "on",
        "link_state": settings["state"],
        "trust": settings["trust"] == "on",
    }


def devlink(tree: Tree, arguments: Sequence[str]) -> Ran:
    answer: dict[str, Any]
    match arguments:
        case ["-j", "health", "show"]:
            answer = {"health": {f"pci/{card.address}": [_reporter(card)] for card in _ports(tree)}}
        case ["-j", "dev", "eswitch", "show", handle] if (
            card := _port(tree, handle)
        ) and card.driver != "i40e":
            if nic_of(card).infiniband:
                return Ran(1, stderr="kernel answers: Operation not permitted\n")
            if nic_of(card).eswitch_is_busy:
                return Ran(1, stderr="kernel answers: Device or resource busy\n")
            answer = {"dev": {handle: {"mode": "switchdev" if nic_of(card).switchdev else "legacy"}}}
        case ["-j", "dev", "info", handle] if (card := _port(tree, handle)) and card.driver == "ice":
            name, _, version = (ddp.profiles(tree, card) or [ddp.DEFAULT_PACKAGE])[0].rpartition(" ")
            answer = {"info": {handle: {"versions": {"running": {"fw.app.name": name, "fw.app": version}}}}}
        case _:
            return Ran(1, stderr="kernel answers: Operation not supported\n")
    return Ran(0, json.dumps(answer))


def _reporter(card: Card) -> dict[str, Any]:
    failed = nic_of(card).failed_reporter
    return {"reporter": failed or "fw", "state": "error" if failed else "healthy", "error": int(bool(failed))}


def ethtool(tree: Tree, arguments: Sequence[str]) -> Ran:
    match arguments:
        case ["-f", name, file_name, "100"] if card := _with_interface(tree, name):
            try:
                ddp.flash(tree, card, file_name)
            except OSError as error:
                return Ran(1, stderr=f"Flashing failed: {error.strerror}\n")
            return Ran(0)
    return _USAGE


def _ports(tree: Tree) -> list[Card]:
    return [card for card in tree.physical_cards() if (tree.path(card.address) / "net").exists()]


def _port(tree: Tree, handle: str) -> Card | None:
    path = tree.path(address := handle.removeprefix("pci/"))
    return tree.card(address) if (path / "net").exists() and not (path / "physfn").is_symlink() else None


def _with_interface(tree: Tree, name: str) -> Card | None:
    return next((card for card in _ports(tree) if card.interface == name), None)
