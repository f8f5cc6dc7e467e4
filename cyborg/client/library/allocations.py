"""A claim's side in Placement: what Nova's scheduler would do."""

import random
from collections.abc import Mapping, Sequence
from typing import Any

from cyborg.client.library.rest import ClaimError, NoCandidate, Rest
from cyborg.objects import allocations, names, profiles
from cyborg.objects.errors import ProviderUnavailable
from cyborg.objects.orphans import CONSUMER_TYPE
from cyborg.objects.rules.matching import Choice

_CANDIDATES = 100


class Allocations:
    def __init__(self, placement: Rest) -> None:
        self._placement = placement

    def candidates(self, groups: Sequence[profiles.Group], root_uuid: str | None) -> list[Choice]:
        """Some of Placement's, in no order."""
        try:
            found = self._placement.call(
                "GET", "/allocation_candidates", **_candidates_query(groups, root_uuid)
            )
        except ClaimError as error:
            # Placement has never heard of a class or a trait.
            if error.status == 400:
                return []
            raise
        summaries, choices = found["provider_summaries"], []
        for candidate in found["allocation_requests"]:
            providers = {int(key.removeprefix("_")): uuids[0] for key, uuids in candidate["mappings"].items()}
            choices.append(Choice(summaries[min(providers.values())]["root_provider_uuid"], providers))
        # Racing clients should not all want the same one.
        random.shuffle(choices)
        return choices

    def make(
        self, consumer: str, groups: Sequence[profiles.Group], choice: Choice, owner: Mapping[str, str]
    ) -> bool:
        """False if somebody else was first."""
        body = {
            **allocations.body(allocations.total(shares_of(groups, choice))),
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

    def of_holder(self, consumer: str) -> Any:
        """Placement's answer about a consumer that has devices."""
        if not (found := self._placement.call("GET", f"/allocations/{consumer}"))["allocations"]:
            raise ClaimError(f"{consumer} has no allocation in Placement, so nothing can be added to it.")
        return found

    def replace(self, consumer: str, found: Any, allocation: allocations.Allocation) -> bool | None:
        """False if somebody else was first. None if the consumer has changed since it was `found`."""
        body = allocations.replacement(found, allocation)
        try:
            self._placement.at(allocations.WRITE_VERSION).call("PUT", f"/allocations/{consumer}", body)
        except ClaimError as error:
            if error.status != 409:
                raise
            # Placement has no code for this, and the provider would be offered again.
            if "inventory constraints" in str(error):
                why = "One consumer cannot have that much of the provider, as with a second linked set."
                raise ClaimError(f"{why} {error}", 409, ProviderUnavailable.code) from None
            return None if error.code == "placement.concurrent_update" else False
        return True

    def providers_of(self, consumer: str, project_id: str | None) -> list[str]:
        """Empty unless a claim made its allocation, and in that project if one is given."""
        found = self._placement.call("GET", f"/allocations/{consumer}")
        if found.get("consumer_type") != CONSUMER_TYPE or project_id not in (None, found["project_id"]):
            return []
        return list(found["allocations"])

    def host_of(self, provider_uuid: str) -> str:
        return self.name_of(self.root_of(provider_uuid))

    def root_of(self, provider_uuid: str) -> str:
        return str(self._placement.call("GET", f"/resource_providers/{provider_uuid}")["root_provider_uuid"])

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


def shares_of(groups: Sequence[profiles.Group], choice: Choice) -> list[allocations.Share]:
    return [(uuid, profiles.allocation(groups[index])) for index, uuid in choice.providers.items()]


def group_query(group: profiles.Group, *also_required: str) -> dict[str, str]:
    traits = {*also_required, *profiles.traits(group, "required")}
    traits |= {f"!{trait}" for trait in profiles.traits(group, "forbidden")}
    return {
        "resources": ",".join(f"{name}:{amount}" for name, amount in profiles.allocation(group).items()),
        **({"required": ",".join(sorted(traits))} if traits else {}),
    }


def _candidates_query(groups: Sequence[profiles.Group], root_uuid: str | None) -> dict[str, str]:
    query = {"group_policy": "none", "limit": str(_CANDIDATES)}
    for index, group in enumerate(groups):
        if profiles.resources(group):
            # Nova's own providers can have the same class.
            own = group_query(group, names.OWNER_TRAIT) | ({"in_tree": root_uuid} if root_uuid else {})
            query |= {f"{name}_{index}": value for name, value in own.items()}
    return query
