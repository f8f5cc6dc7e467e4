"""One look at what Placement offers and what Cyborg could bind. Each question is asked once."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any

from cyborg.client.library.allocations import Allocations
from cyborg.client.library.rest import ClaimError, Rest
from cyborg.objects import profiles
from cyborg.objects.rules.matching import Choice, HasRoom, Need, matches

# The roots of some providers, by the providers' UUIDs.
Roots = Mapping[str, str]


class Survey:
    def __init__(self, cyborg: Rest, placement: Rest, hosts: Sequence[str] = ()) -> None:
        """Of the hosts with these root providers' names, or else of the whole fleet."""
        self.cyborg = cyborg
        self.placement = placement
        self.hosts = hosts
        self._root_uuids = list(map(Allocations(placement).root_named, hosts))
        self.roots = cache(self._read_roots)
        self.capacity = cache(self._read_capacity)

    def capacity_for(self, group: profiles.Group, **more: str) -> Any:
        """With Cyborg's refusals of a group that has one class. A 400 or a 404 is about its image."""
        ((resource_class, amount),) = profiles.resources(group).items()
        query = {"resource_class": resource_class, "amount": str(amount), **more}
        if image := profiles.image(group):
            query[image[0].removeprefix("accel:")] = image[1]
        if compute := profiles.compute(group):
            query["compute"] = str(compute)
        if profiles.asks_for_pairs(group):
            query["pairs"] = "true"
        return self.capacity(**query)

    def has_room(self, provider_uuid: str, resource_class: str, amount: int) -> bool:
        """By Placement's rules."""
        return amount <= profiles.MAX_AMOUNT and provider_uuid in self.roots(
            resources=f"{resource_class}:{amount}"
        )

    def _read_roots(self, **query: str) -> Roots:
        if self._root_uuids and "resources" in query:
            return self._with_room(query["resources"], query.get("required"))
        return {
            one["uuid"]: one["root_provider_uuid"]
            for where in [{"in_tree": uuid} for uuid in self._root_uuids] or [{}]
            for one in self._ask("/resource_providers", **where, **query).get("resource_providers", ())
        }

    def _with_room(self, resources: str, traits: str | None) -> Roots:
        """Placement would search the whole fleet for the traits, and its list of providers for room too."""
        wanted = traits.split(",") if traits else []
        required = {one for one in wanted if not one.startswith("!")}
        forbidden = {one.removeprefix("!") for one in wanted if one.startswith("!")}
        found = {}
        for root_uuid in self._root_uuids:
            answer = self._ask("/allocation_candidates", resources_0=resources, in_tree_0=root_uuid)
            for (uuid,) in (one["allocations"] for one in answer.get("allocation_requests", ())):
                has = set(answer["provider_summaries"][uuid]["traits"])
                if required <= has and not forbidden & has:
                    found[uuid] = root_uuid
        return found

    def _ask(self, path: str, **query: str) -> Any:
        try:
            return self.placement.call("GET", path, **query)
        except ClaimError as error:
            # Placement has never heard of a class or a trait.
            if error.status == 400:
                return {}
            raise

    def _read_capacity(self, **query: str) -> list[Any]:
        return [
            entry
            for where in [{"hostname": name} for name in self.hosts] or [{}]
            for entry in self.cyborg.at("2.8").call("GET", "/capacity", **where, **query)["capacity"]
        ]


class Hosts:
    """The hosts on which each group has a provider, and the ways to serve all groups on one of them."""

    def __init__(
        self, groups: Sequence[profiles.Group], usable: Mapping[int, Roots], has_room: HasRoom
    ) -> None:
        """`usable` has the providers of each group that asks for resources, the best first."""
        self._groups = groups
        self._has_room = has_room
        self._providers: dict[int, dict[str, list[str]]] = {index: defaultdict(list) for index in usable}
        for index, roots in usable.items():
            for uuid, root_uuid in roots.items():
                self._providers[index][root_uuid].append(uuid)
        first, *others = self._providers.values()
        self.root_uuids = [uuid for uuid in first if all(uuid in other for other in others)]

    def choices(self, root_uuids: Iterable[str]) -> Iterator[Choice]:
        for root_uuid in root_uuids:
            needs = {
                index: Need(resource_class, amount, tuple(by_root[root_uuid]))
                for index, by_root in self._providers.items()
                for resource_class, amount in profiles.resources(self._groups[index]).items()
            }
            for providers in matches(needs, self._has_room):
                yield Choice(root_uuid, providers)
