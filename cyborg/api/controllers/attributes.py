"""/attributes"""

from datetime import datetime
from typing import Any

from cyborg.api import views
from cyborg.api.controllers import deployables
from cyborg.api.framework import body
from cyborg.api.framework.routing import Call, Errors, Routes
from cyborg.api.schemas import bodies, parameters, resources
from cyborg.api.schemas.parameters import PAGING, TEXT, NumberOrUuid, Parameter
from cyborg.db.models import Attribute
from cyborg.objects import names
from cyborg.objects.commands import CreateAttribute, DeleteAttribute
from cyborg.objects.errors import Conflict, NotFound, quoted
from cyborg.rpc import calls

routes = Routes()
_FILTERS = {
    "deployable_id": Parameter(NumberOrUuid(), about="Only those of this deployable."),
    "key": Parameter(TEXT),
    **PAGING,
}
_UNKNOWN: Errors = {NotFound: "There is no such attribute."}


@routes.add(
    "GET /attributes",
    "cyborg:attribute:get_all",
    query=_FILTERS,
    returns={"attributes": [resources.Attribute]},
    errors={NotFound: "No deployable has the UUID in `deployable_id`."},
)
def list_attributes(call: Call) -> object:
    """List attributes."""
    filters = call.filters()
    if "deployable_id" in filters:
        filters["deployable_id"] = _deployable_id(call, filters["deployable_id"])
    rows = call.backend.queries.attributes(filters, call.page())
    return call.collection("attributes", [views.attribute(call, row) for row in rows])


@routes.add(
    "GET /attributes/{uuid}", "cyborg:attribute:get_one", returns=resources.Attribute, errors=_UNKNOWN
)
def show(call: Call, uuid: str) -> object:
    """Show an attribute."""
    if not (rows := call.backend.queries.attributes({"uuid": body.uuid(uuid, "attribute")})):
        raise NotFound(f"There is no attribute {uuid}.")
    return views.attribute(call, rows[0])


@routes.add(
    "POST /attributes",
    "cyborg:attribute:create",
    status=201,
    takes=bodies.BARE_OR_WRAPPED_ATTRIBUTE,
    returns=resources.Attribute,
    errors={NotFound: "There is no such deployable.", Conflict: "The deployable has too many attributes."},
)
def create(call: Call) -> object:
    """Create an attribute."""
    given = body.an_object(call.body, "The body")
    given = body.members(given.get("attribute", given), "'attribute'", bodies.ATTRIBUTE)
    command = CreateAttribute(
        key=body.text(given.get("key"), "key"),
        value=body.text(given.get("value"), "value", shortest=0, longest=body.MAX_LONG_TEXT),
        deployable_id=_deployable_id(call, _number_or_uuid(given.get("deployable_id"))),
    )
    created = call.backend.conductor.call(calls.CREATE_ATTRIBUTE, command)
    row = Attribute(
        uuid=created.uuid,
        created_at=datetime.fromisoformat(created.created_at),
        deployable_id=command.deployable_id,
        key=command.key,
        value=command.value,
    )
    return views.attribute(call, row)


@routes.add(
    "DELETE /attributes/{uuid}",
    "cyborg:attribute:delete",
    status=204,
    errors={**_UNKNOWN, Conflict: "The driver reported it."},
)
def delete(call: Call, uuid: str) -> None:
    """Delete an attribute."""
    if (canonical := names.as_uuid(uuid)) is None:
        raise NotFound(f"There is no attribute {quoted(uuid)}.")
    call.backend.conductor.call(calls.DELETE_ATTRIBUTE, DeleteAttribute(uuid=canonical))


def _number_or_uuid(given: object) -> Any:
    # Some JSON writers have only floating-point numbers.
    text = str(given).removesuffix(".0") if isinstance(given, float) else str(given)
    return parameters.convert(NumberOrUuid(), "deployable_id", text)


def _deployable_id(call: Call, given: int | str) -> int:
    return given if isinstance(given, int) else deployables.find(call, given).id
