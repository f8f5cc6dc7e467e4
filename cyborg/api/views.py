"""From rows to the objects that the API shows."""

import json
from collections.abc import Callable, Collection, Sequence
from datetime import datetime
from functools import cache
from typing import Any

from cyborg.api.framework.call import Call
from cyborg.api.schemas.fields import SINCE
from cyborg.api.schemas.resources import (
    HANDLE_FLAGS,
    Attribute,
    BindFailure,
    Bitstream,
    Concern,
    Deployable,
    Device,
    Health,
    Operation,
    Profile,
    Request,
    RequestChange,
    Retirement,
    Service,
)
from cyborg.api.services import nova
from cyborg.api.services.private_images import HIDDEN_TRAIT, shown_groups
from cyborg.api.versions import Version
from cyborg.db import models
from cyborg.db.queries import AttributeRow, DeployableRow, DeviceRow, OperationRow, RequestRow, ServiceRow
from cyborg.objects import bitstreams, names
from cyborg.objects.commands import CreateAttribute, Created, CreatedRequests, CreateProfile, CreateRequests
from cyborg.objects.holders import without_holders
from cyborg.objects.maintenance import Retired
from cyborg.objects.nova_owned import Owner
from cyborg.objects.profiles import with_size_class
from cyborg.objects.reports import NEVER_CLEANED
from cyborg.objects.rules.availability import fault_of, vgpu_clash_of
from cyborg.objects.states import Action, Change, OperationState, RequestState

_HIDDEN_ERROR = "Only admins and its project may read why work with a private image failed."
_STAGES = {OperationState.QUEUED: "waiting for the agent", OperationState.SUCCEEDED: "done"}


def _common(call: Call, collection: str, record: models.Record | DeployableRow) -> dict[str, Any]:
    return {
        "uuid": record.uuid,
        "created_at": record.created_at,
        "updated_at": record.updated_at,
        "links": _links(call, collection, record.uuid),
    }


def _common_of_new(call: Call, collection: str, uuid: str, created_at: str) -> dict[str, Any]:
    """A new thing is shown from the conductor's reply: a read could find it gone, or not there yet."""
    return {
        "uuid": uuid,
        "created_at": datetime.fromisoformat(created_at),
        "updated_at": None,
        "links": _links(call, collection, uuid),
    }


def _links(call: Call, collection: str, uuid: str) -> list[dict[str, str]]:
    return [{"href": f"{call.url}/v2/{collection}/{uuid}", "rel": "self"}]


def profiles(call: Call, rows: Sequence[models.Profile]) -> list[Profile]:
    hidden = call.privacy.hidden_in(rows)
    by_size = cache(call.backend.queries.all_have_size_classes)
    return [_profile(call, row, _common(call, "device_profiles", row), by_size, hidden) for row in rows]


def new_profile(call: Call, command: CreateProfile, created: Created) -> Profile:
    common = _common_of_new(call, "device_profiles", created.uuid, created.created_at)
    return _profile(call, command, common, call.backend.queries.all_have_size_classes)


def _profile(
    call: Call,
    given: models.Profile | CreateProfile,
    common: dict[str, Any],
    by_size: Callable[[], bool],
    hidden: Collection[str] = (),
) -> Profile:
    groups = shown_groups(given.groups, hidden)
    is_nova, for_placement = nova.is_nova(call.caller, call.version), list(map(with_size_class, groups))
    if not ((is_nova or call.version >= Version.ERROR_CODES) and for_placement != groups and by_size()):
        for_placement = groups
    return Profile.at(
        call.version,
        name=given.name,
        description=given.description,
        groups=list(map(nova.kept_off_its_vgpus, for_placement)) if is_nova else groups,
        placement_groups=for_placement,
        **common,
    )


