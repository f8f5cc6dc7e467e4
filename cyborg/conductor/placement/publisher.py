"""Bringing Placement in line with the database."""

import logging
import random
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import partial

import sqlalchemy as sa

from cyborg.conductor import publishing
from cyborg.conductor.placement.desired import (
    DesiredProvider,
    desired_provider,
    is_ours,
    needs_allocations,
    traits_to_publish,
)
from cyborg.conductor.placement.loading import due_by_host, load
from cyborg.conductor.placement.nova_watch import NovaWatch
from cyborg.conductor.placement.providers import NoRoot, Providers
from cyborg.conductor.transaction import Transaction, TransactionRunner
from cyborg.db.models import Deployable, Device, Host
from cyborg.db.types import Timestamp
from cyborg.objects import names
from cyborg.objects.errors import Unavailable
from cyborg.objects.ids import DeployableId
from cyborg.openstack.placement import (
    BadReference,
    Gone,
    Inventory,
    InventoryInUse,
    Placement,
    Refused,
    StaleGeneration,
)

LOG = logging.getLogger(__name__)
_BATCH = 32
# How long a dead conductor's providers wait for another.
_LEASE = 15
_MAX_BACKOFF = 15
_RACES = 10


@dataclass(frozen=True, slots=True)
class _Published:
    generation: int
    traits: frozenset[str]
    inventories: Mapping[str, Inventory]


