"""Telling Nova how slow binds ended."""

import logging
from datetime import timedelta

import sqlalchemy as sa

from cyborg.conductor.transaction import TransactionRunner
from cyborg.db.models import Request
from cyborg.objects.states import RequestState
from cyborg.openstack.nova import BindEvent, Nova

LOG = logging.getLogger(__name__)
_BATCH = 50
_RETRY_AFTER = 3
# By then Nova has long stopped waiting.
_GIVE_UP_AFTER = timedelta(hours=1)
_SERVER_HAS_NO_HOST = 422


def send_due(transactions: TransactionRunner, nova: Nova) -> bool:
    """Return whether any were due."""
    if not (due := list(transactions.lease(Request.event_due, _RETRY_AFTER, _BATCH))):
        return False
    with transactions.autocommit() as session:
        requests = session.scalars(
            sa.select(Request).where(Request.id.in_(due), Request.event_due.is_not(None))
        ).all()
    timely = []
    for request in requests:
        if (request.updated_at or request.created_at) + _GIVE_UP_AFTER > transactions.now():
            timely.append(request)
        else:
            LOG.warning("Gave up telling Nova about request %s.", request.uuid)
            _forget(transactions, request)
    events = [BindEvent(str(one.instance_uuid), one.uuid, one.state is RequestState.BOUND) for one in timely]
    codes = nova.send(events) if events else {}
    for request, event in zip(timely, events, strict=True):
        # A server that gets its host later looks for itself, but would not notice a failure.
        if event.succeeded or codes.get(request.uuid) != _SERVER_HAS_NO_HOST:
            _forget(transactions, request)
    return True


def _forget(transactions: TransactionRunner, request: Request) -> None:
    unchanged = (Request.uuid == request.uuid) & (Request.generation == request.generation)
    transactions.write(sa.update(Request).where(unchanged).values(event_due=None))
