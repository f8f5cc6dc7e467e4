"""/devices"""

from cyborg.api import body, views
from cyborg.api.controllers import generic_filters
from cyborg.api.parameters import PAGING, TEXT, OneOf, Parameter, added
from cyborg.api.routing import Call, Routes
from cyborg.api.versions import Version
from cyborg.objects import names
from cyborg.objects.commands import CleanDevice, SetDeviceStatus
from cyborg.objects.errors import NotFound, shown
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


@routes.add("GET /devices", "cyborg:device:get_all", query=_FILTERS)
def list_devices(call: Call) -> object:
    filters, page = generic_filters.parse(call, ("type", "vendor", "model", "hostname", "status"))
    rows = call.backend.queries.devices(filters, page)
    return call.collection("devices", [views.device(call, row) for row in rows])


@routes.add("GET /devices/{uuid}", "cyborg:device:get_one")
def show(call: Call, uuid: str) -> object:
    if not (rows := call.backend.queries.devices({"uuid": _device_uuid(uuid)})):
        raise NotFound(f"There is no device {uuid}.")
    return views.device(call, rows[0])


@routes.add(
    "POST /devices/{uuid}/disable", "cyborg:device:disable", status=204, may_have_body=Version.OWN_ADDITIONS
)
def disable(call: Call, uuid: str) -> None:
    """Stop offering a device; its holders keep it."""
    command = SetDeviceStatus(
        device_uuid=_device_uuid(uuid), status=DeviceStatus.MAINTAINING, reason=_reason(call)
    )
    call.backend.conductor.call(calls.SET_DEVICE_STATUS, command)


@routes.add("POST /devices/{uuid}/enable", "cyborg:device:enable", status=204)
def enable(call: Call, uuid: str) -> None:
    command = SetDeviceStatus(device_uuid=_device_uuid(uuid), status=DeviceStatus.ENABLED)
    call.backend.conductor.call(calls.SET_DEVICE_STATUS, command)


@routes.add("POST /devices/{uuid}/clean", "cyborg:device:clean", status=202, since=Version.DEVICE_STATE)
def clean(call: Call, uuid: str) -> None:
    """400 if the device cannot be cleaned; 409 unless its state is `error`."""
    call.backend.conductor.call(
        calls.CLEAN_DEVICE, CleanDevice(caller=call.caller, device_uuid=_device_uuid(uuid))
    )


def _reason(call: Call) -> str | None:
    if call.body is None:
        return None
    given = body.an_object(call.body, "The body")
    body.check_keys(given, ["reason"])
    return None if given.get("reason") is None else body.text(given["reason"], "reason")


def _device_uuid(segment: str) -> str:
    """Here, unlike elsewhere, a malformed id is 404."""
    if (uuid := names.as_uuid(segment)) is None:
        raise NotFound(f"There is no device {shown(segment)}.")
    return uuid
