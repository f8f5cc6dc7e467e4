"""Bringing the last scan up to date after a task or a device event, without scanning the whole host."""

import threading
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

from cyborg.agent.discovery.scanner import Look, Scanner
from cyborg.agent.state.known_images import KnownImages
from cyborg.agent.state.overlap import function_of
from cyborg.host import pci
from cyborg.host.errors import HostError
from cyborg.host.kernel import Kernel
from cyborg.objects.base import Message
from cyborg.objects.reports import DeviceReport, Hardware


class Change(NamedTuple):
    """Where something may have changed: a device or a PCI function, and which of its handles if known."""

    address: str
    keys: frozenset[str] = frozenset()


class _NeedsScan(Exception):
    """The change may reach devices that were not looked at."""


class _LastScan:
    def __init__(self, hardware: Hardware) -> None:
        self.hardware = hardware
        self.devices = {device.identity.address: device for device in hardware.devices}
        self.left_out = {*hardware.bystanders, *hardware.unreadable}

    @cached_property
    def handles(self) -> dict[str, Change]:
        """By the PCI function that each is."""
        return {
            function: Change(address, frozenset([handle.key]))
            for address, device in self.devices.items()
            for deployable in device.deployables
            for handle in deployable.handles
            if (function := function_of(handle))
        }


class Rechecks:
    """Only `note` may be called while a scan or another method runs."""

    def __init__(
        self, kernel: Kernel, scanner: Scanner, known_images: KnownImages, on_note: Callable[[], None]
    ) -> None:
        self._kernel = kernel
        self._scanner = scanner
        self._known_images = known_images
        self._on_note = on_note
        self._lock = threading.Lock()
        self._noted: set[Change] = set()
        self._last: _LastScan | None = None

    def note(self, change: Change) -> None:
        with self._lock:
            self._noted.add(change)
        self._on_note()

    def take_noted(self) -> set[Change]:
        with self._lock:
            noted, self._noted = self._noted, set()
        return noted

    def updated(self, hardware: Hardware, changes: Iterable[Change]) -> Hardware | None:
        """The same object if nothing has changed, and None if only a scan can tell what has."""
        if self._last is None or self._last.hardware is not hardware:
            self._last = _LastScan(hardware)
        try:
            changed = dict(self._changed_devices(self._last, changes))
        except (_NeedsScan, HostError, OSError):
            return None
        if not changed:
            return hardware
        devices = [changed.get(one.identity.address, one) for one in hardware.devices]
        return Hardware(**_fields_but(hardware, "devices"), devices=devices)

    def _changed_devices(
        self, last: _LastScan, changes: Iterable[Change]
    ) -> Iterator[tuple[str, DeviceReport]]:
        looks: dict[str, Look] = {}
        for address, keys in (one for change in changes for one in self._reach_of(last, change)):
            if earlier := looks.get(address):
                keys = keys and earlier.keys and keys | earlier.keys
            looks[address] = Look(last.devices[address].driver, address, keys)
        for address, now in self._scanner.look_again(looks.values()).items():
            before, look = last.devices[address], looks[address]
            if now is None or _all_but_supply(now) != _all_but_supply(before):
                raise _NeedsScan
            if self._scanner.vfs_of(look) is not None:
                if any(now.handle(key) != before.handle(key) for key in look.keys):
                    raise _NeedsScan
            elif now != before:
                # The other functions of its card depend on its image.
                if now.image or now.type == "FPGA":
                    raise _NeedsScan
                yield address, now

    def _reach_of(self, last: _LastScan, change: Change) -> list[Change]:
        """The devices whose reports it may have altered."""
        if change.address not in last.devices:
            change = last.handles.get(change.address, change)
        device = last.devices.get(change.address)
        is_on_a_fabric = device and (device.linked_sets is not None or device.is_fabric_switch)
        if is_on_a_fabric or change.address in last.left_out:
            raise _NeedsScan
        functions = {function_of(device.handle(key)) for key in change.keys} if device else set()
        near = {change.address}
        for address in {one or change.address for one in functions} or {change.address}:
            near |= {address, *self._neighbours(address, shares_mdevs=bool(device and device.type == "MDEV"))}
        near |= self._known_images.cards_around(near)
        reach = [change if one == change.address else Change(one) for one in near if one in last.devices]
        if not reach:
            raise _NeedsScan
        return reach

    def _neighbours(self, address: str, *, shares_mdevs: bool) -> Iterator[str]:
        """Its IOMMU group, its PF and its VFs. The mdevs of a card's VFs all come from one pool."""
        if (function := pci.function_if_any(self._kernel, address)) is None:
            return iter(())
        card = pci.physical_function(self._kernel, function)
        vfs = (card if shares_mdevs else function).vf_addresses().values()
        return map(str, (card.address, *function.group_members(), *vfs))


def _all_but_supply(device: DeviceReport) -> object:
    """Nothing else on the host depends on which handles a device has, or on how much of it is taken."""
    deployables = [_fields_but(one, "handles", "pool") for one in device.deployables]
    return _fields_but(device, "deployables"), deployables


def _fields_but(message: Message, *left_out: str) -> dict[str, Any]:
    return {name: getattr(message, name) for name in message.fields if name not in left_out}