def device(call: Call, row: DeviceRow) -> Device:
    record = row.device
    return Device.at(
        call.version,
        type=record.type,
        vendor=record.vendor,
        model=record.model,
        std_board_info=record.std_board_info,
        vendor_board_info=record.vendor_board_info,
        hostname=row.hostname,
        status=record.status,
        device_state=row.state,
        disabled_reason=record.disabled_reason,
        missing=record.missing,
        capabilities=list(record.capabilities),
        health=_health(call, row),
        notices=[
            _reason(call, one) for one in (record.pending_layout, record.layout_error, row.withheld) if one
        ],
        numa_node=record.numa_node,
        pcie_path=record.pcie_path,
        name=row.name,
        model_name=record.model_name,
        serial=_serial(record),
        attention=[
            Concern.at(call.version, reason=reason, detail=_reason(call, detail))
            for reason, detail in row.concerns(call.now).items()
        ],
        owner=Owner.NOVA if record.owned_by_nova else Owner.CYBORG,
        experimental=record.tested_on and record.tested_on.is_experimental,
        **_common(call, "devices", record),
    )


def _serial(record: models.Device) -> str | None:
    """Agents add the number of a PCI function to its card's serial number, to tell the functions apart."""
    return record.serial and record.serial.removesuffix(f".{record.last_address.rpartition('.')[2]}")


def retirement(call: Call, retired: Retired) -> Retirement:
    return Retirement.at(
        call.version, messages=list(retired.lines), provider_uuids=list(retired.provider_uuids)
    )


def _health(call: Call, row: DeviceRow) -> Health:
    record = row.device
    troubles = (
        (fault_of(record) or vgpu_clash_of(record), record.condition_since),
        (row.handle_error, row.handle_error_at),
        (row.why_unusable, record.updated_at),
    )
    reason, since = next(
        ((reason, since) for reason, since in troubles if reason), (None, record.condition_since)
    )
    status = "unhealthy" if reason else "healthy"
    if reason == NEVER_CLEANED and call.version >= Version.ERROR_CODES:
        status = "new"
    return Health.at(call.version, status=status, reason=_reason(call, reason), since=since)


def _reason(call: Call, text: str | None) -> str | None:
    return without_holders(text) if text and not call.caller.is_admin else text


def deployable(call: Call, row: DeployableRow) -> Deployable:
    common = _common(call, "deployables", row)
    common["links"].append({"href": f"{call.url}/deployables/{row.uuid}", "rel": "bookmark"})
    traits, attributes = call.privacy.traits(row.traits, row.private_image), row.attributes
    if not call.caller.is_admin:
        # They were read after the row, so they may be of another image.
        attributes = [
            pair
            for pair in attributes
            if all(one in traits or not names.is_image_trait(one) for one in pair.values())
        ]
    return Deployable.at(
        call.version,
        name=row.name,
        parent_id=None,
        root_id=None,
        num_accelerators=row.num_accelerators,
        device_id=row.device_id,
        attributes_list=json.dumps(attributes),
        rp_uuid=row.provider_uuid,
        driver_name=row.driver_name,
        bitstream_id=None if call.privacy.hides(row.private_image) else row.bitstream_id,
        device_uuid=None if row.is_pool else row.device_uuid,
        pool_uuid=row.pool_uuid,
        hostname=row.hostname,
        resource_classes=[row.resource_class],
        traits=traits,
        **common,
    )


def attribute(call: Call, row: AttributeRow) -> Attribute:
    record = row.attribute
    is_hidden = names.is_image_trait(record.value) and call.privacy.hides(row.private_image)
    return _attribute(
        call, record, HIDDEN_TRAIT if is_hidden else record.value, _common(call, "attributes", record)
    )


def new_attribute(call: Call, command: CreateAttribute, created: Created) -> Attribute:
    return _attribute(
        call, command, command.value, _common_of_new(call, "attributes", created.uuid, created.created_at)
    )


def _attribute(
    call: Call, given: models.Attribute | CreateAttribute, value: str, common: dict[str, Any]
) -> Attribute:
    return Attribute.at(call.version, deployable_id=given.deployable_id, key=given.key, value=value, **common)


def request(call: Call, row: RequestRow) -> Request:
    record = row.request
    return Request.at(
        call.version,
        state=record.state,
        device_profile_name=record.profile_name,
        device_profile_group_id=record.group_index,
        hostname=record.hostname,
        device_rp_uuid=record.provider_uuid,
        instance_uuid=record.instance_uuid,
        project_id=record.project_id,
        failure_reason=_reason(call, row.trouble),
        consumer_name=record.consumer_name,
        addition_uuid=record.addition_uuid,
        resources=record.resources(row.handle),
        change=record.change and _change(call, record.change, record.change_consumer, record.change_provider),
        **_attachment(call, row.handle if record.state is RequestState.BOUND else None, row.pcie_path),
        **_common(call, "accelerator_requests", record),
    )


