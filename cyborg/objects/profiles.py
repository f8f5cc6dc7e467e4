"""What a device profile says, and which requests it turns into."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Final

from cyborg.objects.errors import Invalid, quoted

Group = Mapping[str, str]

MAX_REQUESTS: Final = 256
# In a group as it is given: how many times it is repeated. It is never stored.
COUNT_KEY: Final = "count"
MAX_TEXT: Final = 255
MAX_AMOUNT: Final = 2**31 - 1
MEMORY_CLASS: Final = "CUSTOM_ACCELERATOR_MEMORY_GB"
STORAGE_CLASS: Final = "CUSTOM_ACCELERATOR_STORAGE_GB"
# One request takes the whole amount of these; other classes get a request per unit.
SIZED_CLASSES: Final = frozenset({MEMORY_CLASS, STORAGE_CLASS})
# Beside its memory, an elastic GPU has a class for each size. They are for Placement, and make no request.
SIZE_CLASS_PREFIX: Final = "CUSTOM_CYBORG_SLICE_"

BITSTREAM_KEY: Final = "accel:bitstream_id"
COMPUTE_KEY: Final = "accel:compute"
AFFINITY_KEY: Final = "accel:affinity"
# A profile that was taken over may have both, and then the first counts.
IMAGE_KEYS: Final = (BITSTREAM_KEY, "accel:function_id")
# Existing profiles with this trait count on two requests per FPGA, one for each PCI function.
TWO_FUNCTION_TRAIT: Final = "CUSTOM_FPGA_XILINX"
# The same cards have this one too, which asks for the first function alone.
ONE_FUNCTION_TRAIT: Final = "CUSTOM_FPGA_AMD"


class Affinity(StrEnum):
    """What devices must share. The strictest is first."""

    SWITCH = auto()
    NUMA = auto()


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
            elif resource_class == "FPGA" and asks_for_pairs(group):
                yield Demand(index, resource_class, 1, 2 * amount)
            else:
                yield Demand(index, resource_class, 1, amount)


def asks_for_pairs(group: Group) -> bool:
    return "resources:FPGA" in group and group.get(f"trait:{TWO_FUNCTION_TRAIT}") == "required"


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
    return {name: amount for name, amount in allocation(group).items() if not is_size_class(name)}


def allocation(group: Group) -> dict[str, int]:
    """With its size's class, if it has been given that."""
    return {name: int(amount) for name, amount in _with_prefix(group, "resources:")}


def size_class(gigabytes: int, compute: int | None = None) -> str:
    return f"{SIZE_CLASS_PREFIX}{gigabytes}GB" + (f"_COMPUTE_{compute}" if compute else "")


def is_size_class(name: str) -> bool:
    return name.startswith(SIZE_CLASS_PREFIX)


def with_size_class(group: Group) -> dict[str, str]:
    """A profile that was taken over may have any text as its amount, and is then left to be refused."""
    try:
        gigabytes = resources(group).get(MEMORY_CLASS)
        return {**group, **({f"resources:{size_class(gigabytes, compute(group))}": "1"} if gigabytes else {})}
    except (ValueError, Invalid):
        return dict(group)


def compute(group: Group) -> int | None:
    """It chooses between a GPU's shapes of one size."""
    if (given := group.get(COMPUTE_KEY)) is None or f"resources:{MEMORY_CLASS}" not in group:
        return None
    if not re.fullmatch("[1-9][0-9]{0,3}", given.strip()):
        raise Invalid(f"'{COMPUTE_KEY}' must be a whole number from 1 to 9999, not {quoted(given)}.")
    return int(given)


def traits(group: Group, demand: str) -> set[str]:
    """The traits that the group marks as `demand`: "required" or "forbidden"."""
    return {name for name, value in _with_prefix(group, "trait:") if value == demand}


def settings(group: Group) -> dict[str, str]:
    return dict(_with_prefix(group, "accel:"))


def image(group: Group) -> tuple[str, str] | None:
    """The key and value by which the group asks for an image."""
    return next(((key, group[key].strip()) for key in IMAGE_KEYS if key in group), None)


def affinity(group: Group) -> Affinity | None:
    if (given := group.get(AFFINITY_KEY)) is None:
        return None
    try:
        return Affinity(given.strip().lower())
    except ValueError:
        raise Invalid(f"'{AFFINITY_KEY}' must be {' or '.join(Affinity)}, not {quoted(given)}.") from None


def _with_prefix(group: Group, prefix: str) -> Iterator[tuple[str, str]]:
    return ((key.removeprefix(prefix), value) for key, value in group.items() if key.startswith(prefix))
