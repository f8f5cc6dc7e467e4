"""/operations"""

from dataclasses import replace

from cyborg.api import views
from cyborg.api.controllers import deployables
from cyborg.api.framework import body
from cyborg.api.framework.routing import Call, Routes
from cyborg.api.schemas import bodies, resources
from cyborg.api.schemas.parameters import PAGING, TEXT, OneOf, Parameter, Uuid, convert
from cyborg.api.versions import Version
from cyborg.objects.commands import CreateOperation
from cyborg.objects.errors import Conflict, Invalid, NotFound
from cyborg.objects.states import OPERATORS_ACTIONS, Action, OperationState
from cyborg.rpc import calls

routes = Routes()
_SINCE = Version.OWN_ADDITIONS
_FILTERS = {
    "device_uuid": Parameter(Uuid()),
    "hostname": Parameter(TEXT),
    "action": Parameter(OneOf(Action)),
    "state": Parameter(OneOf(OperationState)),
    "sort_dir": Parameter(OneOf(("asc", "desc")), Version.OPERATOR_TOOLS, "`desc` lists the newest first."),
    **PAGING,
}


@routes.add(
    "POST /operations",
    "cyborg:operation:create",
    status=202,
    takes=bodies.OPERATION,
    since=_SINCE,
    returns=resources.Operation,
    errors={
        Invalid: "The device lacks the capability.",
        NotFound: "There is no such device, deployable or image.",
        Conflict: "The device is held or busy; the message says by what.",
    },
)
def create(call: Call) -> object:
    """Reset, clean, power or program a device."""
    given = body.an_object(call.body, "The body")
    action = convert(OneOf(OPERATORS_ACTIONS), "action", body.text(given.get("action"), "action"))
    given = body.members(given, "The body", bodies.OPERATIONS[action])
    if action is Action.PROGRAM:
        row = deployables.find(call, body.uuid(given.get("deployable_uuid"), "deployable_uuid"))
        return show(call, deployables.start_programming(call, row, given.get("image_uuid")))
    arguments = {}
    if action is Action.POWER:
        state = body.text(given.get("state", "low"), "state")
        arguments["state"] = convert(OneOf(bodies.POWER_STATES), "state", state)
    device_uuid = body.uuid(given.get("device_uuid"), "device_uuid")
    command = CreateOperation(caller=call.caller, device_uuid=device_uuid, action=action, arguments=arguments)
    return show(call, call.backend.conductor.call(calls.CREATE_OPERATION, command).uuid)


@routes.add(
    "GET /operations",
    "cyborg:operation:get_all",
    query=_FILTERS,
    since=_SINCE,
    returns={"operations": [resources.Operation]},
)
def list_operations(call: Call) -> object:
    """List operations."""
    page = replace(call.page(), descending=call.query.get("sort_dir") == "desc")
    rows = call.backend.queries.operations(call.filters("sort_dir"), page)
    return call.collection("operations", [views.operation(call, row) for row in rows])


@routes.add(
    "GET /operations/{uuid}",
    "cyborg:operation:get_one",
    since=_SINCE,
    returns=resources.Operation,
    errors={NotFound: "There is no such operation."},
)
def show(call: Call, uuid: str) -> object:
    """Show an operation."""
    if not (rows := call.backend.queries.operations({"uuid": body.uuid(uuid, "operation")})):
        raise NotFound(f"There is no operation {uuid}.")
    return views.operation(call, rows[0])
