"""/deployables"""

from cyborg.api import body, views
from cyborg.api.controllers import generic_filters
from cyborg.api.parameters import PAGING, TEXT, Uuid, added
from cyborg.api.routing import Call, Routes
from cyborg.db.queries import DeployableRow
from cyborg.objects import names
from cyborg.objects.errors import Invalid, NotFound, shown

routes = Routes()
_FILTERS = {
    **dict.fromkeys(("name", "hostname", "resource_class"), added(TEXT)),
    **dict.fromkeys(("device_uuid", "rp_uuid"), added(Uuid())),
    **generic_filters.PARAMETERS,
    **PAGING,
}
_SORT_KEYS = ("name", "num_accelerators", "device_id", "rp_uuid", "driver_name")


@routes.add("GET /deployables", "cyborg:deployable:get_all", query=_FILTERS)
def list_deployables(call: Call) -> object:
    rows = call.backend.queries.deployables(*generic_filters.parse(call, _SORT_KEYS, fields=("name",)))
    return call.collection("deployables", [views.deployable(call, row) for row in rows])


@routes.add("GET /deployables/{uuid}", "cyborg:deployable:get_one")
def show(call: Call, uuid: str) -> object:
    return views.deployable(call, find(call, uuid))


@routes.add(
    "PATCH /deployables/{uuid}/program/{repeated_by_the_sdk}", "cyborg:deployable:program", has_body=True
)
@routes.add("PATCH /deployables/{uuid}/program", "cyborg:deployable:program", has_body=True)
def program(call: Call, uuid: str, repeated_by_the_sdk: str | None = None) -> None:
    """400, since no driver has this capability."""
    match call.body:
        case [{"op": "add" | "replace", "path": str(), "value": [{"image_uuid": image_uuid}, *_]}, *_]:
            body.uuid(image_uuid, "image_uuid")
        case _:
            raise Invalid(
                'The body must be [{"op": "replace", "path": "/program", "value": [{"image_uuid": UUID}]}].'
            )
    name = find(call, uuid).deployable.name
    raise Invalid(f"{shown(name)} cannot be programmed: its device has no 'program' capability.")


def find(call: Call, uuid_or_name: str) -> DeployableRow:
    """404 for an unknown UUID; 400 for anything else that is no deployable's name."""
    uuid = names.as_uuid(uuid_or_name)
    if rows := call.backend.queries.deployables({"uuid": uuid} if uuid else {"name": uuid_or_name}):
        return rows[0]
    if uuid:
        raise NotFound(f"There is no deployable {uuid}.")
    raise Invalid(f"'deployable' must be a UUID or a deployable's name, not {shown(uuid_or_name)}.")
