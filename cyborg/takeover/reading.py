"""Reading the tables of releases 4 to 17, which are never written."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from datetime import datetime

import sqlalchemy as sa
from sqlalchemy.orm import Session

from cyborg.db.old_tables import REQUESTS
from cyborg.objects.errors import ConfigError, quoted
from cyborg.objects.old_rows import (
    OldAttribute,
    OldDeployable,
    OldDevice,
    OldHandle,
    OldProfile,
    OldRecords,
    OldRequest,
    OldRow,
)
from cyborg.objects.states import RequestState
from cyborg.takeover.findings import Row

# From release 4's last to release 17's.
_REVISIONS = (
    "60d8ac91fd20",
    "7e6f1f107f2b",
    "899cead40bc9",
    "4cc1d79978fc",
    "6c77bd6afea5",
    "9625668549b5",
    "a35b4295a0e5",
    "b47c8f2d1e3a",
)
_ONLY_4_TO_17 = (
    "Only Cyborg's releases 4 to 17 can be taken over; bring an older database up to date with "
    "Cyborg 17's own cyborg-dbsync first."
)


@dataclass(frozen=True, slots=True, kw_only=True)
class _ControlPath(OldRow):
    device_id: int
    cpid_info: str


def read(session: Session) -> OldRecords:
    _check_revision(session)
    requests = [OldRequest(**row) for row in _rows(session, REQUESTS, OldRequest)]
    held = {one.attach_handle_id for one in requests if one.state == RequestState.BOUND}
    handles, attributes = defaultdict(list), defaultdict(list)
    deployables, control_paths = defaultdict(list), defaultdict(list)
    for row in _rows(session, "attach_handles", OldHandle, "is_held"):
        handles[row["deployable_id"]].append(OldHandle(**row, is_held=row["id"] in held))
    for row in _rows(session, "attributes", OldAttribute):
        attributes[row["deployable_id"]].append(OldAttribute(**row))
    for row in _rows(session, "deployables", OldDeployable, "attributes", "handles"):
        row.update(attributes=tuple(attributes.pop(row["id"], ())), handles=tuple(handles.pop(row["id"], ())))
        deployables[row["device_id"]].append(OldDeployable(**row))
    for row in _rows(session, "controlpath_ids", _ControlPath):
        control_paths[row["device_id"]].append(_ControlPath(**row))
    devices = []
    for row in _rows(session, "devices", OldDevice, "cpid_info", "deployables", optional="status"):
        paths = control_paths.pop(row["id"], None)
        parts = tuple(deployables.pop(row["id"], ()))
        devices.append(OldDevice(**row, cpid_info=paths[0].cpid_info if paths else None, deployables=parts))
    profiles = [OldProfile(**row) for row in _rows(session, "device_profiles", OldProfile)]
    left: dict[str, Iterable[Sequence[OldRow]]] = {
        "handle": handles.values(),
        "attribute": attributes.values(),
        "deployable": deployables.values(),
        "control path": control_paths.values(),
    }
    orphans = [(kind, row) for kind, groups in left.items() for group in groups for row in group]
    return OldRecords(devices, profiles, requests, orphans)


def _check_revision(session: Session) -> None:
    """Without a recorded one, the columns decide."""
    if not sa.inspect(session.connection()).has_table("alembic_version"):
        return
    revision = session.scalar(sa.select(sa.table("alembic_version", sa.column("version_num"))))
    if revision is not None and revision not in _REVISIONS:
        raise ConfigError(f"The old tables are at revision {quoted(revision)}. {_ONLY_4_TO_17}")


def _rows(session: Session, table: str, record: type[OldRow], *derived: str, optional: str = "") -> list[Row]:
    """The columns that are fields of the record, oldest row first."""
    inspector = sa.inspect(session.connection())
    present = {one["name"] for one in inspector.get_columns(table)} if inspector.has_table(table) else set()
    wanted = [field.name for field in fields(record) if field.name not in derived]
    if lacking := [name for name in wanted if name not in {*present, optional}]:
        raise ConfigError(f"The old tables lack {table}.{lacking[0]}. {_ONLY_4_TO_17}")
    columns = [sa.column(name) if name in present else sa.null().label(name) for name in wanted]
    result = session.connection().execute(sa.select(*columns).select_from(sa.table(table)).order_by("id"))
    rows = [dict(zip(wanted, values, strict=True)) for values in result]
    for row in rows:
        row["created_at"], row["updated_at"] = _time(row["created_at"]), _time(row["updated_at"])
    return rows


def _time(value: datetime | str | None) -> datetime | None:
    """SQLite gives text, and so does MySQL for its "zero date"."""
    if value is None or isinstance(value, datetime):
        return value
    try:
        return datetime.fromisoformat(str(value)).replace(tzinfo=None)
    except ValueError:
        return None
