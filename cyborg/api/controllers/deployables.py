"""/deployables"""

from cyborg.api import views
from cyborg.api.controllers import device_names, generic_filters
from cyborg.api.framework.call import Call
from cyborg.api.framework.routing import Collection, Member, expose, self_explanatory
from cyborg.api.schemas import bodies
from cyborg.api.schemas.parameters import PAGING, added
from cyborg.api.schemas.resources import Deployable
from cyborg.api.schemas.scalars import Uuid
from cyborg.api.versions import Version
from cyborg.db.queries import DeployableRow
from cyborg.objects import names
from cyborg.objects.errors import DeviceNotReady, Invalid, NotFound, ProgrammingFailed, Unavailable, quoted

_FILTERS = {
    **dict.fromkeys(("name", "hostname"), added()),
    "resource_class": added(about="Only those with an inventory of this class."),
    "device_uuid": device_names.parameter(Version.OWN_ADDITIONS),
    "rp_uuid": added(Uuid()),
    **generic_filters.PARAMETERS,
    **PAGING,
}
_SORT_KEYS = ("name", "num_accelerators", "device_id", "rp_uuid", "driver_name")


class _ProgramHandler(Member):
    """Its key is the deployable's."""

    placeholder = "repeated_by_the_sdk"

    @expose(
        "PATCH",
        "cyborg:deployable:program",
        takes=bodies.PROGRAM,
        returns=Deployable,
        errors={
            NotFound: "There is no such deployable or image.",
            **self_explanatory(DeviceNotReady, ProgrammingFailed),
            Unavailable: "The programming outlasts `[api] program_timeout`, and goes on.",
        },
    )
    def index(self, call: Call) -> object:
        """Program a deployable.

        The answer waits until the `program` operation has ended.
        """
        programming = call.backend.programming
        programming.wait(programming.start(call.identity, find(call, self.key), call.body.value.image_uuid))
        return views.deployable(call, find(call, self.key))


class ProgramController(_ProgramHandler, Collection):
    """openstacksdk repeats the deployable's UUID after `program`, and is served the same."""

    member = _ProgramHandler
    index = _ProgramHandler.index

    def member_named(self, key: str) -> Member:
        return self.member(self.key)


class DeployableController(Member):
    placeholder = "uuid_or_name"

    @expose(
        "GET",
        "cyborg:deployable:get_one",
        returns=Deployable,
        errors={NotFound: "No deployable has this UUID.", Invalid: "No deployable has this name."},
    )
    def index(self, call: Call) -> object:
        """Show a deployable."""
        return views.deployable(call, find(call, self.key))

    @property
    def program(self) -> ProgramController:
        return ProgramController(self.key)


class DeployablesController(Collection):
    member = DeployableController

    @expose("GET", "cyborg:deployable:get_all", query=_FILTERS, returns={"deployables": [Deployable]})
    def index(self, call: Call) -> object:
        """List deployables."""
        filters, page = generic_filters.parse(call, _SORT_KEYS, fields=("name",))
        # Only a deployable's traits tell which of its attributes a tenant may see.
        in_detail = call.version >= Version.OWN_ADDITIONS or not call.caller.is_admin
        rows = call.backend.queries.deployables(
            device_names.resolved(call, filters), page, in_detail=in_detail
        )
        return call.collection("deployables", [views.deployable(call, row) for row in rows])


def find(call: Call, uuid_or_name: str) -> DeployableRow:
    """404 for an unknown UUID; 400 for anything else that is no deployable's name."""
    uuid = names.as_uuid(uuid_or_name)
    if rows := call.backend.queries.deployables({"uuid": uuid} if uuid else {"name": uuid_or_name}):
        return rows[0]
    if uuid:
        raise NotFound(f"There is no deployable {uuid}.")
    raise Invalid(f"'deployable' must be a UUID or a deployable's name, not {quoted(uuid_or_name)}.")
