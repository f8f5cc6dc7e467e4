"""/devices"""

from cyborg.api import views
from cyborg.api.controllers import generic_filters
from cyborg.api.framework import body
from cyborg.api.framework.routing import Call, Errors, Routes
from cyborg.api.schemas import bodies, resources
from cyborg.api.schemas.parameters import PAGING, TEXT, OneOf, Parameter, added
from cyborg.api.versions import Version
from cyborg.objects import names
from cyborg.objects.commands import CleanDevice, SetDeviceStatus
from cyborg.objects.errors import Conflict, Invalid, NotFound, quoted
from cyborg.objects.states import DeviceState, DeviceStatus
from cyborg.rpc import calls

routes = Routes()
_FILTERS = {
    **dict.fromkeys(("type", "vendor", "hostname"), Parameter(TEXT)),
    "model": added(TEXT),
    "status": added(OneOf(DeviceStatus)),
    "device_state": added(OneOf(DeviceState)),
    **generic_filters.PARAMETERS,
    **PAGING,
}
_UNKNOWN: Errors = {NotFound: "There is no such device, or the UUID is malformed."}


@routes.add("GET /devices", "cyborg:device:get_all", query=_FILTERS, returns={"devices": [resources.Device]})
def list_devices(call: Call) -> object:
    """List devices."""
    filters, page = generic_filters.parse(call, ("type", "vendor", "model", "hostname", "status"))
    rows = call.backend.queries.devices(filters, page)
    return call.collection("devices", [views.device(call, row) for row in rows])


@routes.add("GET /devices/{uuid}", "cyborg:device:get_one", returns=resources.Device, errors=_UNKNOWN)
def show(call: Call, uuid: str) -> object:
    """Show a device."""
    if not (rows := call.backend.queries.devices({"uuid": _device_uuid(uuid)})):
        raise NotFound(f"There is no device {uuid}.")
    return views.device(call, rows[0])


@routes.add(
    "POST /devices/{uuid}/disable",
    "cyborg:device:disable",
    status=204,
    takes=bodies.DISABLE,
    may_have_body=Version.OWN_ADDITIONS,
    errors=_UNKNOWN,
)
def disable(call: Call, uuid: str) -> None:
    """Stop offering a device; its holders keep it."""
    command = SetDeviceStatus(
        device_uuid=_device_uuid(uuid), status=DeviceStatus.MAINTAINING, reason=_reason(call)
    )
    call.backend.conductor.call(calls.SET_DEVICE_STATUS, command)


@routes.add("POST /devices/{uuid}/enable", "cyborg:device:enable", status=204, errors=_UNKNOWN)
def enable(call: Call, uuid: str) -> None:
    """Offer a device again."""
    command = SetDeviceStatus(device_uuid=_device_uuid(uuid), status=DeviceStatus.ENABLED)
    call.backend.conductor.call(calls.SET_DEVICE_STATUS, command)


@routes.add(
    "POST /devices/{uuid}/clean",
    "cyborg:device:clean",
    status=202,
    since=Version.DEVICE_STATE,
    errors={
        **_UNKNOWN,
        Invalid: "The device cannot be cleaned.",
        Conflict: "Its `device_state` is not `error`, or it is busy.",
    },
)
def clean(call: Call, uuid: str) -> None:
    """Clean a device whose last clean failed."""
    call.backend.conductor.call(
        calls.CLEAN_DEVICE, CleanDevice(caller=call.caller, device_uuid=_device_uuid(uuid))
    )


def _reason(call: Call) -> str | None:
    if call.body is None:
        return None
    given = body.members(call.body, "The body", bodies.DISABLE)
    return None if given.get("reason") is None else body.text(given["reason"], "reason")


def _device_uuid(segment: str) -> str:
    """Here, unlike elsewhere, a malformed id is 404."""
    if (uuid := names.as_uuid(segment)) is None:
        raise NotFound(f"There is no device {quoted(segment)}.")
    return uuid
