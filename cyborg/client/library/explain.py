"""Why a profile finds no host. Placement says what fits, and Cyborg says why the rest does not."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from cyborg.client.library.allocations import Allocations, candidates_query, group_query
from cyborg.client.library.causes import FREE, HELD_BACK, ListedProvider, ProvidersByCause, sort_by_cause
from cyborg.client.library.rest import ClaimError, Rest
from cyborg.common.text import near_miss
from cyborg.objects import names, profiles

# What Nova's scheduler asks of a host, for any profile.
_NOVAS_HOST = "COMPUTE_ACCELERATORS,!COMPUTE_STATUS_DISABLED"


@dataclass
class GroupReport:
    index: int
    resources: Mapping[str, int]
    by_cause: ProvidersByCause = field(default_factory=ProvidersByCause)
    # Sentences. With one of these, no provider could ever serve the group as it is written.
    mistakes: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    # The roots of the providers that are free.
    hosts: set[str] = field(default_factory=set)

    @property
    def cause(self) -> str | None:
        if self.mistakes:
            return " ".join((*self.mistakes, *self.remarks))
        if self.hosts:
            return None
        tally = "; ".join(f"{len(some)} {cause.phrase}" for cause, some in self.by_cause.providers.items())
        return " ".join((f"Providers of {', '.join(self.resources)}: {tally}.", *self.remarks))


@dataclass(frozen=True, slots=True)
class Explanation:
    fits: bool
    answer: str
    groups: Sequence[GroupReport]


class Explainer:
    """The number of calls depends on the profile, and not on the fleet."""

    def __init__(self, cyborg: Rest, placement: Rest, host: str | None) -> None:
        self._cyborg = cyborg.at("2.8")
        self._placement = placement
        self._allocations = Allocations(placement)
        self._host = host
        self._root_uuid = None if host is None else self._allocations.root_named(host)
        self._roots_by_provider = cache(self._read_providers)
        self._capacity = cache(self._read_capacity)
        self._classes = {one["name"] for one in self._ask("/resource_classes")["resource_classes"]}

    def explain(self, groups: Sequence[profiles.Group]) -> Explanation:
        reports = [self._report(index, group) for index, group in enumerate(groups)]
        if causes := [f"Nothing can serve group {one.index}. {one.cause}" for one in reports if one.cause]:
            return Explanation(False, " ".join(causes), reports)
        hosts = set.intersection(*(one.hosts for one in reports))
        if not hosts:
            answer = "Each group fits somewhere, but no one host has a free provider for every group."
            return Explanation(False, answer, reports)
        if host := self._host_for(groups, hosts, root_required=_NOVAS_HOST):
            return Explanation(True, f"It fits now, for example on {host}.", reports)
        if host := self._host_for(groups, hosts):
            answer = (
                f"A claim fits now, for example on {host}. A server does not: no such host has an enabled "
                "nova-compute that reports COMPUTE_ACCELERATORS."
            )
            return Explanation(True, answer, reports)
        answer = (
            f"Each group alone fits on {len(hosts)} of the hosts, but no one host has room for all groups "
            "together: they would need the same devices."
        )
        if sum(profiles.MEMORY_CLASS in one.resources for one in reports) > 1:
            answer += " Placement gives one consumer no more of a GPU than its largest slice."
        return Explanation(False, answer, reports)

    def _host_for(self, groups: Sequence[profiles.Group], roots: set[str], **more: str) -> str | None:
        """One host is tried first, since Placement works out every candidate before it applies a limit."""
        for root_uuid in (min(roots), None) if len(roots) > 1 else roots:
            query = {**candidates_query(groups, root_uuid), **more}
            summaries = self._ask("/allocation_candidates", **query)["provider_summaries"]
            if found := roots & {one["root_provider_uuid"] for one in summaries.values()}:
                return self._allocations.name_of(min(found))
        return None

    def _report(self, index: int, group: profiles.Group) -> GroupReport:
        report = GroupReport(index, profiles.resources(group))
        if not report.resources:
            report.mistakes.append(
                "It asks for no resources, so Nova cannot schedule it, and a claim ignores it. "
                "Move its keys into the group whose devices they describe."
            )
            return report
        if len(report.resources) > 1:
            report.mistakes.append(
                f"One provider must serve a whole group, and none has both {' and '.join(report.resources)}. "
                "Put each class in a group of its own."
            )
            return report
        ((resource_class, amount),) = report.resources.items()
        wanted = profiles.traits(group, "required") | profiles.traits(group, "forbidden")
        known = {*self._ask("/traits", name=f"in:{','.join(sorted(wanted))}")["traits"]} if wanted else set()
        providers = self._providers(resource_class, amount, known)
        report.mistakes += self._mistakes(group, resource_class, providers, known)
        offered = {}
        # Placement refuses a name that it does not know.
        if resource_class in self._classes and known == wanted:
            offered = self._roots_by_provider(**group_query(group))
        ours = {one.uuid for one in providers}
        report.by_cause = sort_by_cause(group, providers, offered)
        report.hosts = {offered[one.uuid] for one in report.by_cause.under(FREE)}
        if foreign := len(offered.keys() - ours):
            report.remarks.append(
                f"{foreign} more that are not Cyborg's fit too. If Nova picks one, the bind fails: "
                f"require the trait {names.OWNER_TRAIT}."
            )
        if refused := len(offered.keys() & ours) - report.by_cause.counts[FREE]:
            report.remarks.append(f"Placement offers {refused} of them even so, and a bind there is refused.")
        if not report.mistakes and (held_back := report.by_cause.under(HELD_BACK)):
            example = held_back[0]
            report.remarks.append(
                f"{example.name} is held back because {self._why_held_back(example, amount)}."
            )
        return report

    def _mistakes(
        self, group: profiles.Group, resource_class: str, providers: Sequence[ListedProvider], known: set[str]
    ) -> Iterator[str]:
        where = f" on {self._host}" if self._host else ""
        if not providers:
            classes = {entry["stock"]["resource_class"] for entry in self._capacity()}
            yield f"No device{where} has the class {resource_class}.{_did_you_mean(resource_class, classes)}"
            return
        present = {trait for traits in {one.traits for one in providers} for trait in traits}
        for trait in sorted(profiles.traits(group, "required") - present):
            hint = _did_you_mean(trait, present)
            yield f"No provider of {resource_class}{where} has the required trait {trait}.{hint}"
        for trait in sorted(profiles.traits(group, "forbidden") - known):
            yield (
                f"Placement has never heard of the forbidden trait {trait}, and so refuses the whole "
                f"request.{_did_you_mean(trait, present)}"
            )

    def _providers(self, resource_class: str, amount: int, traits: set[str]) -> list[ListedProvider]:
        """An operator may have set those traits in Placement itself, where alone they count."""
        capacity = self._capacity(resource_class=resource_class, amount=str(amount))
        carriers = {
            trait: self._roots_by_provider(required=trait)
            for trait in traits
            if any(trait not in entry["stock"]["traits"] for entry in capacity)
        }
        providers = []
        for entry in capacity:
            own = frozenset(entry["stock"]["traits"])
            for uuid, name in entry["providers"].items():
                added = {trait for trait, uuids in carriers.items() if uuid in uuids} - own
                providers.append(ListedProvider(uuid, name, entry["stock"], entry["refusal"], own | added))
        return providers

    def _why_held_back(self, provider: ListedProvider, amount: int) -> str:
        path, stock = f"/resource_providers/{provider.uuid}", provider.stock
        try:
            inventory = self._ask(f"{path}/inventories/{stock['resource_class']}")
        except ClaimError as error:
            if error.status != 404:
                raise
            return "it is not in Placement yet; the conductor's log says why"
        used = self._ask(f"{path}/usages")["usages"].get(stock["resource_class"], 0)
        if used > stock["held"]:
            return (
                f"Placement has {used} of it allocated, but requests hold only {stock['held']}: "
                "look for a server in ERROR, or an Unbound claim"
            )
        least, most, step = inventory["min_unit"], inventory["max_unit"], inventory["step_size"]
        if not least <= amount <= most or amount % step:
            return f"Placement takes only {least} to {most} of it, in steps of {step}"
        return (
            f"Placement has {inventory['reserved']} of its {inventory['total']} reserved, or other traits "
            "for it: the conductor has not published a change yet, or has an outside edit to undo"
        )

    def _read_providers(self, **query: str) -> dict[str, str]:
        where = {"in_tree": self._root_uuid} if self._root_uuid else {}
        found = self._ask("/resource_providers", **where, **query)["resource_providers"]
        return {one["uuid"]: one["root_provider_uuid"] for one in found}

    def _ask(self, path: str, **query: str) -> Any:
        return self._placement.call("GET", path, **query)

    def _read_capacity(self, **query: str) -> Any:
        where = {} if self._host is None else {"hostname": self._host}
        return self._cyborg.call("GET", "/capacity", **where, **query)["capacity"]


def _did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence, or nothing. The prefix that they all have would make any two look alike."""
    stems = {one.removeprefix("CUSTOM_"): one for one in sorted(known) if one != name}
    close = near_miss(name.removeprefix("CUSTOM_"), stems, likeness=0.7)
    return f" Did you mean {stems[close]}?" if close else ""
