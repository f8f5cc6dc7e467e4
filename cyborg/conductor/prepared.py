"""The statements that run most often, built once: building one costs more than running it.

An UPDATE also sets the columns that it is run with values for.
"""

from __future__ import annotations

from functools import cache
from typing import Any

import sqlalchemy as sa

from cyborg.db import tenancy
from cyborg.db.listing import only_columns
from cyborg.db.models import Deployable, Device, Handle, Host, Operation, Request
from cyborg.db.types import Timestamp
from cyborg.objects.states import UNFINISHED_STATES, HandleState, RequestState

_value = sa.bindparam

LOCK_DEVICE = sa.update(Device).where(Device.id == _value("device")).values(generation=Device.generation + 1)


def _from_deployables(*selected: Any) -> sa.Select[*tuple[Any, ...]]:
    return sa.select(*selected).select_from(Deployable).join(Device).join(Host)


# What binds, releases and their operations read. Any other column is fetched when it is used.
_SLOT = _from_deployables(Handle, Deployable, Device, Host).options(
    only_columns(Host, "name hostname provider_names alive_until"),
    only_columns(
        Device,
        "uuid host_id address last_address ids serial driver pending_layout image status missing problem",
    ),
    only_columns(
        Deployable,
        "device_id name resource_class pool bitstream_id imported traits owned_traits owned_classes "
        "unallocated revision capacity_revision publish_due publish_urgent",
    ),
)
SLOTS = _SLOT.join(Handle).order_by(Handle.id)
SLOTS_BY_IDS = SLOTS.where(Handle.id.in_(_value("ids")))
SLOT_BY_UUID = SLOTS.where(Handle.uuid == _value("uuid"))

_COULD_SERVE = Handle.state.in_((HandleState.FREE, HandleState.RECLAIMING)) & Handle.is_usable
# The best first. A provider with none gives one row without a handle.
CANDIDATE_SLOTS = (
    _SLOT.outerjoin(Handle, (Handle.deployable_id == Deployable.id) & (_COULD_SERVE | Handle.companion))
    .where(Deployable.provider_uuid == _value("provider"))
    .order_by(~Handle.companion, Handle.state != HandleState.FREE, Handle.id)
    .limit(_value("limit"))
)
DEVICES_OF_PROVIDERS = sa.select(Deployable.provider_uuid, Deployable.device_id).where(
    Deployable.provider_uuid.in_(_value("providers"))
)
HOLDER = sa.select(Request).where(Request.handle_id == _value("handle"))
WAITERS = (
    sa.select(Request)
    .where(Request.deployable_id == _value("deployable"), Request.state == RequestState.BIND_STARTED)
    .where(Request.handle_id.is_(None))
    .order_by(Request.deadline, Request.amount.desc(), Request.id)
)
_HOLDS_IT = (Request.handle_id == Handle.id) & (Request.resource_class == Deployable.resource_class)
RECORDS = (
    _from_deployables(Host, Device, Deployable, Handle, Request.instance_uuid)
    .outerjoin(Handle)
    .outerjoin(Request, _HOLDS_IT)
    .where(Deployable.id.in_(_value("ids")))
    .order_by(Deployable.id)
)
DEPLOYABLES_WITH_HOST = (
    _from_deployables(Deployable, Host).where(Deployable.id.in_(_value("ids"))).order_by(Deployable.id)
)
SETTLE = (
    sa.update(Deployable)
    .where(Deployable.id == _value("seen_id"), Deployable.revision == _value("seen_revision"))
    .values(
        publish_due=None,
        publish_failures=0,
        audit_due=sa.func.coalesce(Deployable.audit_due, _value("first_audit", type_=Timestamp)),
    )
)

HOST_AND_ITS_WORK = (
    sa.select(Host.id, Host.name, Host.digest, Host.silent, Host.report_sequence, Host.heartbeat_interval)
    .add_columns(Host.has_unmatched_holders.label("has_unmatched_holders"), Operation.target)
    .outerjoin(Operation, (Operation.host_id == Host.id) & Operation.state.in_(UNFINISHED_STATES))
    .where(Host.uuid == _value("agent_uuid"))
)
UPDATE_HOST = sa.update(Host).where(Host.id == _value("host"))

OPERATIONS_ON = (
    sa.select(Operation)
    .where(Operation.target == _value("target"), Operation.state.in_(_value("states")))
    .order_by(Operation.id)
)
OPERATION_UNDER_TOKEN = sa.select(Operation).where(
    Operation.uuid == _value("uuid"), Operation.token == _value("token")
)
IMAGES_UNDER_WAY = (
    sa.select(Device.id, Device.image, Operation.bitstream)
    .join(Operation, Operation.device_id == Device.id)
    .where(Operation.host_id == _value("host"), Operation.state.in_(UNFINISHED_STATES))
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


@cache
def due(column: Any) -> sa.Select[int]:
    """The ids of the rows whose time in `column` came first."""
    return sa.select(column.class_.id).where(column <= _value("now")).order_by(column).limit(_value("limit"))


@cache
def postpone(column: Any) -> sa.Update:
    is_still_due = column.class_.id.in_(_value("ids")) & (column <= _value("now"))
    return sa.update(column.class_).where(is_still_due).values({column: _value("later")})


# A join would let the database start from the hosts, and sort all that is due.
_HOST_ID = sa.select(Device.host_id).where(Device.id == Deployable.device_id).scalar_subquery()
DUE_FOR_AUDIT = due(Deployable.audit_due).add_columns(_HOST_ID)
DUE_FOR_PUBLISHING = (
    due(Deployable.publish_due).add_columns(_HOST_ID).where(Deployable.publish_urgent == _value("urgent"))
)
