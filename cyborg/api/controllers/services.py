"""/services"""

from cyborg.api import views
from cyborg.api.framework.routing import Call, Routes
from cyborg.api.schemas import resources
from cyborg.api.schemas.parameters import PAGING, TEXT, OneOf, Parameter
from cyborg.api.versions import Version
from cyborg.common.clock import utcnow
from cyborg.objects import names
from cyborg.objects.commands import RescanHost
from cyborg.objects.errors import Conflict, Invalid, NotFound, quoted
from cyborg.rpc import calls

routes = Routes()
_FILTERS = {
    "host": Parameter(TEXT),
    "binary": Parameter(TEXT),
    "state": Parameter(OneOf(("up", "down"))),
    **PAGING,
}


@routes.add(
    "GET /services",
    "cyborg:service:get_all",
    query=_FILTERS,
    since=Version.OWN_ADDITIONS,
    returns={"services": [resources.Service]},
)
def list_services(call: Call) -> object:
    """List conductors and agents."""
    now, page, filters = utcnow(), call.page(), call.filters()
    services = [views.service(row) for row in call.backend.queries.services(now)]
    if page.marker is not None:
        if page.marker not in (uuids := [service.uuid for service in services]):
            raise Invalid(f"The marker {page.marker} was not found.")
        services = services[uuids.index(page.marker) + 1 :]
    chosen = [one for one in services if all(getattr(one, name) == value for name, value in filters.items())]
    return call.collection("services", chosen[: page.limit])


@routes.add(
    "POST /services/{uuid}/rescan",
    "cyborg:service:rescan",
    status=202,
    since=Version.OPERATOR_TOOLS,
    errors={
        NotFound: "There is no such agent, or the UUID is malformed.",
        Conflict: "The agent is down, or it or a conductor is of a release that cannot do this.",
    },
)
def rescan(call: Call, uuid: str) -> None:
    """Ask an agent to scan its hardware now, for a change that no event announces."""
    if (agent_uuid := names.as_uuid(uuid)) is None:
        raise NotFound(f"There is no agent {quoted(uuid)}.")
    call.backend.conductor.call(calls.RESCAN_HOST, RescanHost(agent_uuid=agent_uuid))
