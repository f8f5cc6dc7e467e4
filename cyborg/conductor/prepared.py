"""Statements that binds and releases run, built once: building one costs more than running it."""

from functools import cache

import sqlalchemy as sa

from cyborg.db import tenancy
from cyborg.db.models import Deployable, Device, Handle, Host, Operation, Request
from cyborg.objects.states import UNFINISHED_STATES, HandleState

_value = sa.bindparam

LOCK_DEVICE = sa.update(Device).where(Device.id == _value("device")).values(generation=Device.generation + 1)

SLOTS = (
    sa.select(Handle, Deployable, Device, Host).select_from(Handle).join(Deployable).join(Device).join(Host)
).order_by(Handle.id)
SLOTS_BY_IDS = SLOTS.where(Handle.id.in_(_value("ids")))
SLOT_BY_UUID = SLOTS.where(Handle.uuid == _value("uuid"))

_COULD_SERVE = Handle.state.in_((HandleState.FREE, HandleState.RECLAIMING)) & Handle.is_usable
# The best first. A provider with none gives one row without a handle.
CANDIDATE_SLOTS = (
    sa.select(Handle, Deployable, Device, Host)
    .select_from(Deployable)
    .join(Device)
    .join(Host)
    .outerjoin(Handle, (Handle.deployable_id == Deployable.id) & (_COULD_SERVE | Handle.companion))
    .where(Deployable.provider_uuid == _value("provider"))
    .order_by(~Handle.companion, Handle.state != HandleState.FREE, Handle.id)
    .limit(_value("limit"))
)
DEVICES_OF_PROVIDERS = sa.select(Deployable.provider_uuid, Deployable.device_id).where(
    Deployable.provider_uuid.in_(_value("providers"))
)
HOLDER = sa.select(Request).where(Request.handle_id == _value("handle"))
_HOLDS_IT = (Request.handle_id == Handle.id) & (Request.resource_class == Deployable.resource_class)
RECORDS = (
    sa.select(Host, Device, Deployable, Handle, Request.instance_uuid)
    .select_from(Deployable)
    .join(Device)
    .join(Host)
    .outerjoin(Handle)
    .outerjoin(Request, _HOLDS_IT)
    .where(Deployable.id.in_(_value("ids")))
    .order_by(Deployable.id)
)

OPERATIONS_ON = (
    sa.select(Operation)
    .where(Operation.target == _value("target"), Operation.state.in_(_value("states")))
    .order_by(Operation.id)
)
OPERATION_UNDER_TOKEN = sa.select(Operation).where(
    Operation.uuid == _value("uuid"), Operation.token == _value("token")
)
_TARGET = sa.select(Operation.device_id, Operation.target).limit(1)
TARGET_BY_ID = _TARGET.where(Operation.id == _value("id"))
TARGET_BY_UUID = _TARGET.where(Operation.uuid == _value("uuid"))
TARGET_WITH_WORK = _TARGET.where(
    Operation.target == _value("target"),
    Operation.state.in_(UNFINISHED_STATES),
    Operation.host_id == sa.select(Host.id).where(Host.uuid == _value("agent")).scalar_subquery(),
)


@cache
def requests_of_patch(kind: tenancy.Kind) -> sa.Select[Request, int]:
    """Those that it names, marked with a 1, and the others of its consumers."""
    is_visible = tenancy.visible_to(kind)
    is_named = Request.uuid.in_(_value("uuids")) & is_visible
    of_consumers = Request.instance_uuid.in_(_value("consumers")) & (is_visible | Request.of_server)
    query = sa.select(Request, sa.case((is_named, 1), else_=0)).where(is_named | of_consumers)
    return query.order_by(Request.id)
