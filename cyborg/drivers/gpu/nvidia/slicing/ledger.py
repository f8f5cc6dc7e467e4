"""What the host remembers of one GPU's slices."""

from dataclasses import dataclass, field
from typing import Annotated

from cyborg.common.serialisation import stored_as
from cyborg.drivers.gpu.nvidia.slicing.slices import Slice


@dataclass(frozen=True, slots=True)
class SliceRecord:
    """It is written before a slice is made, since only an mdev says itself whose it is."""

    slice_: Annotated[Slice, stored_as("slot")]
    uuid: str
    # The boot in which we made it. In any other boot, a slice in its place is somebody else's.
    boot_id: str | None
    # It has been complete at some time, so its holder is owed it.
    was_complete: Annotated[bool, stored_as("was_whole")] = False

    @property
    def is_shared_instance(self) -> bool:
        """A MIG instance that is no handle itself, and is there for the vGPUs of several."""
        return not self.uuid


@dataclass(frozen=True, slots=True)
class SliceLedger:
    records: Annotated[dict[str, SliceRecord], stored_as("entries")] = field(default_factory=dict)
    # The slices last reported. A GPU that stops answering keeps its handles, so they can be reclaimed.
    possible: Annotated[list[Slice], stored_as("slots")] = field(default_factory=list)
    total_gigabytes: int = 0
