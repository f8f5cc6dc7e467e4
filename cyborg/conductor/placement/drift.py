"""Finding the providers that somebody else has changed, from one list of them all, and auditing those next.

Every edit of a provider's traits or inventories, and every new allocation, raises its generation. Placement
lists a provider in a small part of the time that it takes to answer for one alone.
"""

from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta
from typing import Any

import sqlalchemy as sa

from cyborg.conductor import publishing
from cyborg.conductor.transaction import TransactionRunner
from cyborg.db.models import ConductorRecord, Deployable, Device, Host
from cyborg.objects import names
from cyborg.objects.ids import DeployableId
from cyborg.objects.nova_owned import ONE_TIME_USE
from cyborg.openstack.placement import Placement, Provider

_ROWS_AT_ONCE = 2000
_LAST_CHECK = sa.select(sa.func.max(ConductorRecord.drift_checked_at))
_DEPLOYABLES = (
    sa.select(Deployable.id).select_from(Deployable).join(Device).where(Deployable.audit_due.is_not(None))
)
# The publisher and the keeper are about to read those that are due.
_OURS = (
    _DEPLOYABLES.add_columns(Deployable.provider_uuid, Deployable.published_generation)
    .add_columns(Deployable.name, Host.root_provider_uuid)
    .join(Host)
    .where(~Deployable.owned_by_nova, Deployable.publish_due.is_(None))
)
_NOVAS = _DEPLOYABLES.add_columns(Deployable.nova_provider_uuid, Deployable.nova_generation).where(
    Deployable.owned_by_nova == sa.true(),
    Deployable.nova_provider_uuid.is_not(None),
    Deployable.nova_due.is_(None),
    ~Device.missing & ~Device.is_left_to_nova,
)


class DriftCheck:
    def __init__(self, transactions: TransactionRunner, placement: Placement, conductor_name: str) -> None:
        self._transactions = transactions
        self._placement = placement
        self._conductor_name = conductor_name
        self._checked_at = datetime.min

    def check_if_due(self) -> None:
        """One conductor checks for all. Two that start in the same instant only repeat each other."""
        transactions, now = self._transactions, self._transactions.now()
        interval = timedelta(seconds=transactions.options.drift_interval)
        if now < self._checked_at + interval:
            return
        self._checked_at = transactions.read(_LAST_CHECK)[0][0] or datetime.min
        if now < self._checked_at + interval:
            return
        self._checked_at = now
        own = sa.update(ConductorRecord).where(ConductorRecord.name == self._conductor_name)
        transactions.write(own.values(drift_checked_at=now))
        self._audit_next(self._changed_of_ours())
        self._audit_next(self._changed_of_novas())

    def _changed_of_ours(self) -> list[DeployableId]:
        if not self._transactions.read(_OURS.limit(1)):
            return []
        listed = self._providers_with(names.OWNER_TRAIT)
        return [
            deployable_id
            for deployable_id, uuid, generation, name, root in self._rows(_OURS)
            if (provider := listed.get(uuid)) is None
            or (provider.name, provider.parent_uuid) != (name, root)
            # Release 19 recorded none. The paced audit fills it in.
            or generation not in (None, provider.generation)
        ]

    def _changed_of_novas(self) -> list[DeployableId]:
        if not self._transactions.read(_NOVAS.limit(1)):
            return []
        listed = self._providers_with(ONE_TIME_USE)
        return [
            deployable_id
            for deployable_id, uuid, generation in self._rows(_NOVAS)
            if uuid not in listed or listed[uuid].generation != generation
        ]

    def _providers_with(self, trait: str) -> Mapping[str, Provider]:
        return {one.uuid: one for one in self._placement.providers(required=trait)}

    def _rows(self, query: sa.Select[Any]) -> Iterator[Any]:
        page = query.where(Deployable.id > sa.bindparam("after")).order_by(Deployable.id).limit(_ROWS_AT_ONCE)
        rows = self._transactions.read(page, after=0)
        yield from rows
        while len(rows) == _ROWS_AT_ONCE:
            rows = self._transactions.read(page, after=rows[-1].id)
            yield from rows

    def _audit_next(self, ids: list[DeployableId]) -> None:
        for start in range(0, len(ids), _ROWS_AT_ONCE):
            chosen = sa.update(Deployable).where(Deployable.id.in_(ids[start : start + _ROWS_AT_ONCE]))
            self._transactions.write(chosen.values(audit_due=publishing.AHEAD_OF_ALL))
