"""Filters, sorting and paging, alike for every table that the API lists."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import sqlalchemy as sa
from sqlalchemy.orm import Session

from cyborg.db.device_state import is_in_state
from cyborg.db.models import Attribute, Deployable, Device, Host, Operation, Record, Request
from cyborg.objects.errors import Invalid, quoted
from cyborg.objects.states import DeviceState

S = TypeVar("S", bound="sa.Select[*tuple[Any, ...]]")
# A field's name, and the value that it must have or a collection of those that it may have.
Filters = Mapping[str, object]

_IS_STANDALONE = Request.instance_uuid.is_not(None) & ~Request.of_server
# Their lists join the tables that they belong to.
_JOINED = (Attribute, Deployable, Device, Operation)
# Fields that the API shows under another name, or takes from another table.
_BORROWED: Mapping[type[Record], Mapping[str, Any]] = {
    Device: {"hostname": Host.hostname},
    Deployable: {"hostname": Host.hostname, "device_uuid": Device.uuid, "rp_uuid": Deployable.provider_uuid},
    Operation: {"hostname": Host.hostname, "device_uuid": Device.uuid},
    Request: {"device_profile_name": Request.profile_name, "device_rp_uuid": Request.provider_uuid},
}


@dataclass(frozen=True, slots=True)
class Page:
    limit: int | None = None
    # The UUID of the row before the first one wanted. The sort key must then be one that is never null.
    marker: str | None = None
    sort_key: str = "id"
    descending: bool = False


EVERYTHING = Page()


def conditions(table: type[Record], filters: Filters) -> Iterable[sa.ColumnElement[bool]]:
    for field, wanted in filters.items():
        if table is Request and field == "consumer_uuid":
            yield Request.of_consumer(str(wanted))
        elif table is Request and field == "standalone":
            yield _IS_STANDALONE if wanted == "true" else ~_IS_STANDALONE
        elif table is Device and field == "device_state":
            yield is_in_state(DeviceState(str(wanted)))
        elif isinstance(wanted, list | tuple | frozenset):
            yield _column(table, field).in_(wanted)
        else:
            yield _column(table, field) == wanted


def narrow(
    session: Session,
    query: S,
    table: type[Record],
    filters: Filters,
    page: Page,
    *allowed: sa.ColumnElement[bool],
) -> S:
    keys = [_column(table, field) for field in dict.fromkeys((page.sort_key, "id"))]
    order, chosen = (
        [key.desc() if page.descending else key for key in keys],
        [*allowed, *conditions(table, filters)],
    )
    if page.marker is not None:
        marker = sa.select(*keys).where(table.uuid == page.marker, *allowed)
        if (last := session.execute(marker).first()) is None:
            raise Invalid(f"The marker {quoted(page.marker)} was not found.")
        chosen.append(_after(keys, last, descending=page.descending))
    if page.limit and table in _JOINED and not _BORROWED.get(table, {}).keys() & {*filters, page.sort_key}:
        # Given the joins too, MariaDB would start from the smallest table, and sort the whole fleet.
        own = [] if query.whereclause is None else [query.whereclause]
        ids = sa.select(table.id).where(*own, *chosen).order_by(*order).limit(page.limit).subquery()
        return query.join(ids, ids.c.id == table.id).order_by(*order)
    return query.where(*chosen).order_by(*order).limit(page.limit)


def _after(keys: Sequence[Any], values: Sequence[Any], *, descending: bool) -> Any:
    """In a form that every database answers from an index on the first key."""
    key, value = keys[0], values[0]
    is_beyond = key < value if descending else key > value
    if len(keys) == 1:
        return is_beyond
    is_not_before = key <= value if descending else key >= value
    return is_not_before & (is_beyond | _after(keys[1:], values[1:], descending=descending))


def _column(table: type[Record], field: str) -> Any:
    borrowed = _BORROWED.get(table, {})
    return borrowed[field] if field in borrowed else getattr(table, field)
