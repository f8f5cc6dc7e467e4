"""/devices"""

from typing import Any

from cyborg.api import views
from cyborg.api.controllers import device_names, generic_filters
from cyborg.api.framework.call import Call
from cyborg.api.framework.routing import Collection, Errors, Member, expose, self_explanatory
from cyborg.api.schemas import bodies
from cyborg.api.schemas.parameters import PAGING, Parameter, added, sort_dir
from cyborg.api.schemas.resources import Device, Retirement
from cyborg.api.schemas.scalars import OneOf
from cyborg.api.versions import Version
from cyborg.db import attention
from cyborg.objects.commands import CleanDevice, SetDeviceStatus
from cyborg.objects.errors import Conflict, DeviceNotReady, Invalid, NoFailedClean, NotFound, UnknownHolder
from cyborg.objects.maintenance import Retire
from cyborg.objects.rules.availability import Concern
from cyborg.objects.states import DeviceState, DeviceStatus
from cyborg.rpc import calls

_ANY = "any"
ATTENTION = Parameter(
    OneOf((_ANY, *Concern)),
    Version.ERROR_CODES,
    "Only devices that need attention, for this reason or for any.",
)
_FILTERS = {
    **dict.fromkeys(("type", "vendor", "hostname"), Parameter()),
    "model": added(),
    "status": added(OneOf(DeviceStatus)),
    "device_state": added(OneOf(DeviceState)),
    "attention": ATTENTION,
    "serial": Parameter(since=Version.ERROR_CODES),
    "sort_dir": sort_dir(Version.ERROR_CODES),
    **generic_filters.PARAMETERS,
    **PAGING,
}
_UNKNOWN: Errors = {NotFound: "There is no such device."}


class DeviceController(Member):
    placeholder = "device"

    @expose("GET", "cyborg:device:get_one", returns=Device, errors=_UNKNOWN)
    def index(self, call: Call) -> object:
        """Show a device."""
        if not (rows := call.backend.queries.devices({"uuid": device_names.in_path(call, self.key)})):
            raise NotFound(f"There is no device {self.key}.")
        return views.device(call, rows[0])

    @expose(
        "POST",
        "cyborg:device:disable",
        status=204,
        takes=bodies.DISABLE,
        may_have_body=Version.OWN_ADDITIONS,
        errors=_UNKNOWN,
    )
    def disable(self, call: Call) -> None:
        """Stop offering a device; its holders keep it."""
        command = SetDeviceStatus(
            device_uuid=device_names.in_path(call, self.key),
            status=DeviceStatus.MAINTAINING,
            reason=call.body.reason if call.body else None,
        )
        call.backend.conductor.call(calls.SET_DEVICE_STATUS, command)

    @expose("POST", "cyborg:device:enable", status=204, errors=_UNKNOWN)
    def enable(self, call: Call) -> None:
        """Lift a device's own disable. Its host's drain, a fault or a quarantine still keeps it off offer."""
        command = SetDeviceStatus(
            device_uuid=device_names.in_path(call, self.key), status=DeviceStatus.ENABLED
        )
        call.backend.conductor.call(calls.SET_DEVICE_STATUS, command)

    @expose(
        "POST",
        "cyborg:device:clean",
        status=202,
        since=Version.DEVICE_STATE,
        takes=bodies.CLEAN,
        may_have_body=Version.ERROR_CODES,
        errors={
            **_UNKNOWN,
            Invalid: "The device cannot be cleaned.",
            **self_explanatory(NoFailedClean, UnknownHolder),
            DeviceNotReady: "It is busy.",
        },
    )
    def clean(self, call: Call) -> None:
        """Clean a device whose last clean failed."""
        command = CleanDevice(
            caller=call.caller,
            device_uuid=device_names.in_path(call, self.key),
            discard_holders=(call.body and call.body.discard_holders) or None,
        )
        call.backend.conductor.call(calls.CLEAN_DEVICE, command)

    @expose(
        "POST",
        "cyborg:device:retire",
        since=Version.ERROR_CODES,
        returns=Retirement,
        errors={**_UNKNOWN, Conflict: "Its host still reports it, or a request holds it."},
    )
    def retire(self, call: Call) -> object:
        """Forget a device that is gone for good, and remove its providers."""
        command = Retire(device=device_names.in_path(call, self.key, prefers_missing=True))
        return views.retirement(call, call.backend.conductor.call(calls.RETIRE, command))


class DevicesController(Collection):
    member = DeviceController

    @expose("GET", "cyborg:device:get_all", query=_FILTERS, returns={"devices": [Device]})
    def index(self, call: Call) -> object:
        """List devices."""
        filters, page = generic_filters.parse(call, ("type", "vendor", "model", "hostname", "status"))
        queries, search = call.backend.queries, attention_in(call, filters)
        if serial := filters.get("serial"):
            filters["serial"] = [serial, *(f"{serial}.{function}" for function in range(8))]
        rows = attention.devices(queries, search, filters, page) if search else queries.devices(filters, page)
        return call.collection("devices", [views.device(call, row) for row in rows])


def attention_in(call: Call, filters: dict[str, Any]) -> attention.Attention | None:
    """Take that filter out of the others, since it is no column."""
    if (word := filters.pop("attention", None)) is None:
        return None
    return attention.Attention(None if word == _ANY else word, call.now)
