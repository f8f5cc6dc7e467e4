"""What each simulated model can be divided into."""

from dataclasses import dataclass
from typing import Final


@dataclass(frozen=True, slots=True)
class Profile:
    index: int
    id: int
    name: str
    compute_slices: int
    memory_slices: int
    starts: tuple[int, ...]
    most: int


@dataclass(frozen=True, slots=True)
class VgpuType:
    id: int
    name: str
    gigabytes: int
    most: int
    profile_id: int | None = None


@dataclass(frozen=True, slots=True)
class Model:
    gigabytes: int
    types: tuple[VgpuType, ...]
    profiles: tuple[Profile, ...] = ()
    # As on Ampere, where a change also takes a reset.
    stores_mig_mode: bool = False


# Index, id, compute slices, memory slices, starts, the most at once, and the end of the name.
_PROFILES = (
    (0, 19, 1, 1, (0, 1, 2, 3, 4, 5, 6), 7, ""),
    (7, 20, 1, 1, (0, 1, 2, 3, 4, 5, 6), 1, "+me"),
    (9, 15, 1, 2, (0, 2, 4, 6), 4, ""),
    (1, 14, 2, 2, (0, 2, 4), 3, ""),
    (2, 9, 3, 4, (0, 4), 2, ""),
    (3, 5, 4, 4, (0,), 1, ""),
    (4, 0, 7, 8, (0,), 1, ""),
)


def _time_sliced(
    prefix: str, first_id: int, memory: int, sizes: tuple[int, ...], series: str
) -> tuple[VgpuType, ...]:
    shapes = ((letter, size) for letter in series for size in sizes)
    return tuple(
        VgpuType(number, f"{prefix}-{size}{letter}", size, memory // size)
        for number, (letter, size) in enumerate(shapes, first_id)
    )


def _with_mig(prefix: str, first_id: int, memory: int, *, stores_mig_mode: bool) -> Model:
    profiles, types = [], list(_time_sliced(prefix, first_id, memory, (4, 10, 20, 40), "C"))
    for index, profile_id, compute, slices, starts, most, end in _PROFILES:
        size = memory // 8 * slices
        profiles.append(
            Profile(index, profile_id, f"{compute}g.{size}gb{end}", compute, slices, starts, most)
        )
        name = f"{prefix}-{compute}-{size}C{'ME' if end else ''}"
        types.append(VgpuType(first_id + len(types), name, size, most, profile_id))
    return Model(memory, tuple(types), tuple(profiles), stores_mig_mode)


MODELS: Final = {
    "T4": Model(16, _time_sliced("GRID T4", 230, 16, (1, 2, 4, 8, 16), "QA")),
    "A10": Model(24, _time_sliced("NVIDIA A10", 590, 24, (2, 4, 6, 8, 12, 24), "Q")),
    "A100-40GB": _with_mig("GRID A100", 468, 40, stores_mig_mode=True),
    "A100-80GB": _with_mig("GRID A100D", 692, 80, stores_mig_mode=True),
    "H100-80GB": _with_mig("NVIDIA H100", 820, 80, stores_mig_mode=False),
}
