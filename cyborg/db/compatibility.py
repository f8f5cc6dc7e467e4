"""Which releases the recorded services run, and whether this one can run beside them."""

from dataclasses import dataclass

import sqlalchemy as sa

from cyborg.common.clock import utcnow
from cyborg.db.engine import Database
from cyborg.db.models import ConductorRecord, Host
from cyborg.objects import releases
from cyborg.objects.errors import ConfigError
from cyborg.objects.releases import CURRENT, MOST_APART, OLDEST


@dataclass(frozen=True, slots=True)
class Group:
    """The conductors, or the agents, that have one version and are all up or all down."""

    kind: str
    version: str
    is_up: bool
    size: int
    first_name: str

    @property
    def release(self) -> int:
        return releases.number_of(self.version)

    def __str__(self) -> str:
        others = f" and {self.size - 1} more" if self.size > 1 else ""
        return f"the {self.kind} {self.first_name}{others} ({self.version}, {'up' if self.is_up else 'down'})"


def groups(database: Database) -> list[Group]:
    """It reads only columns that the first release had, so it works before an upgrade of the schema."""
    found, now = [], utcnow()
    with database.autocommit() as session:
        for kind, table in (("conductor", ConductorRecord), ("agent", Host)):
            query = sa.select(table.version, sa.func.count(), sa.func.min(table.name)).group_by(table.version)
            # A host that was imported has no version until its agent reports.
            query = query.where(table.version != "").order_by(table.version)
            for is_up, chosen in ((True, table.is_alive(now)), (False, ~table.is_alive(now))):
                rows = session.execute(query.where(chosen))
                found += [Group(kind, version, is_up, size, name) for version, size, name in rows]
    return found


def check(database: Database) -> None:
    """Raise ConfigError if this release is too old or too new for the services that are recorded."""
    strangers = [group for group in groups(database) if not releases.can_run_beside(group.release)]
    # Even one that is down shows that the schema has moved on.
    if later := [str(group) for group in strangers if group.release > CURRENT.number]:
        raise ConfigError(
            f"Release {CURRENT.number} is too old for this database, as used by {', '.join(later)}. "
            f"Services may be at most {MOST_APART} releases apart: install a later release here."
        )
    if earlier := [str(group) for group in strangers if group.is_up]:
        raise ConfigError(
            f"Release {CURRENT.number} is too new for {', '.join(earlier)}. First upgrade those to release "
            f"{OLDEST.number} or later, or stop them and wait until they count as down."
        )
