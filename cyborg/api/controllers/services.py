"""/services"""

from cyborg.api import views
from cyborg.api.framework.call import Call
from cyborg.api.framework.routing import Collection, Member, expose, self_explanatory
from cyborg.api.schemas.parameters import PAGING, Parameter
from cyborg.api.schemas.resources import Service
from cyborg.api.schemas.scalars import OneOf
from cyborg.api.versions import Version
from cyborg.objects.commands import RescanHost
from cyborg.objects.errors import AgentDown, NotFound, TooOld
from cyborg.rpc import calls

_FILTERS = {"host": Parameter(), "binary": Parameter(), "state": Parameter(OneOf(("up", "down"))), **PAGING}


class ServiceController(Member):
    @expose(
        "POST",
        "cyborg:service:rescan",
        status=202,
        since=Version.OPERATOR_TOOLS,
        errors={
            NotFound: "There is no such agent, or the UUID is malformed.",
            **self_explanatory(AgentDown, TooOld),
        },
    )
    def rescan(self, call: Call) -> None:
        """Ask an agent to scan its hardware now, for a change that no event announces."""
        call.backend.conductor.call(calls.RESCAN_HOST, RescanHost(agent_uuid=self.uuid_of("agent")))


class ServicesController(Collection):
    member = ServiceController

    @expose(
        "GET",
        "cyborg:service:get_all",
        query=_FILTERS,
        since=Version.OWN_ADDITIONS,
        returns={"services": [Service]},
    )
    def index(self, call: Call) -> object:
        """List conductors and agents."""
        rows = call.backend.queries.services(call.filters(), call.page(), call.now)
        return call.collection("services", [views.service(call, row) for row in rows])
