"""Looking at the hardware. One driver's failure costs only its own devices."""

import logging
from collections import Counter
from collections.abc import Sequence

from oslo_config import cfg

from cyborg.drivers import delegation, device_spec
from cyborg.drivers.base import Driver
from cyborg.drivers.loading import load_drivers
from cyborg.host import pci
from cyborg.host.errors import HostError
from cyborg.host.machine import Machine
from cyborg.objects.reports import DeviceReport, Hardware

LOG = logging.getLogger(__name__)


class Scanner:
    def __init__(self, conf: cfg.ConfigOpts, machine: Machine) -> None:
        self.drivers = {driver.name: driver for driver in load_drivers(conf, machine)}
        self._excluded = device_spec.parse_addresses(conf.pci.exclude_list, "[pci] exclude_list")
        self._kernel = machine.kernel

    def survey(self) -> tuple[pci.Bus, list[delegation.Verdict]]:
        """Needs no privilege."""
        bus = pci.scan(self._kernel)
        return bus, delegation.decide(self._kernel, bus, list(self.drivers.values()), self._excluded)

    def scan(self) -> Hardware:
        try:
            bus, verdicts = self.survey()
        except HostError as error:
            failed = dict.fromkeys(self.drivers, str(error))
            return Hardware(devices=[], unreadable={}, failed_drivers=failed, bystanders={})
        devices, failed = [], {}
        for driver in self.drivers.values():
            try:
                devices += _discover(driver, verdicts)
            except Exception as error:
                LOG.exception("%s could not look at its devices.", driver.name)
                failed[driver.name] = f"{driver.name} failed: {error}"
        _drop_duplicate_serials(devices)
        reported = {device.identity.address for device in devices}
        return Hardware(
            devices=devices,
            unreadable={str(address): reason for address, reason in bus.unreadable.items()},
            failed_drivers=failed,
            bystanders={
                str(one.address): one.ids
                for one in bus.functions.values()
                if str(one.address) not in reported
            },
        )


def _discover(driver: Driver, verdicts: Sequence[delegation.Verdict]) -> list[DeviceReport]:
    return driver.discover([one.delegation for one in verdicts if one.driver is driver and one.delegation])


def _drop_duplicate_serials(devices: Sequence[DeviceReport]) -> None:
    """Some cards all ship with one number, which then identifies nothing."""
    counts = Counter((device.identity.ids, device.identity.serial) for device in devices)
    for device in devices:
        if counts[device.identity.ids, device.identity.serial] > 1:
            device.identity.serial = None
