"""Writing a plan. The caller's one transaction makes it all or nothing."""

from collections.abc import Sequence

import sqlalchemy as sa
from sqlalchemy.orm import Session

from cyborg.db.models import Attribute, Base, Deployable, Device, Handle, Host, Profile, Request
from cyborg.takeover.findings import Row
from cyborg.takeover.plan import Plan

_BATCH = 2000


def clear(session: Session) -> None:
    for table in reversed(Base.metadata.sorted_tables):
        session.execute(table.delete())


def write(session: Session, plan: Plan) -> None:
    for model, rows in (
        (Host, plan.hosts),
        (Device, plan.devices),
        (Deployable, plan.deployables),
        (Attribute, plan.attributes),
        (Handle, plan.handles),
        (Profile, plan.profiles),
        (Request, plan.requests),
    ):
        _insert(session.connection(), Base.metadata.tables[model.__tablename__], rows)


def _insert(connection: sa.Connection, table: sa.Table, rows: Sequence[Row]) -> None:
    for start in range(0, len(rows), _BATCH):
        connection.execute(table.insert(), rows[start : start + _BATCH])
    if rows and connection.dialect.name == "postgresql":
        # The other databases count on from the highest id by themselves.
        highest = max(1, *(row["id"] for row in rows))
        connection.execute(
            sa.select(sa.func.setval(sa.func.pg_get_serial_sequence(table.name, "id"), highest))
        )
