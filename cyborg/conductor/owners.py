"""Giving imported requests to their server's project, which Cyborg 17 may have lacked or had wrong."""

import sqlalchemy as sa

from cyborg.conductor.store import Store
from cyborg.db.models import Request
from cyborg.openstack.nova import Nova

_BATCH = 50
_ASK_AGAIN_AFTER = 300


def ask_nova(store: Store, nova: Nova) -> None:
    """One batch at a time, so that Nova is not flooded."""
    for request_id in store.lease(Request.owner_check_due, _ASK_AGAIN_AFTER, _BATCH):
        is_due = (Request.id == request_id) & Request.owner_check_due.is_not(None)
        with store.autocommit() as session:
            instance_uuid = session.scalar(sa.select(Request.instance_uuid).where(is_due))
        server = nova.server(instance_uuid) if instance_uuid else None
        owner = {"project_id": server.project_id} if server else {}
        unchanged = is_due & (Request.instance_uuid == instance_uuid)
        store.write(sa.update(Request).where(unchanged).values(owner_check_due=None, **owner))
