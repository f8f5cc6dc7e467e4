"""A claim's side in Placement: what Nova's scheduler would do."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from cyborg.client._rest import ClaimError, NoCandidate, Rest
from cyborg.objects import names, profiles

_CONSUMER_TYPE = "CYBORG_CLAIM"
_CANDIDATES = 20
_ROUNDS = 10


@dataclass(frozen=True, slots=True)
class Placed:
    hostname: str
    # The provider of each group, by the group's index.
    providers: Mapping[int, str]


class Allocations:
    def __init__(self, placement: Rest) -> None:
        self._placement = placement

    def make(
        self, consumer: str, groups: Sequence[profiles.Group], host: str | None, owner: Mapping[str, str]
    ) -> Placed:
        query = _query(groups, self._root_named(host) if host else None)
        for _ in range(_ROUNDS):
            found = self._candidates(query)
            # Racing clients should not all want the same one.
            for candidate in random.sample(found["allocation_requests"], len(found["allocation_requests"])):
                if self._allocate(consumer, candidate["allocations"], owner):
                    return self._placed(candidate["mappings"], found["provider_summaries"])
        raise NoCandidate("Other claims took every candidate first.")

    def remove(self, consumer: str) -> bool:
        """Return whether it had an allocation that a claim made. A server's is left alone."""
        if self._placement.call("GET", f"/allocations/{consumer}").get("consumer_type") != _CONSUMER_TYPE:
            return False
        try:
            self._placement.call("DELETE", f"/allocations/{consumer}")
        except ClaimError as error:
            if error.status != 404:
                raise
        return True

    def check_access(self) -> None:
        try:
            self._placement.call("GET", f"/allocations/{names.new_uuid()}")
        except ClaimError as error:
            if error.status == 403:
                raise ClaimError(f"Claims need the admin or service role. {error}", error.status) from None
            raise

    def _root_named(self, host: str) -> str:
        if not (found := self._placement.call("GET", "/resource_providers", name=host)["resource_providers"]):
            raise NoCandidate(f"Placement has no host named {host!r}.")
        return str(found[0]["uuid"])

    def _candidates(self, query: Mapping[str, str]) -> Any:
        try:
            found = self._placement.call("GET", "/allocation_candidates", **query)
        except ClaimError as error:
            # Placement has never heard of a class or a trait.
            if error.status == 400:
                raise NoCandidate(f"No device has what the profile asks for. {error}") from None
            raise
        if not found["allocation_requests"]:
            raise NoCandidate("No host has free devices that fit the profile.")
        return found

    def _allocate(self, consumer: str, allocations: object, owner: Mapping[str, str]) -> bool:
        body = {
            "allocations": allocations,
            "consumer_generation": None,
            "consumer_type": _CONSUMER_TYPE,
            **owner,
        }
        try:
            self._placement.call("PUT", f"/allocations/{consumer}", body)
        except ClaimError as error:
            if error.status != 409:
                raise
            return False
        return True

    def _placed(self, mappings: Mapping[str, Sequence[str]], summaries: Mapping[str, Any]) -> Placed:
        providers = {int(suffix.removeprefix("_")): uuids[0] for suffix, uuids in mappings.items()}
        root_uuid = summaries[next(iter(providers.values()))]["root_provider_uuid"]
        return Placed(self._placement.call("GET", f"/resource_providers/{root_uuid}")["name"], providers)


def _query(groups: Sequence[profiles.Group], root_uuid: str | None) -> dict[str, str]:
    query = {"group_policy": "none", "limit": str(_CANDIDATES)}
    for index, group in enumerate(groups):
        if resources := profiles.resources(group):
            # Nova's own providers can have the same class.
            required = {names.OWNER_TRAIT, *profiles.traits(group, "required")}
            forbidden = {f"!{trait}" for trait in profiles.traits(group, "forbidden")}
            query[f"resources_{index}"] = ",".join(f"{name}:{amount}" for name, amount in resources.items())
            query[f"required_{index}"] = ",".join(sorted(required | forbidden))
            if root_uuid:
                query[f"in_tree_{index}"] = root_uuid
    return query
