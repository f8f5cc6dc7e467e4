"""/device_profiles"""

from datetime import datetime

from cyborg.api import views
from cyborg.api.framework import body
from cyborg.api.framework.routing import Call, Errors, Routes
from cyborg.api.schemas import bodies, parameters, resources
from cyborg.api.schemas.parameters import PAGING, CommaList, Parameter
from cyborg.api.versions import Version
from cyborg.db.models import Profile
from cyborg.objects import names, profiles
from cyborg.objects.commands import CreateProfile, DeleteProfiles
from cyborg.objects.errors import Conflict, Invalid, InvalidProfileName, NotFound, ProfileUuidTaken, quoted
from cyborg.rpc import calls

routes = Routes()
_FILTERS = {"name": Parameter(CommaList(), about="Only those with one of these names."), **PAGING}
_DELETE_ERRORS: Errors = {NotFound: "One of them is unknown.", Conflict: "A request uses one of them."}


@routes.add(
    "GET /device_profiles",
    "cyborg:device_profile:get_all",
    query=_FILTERS,
    returns={"device_profiles": [resources.Profile]},
)
def list_profiles(call: Call) -> object:
    """List device profiles."""
    rows = call.backend.queries.profiles(call.filters(), call.page())
    return call.collection("device_profiles", [views.profile(call, row) for row in rows])


@routes.add(
    "GET /device_profiles/{uuid_or_name}",
    "cyborg:device_profile:get_one",
    returns={"device_profile": resources.Profile},
    errors={NotFound: "There is no such profile."},
)
def show(call: Call, uuid_or_name: str) -> object:
    """Show a device profile.

    Names work at every version, since OpenStackClient sends none.
    """
    uuid = names.as_uuid(uuid_or_name)
    if not (rows := call.backend.queries.profiles({"uuid": uuid} if uuid else {"name": uuid_or_name})):
        raise NotFound(f"There is no device profile {quoted(uuid_or_name)}.")
    return {"device_profile": views.profile(call, rows[0])}


@routes.add(
    "POST /device_profiles",
    "cyborg:device_profile:create",
    status=201,
    takes=bodies.PROFILES,
    returns=resources.Profile,
    errors={
        InvalidProfileName: "The name is empty or too long.",
        Conflict: "The name is taken.",
        ProfileUuidTaken: "The UUID is taken.",
    },
)
def create(call: Call) -> object:
    """Create a device profile."""
    if not isinstance(call.body, list) or len(call.body) != 1:
        raise Invalid("The body must be an array of exactly one device profile.")
    given = body.members(call.body[0], "A device profile", bodies.PROFILE)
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


@routes.add(
    "DELETE /device_profiles/{value}", "cyborg:device_profile:delete", status=204, errors=_DELETE_ERRORS
)
@routes.add(
    "DELETE /device_profiles",
    "cyborg:device_profile:delete",
    status=204,
    query={
        "value": Parameter(parameters.TEXT, about="One UUID, or a comma list of names. It must be given.")
    },
    errors=_DELETE_ERRORS,
)
def delete(call: Call, value: str | None = None) -> None:
    """Delete device profiles: all of them, or none."""
    if not (value := value or call.query.get("value")):
        raise Invalid("Name the device profiles to delete: one UUID, or names with commas between them.")
    uuid = names.as_uuid(value)
    command = DeleteProfiles(uuid=uuid, names=[] if uuid else parameters.convert(CommaList(), "value", value))
    call.backend.conductor.call(calls.DELETE_PROFILES, command)
