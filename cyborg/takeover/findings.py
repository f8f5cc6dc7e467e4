"""The damage that a take-over finds, and what it does about it."""

import uuid
from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Any

from cyborg.objects import names
from cyborg.objects.errors import quoted
from cyborg.objects.old_rows import OldRow

# The values of one row of our tables, by column.
Row = dict[str, Any]


class Damage(StrEnum):
    MALFORMED = "malformed row"
    DUPLICATE = "duplicate"
    UNKNOWN_DEVICE = "unknown device"
    LEAKED_HANDLE = "leaked handle"
    UNMARKED_HANDLE = "unmarked handle"
    SHARED_HANDLE = "shared handle"
    UNKNOWN_CONTENTS = "unknown contents"
    STUCK_BIND = "stuck bind"
    FAILED_BIND = "failed bind"
    NEVER_BOUND = "never bound"
    OWNERLESS = "ownerless request"
    NO_ALLOCATION = "no allocation"
    MISSING_PROVIDER = "missing provider"
    WRONG_INVENTORY = "wrong inventory"
    STRAY_PROVIDER = "stray provider"
    OPTION = "option"
    NOT_CHECKED = "not checked"


@dataclass(frozen=True, slots=True)
class Finding:
    damage: Damage
    subject: str
    # What is wrong, and what is done about it.
    text: str

    def __str__(self) -> str:
        return f"{self.damage}: {self.subject}: {self.text}"


def label(kind: str, row: OldRow) -> str:
    text = f"{kind} {row.uuid if names.as_uuid(row.uuid) else quoted(row.uuid)}"
    return f"{text} ({name!r})" if (name := getattr(row, "name", None)) else text


class Findings:
    def __init__(self, now: datetime) -> None:
        self.now = now
        self.all: list[Finding] = []
        self._uuids: dict[str, set[str]] = defaultdict(set)

    def add(self, damage: Damage, subject: str, text: str) -> None:
        self.all.append(Finding(damage, subject, text))

    def common_columns(self, kind: str, row: OldRow) -> Row:
        """The id, UUID and times that the row keeps, repaired if need be."""
        kept = names.as_uuid(row.uuid)
        if kept is None or kept in self._uuids[kind]:
            kept = derived_uuid(kind, row.id)
        if kept != row.uuid:
            self.add(Damage.MALFORMED, label(kind, row), f"Its UUID is malformed or taken. It is now {kept}.")
        self._uuids[kind].add(kept)
        if row.created_at is None:
            self.add(Damage.MALFORMED, label(kind, row), "It has no time of creation. It is given one.")
        created_at = row.created_at or row.updated_at or self.now
        return {"id": row.id, "uuid": kept, "created_at": created_at, "updated_at": row.updated_at}


def derived_uuid(kind: str, key: object) -> str:
    """Not random, so that a dry run names the same one as the real run."""
    return str(uuid.uuid5(uuid.NAMESPACE_OID, f"cyborg take-over: {kind} {key}"))
