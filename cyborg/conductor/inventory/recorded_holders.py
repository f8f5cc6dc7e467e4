"""Comparing a host's holder records with the requests, of which a restored database may lack some."""

import logging
from collections.abc import Sequence

import sqlalchemy as sa

from cyborg.conductor.allocation import release
from cyborg.conductor.transaction import LocatedHandle, Transaction
from cyborg.db.engine import changed_rows
from cyborg.db.models import Deployable, Device, Handle, Host, Operation, Request
from cyborg.objects.holders import holder_name
from cyborg.objects.ids import HostId
from cyborg.objects.reports import DeviceIdentity, RecordedHolder
from cyborg.objects.states import Action, HandleState, OperationState

_HOLDERS_ON_HOST = (
    sa.select(Handle.uuid, Request.uuid, Handle.unknown_request)
    .select_from(Handle)
    .join(Deployable)
    .join(Device)
    .outerjoin(Request, Request.handle_id == Handle.id)
    .where(
        Device.host_id == sa.bindparam("host"), Request.id.is_not(None) | Handle.unknown_request.is_not(None)
    )
)


def accept_changes(
    transaction: Transaction,
    is_host: sa.ColumnElement[bool],
    since: str,
    digest: str,
    changed: Sequence[RecordedHolder],
) -> None:
    """Take the new digest if nothing is amiss, with no lock. Otherwise the agent is asked for all records."""
    query = sa.select(Handle.uuid, Handle.released_by, Request.uuid).outerjoin(Request)
    query = query.where(Handle.uuid.in_([one.handle_uuid for one in changed]))
    query = query.where(Handle.state != HandleState.FREE, Handle.unknown_request.is_(None))
    known = {
        (handle, request)
        for handle, released_by, holder in transaction.session.execute(query)
        for request in (None, released_by, holder)
    }
    if all((one.handle_uuid, one.request_uuid) in known for one in changed):
        is_unchanged = is_host & (sa.func.coalesce(Host.holders_digest, "") == since)
        changed_rows(
            transaction.session, sa.update(Host).where(is_unchanged).values(holders_digest=digest or None)
        )


def compare(
    transaction: Transaction, host_id: HostId, digest: str, records: Sequence[RecordedHolder]
) -> None:
    """Show each holder that the database lacks, and take its handle off offer."""
    transaction.is_background = True
    changed_rows(
        transaction.session, sa.update(Host).where(Host.id == host_id).values(holders_digest=digest or None)
    )
    rows = transaction.session.execute(_HOLDERS_ON_HOST, {"host": host_id}).all()
    held = {(handle, request) for handle, request, _ in rows if request}
    others = [one for one in records if (one.handle_uuid, one.request_uuid) not in held]
    if not (others or any(unknown_request for *_, unknown_request in rows)):
        return
    transaction.lock_devices_of(host_id)
    transaction.session.expire_all()
    handles = transaction.handles(Device.host_id == host_id)
    by_uuid = {one.handle.uuid: one for one in handles}
    unknown = {}
    for record in others:
        located = by_uuid.get(record.handle_uuid) or _same_part(handles, record)
        if located and not _is_known(transaction, located.handle, record):
            unknown[located.handle.uuid] = record
    for located in handles:
        _follow(transaction, located, unknown.get(located.handle.uuid))


def _same_part(handles: Sequence[LocatedHandle], record: RecordedHolder) -> LocatedHandle | None:
    """A device that the database has found a second time has new handles."""
    alike = (one for one in handles if one.handle.key == record.handle_key)
    return next((one for one in alike if _is_same_device(one.device, record.device)), None)


def _is_same_device(device: Device, recorded: DeviceIdentity) -> bool:
    is_located = (device.serial and recorded.serial) or device.address == recorded.address
    return bool(is_located) and recorded.could_be(device.ids, device.serial)


def _is_known(transaction: Transaction, handle: Handle, record: RecordedHolder) -> bool:
    """The records may be older than a release, or newer than the requests that were read before the lock."""
    if handle.state is HandleState.FREE:
        return False
    if record.request_uuid in (None, handle.released_by):
        return True
    holds = sa.exists().where(Request.handle_id == handle.id, Request.uuid == record.request_uuid)
    has_left = sa.exists().where(
        Operation.target == handle.uuid,
        Operation.holder == record.request_uuid,
        Operation.action == Action.RECLAIM,
        Operation.state != OperationState.FAILED,
    )
    return bool(transaction.session.scalar(sa.select(sa.case((holds | has_left, 1), else_=0))))


def _follow(transaction: Transaction, located: LocatedHandle, unknown: RecordedHolder | None) -> None:
    # The host has lost its record of that holder, which is no sign that the holder has gone.
    if unknown is None and located.handle.is_in_doubt:
        return
    request, consumer = (unknown.request_uuid, unknown.consumer_uuid) if unknown else (None, None)
    if transaction.update(located.handle, unknown_request=request, unknown_consumer=consumer) and request:
        transaction.log(
            f"{located.host.name} has a record of {holder_name(request, consumer)} on "
            f"{located.deployable.name}, which the database lacks.",
            logging.WARNING,
        )
    # The agent's answer decides, since a record that has gone meanwhile must quarantine nothing.
    if unknown and located.handle.state is HandleState.FREE:
        transaction.is_background = False
        release.reclaim_free(transaction, located)
