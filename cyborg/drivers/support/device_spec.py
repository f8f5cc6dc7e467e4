"""The operator's delegation lines. A mistake is an error, never a wider match."""

import json
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from oslo_config import cfg

from cyborg.common.strict_json import without_repeats
from cyborg.common.text import near_miss, plain_spaces
from cyborg.host.pci import Address, Function
from cyborg.objects import names, profiles
from cyborg.objects.errors import ConfigError, quoted

# Raises ValueError, whose text follows the key's name: "must be true or false".
Parser = Callable[[object], Any]

_NO_EXTRAS: Mapping[str, Parser] = {}
_SELECTORS = ("vendor_id", "product_id", "pci_class", "address", "devname")
_COMMON_KEYS = ("vendor_id", "product_id", "pci_class", "address", "resource_class", "traits")
_MAX_COUNT = 1024
_HEX_PREFIX = re.compile(r"\b0x(?=[0-9a-f])", re.IGNORECASE)
_ADDRESS_LIMITS = {"domain": 0xFFFFFFFF, "bus": 0xFF, "slot": 0x1F, "function": 7}
_HEX = re.compile(r"(0x)?[0-9a-f]{1,8}", re.ASCII | re.IGNORECASE)
_BOOLEANS = {"true": True, "yes": True, "false": False, "no": False}


@dataclass(frozen=True, slots=True)
class DeviceSpec:
    vendor_id: str | None = None
    product_id: str | None = None
    # Class and subclass, as 1200.
    pci_class: str | None = None
    # A pattern for each part of the padded address.
    address: tuple[re.Pattern[str], ...] | None = None
    devname: str | None = None
    managed: bool = True
    physical_network: str | None = None
    resource_class: str | None = None
    traits: tuple[str, ...] = ()
    allow_no_reset: bool = False
    keep_awake: bool = False
    num_vfs: int | None = None
    mdev_type: str | None = None
    max_instances: int | None = None
    # The values of the keys that a driver brought its own parsers for.
    extras: Mapping[str, Any] = field(default_factory=dict)

    def matches(self, function: Function) -> bool:
        parts = function.address.padded()
        return (
            self.vendor_id in (None, function.vendor_id)
            and self.product_id in (None, function.product_id)
            and self.pci_class in (None, f"{function.device_class:04x}")
            and all(pattern.match(part) for pattern, part in zip(self.address or (), parts, strict=False))
            and (self.devname is None or self.devname in function.interfaces())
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
                _parse_one(one, keys, selectors, extras)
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
        if key not in known:
            close = near_miss(key, known, likeness=0.6)
            hint = f"did you mean '{close}'" if close else f"the keys are {', '.join(known)}"
            raise ValueError(f"the key {quoted(key)} is unknown ({hint})")


def _parse_one(
    given: object, keys: Iterable[str], selectors: Collection[str], extras: Mapping[str, Parser]
) -> DeviceSpec:
    if not isinstance(given, dict):
        raise ValueError("each entry must be a JSON object")
    _check_keys(given, keys)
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
    return DeviceSpec(extras={key: values.pop(key) for key in extras if key in values}, **values)


def text(value: object) -> str:
    if not isinstance(value, str) or not 0 < len(value.strip()) <= profiles.MAX_TEXT:
        raise ValueError(f"must be a string of 1 to {profiles.MAX_TEXT} characters")
    return value.strip()


def _hex(digits: str, limit: int) -> int:
    if not _HEX.fullmatch(digits) or int(digits, 16) > limit:
        raise ValueError(f"has {quoted(digits)}, which is neither * nor a hex number up to {limit:x}")
    return int(digits, 16)


def _id(value: object) -> str | None:
    return None if text(value) == "*" else f"{_hex(text(value), 0xFFFF):04x}"


def _pci_class(value: object) -> str:
    if not (found := re.fullmatch("(?:0x)?([0-9a-f]{4})", text(value).lower())):
        raise ValueError("must be four hex digits, the class and the subclass, as 1200")
    return found[1]


def _address(value: object) -> tuple[re.Pattern[str], ...]:
    if isinstance(value, dict):
        return _address_from_patterns(value)
    place, _, function = text(value).partition(".")
    if len(leading := place.split(":")) > 3 or not (place + function).strip(": "):
        raise ValueError("must be like domain:bus:slot.function")
    parts = [part.strip() for part in (*[""] * (3 - len(leading)), *leading, function)]
    return tuple(
        re.compile("" if part in ("", "*") else f"0*{_hex(part, limit):x}$")
        for part, limit in zip(parts, _ADDRESS_LIMITS.values(), strict=True)
    )


def _address_from_patterns(given: Mapping[str, object]) -> tuple[re.Pattern[str], ...]:
    if not given:
        raise ValueError("is empty, so it would match every device")
    _check_keys(given, _ADDRESS_LIMITS)
    try:
        patterns = (_HEX_PREFIX.sub("", text(given.get(part, ".*"))) for part in _ADDRESS_LIMITS)
        return tuple(re.compile(pattern, re.IGNORECASE) for pattern in patterns)
    except re.error as error:
        raise ValueError(f"has a bad regular expression: {error}") from None


def boolean(value: object) -> bool:
    if (parsed := _BOOLEANS.get(str(value).strip().lower())) is None:
        raise ValueError("must be true or false")
    return parsed


def count(value: object, least: int) -> int:
    if not re.fullmatch("[0-9]{1,4}", digits := str(value).strip()) or not least <= int(digits) <= _MAX_COUNT:
        raise ValueError(f"must be a whole number from {least} to {_MAX_COUNT}")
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


def _resource_class(value: object) -> str:
    if not names.is_resource_class(name := text(value)):
        raise ValueError(f"must be {', '.join(names.STANDARD_CLASSES)}, or {names.CUSTOM_RULE}")
    if name in profiles.SIZED_CLASSES:
        raise ValueError(f"cannot be {name}, which counts gigabytes")
    return name


def _traits(value: object) -> tuple[str, ...]:
    given = value.split(",") if isinstance(value, str) else value
    if not isinstance(given, list):
        raise ValueError("must be an array, or a string with commas")
    traits = tuple(map(text, given))
    for trait in traits:
        if not names.is_publishable_trait(trait):
            raise ValueError(
                f"has {quoted(trait)}; a trait is a standard one other than {names.NOVA_TRAIT}, "
                f"or {names.CUSTOM_RULE}"
            )
    return traits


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
    "allow_no_reset": boolean,
    "keep_awake": boolean,
    "num_vfs": partial(count, least=0),
    "mdev_type": _mdev_type,
    "max_instances": partial(count, least=1),
}
