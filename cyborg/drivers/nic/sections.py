"""Cyborg 17's [nic_devices], and the sections that it names."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Final

from oslo_config import cfg

from cyborg import conf as options
from cyborg.drivers.support.device_spec import parse_addresses
from cyborg.host.pci import Address
from cyborg.objects.errors import ConfigError, quoted

OPTIONS: Final = {
    "nic_devices": [
        cfg.ListOpt(
            "enabled_nic_types",
            default=[],
            help="Names of sections that describe NICs. Each may have physical_device_mappings and "
            "function_device_mappings, whose items are like name:eth0|eth1, and device_addresses.",
        )
    ]
}
_PHYSICAL, _FUNCTION, _ADDRESSES = "physical_device_mappings", "function_device_mappings", "device_addresses"


class Sections:
    """A port is known to the mappings by its interface's name or its PCI address."""

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self.addresses: set[Address] = set()
        self._networks: dict[str, str] = {}
        self._functions: dict[str, set[str]] = defaultdict(set)
        for section in filter(None, conf.nic_devices.enabled_nic_types):
            # A slip in its name would lose its device_addresses, and so delegate more.
            if section == "DEFAULT" or section not in conf.list_all_sections():
                raise ConfigError.about(
                    "[nic_devices] enabled_nic_types", f"there is no section {quoted(section)}."
                )
            own = [cfg.ListOpt(name, default=[]) for name in (_PHYSICAL, _FUNCTION, _ADDRESSES)]
            conf.register_opts(own, group=section)
            options.check(conf, [section])
            self.addresses |= parse_addresses(conf[section][_ADDRESSES], f"[{section}] {_ADDRESSES}")
            for function, port in _pairs(conf, section, _FUNCTION):
                self._functions[port].add(function)
            for network, port in _pairs(conf, section, _PHYSICAL):
                if self._networks.setdefault(port, network) != network:
                    raise ConfigError.about(
                        f"[{section}] {_PHYSICAL}",
                        f"{quoted(port)} is on {quoted(self._networks[port])} already.",
                    )

    def network(self, port_names: Collection[str]) -> str | None:
        return next((self._networks[name] for name in port_names if name in self._networks), None)

    def functions(self, port_names: Collection[str]) -> list[str]:
        return sorted({function for name in port_names for function in self._functions.get(name, ())})


def _pairs(conf: cfg.ConfigOpts, section: str, option: str) -> Iterator[tuple[str, str]]:
    for item in filter(None, conf[section][option]):
        label, _, listed = (part.strip() for part in item.partition(":"))
        ports = [port.strip() for port in listed.split("|")]
        if not (label and all(ports)):
            raise ConfigError.about(f"[{section}] {option}", f"{quoted(item)} is not like name:eth0|eth1.")
        for port in ports:
            try:
                # An interface's name has no colon.
                yield label, str(Address.as_typed(port)) if ":" in port else port
            except ValueError as error:
                raise ConfigError.about(f"[{section}] {option}", f"{error}.") from None
