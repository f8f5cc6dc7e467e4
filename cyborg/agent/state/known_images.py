"""Which cards are known to run no tenant's image. Without a record here, a card's image is unknown.

Any design can state any id, so what a card says of itself can only count against it.
"""

import threading
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from oslo_config import cfg

from cyborg.agent.state.holders import Holders
from cyborg.agent.state.loaded_images import LoadedImages, conceal_image
from cyborg.drivers.base import FunctionDriver
from cyborg.drivers.support.records import Records
from cyborg.host import pci
from cyborg.host.errors import HostError
from cyborg.host.kernel import Kernel
from cyborg.objects.reports import DeviceReport, HandleReport
from cyborg.objects.tasks import UNKNOWN_IMAGE


@dataclass(frozen=True, slots=True)
class KnownImageRecord:
    """It stands from a loading, or an operator's word, until the card is handed out whole or goes away."""

    key: str
    address: str
    boot_id: str
    # As `pci.Plugging.stored` gives it.
    plugging: str
    # What the hardware called the image.
    running: str | None


class KnownImages:
    def __init__(
        self, conf: cfg.ConfigOpts, kernel: Kernel, holders: Holders, loaded_images: LoadedImages
    ) -> None:
        self._records = Records(conf, "known-images", KnownImageRecord)
        self._kernel = kernel
        self._holders = holders
        self._loaded_images = loaded_images
        # A scan must not bring back a record that a task has just removed.
        self._lock = threading.Lock()
        # By the address of each card whose image was unknown at the last look: its other functions.
        self._neighbours: dict[str, Sequence[str]] = {}

    def is_unknown(self, driver: FunctionDriver, device: DeviceReport) -> bool:
        if device.type == "FPGA" and not driver.image_terms(device).allows_unknown:
            return not self._is_known(device)
        # Here only a private image from us counts, and a card gets one only if a default can overwrite it.
        return bool(device.image and device.image.default_bitstream) and not self._was_looked_at(device)

    def vouch(self, device: DeviceReport, running: str | None) -> None:
        with self._lock:
            self._records.put(device.identity.key, self._new_record(device, running))
            self._neighbours.pop(device.identity.address, None)

    def hand_over(self, device: DeviceReport) -> None:
        """Whoever has more than a VF can load an image."""
        if device.type == "FPGA" and any(one.parent is None for one in self._holders.on(device.identity)):
            with self._lock:
                self._records.remove(device.identity.key)

    def add_to_report(self, driver: FunctionDriver, device: DeviceReport) -> None:
        address, records = device.identity.address, self._holders.on(device.identity)
        is_as_handed_over = any(one.holder for one in records) and self._was_looked_at(device)
        if is_as_handed_over or not self.is_unknown(driver, device):
            self._neighbours.pop(address, None)
            return
        terms, loaded = driver.image_terms(device), self._loaded_images.get(device)
        self._neighbours[address] = terms.neighbours
        conceal_image(device)
        if records:
            # The last reclaim will settle it.
            recorded = {one.handle_key for one in records}
            for handle in (one for one in _offered(device) if one.key not in recorded):
                handle.withheld = _waits_for(address, records[0].function or address)
            return
        if loaded and not loaded.finished:
            # So will the programming.
            return
        can_overwrite = terms.has_default or bool(device.image and loaded and loaded.bitstream)
        if can_overwrite and (device.problem or device.fault):
            # It is off offer, and the overwrite starts by itself once it is mended.
            return
        in_use = can_overwrite and self._neighbour_in_use(terms.neighbours)
        for handle in _offered(device):
            if in_use:
                handle.withheld = _waits_for(address, in_use)
            else:
                handle.unclean, handle.clean_unasked = unknown_image(device), can_overwrite

    def withhold_if_neighbour(self, device: DeviceReport) -> None:
        for address, neighbours in self._neighbours.copy().items():
            if device.identity.address in neighbours:
                device.fault = device.fault or f"{address}, on its card, has an unknown image"
                conceal_image(device)

    def cards_around(self, functions: Collection[str]) -> set[str]:
        """Those with an unknown image that one of these functions is part of."""
        unknown = self._neighbours.copy()
        return {address for address, neighbours in unknown.items() if set(neighbours) & set(functions)}

    def all(self) -> list[KnownImageRecord]:
        try:
            return self._records.all()
        except HostError:
            # The look at that one card fails on its damaged record, and says so.
            return []

    def forget_absent(
        self, before: Sequence[KnownImageRecord], seen: Sequence[DeviceReport], unreadable: Collection[str]
    ) -> None:
        """`before` is from the start of the scan, since a card leaves the bus while we reload it."""
        keys = {one.identity.key for one in seen}
        addresses = {*unreadable, *(one.identity.address for one in seen)}
        with self._lock:
            for address in self._neighbours.copy().keys() - addresses:
                self._neighbours.pop(address, None)
            for record in before:
                is_absent = record.key not in keys and record.address not in unreadable
                if is_absent and self._records.get(record.key) == record:
                    self._records.remove(record.key)

    def _is_known(self, device: DeviceReport) -> bool:
        with self._lock:
            now = self._new_record(device, device.image.running if device.image else None)
            if (record := self._records.get(now.key) or self._under_its_new_key(now)) is None:
                return False
            is_same_image = not (record.running and now.running) or record.running == now.running
            if record.boot_id == now.boot_id:
                return is_same_image and record.plugging == now.plugging
            if device.image and device.image.volatile:
                self._records.put(record.key, now)
            elif is_same_image:
                self._records.put(record.key, self._new_record(device, record.running))
            else:
                return False
            return True

    def _under_its_new_key(self, now: KnownImageRecord) -> KnownImageRecord | None:
        """A card's key changes in its slot once its serial number turns out to be another card's too."""
        for record in self.all():
            if (record.address, record.boot_id, record.plugging) == (now.address, now.boot_id, now.plugging):
                self._records.remove(record.key)
                self._records.put(now.key, moved := replace(record, key=now.key))
                return moved
        return None

    def _was_looked_at(self, device: DeviceReport) -> bool:
        loaded = self._loaded_images.get(device)
        return loaded is not None and (loaded.image is not None or loaded.running is not None)

    def _neighbour_in_use(self, neighbours: Collection[str]) -> str | None:
        near = (
            record.function or record.address
            for record in self._holders.records
            if {record.address, record.function, record.parent}.intersection(neighbours)
        )
        return next(near, None)

    def _new_record(self, device: DeviceReport, running: str | None) -> KnownImageRecord:
        where = device.identity
        plugging = pci.plugging(self._kernel, pci.function_named(self._kernel, where.address))
        return KnownImageRecord(
            where.key, where.address, plugging.boot_id, plugging.stored(with_ids=False), running
        )


def _offered(device: DeviceReport) -> list[HandleReport]:
    handles = (one for part in device.deployables for one in part.handles)
    return [one for one in handles if not (one.withheld or one.companion)]


def _waits_for(address: str, in_use: str) -> str:
    return f"{address} has an unknown image, to be overwritten once {in_use} is free"


def unknown_image(device: DeviceReport) -> str:
    ways = "Program it, give it a default_bitstream and clean it, or clean" if device.image else "Clean"
    return (
        f"{device.identity.address} {UNKNOWN_IMAGE}, which may be a tenant's. "
        f"{ways} it to vouch for what it runs."
    )
