"""/deployables"""

from cyborg.api import views
from cyborg.api.controllers import generic_filters
from cyborg.api.framework import body
from cyborg.api.framework.routing import Call, Errors, Routes
from cyborg.api.schemas import bodies, resources
from cyborg.api.schemas.parameters import PAGING, TEXT, Uuid, added
from cyborg.common.waiting import poll
from cyborg.db.queries import DeployableRow
from cyborg.objects import names
from cyborg.objects.commands import CreateOperation
from cyborg.objects.errors import Conflict, Invalid, NotFound, ProgrammingFailed, Unavailable, quoted
from cyborg.objects.reports import Capability
from cyborg.objects.states import UNFINISHED_STATES, Action, OperationState
from cyborg.rpc import calls

routes = Routes()
_FILTERS = {
    **dict.fromkeys(("name", "hostname"), added(TEXT)),
    "resource_class": added(TEXT, "Only those with an inventory of this class."),
    **dict.fromkeys(("device_uuid", "rp_uuid"), added(Uuid())),
    **generic_filters.PARAMETERS,
    **PAGING,
}
_SORT_KEYS = ("name", "num_accelerators", "device_id", "rp_uuid", "driver_name")
_PROGRAM_ERRORS: Errors = {
    NotFound: "There is no such deployable or image.",
    Conflict: "The device is held or busy.",
    ProgrammingFailed: "The programming failed.",
    Unavailable: "The programming outlasts `[api] program_timeout`, and goes on.",
}


@routes.add(
    "GET /deployables",
    "cyborg:deployable:get_all",
    query=_FILTERS,
    returns={"deployables": [resources.Deployable]},
)
def list_deployables(call: Call) -> object:
    """List deployables."""
    rows = call.backend.queries.deployables(*generic_filters.parse(call, _SORT_KEYS, fields=("name",)))
    return call.collection("deployables", [views.deployable(call, row) for row in rows])


@routes.add(
    "GET /deployables/{uuid_or_name}",
    "cyborg:deployable:get_one",
    returns=resources.Deployable,
    errors={NotFound: "No deployable has this UUID.", Invalid: "No deployable has this name."},
)
def show(call: Call, uuid: str) -> object:
    """Show a deployable."""
    return views.deployable(call, find(call, uuid))


@routes.add(
    "PATCH /deployables/{uuid_or_name}/program/{repeated_by_the_sdk}",
    "cyborg:deployable:program",
    takes=bodies.PROGRAM,
    returns=resources.Deployable,
    errors=_PROGRAM_ERRORS,
)
@routes.add(
    "PATCH /deployables/{uuid_or_name}/program",
    "cyborg:deployable:program",
    takes=bodies.PROGRAM,
    returns=resources.Deployable,
    errors=_PROGRAM_ERRORS,
)
def program(call: Call, uuid: str, repeated_by_the_sdk: str | None = None) -> object:
    """Program a deployable.

    The answer waits until the `program` operation has ended.
    """
    match call.body:
        case [{"op": "add" | "replace", "path": str(), "value": [{"image_uuid": image_uuid}, *_]}, *_]:
            body.uuid(image_uuid, "image_uuid")
        case _:
            raise Invalid(
                'The body must be [{"op": "replace", "path": "/program", "value": [{"image_uuid": UUID}]}].'
            )
    operation_uuid = start_programming(call, find(call, uuid), image_uuid)
    operation = poll(
        lambda: call.backend.queries.operations({"uuid": operation_uuid})[0].operation,
        lambda operation: operation.state not in UNFINISHED_STATES,
        call.backend.conf.api.program_timeout,
    )
    if operation.state is OperationState.FAILED:
        raise ProgrammingFailed(str(operation.error))
    if operation.state in UNFINISHED_STATES:
        raise Unavailable(
            f"The programming goes on, as operation {operation_uuid}; it is at {operation.percent}%."
        )
    return show(call, uuid)


def start_programming(call: Call, row: DeployableRow, image_uuid: object) -> str:
    """Return the operation's UUID."""
    image_uuid = body.uuid(image_uuid, "image_uuid")
    (device_row,) = call.backend.queries.devices({"uuid": row.device_uuid})
    # The conductor checks too, but this refusal must come before any about the image.
    if Capability.PROGRAM not in device_row.device.capabilities:
        name = quoted(row.name)
        raise Invalid(f"{name} cannot be programmed: its device has no 'program' capability.")
    command = CreateOperation(
        caller=call.caller,
        device_uuid=row.device_uuid,
        action=Action.PROGRAM,
        arguments={"deployable_uuid": row.uuid},
        bitstream=call.backend.bitstreams.by_id(call, image_uuid),
    )
    return call.backend.conductor.call(calls.CREATE_OPERATION, command).uuid


def find(call: Call, uuid_or_name: str) -> DeployableRow:
    """404 for an unknown UUID; 400 for anything else that is no deployable's name."""
    uuid = names.as_uuid(uuid_or_name)
    if rows := call.backend.queries.deployables({"uuid": uuid} if uuid else {"name": uuid_or_name}):
        return rows[0]
    if uuid:
        raise NotFound(f"There is no deployable {uuid}.")
    raise Invalid(f"'deployable' must be a UUID or a deployable's name, not {quoted(uuid_or_name)}.")
