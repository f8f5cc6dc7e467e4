"""The writes of an addition to a consumer. Its requests record the intent, so any client can finish it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any

from cyborg.client.library.accelerator_requests import (
    all_requests_of,
    request_change,
)
from cyborg.client.library.allocations import Allocations, shares_of
from cyborg.client.library.claiming.attempt import UNDO_TIME, Attempt, outcome
from cyborg.client.library.records import Claim, claim_of
from cyborg.client.library.rest import ClaimError, Deadline, Rest
from cyborg.objects import allocations
from cyborg.objects.errors import CannotChange, NotFound
from cyborg.objects.rules.matching import Choice

_CYBORG = "the accelerator service"


class Overtaken(ClaimError):
    """A command that ran at the same time took this addition for a killed one's, and finished or undid it."""

    def __init__(self) -> None:
        super().__init__("Another command has taken over this addition.")


class Addition(Attempt):
    """Its requests name their providers, so each choice has new ones."""

    def __init__(
        self, cyborg: Rest, placement: Rest, profile: Mapping[str, Any], deadline: Deadline, consumer: str
    ) -> None:
        super().__init__(cyborg, placement, profile, deadline)
        self.adds_to = self._consumer = consumer
        self._choice: Choice | None = None
        self._finishing: Future[bool] | None = None

    @property
    def _uuid(self) -> str:
        return self._consumer

    def resume(self) -> Choice | None:
        by_addition = defaultdict(list)
        for one in all_requests_of(self._cyborg.until(self.deadline), self._consumer):
            if _is_being_added(one) and one["device_profile_name"] == self.profile["name"]:
                by_addition[one["addition_uuid"]].append(one)
        if requests := next(iter(by_addition.values()), None):
            providers = {one["device_profile_group_id"]: one["change"]["provider_uuid"] for one in requests}
            root_uuid = Allocations(self._placement.until(self.deadline)).root_of(min(providers.values()))
            self._requests, self._choice = requests, Choice(root_uuid, providers)
        return self._choice

    def allocate(self, choice: Choice) -> bool:
        if choice != self._choice:
            self.undo()
            providers = {str(index): uuid for index, uuid in choice.providers.items()}
            addition = {"consumer_uuid": self._consumer, "providers": providers}
            self._create(self._cyborg.at("2.8"), {"addition": addition})
            self._choice = choice
        self._allocating = Future()
        self._start(self._allocating, partial(self._grow, choice))
        return self.deadline.result(self._allocating, "the placement service")

    def bind(self, choice: Choice, settings: Mapping[str, str]) -> Claim:
        """The claim that it returns has only the addition."""
        try:
            super().bind(choice, settings)
            requests = self._read()
            self._finishing = Future()
            self._start(self._finishing, partial(request_change, self._cyborg, "finish", self._request_uuids))
            self.deadline.result(self._finishing, _CYBORG)
        except ClaimError as error:
            if error.code in (CannotChange.code, NotFound.code):
                self._own(all_requests_of(self._cyborg.until(self.deadline), self._consumer))
            raise
        return claim_of(self._consumer, [{**one, "change": None} for one in requests])

    def undo(self) -> None:
        deadline = Deadline(UNDO_TIME)
        try:
            if created := outcome(self._creating, deadline, _CYBORG):
                self._requests = created["arqs"]
            outcome(self._allocating, deadline, "the placement service")
            # Undoing leaves alone what is finished, since another command may have done that.
            action = "remove" if outcome(self._finishing, deadline, _CYBORG) else "undo"
            if self._requests:
                request_change(self._cyborg.until(deadline), action, self._request_uuids)
        except ClaimError as error:
            raise ClaimError(f"Undoing it failed, so repeat the command to finish it: {error}") from error
        self._forget()
        self._choice = self._finishing = None

    @property
    def _request_uuids(self) -> list[str]:
        return [one["uuid"] for one in self._requests]

    def _grow(self, choice: Choice) -> bool:
        """The same whether or not a killed client has done it."""
        placement = Allocations(self._placement)
        while True:
            # The requests are read second, so that each that has a share of the allocation is among them.
            found = placement.of_holder(self._consumer)
            requests = all_requests_of(self._cyborg, self._consumer)
            own = self._own(requests)
            others = (one for one in requests if one not in own)
            rest = allocations.without(allocations.read(found), map(_share, own), map(_share, others))
            grown = allocations.total([*rest.items(), *shares_of(self.profile["groups"], choice)])
            if (has_grown := placement.replace(self._consumer, found, grown)) is not None:
                return has_grown
            self.deadline.sleep(0, "the placement service")

    def _read(self) -> Any:
        requests = self._own(all_requests_of(self._cyborg.until(self.deadline), self._consumer))
        return [one for one in requests if one["state"] != "Initial"]

    def _own(self, requests: Sequence[Any]) -> list[Any]:
        """With the switches that the bind has added."""
        uuid = self._requests[0]["addition_uuid"]
        if not (own := [one for one in requests if one["addition_uuid"] == uuid and _is_being_added(one)]):
            if any(one["state"] == "Bound" for one in requests):
                raise Overtaken
            raise ClaimError(f"Somebody has released the devices of {self._consumer} meanwhile.")
        return own


def _is_being_added(request: Mapping[str, Any]) -> bool:
    return bool(request["change"] and request["change"]["kind"] == "adding")


def _share(request: Mapping[str, Any]) -> allocations.Share:
    provider_uuid = request["change"]["provider_uuid"] if request["change"] else request["device_rp_uuid"]
    return provider_uuid, request["resources"]
