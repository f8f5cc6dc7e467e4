"""From rows to the objects that the API shows."""

import json
from datetime import datetime
from typing import Any

from cyborg.api.framework.routing import Call
from cyborg.api.schemas.resources import (
    Attribute,
    BindFailure,
    Deployable,
    Device,
    Health,
    Operation,
    Profile,
    Request,
    Service,
    View,
)
from cyborg.api.versions import Version
from cyborg.db import models
from cyborg.db.queries import DeployableRow, DeviceRow, OperationRow, RequestRow, ServiceRow
from cyborg.objects.states import Action, OperationState, RequestState

_STAGES = {OperationState.QUEUED: "waiting for the agent", OperationState.SUCCEEDED: "done"}


def encode(document: object) -> bytes:
    return json.dumps(document, default=_plain, check_circular=False).encode()


def _plain(value: View | datetime) -> object:
    return f"{value.isoformat(timespec='seconds')}+00:00" if isinstance(value, datetime) else vars(value)


def _common(call: Call, collection: str, record: models.Record | DeployableRow) -> dict[str, Any]:
    links = [{"href": f"{call.url}/v2/{collection}/{record.uuid}", "rel": "self"}]
    return {
        "uuid": record.uuid,
        "created_at": record.created_at,
        "updated_at": record.updated_at,
        "links": links,
    }


def profile(call: Call, row: models.Profile) -> Profile:
    return Profile(
        name=row.name, description=row.description, groups=row.groups, **_common(call, "device_profiles", row)
    )


def device(call: Call, row: DeviceRow) -> Device:
    record = row.device
    view = Device(
        type=record.type,
        vendor=record.vendor,
        model=record.model,
        std_board_info=record.std_board_info,
        vendor_board_info=record.vendor_board_info,
        hostname=row.hostname,
        **_common(call, "devices", record),
    )
    if call.version >= Version.DEVICE_STATUS:
        view.status = record.status
    if call.version >= Version.DEVICE_STATE:
        view.device_state = row.state
    if call.version >= Version.OWN_ADDITIONS:
        view.missing, view.disabled_reason = record.missing, record.disabled_reason
        view.capabilities, view.health = record.capabilities, _health(row)
        view.notices = [
            notice for notice in (record.pending_layout, record.layout_error, row.withheld) if notice
        ]
    if call.version >= Version.OPERATOR_TOOLS:
        view.experimental = record.tested_on and record.tested_on.is_experimental
    return view


def _health(row: DeviceRow) -> Health:
    record = row.device
    troubles = (
        ("it is missing from its host" if record.missing else record.problem, record.condition_since),
        (row.handle_error, row.handle_error_at),
        (
            None if row.has_usable_handle else row.withheld and (record.layout_error or row.withheld),
            record.updated_at,
        ),
    )
    reason, since = next(
        ((reason, since) for reason, since in troubles if reason), (None, record.condition_since)
    )
    return Health(status="unhealthy" if reason else "healthy", reason=reason, since=since)


def deployable(call: Call, row: DeployableRow) -> Deployable:
    common = _common(call, "deployables", row)
    common["links"].append({"href": f"{call.url}/deployables/{row.uuid}", "rel": "bookmark"})
    view = Deployable(
        name=row.name,
        parent_id=None,
        root_id=None,
        num_accelerators=row.num_accelerators,
        device_id=row.device_id,
        attributes_list=json.dumps(row.attributes),
        # Existing scripts take a provider UUID to mean that Placement has the provider.
        rp_uuid=row.provider_uuid if row.was_published else None,
        driver_name=row.driver_name,
        bitstream_id=row.bitstream_id,
        **common,
    )
    if call.version >= Version.OWN_ADDITIONS:
        view.device_uuid, view.hostname = row.device_uuid, row.hostname
        view.resource_classes, view.traits = [row.resource_class], row.traits
    return view


def attribute(call: Call, row: models.Attribute) -> Attribute:
    return Attribute(
        deployable_id=row.deployable_id, key=row.key, value=row.value, **_common(call, "attributes", row)
    )


def request(call: Call, row: RequestRow) -> Request:
    record = row.request
    handle = row.handle if record.state is RequestState.BOUND else None
    view = Request(
        state=record.state,
        device_profile_name=record.profile_name,
        device_profile_group_id=record.group_index,
        hostname=record.hostname,
        device_rp_uuid=record.provider_uuid,
        instance_uuid=record.instance_uuid,
        project_id=record.project_id,
        attach_handle_type=handle.type if handle else "",
        attach_handle_uuid=handle.uuid if handle else None,
        attach_handle_info=_handle_info(call, handle) if handle else {},
        **_common(call, "accelerator_requests", record),
    )
    if call.version >= Version.OWN_ADDITIONS:
        view.failure_reason = row.trouble
    return view


def _handle_info(call: Call, handle: models.Handle) -> dict[str, object]:
    info: dict[str, object] = {**handle.info, **(handle.prepared_info or {})}
    if call.version >= Version.HANDLE_FLAGS:
        info.update(stateful=handle.stateful, numa_node=handle.numa_node)
        if handle.type == "PCI":
            info["managed"] = handle.managed
    return info


def bind_failure(row: models.BindFailure) -> BindFailure:
    return BindFailure(
        uuid=row.uuid,
        created_at=row.created_at,
        instance_uuid=row.instance_uuid,
        project_id=row.project_id,
        reason=row.reason,
    )


def operation(call: Call, row: OperationRow) -> Operation:
    record = row.operation
    return Operation(
        action=record.action,
        device_uuid=row.device_uuid,
        deployable_uuid=record.arguments.get("deployable_uuid") if record.action is Action.PROGRAM else None,
        image_uuid=record.bitstream.uuid if record.bitstream else None,
        hostname=row.hostname,
        state=record.state,
        stage=record.stage or _STAGES.get(record.state, record.action),
        percent=100 if record.state is OperationState.SUCCEEDED else record.percent,
        error=record.error,
        user_id=record.user_id,
        project_id=record.project_id,
        started_at=record.started_at,
        finished_at=record.finished_at,
        **_common(call, "operations", record),
    )


def service(row: ServiceRow) -> Service:
    return Service(
        uuid=row.uuid,
        binary=row.binary,
        host=row.name,
        version=row.version,
        last_heartbeat=row.heard_at,
        state="up" if row.is_alive else "down",
    )
