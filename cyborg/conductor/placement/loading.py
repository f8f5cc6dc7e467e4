"""Reading all that a provider is made from."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy.orm import aliased

from cyborg.conductor.transaction import TransactionRunner, due_rows
from cyborg.db.engine import Database
from cyborg.db.models import Deployable, Device, Handle, Host, Request
from cyborg.objects.ids import DeployableId, HandleId, HostId

_WANTED, _ANY_HANDLE = aliased(Deployable), aliased(Handle)
_EARLIER_HANDLES = sa.exists().where(_ANY_HANDLE.deployable_id == _WANTED.id, _ANY_HANDLE.id < Handle.id)
# A row for each handle. Only the first has the host, device and deployable, which are slow to decode.
_RECORDS = (
    sa.select(_WANTED.id, Host, Device, Deployable, Handle, Request.instance_uuid)
    .select_from(_WANTED)
    .outerjoin(Handle, Handle.deployable_id == _WANTED.id)
    .outerjoin(Request, (Request.handle_id == Handle.id) & (Request.resource_class == _WANTED.resource_class))
    .outerjoin(Deployable, (Deployable.id == _WANTED.id) & ~_EARLIER_HANDLES.correlate_except(_ANY_HANDLE))
    .outerjoin(Device, Device.id == Deployable.device_id)
    .outerjoin(Host, Host.id == Device.host_id)
    .where(_WANTED.id.in_(sa.bindparam("ids")) | _WANTED.pool_id.in_(sa.bindparam("ids")))
    .order_by(_WANTED.id, Handle.id)
)
# A join would let the database start from the hosts, and sort all that is due.
_HOST_ID = sa.select(Device.host_id).where(Device.id == Deployable.device_id).scalar_subquery()


class ProviderRecords(NamedTuple):
    host: Host
    device: Device
    deployable: Deployable
    handles: Sequence[Handle]
    # By the handle that each holds. A holder that asked for an earlier class is left out, as in Placement.
    consumers: Mapping[HandleId, str]
    # A pool's cards.
    members: Sequence[ProviderRecords] = ()

    @property
    def offered_handles(self) -> list[Handle]:
        if self.deployable.pool_id is not None:
            return []
        return [handle for one in (self, *self.members) for handle in one.handles]


def load(
    transactions: TransactionRunner | Database, deployable_ids: Collection[DeployableId]
) -> list[ProviderRecords]:
    """One statement, so that the records agree with each other. A retired deployable is left out."""
    with transactions.autocommit() as session:
        found = session.execute(_RECORDS, {"ids": list(deployable_ids)}).all()
    loaded = []
    for _, group in groupby(found, lambda row: row[0]):
        rows = list(group)
        _, host, device, deployable, *_ = rows[0]
        handles = [handle for *_, handle, _ in rows if handle is not None]
        consumers = {handle.id: consumer for *_, handle, consumer in rows if consumer}
        loaded.append(ProviderRecords(host, device, deployable, handles, consumers))
    return [
        one._replace(members=[other for other in loaded if other.deployable.pool_id == one.deployable.id])
        if one.deployable.is_pool
        else one
        for one in loaded
        if one.deployable.id in deployable_ids
    ]


def due_by_host(
    transactions: TransactionRunner, column: Any, limit: int, *chosen: sa.ColumnElement[bool]
) -> list[list[DeployableId]]:
    """The ids of the deployables whose time in `column` came first, with those of each host together."""
    by_host: dict[HostId, list[DeployableId]] = {}
    query = due_rows(column).add_columns(_HOST_ID).where(*chosen)
    for deployable_id, host_id in transactions.read(query, now=transactions.now(), limit=limit):
        by_host.setdefault(host_id, []).append(deployable_id)
    return list(by_host.values())
