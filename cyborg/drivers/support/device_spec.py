"""The operator's delegation lines. A mistake is an error, never a wider match."""

import json
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import os_resource_classes
import os_traits
from oslo_config import cfg

from cyborg.common.strict_json import without_repeats
from cyborg.common.text import near_miss, plain_spaces
from cyborg.drivers.support import devnames
from cyborg.drivers.support.address_pattern import PARTS, AddressPattern, hex_number
from cyborg.host.kernel import Kernel
from cyborg.host.pci import Address, Function, function_at
from cyborg.objects import names, profiles
from cyborg.objects.errors import ConfigError, quoted
from cyborg.objects.nova_owned import Owner

# Raises ValueError, whose text follows the key's name: "must be true or false".
Parser = Callable[[object], Any]

_NO_EXTRAS: Mapping[str, Parser] = {}
_SELECTORS = ("vendor_id", "product_id", "pci_class", "address", "devname")
_COMMON_KEYS = (
    "vendor_id",
    "product_id",
    "pci_class",
    "address",
    "resource_class",
    "traits",
    "pool",
    "owner",
)
# Nova reads null or an empty value as if the key were left out.
_MAY_BE_EMPTY = ("address", "devname", "managed", "physical_network", "resource_class", "traits")
_NOVAS_OWN_KEYS = ("trusted", "remote_managed", "live_migratable", "one_time_use")
_NOT_FOR_NOVA = {
    **dict.fromkeys(("resource_class", "traits"), "give it in nova.conf"),
    **dict.fromkeys(("num_vfs", "mdev_type"), "Nova can reserve only a whole card until it is clean"),
    "physical_network": "Nova keeps such devices out of Placement, and so cannot reserve them",
    "pool": "each card has a provider of Nova's",
}
_MAX_COUNT = 1024
_BOOLEANS = {
    **dict.fromkeys(("true", "t", "yes", "y", "on", "1"), True),
    **dict.fromkeys(("false", "f", "no", "n", "off", "0"), False),
}


@dataclass(frozen=True, slots=True)
class DeviceSpec:
    vendor_id: str | None = None
    product_id: str | None = None
    # Class and subclass, as 1200.
    pci_class: str | None = None
    address: AddressPattern | None = None
    devname: str | None = None
    managed: bool = True
    physical_network: str | None = None
    resource_class: str | None = None
    traits: tuple[str, ...] = ()
    pool: str | None = None
    owner: Owner = Owner.CYBORG
    allow_no_reset: bool = False
    allow_physical_function: bool = False
    keep_awake: bool = False
    num_vfs: int | None = None
    mdev_type: str | None = None
    max_instances: int | None = None
    # The values of the keys that a driver brought its own parsers for.
    extras: Mapping[str, Any] = field(default_factory=dict)
    # For messages: the option that it stands in, and the entry as JSON.
    option: str = field(default="", compare=False)
    source: str = field(default="", compare=False)

    @property
    def is_novas(self) -> bool:
        return self.owner is Owner.NOVA

    @property
    def singles_out(self) -> bool:
        """Whether it names a model or a place, rather than all of a vendor or a class."""
        return bool(self.product_id or self.devname or (self.address and not self.address.is_any))

    @property
    def is_one_place(self) -> bool:
        """As in Nova, a PF's full address or its interface also stands for its VFs."""
        return bool(self.devname or (self.address and self.address.single))

    def matches(self, kernel: Kernel, function: Function) -> bool:
        return (
            self._fits_ids(function)
            and (self.address is None or self.address.matches(function.address))
            and (self.devname is None or devnames.is_named(kernel, function, self.devname))
        )

    def matches_through(self, kernel: Kernel, vf: Function, parent: Address) -> bool:
        if not self._fits_ids(vf):
            return False
        if self.devname:
            return devnames.is_named(kernel, function_at(kernel, parent), self.devname)
        return bool(self.address and self.address.single == parent)

    def _fits_ids(self, function: Function) -> bool:
        return (
            self.vendor_id in (None, function.vendor_id)
            and self.product_id in (None, function.product_id)
            and self.pci_class in (None, f"{function.device_class:04x}")
        )


