"""Where a claim tries next, from a survey and from how its earlier attempts ended."""

import random
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from cyborg.client.library.allocations import group_query
from cyborg.client.library.choosing import ranking
from cyborg.client.library.choosing.survey import Hosts, Roots, Survey
from cyborg.client.library.rest import ClaimError
from cyborg.objects import names, profiles
from cyborg.objects.rules.availability import Reason
from cyborg.objects.rules.matching import Choice


class Setbacks:
    """The attempts that have failed."""

    def __init__(self, groups: Sequence[profiles.Group]) -> None:
        self._groups = groups
        self._tried: set[tuple[tuple[int, str], ...]] = set()
        # A refusal does not say which provider it is about, so it counts against each, and the host.
        self.doubts = Counter[str]()
        self.failed_prepares = Counter[str]()

    def add(self, choice: Choice, failed_providers: set[str]) -> None:
        if failed_providers:
            self.failed_prepares.update(failed_providers)
        else:
            self._tried.add(self._key(choice))
        self.doubts.update({choice.root_uuid, *(failed_providers or choice.providers.values())})

    def was_refused(self, choice: Choice) -> bool:
        return self._key(choice) in self._tried

    def _key(self, choice: Choice) -> tuple[tuple[int, str], ...]:
        """The same for choices that only swap like groups."""
        groups = self._groups
        return tuple(sorted((groups.index(groups[index]), uuid) for index, uuid in choice.providers.items()))


class Chooser:
    def __init__(self, survey: Survey, groups: Sequence[profiles.Group], setbacks: Setbacks) -> None:
        """Each group has at most one class."""
        self._survey = survey
        self._groups = groups
        self._setbacks = setbacks
        self._asking = {index: group for index, group in enumerate(groups) if profiles.resources(group)}
        # Racing clients should not all want the same provider.
        self._luck: defaultdict[str, float] = defaultdict(random.random)
        # For each group, each provider's entry of GET /capacity. None if Cyborg does not say.
        self._entries = self._read_entries()
        self._stocks = {
            uuid: one["stock"] for some in (self._entries or {}).values() for uuid, one in some.items()
        }
        self.is_vetted = self._entries is not None

    def now(self, near: str | None) -> Iterator[Choice]:
        """What Placement offers and a bind would take, the best first. `near` is as for a ranking."""
        usable = {}
        for index, group in self._asking.items():
            offered = self._survey.roots(**group_query(group, names.OWNER_TRAIT))
            best_first = sorted((uuid for uuid in offered if self._is_usable(index, uuid)), key=self._rank)
            usable[index] = {uuid: offered[uuid] for uuid in best_first}
        hosts, doubts = Hosts(self._groups, usable, self._survey.has_room), self._setbacks.doubts
        if not self.is_vetted:
            return self._untried(hosts, doubts.__getitem__)
        ranked = ranking.rank(self._survey.cyborg, self._groups, usable, near).choices
        ranked.sort(key=lambda choice: sum(doubts[uuid] for uuid in choice.providers.values()))
        return (choice for choice in ranked if not self._setbacks.was_refused(choice))

    def cleans_to_wait_for(self) -> list[str] | None:
        """The providers that a fit waits for. Empty if Cyborg has room now, and None if it will have none."""
        if self._entries is None:
            return None
        usable = {index: self._coming(index, entries) for index, entries in self._entries.items()}
        hosts = Hosts(self._groups, usable, self._will_have_room)
        # What is free and yet not offered may never be, so a clean is the better hope.
        cleaning = {
            root
            for roots in usable.values()
            for uuid, root in roots.items()
            if self._stocks[uuid]["cleaning"]
        }
        if (choice := next(self._untried(hosts, lambda root: root not in cleaning), None)) is None:
            return None
        entries = ((uuid, self._entries[index][uuid]) for index, uuid in choice.providers.items())
        return sorted({entry["providers"][uuid] for uuid, entry in entries if entry["stock"]["cleaning"]})

    def _untried(self, hosts: Hosts, rank: Callable[[str], int]) -> Iterator[Choice]:
        choices = hosts.choices(sorted(hosts.root_uuids, key=rank))
        return (choice for choice in choices if not self._setbacks.was_refused(choice))

    def _read_entries(self) -> dict[int, dict[str, Any]] | None:
        try:
            return {
                index: {
                    uuid: entry for entry in self._survey.capacity_for(group) for uuid in entry["providers"]
                }
                for index, group in self._asking.items()
            }
        except ClaimError as error:
            # A policy file may forbid it, and an API of release 19 has no refusals.
            if error.status in (403, 406):
                return None
            raise

    def _is_usable(self, index: int, uuid: str) -> bool:
        failures = self._setbacks.failed_prepares[uuid]
        if self._entries is None:
            return not failures
        if (entry := self._entries[index].get(uuid)) is None or entry["refusal"]:
            return False
        # A handle that failed by its own fault is set aside, so the provider would now give another.
        return bool(failures <= entry["stock"]["quarantined"] + entry["stock"]["cleaning"])

    def _rank(self, uuid: str) -> tuple[int, float]:
        return self._setbacks.doubts[uuid], self._luck[uuid]

    def _coming(self, index: int, entries: Mapping[str, Any]) -> Roots:
        coming = [
            uuid
            for uuid, entry in entries.items()
            if _is_coming(entry) and not self._setbacks.failed_prepares[uuid]
        ]
        if not coming:
            return {}
        roots = self._survey.roots(required=group_query(self._groups[index], names.OWNER_TRAIT)["required"])
        coming.sort(key=lambda uuid: not self._stocks[uuid]["cleaning"])
        return {uuid: roots[uuid] for uuid in coming if uuid in roots}

    def _will_have_room(self, uuid: str, resource_class: str, amount: int) -> bool:
        return bool(amount <= self._stocks[uuid]["free"] + self._stocks[uuid]["cleaning"])


def _is_coming(entry: Mapping[str, Any]) -> bool:
    reason, stock = entry["refusal"] and entry["refusal"]["reason"], entry["stock"]
    # The clean after its last holder overwrites a tenant's image.
    is_overwritten = reason == Reason.PRIVATE_IMAGE and stock["cleaning"] and not stock["held"]
    return bool(reason in (None, Reason.CLEANING) or is_overwritten)
