"""Which of the installed drivers would take each device. They are only asked questions."""

from collections.abc import Sequence

from oslo_config import cfg

from cyborg import conf as options
from cyborg.drivers.base import Driver, FunctionDriver
from cyborg.drivers.framework import loading
from cyborg.drivers.framework.delegation import BusSurvey, Owner, Rules
from cyborg.drivers.machines import direct_machine
from cyborg.drivers.pci.driver import PciDriver
from cyborg.drivers.storage.volumes import VolumeDriver
from cyborg.drivers.vendor import VendorDriver
from cyborg.host import pci_names
from cyborg.host.kernel import Kernel
from cyborg.host.pci import Function
from cyborg.host.usage import host_use
from cyborg.objects.errors import ConfigError


class _FirstFits(Rules):
    def preferred(self, owners: Sequence[Owner]) -> list[Owner]:
        return super().preferred(owners)[:1]


class Installed:
    def __init__(self, conf: cfg.ConfigOpts, kernel: Kernel) -> None:
        self.kernel = kernel
        made = filter(None, (_made(name, kernel) for name in loading.installed_names()))
        # One driver may have two names.
        drivers = {driver.name: driver for driver in made}.values()
        # As if every function were delegated to every driver.
        self.survey = BusSurvey(_FirstFits(conf, kernel, drivers))
        self.of_volumes = [driver for driver in drivers if isinstance(driver, VolumeDriver)]
        self._by_ids = {ids: one for one in drivers if isinstance(one, VendorDriver) for ids in one.models}

    def driver_for(self, function: Function) -> FunctionDriver | None:
        """None for what the host uses, and for what only an unsafe workaround would hand out."""
        if (owner := self.survey.owner_of(function.address)) is None or host_use(self.kernel, function):
            return None
        if isinstance(owner.driver, PciDriver) and owner.driver.why_unsafe(
            self.survey.examine(function, owner)
        ):
            return None
        return owner.driver

    def name_of(self, function: Function) -> str:
        """A driver's table may know a model that the system's pci.ids lacks."""
        name, card = pci_names.name_of(function), self.survey.bus.functions.get(function.physical_address())
        if function.ids in name and card and (driver := self._by_ids.get(card.ids)):
            return driver.product_name(function) or name
        return name


def _made(name: str, kernel: Kernel) -> Driver | None:
    """None for one that cannot be loaded, or needs more than a device's ids to take it."""
    conf = cfg.ConfigOpts()
    options.register(conf)
    try:
        (driver_class,) = loading.register_options(conf, [name])
        if issubclass(driver_class, FunctionDriver):
            conf.set_override("device_spec", ['{"vendor_id": "*"}'], loading.spec_section(driver_class))
        return driver_class(conf, direct_machine(conf, kernel))
    except (ConfigError, cfg.Error):
        return None