def parse(
    lines: Iterable[str],
    option: str,
    own_keys: Iterable[str],
    extras: Mapping[str, Parser] = _NO_EXTRAS,
    *,
    named_by: str | None = None,
) -> list[DeviceSpec]:
    """A driver takes the common keys, `own_keys` of DeviceSpec's fields, and `extras`.

    A device that is no PCI function is `named_by` one of the extras, and has none of the common keys.
    """
    keys = (*(() if named_by else _COMMON_KEYS), *own_keys, *extras)
    selectors = (named_by,) if named_by else _SELECTORS
    specs = []
    for line in filter(str.strip, lines):
        try:
            given = json.loads(plain_spaces(line), object_pairs_hook=_with_trimmed_keys)
            specs += [
                _parse_one(one, option, keys, selectors, extras)
                for one in (given if isinstance(given, list) else [given])
            ]
        except json.JSONDecodeError as error:
            raise ConfigError.about(
                option, f"{quoted(line)} is not JSON: {error.msg} at column {error.colno}.", line
            ) from None
        except (ValueError, RecursionError) as error:
            raise ConfigError.about(option, f"in {quoted(line)}, {error}.", line) from None
    return specs


def refuse_empty(lines: Sequence[str], specs: Sequence[DeviceSpec], option: str) -> None:
    """For a driver that takes all its models when it has no device_spec."""
    if lines and not specs:
        raise ConfigError.about(
            option,
            "it is empty, which could mean no device or every one. Name the devices, or remove "
            "the line to delegate all that the driver takes by default.",
        )


def parse_addresses(given: Iterable[str], option: str) -> frozenset[Address]:
    try:
        return frozenset(Address.as_typed(one) for one in given if one)
    except ValueError as error:
        raise ConfigError.about(option, f"{error}.") from None


def excluded_addresses(conf: cfg.ConfigOpts) -> frozenset[Address]:
    return parse_addresses(conf.pci.exclude_list, "[pci] exclude_list")


def _with_trimmed_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    return without_repeats((key.strip(), value) for key, value in pairs)


def _check_keys(given: Iterable[str], known: Iterable[str]) -> None:
    for key in given:
        if key in _NOVAS_OWN_KEYS and key not in known:
            instead = 'give it in nova.conf, and "owner": "nova" here' if key == "one_time_use" else None
            raise ValueError(
                f"the key {quoted(key)} is Nova's alone: {instead or 'Cyborg does not do what it asks'}"
            )
        if key not in known:
            close = near_miss(key, known, likeness=0.6)
            hint = f"did you mean '{close}'" if close else f"the keys are {', '.join(known)}"
            raise ValueError(f"the key {quoted(key)} is unknown ({hint})")


def _parse_one(
    given: object, option: str, keys: Iterable[str], selectors: Collection[str], extras: Mapping[str, Parser]
) -> DeviceSpec:
    if not isinstance(given, dict):
        raise ValueError("each entry must be a JSON object")
    _check_keys(given, keys)
    source = json.dumps(given)
    given = {key: value for key, value in given.items() if not (key in _MAY_BE_EMPTY and _is_empty(value))}
    # The glob for any address, with every part left out.
    if isinstance(address := given.get("address"), str) and not address.strip(":. "):
        del given["address"]
    if given.keys().isdisjoint(selectors):
        raise ValueError(f"an entry needs one of {', '.join(selectors)}, or it would match every device")
    if {"address", "devname"} <= given.keys():
        raise ValueError("'address' and 'devname' cannot be used together")
    values = {}
    for key, value in given.items():
        try:
            values[key] = (extras.get(key) or _PARSERS[key])(value)
        except ValueError as error:
            raise ValueError(f"'{key}' {error}") from None
    if values.get("owner") is Owner.NOVA and (
        key := next((one for one in _NOT_FOR_NOVA if values.get(one)), None)
    ):
        raise ValueError(f"'{key}' cannot be used when Nova is the owner: {_NOT_FOR_NOVA[key]}")
    own = {key: values.pop(key) for key in extras if key in values}
    return DeviceSpec(extras=own, option=option, source=source, **values)


def _is_empty(value: object) -> bool:
    return (value.strip() if isinstance(value, str) else value) in (None, "", {})


def text(value: object) -> str:
    if not isinstance(value, str) or not 0 < len(value.strip()) <= profiles.MAX_TEXT:
        raise ValueError(f"must be a string of 1 to {profiles.MAX_TEXT} characters")
    return value.strip()


