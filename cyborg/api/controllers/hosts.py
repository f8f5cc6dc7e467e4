"""/hosts"""

from collections.abc import Sequence

from cyborg.api import views
from cyborg.api.controllers import device_names, devices
from cyborg.api.controllers.capacity import stock_view, visible_stock
from cyborg.api.framework.call import Call
from cyborg.api.framework.routing import Collection, Errors, Member, expose, self_explanatory
from cyborg.api.schemas import bodies
from cyborg.api.schemas import overview as resources
from cyborg.api.schemas.parameters import PAGING, Parameter, sort_dir
from cyborg.api.schemas.resources import Retirement
from cyborg.api.schemas.scalars import OneOf, Text
from cyborg.api.versions import Version
from cyborg.db import overview
from cyborg.db.models import Handle, Host, Request
from cyborg.db.queries import DeviceRow
from cyborg.objects.commands import SetHostDrain
from cyborg.objects.errors import Conflict, Invalid, NotFound, TooOld, quoted
from cyborg.objects.maintenance import Retire
from cyborg.objects.states import DeviceState, DeviceStatus, HandleState
from cyborg.rpc import calls

_V2_8 = Version.ERROR_CODES
_OF_HOSTS = {
    "host": Parameter(about="An agent's name, or its root provider's."),
    "name_contains": Parameter(Text(), _V2_8, "A part of either name, in any case."),
    "drained": Parameter(OneOf(("true", "false")), _V2_8, "Only hosts that are drained, or are not."),
    "state": Parameter(OneOf(("up", "down")), _V2_8),
}
_OF_DEVICES = {
    "device_uuid": device_names.parameter(),
    "type": Parameter(about="Only devices of this type."),
    "status": Parameter(OneOf(DeviceStatus), about="Only devices with this status."),
    "device_state": Parameter(OneOf(DeviceState), about="Only devices in this state."),
    "attention": devices.ATTENTION,
}
_UNKNOWN: Errors = {NotFound: "There is no such host."}
_DRAIN_ERRORS: Errors = {**_UNKNOWN, **self_explanatory(TooOld)}


class HostController(Member):
    placeholder = "host"

    @expose("GET", "cyborg:device:get_one", since=_V2_8, returns=resources.Host, errors=_UNKNOWN)
    def index(self, call: Call) -> object:
        """Show a host, with its devices, deployables and holders."""
        return _hosts(call, [self._agent(call)], overview.HostSearch({}))[0]

    @expose(
        "POST",
        "cyborg:host:drain",
        status=204,
        since=_V2_8,
        takes=bodies.DRAIN,
        may_have_body=_V2_8,
        errors=_DRAIN_ERRORS,
    )
    def drain(self, call: Call) -> None:
        """Stop offering a host's devices, also those that come later. Their holders keep them.

        The name of a root provider stands for all of its agents.
        """
        self._set_drain(call, is_drained=True, reason=call.body.reason if call.body else None)

    @expose("POST", "cyborg:host:undrain", status=204, since=_V2_8, errors=_DRAIN_ERRORS)
    def undrain(self, call: Call) -> None:
        """End a host's drain. A device that is disabled itself stays so."""
        self._set_drain(call, is_drained=False)

    @expose(
        "POST",
        "cyborg:host:retire",
        since=_V2_8,
        returns=Retirement,
        errors={**_UNKNOWN, Conflict: "Its agent is alive, or a request holds one of its devices."},
    )
    def retire(self, call: Call) -> object:
        """Forget a host that is gone for good, and remove its providers."""
        command = Retire(host=self._agent(call).name)
        return views.retirement(call, call.backend.conductor.call(calls.RETIRE, command))

    def _set_drain(self, call: Call, *, is_drained: bool, reason: str | None = None) -> None:
        uuids = [one.uuid for one in self._agents(call)]
        command = SetHostDrain(agent_uuids=uuids, is_drained=is_drained, reason=reason)
        call.backend.conductor.call(calls.SET_HOST_DRAIN, command)

    def _agents(self, call: Call) -> Sequence[Host]:
        if not (found := call.backend.queries.hosts_named(self.key)):
            raise NotFound(f"There is no host {quoted(self.key)}.")
        return found

    def _agent(self, call: Call) -> Host:
        agents = self._agents(call)
        if len(found := [one for one in agents if one.name == self.key] or agents) > 1:
            names = ", ".join(one.name for one in found)
            raise Invalid(f"{quoted(self.key)} has several agents; name one of {names}.")
        return found[0]


