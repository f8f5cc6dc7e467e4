"""Whether Cyborg 17's tables, which may stand beside ours, hold anything that has not been imported."""

import hashlib
from typing import Final

import sqlalchemy as sa
from sqlalchemy.orm import Session

from cyborg.db.engine import Database
from cyborg.db.models import Takeover
from cyborg.objects.errors import Unavailable

REQUESTS: Final = "extended_accelerator_requests"
TABLES: Final = (
    "devices",
    "controlpath_ids",
    "deployables",
    "attributes",
    "attach_handles",
    "device_profiles",
    REQUESTS,
)
CHOICES: Final = (
    "To replace this release's records with Cyborg 17's, run 'cyborg-dbsync upgrade --take-over-again'. "
    "To keep this release's, drop the old tables."
)
CHANGED: Final = f"Cyborg 17's tables have changed since they were imported. {CHOICES}"


def fingerprint(session: Session) -> str | None:
    """Changes with every write of Cyborg 17's. None if it has no rows here."""
    present = set(sa.inspect(session.connection()).get_table_names())
    if REQUESTS not in present:
        return None
    summaries = [_summary(session, name) for name in TABLES if name in present]
    if not any(count for count, *_ in summaries):
        return None
    # As text, since a restored dump may be served by another driver.
    return hashlib.sha256(str([list(map(str, one)) for one in summaries]).encode()).hexdigest()


def imported_fingerprint(session: Session) -> str | None:
    if not sa.inspect(session.connection()).has_table(Takeover.__tablename__):
        return None
    return session.scalar(sa.select(Takeover.fingerprint))


def check_imported(database: Database) -> None:
    """Raise Unavailable while our tables may lack a holder that the old ones know of."""
    with database.autocommit() as session:
        if (current := fingerprint(session)) is None:
            return
        imported = imported_fingerprint(session)
    if imported is None:
        raise Unavailable("Cyborg 17's records have not been imported; run 'cyborg-dbsync upgrade'.")
    if imported != current:
        raise Unavailable(CHANGED)


def _summary(session: Session, table: str) -> tuple[object, ...]:
    parts = ["count(*)", "sum(id)", "max(created_at)", "max(updated_at)"]
    if table == REQUESTS:
        # MySQL's times are whole seconds, so they alone could miss a bind.
        parts.append("sum(attach_handle_id)")
    return tuple(
        session.execute(sa.select(*map(sa.literal_column, parts)).select_from(sa.table(table))).one()
    )