def _id(value: object) -> str | None:
    return None if text(value) == "*" else f"{hex_number(text(value), 0xFFFF):04x}"


def _pci_class(value: object) -> str:
    if not (found := re.fullmatch("(?:0x)?([0-9a-f]{4})", text(value).lower())):
        raise ValueError("must be four hex digits, the class and the subclass, as 1200")
    return found[1]


def _address(value: object) -> AddressPattern:
    if not isinstance(value, dict):
        return AddressPattern.from_glob(text(value))
    _check_keys(value, PARTS)
    return AddressPattern.from_expressions({part: text(one) for part, one in value.items() if one != ""})


def boolean(value: object) -> bool:
    if (parsed := _BOOLEANS.get(str(value).strip().lower())) is None:
        raise ValueError("must be true or false")
    return parsed


def count(value: object, least: int, most: int = _MAX_COUNT, what: str = "a whole number") -> int:
    if not re.fullmatch("[0-9]{1,9}", digits := str(value).strip()) or not least <= int(digits) <= most:
        raise ValueError(f"must be {what} from {least} to {most}")
    return int(digits)


def one_of(*choices: str) -> Parser:
    def parse_choice(value: object) -> str:
        if (choice := str(value).strip().lower()) not in choices:
            raise ValueError(f"must be one of {', '.join(choices)}")
        return choice

    return parse_choice


def uuid(value: object) -> str:
    if (parsed := names.as_uuid(text(value))) is None:
        raise ValueError("must be a UUID")
    return parsed


def _mdev_type(value: object) -> str:
    if not re.fullmatch("[A-Za-z0-9][A-Za-z0-9_.-]{0,99}", name := text(value)):
        raise ValueError("must be the name of a directory in mdev_supported_types, such as nvidia-230")
    return name


def _pool(value: object) -> str:
    if not re.fullmatch("[A-Za-z0-9][A-Za-z0-9_.-]{0,63}", name := text(value)):
        raise ValueError("must be a name of at most 64 letters, digits, '_', '.' and '-', such as gpus")
    return name


def _custom_name(given: str) -> str:
    """As Nova makes one of any text. Placement has one rule for classes and traits."""
    name = given.upper()
    if not names.is_custom(name):
        name = os_traits.normalize_name(name.removeprefix(os_traits.CUSTOM_NAMESPACE))
    if not names.is_custom(name):
        raise ValueError(f"has {quoted(given)}, which does not make {names.CUSTOM_RULE}")
    return name


def _resource_class(value: object) -> str:
    name = text(value).upper()
    if name not in os_resource_classes.STANDARDS:
        name = _custom_name(name)
    if not names.is_resource_class(name):
        usable = ", ".join(names.STANDARD_CLASSES)
        raise ValueError(f"cannot be {name}: of the standard classes, a device profile takes only {usable}")
    if name in profiles.SIZED_CLASSES:
        raise ValueError(f"cannot be {name}, which counts gigabytes")
    if profiles.is_size_class(name):
        raise ValueError(f"cannot be {name}, which counts the slices of elastic GPUs")
    return name


def _traits(value: object) -> tuple[str, ...]:
    given = value.split(",") if isinstance(value, str) else value
    if not isinstance(given, list):
        raise ValueError("must be an array, or a string with commas")
    traits = [text(one) for one in given if not _is_empty(one)]
    if names.NOVA_TRAIT in traits:
        raise ValueError(f"cannot have {names.NOVA_TRAIT}, which marks Nova's own providers")
    return tuple(dict.fromkeys(one if names.is_trait(one) else _custom_name(one) for one in traits))


_PARSERS: Mapping[str, Parser] = {
    "vendor_id": _id,
    "product_id": _id,
    "pci_class": _pci_class,
    "address": _address,
    "devname": text,
    "managed": boolean,
    "physical_network": text,
    "resource_class": _resource_class,
    "traits": _traits,
    "pool": _pool,
    "owner": lambda value: Owner(one_of(*Owner)(value)),
    "allow_no_reset": boolean,
    "allow_physical_function": boolean,
    "keep_awake": boolean,
    "num_vfs": partial(count, least=0),
    "mdev_type": _mdev_type,
    "max_instances": partial(count, least=1),
}
