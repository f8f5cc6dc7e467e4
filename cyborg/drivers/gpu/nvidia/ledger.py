"""What the host remembers of one GPU's slices."""

from dataclasses import dataclass, field

from cyborg.drivers.gpu.nvidia.slices import Slot


@dataclass(frozen=True, slots=True)
class Entry:
    """It is written before a slice is made, since only an mdev says itself whose it is."""

    slot: Slot
    uuid: str
    # What is in its place is ours only during this boot.
    boot_id: str | None
    was_whole: bool = False


@dataclass(frozen=True, slots=True)
class Ledger:
    entries: dict[str, Entry] = field(default_factory=dict)
    # What it last offered. A GPU that stops answering keeps its handles, so that they can be reclaimed.
    slots: list[Slot] = field(default_factory=list)
    total_gigabytes: int = 0
