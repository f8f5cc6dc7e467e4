"""/operations"""

from cyborg.api import body, views
from cyborg.api.controllers import deployables
from cyborg.api.parameters import PAGING, TEXT, OneOf, Parameter, Uuid, convert
from cyborg.api.routing import Call, Routes
from cyborg.api.versions import Version
from cyborg.objects.commands import CreateOperation
from cyborg.objects.errors import NotFound
from cyborg.objects.states import OPERATORS_ACTIONS, Action, OperationState
from cyborg.rpc import calls

routes = Routes()
_SINCE = Version.OWN_ADDITIONS
_FILTERS = {
    "device_uuid": Parameter(Uuid()),
    "hostname": Parameter(TEXT),
    "action": Parameter(OneOf(Action)),
    "state": Parameter(OneOf(OperationState)),
    **PAGING,
}


@routes.add("POST /operations", "cyborg:operation:create", status=202, has_body=True, since=_SINCE)
def create(call: Call) -> object:
    """400 if the device lacks the capability; 409 naming what conflicts."""
    given = body.an_object(call.body, "The body")
    action = convert(OneOf(OPERATORS_ACTIONS), "action", body.text(given.get("action"), "action"))
    if action is Action.PROGRAM:
        body.check_keys(given, ["action", "deployable_uuid", "image_uuid"])
        row = deployables.find(call, body.uuid(given.get("deployable_uuid"), "deployable_uuid"))
        return show(call, deployables.start_programming(call, row, given.get("image_uuid")))
    arguments = {}
    if action is Action.POWER:
        arguments["state"] = convert(
            OneOf(("low", "on")), "state", body.text(given.get("state", "low"), "state")
        )
    body.check_keys(given, ["action", "device_uuid", *arguments])
    device_uuid = body.uuid(given.get("device_uuid"), "device_uuid")
    command = CreateOperation(caller=call.caller, device_uuid=device_uuid, action=action, arguments=arguments)
    return show(call, call.backend.conductor.call(calls.CREATE_OPERATION, command).uuid)


@routes.add("GET /operations", "cyborg:operation:get_all", query=_FILTERS, since=_SINCE)
def list_operations(call: Call) -> object:
    rows = call.backend.queries.operations(call.filters(), call.page())
    return call.collection("operations", [views.operation(call, row) for row in rows])


@routes.add("GET /operations/{uuid}", "cyborg:operation:get_one", since=_SINCE)
def show(call: Call, uuid: str) -> object:
    if not (rows := call.backend.queries.operations({"uuid": body.uuid(uuid, "operation")})):
        raise NotFound(f"There is no operation {uuid}.")
    return views.operation(call, rows[0])
