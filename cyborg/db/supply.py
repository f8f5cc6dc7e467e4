"""Reading what deployables have. Plain columns, and handles counted by the database, so 100,000 are quick."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy.orm import Session

from cyborg.db.models import Deployable, Device, Handle, Host, Request
from cyborg.objects.ids import DeployableId, HostId
from cyborg.objects.rules.pools import Member, PoolSupply
from cyborg.objects.rules.ranking import Provider
from cyborg.objects.rules.supply import HandleStatus, Supply
from cyborg.objects.rules.topology import Neighbour
from cyborg.objects.states import HOLDING_STATES, Change, RequestState

_COLUMNS = (
    *(Deployable.id, Deployable.device_id, Deployable.uuid, Deployable.name, Deployable.provider_uuid),
    *(Deployable.resource_class, Deployable.traits, Deployable.sizing, Deployable.bitstream_id),
    *(Deployable.is_pool, Deployable.pool_id, Deployable.wanted_pool_id, Deployable.rival_state),
    *(Device.missing, Device.status, Device.problem, Device.prepare_error, Device.image),
    *(Device.nova_problem, Deployable.owned_by_nova),
    *(Device.class_advice, Device.nova_vgpu_provider, Device.host_id, Device.type, Device.last_address),
    *(Device.numa_node, Device.linked_sets, Device.is_fabric_switch, Device.has_rival_parts),
    *(Host.silent, Host.root_provider_uuid, Host.hostname, Device.model_name, Device.ids),
)
_HOLDER = (
    sa.select(sa.func.min(Request.instance_uuid))
    .join(Handle, Handle.id == Request.handle_id)
    .where(Handle.deployable_id == Deployable.id)
    .correlate(Deployable)
    .scalar_subquery()
)


class Part(NamedTuple):
    """A deployable. Its row has its own columns, and is a `PlacedDevice` too."""

    row: Any
    supply: Supply
    is_silent: bool
    waiters: int
    needs_agent: bool

    @property
    def member(self) -> Member:
        return Member(
            self.row.id, self.row, self.supply, self.row.bitstream_id, self.waiters, self.row.holder
        )


class HeldPlaces(NamedTuple):
    """Where a consumer's devices are on their hosts' PCI buses."""

    rows: Sequence[Any] = ()

    def beside(self, host_id: HostId, resource_class: str) -> tuple[Neighbour, ...]:
        """Those that a further device of this class, on this host, should be near."""
        return tuple(
            Neighbour((one.numa_node, *one.pcie_path), one.resource_class == resource_class)
            for one in self.rows
            if one.host_id == host_id and one.pcie_path is not None
        )


def held_places(session: Session, consumer: str, *allowed: sa.ColumnElement[bool]) -> HeldPlaces:
    query = sa.select(Device.host_id, Device.numa_node, Device.pcie_path, Request.resource_class)
    query = query.join(Request, Request.device_id == Device.id).order_by(Request.id)
    stays = Request.state.in_(HOLDING_STATES) & (Request.change.is_(None) | (Request.change == Change.ADDING))
    query = query.where(Request.instance_uuid == consumer, stays, ~Device.is_fabric_switch, *allowed)
    return HeldPlaces(session.execute(query).all())


def parts(
    session: Session, chosen: Iterable[sa.ColumnElement[bool]], now: datetime, *, in_detail: bool
) -> list[Part]:
    """Only `in_detail` tells where a slice and its card are, who waits, and who holds a linked card."""
    query = sa.select().select_from(Deployable).join(Device).join(Host).where(*chosen)
    handles, needs_agent = _handles(session, query, with_cells=in_detail)
    waiters = _waiters(session, query) if in_detail else Counter()
    path = Device.pcie_path if in_detail else sa.null().label("pcie_path")
    holder = sa.case((Device.linked_sets.is_not(None), _HOLDER)) if in_detail else sa.null()
    columns = (*_COLUMNS, path, holder.label("holder"), sa.label("is_alive", Host.is_alive(now)))
    found = []
    for row in session.execute(query.add_columns(*columns).order_by(Deployable.id)):
        supply = Supply(row.sizing, handles[row.id], row.rival_state)
        has_hardware = row.id in needs_agent or supply.step is not None or row.is_pool
        is_silent = row.silent or (has_hardware and not row.is_alive)
        found.append(Part(row, supply, is_silent, waiters[row.id], has_hardware))
    return found


def by_pool(found: Iterable[Part]) -> Mapping[DeployableId, list[Part]]:
    members = defaultdict(list)
    for part in found:
        if part.row.pool_id is not None:
            members[part.row.pool_id].append(part)
    return members


def pool_supply(resource_class: str, members: Iterable[Part], *, is_silent: bool) -> PoolSupply:
    alike = (one for one in members if one.row.resource_class == resource_class or one.row.is_fabric_switch)
    return PoolSupply((one.member for one in alike), is_silent=is_silent)


def provider_of(part: Part, cards: Sequence[Part]) -> Provider:
    row = part.row
    if row.is_pool:
        members = pool_supply(row.resource_class, cards, is_silent=part.is_silent).members
        return Provider(row.provider_uuid, tuple(members), True, part.is_silent)
    rivalry = row.device_id if row.has_rival_parts else None
    return Provider(row.provider_uuid, (part.member,), False, part.is_silent, rivalry)


def _waiters(session: Session, deployables: sa.Select[*tuple[Any, ...]]) -> Counter[DeployableId]:
    is_waiting = (Request.state == RequestState.BIND_STARTED) & Request.handle_id.is_(None)
    query = deployables.join(Request, (Request.deployable_id == Deployable.id) & is_waiting)
    return Counter(session.scalars(query.add_columns(Deployable.id)))


def _handles(
    session: Session, deployables: sa.Select[*tuple[Any, ...]], *, with_cells: bool
) -> tuple[dict[DeployableId, list[HandleStatus]], set[DeployableId]]:
    """The deployables' handles, and which deployables have one that needs an agent."""
    alike = [
        Handle.deployable_id,
        Handle.needs_agent,
        Handle.state,
        Handle.is_usable,
        Handle.companion,
        Handle.amount,
    ]
    # Each slice has other cells, so they make many more rows.
    cells = [Handle.cells, Handle.compute, Handle.is_alternative] if with_cells else []
    query = deployables.join(Handle).add_columns(sa.func.count(), *alike, *cells).group_by(*alike, *cells)
    handles: dict[DeployableId, list[HandleStatus]] = defaultdict(list)
    needs_agent = set()
    for number, deployable_id, has_hardware, state, is_usable, companion, amount, *rest in session.execute(
        query
    ):
        place = frozenset((rest[0] if rest else None) or ())
        handles[deployable_id] += [
            HandleStatus(state, is_usable, companion, amount, place, *rest[1:])
        ] * number
        if has_hardware:
            needs_agent.add(deployable_id)
    return handles, needs_agent
