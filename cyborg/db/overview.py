"""What the hardware has, and who holds it. Each call takes a fixed number of statements."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy.orm import Session

from cyborg.db.listing import Filters, Page, conditions, narrow
from cyborg.db.models import Deployable, Device, Handle, Host, Request
from cyborg.db.queries import DeviceRow, Queries
from cyborg.db.tenancy import visible_to
from cyborg.objects.commands import Caller
from cyborg.objects.states import TAKEN_STATES, DeviceStatus, HandleState, Obstacle, RequestState


@dataclass(frozen=True, slots=True)
class Stock:
    """What one deployable has: in units, or in gigabytes of a sized class."""

    resource_class: str
    traits: tuple[str, ...]
    total: int
    free: int
    held: int
    cleaning: int
    quarantined: int
    # The slices that it can make; or, for volumes, what every size is a multiple of.
    sizes: tuple[int, ...] | None
    step: int | None
    obstacle: Obstacle | None


class StockRow(NamedTuple):
    id: int
    device_id: int
    uuid: str
    name: str
    provider_uuid: str
    stock: Stock


class HostTree(NamedTuple):
    hosts: Sequence[Host]
    # Each by the id of what it belongs to.
    devices: Mapping[int, list[DeviceRow]]
    deployables: Mapping[int, list[StockRow]]
    holders: Mapping[int | None, list[tuple[Request, Handle | None]]]


class _Handles(NamedTuple):
    """Those of one deployable that are alike."""

    state: HandleState
    is_usable: bool
    needs_agent: bool
    amount: int
    number: int


def stocks(queries: Queries, filters: Filters, now: datetime) -> list[StockRow]:
    with queries.session() as session:
        return _stocks(session, list(conditions(Deployable, filters)), now)


def tree(
    queries: Queries, caller: Caller, host: str | None, of_devices: Filters, page: Page, now: datetime
) -> HostTree:
    """The hosts that have such devices, with only those. `host` is an agent's name or a root provider's."""
    query = sa.select(Host)
    if host is not None:
        query = query.where(Host.goes_by(host))
    if of_devices:
        query = query.where(Host.id.in_(sa.select(Device.host_id).where(*conditions(Device, of_devices))))
    with queries.session() as session:
        hosts = session.scalars(narrow(session, query, Host, {}, page)).all()
        host_ids = [one.id for one in hosts]
        found = HostTree(hosts, defaultdict(list), defaultdict(list), defaultdict(list))
        for row in _stocks(session, [Device.host_id.in_(host_ids)], now):
            found.deployables[row.device_id].append(row)
        for request, handle in session.execute(_holders(caller, host_ids)):
            found.holders[request.deployable_id].append((request, handle))
    for device in queries.devices({**of_devices, "host_id": host_ids}):
        found.devices[device.device.host_id].append(device)
    return found


def _holders(caller: Caller, host_ids: Sequence[int]) -> sa.Select[Request, Handle]:
    """With the requests that still wait for a handle."""
    return (
        sa.select(Request, Handle)
        .join(Deployable, Deployable.id == Request.deployable_id)
        .join(Device, Device.id == Deployable.device_id)
        .outerjoin(Handle, Handle.id == Request.handle_id)
        .where(Device.host_id.in_(host_ids), visible_to(caller))
        .where(Request.state.in_((RequestState.BIND_STARTED, RequestState.BOUND)))
        .order_by(Request.id)
    )


def _stocks(session: Session, chosen: Iterable[sa.ColumnElement[bool]], now: datetime) -> list[StockRow]:
    """Plain columns, and handles counted by the database, since a class may have 100,000 providers."""
    query = sa.select().select_from(Deployable).join(Device).join(Host).where(*chosen)
    alike = (Handle.deployable_id, Handle.state, Handle.is_usable, Handle.needs_agent, Handle.amount)
    counts = query.join(Handle).where(~Handle.companion).add_columns(*alike, sa.func.count()).group_by(*alike)
    handles = defaultdict(list)
    for deployable_id, *facts in session.execute(counts):
        handles[deployable_id].append(_Handles(*facts))
    rows = session.execute(
        query.add_columns(
            *Deployable.__table__.c["id", "device_id", "uuid", "name", "provider_uuid"],
            *Deployable.__table__.c["resource_class", "traits", "pool"],
            *Device.__table__.c["missing", "status", "problem", "image"],
            *Host.__table__.c["silent", "alive_until"],
        ).order_by(Deployable.id)
    )
    return [
        StockRow(
            row.id, row.device_id, row.uuid, row.name, row.provider_uuid, _stock(row, handles[row.id], now)
        )
        for row in rows
    ]


def _stock(row: Any, handles: Sequence[_Handles], now: datetime) -> Stock:
    amounts = Counter[HandleState]()
    for some in handles:
        if some.is_usable or some.state is not HandleState.FREE:
            amounts[some.state] += some.amount * some.number
    total, free, sizes, step = amounts.total(), amounts[HandleState.FREE], None, None
    if pool := row.pool:
        total, free = pool.total, max(pool.total - pool.taken_by_others - (total - free), 0)
        if pool.template:
            step = pool.step
        else:
            sizes = tuple(sorted({some.amount for some in handles if some.is_usable}))
    return Stock(
        resource_class=row.resource_class,
        traits=tuple(sorted(row.traits)),
        total=total,
        free=free,
        held=sum(amounts[state] for state in TAKEN_STATES),
        # Work on a whole GPU sets aside every slice that it could make, and those overlap.
        cleaning=min(amounts[HandleState.RECLAIMING], total),
        quarantined=min(amounts[HandleState.QUARANTINED], total),
        sizes=sizes,
        step=step,
        obstacle=_obstacle(row, handles, now, makes_handles=step is not None),
    )


def _obstacle(
    row: Any, handles: Sequence[_Handles], now: datetime, *, makes_handles: bool
) -> Obstacle | None:
    if row.status is not DeviceStatus.ENABLED:
        return Obstacle.DISABLED
    needs_agent = makes_handles or any(some.needs_agent for some in handles)
    if row.silent or (needs_agent and row.alive_until < now):
        return Obstacle.SILENT
    if row.missing or row.problem or not (makes_handles or any(some.is_usable for some in handles)):
        return Obstacle.UNHEALTHY
    return Obstacle.PRIVATE_IMAGE if row.image and row.image.is_private else None
