"""The privileged work on volumes that is alike for every kind of store."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from errno import EBUSY
from typing import Final

from cyborg.drivers.storage import marks
from cyborg.host.blocks import BlockDevice, pieces
from cyborg.host.errors import DeviceUnavailable, HostError, InUse
from cyborg.objects.errors import quoted
from cyborg.objects.names import as_uuid

GIB: Final = 1024**3
PREFIX: Final = "cyborg-"
PIECE: Final = 128 * 1024 * 1024
_REMOVAL_SECONDS_PER_GIB = 120


@dataclass(frozen=True, slots=True)
class Volume:
    uuid: str
    size: int
    # It was zeroed for its holder, and no erase has begun since. The store itself keeps this mark.
    is_ready: bool
    # It is active, or exported.
    is_attachable: bool
    # Its block device on the host, which is no link.
    node: str | None = None


@dataclass(frozen=True, slots=True)
class Store:
    uuid: str
    # Extents or clusters.
    unit_size: int
    units: int
    free_units: int
    # Only ours.
    volumes: list[Volume]
    fault: str | None = None
    problem: str | None = None


@dataclass(frozen=True, slots=True)
class Scale:
    """Volumes are made of steps, each of whole GiB and whole units, so that all that is offered fits."""

    unit_size: int

    @property
    def step(self) -> int:
        return max(self.unit_size // GIB, 1)

    @property
    def _step_size(self) -> int:
        return math.ceil(self.step * GIB / self.unit_size) * self.unit_size

    def gigabytes_in(self, units: int) -> int:
        return units * self.unit_size // self._step_size * self.step

    def size_for(self, amount: int) -> int:
        return math.ceil(amount / self.step) * self._step_size

    def amount_of(self, size: int) -> int:
        return math.ceil(size / self._step_size) * self.step


def removal_timeout(size: int) -> float:
    """A store may zero or discard a volume as it removes it, and shows no progress meanwhile."""
    return _REMOVAL_SECONDS_PER_GIB * max(size / GIB, 1)


def full_name(store: str, uuid: str) -> str:
    return f"{store}/{PREFIX}{uuid}"


def uuid_in(volume_name: str) -> str | None:
    uuid = volume_name.removeprefix(PREFIX)
    return uuid if uuid != volume_name and as_uuid(uuid) == uuid else None


class VolumeActions(ABC):
    """A volume is named by its delegated store and its handle's UUID. Each method may be repeated."""

    def __init__(self, stores: Iterable[str]) -> None:
        self._stores = frozenset(stores)
        # How far each volume has read as zeroes, without a gap.
        self._verified: dict[tuple[str, str], int] = {}
        # What a self-test has open.
        self._as_consumer = ExitStack()

    @abstractmethod
    def look(self, store: str) -> Store | None: ...

    @abstractmethod
    def why_busy(self, store: str, uuid: str) -> str | None: ...

    @abstractmethod
    def create(self, store: str, uuid: str, amount: int) -> Volume:
        """Or find it. A new one holds whatever was there before. DeviceUnavailable if there is no room."""

    @abstractmethod
    def mark_ready(self, store: str, uuid: str) -> None:
        """Only once `verify` has read all of it."""

    @abstractmethod
    def withdraw(self, store: str, uuid: str) -> Volume | None:
        """Take it from its holder, so that it can be zeroed. None if there is no such volume."""

    @abstractmethod
    def remove(self, store: str, uuid: str) -> None: ...

    @abstractmethod
    def open_as_consumer(self, store: str, uuid: str, host_nqn: str | None) -> str:
        """Of a ready volume, until `close_as_consumer`. Return a few words on what was seen."""

    @abstractmethod
    def _open(self, store: str, uuid: str) -> AbstractContextManager[BlockDevice]:
        """Refuse one that is ready, and raise InUse if anything else has it."""

    def zero(self, store: str, uuid: str, offset: int, seconds: float) -> int:
        """From `offset`, for about that long. Return where to go on."""
        with self._explained(f"Zeroing {full_name(store, uuid)}"), self._open(store, uuid) as device:
            for length in _pieces(device.size - offset, seconds):
                device.zero(offset, length)
                offset += length
        return offset

    def verify(self, store: str, uuid: str, offset: int, seconds: float) -> int:
        with self._explained(f"Reading {full_name(store, uuid)}"), self._open(store, uuid) as device:
            continues = offset in (0, self._take_verified(store, uuid))
            for length in _pieces(device.size - offset, seconds):
                if not device.is_zero(offset, length):
                    raise HostError(f"{full_name(store, uuid)} still holds data after it was zeroed.")
                offset += length
        if continues:
            self._verified[store, uuid] = offset
        return offset

    def write_mark(self, store: str, uuid: str, mark: str) -> None:
        with self._explained(f"Writing to {full_name(store, uuid)}"), self._open(store, uuid) as device:
            self._take_verified(store, uuid)
            marks.write([device], mark)

    def count_marks(self, store: str, uuid: str, mark: str) -> int:
        with self._explained(f"Reading {full_name(store, uuid)}"), self._open(store, uuid) as device:
            return marks.count([device], mark)

    def close_as_consumer(self) -> None:
        self._as_consumer.close()

    def _take_verified(self, store: str, uuid: str) -> int:
        """It counts once, and never for another volume of that name."""
        return self._verified.pop((store, uuid), 0)

    def _check_verified(self, store: str, uuid: str, size: int) -> None:
        if self._take_verified(store, uuid) < size:
            raise HostError(f"{full_name(store, uuid)} is not known to be zeroed.")

    def _check(self, store: str, uuid: str | None = None) -> None:
        if store not in self._stores:
            raise DeviceUnavailable(f"{quoted(store)} is not delegated.")
        if uuid is not None and as_uuid(uuid) != uuid:
            raise HostError(f"{quoted(uuid)} is not a UUID.")

    @contextmanager
    def _explained(self, what: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            kind = InUse if error.errno == EBUSY else HostError
            raise kind(f"{what} failed: {error.strerror or error}.") from None


def _pieces(size: int, seconds: float) -> Iterator[int]:
    if size <= 0:
        raise HostError("The volume has shrunk.")
    return pieces(size, PIECE, seconds)
