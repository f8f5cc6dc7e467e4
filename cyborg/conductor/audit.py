"""The paced comparison of every provider with Placement, which repairs outside edits."""

import logging
from collections.abc import Sequence
from functools import partial

from cyborg.conductor import device_operations
from cyborg.conductor.leaks import holders_of, without_allocation
from cyborg.conductor.providers import Providers
from cyborg.conductor.publisher import Records, load
from cyborg.conductor.store import Change, Store
from cyborg.db.models import Deployable, Device, Host, Request
from cyborg.objects import names
from cyborg.openstack.placement import Gone, Placement, Refused

LOG = logging.getLogger(__name__)
_LEASE = 30


class Audit:
    def __init__(self, store: Store, placement: Placement) -> None:
        self._store = store
        self._placement = placement
        self._providers = Providers(store, placement)

    def audit_due(self) -> None:
        """Audit one second's share of the providers."""
        options = self._store.options
        lease = min(_LEASE, options.audit_interval)
        for deployable_id in self._store.lease(Deployable.audit_due, lease, options.audit_rate):
            records = load(self._store, deployable_id)
            # Read first: a request bound after Placement was asked would seem to have no allocation.
            with self._store.autocommit() as session:
                holders = holders_of(session, deployable_id)
            lacking = self._without_allocation(records, holders)
            self._store.change(partial(_record, seen=records.deployable, lacking=lacking))

    def _without_allocation(self, records: Records, holders: Sequence[Request]) -> set[int]:
        deployable = records.deployable
        try:
            if names.NOVA_TRAIT not in self._placement.traits(deployable.provider_uuid)[0]:
                self._providers.put_back(deployable, records.host)
        except Gone:
            return {request.id for request in holders}
        except Refused as error:
            LOG.warning("The provider %s cannot be put back in its place: %s", deployable.name, error.message)
        allocations = self._placement.consumers_of(deployable.provider_uuid) if holders else {}
        return without_allocation(holders, allocations, deployable.resource_class)


def _record(change: Change, seen: Deployable, lacking: set[int]) -> None:
    change.lock([seen.device_id])
    deployable = change.session.get_one(Deployable, seen.id)
    holders = holders_of(change.session, seen.id)
    for request in holders:
        if request.id not in lacking:
            request.leak_check_due = None
        elif request.of_server and request.leak_check_due is None:
            request.leak_check_due = change.after(change.options.leak_grace)
    unallocated = sum(request.amount for request in holders if request.id in lacking)
    if unallocated > deployable.unallocated:
        change.log(f"{deployable.name} has {unallocated} held units with no allocation.", logging.WARNING)
    deployable.unallocated = unallocated
    deployable.audit_due = change.after(change.options.audit_interval)
    # A change of layout that failed is tried again at this pace.
    device = change.session.get_one(Device, seen.device_id)
    device_operations.partition_if_idle(change, device, change.session.get_one(Host, device.host_id))
    # The publisher compares traits and inventories, and writes only what differs.
    change.republish(deployable)
