"""A claim's side in Placement: what Nova's scheduler would do."""

import random
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from cyborg.client.library.rest import ClaimError, NoCandidate, Rest
from cyborg.objects import names, profiles

CONSUMER_TYPE = "CYBORG_CLAIM"
_CANDIDATES = 100
_ROUNDS = 10


@dataclass(frozen=True, slots=True)
class Placed:
    hostname: str
    root_uuid: str
    # The provider of each group, by the group's index.
    providers: Mapping[int, str]


class Allocations:
    def __init__(self, placement: Rest) -> None:
        self._placement = placement

    def make(
        self,
        consumer: str,
        groups: Sequence[profiles.Group],
        host: str | None,
        owner: Mapping[str, str],
        avoid: Collection[str],
    ) -> Placed:
        query = candidates_query(groups, self.root_named(host) if host else None)
        for _ in range(_ROUNDS):
            found = self._candidates(query)
            summaries = found["provider_summaries"]
            candidates = [
                one
                for one in found["allocation_requests"]
                if _root_of(one["mappings"], summaries) not in avoid
            ]
            if not candidates:
                raise NoCandidate("No other host has free devices that fit the profile.")
            # Racing clients should not all want the same one.
            random.shuffle(candidates)
            for candidate in sorted(candidates, key=partial(_rank, groups, summaries)):
                if self._allocate(consumer, candidate["allocations"], owner):
                    return self._placed(candidate["mappings"], summaries)
        raise NoCandidate("Other claims took every candidate first.")

    def providers_of(self, consumer: str, project_id: str | None) -> list[str]:
        """Empty unless a claim made its allocation, and in that project if one is given."""
        found = self._placement.call("GET", f"/allocations/{consumer}")
        if found.get("consumer_type") != CONSUMER_TYPE or project_id not in (None, found["project_id"]):
            return []
        return list(found["allocations"])

    def host_of(self, provider_uuid: str) -> str:
        provider = self._placement.call("GET", f"/resource_providers/{provider_uuid}")
        return self.name_of(provider["root_provider_uuid"])

    def name_of(self, provider_uuid: str) -> str:
        return str(self._placement.call("GET", f"/resource_providers/{provider_uuid}")["name"])

    def remove(self, consumer: str, *, only_of_project: str | None = None) -> bool:
        """Return whether it had an allocation that a claim made. A server's is left alone."""
        if not self.providers_of(consumer, only_of_project):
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

    def root_named(self, host: str) -> str:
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
            "consumer_type": CONSUMER_TYPE,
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
        root_uuid = _root_of(mappings, summaries)
        return Placed(self.name_of(root_uuid), root_uuid, providers)


def _rank(
    groups: Sequence[profiles.Group], summaries: Mapping[str, Any], candidate: Mapping[str, Any]
) -> tuple[int, int]:
    """Some GPUs make one size at a time. Filling the fullest first keeps others open for large slices."""
    slices = {
        (uuids[0], size)
        for suffix, uuids in candidate["mappings"].items()
        if (size := profiles.resources(groups[int(suffix.removeprefix("_"))]).get(profiles.MEMORY_CLASS))
    }
    gpus = {uuid for uuid, _ in slices}
    pools = (summaries[uuid]["resources"][profiles.MEMORY_CLASS] for uuid in gpus)
    return len(slices) - len(gpus), sum(pool["capacity"] - pool["used"] for pool in pools)


def _root_of(mappings: Mapping[str, Sequence[str]], summaries: Mapping[str, Any]) -> str:
    return str(summaries[next(iter(mappings.values()))[0]]["root_provider_uuid"])


def group_query(group: profiles.Group, *also_required: str) -> dict[str, str]:
    traits = {*also_required, *profiles.traits(group, "required")}
    traits |= {f"!{trait}" for trait in profiles.traits(group, "forbidden")}
    return {
        "resources": ",".join(f"{name}:{amount}" for name, amount in profiles.resources(group).items()),
        **({"required": ",".join(sorted(traits))} if traits else {}),
    }


def candidates_query(groups: Sequence[profiles.Group], root_uuid: str | None) -> dict[str, str]:
    query = {"group_policy": "none", "limit": str(_CANDIDATES)}
    for index, group in enumerate(groups):
        if profiles.resources(group):
            # Nova's own providers can have the same class.
            own = group_query(group, names.OWNER_TRAIT) | ({"in_tree": root_uuid} if root_uuid else {})
            query |= {f"{name}_{index}": value for name, value in own.items()}
    return query
