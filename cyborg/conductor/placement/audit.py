"""The paced comparison of every provider with Placement, which finds leaks and repairs outside edits."""

import logging
from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import partial

import sqlalchemy as sa

from cyborg.conductor import publishing
from cyborg.conductor.operations import whole_device
from cyborg.conductor.placement.allocations import holders_of, without_allocation
from cyborg.conductor.placement.desired import Allocations, desired_provider
from cyborg.conductor.placement.loading import ProviderRecords, due_by_host, load
from cyborg.conductor.placement.nova_owned.changes import mark_changed
from cyborg.conductor.placement.nova_watch import NovaWatch
from cyborg.conductor.placement.providers import Providers
from cyborg.conductor.transaction import Transaction, TransactionRunner
from cyborg.db.models import Deployable, Host, Request
from cyborg.objects import names
from cyborg.objects.commands import Done
from cyborg.objects.errors import Unavailable
from cyborg.objects.ids import DeployableId, RequestId
from cyborg.objects.maintenance import AuditNow
from cyborg.openstack.placement import Gone, Placement, Provider, Refused

LOG = logging.getLogger(__name__)
_LEASE = 30
_BATCH = 64
# A provider that is deleted and made again by hand can reach its old generation with other contents.
_TRUST_GENERATIONS_FOR = timedelta(days=1)


class Audit:
    def __init__(self, transactions: TransactionRunner, placement: Placement, nova: NovaWatch) -> None:
        self._transactions = transactions
        self._placement = placement
        self._nova = nova
        self._providers = Providers(transactions, placement)
        self._tokens = 0.0
        self._refilled_at = datetime.min

    def audit_due(self) -> None:
        """Audit whole hosts, for as long as `audit_rate` allows. It is called about once a second."""
        options, now = self._transactions.options, self._transactions.now()
        earned = max((now - self._refilled_at).total_seconds(), 0) * options.audit_rate
        self._tokens, self._refilled_at = min(self._tokens + earned, 2 * options.audit_rate), now
        if self._tokens <= 0:
            return
        for ids in due_by_host(self._transactions, Deployable.audit_due, int(self._tokens) + _BATCH):
            for start in range(0, len(ids), _BATCH):
                batch = ids[start : start + _BATCH]
                if self._tokens <= 0:
                    return
                lease = min(_LEASE, options.audit_interval)
                if leased_until := self._transactions.lease_together(Deployable.audit_due, lease, batch):
                    self._tokens -= len(batch)
                    self._audit_host(batch, leased_until)

    def _audit_host(self, ids: Sequence[DeployableId], leased_until: datetime) -> None:
        """While nothing changes: a call or two for the host, one for each held provider, four statements."""
        if not (loaded := load(self._transactions, ids)):
            return
        # Read first: a request bound after Placement was asked would seem to have no allocation.
        with self._transactions.autocommit() as session:
            holders = holders_of(session, ids)
        root = loaded[0].host.root_provider_uuid
        tree = {one.uuid: one for one in self._placement.providers(in_tree=root)} if root else {}
        self._nova.check_root(loaded)
        novas = [one for one in loaded if one.deployable.owned_by_nova]
        mark_changed(self._transactions, self._placement, novas, tree)
        failures: dict[DeployableId, Unavailable] = {}
        for records in (one for one in loaded if not one.deployable.owned_by_nova):
            deployable = records.deployable
            provider, held = tree.get(deployable.provider_uuid), holders[deployable.id]
            is_in_place = bool(provider and (provider.name, provider.parent_uuid) == (deployable.name, root))
            try:
                allocations = self._allocations(records, held, is_in_place=is_in_place)
            except Unavailable as error:
                # Placement has just answered for the host, so the fault may be this provider's alone.
                failures[deployable.id] = error
                continue
            lacking = without_allocation(records, held, allocations)
            if lacking or provider is None or not self._is_unchanged(records, provider, held, allocations):
                self._transactions.run(partial(_record, seen=deployable, lacking=lacking))
        # Those whose audit was asked for again meanwhile stay due.
        done = Deployable.id.in_({*ids} - failures.keys()) & (Deployable.audit_due == leased_until)
        next_audit = self._transactions.now() + timedelta(seconds=self._transactions.options.audit_interval)
        self._transactions.write(sa.update(Deployable).where(done).values(audit_due=next_audit))
        if failures:
            raise failures.popitem()[1]

    def _allocations(
        self, records: ProviderRecords, holders: Sequence[Request], *, is_in_place: bool
    ) -> Allocations:
        deployable = records.deployable
        try:
            if not is_in_place:
                self._put_back(deployable, records.host)
            # Removing an allocation leaves the generation as it was, so there is no way round asking.
            return self._placement.consumers_of(deployable.provider_uuid) if holders else {}
        except Gone:
            return {}

    def _put_back(self, deployable: Deployable, host: Host) -> None:
        try:
            if names.NOVA_TRAIT not in self._placement.traits(deployable.provider_uuid)[0]:
                self._providers.put_back(deployable, host)
        except Gone:
            raise
        except Refused as error:
            LOG.warning("The provider %s cannot be put back in its place: %s", deployable.name, error.message)

    def _is_unchanged(
        self,
        records: ProviderRecords,
        provider: Provider,
        holders: Sequence[Request],
        allocations: Allocations,
    ) -> bool:
        """Every write of traits or inventories raises a provider's generation."""
        deployable = records.deployable
        return (
            deployable.published_generation == provider.generation
            and deployable.published_digest
            == desired_provider(records, allocations).digest(provider.generation)
            and (deployable.published_at or datetime.min) + _TRUST_GENERATIONS_FOR > self._transactions.now()
            and not deployable.unallocated
            and not any(one.device.pending_layout for one in (records, *records.members))
            and not any(request.leak_check_due for request in holders)
        )


