"""A claim: a Placement allocation, and the accelerator requests that are bound under it."""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import openstack.connection

from cyborg.client.library import lookup
from cyborg.client.library.allocations import Allocations, Placed
from cyborg.client.library.leftovers import Leftovers
from cyborg.client.library.rest import ClaimError, NoCandidate, NoSuchClaim, Rest
from cyborg.objects import names
from cyborg.objects.errors import Conflict, NoFreeHandle, ProviderUnavailable
from cyborg.objects.handle_info import pci_address

_REQUESTS = "/accelerator_requests"
_POLL = 0.2
_MAX_HOSTS = 5


@dataclass(frozen=True, slots=True)
class Attachment:
    """One accelerator request. `type` and `info` are empty unless it is Bound."""

    request_uuid: str
    state: str
    provider_uuid: str
    type: str
    handle_uuid: str | None
    info: Mapping[str, Any]
    failure_reason: str | None

    @property
    def address(self) -> str | None:
        """The PCI address, as 0000:3b:00.0."""
        return pci_address(self.info)


@dataclass(frozen=True, slots=True)
class Claim:
    # The consumer in Placement, and the requests' instance_uuid.
    uuid: str
    device_profile_name: str
    hostname: str
    attachments: tuple[Attachment, ...]

    @property
    def state(self) -> str:
        """BindFailed if any request is, or else BindStarted if any is, or else Bound.

        Unbound if it has only its allocation. Its profile's name is then empty.
        """
        states = {attachment.state for attachment in self.attachments}
        return next((state for state in ("BindFailed", "BindStarted", "Bound") if state in states), "Unbound")


