"""Loading the drivers that the operator enabled, and no others."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from importlib.metadata import entry_points

from oslo_config import cfg
from stevedore import NamedExtensionManager

from cyborg import conf as options
from cyborg.conf import files
from cyborg.drivers.base import Driver, FunctionDriver
from cyborg.drivers.framework import spelling
from cyborg.host.machine import Machine
from cyborg.objects.errors import ConfigError, quoted

_NAMESPACE = "cyborg.accelerator.driver"
_OPTION = "[agent] enabled_drivers"


def load_drivers(conf: cfg.ConfigOpts, machine: Machine) -> list[Driver]:
    classes = register_options(conf, conf.agent.enabled_drivers)
    options.check(conf, {section for one in classes for section in one.options()})
    drivers = [driver_class(conf, machine) for driver_class in classes]
    for name in files.index_of(conf).streams:
        raise ConfigError(
            f"{name} is a pipe. The privileged helper must read a delegation too, so use a file."
        )
    for entry, mistake in spelling.mistakes(conf, installed_options):
        raise ConfigError(f"{entry.name}: {mistake} ({entry.where})")
    return drivers


def register_options(conf: cfg.ConfigOpts, names: Iterable[str]) -> list[type[Driver]]:
    # One driver may have two names.
    classes = list(dict.fromkeys(map(_driver_class, filter(None, names))))
    for driver_class in classes:
        for section, own in driver_class.options().items():
            conf.register_opts(own, group=section)
    return classes


def installed_names() -> list[str]:
    return sorted(entry_points(group=_NAMESPACE).names)


def list_opts() -> list[tuple[str, Sequence[cfg.Opt]]]:
    sections: dict[str, dict[str, cfg.Opt]] = {}
    for driver_class in _loadable():
        for section, own in driver_class.options().items():
            sections.setdefault(section, {}).update({option.name: option for option in own})
    return [(section, list(own.values())) for section, own in sections.items()]


def installed_options() -> list[tuple[str, Sequence[cfg.Opt]]]:
    """Unlike list_opts, with the device_spec of each driver that has no options of its own."""
    generic = [
        (spec_section(one), [cfg.MultiStrOpt("device_spec")]) for one in _loadable() if not one.options()
    ]
    return [*list_opts(), *((section, own) for section, own in generic if section)]


def options_of(driver_class: type[Driver]) -> set[tuple[str, str]]:
    """By section and name."""
    own = {(section, option.dest) for section, some in driver_class.options().items() for option in some}
    generic = driver_class.name.removesuffix("_driver"), "device_spec"
    return own or ({generic} if issubclass(driver_class, FunctionDriver) else set())


def spec_section(driver_class: type[Driver]) -> str:
    return next((section for section, name in options_of(driver_class) if name == "device_spec"), "")


def _loadable() -> Iterator[type[Driver]]:
    """A plugin that was written for Cyborg 17 matters only once it is enabled."""
    for name in installed_names():
        with suppress(ConfigError):
            yield _driver_class(name)


def _driver_class(name: str) -> type[Driver]:
    def refuse(manager: object, entry_point: object, error: BaseException) -> None:
        raise ConfigError.about(_OPTION, f"{name} cannot be loaded: {error!r}.")

    found: NamedExtensionManager[Driver] = NamedExtensionManager(
        _NAMESPACE, [name], on_load_failure_callback=refuse, on_missing_entrypoints_callback=None
    )
    if name not in found:
        known = ", ".join(installed_names())
        raise ConfigError.about(_OPTION, f"there is no driver {quoted(name)}. There are: {known}.")
    driver_class = found[name].plugin
    if not (isinstance(driver_class, type) and issubclass(driver_class, Driver)):
        raise ConfigError.about(_OPTION, f"{name} was written for another implementation of Cyborg.")
    # Such a method would never be called, and the driver would take the devices that it was meant to refuse.
    if hasattr(driver_class, "claim"):
        raise ConfigError.about(
            _OPTION, f"{name} has a method 'claim', which must now be 'delegation_terms'."
        )
    return driver_class
