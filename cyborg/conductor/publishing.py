"""Marking providers as due for the publisher or the audit, in the transaction that changes them."""

from collections.abc import Iterable
from datetime import datetime

import sqlalchemy as sa

from cyborg.conductor.transaction import Transaction
from cyborg.db.models import Deployable
from cyborg.objects.ids import DeviceId
from cyborg.objects.profiles import MEMORY_CLASS
from cyborg.objects.releases import Release

_RELEASE_OF_SIZE_CLASSES = 20
# As the time at which something is due.
AHEAD_OF_ALL = datetime(2000, 1, 1)


def republish(transaction: Transaction, deployable: Deployable) -> None:
    if deployable.has_provider or deployable.owned_by_nova:
        _mark(transaction, deployable)
    if deployable.pool_id is not None:
        _mark(transaction, provider_of(transaction, deployable))


def republish_supply(transaction: Transaction, deployable: Deployable) -> None:
    """For a change of its handles' states, which means nothing to the former provider of a pooled card."""
    _mark(transaction, provider_of(transaction, deployable))


def all_know_size_classes(pin: Release) -> bool:
    """A conductor of release 19 would remove them again."""
    return pin.number >= _RELEASE_OF_SIZE_CLASSES


def provider_of(transaction: Transaction, deployable: Deployable) -> Deployable:
    """The deployable whose provider offers it: its pool, or itself."""
    return deployable if deployable.pool_id is None else transaction.deployable(deployable.pool_id)


def _mark(transaction: Transaction, deployable: Deployable) -> None:
    if deployable.owned_by_nova:
        _mark_for_keeper(transaction, deployable)
    else:
        _mark_for_publisher(transaction, deployable)


def _mark_for_keeper(transaction: Transaction, deployable: Deployable) -> None:
    """A release goes ahead of the devices of a fleet that is being adopted."""
    is_urgent = deployable.nova_due == AHEAD_OF_ALL or not transaction.is_background
    deployable.nova_due = AHEAD_OF_ALL if is_urgent else transaction.now
    deployable.revision += 1
    transaction.wakes_keeper = True


def _mark_for_publisher(transaction: Transaction, deployable: Deployable) -> None:
    was_urgent = deployable.publish_due is not None and deployable.publish_urgent
    deployable.publish_urgent = was_urgent or not transaction.is_background
    # Each of a pool's cards has another lock, so the database must do the counting.
    deployable.revision = Deployable.revision + 1 if deployable.is_pool else deployable.revision + 1
    if deployable.publish_due is None or deployable.unpublished_since is None:
        deployable.unpublished_since = transaction.now
    deployable.publish_due = transaction.now
    is_due_size_classes = deployable.resource_class == MEMORY_CLASS and deployable.has_size_classes is None
    if is_due_size_classes and all_know_size_classes(transaction.pin):
        deployable.has_size_classes = False
    deployable.owned_traits = sorted({*deployable.owned_traits, *deployable.traits})
    deployable.owned_classes = sorted({*deployable.owned_classes, deployable.resource_class})
    transaction.wakes_publishers.add(deployable.publish_urgent)


def republish_devices(transaction: Transaction, device_ids: Iterable[DeviceId]) -> None:
    query = sa.select(Deployable).where(Deployable.device_id.in_(device_ids))
    for deployable in transaction.session.scalars(query):
        republish(transaction, deployable)


def audit_next(deployable: Deployable) -> None:
    """Put it ahead of the other providers that are due, which in a large fleet may be most."""
    deployable.audit_due = AHEAD_OF_ALL
