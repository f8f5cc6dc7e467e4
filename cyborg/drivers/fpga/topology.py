"""The other PCI functions on a card, and those that merely share its root port."""

from dataclasses import dataclass
from functools import cache

from cyborg.host import pci
from cyborg.host.kernel import Kernel, link_name, names_in
from cyborg.host.pci import Address, Function


@dataclass(frozen=True, slots=True)
class Neighbours:
    # The card's other functions, and their VFs.
    on_the_card: list[Function]
    # The functions of other cards below the same root port.
    strangers: list[Function]
    # Those lists may be incomplete if the root port was not found, or if any function was unreadable.
    has_root_port: bool
    unreadable: list[Address]


def neighbours(kernel: Kernel, function: Function, *, has_switch: bool) -> Neighbours:
    @cache
    def bridges_above(domain: int, bus: int) -> tuple[Address, ...]:
        """The nearest first."""
        name = link_name(kernel.sys / "class/pci_bus" / f"{domain:04x}:{bus:02x}" / "device")
        try:
            bridge = Address.parse(name or "")
        except ValueError:
            return ()
        return (bridge, *bridges_above(bridge.domain, bridge.bus))

    def is_below(bridges: tuple[Address, ...], address: Address) -> bool:
        return address[:3] == own[:3] or any(one in bridges_above(*address[:2]) for one in bridges)

    own = function.address
    above = bridges_above(own.domain, own.bus)
    # A switch is two bridges: its downstream port, and above that its upstream port.
    switch, root_port = above[1:2] if has_switch else (), above[-1:]
    addresses = map(Address.parse, names_in(kernel.sys / "bus/pci/devices"))
    near = pci.scan(kernel, [one for one in addresses if one != own and is_below(root_port, one)])
    physical = [one for one in near.functions.values() if not (one.is_bridge or one.parent_address())]
    mine = [one for one in physical if is_below(switch, one.address)]
    vfs = pci.scan(kernel, [vf for one in mine for vf in one.vf_addresses().values()])
    return Neighbours(
        [*mine, *vfs.functions.values()],
        [one for one in physical if one not in mine],
        has_root_port=len(above) > (2 if has_switch else 0),
        unreadable=[*near.unreadable, *vfs.unreadable],
    )