def audit_now(transaction: Transaction, command: AuditNow) -> Done:
    """Bring the audit of these providers forward. It does nothing that the paced audit would not."""
    # One that was never published is due already, or waits for its agent after a take-over.
    chosen = Deployable.provider_uuid.in_(command.provider_uuids) & Deployable.audit_due.is_not(None)
    transaction.lock_found(sa.select(Deployable.device_id).where(chosen))
    transaction.is_background = True
    for deployable in transaction.session.scalars(sa.select(Deployable).where(chosen)):
        publishing.republish(transaction, deployable)
        publishing.audit_next(deployable)
    return Done()


def _record(transaction: Transaction, seen: Deployable, lacking: set[RequestId]) -> None:
    cards = sa.select(Deployable.device_id).where(Deployable.pool_id == seen.id)
    device_ids = {seen.device_id, *(transaction.session.scalars(cards) if seen.is_pool else ())}
    transaction.lock(device_ids)
    if (deployable := transaction.session.get(Deployable, seen.id)) is None:
        return
    holders = holders_of(transaction.session, [seen.id])[seen.id]
    for request in holders:
        if request.id not in lacking:
            request.leak_check_due = None
        elif request.of_server and request.leak_check_due is None:
            request.leak_check_due = transaction.after(transaction.options.leak_grace)
    unallocated = sum(request.amount for request in holders if request.id in lacking)
    if unallocated > deployable.unallocated:
        transaction.log(
            f"{deployable.name} has {unallocated} held units with no allocation.", logging.WARNING
        )
    transaction.is_background = unallocated == deployable.unallocated
    deployable.unallocated = unallocated
    # A change of layout that failed is tried again at this pace.
    for device in map(transaction.device, sorted(device_ids)):
        whole_device.partition_if_idle(transaction, device, transaction.host_of(device))
    # The publisher compares traits and inventories, and writes only what differs.
    publishing.republish(transaction, deployable)
