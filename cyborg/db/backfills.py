"""Online data migrations: each fills in what rows of an earlier release lack, while the services run."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Final

import sqlalchemy as sa

from cyborg.db.engine import Database
from cyborg.db.models import Record

# Each batch is one statement, so a bind waits for no more than that.
BATCH: Final = 100


@dataclass(frozen=True, slots=True)
class Backfill:
    name: str
    table: type[Record]
    is_due: sa.ColumnElement[bool]
    values: Mapping[str, Any]

    def remaining(self, database: Database) -> int:
        with database.autocommit() as session:
            return session.execute(sa.select(sa.func.count(self.table.id)).where(self.is_due)).scalar_one()

    def run(self, database: Database, max_count: int | None) -> int:
        """Return how many rows it changed. It may be interrupted, and run again."""
        row_id, values = self.table.id, dict(self.values)
        done = last_id = 0
        while (size := BATCH if max_count is None else min(BATCH, max_count - done)) > 0:
            query = sa.select(row_id).where(self.is_due, row_id > last_id).order_by(row_id).limit(size)
            with database.autocommit() as session:
                if not (ids := session.scalars(query).all()):
                    break
            # A conductor may have filled one in meanwhile, and it knows better.
            done += database.write(sa.update(self.table).where(row_id.in_(ids), self.is_due).values(values))
            last_id = ids[-1]
        return done


# Release 20 has none. doc/contributor/compatibility.md says when to add one.
BACKFILLS: Final[list[Backfill]] = []
