"""Loading the drivers that the operator enabled."""

from oslo_config import cfg
from stevedore import ExtensionManager

from cyborg.drivers.base import Driver
from cyborg.host.machine import Machine
from cyborg.objects.errors import ConfigError, shown

_NAMESPACE = "cyborg.accelerator.driver"


def load_drivers(conf: cfg.ConfigOpts, machine: Machine) -> list[Driver]:
    installed: ExtensionManager[Driver] = ExtensionManager(_NAMESPACE)
    drivers = []
    for name in dict.fromkeys(filter(None, conf.agent.enabled_drivers)):
        if name not in installed:
            known = ", ".join(sorted(installed.names()))
            raise ConfigError(
                f"[agent] enabled_drivers: there is no driver {shown(name)}. There are: {known}."
            )
        driver_class = installed[name].plugin
        if not (isinstance(driver_class, type) and issubclass(driver_class, Driver)):
            raise ConfigError(
                f"[agent] enabled_drivers: {name} was written for another implementation of Cyborg."
            )
        drivers.append(driver_class(conf, machine))
    return drivers
