"""What a device profile may say, and which requests it turns into."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Final

from cyborg.objects import names
from cyborg.objects.errors import Invalid, InvalidProfileName, quoted

Group = Mapping[str, str]

MAX_GROUPS: Final = 32
MAX_KEYS_PER_GROUP: Final = 64
MAX_REQUESTS: Final = 256
MAX_TEXT: Final = 255
MAX_AMOUNT: Final = 2**31 - 1
MEMORY_CLASS: Final = "CUSTOM_ACCELERATOR_MEMORY_GB"
STORAGE_CLASS: Final = "CUSTOM_ACCELERATOR_STORAGE_GB"
# One request takes the whole amount of these; other classes get a request per unit.
SIZED_CLASSES: Final = frozenset({MEMORY_CLASS, STORAGE_CLASS})
BITSTREAM_KEY: Final = "accel:bitstream_id"
# A profile that was taken over may have both, and then the first counts.
_IMAGE_KEYS = (BITSTREAM_KEY, "accel:function_id")
# Existing profiles with this trait count on two requests per FPGA, one for each PCI function.
_TWO_FUNCTION_TRAIT = "trait:CUSTOM_FPGA_XILINX"
_NAME = re.compile(r"[A-Za-z0-9_-]+")
_AMOUNT = re.compile(r" *[0-9]{1,10} *")


@dataclass(frozen=True, slots=True)
class Demand:
    """`count` requests of one group, each for `amount` of a class."""

    group_index: int
    resource_class: str
    amount: int
    count: int


def demands(groups: Sequence[Group]) -> Iterator[Demand]:
    for index, group in enumerate(groups):
        for resource_class, amount in resources(group).items():
            if resource_class in SIZED_CLASSES:
                yield Demand(index, resource_class, amount, 1)
            elif resource_class == "FPGA" and group.get(_TWO_FUNCTION_TRAIT) == "required":
                yield Demand(index, resource_class, 1, 2 * amount)
            else:
                yield Demand(index, resource_class, 1, amount)


def check_usable(groups: Sequence[Group]) -> None:
    """A profile that was taken over has been held only to Cyborg 17's looser rules."""
    try:
        count = sum(max(demand.count, 0) for demand in demands(groups))
        is_usable = (
            groups and count <= MAX_REQUESTS and all(0 < one.amount <= MAX_AMOUNT for one in demands(groups))
        )
    except ValueError:
        is_usable = False
    if not is_usable:
        raise Invalid(
            f"The profile must have groups, with whole amounts that make at most {MAX_REQUESTS} requests. "
            "Make it anew."
        )


def resources(group: Group) -> dict[str, int]:
    return {name: int(amount) for name, amount in _with_prefix(group, "resources:")}


def traits(group: Group, demand: str) -> set[str]:
    """The traits that the group marks as `demand`: "required" or "forbidden"."""
    return {name for name, value in _with_prefix(group, "trait:") if value == demand}


def settings(group: Group) -> dict[str, str]:
    return dict(_with_prefix(group, "accel:"))


def image(group: Group) -> tuple[str, str] | None:
    """The key and value by which the group asks for an image."""
    return next(((key, group[key].strip()) for key in _IMAGE_KEYS if key in group), None)


def _with_prefix(group: Group, prefix: str) -> Iterator[tuple[str, str]]:
    return ((key.removeprefix(prefix), value) for key, value in group.items() if key.startswith(prefix))


def parse_name(name: object) -> str:
    if not isinstance(name, str):
        raise Invalid("A device profile needs a 'name', as a string.")
    if not 0 < len(name) <= MAX_TEXT:
        raise InvalidProfileName(f"A device profile's name must have 1 to {MAX_TEXT} characters.")
    if not _NAME.fullmatch(name):
        raise Invalid(f"The profile name {quoted(name)} may use only ASCII letters, digits, '-' and '_'.")
    if names.as_uuid(name):
        raise Invalid(f"The profile name {quoted(name)} would be taken for a UUID.")
    return name


def parse_groups(groups: object, *, standard_traits: bool) -> list[dict[str, str]]:
    """Check a profile's groups by the rules of Nova and Placement, and return them as stored."""
    if not isinstance(groups, list) or not groups:
        raise Invalid("A device profile needs 'groups', as a non-empty array.")
    if len(groups) > MAX_GROUPS:
        raise Invalid(f"A device profile may have at most {MAX_GROUPS} groups, not {len(groups)}.")
    parsed = []
    for index, group in enumerate(groups):
        try:
            parsed.append(_parse_group(group, standard_traits))
        except Invalid as error:
            raise Invalid(f"Group {index}: {error.message}") from None
    if (count := sum(demand.count for demand in demands(parsed))) > MAX_REQUESTS:
        raise Invalid(f"A device profile may ask for at most {MAX_REQUESTS} requests, not {count}.")
    return parsed


def _parse_group(group: object, standard_traits: bool) -> dict[str, str]:
    if not isinstance(group, dict) or not group:
        raise Invalid("it must be an object with at least one key.")
    if len(group) > MAX_KEYS_PER_GROUP:
        raise Invalid(f"it may have at most {MAX_KEYS_PER_GROUP} keys.")
    parsed: dict[str, str] = {}
    for given_key, given_value in group.items():
        if isinstance(given_value, bool) or not isinstance(given_value, str | int | float):
            raise Invalid(f"the value of {quoted(given_key)} must be a string or a number.")
        value = str(given_value)
        if isinstance(given_value, float) and given_key.startswith("resources:"):
            # Some JSON writers have only floating-point numbers.
            value = value.removesuffix(".0")
        key = _parse_entry(given_key, value, standard_traits)
        if not key.startswith("accel:"):
            value = value.strip(" ")
        if key in parsed:
            raise Invalid(f"{quoted(key)} is given twice.")
        parsed[key] = value
    if all(key in parsed for key in _IMAGE_KEYS):
        raise Invalid("give either 'accel:bitstream_id' or 'accel:function_id', not both.")
    return parsed


def _parse_entry(key: str, value: str, standard_traits: bool) -> str:
    """Check one key and its value; return the key without stray spaces."""
    kind, colon, name = key.partition(":")
    if not colon or kind not in ("resources", "trait", "accel"):
        raise Invalid(f"the key {quoted(key)} must start with 'resources:', 'trait:' or 'accel:'.")
    if kind == "accel":
        if max(len(key), len(value)) > MAX_TEXT:
            raise Invalid(f"{quoted(key)} and its value may each have at most {MAX_TEXT} characters.")
        return key
    name = name.strip()
    if kind == "resources":
        if not names.is_resource_class(name):
            known = ", ".join(names.STANDARD_CLASSES)
            raise Invalid(f"the class in {quoted(key)} must be {known}, or {names.CUSTOM_RULE}.")
        if not _AMOUNT.fullmatch(value) or not 0 < int(value) <= MAX_AMOUNT:
            raise Invalid(f"{quoted(key)} needs a whole number from 1 to {MAX_AMOUNT}, not {quoted(value)}.")
    else:
        if not (names.is_trait(name) if standard_traits else names.is_custom(name)):
            raise Invalid(
                f"the trait in {quoted(key)} must be {names.CUSTOM_RULE}, "
                "or a standard trait from microversion 2.6."
            )
        if value.strip(" ") not in ("required", "forbidden"):
            raise Invalid(f"{quoted(key)} must be 'required' or 'forbidden', not {quoted(value)}.")
    return f"{kind}:{name}"
