"""The take-over, as `cyborg-dbsync upgrade` runs it."""

from collections import Counter
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from functools import partial

import sqlalchemy as sa
from oslo_config import cfg
from sqlalchemy.orm import Session

from cyborg.db import old_tables
from cyborg.db.engine import Database
from cyborg.db.migration import Schema
from cyborg.db.models import ConductorRecord, Host, Profile, Takeover
from cyborg.objects import names
from cyborg.objects.errors import ConfigError, CyborgError
from cyborg.objects.old_rows import OldRecords
from cyborg.openstack.placement import Placement
from cyborg.takeover import plan as planning
from cyborg.takeover import reading, writing
from cyborg.takeover.findings import Damage
from cyborg.takeover.plan import Plan
from cyborg.takeover.providers import Survey
from cyborg.upgrade import changed_defaults, fleet

_MOST_HOSTS = 50
_STILL_RUNNING = (
    "Cyborg 17's tables changed while they were read, so nothing was imported. Stop all of its API servers "
    "and conductors, and run this again."
)


def upgrade(
    conf: cfg.ConfigOpts,
    database: Database,
    say: Callable[[str], None],
    *,
    dry_run: bool = False,
    again: bool = False,
    all_cards: bool = False,
) -> None:
    """Bring the schema up to date, and import the old tables unless that has been done."""
    with database.autocommit() as session:
        current, imported = old_tables.fingerprint(session), old_tables.imported_fingerprint(session)
        if again:
            _check_may_replace(session, current, database.now(), dry_run=dry_run)
        elif current and imported and current != imported:
            raise ConfigError(old_tables.CHANGED)
        is_due = again or (current is not None and imported is None)
        is_superseded = is_due and not again and _is_superseded(session)
        old = reading.read(session) if is_due and not is_superseded else None

    plan = _plan(conf, old, database.now()) if old else None
    if plan:
        # Before the commit, so that no crash can lose it.
        for line in _report(plan):
            say(line)
    elif is_superseded:
        say("This release has records of its own already, so Cyborg 17's are not imported.")
    elif current or dry_run:
        say("Cyborg 17's records were imported before." if current else "There is nothing to take over.")
    if plan or dry_run:
        for line in _changed_defaults(conf, plan.as_fleet() if plan else fleet.read(database), all_cards):
            say(line)
    if dry_run:
        say("This was a dry run: nothing was written.")
        return
    Schema(database, conf.database.mysql_engine).upgrade()
    if current and is_due:
        database.transact(partial(_commit, plan=plan, fingerprint=current, now=database.now(), again=again))
    if plan:
        say("Cyborg 17's records are imported. Its tables are unchanged.")


def _has_rows(session: Session, table: str) -> bool:
    query = sa.select(1).select_from(sa.table(table)).limit(1)
    return sa.inspect(session.connection()).has_table(table) and session.scalar(query) is not None


def _has_live_conductor(session: Session, now: datetime) -> bool:
    query = sa.select(ConductorRecord.id).where(ConductorRecord.is_alive(now)).limit(1)
    has_table = sa.inspect(session.connection()).has_table(ConductorRecord.__tablename__)
    return has_table and session.scalar(query) is not None


def _check_may_replace(session: Session, fingerprint: str | None, now: datetime, *, dry_run: bool) -> None:
    if fingerprint is None:
        raise ConfigError("This database has no records of Cyborg 17 to take over again.")
    if not dry_run and _has_live_conductor(session, now):
        raise ConfigError(
            "A conductor of this release is running. Stop all services, and wait for three times "
            "[DEFAULT] periodic_interval."
        )


def _is_superseded(session: Session) -> bool:
    """Whether this release has records already. Old tables are then ignored, unless they have requests."""
    if not any(_has_rows(session, model.__tablename__) for model in (Host, Profile)):
        return False
    if _has_rows(session, old_tables.REQUESTS):
        raise ConfigError(f"Both this release and Cyborg 17 have records here. {old_tables.CHOICES}")
    return True


def _plan(conf: cfg.ConfigOpts, old: OldRecords, now: datetime) -> Plan:
    make = partial(planning.make, old, now=now, conf=conf)
    placement = Placement(conf)
    try:
        survey = Survey(placement)
        plan = make(survey.root_names())
        survey.compare(plan, timedelta(seconds=conf.conductor.audit_interval))
    except CyborgError as error:
        plan = make({})
        text = f"{error.detail} The conductors will audit every provider when they start."
        plan.findings.add(Damage.NOT_CHECKED, "Placement", text)
    if (attached := conf.conductor.nova_attach_types) is None:
        attached = (*names.ANY_NOVA_ATTACHES, names.MDEV)
    for kind in sorted({handle["type"] for handle in plan.handles} - {*attached}):
        text = f"There are {kind!r} handles. Add that type, or Nova's new binds of them are refused."
        plan.findings.add(Damage.OPTION, "[conductor] nova_attach_types", text)
    return plan


def _report(plan: Plan) -> Iterator[str]:
    findings = sorted(plan.findings.all, key=lambda finding: finding.damage)
    yield from map(str, findings)
    kinds = ("hosts", "devices", "deployables", "attributes", "handles", "profiles", "requests")
    yield f"To import: {', '.join(f'{kind} {len(getattr(plan, kind))}' for kind in kinds)}."
    counts = Counter(finding.damage for finding in findings)
    yield f"Found: {', '.join(f'{damage} {count}' for damage, count in counts.items()) or 'no damage'}."


def _changed_defaults(conf: cfg.ConfigOpts, cloud: fleet.Fleet, all_cards: bool) -> Iterator[str]:
    for concern in changed_defaults.concerns(cloud, conf, None if all_cards else _MOST_HOSTS):
        yield f"changed default: {concern.name}: {concern.subject} {concern.step}"


def _commit(session: Session, plan: Plan | None, fingerprint: str, now: datetime, *, again: bool) -> None:
    if again:
        writing.clear(session)
    elif old_tables.imported_fingerprint(session) is not None:
        return
    # Its fixed id makes a second run at the same time wait here, and then find it.
    session.execute(sa.insert(Takeover).values(id=1, fingerprint=fingerprint, created_at=now))
    if plan:
        writing.write(session, plan)
    if old_tables.fingerprint(session) != fingerprint:
        raise ConfigError(_STILL_RUNNING)
