"""A device's state is never stored: the database derives it from the handles and operations."""

import sqlalchemy as sa

from cyborg.db.models import Deployable, Device, Handle, Operation
from cyborg.objects.states import (
    CLEANING_ACTIONS,
    TAKEN_STATES,
    Action,
    DeviceState,
    HandleState,
    OperationState,
)


def _has_handle(*states: HandleState) -> sa.Exists:
    return sa.exists().where(
        Deployable.device_id == Device.id, Handle.deployable_id == Deployable.id, Handle.state.in_(states)
    )


_IS_BEING_CLEANED = sa.exists().where(
    Operation.device_id == Device.id,
    Operation.state == OperationState.RUNNING,
    Operation.action.in_((*CLEANING_ACTIONS, Action.RESET)),
)
DEVICE_STATE = sa.case(
    (_has_handle(HandleState.QUARANTINED), DeviceState.ERROR.value),
    (_IS_BEING_CLEANED, DeviceState.CLEANING.value),
    (_has_handle(HandleState.RECLAIMING), DeviceState.PENDING_CLEANING.value),
    (_has_handle(*sorted(TAKEN_STATES)), DeviceState.ALLOCATED.value),
    else_=DeviceState.AVAILABLE.value,
)
