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


def is_in_state(state: DeviceState) -> sa.ColumnElement[bool]:
    """Few devices are being cleaned or have failed, so the search for those starts from an index."""
    handles = sa.select(Deployable.device_id).join(Handle)
    few = {
        DeviceState.ERROR: handles.where(Handle.state == HandleState.QUARANTINED),
        DeviceState.PENDING_CLEANING: handles.where(Handle.state == HandleState.RECLAIMING),
        DeviceState.CLEANING: sa.select(Operation.device_id).where(Operation.state == OperationState.RUNNING),
    }
    has_state = DEVICE_STATE.in_([state.value])
    return Device.id.in_(few[state].correlate(None)) & has_state if state in few else has_state
