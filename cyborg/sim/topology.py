"""Where a simulated card is in /sys/devices: below its NUMA node's PCIe root, and below its switches."""

import json
from pathlib import Path
from typing import Final

from cyborg.host.kernel import read
from cyborg.host.pci import Address
from cyborg.sim.cards import Card
from cyborg.sim.files import link, put

FIRST_ROOT: Final = "sys/devices/pci0000:00"
# Bridges have a domain of their own, where no card or VF is ever in their way.
BRIDGE_DOMAIN: Final = 0xFFFF
_BRIDGE_PREFIX = f"{BRIDGE_DOMAIN:x}:"
MAX_SWITCHES: Final = 127
MAX_PORTS: Final = 256
_ROOT_PORT, _SWITCH_PORT = ("0x8086", "0x352a"), ("0x1000", "0xc030")


def is_bridge(address: str) -> bool:
    return address.startswith(_BRIDGE_PREFIX)


def switches_above(card: Card) -> list[str]:
    """From the root down, each by a name that is unique on its host."""
    names = card.pcie_switch.split("/") if card.pcie_switch else []
    return ["/".join([str(card.numa_node), *names[: depth + 1]]) for depth in range(len(names))]


def make_room_for(root: Path, card: Card) -> Path:
    """The directory that the card's own goes in. Bridges stay when their cards leave."""
    domain, half = divmod(max(card.numa_node, 0), 2)
    above = root / f"sys/devices/pci{domain:04x}:{half * 0x80:02x}"
    if not (switches := switches_above(card)):
        return above
    # For each switch, what is below each of its downstream ports.
    ports: dict[str, list[str]] = json.loads(read(root / "switches.json") or "{}")
    for switch, below in zip(switches, [*switches[1:], card.address.rpartition(".")[0]], strict=True):
        if below not in ports.setdefault(switch, []):
            ports[switch].append(below)
        number = list(ports).index(switch)
        if switch == switches[0]:
            above = _bridge(root, above / _address(0, number), _ROOT_PORT, card.numa_node)
        for bus, port in ((2 * number + 1, 0), (2 * number + 2, ports[switch].index(below))):
            above = _bridge(root, above / _address(bus, port), _SWITCH_PORT, card.numa_node)
    put(root / "switches.json", json.dumps(ports))
    return above


def _address(bus: int, port: int) -> str:
    return str(Address(BRIDGE_DOMAIN, bus, *divmod(port, 8)))


def _bridge(root: Path, path: Path, ids: tuple[str, str], numa_node: int) -> Path:
    if not (listed := root / "sys/bus/pci/devices" / path.name).exists():
        attributes = {"vendor": ids[0], "device": ids[1], "class": "0x060400", "numa_node": numa_node}
        for name, value in attributes.items():
            put(path / name, f"{value}\n")
        link(listed, path)
    return path
