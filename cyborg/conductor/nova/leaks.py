"""Releasing requests whose server is gone, since Nova never retries a delete."""

import logging
from collections.abc import Collection
from functools import partial

import sqlalchemy as sa

from cyborg.conductor.allocation import release
from cyborg.conductor.transaction import Transaction, TransactionRunner
from cyborg.db.models import Device, Host, Request
from cyborg.openstack.nova import Nova, Server
from cyborg.openstack.placement import Placement

_BATCH = 10
_MAX_PAUSE = 60
# Nova's 404 says nothing of an imported request, until Nova has said that its consumer was a server.
_IS_SURELY_A_SERVERS = Request.of_server & Request.owner_check_due.is_(None)


def has_left(server: Server | None, host: Host, bound_on: Collection[str | None] = ()) -> bool:
    """`bound_on` are the nodes on which the server has requests."""
    if server is None:
        return True
    if server.busy or server.node in (host.name, *host.provider_names):
        return False
    # Until its agent has reported, an imported host may be that very node, under an earlier name.
    return bool(host.boot_id) or server.node in (None, *bound_on)


def release_leaked(transactions: TransactionRunner, placement: Placement, nova: Nova) -> None:
    """Any doubt, an outage included, keeps the request."""
    pause = min(max(transactions.options.leak_grace, 1), _MAX_PAUSE)
    for request_id in transactions.lease(Request.leak_check_due, pause, _BATCH):
        query = sa.select(Request, Host).join(Device, Device.id == Request.device_id).join(Host)
        with transactions.autocommit() as session:
            found = session.execute(query.where(Request.id == request_id, _IS_SURELY_A_SERVERS)).first()
            if found is None:
                continue
            request, host = found
            is_servers = (Request.instance_uuid == request.instance_uuid) & Request.handle_id.is_not(None)
            bound_on = session.scalars(sa.select(Request.hostname).where(is_servers)).all()
        server = nova.server(str(request.instance_uuid))
        if not has_left(server, host, bound_on):
            continue
        # Asked last, since the server may have been scheduled here again meanwhile.
        if request.provider_uuid not in placement.providers_of(str(request.instance_uuid)):
            transactions.run(partial(_release, seen=request, why="gone" if server is None else "elsewhere"))


def _release(transaction: Transaction, seen: Request, why: str) -> None:
    query = sa.select(Request).where(Request.uuid == seen.uuid, Request.generation == seen.generation)
    if (request := transaction.session.scalars(query).first()) is not None:
        transaction.lock([request.device_id])
        transaction.log(
            f"Request {request.uuid} had leaked: server {request.instance_uuid} is {why}.", logging.WARNING
        )
        release.delete(transaction, [request])
