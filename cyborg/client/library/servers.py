"""Adding devices to a Nova server, and removing them. Nova reads them when it next defines the guest."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import openstack.connection

from cyborg.client.library import lookup
from cyborg.client.library.accelerator_requests import all_requests_of
from cyborg.client.library.claiming.changes import Changes
from cyborg.client.library.records import Attachment, attachment_of
from cyborg.client.library.rest import ClaimError, Deadline, Rest

# It shows the flavor's extra specs, as they were when the server was made.
_NOVA_VERSION = "2.47"
_PROFILE_KEY = "accel:device_profile"
# In the others it has no guest, or is about to lose it.
_STATUSES = ("ACTIVE", "SHUTOFF", "PAUSED", "RESCUE", "ERROR")
_PAGE = 500


@dataclass(frozen=True, slots=True)
class Server:
    uuid: str
    name: str
    # As Nova says it.
    status: str
    hostname: str
    # Its flavor's. Empty if that has none.
    device_profile_name: str
    attachments: tuple[Attachment, ...]
    # When and why a bind failed or an addition ended, the oldest first.
    history: tuple[str, ...]


class Servers:
    """Needs the admin role. A server is named by its UUID or its name. Every method raises ClaimError."""

    def __init__(self, connection: openstack.connection.Connection) -> None:
        self._cyborg = Rest.cyborg(connection)
        self._placement = Rest.placement(connection)

    def get(self, server: str) -> Server:
        found = _read(self._cyborg, server)
        failures = self._cyborg.items("bind_failures", _PAGE, instance=found["id"])
        requests = (one for one in all_requests_of(self._cyborg, found["id"]) if one["state"] != "Unbound")
        return Server(
            found["id"],
            found["name"],
            found["status"],
            found["OS-EXT-SRV-ATTR:hypervisor_hostname"] or "",
            found["flavor"]["extra_specs"].get(_PROFILE_KEY, ""),
            tuple(map(attachment_of, requests)),
            tuple(f"{one['created_at']} {one['reason']}" for one in failures),
        )

    def add(
        self,
        server: str,
        profile: str,
        *,
        timeout: float = 300,
        progress: Callable[[str], None] = lambda remark: None,
    ) -> tuple[Attachment, ...]:
        """As `Claims.add`. The guest gets them at its next hard reboot, and keeps them only on this host."""
        deadline = Deadline(timeout)
        uuid = _changeable(self._cyborg.until(deadline), server)
        return Changes(self._cyborg, self._placement, uuid, deadline).add(profile, {}, progress)

    def remove(self, server: str, *requests: str, timeout: float = 300) -> None:
        """As `Claims.remove`, but each device stays held until Nova has defined the guest without it."""
        deadline = Deadline(timeout)
        uuid = _changeable(self._cyborg.until(deadline), server)
        changes = Changes(self._cyborg, self._placement, uuid, deadline)
        attachments = changes.find(requests)
        _check_no_port_has(self._cyborg.until(deadline), uuid, attachments)
        changes.remove(attachments)


def _read(cyborg: Rest, text: str) -> Any:
    if (nova := cyborg.nova()) is None:
        raise ClaimError("This cloud has no Nova.")
    found = nova.at(_NOVA_VERSION).call("GET", f"/servers/{lookup.server_uuid(nova, text)}")["server"]
    if "OS-EXT-SRV-ATTR:hypervisor_hostname" not in found or "extra_specs" not in found["flavor"]:
        raise ClaimError(
            "Nova shows a server's host and flavor only to an admin, so this needs that role.", 403
        )
    return found


def _changeable(cyborg: Rest, text: str) -> str:
    """The server's UUID."""
    found = _read(cyborg, text)
    uuid, status = str(found["id"]), found["status"]
    if not found["flavor"]["extra_specs"].get(_PROFILE_KEY):
        raise ClaimError(
            f"The flavor of server {uuid} has no {_PROFILE_KEY}. Nova never asks Cyborg for the devices of "
            "such a server, so it would ignore the change."
        )
    if task := found["OS-EXT-STS:task_state"]:
        raise ClaimError(f"Nova is at work on server {uuid} ({task}). Try again when that has ended.")
    if status not in _STATUSES or not found["OS-EXT-SRV-ATTR:hypervisor_hostname"]:
        raise ClaimError(f"Server {uuid} is {status}, and has no guest on a host that could keep the change.")
    return uuid


def _check_no_port_has(cyborg: Rest, server: str, attachments: Sequence[Attachment]) -> None:
    uuids = {one.request_uuid for one in attachments if not one.is_addition}
    if not (uuids and (neutron := cyborg.neutron())):
        return
    for port in neutron.call("GET", "/ports", device_id=server)["ports"]:
        if (uuid := port.get("binding:profile", {}).get("arq_uuid")) in uuids:
            raise ClaimError(
                f"Request {uuid} belongs to the port {port['id']}. Nova takes that device's address from the "
                "port, so it would start the guest with a device that is gone."
            )
