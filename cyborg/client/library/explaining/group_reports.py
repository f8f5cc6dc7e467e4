"""What can serve each group of a profile. Placement says what fits, and Cyborg why the rest does not."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from cyborg.client.library.allocations import group_query
from cyborg.client.library.choosing.survey import Roots, Survey
from cyborg.client.library.explaining.causes import (
    FREE,
    HELD_BACK,
    ListedProvider,
    ProvidersByCause,
    how_many,
    sort_by_cause,
)
from cyborg.client.library.leftovers import Leftovers
from cyborg.client.library.rest import ClaimError
from cyborg.common.text import near_miss
from cyborg.objects import names, profiles
from cyborg.objects.orphans import Orphan
from cyborg.objects.rules.availability import Reason

# Of the providers that are held back, for allocations that no request has.
_MOST_SEARCHED = 10


@dataclass
class GroupReport:
    index: int
    resources: Mapping[str, int]
    by_cause: ProvidersByCause = field(default_factory=ProvidersByCause)
    # Sentences. With one of these, no provider could ever serve the group as it is written.
    mistakes: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    # How to write the group so that it can be served.
    advice: list[str] = field(default_factory=list)
    free: Roots = field(default_factory=dict)
    # Whether it names a trait that only Placement has for some provider.
    has_outside_traits: bool = False

    @property
    def may_become_free(self) -> bool:
        """Whether a clean, or the publisher, could soon give it one more provider."""
        counts = self.by_cause.counts
        return any(counts[word] for word in (Reason.CLEANING, Reason.PRIVATE_IMAGE, HELD_BACK))

    @property
    def cause(self) -> str | None:
        if self.mistakes:
            return " ".join((*self.mistakes, *self.remarks))
        if self.free:
            return None
        tally = "; ".join(
            f"{how_many(some)} {cause.phrase}" for cause, some in self.by_cause.providers.items()
        )
        return " ".join((*self.advice, f"Providers of {', '.join(self.resources)}: {tally}.", *self.remarks))


class Reporter:
    """The number of calls depends on the profile, and not on the fleet."""

    def __init__(self, survey: Survey) -> None:
        self._survey = survey
        self._leftovers = Leftovers(survey.cyborg, survey.placement)

    def reports(self, groups: Sequence[profiles.Group]) -> list[GroupReport]:
        reports: list[GroupReport] = []
        for index, group in enumerate(groups):
            first = groups.index(group)
            reports.append(
                self._report(index, group) if first == index else replace(reports[first], index=index)
            )
        return reports

    def _report(self, index: int, group: profiles.Group) -> GroupReport:
        report = GroupReport(index, profiles.resources(group))
        if not report.resources:
            report.mistakes.append(
                "It asks for no resources, so Nova cannot schedule it, and a claim ignores it. "
                "Move its keys into the group whose devices they describe."
            )
            return report
        if len(report.resources) > 1:
            report.mistakes.append(why_not_both(report.resources))
            return report
        ((resource_class, amount),) = report.resources.items()
        try:
            capacity = self._capacity_for(group)
        except ClaimError as error:
            if error.status not in (400, 404) or not profiles.image(group):
                raise
            report.mistakes.append(f"Its image cannot be used: {error}")
            return report
        wanted = profiles.traits(group, "required") | profiles.traits(group, "forbidden")
        known = {*self._ask("/traits", name=f"in:{','.join(sorted(wanted))}")["traits"]} if wanted else set()
        providers = self._providers(capacity, known)
        report.has_outside_traits = any(len(one.traits) > len({*one.stock["traits"]}) for one in providers)
        report.mistakes += self._mistakes(group, resource_class, providers, known)
        offered = self._offered(group, providers)
        ours = {one.uuid for one in providers}
        report.by_cause = sort_by_cause(group, providers, offered)
        report.free = {one.uuid: offered[one.uuid] for one in report.by_cause.under(FREE)}
        if foreign := len(offered.keys() - ours):
            report.remarks.append(
                f"{foreign} more that are not Cyborg's fit too. If Nova picks one, the bind fails: "
                f"require the trait {names.OWNER_TRAIT}."
            )
        if refused := len((offered.keys() & ours) - report.free.keys()):
            report.remarks.append(f"Placement offers {refused} of them even so, and a bind there is refused.")
        if not report.free and self._needs_a_pool(group, report.by_cause.under(Reason.WRONG_AMOUNT)):
            report.advice.append(
                f"Use {amount} groups that each ask for 1, since one provider must serve a whole group, and "
                "a host has that many only on several cards. Or, to make one provider of like cards, add "
                """"pool": "NAME" to their device_spec."""
            )
        if not report.mistakes and (held_back := report.by_cause.under(HELD_BACK)):
            report.remarks += self._why_held_back(held_back, amount)
        return report

    def _capacity_for(self, group: profiles.Group) -> Any:
        return self._survey.capacity_for(group)

    def _offered(self, group: profiles.Group, providers: Sequence[ListedProvider]) -> Roots:
        return self._survey.roots(**group_query(group))

    def _needs_a_pool(self, group: profiles.Group, too_small: Sequence[ListedProvider]) -> bool:
        (amount,) = profiles.resources(group).values()
        cards = [one for one in too_small if one.stock["sizes"] is None and one.stock["step"] is None]
        roots = self._survey.roots() if cards[1:] else {}
        totals = Counter[str]()
        for card in (one for one in cards if one.uuid in roots):
            totals[roots[card.uuid]] += card.stock["total"]
        return max(totals.values(), default=0) >= amount

    def _mistakes(
        self, group: profiles.Group, resource_class: str, providers: Sequence[ListedProvider], known: set[str]
    ) -> Iterator[str]:
        where = f" on {', '.join(self._survey.hosts)}" if self._survey.hosts else ""
        if not providers:
            classes = self._classes()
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

    def _classes(self) -> set[str]:
        return {entry["stock"]["resource_class"] for entry in self._survey.capacity()}

    def _providers(self, capacity: Any, traits: set[str]) -> list[ListedProvider]:
        """An operator may have set those traits in Placement itself, where alone they count."""
        carriers = {
            trait: self._survey.roots(required=trait)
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

    def _why_held_back(self, providers: Sequence[ListedProvider], amount: int) -> list[str]:
        orphaned = [
            f"{one.name} is held back because Placement has {orphan.amount} of it allocated to the "
            f"consumer {orphan.consumer}, which no request holds. {orphan.advice}"
            for one in providers[:_MOST_SEARCHED]
            for orphan in self._orphans(one)
        ]
        return orphaned or [
            f"{providers[0].name} is held back because {self._by_inventory(providers[0], amount)}."
        ]

    def _orphans(self, provider: ListedProvider) -> list[Orphan]:
        try:
            return self._leftovers.mismatch(provider.uuid, provider.stock).orphans
        except ClaimError as error:
            # The service role may claim, but not look at hardware.
            if error.status == 403:
                return []
            raise

    def _by_inventory(self, provider: ListedProvider, amount: int) -> str:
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
                "an admin's 'device tree' shows the rest"
            )
        least, most, step = inventory["min_unit"], inventory["max_unit"], inventory["step_size"]
        if not least <= amount <= most or amount % step:
            return f"Placement takes only {least} to {most} of it, in steps of {step}"
        return (
            f"Placement has {inventory['reserved']} of its {inventory['total']} reserved, or other traits "
            "for it: the conductor has not published a change yet, or has an outside edit to undo"
        )

    def _ask(self, path: str, **query: str) -> Any:
        return self._survey.placement.call("GET", path, **query)


def why_not_both(classes: Iterable[str]) -> str:
    return (
        f"One provider must serve a whole group, and none has both {' and '.join(classes)}. "
        "Put each class in a group of its own."
    )


def _did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence, or nothing. The prefix that they all have would make any two look alike."""
    stems = {one.removeprefix("CUSTOM_"): one for one in sorted(known) if one != name}
    close = near_miss(name.removeprefix("CUSTOM_"), stems, likeness=0.7)
    return f" Did you mean {stems[close]}?" if close else ""
