"""What the agent keeps on its host's disk: its id, a note of each handle's holder, and error counts."""

import threading
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated

from cyborg.common.files import own_directory, write_durably
from cyborg.common.serialisation import closed, from_json, stored_as, to_json
from cyborg.objects import names
from cyborg.objects.errors import ConfigError
from cyborg.objects.reports import DeviceIdentity

_FORMAT = 1
_OPTION = "[agent] state_dir"


@closed
@dataclass(frozen=True, slots=True)
class HolderRecord:
    """It stands from the start of a handle's prepare until its reclaim has succeeded."""

    address: str
    ids: str
    serial: str | None
    handle_key: str
    handle_uuid: str
    # The PCI function that the holder gets, if it is one.
    function: str | None
    # The PF, if the handle is a VF or is on one.
    parent: str | None
    # None once it is released, and only waits to be cleaned.
    holder: str | None
    # When its prepare began, in seconds since the epoch; 0 if Cyborg 17 handed it out.
    since: float = 0
    # A conductor has said that the request is Bound.
    is_bound: bool = False
    card_key: str = ""
    # What a restore needs.
    amount: int = 1
    settings: dict[str, str] = field(default_factory=dict)

    @property
    def is_placeholder(self) -> bool:
        """For a holder from before a take-over, whose handle no driver reports."""
        return not self.ids

    def is_on(self, device: DeviceIdentity) -> bool:
        has_serials = self.serial and device.serial
        return self.ids == device.ids and (
            self.serial == device.serial if has_serials else self.address == device.address
        )


@dataclass(frozen=True, slots=True)
class _Stored:
    format: int
    agent_uuid: str
    records: Annotated[list[HolderRecord], stored_as("notes")]
    fatal_error_baselines: dict[str, int]
    shared_serials: list[str]


class State:
    """The notes hold even against a database that was restored from a backup."""

    def __init__(self, directory: Path, boot_id: Callable[[], str]) -> None:
        self._directory_lock = own_directory(directory, _OPTION)
        self._path = directory / "state.json"
        self._boot_id = boot_id
        self._lock = threading.Lock()
        self.records: list[HolderRecord] = []
        # By boot and address: the count of fatal errors that is no longer held against the card.
        self._baselines: dict[str, int] = {}
        # Ids and serial numbers that two cards have had at once, and that so identify nothing.
        self.shared_serials: frozenset[str] = frozenset()
        try:
            self._load()
        except (OSError, ValueError) as error:
            self.close()
            raise ConfigError.about(_OPTION, f"{self._path} cannot be used: {error}.") from None

    def close(self) -> None:
        self._directory_lock.close()

    def on(self, device: DeviceIdentity) -> list[HolderRecord]:
        return [record for record in self.records if record.is_on(device)]

    def find(self, device: DeviceIdentity, handle_key: str, function: str | None) -> HolderRecord | None:
        for record in (one for one in self.records if not one.is_placeholder):
            # A VF is the same one whether it was delegated by itself or through its PF.
            is_same_vf = (
                function is not None and record.function == function and record.address != device.address
            )
            if (record.is_on(device) and record.handle_key == handle_key) or (
                is_same_vf and not record.is_on(device)
            ):
                return record
        return None

    def replace(self, old: HolderRecord | None, new: HolderRecord | None) -> None:
        with self._lock:
            if old != new:
                self._save([*(record for record in self.records if record != old), *([new] if new else [])])

    def mark_bound(self, holder: str) -> None:
        with self._lock:
            marked = [
                replace(record, is_bound=True) if record.holder == holder else record
                for record in self.records
            ]
            if marked != self.records:
                self._save(marked)

    def card_key(self, device: DeviceIdentity) -> str:
        kept = (record.card_key for record in self.on(device) if record.card_key)
        return next(kept, f"{device.ids} {device.serial or device.address}")

    def distrust_serials(self, shared: Collection[str]) -> None:
        with self._lock:
            if not self.shared_serials.issuperset(shared):
                self.shared_serials = self.shared_serials.union(shared)
                self._save(self.records)

    def new_fatal_errors(self, address: str, count: int) -> int:
        """How many there have been since the card was first seen in this boot, or last forgiven."""
        boot_id = self._boot_id()
        with self._lock:
            if count < self._baselines.get(key := f"{boot_id} {address}", count + 1):
                self._baselines = {name: n for name, n in self._baselines.items() if name.startswith(boot_id)}
                self._baselines[key] = count
                self._save(self.records)
            return count - self._baselines[key]

    def forgive_errors(self, address: str) -> None:
        with self._lock:
            self._baselines.pop(f"{self._boot_id()} {address}", None)
            self._save(self.records)

    def _load(self) -> None:
        if not self._path.exists():
            self.agent_uuid = names.new_uuid()
            self._save([])
            return
        stored = from_json(self._path.read_bytes(), _Stored)
        if stored.format != _FORMAT or not names.as_uuid(stored.agent_uuid):
            raise ValueError("a later release wrote it, or it is damaged")
        self.agent_uuid = stored.agent_uuid
        self.records = stored.records
        self._baselines = stored.fatal_error_baselines
        self.shared_serials = frozenset(stored.shared_serials)

    def _save(self, records: list[HolderRecord]) -> None:
        stored = _Stored(_FORMAT, self.agent_uuid, records, self._baselines, sorted(self.shared_serials))
        write_durably(self._path, to_json(stored, _Stored, indent=1))
        self.records = records
