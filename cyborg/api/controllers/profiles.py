"""/device_profiles"""

from datetime import datetime

from cyborg.api import body, parameters, views
from cyborg.api.parameters import PAGING, CommaList, Parameter
from cyborg.api.routing import Call, Routes
from cyborg.api.versions import Version
from cyborg.db.models import Profile
from cyborg.objects import names, profiles
from cyborg.objects.commands import CreateProfile, DeleteProfiles
from cyborg.objects.errors import Invalid, NotFound, shown
from cyborg.rpc import calls

routes = Routes()


@routes.add(
    "GET /device_profiles", "cyborg:device_profile:get_all", query={"name": Parameter(CommaList()), **PAGING}
)
def list_profiles(call: Call) -> object:
    rows = call.backend.queries.profiles(call.filters(), call.page())
    return call.collection("device_profiles", [views.profile(call, row) for row in rows])


@routes.add("GET /device_profiles/{uuid_or_name}", "cyborg:device_profile:get_one")
def show(call: Call, uuid_or_name: str) -> object:
    """Names work at every version, since OpenStackClient sends none."""
    uuid = names.as_uuid(uuid_or_name)
    if not (rows := call.backend.queries.profiles({"uuid": uuid} if uuid else {"name": uuid_or_name})):
        raise NotFound(f"There is no device profile {shown(uuid_or_name)}.")
    return {"device_profile": views.profile(call, rows[0])}


@routes.add("POST /device_profiles", "cyborg:device_profile:create", status=201, has_body=True)
def create(call: Call) -> object:
    """409 if the name is taken."""
    if not isinstance(call.body, list) or len(call.body) != 1:
        raise Invalid("The body must be an array of exactly one device profile.")
    given = body.an_object(call.body[0], "A device profile")
    description = given.get("description")
    command = CreateProfile(
        name=profiles.parse_name(given.get("name")),
        uuid=names.new_uuid() if given.get("uuid") is None else body.uuid(given["uuid"], "uuid"),
        groups=profiles.parse_groups(
            given.get("groups"), standard_traits=call.version >= Version.OWN_ADDITIONS
        ),
        description=None
        if description is None
        else body.text(description, "description", shortest=0, longest=body.MAX_LONG_TEXT),
    )
    created = call.backend.conductor.call(calls.CREATE_PROFILE, command)
    row = Profile(
        uuid=created.uuid,
        created_at=datetime.fromisoformat(created.created_at),
        name=command.name,
        description=command.description,
        groups=[dict(group) for group in command.groups],
    )
    return views.profile(call, row)


@routes.add("DELETE /device_profiles/{value}", "cyborg:device_profile:delete", status=204)
@routes.add(
    "DELETE /device_profiles",
    "cyborg:device_profile:delete",
    status=204,
    query={"value": Parameter(parameters.TEXT)},
)
def delete(call: Call, value: str | None = None) -> None:
    """404, and nothing is deleted, if any is unknown; 409 if any is in use."""
    if not (value := value or call.query.get("value")):
        raise Invalid("Name the device profiles to delete: one UUID, or names with commas between them.")
    uuid = names.as_uuid(value)
    command = DeleteProfiles(uuid=uuid, names=[] if uuid else parameters.convert(CommaList(), "value", value))
    call.backend.conductor.call(calls.DELETE_PROFILES, command)