class Publisher:
    """There are two queues, so that a release never waits behind a fleet's reports or audits."""

    def __init__(self, transactions: TransactionRunner, placement: Placement, nova: NovaWatch) -> None:
        self._transactions = transactions
        self._placement = placement
        self._nova = nova
        self._providers = Providers(transactions, placement)

    def publish_due(self, *, urgent: bool) -> bool:
        """Return whether there was anything to do."""
        hosts = due_by_host(
            self._transactions, Deployable.publish_due, _BATCH, Deployable.publish_urgent == urgent
        )
        if len(hosts) == 1:
            self._publish_host(hosts[0])
        elif hosts:
            with ThreadPoolExecutor(self._transactions.options.publisher_threads, "publisher") as pool:
                list(pool.map(self._publish_host, hosts))
        return bool(hosts)

    def publish_now(self, ids: Collection[DeployableId]) -> None:
        """Beside the queues, which may be at the same providers. What fails here is left to them."""
        query = sa.select(Deployable, Host).select_from(Deployable).join(Device).join(Host)
        with suppress(Refused, Unavailable):
            with self._transactions.autocommit() as session:
                rows = session.execute(query.where(Deployable.id.in_(ids))).all()
            for deployable, host in rows:
                for _ in range(_RACES):
                    with suppress(StaleGeneration):
                        self._publish(deployable, host, self._transactions.now())
                        break

    def _publish_host(self, ids: Sequence[DeployableId]) -> None:
        """One by one, so that the root is looked for once, and no two calls lock one tree in Placement."""
        if not self._transactions.lease_together(Deployable.publish_due, _LEASE, ids):
            return
        query = sa.select(Deployable, Host).select_from(Deployable).join(Device).join(Host)
        # A failure can postpone the rest of the host, so one that always fails must not come first.
        query = query.where(Deployable.id.in_(ids)).order_by(Deployable.publish_failures, Deployable.id)
        with self._transactions.autocommit() as session:
            rows = session.execute(query).all()
        # A host's providers are audited together, and hosts that were found together are not.
        spread = timedelta(seconds=self._transactions.options.audit_interval * random.uniform(0.5, 1))
        first_audit = self._transactions.now() + spread
        for index, (deployable, host) in enumerate(rows):
            try:
                self._publish(deployable, host, first_audit)
            except StaleGeneration:
                self._retry_in(0, [deployable])
            except NoRoot as error:
                self._back_off([one for one, _ in rows[index:]], error)
                return
            except Refused as error:
                self._back_off([deployable], error)
            except Unavailable:
                self._retry_in(1, [one for one, _ in rows[index:]])
                self._retry_in(1, [deployable], publish_failures=deployable.publish_failures + 1)
                raise

    def _publish(self, earlier: Deployable, host: Host, first_audit: datetime) -> None:
        published = self._read_or_create(earlier, host)
        # Read after Placement's generation: a conductor that knew more has raised that, or will.
        loaded = load(self._transactions, [earlier.id])
        if loaded and self._nova.fill_in(loaded[0]):
            loaded = load(self._transactions, [earlier.id])
        if not loaded:
            return
        deployable = loaded[0].deployable
        allocations = (
            self._placement.consumers_of(deployable.provider_uuid) if needs_allocations(loaded[0]) else {}
        )
        wanted = desired_provider(loaded[0], allocations)
        generation = self._write_traits(deployable, wanted, published)
        generation, classes = self._write_inventories(
            deployable, wanted, replace(published, generation=generation)
        )
        # Otherwise an old class is still to be removed.
        is_whole = classes == list(wanted.inventories)
        digest = wanted.digest(generation) if is_whole else None
        self._settle(deployable, classes, generation, digest, first_audit)

    def _read_or_create(self, deployable: Deployable, host: Host) -> _Published:
        if deployable.audit_due is not None:
            try:
                return self._read(deployable.provider_uuid)
            except Gone:
                LOG.warning("The provider %s has vanished from Placement.", deployable.name)
        if created := self._providers.create(deployable, host):
            return _Published(created.generation, frozenset(), {})
        return self._read(deployable.provider_uuid)

    def _read(self, uuid: str) -> _Published:
        traits, generation = self._placement.traits(uuid)
        if names.NOVA_TRAIT in traits:
            raise Refused(f"Its provider has {names.NOVA_TRAIT}, so it is not ours to change.")
        return _Published(generation, traits, self._placement.inventories(uuid))

    def _write_traits(self, deployable: Deployable, wanted: DesiredProvider, published: _Published) -> int:
        """They go first, so that new capacity is never matched by its old description."""
        if (traits := traits_to_publish(published.traits, deployable, wanted)) == published.traits:
            return published.generation
        try:
            return self._placement.set_traits(deployable.provider_uuid, published.generation, traits)
        except BadReference:
            # A trait that this Placement does not know must not keep a device on offer.
            if all(one.reserved == one.total for one in wanted.inventories.values()):
                self._write_inventories(deployable, wanted, published)
            raise

    def _write_inventories(
        self, deployable: Deployable, wanted: DesiredProvider, published: _Published
    ) -> tuple[int, list[str]]:
        """Return the generation, and the classes that are ours, afterwards."""
        old = {name: one for name, one in published.inventories.items() if name not in wanted.inventories}
        retired = {
            name: replace(one, reserved=one.total) for name, one in old.items() if is_ours(name, deployable)
        }
        inventories = {**{name: old[name] for name in old.keys() - retired.keys()}, **wanted.inventories}
        generation = published.generation
        write = partial(self._placement.set_inventories, deployable.provider_uuid, generation)
        try:
            if inventories != published.inventories:
                generation = write(inventories)
                LOG.info("Published %s: %s.", deployable.name, dict(wanted.inventories))
        except InventoryInUse:
            # A class that still has allocations stays, reserved, until an audit can remove it.
            if inventories | retired != published.inventories:
                generation = write(inventories | retired)
            return generation, [*wanted.inventories, *retired]
        return generation, list(wanted.inventories)

    def _settle(
        self, seen: Deployable, classes: list[str], generation: int, digest: str | None, first_audit: datetime
    ) -> None:
        """It takes no lock: a change that commits after it has raised the revision and set the time anew."""
        unchanged = sa.update(Deployable).where(
            Deployable.id == seen.id, Deployable.revision == seen.revision
        )
        settled = unchanged.values(
            publish_due=None,
            unpublished_since=None,
            publish_failures=0,
            published_digest=digest,
            published_generation=generation,
            published_at=self._transactions.now(),
            owned_traits=seen.traits,
            owned_classes=classes,
            has_size_classes=None if seen.has_size_classes is None else True,
            audit_due=sa.func.coalesce(Deployable.audit_due, sa.literal(first_audit, Timestamp)),
        )
        if not self._transactions.write(settled):
            self._transactions.run(
                partial(_publish_again, seen=seen, classes=classes, first_audit=first_audit)
            )

    def _back_off(self, deployables: Sequence[Deployable], error: Refused) -> None:
        failures = deployables[0].publish_failures + 1
        if failures.bit_count() == 1:
            LOG.warning("%s is not published: %s", deployables[0].name, error.message)
        self._retry_in(min(failures, _MAX_BACKOFF), deployables, publish_failures=failures)

    def _retry_in(self, seconds: float, deployables: Sequence[Deployable], **values: int) -> None:
        due = self._transactions.now() + timedelta(seconds=seconds)
        chosen = Deployable.id.in_([one.id for one in deployables])
        self._transactions.write(sa.update(Deployable).where(chosen).values(publish_due=due, **values))


def _publish_again(
    transaction: Transaction, seen: Deployable, classes: list[str], first_audit: datetime
) -> None:
    """What was just written may have overwritten, or followed, a newer state that another published."""
    transaction.lock([seen.device_id])
    if (deployable := transaction.session.get(Deployable, seen.id)) is None:
        return
    deployable.publish_failures, deployable.unpublished_since = 0, None
    if seen.has_size_classes is not None:
        deployable.has_size_classes = True
    deployable.audit_due = deployable.audit_due or first_audit
    deployable.owned_traits = [*deployable.owned_traits, *seen.traits]
    deployable.owned_classes = [*deployable.owned_classes, *classes]
    transaction.is_background = not deployable.publish_urgent
    publishing.republish(transaction, deployable)
