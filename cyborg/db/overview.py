"""What the hardware has, and who holds it. Each call takes a fixed number of statements."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple, cast

import sqlalchemy as sa

from cyborg.db import host_summaries, supply
from cyborg.db.attention import Attention, sifted
from cyborg.db.listing import Filters, Page, conditions, narrow
from cyborg.db.models import Deployable, Device, Handle, Host, Request
from cyborg.db.queries import DeviceRow, Queries
from cyborg.db.tenancy import private_image, visible_to
from cyborg.objects.commands import Caller
from cyborg.objects.ids import DeployableId, DeviceId, HostId
from cyborg.objects.profiles import MEMORY_CLASS
from cyborg.objects.rules.availability import Reason, Refusal, Wanted, why_unavailable, why_withdrawn
from cyborg.objects.rules.capacity import kind_of
from cyborg.objects.rules.pools import PoolSupply
from cyborg.objects.rules.supply import Supply
from cyborg.objects.states import HOLDING_STATES, HandleState

_ATTEMPTS = 3
_FEW_DEVICES = 500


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
    obstacle: Reason | None


class StockRow(NamedTuple):
    id: DeployableId
    device_id: DeviceId
    host_id: HostId
    uuid: str
    name: str
    # Of the provider that offers it, which may be its pool's.
    provider_uuid: str
    stock: Stock
    # Why it cannot give what was asked about, if anything was.
    refusal: Refusal | None
    # The UUID of the tenant's image that it runs.
    private_image: str | None
    is_pool: bool
    pool_id: DeployableId | None
    pool_name: str | None
    wanted_pool_name: str | None


class SliceRow(NamedTuple):
    key: str
    amount: int
    cells: list[int]
    state: HandleState


class HostTree(NamedTuple):
    # Each by the id of what it belongs to.
    devices: Mapping[HostId, list[DeviceRow]]
    deployables: Mapping[DeviceId, list[StockRow]]
    pools: Mapping[HostId, list[StockRow]]
    holders: Mapping[DeployableId | None, list[tuple[Request, Handle | None]]]
    # All that each GPU could make.
    slices: Mapping[DeployableId, list[SliceRow]]
    # The handles with a holder that only their host knows of. Only admins see them.
    with_unknown_holder: Mapping[DeployableId, list[Handle]]
    held_through_nova: Mapping[DeployableId, list[Handle]]


def stocks(queries: Queries, filters: Filters, now: datetime, wanted: Wanted | None) -> list[StockRow]:
    """One for each provider that offers anything, so a pool stands for its cards."""
    where = {name: value for name, value in filters.items() if name != "resource_class"}
    chosen = [*conditions(Deployable, where), ~Deployable.owned_by_nova]
    if name := filters.get("resource_class"):
        chosen.append((Deployable.resource_class == name) | Device.is_fabric_switch)
    with queries.session() as session:
        parts = supply.parts(session, chosen, now, in_detail=wanted is not None)
    offered = (one for one in _stocks(parts, wanted) if one.pool_id is None)
    return [one for one in offered if name in (None, one.stock.resource_class)]


def example_stocks(
    queries: Queries, resource_class: str | None, now: datetime, wanted: Wanted | None
) -> list[tuple[StockRow, int]]:
    """Of each kind of provider: one, and how many there are. It reads only as many hosts as that takes."""
    for _ in range(_ATTEMPTS):
        with queries.session() as session:
            kinds, parts = host_summaries.kinds_of_providers(session, resource_class, now)
        examples: dict[tuple[HostId, str], StockRow] = {}
        for host_id in {one.host_id for one in kinds}:
            rows = {row.provider_uuid: row for row in _stocks(parts[host_id], wanted) if row.pool_id is None}
            for listing in host_summaries.listings(parts[host_id]):
                examples.setdefault((host_id, kind_of(listing, placed=False)), rows[listing.provider.uuid])
        found = [(row, one.providers) for one in kinds if (row := examples.get((one.host_id, one.kind)))]
        # Otherwise an example has changed since it was counted.
        if len(found) == len(kinds):
            break
    return found


class HostSearch(NamedTuple):
    """Each part that is given narrows it."""

    of_devices: Filters
    # An agent's name or a root provider's.
    name: str | None = None
    name_contains: str | None = None
    is_drained: bool | None = None
    is_up: bool | None = None
    attention: Attention | None = None


def hosts(queries: Queries, search: HostSearch, page: Page, now: datetime) -> Sequence[Host]:
    """Those that have such devices."""
    query, attention = sa.select(Host), search.attention
    if search.name is not None:
        query = query.where(Host.goes_by(search.name))
    if (part := search.name_contains) is not None:
        has_part = Host.name.icontains(part, autoescape=True) | Host.hostname.icontains(part, autoescape=True)
        # SQLite's patterns end at a NUL, which no host's name has.
        query = query.where(sa.false() if "\0" in part else has_part)
    if search.is_drained is not None:
        query = query.where(Host.is_drained() if search.is_drained else Host.drained_at.is_(None))
    if search.is_up is not None:
        query = query.where(Host.is_alive(now) if search.is_up else Host.is_down(now))
    if attention:
        chosen = (*conditions(Device, search.of_devices), attention.may_match())
        query = query.where(Host.id.in_(sa.select(Device.host_id).where(*chosen)))
    elif search.of_devices:
        query = query.where(_has_device(queries, search.of_devices))

    def read(part: Page) -> Sequence[Host]:
        with queries.session() as session:
            return session.scalars(narrow(session, query, Host, {}, part)).all()

    def with_devices(found: Sequence[Host]) -> list[Host]:
        ids = {row.device.host_id for row in _devices_of(queries, search, [one.id for one in found])}
        return [one for one in found if one.id in ids]

    return sifted(page, read, with_devices, lambda host: host.uuid) if attention else read(page)


def _has_device(queries: Queries, filters: Filters) -> sa.ColumnElement[bool]:
    """Few devices lead to their hosts. If there are many, a page is soon filled by trying each host."""
    matching = sa.select(Device.host_id).where(*conditions(Device, filters))
    with queries.session() as session:
        host_ids = session.scalars(matching.limit(_FEW_DEVICES + 1)).all()
    if len(host_ids) <= _FEW_DEVICES:
        return Host.id.in_(set(host_ids))
    # MariaDB would turn an EXISTS into a list of all those devices.
    return matching.where(Device.host_id == Host.id).limit(1).scalar_subquery().is_not(None)


def _devices_of(queries: Queries, search: HostSearch, host_ids: list[HostId]) -> list[DeviceRow]:
    rows = queries.devices({**search.of_devices, "host_id": host_ids})
    return list(filter(search.attention.matches, rows)) if search.attention else rows


def tree(
    queries: Queries, caller: Caller, hosts: Sequence[Host], search: HostSearch, now: datetime
) -> HostTree:
    """The hosts, with those of their devices that the search chooses."""
    with queries.session() as session:
        host_ids = [one.id for one in hosts]
        found = HostTree(*(defaultdict(list) for _ in HostTree._fields))
        for row in _stocks(supply.parts(session, [Device.host_id.in_(host_ids)], now, in_detail=False)):
            (found.pools[row.host_id] if row.is_pool else found.deployables[row.device_id]).append(row)
        for request, handle in session.execute(_holders(caller, host_ids)):
            found.holders[request.deployable_id].append((request, handle))
        for deployable_id, key, amount, cells, state in session.execute(_slices(host_ids)):
            if cells:
                found.slices[deployable_id].append(SliceRow(key, amount, cells, state))
        for handle in session.scalars(_held_without_request(caller, host_ids)):
            kind = found.with_unknown_holder if handle.unknown_request else found.held_through_nova
            kind[handle.deployable_id].append(handle)
    for device in _devices_of(queries, search, host_ids):
        found.devices[device.device.host_id].append(device)
    return found


def _holders(caller: Caller, host_ids: Sequence[HostId]) -> sa.Select[Request, Handle]:
    """With the requests that still wait for a handle."""
    return (
        sa.select(Request, Handle)
        .join(Deployable, Deployable.id == Request.deployable_id)
        .join(Device, Device.id == Deployable.device_id)
        .outerjoin(Handle, Handle.id == Request.handle_id)
        .where(Device.host_id.in_(host_ids), visible_to(caller))
        .where(Request.state.in_(HOLDING_STATES))
        .order_by(Request.id)
    )


def _slices(host_ids: Sequence[HostId]) -> sa.Select[*tuple[Any, ...]]:
    columns = (Handle.deployable_id, Handle.key, Handle.amount, Handle.cells, Handle.state)
    chosen = Device.host_id.in_(host_ids) & (Deployable.resource_class == MEMORY_CLASS)
    return sa.select(*columns).join(Deployable).join(Device).where(chosen).order_by(Handle.id)


def _held_without_request(caller: Caller, host_ids: Sequence[HostId]) -> sa.Select[Handle]:
    is_unknown = Handle.unknown_request.is_not(None)
    is_novas = Device.owned_by_nova & (Handle.state == HandleState.HELD)
    is_own = ~is_unknown & Handle.nova_project.is_not(None) & (Handle.nova_project == caller.project_id)
    chosen = Device.host_id.in_(host_ids) & (is_unknown | is_novas if caller.is_admin else is_novas & is_own)
    return sa.select(Handle).join(Deployable).join(Device).where(chosen).order_by(Handle.id)


def _stocks(parts: Sequence[supply.Part], wanted: Wanted | None = None) -> Iterator[StockRow]:
    members = supply.by_pool(parts)
    names = {one.row.id: one.row.name for one in parts if one.row.is_pool}
    providers = {one.row.id: one.row.provider_uuid for one in parts if one.row.is_pool}
    for part in parts:
        row, has = part.row, cast("Supply | PoolSupply", part.supply)
        if row.is_pool:
            has = pool = supply.pool_supply(
                row.resource_class, members.get(row.id, ()), is_silent=part.is_silent
            )
            withdrawal, refusal = pool.withdrawal, wanted and pool.why_unavailable(wanted)
        else:
            is_in_pool = row.pool_id is not None
            withdrawal = why_withdrawn(row, part.supply, is_silent=part.is_silent, is_in_pool=is_in_pool)
            refusal = wanted and why_unavailable(
                row, part.supply, wanted, loaded_uuid=row.bitstream_id, is_silent=part.is_silent
            )
        stock = Stock(
            resource_class=row.resource_class,
            traits=tuple(sorted(row.traits)),
            total=has.total,
            free=has.free,
            held=has.held,
            cleaning=has.cleaning,
            quarantined=has.quarantined,
            sizes=has.sizes,
            step=has.step,
            obstacle=withdrawal.reason if withdrawal else None,
        )
        yield StockRow(
            row.id,
            row.device_id,
            row.host_id,
            row.uuid,
            row.name,
            providers.get(row.pool_id, row.provider_uuid),
            stock,
            refusal,
            None if row.is_pool else private_image(row.bitstream_id, row.image),
            row.is_pool,
            row.pool_id,
            names.get(row.pool_id),
            names.get(row.wanted_pool_id),
        )
