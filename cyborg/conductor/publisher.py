"""Bringing Placement in line with the database, one provider at a time."""

import logging
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from typing import NamedTuple

import sqlalchemy as sa

from cyborg.conductor.offer import Offer, offer, traits_to_publish
from cyborg.conductor.providers import Providers
from cyborg.conductor.store import Change, Store
from cyborg.db.models import Deployable, Device, Handle, Host, Request
from cyborg.objects import names
from cyborg.objects.errors import Unavailable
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
_BATCH = 20
# How long a dead conductor's providers wait for another.
_LEASE = 15
_MAX_BACKOFF = 15


class Records(NamedTuple):
    host: Host
    device: Device
    deployable: Deployable
    handles: Sequence[Handle]
    # By the id of the handle that each holds. Placement counts none that came for an earlier class.
    consumers: Mapping[int, str]


@dataclass(frozen=True, slots=True)
class _Published:
    generation: int
    traits: frozenset[str]
    inventories: Mapping[str, Inventory]


def load(store: Store, deployable_id: int) -> Records:
    """One statement, so that the records agree with each other."""
    holds_it = (Request.handle_id == Handle.id) & (Request.resource_class == Deployable.resource_class)
    query = sa.select(Host, Device, Deployable, Handle, Request.instance_uuid).select_from(Deployable)
    query = query.join(Device).join(Host).outerjoin(Handle).outerjoin(Request, holds_it)
    with store.autocommit() as session:
        rows = session.execute(query.where(Deployable.id == deployable_id)).all()
    host, device, deployable, *_ = rows[0]
    handles = [handle for *_, handle, _ in rows if handle is not None]
    consumers = {handle.id: consumer for *_, handle, consumer in rows if consumer}
    return Records(host, device, deployable, handles, consumers)


class Publisher:
    def __init__(self, store: Store, placement: Placement) -> None:
        self._store = store
        self._placement = placement
        self._providers = Providers(store, placement)

    def publish_due(self) -> bool:
        """Return whether there was anything to do."""
        was_busy = False
        for deployable_id in self._store.lease(Deployable.publish_due, _LEASE, _BATCH):
            was_busy = True
            records = load(self._store, deployable_id)
            try:
                self._publish(records)
            except StaleGeneration:
                self._retry_in(0, records.deployable)
            except Refused as error:
                self._back_off(records.deployable, error)
            except Unavailable:
                self._retry_in(1, records.deployable)
                raise
        return was_busy

    def _publish(self, earlier: Records) -> None:
        published = self._read_or_create(earlier)
        if names.NOVA_TRAIT in published.traits:
            raise Refused(f"Its provider has {names.NOVA_TRAIT}, so it is not ours to change.")
        # Read after Placement's generation: a conductor that knew more has raised that, or will.
        records = load(self._store, earlier.deployable.id)
        deployable, wanted = records.deployable, offer(*records)
        generation = published.generation
        traits = traits_to_publish(published.traits, deployable, wanted)
        # Traits go first, so that new capacity is never matched by its old description.
        if traits != published.traits:
            try:
                generation = self._placement.set_traits(deployable.provider_uuid, generation, traits)
            except BadReference:
                # A trait that this Placement does not know must not keep a device on offer.
                if all(one.reserved == one.total for one in wanted.inventories.values()):
                    self._write_inventories(deployable, wanted, published)
                raise
        classes = self._write_inventories(deployable, wanted, replace(published, generation=generation))
        self._store.change(partial(_settle, seen=deployable, classes=classes))

    def _read_or_create(self, records: Records) -> _Published:
        uuid = records.deployable.provider_uuid
        if records.deployable.audit_due is not None:
            try:
                return self._read(uuid)
            except Gone:
                LOG.warning("The provider %s has vanished from Placement.", records.deployable.name)
        created = self._providers.create(records.deployable, records.host)
        return _Published(created.generation, frozenset(), {}) if created else self._read(uuid)

    def _read(self, uuid: str) -> _Published:
        traits, generation = self._placement.traits(uuid)
        return _Published(generation, traits, self._placement.inventories(uuid))

    def _write_inventories(self, deployable: Deployable, wanted: Offer, published: _Published) -> list[str]:
        """Return the classes that are ours afterwards."""
        old = {name: one for name, one in published.inventories.items() if name not in wanted.inventories}
        retired = {
            name: replace(one, reserved=one.total)
            for name, one in old.items()
            if name in deployable.owned_classes
        }
        inventories = {**{name: old[name] for name in old.keys() - retired.keys()}, **wanted.inventories}
        write = partial(self._placement.set_inventories, deployable.provider_uuid, published.generation)
        try:
            if inventories != published.inventories:
                write(inventories)
                LOG.info("Published %s: %s.", deployable.name, dict(wanted.inventories))
        except InventoryInUse:
            # A class that still has allocations stays, reserved, until an audit can remove it.
            if inventories | retired != published.inventories:
                write(inventories | retired)
            return [*wanted.inventories, *retired]
        return list(wanted.inventories)

    def _back_off(self, deployable: Deployable, error: Refused) -> None:
        failures = deployable.publish_failures + 1
        if failures.bit_count() == 1:
            LOG.warning("%s is not published: %s", deployable.name, error.message)
        self._retry_in(min(failures, _MAX_BACKOFF), deployable, publish_failures=failures)

    def _retry_in(self, seconds: float, deployable: Deployable, **values: int) -> None:
        due = self._store.now() + timedelta(seconds=seconds)
        self._store.write(
            sa.update(Deployable).where(Deployable.id == deployable.id).values(publish_due=due, **values)
        )


def _settle(change: Change, seen: Deployable, classes: list[str]) -> None:
    change.lock([seen.device_id])
    deployable = change.session.get_one(Deployable, seen.id)
    deployable.publish_failures = 0
    if deployable.audit_due is None:
        # Spread out, so that providers found together are not audited together.
        deployable.audit_due = change.after(change.options.audit_interval * random.uniform(0.5, 1))
    if deployable.revision == seen.revision:
        deployable.publish_due = None
        deployable.owned_traits, deployable.owned_classes = seen.traits, classes
    else:
        # What was just written may have overwritten, or followed, a newer state that another published.
        deployable.owned_traits = [*deployable.owned_traits, *seen.traits]
        deployable.owned_classes = [*deployable.owned_classes, *classes]
        change.republish(deployable)
