"""This conductor's record among the others, and the release that all of them understand."""

import logging

import sqlalchemy as sa
from oslo_config import cfg

from cyborg.common import release
from cyborg.conductor.inventory import heartbeats
from cyborg.conductor.transaction import Transaction, TransactionRunner
from cyborg.conf import upgrade_levels
from cyborg.db.models import ConductorRecord
from cyborg.objects import releases
from cyborg.objects.releases import CURRENT, Release

LOG = logging.getLogger(__name__)


class Peers:
    def __init__(self, transactions: TransactionRunner, conf: cfg.ConfigOpts) -> None:
        self._transactions = transactions
        self._conf = conf
        self._override = upgrade_levels.level(conf, "conductor")
        self._oldest = CURRENT

    def pin(self) -> Release:
        """As of the last heartbeat, so that no call pays for it."""
        return self._override or self._oldest

    def heartbeat(self) -> None:
        oldest = releases.at_most(self._transactions.run(self._record))
        if oldest is not self._oldest:
            self._oldest = oldest
            LOG.info("The oldest live conductor is of release %d.", oldest.number)

    def _record(self, transaction: Transaction) -> int:
        name = self._conf.host
        matters = (ConductorRecord.name == name) | ConductorRecord.is_alive(transaction.now)
        records = {
            one.name: one for one in transaction.session.scalars(sa.select(ConductorRecord).where(matters))
        }
        own = records.setdefault(name, ConductorRecord(name=name, created_at=transaction.now))
        own.version, own.heard_at = release.version(), transaction.now
        own.alive_until = heartbeats.alive_until(transaction.now, self._conf.periodic_interval)
        transaction.session.add(own)
        return min(releases.number_of(one.version) for one in records.values())
