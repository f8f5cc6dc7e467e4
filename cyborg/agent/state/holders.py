"""The host's holder records. They protect a holder even from a database that was restored from a backup."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from cyborg.agent.state.file import StateFile
from cyborg.agent.state.holder_record import HolderRecord
from cyborg.objects.reports import DeviceIdentity, RecordedHolder


@dataclass(frozen=True, slots=True)
class Snapshot:
    """The records at one time, by what a conductor compares of each."""

    records: Mapping[str, HolderRecord]

    @property
    def digest(self) -> str:
        """Empty if there are none."""
        return hashlib.sha256(repr(sorted(self.records)).encode()).hexdigest() if self.records else ""

    def messages(self, since: "Snapshot | None") -> list[RecordedHolder]:
        known = since.records if since else {}
        return [_as_message(record) for facts, record in self.records.items() if facts not in known]


class _Index:
    def __init__(self, records: list[HolderRecord]) -> None:
        self.records = records
        self.by_key = defaultdict[str, list[HolderRecord]](list)
        self.by_function = defaultdict[str | None, list[HolderRecord]](list)
        self.by_parent = defaultdict[str | None, list[HolderRecord]](list)
        for record in records:
            self.by_key[record.handle_key].append(record)
            self.by_function[record.function].append(record)
            self.by_parent[record.parent].append(record)


class Holders:
    def __init__(self, file: StateFile) -> None:
        self._file = file
        self._last_index = _Index([])

    @property
    def records(self) -> list[HolderRecord]:
        return self._file.contents.holder_records

    def on(self, device: DeviceIdentity) -> list[HolderRecord]:
        return [record for record in self.records if record.is_on(device)]

    def with_function(self, addresses: Iterable[str]) -> list[HolderRecord]:
        by_function = self._index().by_function
        return [record for address in addresses for record in by_function.get(address, ())]

    def with_parent(self, address: str) -> list[HolderRecord]:
        return list(self._index().by_parent.get(address, ()))

    def linked_with(self, record: HolderRecord) -> list[HolderRecord]:
        """The others of its linked set."""
        of_set = (one for one in self.records if record.set_uuid and one.set_uuid == record.set_uuid)
        return [one for one in of_set if one.handle_uuid != record.handle_uuid]

    def find(self, device: DeviceIdentity, handle_key: str, function: str | None) -> HolderRecord | None:
        index = self._index()
        own = (one for one in index.by_key.get(handle_key, ()) if one.is_on(device))
        # A VF is the same one whether it was delegated by itself or through its PF.
        same_vf = (
            one
            for one in (index.by_function.get(function, ()) if function else ())
            if one.address != device.address and not one.is_on(device)
        )
        found = [one for one in (*own, *same_vf) if not one.is_placeholder]
        return min(found, key=index.records.index) if found[1:] else next(iter(found), None)

    def replace(self, old: HolderRecord | None, new: HolderRecord | None) -> None:
        with self._file.lock:
            if old != new:
                others = [record for record in self.records if record != old]
                self._file.commit(holder_records=[*others, new] if new else others)

    def mark_bound(self, holder: str) -> None:
        """A linked set is Bound as one."""
        with self._file.lock:
            sets = {record.set_uuid for record in self.records if record.holder == holder} - {None}
            marked = [
                replace(record, is_bound=True)
                if record.holder == holder or record.set_uuid in sets
                else record
                for record in self.records
            ]
            if marked != self.records:
                self._file.commit(holder_records=marked)

    def snapshot(self) -> Snapshot:
        records = (one for one in self.records if not one.is_placeholder)
        return Snapshot(
            {f"{one.handle_uuid} {one.holder} {one.consumer} {one.tenancy}": one for one in records}
        )

    def card_key(self, device: DeviceIdentity) -> str:
        """The key of the card's records on disk. It stays the same for as long as the card is held."""
        kept = (record.card_key for record in self.on(device) if record.card_key)
        return next(kept, f"{device.ids} {device.serial or device.address}")

    def _index(self) -> _Index:
        """Each change makes a new list of records, so an index of the present list is up to date."""
        records, index = self.records, self._last_index
        if index.records is not records:
            self._last_index = index = _Index(records)
        return index


def _as_message(record: HolderRecord) -> RecordedHolder:
    return RecordedHolder(
        device=DeviceIdentity(address=record.address, ids=record.ids, serial=record.serial),
        handle_key=record.handle_key,
        handle_uuid=record.handle_uuid,
        request_uuid=record.holder,
        consumer_uuid=record.consumer if record.holder else None,
    )
