"""Asking Nova which imported requests are a server's, whose, and where. The old rows may be wrong."""

import logging
from datetime import datetime

import sqlalchemy as sa

from cyborg.conductor.transaction import TransactionRunner
from cyborg.db.models import Request
from cyborg.openstack.nova import Nova

LOG = logging.getLogger(__name__)
_BATCH = 50
_ASK_AGAIN_AFTER = 300


def ask_nova(transactions: TransactionRunner, nova: Nova) -> None:
    """One batch at a time, so that Nova is not flooded."""
    for request_id in transactions.lease(Request.owner_check_due, _ASK_AGAIN_AFTER, _BATCH):
        is_due = (Request.id == request_id) & Request.owner_check_due.is_not(None)
        with transactions.autocommit() as session:
            instance_uuid = session.scalar(sa.select(Request.instance_uuid).where(is_due))
        facts = _columns_from_nova(nova, instance_uuid, transactions.now()) if instance_uuid else {}
        unchanged = is_due & (Request.instance_uuid == instance_uuid)
        transactions.write(sa.update(Request).where(unchanged).values(owner_check_due=None, **facts))


def _columns_from_nova(nova: Nova, consumer: str, now: datetime) -> dict[str, object]:
    if server := nova.server(consumer):
        return {"project_id": server.project_id, "server_node": server.node, "located_at": now}
    if nova.has_deleted(consumer):
        return {"server_node": None, "located_at": now}
    LOG.warning("Nova has never heard of %s, so its imported request is kept until it is deleted.", consumer)
    return {"by_nova": False, "of_server": False, "leak_check_due": None}
