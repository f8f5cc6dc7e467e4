"""Whether a profile fits a host now, and if not, why."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from cyborg.client.library import large_fleet
from cyborg.client.library.allocations import Allocations
from cyborg.client.library.choosing import ranking
from cyborg.client.library.choosing.survey import Hosts, Survey
from cyborg.client.library.explaining.causes import HELD_BACK
from cyborg.client.library.explaining.counted_reports import CountingReporter, PlacementDiffers
from cyborg.client.library.explaining.group_reports import GroupReport, Reporter
from cyborg.client.library.rest import NoCandidate
from cyborg.objects import profiles
from cyborg.objects.bitstreams import fit_name
from cyborg.objects.rules.availability import Reason

# What Nova's scheduler asks of a host, for any profile.
_NOVAS_HOST = "COMPUTE_ACCELERATORS,!COMPUTE_STATUS_DISABLED"
_PAGE = 500
_HOSTS_COMPARED = 2
_COUNTED = "In a fleet this large the counts are Cyborg's own. Name a host to compare them with Placement."


@dataclass(frozen=True, slots=True)
class Explanation:
    fits: bool
    answer: str
    groups: Sequence[GroupReport]


class Explainer:
    def __init__(self, survey: Survey) -> None:
        self._survey = survey

    def explain(self, groups: Sequence[profiles.Group]) -> Explanation:
        if not self._survey.hosts and large_fleet.is_large(self._survey.cyborg):
            # An example host may be unknown to Placement.
            with suppress(PlacementDiffers, NoCandidate):
                if found := self._from_counts(groups):
                    return found
        return self._from_lists(groups)

    def _from_lists(self, groups: Sequence[profiles.Group]) -> Explanation:
        reports = Reporter(self._survey).reports(groups)
        if found := _unserved_groups(groups, reports):
            return found
        ranked, is_novas = _ranked(self._survey, groups, reports)
        if ranked.choices:
            # Cyborg counts by its own records, which have neither Placement's allocations nor its traits.
            can_count = not any(one.has_outside_traits for one in reports)
            where = {"host": self._survey.hosts[0]} if self._survey.hosts else {}
            fit = large_fleet.fit(self._survey.cyborg, groups, **where) if can_count else None
            sentences = (
                self._where(ranked, is_novas),
                *_how_many(fit, reports),
                *self._unlabelled_images(groups),
            )
            return Explanation(True, " ".join(sentences), reports)
        hosts = Hosts(groups, {one.index: one.free for one in reports}, self._survey.has_room)
        answer = "Each group fits somewhere, but no one host has a free provider for every group."
        if hosts.root_uuids:
            details = "; or ".join(dict.fromkeys(one["detail"] for one in ranked.refusals))
            answer = (
                f"Each group alone fits on {len(hosts.root_uuids)} of the hosts, but no one host has room "
                f"for all groups together: {details}."
            )
        remarks = dict.fromkeys(remark for one in reports for remark in one.remarks)
        return Explanation(False, " ".join((answer, *remarks)), reports)

    def _from_counts(self, groups: Sequence[profiles.Group]) -> Explanation | None:
        """None unless Placement bears them out."""
        cyborg, reports = self._survey.cyborg, CountingReporter(self._survey).reports(groups)
        if found := _unserved_groups(groups, reports):
            return found
        if (fit := large_fleet.fit(cyborg, groups)) is None:
            return None
        if not fit["count"]:
            # An operator may have given those providers the trait in Placement itself.
            if fit["is_cut_short"] or any(one.by_cause.counts[Reason.WRONG_TRAITS] for one in reports):
                return None
            return Explanation(False, f"Each group fits somewhere, but {fit['obstacle']['detail']}.", reports)
        examples = Survey(cyborg, self._survey.placement, fit["example_hosts"][:_HOSTS_COMPARED])
        ranked, is_novas = _ranked(examples, groups, Reporter(examples).reports(groups))
        # If the fleet has hosts of Nova's, a server may fit on another than these.
        if not ranked.choices or (not is_novas and self._survey.roots(required=_NOVAS_HOST)):
            return None
        answer = (self._where(ranked, is_novas), *_how_many(fit, reports), *self._unlabelled_images(groups))
        return Explanation(True, " ".join((*answer, _COUNTED)), reports)

    def _where(self, ranked: ranking.Ranked, is_novas: bool) -> str:
        host = Allocations(self._survey.placement).name_of(ranked.choices[0].root_uuid)
        if is_novas:
            return f"It fits now, for example on {host}."
        return (
            f"A claim fits now, for example on {host}. A server does not: no such host has an "
            "enabled nova-compute that reports COMPUTE_ACCELERATORS."
        )

    def _unlabelled_images(self, groups: Sequence[profiles.Group]) -> Iterator[str]:
        named = {fit_name(image[1]) for image in map(profiles.image, groups) if image}
        for one in self._survey.cyborg.items("bitstreams", _PAGE) if named else ():
            if not one["fits"] and named & {fit_name(one["uuid"]), fit_name(one["function_id"] or "")}:
                yield (
                    f"But the image {one['uuid']} has neither a region_uuid nor a board, so only the host "
                    "can tell whether it is for that card."
                )


def _unserved_groups(groups: Sequence[profiles.Group], reports: Sequence[GroupReport]) -> Explanation | None:
    distinct = [one for one in reports if groups.index(groups[one.index]) == one.index]
    causes = [f"Nothing can serve group {one.index}. {one.cause}" for one in distinct if one.cause]
    return Explanation(False, " ".join(causes), reports) if causes else None


def _ranked(
    survey: Survey, groups: Sequence[profiles.Group], reports: Sequence[GroupReport]
) -> tuple[ranking.Ranked, bool]:
    """And whether the choices are on Nova's hosts. Those come first, since a claim fits there too."""
    novas, refusals = survey.roots(required=_NOVAS_HOST), []
    for of_nova in (True, False):
        offered = {
            one.index: {uuid: root for uuid, root in one.free.items() if (root in novas) == of_nova}
            for one in reports
        }
        if (found := ranking.rank(survey.cyborg, groups, offered)).choices:
            return found, of_nova
        refusals += found.refusals
    return ranking.Ranked([], refusals), False


def _how_many(fit: Any, reports: Sequence[GroupReport]) -> Iterator[str]:
    if fit and fit["count"]:
        is_held_back = any(one.by_cause.counts[HELD_BACK] for one in reports)
        bounds = {(True, False): "up to ", (False, True): "at least ", (True, True): "about "}
        bound = bounds.get((is_held_back, fit["is_cut_short"]), "")
        hosts = f"{fit['hosts']} hosts" if fit["hosts"] > 1 else "1 host"
        yield f"There is room for {bound}{fit['count']}, on {hosts}."
