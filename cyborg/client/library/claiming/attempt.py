"""The writes of a claim, and the way to undo them from any point."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any, Final, TypeVar

from cyborg.client.library.accelerator_requests import (
    REQUESTS,
    delete_requests,
    requests_of,
)
from cyborg.client.library.allocations import Allocations
from cyborg.client.library.records import Claim, claim_of
from cyborg.client.library.rest import ClaimError, Deadline, Rest, TimeIsUp
from cyborg.common.waiting import fulfil_in_thread
from cyborg.objects.errors import BindFailed
from cyborg.objects.rules.matching import Choice

T = TypeVar("T")
# Seconds that undoing may take, after the claim's own deadline.
UNDO_TIME: Final = 10
_POLL = 0.2
_DEVICES = "the devices to be prepared"


class Attempt:
    """The claim takes its first request's UUID, so that whatever a killed client leaves has one name.

    After `undo` it can begin again, with new requests.
    """

    def __init__(self, cyborg: Rest, placement: Rest, profile: Mapping[str, Any], deadline: Deadline) -> None:
        """The two services have no deadline of their own, so that a write is never lost track of."""
        self._cyborg = cyborg
        self._placement = placement
        self.profile = profile
        self.deadline = deadline
        self._creating: Future[Any] | None = None
        self._allocating: Future[bool] | None = None
        self._requests: Sequence[Any] = ()
        self.failed_providers: set[str] = set()
        # The consumer, if it has devices already.
        self.adds_to: str | None = None

    @property
    def _uuid(self) -> str:
        return str(self._requests[0]["uuid"])

    def resume(self) -> Choice | None:
        """Take up what a killed client has begun, and return its choice."""
        return None

    def allocate(self, choice: Choice) -> bool:
        """False if somebody else was first. It can then be called with another choice."""
        if self._creating is None:
            self._create(self._cyborg, {})
        project_id = self._requests[0]["project_id"]
        owner = {
            "project_id": project_id,
            "user_id": self._cyborg.until(self.deadline).user_id() or project_id,
        }
        make = partial(Allocations(self._placement).make, self._uuid, self.profile["groups"], choice, owner)
        self._allocating = Future()
        self._start(self._allocating, make)
        return self.deadline.result(self._allocating, "the placement service")

    def bind(self, choice: Choice, settings: Mapping[str, str]) -> Claim:
        """If a bind began and then failed, the error comes with `failed_providers` filled in."""
        hostname = Allocations(self._placement.until(self.deadline)).name_of(choice.root_uuid)
        patch = {}
        for request in (one for one in self._requests if one["state"] == "Initial"):
            provider = choice.providers[request["device_profile_group_id"]]
            values = {
                "hostname": hostname,
                "device_rp_uuid": provider,
                "instance_uuid": self._uuid,
                **settings,
            }
            patch[request["uuid"]] = [
                {"op": "add", "path": f"/{name}", "value": value} for name, value in values.items()
            ]
        try:
            if patch:
                self.deadline.run(partial(self._cyborg.call_with_codes, "PATCH", REQUESTS, patch), _DEVICES)
        except ClaimError as error:
            # Not every release says which conflict it is, and none says whose bind it was.
            if error.status != 409 or not self._read():
                raise
        while _is_binding(requests := self._read()):
            self.deadline.sleep(_POLL, _DEVICES)
        if len(requests) < len(self._requests):
            raise ClaimError("Somebody deleted its requests meanwhile.")
        claim = claim_of(self._uuid, requests)
        if failed := [one for one in claim.attachments if one.state == "BindFailed"]:
            self.failed_providers = {one.provider_uuid for one in failed}
            raise ClaimError(
                f"The bind failed on {hostname}: {failed[0].failure_reason}", 409, BindFailed.code
            )
        return claim

    def undo(self) -> None:
        """Safe to repeat. A write that is still under way must end first, or it would outlast this."""
        deadline = Deadline(UNDO_TIME)
        try:
            if created := outcome(self._creating, deadline, "the accelerator service"):
                self._requests = created["arqs"]
                # Requests first, so that nobody is sent to a device that is still held.
                delete_requests(self._cyborg.until(deadline), (one["uuid"] for one in self._requests))
            if self._allocating and outcome(self._allocating, deadline, "the placement service") is not False:
                Allocations(self._placement.until(deadline)).remove(self._uuid)
        except ClaimError as error:
            left = f"delete the claim {self._uuid}" if self._requests else "look for it in the list of claims"
            raise ClaimError(f"Undoing it failed, so {left}: {error}") from error
        self._forget()

    def _forget(self) -> None:
        self._creating, self._allocating, self._requests, self.failed_providers = None, None, (), set()

    def _create(self, cyborg: Rest, more: Mapping[str, object]) -> None:
        body = {"device_profile_name": self.profile["name"], **more}
        self._creating = Future()
        self._start(self._creating, partial(cyborg.call, "POST", REQUESTS, body))
        self._requests = self.deadline.result(self._creating, "the accelerator service")["arqs"]

    def _start(self, future: Future[T], write: Callable[[], T]) -> None:
        """The future is stored first, so that an interruption cannot hide a write from `undo`."""
        self.deadline.sleep(0, "a free device")
        fulfil_in_thread(future, write, "write")

    def _read(self) -> Any:
        return self.deadline.run(partial(requests_of, self._cyborg, self._uuid), _DEVICES)


def _is_binding(requests: Iterable[Any]) -> bool:
    states = {one["state"] for one in requests}
    return "BindStarted" in states and "BindFailed" not in states


def outcome(write: Future[T] | None, deadline: Deadline, waiting_for: str) -> T | None:
    """None if it was never begun, or failed."""
    if write is None or write.cancel():
        return None
    try:
        return deadline.result(write, waiting_for)
    except TimeIsUp:
        raise
    except ClaimError:
        return None
