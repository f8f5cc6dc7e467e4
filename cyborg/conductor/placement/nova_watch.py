"""What Nova's providers say of it: where it attaches mdevs, and whether it offers vGPUs of its own.

The answers are kept in the database, so that no bind has to ask for them.
"""

import logging
import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial
from operator import attrgetter

import sqlalchemy as sa

from cyborg.conductor import publishing
from cyborg.conductor.placement.loading import ProviderRecords
from cyborg.conductor.transaction import Transaction, TransactionRunner
from cyborg.db.models import Deployable, Device, Host
from cyborg.objects import names
from cyborg.objects.ids import DeviceId, HostId
from cyborg.objects.rules.availability import vgpu_clash_of
from cyborg.openstack.placement import Gone, Placement, Provider

# Nova names a card's provider after its host and libvirt's name for the card.
_MDEV_PARENT = re.compile(r"_pci_[0-9a-f]+(_[0-9a-f]+){3}$")
_NOT_OURS = f"!{names.OWNER_TRAIT}"
# So that a fleet's first reports do not ask once for each card.
_REUSED_FOR = timedelta(seconds=5)
_BATCH = 100


class NovaWatch:
    def __init__(self, transactions: TransactionRunner, placement: Placement) -> None:
        self._transactions = transactions
        self._placement = placement
        self._last_answer = (datetime.min, "")
        # With its generation, which any change of inventory raises.
        self._offers_vgpu: dict[Provider, bool] = {}

    def look(self) -> None:
        """It asks Placement nothing in a cloud that has no vGPU of ours."""
        self._find_upgraded_hosts()
        # All that the publisher has filled in, by a condition that every database answers from the index.
        may_clash = sa.select(Device.id, Device.nova_vgpu_provider).where(Device.nova_vgpu_provider >= "")
        if not (devices := self._transactions.read(may_clash)):
            return
        provider = self._find_novas_vgpu()
        outdated = [device_id for device_id, recorded in devices if recorded != provider]
        for start in range(0, len(outdated), _BATCH):
            batch = outdated[start : start + _BATCH]
            self._transactions.run(partial(_record_clash, device_ids=batch, provider=provider))

    def fill_in(self, records: ProviderRecords) -> bool:
        """Find what is not known yet, before a provider is published. Return whether a device changed."""
        if records.host.nova_attaches_mdevs is None:
            self.check_root([records])
        devices = (one.device for one in (records, *records.members))
        if not (
            unknown := [one.id for one in devices if one.class_advice and one.nova_vgpu_provider is None]
        ):
            return False
        asked_at, provider = self._last_answer
        if asked_at + _REUSED_FOR < self._transactions.now():
            provider = self._find_novas_vgpu()
        self._transactions.run(partial(_record_clash, device_ids=unknown, provider=provider))
        return True

    def check_root(self, of_one_host: Iterable[ProviderRecords]) -> None:
        """Nova began to attach mdevs in the release that began to put OWNER_NOVA on its root providers."""
        with_mdevs = (
            one.host for one in of_one_host if any(h.type == names.MDEV for h in one.offered_handles)
        )
        if (host := next(with_mdevs, None)) is None or host.root_provider_uuid is None:
            return
        with suppress(Gone):
            attaches = names.NOVA_TRAIT in self._placement.traits(host.root_provider_uuid)[0]
            if attaches != host.nova_attaches_mdevs:
                self._record_root(host.id, host.root_provider_uuid, attaches=attaches)

    def _find_upgraded_hosts(self) -> None:
        """Sooner than their audits would."""
        query = sa.select(Host.id, Host.root_provider_uuid)
        query = query.where(Host.nova_attaches_mdevs == sa.false(), ~Host.standalone)
        if not (hosts := self._transactions.read(query)):
            return
        roots = {one.uuid for one in self._placement.providers(required=f"COMPUTE_NODE,{names.NOVA_TRAIT}")}
        for host_id, root in hosts:
            if root in roots:
                self._record_root(host_id, root, attaches=True)

    def _record_root(self, host_id: HostId, root: str, *, attaches: bool) -> None:
        same_root = (Host.id == host_id) & (Host.root_provider_uuid == root)
        self._transactions.write(sa.update(Host).where(same_root).values(nova_attaches_mdevs=attaches))

    def _find_novas_vgpu(self) -> str:
        """The name of one such provider, or an empty string."""
        asked_at = self._transactions.now()
        found = self._card_with_vgpu() or self._other_with_free_vgpu()
        self._last_answer = (asked_at, found)
        return found

    def _card_with_vgpu(self) -> str:
        """Placement cannot search for a class that is used up, which is when servers would come to ours."""
        children = self._placement.providers(required=f"{_NOT_OURS},!COMPUTE_NODE")
        cards = sorted((one for one in children if _MDEV_PARENT.search(one.name)), key=attrgetter("name"))
        earlier = self._offers_vgpu
        known = self._offers_vgpu = {card: earlier[card] for card in cards if card in earlier}
        for card in cards:
            with suppress(Gone):
                if card not in known:
                    known[card] = names.VGPU in self._placement.inventories(card.uuid)
                if known[card]:
                    return card.name
        return ""

    def _other_with_free_vgpu(self) -> str:
        free = self._placement.providers(resources=f"{names.VGPU}:1", required=_NOT_OURS)
        for provider in sorted(free, key=attrgetter("name")):
            # Somebody may have taken our trait off one of ours.
            ours = sa.select(Deployable.id).where(Deployable.provider_uuid == provider.uuid)
            if not self._transactions.read(ours):
                return provider.name
        return ""


def _record_clash(transaction: Transaction, device_ids: list[DeviceId], provider: str) -> None:
    transaction.lock(device_ids)
    transaction.is_background = True
    query = sa.select(Device).where(Device.id.in_(device_ids), Device.class_advice.is_not(None))
    for device in transaction.session.scalars(query).all():
        was_withheld = vgpu_clash_of(device) is not None
        device.nova_vgpu_provider = provider
        if was_withheld == ((clash := vgpu_clash_of(device)) is not None):
            continue
        device.condition_since = device.updated_at = transaction.now
        publishing.republish_devices(transaction, [device.id])
        where = f"Device {device.uuid} at {device.last_address} on {transaction.host_of(device).name}"
        if clash:
            transaction.log(f"{where} is off offer: {clash}", logging.WARNING)
        else:
            transaction.log(f"{where} is back: Nova no longer offers {names.VGPU}.")
