"""Hearing from agents."""

from collections.abc import Callable
from datetime import datetime, timedelta

import sqlalchemy as sa

from cyborg.conductor import prepared
from cyborg.conductor.allocation import transitions
from cyborg.conductor.imported import hosts
from cyborg.conductor.inventory.sync import InventorySync
from cyborg.conductor.transaction import Transaction, TransactionRunner
from cyborg.db.engine import LostRace, changed_rows
from cyborg.db.models import Host
from cyborg.objects.errors import Conflict
from cyborg.objects.reports import Heartbeat, HeartbeatReply, Report

_MISSED_HEARTBEATS = 3


def alive_until(now: datetime, heartbeat_interval: int) -> datetime:
    return now + timedelta(seconds=_MISSED_HEARTBEATS * heartbeat_interval)


def heartbeat(
    transactions: TransactionRunner, has_room: Callable[[], bool], beat: Heartbeat
) -> HeartbeatReply:
    reply = _hear(transactions, beat)
    # It is asked again at its next heartbeat. But an operation may be waiting for a busy host's report.
    if not (reply.targets or has_room()):
        reply.report_sequence = None
    return reply


def _hear(transactions: TransactionRunner, beat: Heartbeat) -> HeartbeatReply:
    """Two statements, however many hosts and devices there are."""
    if not (rows := transactions.read(prepared.HOST_AND_ITS_WORK, agent_uuid=beat.agent_uuid)):
        return HeartbeatReply(report_sequence=0, targets=[])
    host, now, holdings = rows[0], transactions.now(), None
    if host.has_unmatched_holders:
        with transactions.autocommit() as session:
            holdings = hosts.holdings(session, host.id)
    if host.name != beat.name:
        return HeartbeatReply(report_sequence=host.report_sequence, targets=[], holdings=holdings)
    transactions.write(
        prepared.UPDATE_HOST,
        host=host.id,
        heard_at=now,
        alive_until=alive_until(now, host.heartbeat_interval),
    )
    wants_report = host.digest != beat.digest or host.silent
    return HeartbeatReply(
        report_sequence=host.report_sequence if wants_report else None,
        targets=sorted({row.target for row in rows if row.target is not None}),
        holdings=holdings,
    )


def report(transactions: TransactionRunner, message: Report) -> HeartbeatReply:
    transactions.run(lambda transaction: _record(transaction, message))
    return _hear(transactions, message.heartbeat)


def _record(transaction: Transaction, message: Report) -> None:
    transaction.is_background = True
    host = _admit(transaction, message)
    if host is None:
        return
    report = message.host
    # An imported host has no boot id.
    old_names = [] if host.boot_id else [host.hostname]
    has_rebooted = host.boot_id not in ("", report.boot_id)
    was_silent, is_new_agent = host.silent, message.sequence == 0
    has_new_root = (host.provider_names, host.standalone) != (list(report.provider_names), report.standalone)
    _describe(transaction, host, message)
    if is_new_agent or has_new_root:
        old_names += hosts.absorb(transaction, host, report)
    inventory = InventorySync(transaction, host)
    if has_new_root := has_new_root or bool(old_names):
        likely = [name for name in report.provider_names if name in old_names] or report.provider_names
        host.hostname, host.root_provider_uuid = likely[0], None
    for deployable in inventory.deployables() if was_silent or has_new_root else ():
        transaction.republish(deployable)
        if has_new_root and deployable.audit_due is not None:
            deployable.audit_due = transaction.now
    if host.has_unmatched_holders and (is_new_agent or old_names):
        # It scanned without knowing its holders. The reply names them, and asks again.
        host.digest = ""
    else:
        inventory.follow(report.hardware)
    if has_rebooted:
        # When a fleet reboots, these must not come ahead of binds.
        transitions.restore_held_handles(transaction, Host.id == host.id, nudge=False)


def _admit(transaction: Transaction, message: Report) -> Host | None:
    """The host's record, locked against other reports. None if this report is late or repeated."""
    beat = message.heartbeat
    found = transaction.session.scalars(
        sa.select(Host).where((Host.uuid == beat.agent_uuid) | (Host.name == beat.name))
    ).all()
    if not found:
        host = Host(created_at=transaction.now, hostname=message.host.provider_names[0], report_sequence=1)
        _describe(transaction, host, message)
        transaction.session.add(host)
        transaction.session.flush()
        transaction.log(f"The agent {beat.name} has reported for the first time.")
        return host
    host = found[0]
    if len(found) > 1:
        raise Conflict(f"Another host is recorded as {beat.name}; choose another [DEFAULT] host.")
    is_alive = host.is_alive(transaction.now)
    if host.uuid != beat.agent_uuid and is_alive:
        raise Conflict(
            f"An agent with another id is running as {beat.name}. Give each agent its own [DEFAULT] host, "
            "and keep [agent] state_dir across restarts."
        )
    if host.name != beat.name and is_alive and host.boot_id != message.host.boot_id:
        raise Conflict(f"The agent {host.name} has this agent's id: [agent] state_dir was copied from it.")
    if host.uuid == beat.agent_uuid and host.report_sequence != message.sequence:
        return None
    unchanged = (Host.id == host.id) & (Host.report_sequence == host.report_sequence)
    if not changed_rows(
        transaction.session, sa.update(Host).where(unchanged).values(report_sequence=host.report_sequence + 1)
    ):
        raise LostRace
    return host


def _describe(transaction: Transaction, host: Host, message: Report) -> None:
    beat, report = message.heartbeat, message.host
    host.uuid, host.name, host.digest = beat.agent_uuid, beat.name, beat.digest
    host.provider_names = list(report.provider_names)
    host.standalone = report.standalone
    host.version = report.version
    host.boot_id = report.boot_id
    host.heartbeat_interval = report.heartbeat_interval
    host.heard_at = transaction.now
    host.alive_until = alive_until(transaction.now, report.heartbeat_interval)
    host.silent = False
