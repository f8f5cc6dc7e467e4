"""Following a card's serial number from one host to another."""

from collections.abc import Sequence
from datetime import datetime

import sqlalchemy as sa
from sqlalchemy.orm import Session, aliased

from cyborg.conductor.allocation import release
from cyborg.conductor.transaction import Transaction
from cyborg.db.models import Device, Handle, Host
from cyborg.objects.states import HandleState

# A number that more records have than this identifies nothing.
_MOST_RECORDS = 8
_OTHER = aliased(Device)
_SEEN_ELSEWHERE = sa.select(Device).where(
    Device.host_id == sa.bindparam("host"),
    ~Device.missing,
    sa.exists().where(
        (_OTHER.serial == Device.serial) & (_OTHER.ids == Device.ids) & (_OTHER.host_id != Device.host_id),
        _OTHER.condition_since > Device.condition_since,
    ),
)


def former_records(session: Session, device: Device, now: datetime) -> Sequence[tuple[Device, Host]]:
    """The records that the card may have on other hosts."""
    found = _records_elsewhere(session, device)
    # Some models all ship with one number, as two hosts show by having such a card at once.
    is_shared = any(
        not _is_out_of_sight(other, host, now) and host.digest and host.heard_at >= device.condition_since
        for other, host in found
    )
    return [] if is_shared else found


def doubt_those_seen_elsewhere(transaction: Transaction, host: Host) -> None:
    """While a host is off, a card can leave it and come back without ever showing as missing."""
    for device in transaction.session.scalars(_SEEN_ELSEWHERE, {"host": host.id}).all():
        follow_arrival(transaction, device)


def follow_arrival(transaction: Transaction, device: Device) -> None:
    """The new host's holder records say nothing of a tenant that the card has on another."""
    if not _records_elsewhere(transaction.session, device):
        return
    device.condition_since = transaction.now
    _quarantine_if_unclean_elsewhere(transaction, device)
    for located in transaction.handles(Device.id == device.id):
        handle = located.handle
        handle.is_in_doubt = handle.needs_agent and not located.deployable.makes_handles
        if handle.is_in_doubt and handle.is_usable and handle.state is HandleState.FREE:
            release.reclaim_free(transaction, located)


def _records_elsewhere(session: Session, device: Device) -> Sequence[tuple[Device, Host]]:
    if device.serial is None:
        return []
    is_alike = (Device.serial == device.serial) & (Device.ids == device.ids)
    query = sa.select(Device, Host).join(Host).where(is_alike, Device.host_id != device.host_id)
    found = [(other, host) for other, host in session.execute(query.limit(_MOST_RECORDS + 1))]
    return found if len(found) <= _MOST_RECORDS else []


def _quarantine_if_unclean_elsewhere(transaction: Transaction, device: Device) -> None:
    for other, host in former_records(transaction.session, device, transaction.now):
        if _is_out_of_sight(other, host, transaction.now) and transaction.handles(
            Device.id == other.id, Handle.state != HandleState.FREE
        ):
            reason = (
                f"It has the serial number of the card that was at {other.last_address} on {host.name}, "
                "which is held or not clean."
            )
            for located in transaction.handles(Device.id == device.id, Handle.state == HandleState.FREE):
                release.quarantine_free(transaction, located, reason)


def host_of_private_image(transaction: Transaction, device: Device) -> str | None:
    """Where the card was last seen with a tenant's image that a loss of power does not remove."""
    for other, host in former_records(transaction.session, device, transaction.now):
        if other.image and other.image.is_private and not other.image.volatile:
            return host.name
    return None


def _is_out_of_sight(device: Device, host: Host, now: datetime) -> bool:
    return device.missing or not host.is_alive(now)
