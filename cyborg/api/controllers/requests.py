"""/accelerator_requests"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime

from cyborg.api import views
from cyborg.api.controllers import patches
from cyborg.api.framework import body
from cyborg.api.framework.routing import Call, Errors, Routes
from cyborg.api.schemas import bodies, parameters, resources
from cyborg.api.schemas.parameters import PAGING, TEXT, CommaList, OneOf, Parameter, Uuid, added
from cyborg.api.versions import Version
from cyborg.common.waiting import poll
from cyborg.db.models import Request
from cyborg.db.queries import RequestRow
from cyborg.objects import names, profiles
from cyborg.objects.commands import (
    CreateRequests,
    DeleteRequests,
    ImageChoice,
    Patched,
    PatchRequests,
    RefusedBinds,
)
from cyborg.objects.errors import (
    Conflict,
    CyborgError,
    Forbidden,
    Invalid,
    NoFreeHandle,
    NotAcceptable,
    NotFound,
    StillBinding,
    Unavailable,
    quoted,
)
from cyborg.objects.states import RESOLVED_STATES, RequestState
from cyborg.rpc import calls

routes = Routes()
_INSTANCE = Parameter(Uuid(), about="Only those of this server, or other consumer.")
_FILTERS = {
    "instance": _INSTANCE,
    "bind_state": Parameter(OneOf(["resolved"]), about="Only those that are `Bound` or `BindFailed`."),
    **dict.fromkeys(("project_id", "hostname", "device_profile_name"), added(TEXT)),
    "device_rp_uuid": added(Uuid()),
    "state": added(OneOf(RequestState)),
    "standalone": added(
        OneOf(("true", "false")), "Only those that are not for a Nova server, or only those that are."
    ),
    **PAGING,
}
_FAILURE_FILTERS = {"instance": _INSTANCE, **PAGING}
_DELETE_FILTERS = {
    "instance": Parameter(Uuid(), about="All of this server's. It needs a service token."),
    "arqs": Parameter(TEXT, about="A comma list of UUIDs. Give either this or `instance`."),
}
_REQUESTS = {"arqs": [resources.Request]}
_PATCH_ERRORS: Errors = {
    Invalid: "The host, provider or image does not fit the request.",
    Forbidden: "The caller needs a service token, or the admin or service role.",
    NotFound: "There is no such request, provider or image.",
    NotAcceptable: "A path needs a later microversion.",
    Conflict: "A request is bound already, its device is not on offer, or its bind failed.",
    NoFreeHandle: "The provider has too few free handles.",
}
_DELETE_ERRORS: Errors = {
    Forbidden: "Releasing a bound request needs a service token.",
    NotFound: "One of them is unknown; the others have been deleted.",
    Conflict: "The call took minutes to reach a conductor, or their clocks differ by as much.",
}


@routes.add(
    "POST /accelerator_requests",
    "cyborg:arq:create",
    status=201,
    takes=bodies.REQUESTS,
    returns=_REQUESTS,
    errors={Forbidden: "The project has too many unbound requests.", NotFound: "There is no such profile."},
)
def create(call: Call) -> object:
    """Create the requests that a device profile asks for."""
    profile_name = body.members(call.body, "The body", bodies.REQUESTS).get("device_profile_name")
    if not isinstance(profile_name, str):
        raise Invalid("The body needs a 'device_profile_name', as a string.")
    command = CreateRequests(caller=call.caller, profile_name=profile_name)
    created = call.backend.conductor.call(calls.CREATE_REQUESTS, command)
    rows = (
        Request(
            uuid=one.uuid,
            created_at=datetime.fromisoformat(created.created_at),
            project_id=call.caller.project_id,
            state=RequestState.INITIAL,
            profile_name=profile_name,
            group_index=one.group_index,
        )
        for one in created.requests
    )
    return {"arqs": [views.request(call, RequestRow(row, None, displaced=False)) for row in rows]}


@routes.add(
    "GET /accelerator_requests",
    "cyborg:arq:get_all",
    query=_FILTERS,
    returns=_REQUESTS,
    errors={
        Conflict: "Below 2.6, with `instance` and a service token: the server must not be started.",
        StillBinding: "`bind_state` was given with an `instance` that is still binding.",
    },
)
def list_requests(call: Call) -> object:
    """List accelerator requests.

    A caller without the `admin` role sees only its project's.
    """
    instance_uuid, wants_resolved = call.query.get("instance"), "bind_state" in call.query
    filters = call.filters("instance", "bind_state")
    if wants_resolved and instance_uuid is None:
        filters["state"] = RESOLVED_STATES & {filters["state"]} if "state" in filters else RESOLVED_STATES

    def read() -> list[RequestRow]:
        return call.backend.queries.requests(call.caller, filters, call.page(), instance_uuid=instance_uuid)

    is_novas_look = call.caller.has_service_token and call.version < Version.OWN_ADDITIONS
    if instance_uuid and is_novas_look and not wants_resolved:
        rows = _when_resolved(call, lambda: _without_failed_additions(read()))
        _check_safe_to_start(call, rows)
    else:
        rows = read()
    if wants_resolved and any(row.request.state not in RESOLVED_STATES for row in rows):
        raise StillBinding(f"Instance {instance_uuid} has requests that are still being bound.")
    return call.collection("arqs", [views.request(call, row) for row in rows])


@routes.add(
    "GET /accelerator_requests/{uuid}",
    "cyborg:arq:get_one",
    returns=resources.Request,
    errors={NotFound: "There is no such request, or it is another project's."},
)
def show(call: Call, uuid: str) -> object:
    """Show an accelerator request."""
    if not (rows := call.backend.queries.requests(call.caller, {"uuid": body.uuid(uuid, "request")})):
        raise NotFound(f"There is no accelerator request {uuid}.")
    return views.request(call, rows[0])


@routes.add(
    "PATCH /accelerator_requests/{ignored}",
    "cyborg:arq:update",
    status=202,
    takes=bodies.PATCH,
    errors=_PATCH_ERRORS,
)
@routes.add(
    "PATCH /accelerator_requests", "cyborg:arq:update", status=202, takes=bodies.PATCH, errors=_PATCH_ERRORS
)
def patch(call: Call, ignored: str | None = None) -> None:
    """Bind or unbind accelerator requests: all of them, or none.

    Nova misses an early failure, so the answer waits up to `[DEFAULT] bind_timeout` for the devices.
    """
    command = patches.parse(call)
    if not call.caller.may_bind:
        raise Forbidden("Binding and unbinding requires a service token, or the admin or service role.")
    if unresolved := _apply(call, command).unresolved:
        rows = _when_resolved(
            call, lambda: call.backend.queries.requests(call.caller, {"uuid": list(unresolved)})
        )
        _check_none_failed(rows)


@routes.add("DELETE /accelerator_requests/{arqs}", "cyborg:arq:delete", status=204, errors=_DELETE_ERRORS)
@routes.add(
    "DELETE /accelerator_requests",
    "cyborg:arq:delete",
    status=204,
    query=_DELETE_FILTERS,
    errors=_DELETE_ERRORS,
)
def delete(call: Call, arqs: str | None = None) -> None:
    """Delete accelerator requests, and release what they hold."""
    arqs, instance_uuid = arqs or call.query.get("arqs"), call.query.get("instance")
    if bool(arqs) == bool(instance_uuid):
        raise Invalid("Give either 'arqs' or 'instance'.")
    if instance_uuid and not call.caller.has_service_token:
        raise Forbidden("Deleting an instance's requests requires a service token.")
    listed = parameters.convert(CommaList(), "arqs", arqs) if arqs else []
    uuids = [names.as_uuid(one) or one for one in listed]
    command = DeleteRequests(caller=call.caller, instance_uuid=instance_uuid, uuids=uuids)
    if unknown := call.backend.conductor.call(calls.DELETE_REQUESTS, command).not_found:
        raise NotFound(
            f"There is no accelerator request {quoted(unknown[0])}; those that exist were deleted."
        )


@routes.add(
    "GET /bind_failures",
    "cyborg:arq:get_all",
    query=_FAILURE_FILTERS,
    since=Version.OWN_ADDITIONS,
    returns={"bind_failures": [resources.BindFailure]},
)
def list_bind_failures(call: Call) -> object:
    """List the reasons of failed binds."""
    filters = {"instance_uuid": call.query["instance"]} if "instance" in call.query else {}
    rows = call.backend.queries.bind_failures(call.caller, filters, call.page())
    return call.collection("bind_failures", [views.bind_failure(row) for row in rows])


def _apply(call: Call, command: PatchRequests) -> Patched:
    while True:
        # If no conductor answers, telling one of that would only double the wait.
        with _recording_refusal(call, command, unless=Unavailable):
            patched = call.backend.conductor.call(calls.PATCH_REQUESTS, command)
        if patched.wanted_image is None:
            return patched
        with _recording_refusal(call, command, unless=()):
            command.images = [*command.images, _looked_up(call, patched.wanted_image)]


@contextmanager
def _recording_refusal(call: Call, command: PatchRequests, unless: type | tuple[()]) -> Iterator[None]:
    try:
        yield
    except CyborgError as error:
        if command.binds and not isinstance(error, unless):
            is_full = isinstance(error, NoFreeHandle)
            refused = RefusedBinds(binds=command.binds, reason=error.message, found_no_room=is_full)
            with suppress(Unavailable):
                call.backend.conductor.call(calls.RECORD_REFUSAL, refused)
        raise


def _looked_up(call: Call, choice: ImageChoice) -> ImageChoice:
    catalogue = call.backend.bitstreams
    if choice.key == profiles.BITSTREAM_KEY:
        found = [catalogue.by_id(call, choice.value)]
    else:
        found = catalogue.by_function(call, choice.value)
    return ImageChoice(key=choice.key, value=choice.value, bitstreams=found)


def _when_resolved(call: Call, read: Callable[[], list[RequestRow]]) -> list[RequestRow]:
    """The rows once one bind has failed or none is in progress, or when the time is up."""

    def is_resolved(rows: list[RequestRow]) -> bool:
        states = {row.request.state for row in rows}
        return RequestState.BIND_FAILED in states or RequestState.BIND_STARTED not in states

    return poll(read, is_resolved, call.backend.conf.bind_timeout)


def _check_none_failed(rows: list[RequestRow]) -> None:
    for row in rows:
        if row.request.state is RequestState.BIND_FAILED:
            raise Conflict(f"The bind of request {row.request.uuid} failed: {row.request.failure_reason}")


def _without_failed_additions(rows: list[RequestRow]) -> list[RequestRow]:
    """The server never had those, and runs well without them."""
    if all(row.request.additive for row in rows):
        return rows
    return [
        row for row in rows if not (row.request.additive and row.request.state is RequestState.BIND_FAILED)
    ]


def _check_safe_to_start(call: Call, rows: list[RequestRow]) -> None:
    """Nova starts the server with whatever this list says; only an error stops it."""
    _check_none_failed(rows)
    for row in rows:
        if row.displaced:
            raise Conflict(f"Request {row.request.uuid} cannot be attached: {row.trouble}")
        if row.handle and not row.handle.managed and call.version < Version.HANDLE_FLAGS:
            raise Conflict(f"Request {row.request.uuid} has managed=false, which needs microversion 2.4.")
        if row.request.additive and row.request.state is RequestState.BIND_STARTED:
            raise Conflict(f"Request {row.request.uuid} is still being added to the instance.")
    if len({row.host_id for row in rows}) > 1:
        raise Conflict("The instance has requests on more than one host; release those that it has left.")
