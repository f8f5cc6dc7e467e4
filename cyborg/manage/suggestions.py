"""Which of the installed drivers would take a device, and the lines that delegate it."""

import json
from collections.abc import Mapping

from oslo_config import cfg

from cyborg import conf as options
from cyborg.drivers.base import Driver, FunctionDriver
from cyborg.drivers.framework import loading
from cyborg.drivers.machines import direct_machine
from cyborg.drivers.storage.volumes import VolumeDriver
from cyborg.host.errors import HostError
from cyborg.host.kernel import Kernel
from cyborg.host.pci import Function
from cyborg.objects.errors import ConfigError

# Processing accelerators, 3D controllers, co-processors, displays, encryption and network controllers.
_LIKELY_CLASSES = (0x1200, 0x0302, 0x0B40, 0x0300, 0x0380, 0x1080, 0x0200)


class Installed:
    """Every installed driver, as if all PCI devices were delegated to it. They are only asked questions."""

    def __init__(self, kernel: Kernel) -> None:
        drivers = list(filter(None, (_made(name, kernel) for name in loading.installed_names())))
        # Those with a section of their own know more of a device than the others do.
        self._of_functions = sorted(
            (driver for driver in drivers if isinstance(driver, FunctionDriver)),
            key=lambda driver: (driver.is_generic, not driver.options()),
        )
        self.of_volumes = list(
            {driver.name: driver for driver in drivers if isinstance(driver, VolumeDriver)}.values()
        )

    def driver_for(self, function: Function) -> FunctionDriver | None:
        for driver in self._of_functions:
            try:
                terms = driver.delegation_terms(function)
            except HostError:
                continue
            if terms and not (terms.refusal or terms.stays_on_host):
                return driver
        return None


def likeliness(function: Function) -> int:
    return (*_LIKELY_CLASSES, function.device_class).index(function.device_class)


def lines(conf: cfg.ConfigOpts, what: str, driver: Driver, spec: Mapping[str, str]) -> str:
    drivers = ", ".join(dict.fromkeys((*conf.agent.enabled_drivers, driver.name)))
    return (
        f"To delegate {what}, put this in cyborg.conf:\n\n[agent]\nenabled_drivers = {drivers}\n"
        f"[{loading.spec_section(type(driver))}]\ndevice_spec = {json.dumps(spec)}"
    )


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
