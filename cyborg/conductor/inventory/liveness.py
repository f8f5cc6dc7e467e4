"""Withdrawing the devices of agents that have gone silent."""

import logging
from datetime import datetime, timedelta
from functools import partial

import sqlalchemy as sa

from cyborg.conductor import publishing
from cyborg.conductor.inventory.heartbeats import alive_until
from cyborg.conductor.transaction import Transaction, TransactionRunner
from cyborg.db.engine import changed_rows
from cyborg.db.models import Host

_BATCH = 100


class SilenceWatch:
    def __init__(self, transactions: TransactionRunner) -> None:
        self._transactions = transactions
        self._last_outage = datetime.min

    def withdraw_silent_hosts(self) -> None:
        now = self._transactions.now()
        grace = timedelta(seconds=self._transactions.options.silent_host_grace)
        is_overdue = ~Host.silent & ~Host.is_alive(now - grace)
        with self._transactions.autocommit() as session:
            overdue = session.scalars(sa.select(Host).where(is_overdue).limit(_BATCH)).all()
            # Counting reads an index entry for each host, so a lasting outage is counted once a heartbeat.
            if all(now < self._last_outage + timedelta(seconds=one.heartbeat_interval) for one in overdue):
                return
            counts = sa.select(sa.func.count(), sa.func.count(sa.case((Host.is_alive(now), 1))))
            expected, heard = session.execute(counts.where(~Host.silent)).one()
        # When most hosts are silent, the fault is likely the broker's or ours.
        if 2 * heard < expected:
            self._last_outage = now
            return
        for host in overdue:
            if alive_until(self._last_outage, host.heartbeat_interval) < now:
                self._transactions.run_apart(partial(_withdraw, host=host))


def _withdraw(transaction: Transaction, host: Host) -> None:
    still_silent = (Host.id == host.id) & (Host.heard_at == host.heard_at) & ~Host.silent
    if changed_rows(transaction.session, sa.update(Host).where(still_silent).values(silent=True)):
        transaction.is_background = True
        publishing.republish_devices(transaction, transaction.lock_devices_of(host.id))
        transaction.log(f"The agent {host.name} is silent, so its devices are off offer.", logging.WARNING)
