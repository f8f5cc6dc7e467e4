"""The body of a bind or an unbind."""

from typing import Any

from cyborg.api.framework import body
from cyborg.api.framework.routing import Call
from cyborg.api.schemas.bodies import BIND_NEEDS, BIND_PATHS, BIND_SETTINGS
from cyborg.api.versions import Version
from cyborg.objects.commands import Bind, PatchRequests
from cyborg.objects.errors import Forbidden, Invalid, NotAcceptable, quoted


def parse(call: Call) -> PatchRequests:
    if not body.an_object(call.body, "The body"):
        raise Invalid("The body must map at least one request's UUID to its operations.")
    binds, unbinds = [], []
    for key, operations in call.body.items():
        uuid = body.uuid(key, "request")
        is_bind, values = _parse_operations(call, uuid, operations)
        if is_bind:
            binds.append(_bind(call, uuid, values))
        else:
            unbinds.append(uuid)
    if len({*unbinds, *(bind.request_uuid for bind in binds)}) < len(call.body):
        raise Invalid("The body names one request twice.")
    return PatchRequests(
        caller=call.caller,
        binds=binds,
        unbinds=unbinds,
        additive=call.version >= Version.OWN_ADDITIONS,
        caller_reads_managed=call.version >= Version.HANDLE_FLAGS,
        images=[],
    )


def _parse_operations(call: Call, uuid: str, operations: object) -> tuple[bool, dict[str, Any]]:
    if not isinstance(operations, list) or not operations:
        raise Invalid(f"Request {uuid} needs a non-empty array of operations.")
    kinds = [body.an_object(operation, "An operation").get("op") for operation in operations]
    if kinds[0] not in ("add", "remove") or any(kind != kinds[0] for kind in kinds):
        raise Invalid(f"The operations on request {uuid} must all be 'add', or all be 'remove'.")
    values = {}
    for operation in operations:
        field = body.text(operation.get("path"), "path").removeprefix("/")
        if field not in BIND_PATHS:
            raise Invalid(f"The path {quoted(operation['path'])} cannot be changed.")
        _, since = BIND_PATHS[field]
        if call.version < since:
            raise NotAcceptable(f"The path /{field} needs microversion {since}.")
        if field == "project_id" and not call.caller.is_admin:
            raise Forbidden("Only an admin may set /project_id.")
        if field in values:
            raise Invalid(f"Request {uuid} has the path /{field} twice.")
        values[field] = operation.get("value")
    return kinds[0] == "add", values


def _bind(call: Call, uuid: str, values: dict[str, Any]) -> Bind:
    for field in BIND_NEEDS:
        if values.get(field) is None:
            raise Invalid(f"The bind of request {uuid} needs a value for /{field}.")
    project_id = values.get("project_id")
    return Bind(
        request_uuid=uuid,
        hostname=body.text(values["hostname"], "hostname"),
        provider_uuid=body.uuid(values["device_rp_uuid"], "device_rp_uuid"),
        instance_uuid=body.uuid(values["instance_uuid"], "instance_uuid"),
        project_id=call.caller.project_id if project_id is None else body.text(project_id, "project_id"),
        settings={
            name: body.text(values[name], name) for name in BIND_SETTINGS if values.get(name) is not None
        },
    )