class Claims:
    """Needs the admin or service role. Every method raises ClaimError when it fails."""

    def __init__(self, connection: openstack.connection.Connection) -> None:
        self._connection = connection
        self._cyborg = Rest.cyborg(connection)
        self._allocations = Allocations(Rest.placement(connection))
        self._leftovers = Leftovers(self._cyborg, Rest.placement(connection))

    def create(
        self, profile: str, *, host: str | None = None, timeout: float = 300, host_nqn: str | None = None
    ) -> Claim:
        """Bind what a device profile (a name or a UUID) asks for. A failure leaves nothing behind.

        `host_nqn` is the consumer's own, to which an NVMe-oF volume is opened.
        """
        deadline = time.monotonic() + timeout
        found = lookup.profile(self._cyborg, profile)
        # What could not be undone should not be started.
        self._allocations.check_access()
        requests = self._cyborg.call("POST", _REQUESTS, {"device_profile_name": found["name"]})["arqs"]
        if not requests:
            raise ClaimError(f"The device profile {found['name']} asks for no resources.")
        uuid, project_id = names.new_uuid(), requests[0]["project_id"]
        try:
            owner = {
                "project_id": project_id,
                "user_id": self._connection.session.get_user_id() or project_id,
            }
            allocate = partial(self._allocations.make, uuid, found["groups"], host, owner)
            self._place(uuid, requests, allocate, {"host_nqn": host_nqn} if host_nqn else {})
            return self._wait(uuid, deadline)
        except BaseException as error:
            try:
                self._undo(uuid, (request["uuid"] for request in requests))
            except ClaimError as undoing:
                raise ClaimError(
                    f"{error} Undoing it failed too, so delete the claim {uuid}: {undoing}"
                ) from error
            raise

    def list(self, *, host: str | None = None) -> Sequence[Claim]:
        """The claims whose requests the caller sees, and then its project's that have only an allocation."""
        where = {"hostname": host} if host else {}
        requests = self._cyborg.call("GET", _REQUESTS, standalone="true", **where)["arqs"]
        leftovers = self._leftovers.find(self._cyborg.project_id(), requests, host)
        return [*_claims(requests), *filter(None, map(self._unbound, leftovers))]

    def get(self, uuid: str) -> Claim:
        if claims := _claims(self._requests_of(uuid)):
            return claims[0]
        if claim := self._unbound(str(names.as_uuid(uuid))):
            return claim
        raise NoSuchClaim(f"There is no claim {uuid}.")

    def delete(self, uuid: str) -> None:
        """Release the devices; each is reset before it is on offer again. Safe to repeat after a failure."""
        request_uuids = [request["uuid"] for request in self._requests_of(uuid)]
        consumer = str(names.as_uuid(uuid))
        if request_uuids:
            self._undo(consumer, request_uuids)
        # Another project's requests are invisible, but its allocation is not.
        elif not self._allocations.remove(consumer, only_of_project=self._cyborg.project_id()):
            raise NoSuchClaim(f"There is no claim {uuid}.")

    def _unbound(self, uuid: str) -> Claim | None:
        try:
            providers = self._allocations.providers_of(uuid, self._cyborg.project_id())
        except ClaimError as error:
            # Whoever may not read allocations has made none.
            if error.status == 403:
                return None
            raise
        return Claim(uuid, "", self._allocations.host_of(providers[0]), ()) if providers else None

    def _requests_of(self, uuid: str) -> Any:
        if not names.as_uuid(uuid):
            raise NoSuchClaim(f"There is no claim {uuid!r}: a claim is named by its UUID.")
        return self._cyborg.call("GET", _REQUESTS, instance=uuid, standalone="true")["arqs"]

    def _place(
        self,
        uuid: str,
        requests: Sequence[Mapping[str, Any]],
        allocate: Callable[[Collection[str]], Placed],
        settings: Mapping[str, str],
    ) -> None:
        """Placement can be behind, and offer a host whose agent has just died."""
        refusals: dict[str, ClaimError] = {}
        while len(refusals) < _MAX_HOSTS:
            try:
                placed = allocate(refusals)
            except NoCandidate:
                if not refusals:
                    raise
                break
            try:
                self._bind(uuid, requests, placed, settings)
                return
            except ClaimError as error:
                if not self._another_host_may_do(uuid, error):
                    raise
                refusals[placed.root_uuid] = error
            self._allocations.remove(uuid)
        raise refusals.popitem()[1]

    def _another_host_may_do(self, uuid: str, refusal: ClaimError) -> bool:
        if refusal.code in (None, Conflict.code):
            # An API or a conductor of release 19 does not say which conflict it is.
            return refusal.status == 409 and not self._requests_of(uuid)
        return refusal.code in (NoFreeHandle.code, ProviderUnavailable.code)

    def _bind(
        self, uuid: str, requests: Iterable[Mapping[str, Any]], placed: Placed, settings: Mapping[str, str]
    ) -> None:
        patch = {}
        for request in requests:
            provider = placed.providers[request["device_profile_group_id"]]
            values = {
                "hostname": placed.hostname,
                "device_rp_uuid": provider,
                "instance_uuid": uuid,
                **settings,
            }
            patch[request["uuid"]] = [
                {"op": "add", "path": f"/{name}", "value": value} for name, value in values.items()
            ]
        self._cyborg.call_with_codes("PATCH", _REQUESTS, patch)

    def _wait(self, uuid: str, deadline: float) -> Claim:
        while (claim := self.get(uuid)).state == "BindStarted":
            if time.monotonic() > deadline:
                raise ClaimError("The devices were not ready in time.")
            time.sleep(_POLL)
        if not claim.attachments:
            raise ClaimError("Somebody deleted its requests meanwhile.")
        for attachment in claim.attachments:
            if attachment.state == "BindFailed":
                raise ClaimError(f"The bind failed: {attachment.failure_reason}")
        return claim

    def _undo(self, uuid: str, request_uuids: Iterable[str]) -> None:
        """Requests first, so that nobody is sent to a device that is still held."""
        if listed := ",".join(request_uuids):
            try:
                self._cyborg.call("DELETE", _REQUESTS, arqs=listed)
            except ClaimError as error:
                if error.status != 404:
                    raise
        self._allocations.remove(uuid)


def _claims(requests: Iterable[Mapping[str, Any]]) -> Sequence[Claim]:
    by_consumer = defaultdict(list)
    for request in requests:
        by_consumer[request["instance_uuid"]].append(request)
    return [
        Claim(uuid, own[0]["device_profile_name"], own[0]["hostname"], tuple(map(_attachment, own)))
        for uuid, own in by_consumer.items()
    ]


def _attachment(request: Mapping[str, Any]) -> Attachment:
    return Attachment(
        request_uuid=request["uuid"],
        state=request["state"],
        provider_uuid=request["device_rp_uuid"],
        type=request["attach_handle_type"],
        handle_uuid=request["attach_handle_uuid"],
        info=request["attach_handle_info"],
        failure_reason=request["failure_reason"],
    )
