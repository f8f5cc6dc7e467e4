"""What each programmable device was given to run. Hardware can say little of that itself."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from oslo_config import cfg

from cyborg.drivers.base import Programs
from cyborg.drivers.records import Records
from cyborg.objects.bitstreams import Bitstream
from cyborg.objects.reports import DeviceReport


@dataclass(frozen=True, slots=True)
class Loaded:
    boot_id: str
    # The fields of a Bitstream; None for what the device came with.
    image: dict[str, Any] | None = None
    # What the hardware called it.
    running: str | None = None
    # A tenant's own image is in the device, or a part of one may be.
    private: bool = False
    finished: bool = True
    error: str | None = None

    @property
    def bitstream(self) -> Bitstream | None:
        return Bitstream(**self.image) if self.image else None


def key_of(device: DeviceReport) -> str:
    return f"{device.identity.ids} {device.identity.serial or device.identity.address}"


class LoadedImages:
    def __init__(self, conf: cfg.ConfigOpts, boot_id: Callable[[], str]) -> None:
        self._records = Records(conf, "loaded", Loaded)
        self._boot_id = boot_id

    def get(self, device: DeviceReport) -> Loaded | None:
        return self._records.get(key_of(device))

    def put(self, device: DeviceReport, bitstream: Bitstream | None, **facts: Any) -> None:
        image = bitstream.plain() if bitstream else None
        self._records.put(key_of(device), Loaded(self._boot_id(), image, **facts))

    def put_back(self, device: DeviceReport, loaded: Loaded | None) -> None:
        if loaded:
            self._records.put(key_of(device), loaded)
        else:
            self._records.remove(key_of(device))

    def has_rebooted(self, loaded: Loaded) -> bool:
        return loaded.boot_id != self._boot_id()

    def still_runs(self, device: DeviceReport, loaded: Loaded) -> bool:
        image = device.image
        if image is None or not loaded.finished or (image.volatile and self.has_rebooted(loaded)):
            return False
        return None in (image.running, loaded.running) or image.running == loaded.running

    def add_to_report(self, driver: Programs, device: DeviceReport) -> None:
        loaded = self.get(device)
        if loaded and (bitstream := loaded.bitstream) and self.still_runs(device, loaded):
            for deployable in device.deployables:
                deployable.bitstream_id = bitstream.uuid
                deployable.traits = [*deployable.traits, *driver.traits_of(bitstream)]
