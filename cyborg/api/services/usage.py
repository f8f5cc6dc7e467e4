"""Reading usage. A caller who is no admin reads only that of the own project."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from itertools import islice
from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy.orm import Session

from cyborg.db.listing import Filters, Page, conditions, narrow
from cyborg.db.models import Deployable, Device, Host, Request, UsageRecord
from cyborg.db.queries import Queries
from cyborg.db.tenancy import usage_visible_to
from cyborg.db.usage_sums import Account, Sums
from cyborg.objects import names
from cyborg.objects.commands import Caller
from cyborg.objects.errors import Forbidden, Invalid
from cyborg.objects.periods import DAY, Interval, split

_LONGEST_DAYS = 3660
_MOST_PERIODS = 400
_MOST_FIGURES = 200_000
_BY_PROJECT_AND_START = "FORCE INDEX (ix_usage_record_project_id_started_at)"
_CONSUMER_NAME = (
    sa.select(Request.consumer_name)
    .where(Request.uuid == UsageRecord.request_uuid, UsageRecord.ended_at.is_(None))
    .label("consumer_name")
)


class Summed(NamedTuple):
    periods: Sequence[tuple[datetime, datetime]]
    # Amounts times seconds, for each period.
    used: dict[Account, list[int]]


def check_question(caller: Caller, filters: Filters, since: datetime | None, until: datetime | None) -> None:
    if not caller.is_admin and filters.get("project_id", caller.project_id) != caller.project_id:
        raise Forbidden("Only an admin may read the usage of another project.")
    if since and until and until <= since:
        raise Invalid("'until' must be later than 'since'.")


def records(
    queries: Queries,
    caller: Caller,
    filters: Filters,
    page: Page,
    since: datetime | None,
    until: datetime | None,
) -> Sequence[Any]:
    """Those that were held at any time of that period."""
    query = sa.select(UsageRecord.__table__, _CONSUMER_NAME)
    if since:
        is_later = (UsageRecord.ended_at > since) | (UsageRecord.started_at >= since)
        query = query.where(UsageRecord.ended_at.is_(None) | is_later)
    if until:
        query = query.where(UsageRecord.started_at < until)
    if since or until:
        # The index on that time then leads straight to the period.
        page = replace(page, sort_key="started_at")
        if filters.keys() <= {"project_id"} and (filters or not caller.is_admin):
            # MariaDB would read all of the project's later records first.
            for dialect in ("mysql", "mariadb"):
                query = query.with_hint(UsageRecord.__table__, _BY_PROJECT_AND_START, dialect)
    with queries.session() as session:
        query = query.where(*_chosen(session, filters))
        query = narrow(session, query, UsageRecord, {}, page, usage_visible_to(caller))
        return session.execute(query).all()


def sums(
    queries: Queries,
    caller: Caller,
    filters: Filters,
    since: datetime,
    until: datetime,
    interval: Interval | None,
) -> Summed:
    """The periods leave out what is older than the records that are kept."""
    others = dict(filters)
    project_id = others.pop("project_id", None if caller.is_admin else caller.project_id)
    resource_class = others.pop("resource_class", None)
    with queries.session() as session:
        found = Sums(session, None if project_id is None else str(project_id), *_chosen(session, others))
        since = max(since, found.kept_since)
        periods = list(islice(split(since, until, interval), _MOST_PERIODS + 1))
        if len(periods) > _MOST_PERIODS or until - since > _LONGEST_DAYS * DAY:
            raise Invalid(f"Sums cover at most {_LONGEST_DAYS} days, in at most {_MOST_PERIODS} periods.")
        used = defaultdict[Account, list[int]](lambda: [0] * len(periods))
        for index, of_period in enumerate(found.by_period(periods)):
            for account, number in of_period.items():
                if resource_class in (None, account[1]):
                    used[account][index] = number
            if len(periods) > 1 and len(used) * len(periods) > _MOST_FIGURES:
                raise Invalid(
                    f"That would be over {_MOST_FIGURES} figures. Ask for fewer periods, or for one project."
                )
    return Summed(periods, used)


def _chosen(session: Session, filters: Filters) -> list[sa.ColumnElement[bool]]:
    others = dict(filters)
    device = others.pop("device_uuid", None)
    return [*conditions(UsageRecord, others), *([] if device is None else [_is_of(session, str(device))])]


def _is_of(session: Session, device: str) -> sa.ColumnElement[bool]:
    """Records outlive devices, so an unknown name is no error. Nor may a tenant learn which names exist."""
    by_part = sa.select(Device.uuid).join(Deployable).where(Deployable.name == device, ~Deployable.is_pool)
    if uuid := names.as_uuid(device) or session.scalar(by_part):
        return UsageRecord.device_uuid == uuid
    host, addresses = names.parse_device_name(device)
    hostnames = {host, *session.scalars(sa.select(Host.hostname).where(Host.name == host))}
    return UsageRecord.hostname.in_(hostnames) & UsageRecord.address.in_(addresses)
