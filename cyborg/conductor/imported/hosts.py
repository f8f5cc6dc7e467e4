"""Hosts that a take-over imported, whose agents begin by knowing nothing."""

import sqlalchemy as sa
from sqlalchemy.orm import Session

from cyborg.conductor.transaction import Transaction
from cyborg.db.engine import LostRace, changed_rows
from cyborg.db.models import Deployable, Device, Handle, Host, Operation, Request
from cyborg.objects import imported
from cyborg.objects.reports import Holding, HostReport
from cyborg.objects.states import HandleState


def absorb(transaction: Transaction, host: Host, report: HostReport) -> list[str]:
    """Give the host the devices that were imported under other names of its, and return those."""
    session = transaction.session
    wanted = {part.name for device in report.hardware.devices for part in device.deployables}
    # Its providers' names have its own in them, and must not be given out twice.
    by_provider = sa.select(Device.host_id).join(Deployable).where(Deployable.name.in_(wanted))
    is_same = Host.name.in_(report.provider_names) | Host.id.in_(session.scalars(by_provider).all())
    query = sa.select(Host.id, Host.name).where(is_same, Host.boot_id == "", Host.id != host.id)
    for other in (others := session.execute(query).all()):
        transaction.lock_devices_of(other.id)
        taken = session.scalars(sa.select(Device.address).where(Device.host_id == host.id)).all()
        theirs = sa.update(Device).where(Device.host_id == other.id)
        # The report decides which of two records of a card gets the address.
        session.execute(theirs.where(Device.address.in_([*filter(None, taken)])).values(address=None))
        session.execute(theirs.values(host_id=host.id))
        session.execute(sa.update(Operation).where(Operation.host_id == other.id).values(host_id=host.id))
        if not changed_rows(session, sa.delete(Host).where(Host.id == other.id, Host.boot_id == "")):
            raise LostRace
        host.has_unmatched_holders = True
        transaction.log(f"The agent {host.name} has the devices that Cyborg 17 recorded for {other.name}.")
    return [other.name for other in others]


def holdings(session: Session, host_id: int) -> list[Holding] | None:
    """What Cyborg 17 handed out there, and no report has shown yet."""
    query = sa.select(Handle, Deployable.imported, Device, Request.uuid).select_from(Handle)
    query = query.join(Deployable).join(Device).outerjoin(Request, Request.handle_id == Handle.id)
    query = query.where(
        Device.host_id == host_id, Handle.state.in_((HandleState.HELD, HandleState.RECLAIMING))
    )
    found = []
    for handle, inherited, device, holder in session.execute(query.order_by(Handle.id)):
        if inherited and imported.is_unmatched(handle.key) and handle.type != "TEST_PCI":
            card = inherited
            where = {"key": handle.key, "card_address": card.address, "card_ids": card.ids}
            was_away = device.missing or device.problem is not None
            found.append(Holding(handle_uuid=handle.uuid, holder=holder, was_away=was_away, **where))
    return found or None
