"""/services"""

from cyborg.api import resources, views
from cyborg.api.parameters import PAGING, TEXT, OneOf, Parameter
from cyborg.api.routing import Call, Routes
from cyborg.api.versions import Version
from cyborg.common.clock import utcnow
from cyborg.objects.errors import Invalid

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
    services = [views.service(row, now) for row in call.backend.queries.services()]
    if page.marker is not None:
        if page.marker not in (uuids := [service.uuid for service in services]):
            raise Invalid(f"The marker {page.marker} was not found.")
        services = services[uuids.index(page.marker) + 1 :]
    chosen = [one for one in services if all(getattr(one, name) == value for name, value in filters.items())]
    return call.collection("services", chosen[: page.limit])
