"""Finding the devices that need attention, without reading those that need none.

`Device.concerns` and the hosts' heartbeats narrow the search by their indexes, and `concerns_of` decides.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import TypeVar

import sqlalchemy as sa

from cyborg.db.listing import Filters, Page
from cyborg.db.models import Device, Host
from cyborg.db.queries import DeviceRow, Queries
from cyborg.objects.rules.availability import Concern

T = TypeVar("T")
_FEWEST_READ = 100


@dataclass(frozen=True, slots=True)
class Attention:
    """A search for the devices with this concern, or with any."""

    concern: Concern | None
    now: datetime

    def matches(self, row: DeviceRow) -> bool:
        concerns = row.concerns(self.now)
        return self.concern in concerns if self.concern else bool(concerns)

    def may_match(self) -> sa.ColumnElement[bool]:
        """A union, since no database answers an OR across two tables from their indexes."""
        ids, searches = sa.select(Device.id).correlate(None), []
        if self.concern in (None, Concern.SILENT):
            down = sa.select(Host.id).where(Host.is_down(self.now)).correlate(None)
            searches.append(ids.where(Device.host_id.in_(down)))
        if self.concern is not Concern.SILENT:
            has_it = [Device.concerns.contains(self.concern, autoescape=True)] if self.concern else []
            # SQLite takes an open range for a large part of the table.
            noted = Device.concerns.between("a", "z")
            searches += [ids.where(Device.concerns.is_(None)), ids.where(noted, *has_it)]
        return Device.id.in_(sa.select(sa.union_all(*searches).subquery().c.id))


def devices(queries: Queries, attention: Attention, filters: Filters, page: Page) -> list[DeviceRow]:
    return sifted(
        page,
        lambda part: queries.devices(filters, part, attention.may_match()),
        lambda rows: list(filter(attention.matches, rows)),
        lambda row: row.device.uuid,
    )


def sifted(
    page: Page,
    read: Callable[[Page], Sequence[T]],
    keep: Callable[[Sequence[T]], list[T]],
    uuid_of: Callable[[T], str],
) -> list[T]:
    """A page of what `keep` leaves. It reads on until that is full, since a short page ends a list."""
    if page.limit is None or page.sort_key != "id":
        return keep(read(replace(page, limit=None)))[: page.limit]
    found: list[T] = []
    part = replace(page, limit=max(page.limit, _FEWEST_READ))
    while True:
        found += keep(rows := read(part))
        if len(found) >= page.limit or len(rows) != part.limit:
            return found[: page.limit]
        part = replace(part, marker=uuid_of(rows[-1]))
