"""Noting each device's concerns after it has changed, so that a search for them can use an index."""

import sqlalchemy as sa

from cyborg.conductor.transaction import TransactionRunner
from cyborg.db.models import Device
from cyborg.db.queries import device_rows
from cyborg.objects.rules.availability import Concern

_BATCH = 200
_RELEASE_OF_CONCERNS = 20
_NOT_NOTED = sa.select(Device.id).where(Device.concerns.is_(None)).limit(_BATCH)
_NOTED = sa.select(Device.id).where(Device.concerns >= "").limit(_BATCH)


def note(transactions: TransactionRunner) -> bool:
    """Return whether more are due. A search also reads each device that is not noted yet."""
    # A conductor of release 19 changes devices without clearing their notes.
    is_kept_true = transactions.pin().number >= _RELEASE_OF_CONCERNS
    if not (ids := [one for (one,) in transactions.read(_NOT_NOTED if is_kept_true else _NOTED)]):
        return False
    if is_kept_true:
        _note(transactions, ids)
    else:
        transactions.write(sa.update(Device).where(Device.id.in_(ids)).values(concerns=None))
    return len(ids) == _BATCH


def _note(transactions: TransactionRunner, ids: list[int]) -> None:
    with transactions.autocommit() as session:
        rows = device_rows(session, {"id": ids})
    now = transactions.now()
    # An agent goes down without any change to its devices.
    words = {row.device.id: " ".join(sorted(row.concerns(now).keys() - {Concern.SILENT})) for row in rows}
    generations = {row.device.id: row.device.generation for row in rows}
    if rows:
        is_unchanged = Device.id.in_(words) & (Device.generation == sa.case(generations, value=Device.id))
        transactions.write(
            sa.update(Device).where(is_unchanged).values(concerns=sa.case(words, value=Device.id))
        )
