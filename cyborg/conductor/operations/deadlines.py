"""Deadlines: what finishes work that a lost message or a dead process left behind."""

from datetime import timedelta
from functools import partial

import sqlalchemy as sa

from cyborg.conductor.allocation import transitions
from cyborg.conductor.operations import tasks
from cyborg.conductor.transaction import Transaction, TransactionRunner
from cyborg.db.models import BindFailure, Operation, Request
from cyborg.objects.states import RequestState

_BATCH = 100


def sweep(transactions: TransactionRunner) -> bool:
    """Return whether more may be due."""
    now = transactions.now()
    retention = timedelta(seconds=transactions.options.operation_retention)
    with transactions.autocommit() as session:
        overdue_operations, overdue_requests, old_operations, old_failures = (
            session.scalars(query.limit(_BATCH)).all()
            for query in (
                sa.select(Operation.id).where(Operation.deadline <= now),
                sa.select(Request.id).where(Request.deadline <= now),
                sa.select(Operation.id).where(Operation.finished_at <= now - retention),
                sa.select(BindFailure.id).where(BindFailure.created_at <= now - retention),
            )
        )
    for operation_id in overdue_operations:
        transactions.run(partial(tasks.handle_overdue, operation_id=operation_id))
    for request_id in overdue_requests:
        transactions.run(partial(_expire, request_id=request_id))
    if old_operations:
        transactions.write(sa.delete(Operation).where(Operation.id.in_(old_operations)))
    if old_failures:
        transactions.write(sa.delete(BindFailure).where(BindFailure.id.in_(old_failures)))
    return _BATCH in map(len, (overdue_operations, overdue_requests, old_operations, old_failures))


def _has_living_sibling(transaction: Transaction, request: Request) -> bool:
    living = (Request.instance_uuid == request.instance_uuid) & (Request.state != RequestState.BIND_FAILED)
    return transaction.session.scalar(sa.select(Request.id).where(living).limit(1)) is not None


def _expire(transaction: Transaction, request_id: int) -> None:
    query = sa.select(Request).where(Request.id == request_id, Request.deadline <= transaction.now)
    if (request := transaction.session.scalars(query).first()) is None:
        return
    transaction.lock([request.device_id])
    if request.state is RequestState.BIND_STARTED:
        awaited = "cleaned after its last holder" if request.handle_id is None else "prepared"
        transitions.fail_bind(
            transaction,
            request,
            f"The device was not {awaited} within {transaction.options.bind_deadline} s.",
        )
    elif request.instance_uuid and _has_living_sibling(transaction, request):
        # Without it, Nova would start the server with the others alone.
        request.deadline = transaction.after(transaction.options.request_expiry)
    else:
        transaction.log(f"Request {request.uuid} has expired in the state {request.state}.")
        transitions.delete(transaction, [request])