def _change(call: Call, kind: Change, consumer_uuid: str | None, provider_uuid: str | None) -> RequestChange:
    return RequestChange.at(call.version, kind=kind, consumer_uuid=consumer_uuid, provider_uuid=provider_uuid)


def new_requests(call: Call, command: CreateRequests, created: CreatedRequests) -> list[Request]:
    addition = command.addition
    return [
        Request.at(
            call.version,
            state=RequestState.INITIAL,
            device_profile_name=command.profile_name,
            device_profile_group_id=new.group_index,
            hostname=None,
            device_rp_uuid=None,
            instance_uuid=None,
            project_id=call.caller.project_id,
            failure_reason=None,
            consumer_name=None,
            addition_uuid=addition and created.requests[0].uuid,
            resources=None,
            change=addition
            and _change(
                call, Change.ADDING, addition.consumer_uuid, addition.providers[str(new.group_index)]
            ),
            **_attachment(call, None, None),
            **_common_of_new(call, "accelerator_requests", new.uuid, created.created_at),
        )
        for new in created.requests
    ]


def _attachment(call: Call, handle: models.Handle | None, pcie_path: list[str] | None) -> dict[str, object]:
    if handle is None:
        return {
            "attach_handle_type": "",
            "attach_handle_uuid": None,
            "attach_handle_number": None,
            "attach_handle_info": {},
        }
    flags: dict[str, object] = {"stateful": handle.stateful, "numa_node": handle.numa_node}
    if handle.type == "PCI":
        flags["managed"] = handle.managed
    if pcie_path:
        flags["pcie_path"] = pcie_path
    info = {**handle.info, **(handle.prepared_info or {}), **flags}
    too_new = {name for name, schema in HANDLE_FLAGS.items() if schema[SINCE] > call.version}
    return {
        "attach_handle_type": handle.type,
        "attach_handle_uuid": handle.uuid,
        "attach_handle_number": handle.id,
        "attach_handle_info": {name: value for name, value in info.items() if name not in too_new},
    }


def bind_failure(call: Call, row: models.BindFailure) -> BindFailure:
    return BindFailure.at(
        call.version,
        uuid=row.uuid,
        created_at=row.created_at,
        instance_uuid=row.instance_uuid,
        project_id=row.project_id,
        hostname=row.hostname,
        reason=row.reason,
    )


def operation(call: Call, row: OperationRow) -> Operation:
    record = row.operation
    is_hidden = call.privacy.hides_image_of(record)
    return Operation.at(
        call.version,
        action=record.action,
        device_uuid=row.device_uuid,
        device_name=names.device_name(row.hostname, row.address),
        deployable_uuid=record.arguments.get("deployable_uuid") if record.action is Action.PROGRAM else None,
        image_uuid=record.bitstream.uuid if record.bitstream and not is_hidden else None,
        hostname=row.hostname,
        state=record.state,
        stage=_reason(call, record.stage) or _STAGES.get(record.state, record.action),
        steps=record.steps or [],
        percent=100 if record.state is OperationState.SUCCEEDED else record.percent,
        error=record.error and (_HIDDEN_ERROR if is_hidden else _reason(call, record.error)),
        user_id=record.user_id,
        project_id=record.project_id,
        started_at=record.started_at,
        finished_at=record.finished_at,
        **_common(call, "operations", record),
    )


def service(call: Call, row: ServiceRow) -> Service:
    return Service.at(
        call.version,
        uuid=row.uuid,
        binary=row.binary,
        host=row.name,
        version=row.version,
        last_heartbeat=row.heard_at,
        state="up" if row.is_alive else "down",
    )


def bitstream(call: Call, image: bitstreams.Bitstream) -> Bitstream:
    return Bitstream.at(
        call.version,
        uuid=image.uuid,
        name=image.name,
        function_id=image.function_id,
        fits=list(image.fits),
        public=image.public,
        size=image.size,
    )