class HostsController(Collection):
    member = HostController

    @expose(
        "GET",
        "cyborg:device:get_all",
        query={**_OF_HOSTS, **_OF_DEVICES, "sort_dir": sort_dir(_V2_8), **PAGING},
        since=Version.OPERATOR_TOOLS,
        returns={"hosts": [resources.Host]},
    )
    def index(self, call: Call) -> object:
        """List hosts, with their devices, deployables and holders."""
        query, of_devices = call.query, device_names.resolved(call, call.filters(*_OF_HOSTS))
        if "device_uuid" in of_devices:
            of_devices["uuid"] = of_devices.pop("device_uuid")
        search = overview.HostSearch(
            name=query.get("host"),
            name_contains=query.get("name_contains"),
            is_drained=query["drained"] == "true" if "drained" in query else None,
            is_up=query["state"] == "up" if "state" in query else None,
            attention=devices.attention_in(call, of_devices),
            of_devices=of_devices,
        )
        found = overview.hosts(call.backend.queries, search, call.page(), call.now)
        return call.collection("hosts", _hosts(call, found, search))


def _hosts(call: Call, hosts: Sequence[Host], search: overview.HostSearch) -> list[resources.Host]:
    tree = overview.tree(call.backend.queries, call.caller, hosts, search, call.now)
    return [
        resources.Host.at(
            call.version,
            uuid=host.uuid,
            name=host.name,
            hostname=host.hostname,
            state="up" if host.is_alive(call.now) else "down",
            drain=host.drained_at
            and resources.Drain.at(call.version, reason=host.drain_reason or None, since=host.drained_at),
            devices=[_device(call, tree, row) for row in tree.devices[host.id]],
            pools=[_pool(call, row) for row in tree.pools[host.id]],
        )
        for host in hosts
    ]


def _device(call: Call, tree: overview.HostTree, row: DeviceRow) -> resources.DeviceNode:
    deployables = [
        resources.DeployableNode.at(
            call.version,
            uuid=one.uuid,
            name=one.name,
            provider_uuid=None if row.device.owned_by_nova else one.provider_uuid,
            nova_holder=_nova_holder(call, tree.held_through_nova.get(one.id)),
            pool=one.pool_name,
            wanted_pool=one.wanted_pool_name,
            stock=stock_view(call, visible_stock(call, one)),
            cell_count=max((cell + 1 for part in tree.slices[one.id] for cell in part.cells), default=None),
            slices=[_slice(call, part) for part in tree.slices[one.id] if part.state is not HandleState.FREE],
            holders=[_holder(call, *holder) for holder in tree.holders[one.id]],
            unknown_holders=[_unknown_holder(call, handle) for handle in tree.with_unknown_holder[one.id]],
        )
        for one in tree.deployables[row.device.id]
    ]
    return resources.DeviceNode.at(
        call.version,
        address=row.device.last_address,
        device=views.device(call, row),
        deployables=deployables,
        linked_sets=row.device.linked_sets or [],
        is_fabric_switch=row.device.is_fabric_switch,
    )


def _slice(call: Call, row: overview.SliceRow) -> resources.Slice:
    return resources.Slice.at(
        call.version, handle_key=row.key, amount=row.amount, cells=row.cells, state=row.state
    )


def _pool(call: Call, row: overview.StockRow) -> resources.PoolNode:
    stock = stock_view(call, row.stock)
    return resources.PoolNode.at(
        call.version, uuid=row.uuid, name=row.name, provider_uuid=row.provider_uuid, stock=stock
    )


def _holder(call: Call, request: Request, handle: Handle | None) -> resources.Holder:
    return resources.Holder.at(
        call.version,
        request_uuid=request.uuid,
        state=request.state,
        instance_uuid=request.instance_uuid,
        standalone=not request.of_server,
        consumer_name=request.consumer_name,
        project_id=request.project_id,
        amount=request.amount,
        handle_type=handle.type if handle else None,
        handle_key=handle.key if handle else None,
    )


def _nova_holder(call: Call, handles: list[Handle] | None) -> resources.NovaHolder | None:
    if not handles:
        return None
    return resources.NovaHolder.at(
        call.version, instance_uuid=handles[0].nova_server, project_id=handles[0].nova_project
    )


def _unknown_holder(call: Call, handle: Handle) -> resources.UnknownHolder:
    return resources.UnknownHolder.at(
        call.version,
        request_uuid=handle.unknown_request,
        instance_uuid=handle.unknown_consumer,
        amount=handle.amount,
        handle_type=handle.type,
        handle_key=handle.key,
    )
