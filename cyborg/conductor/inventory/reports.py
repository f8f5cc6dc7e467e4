"""Recording an agent's full report of its host."""

import logging
from functools import partial

import sqlalchemy as sa

from cyborg.conductor import publishing
from cyborg.conductor.inventory.heartbeats import alive_until, hear
from cyborg.conductor.inventory.records import HostRecords, Imports
from cyborg.conductor.inventory.sync import InventorySync, doubt_novas_devices
from cyborg.conductor.operations import moved_cards, restores
from cyborg.conductor.transaction import Transaction, TransactionRunner
from cyborg.db.engine import LostRace, changed_rows
from cyborg.db.models import Handle, Host
from cyborg.objects.errors import Conflict
from cyborg.objects.reports import HeartbeatReply, Report
from cyborg.objects.states import HandleState

_OUTDATED = "outdated"


def report(transactions: TransactionRunner, imports: Imports, message: Report) -> HeartbeatReply:
    transactions.run(partial(_record, imports=imports, message=message))
    return hear(transactions, imports, message.heartbeat)


def _record(transaction: Transaction, imports: Imports, message: Report) -> None:
    transaction.is_background = True
    if (host := _admit(transaction, message)) is None:
        return
    report, was_silent = message.host, host.silent
    has_rebooted = host.boot_id not in ("", report.boot_id)
    has_new_root = (host.provider_names, host.standalone) != (list(report.provider_names), report.standalone)
    is_new_agent = message.sequence == 0 or not host.boot_id
    has_lost_its_state = host.uuid != message.heartbeat.agent_uuid and bool(host.boot_id)
    earlier_names = imports.merge_hosts(transaction, host, message) if is_new_agent or has_new_root else []
    _describe(transaction, host, message)
    records = HostRecords(transaction, host)
    if has_lost_its_state:
        _doubt_handles(transaction, records)
    if has_rebooted:
        doubt_novas_devices(records, records.devices)
    if has_new_root or earlier_names:
        likely = [name for name in report.provider_names if name in earlier_names] or report.provider_names
        _move_to_root(transaction, records, likely[0])
    elif was_silent:
        for deployable in records.all_deployables():
            publishing.republish(transaction, deployable)
    is_introduction = is_new_agent or bool(earlier_names)
    if not imports.follow_report(transaction, records, report.hardware, is_introduction=is_introduction):
        InventorySync(transaction, records, report.hardware).follow()
    if has_rebooted:
        moved_cards.doubt_those_seen_elsewhere(transaction, host)
    # The report may have brought the handles that some of the holder records are about.
    host.holders_digest = host.holders_digest and _OUTDATED
    if has_rebooted or has_lost_its_state:
        # This also makes the holder records again. When a fleet reboots, it must not come ahead of binds.
        handles = transaction.handles(Host.id == host.id, Handle.state == HandleState.HELD)
        restores.restore_held_handles(transaction, handles, message.restored or (), nudge=False)


def _doubt_handles(transaction: Transaction, records: HostRecords) -> None:
    transaction.log(
        f"The agent {records.host.name} has a new id, so its [agent] state_dir was lost. Its free handles "
        "are cleaned again, and what may hold a tenant's data is quarantined.",
        logging.WARNING,
    )
    for deployable in records.all_deployables():
        for handle in records.handles[deployable.id].values():
            # A volume's UUID tells whose it is.
            handle.is_in_doubt = handle.needs_agent and not deployable.makes_handles


def _move_to_root(transaction: Transaction, records: HostRecords, name: str) -> None:
    """The publisher looks for that root provider, and the audit moves the host's providers under it."""
    records.host.hostname, records.host.root_provider_uuid = name, None
    records.host.nova_attaches_mdevs = None
    for deployable in records.all_deployables():
        publishing.republish(transaction, deployable)
        if deployable.audit_due is not None:
            deployable.audit_due = transaction.now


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
        heard, down = (abs(at - transaction.now).total_seconds() for at in (host.heard_at, host.alive_until))
        raise Conflict(
            f"An agent with another id was heard as {beat.name} {heard:.0f} s ago. If that was this agent, "
            f"before it lost [agent] state_dir, it is let in once the other counts as down, in {down:.0f} s. "
            "If both are running, give each its own [DEFAULT] host."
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
