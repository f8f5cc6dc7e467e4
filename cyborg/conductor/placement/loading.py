"""Reading all that a provider is made from."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

import sqlalchemy as sa

from cyborg.conductor import prepared
from cyborg.conductor.transaction import TransactionRunner
from cyborg.db.engine import Database
from cyborg.db.models import Deployable, Device, Handle, Host


class ProviderRecords(NamedTuple):
    host: Host
    device: Device
    deployable: Deployable
    handles: Sequence[Handle]
    # By the id of the handle that each holds. Placement counts none that came for an earlier class.
    consumers: Mapping[int, str]


def load(
    transactions: TransactionRunner | Database, deployable_ids: Collection[int]
) -> list[ProviderRecords]:
    """One statement, so that the records agree with each other. A retired deployable is left out."""
    with transactions.autocommit() as session:
        found = session.execute(prepared.RECORDS, {"ids": list(deployable_ids)}).all()
    loaded = []
    for (host, device, deployable), group in groupby(found, lambda row: tuple(row[:3])):
        rows = list(group)
        handles = [handle for *_, handle, _ in rows if handle is not None]
        consumers = {handle.id: consumer for *_, handle, consumer in rows if consumer}
        loaded.append(ProviderRecords(host, device, deployable, handles, consumers))
    return loaded


def due_by_host(
    transactions: TransactionRunner, query: sa.Select[int, int], limit: int, **values: object
) -> list[list[int]]:
    """The ids of the deployables whose time came first, with those of each host together."""
    by_host: dict[int, list[int]] = {}
    for deployable_id, host in transactions.read(query, now=transactions.now(), limit=limit, **values):
        by_host.setdefault(host, []).append(deployable_id)
    return list(by_host.values())
