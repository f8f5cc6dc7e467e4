"""The fleet's totals, and how many more consumers of a profile fit."""

import random
import threading
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

import sqlalchemy as sa
from cachetools import LRUCache
from sqlalchemy.orm import Session

from cyborg.db import host_summaries, supply
from cyborg.db.host_summaries import LikeHosts
from cyborg.db.models import Host
from cyborg.objects.ids import HostId
from cyborg.objects.rules import capacity, fitting
from cyborg.objects.rules.availability import Reason, Refusal
from cyborg.objects.rules.capacity import NO_SUCH_CLASS, Amount, Aspect, Listing, Offer
from cyborg.objects.rules.fitting import Outcome, Question, Trial

# One call reads no more hosts, and places no more groups one by one. The next goes on where it stopped.
_MOST_HOSTS_READ = 1000
_MOST_PLANS = 5000
_MOST_ON_A_HOST = 1000
_OUTCOMES_KEPT = 100_000
_ATTEMPTS = 3
_EXAMPLES = 8
_SILENT = Refusal(Reason.SILENT, "its agent is down")
_FULL = Refusal(Reason.FULL, "others hold too much of it")


class Obstacle(NamedTuple):
    # None if each group fits somewhere.
    group: int | None
    reason: str
    detail: str


class Fit(NamedTuple):
    consumers: int
    hosts: int
    is_cut_short: bool
    obstacle: Obstacle | None
    # One of each kind of host on which a consumer fits.
    examples: Sequence[HostId] = ()


@dataclass
class OfferedClass:
    # Those that any of its providers has.
    traits: set[str] = field(default_factory=set)
    # Of slices.
    sizes: set[int] = field(default_factory=set)
    providers: int = 0


def totals(session: Session, now: datetime, host: str | None) -> Mapping[tuple[str, str, bool], Counter[str]]:
    """By class, model and whether Nova owns them: the amount in each state."""
    found = defaultdict[tuple[str, str, bool], Counter[str]](Counter)
    for alike in host_summaries.census(session, Aspect.AMOUNTS, now, host)[0]:
        for one in map(Amount._make, alike.entries):
            state = one.state_if_silent() if alike.cannot_serve(one.needs_agent) else one.state
            found[one.resource_class, one.model, one.owned_by_nova][state] += one.amount * alike.hosts
    return found


def classes(session: Session, now: datetime) -> Mapping[str, OfferedClass]:
    found = defaultdict[str, OfferedClass](OfferedClass)
    for alike in host_summaries.census(session, Aspect.OFFERS, now, None)[0]:
        for offer in map(Offer._make, alike.entries):
            own = found[offer.resource_class]
            own.traits.update(offer.traits)
            own.sizes.update(offer.sizes)
            own.providers += (len(offer.open_kinds) + len(offer.closed_kinds)) * alike.hosts
    return found


def example_hostnames(session: Session, fit: Fit) -> Sequence[str]:
    """A random choice, so that clients which race do not all want the same hosts."""
    chosen = random.sample(fit.examples, min(len(fit.examples), _EXAMPLES))
    return session.scalars(sa.select(Host.hostname).where(Host.id.in_(chosen)).distinct()).all()


class Outcomes:
    """Those of earlier calls. A trial names all that decides its outcome, so none ever goes stale."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._kept = LRUCache[Trial, Outcome](_OUTCOMES_KEPT)

    def get(self, trial: Trial) -> Outcome | None:
        with self._lock:
            return self._kept.get(trial)

    def keep(self, trial: Trial, outcome: Outcome) -> None:
        with self._lock:
            self._kept[trial] = outcome


class _ExampleChanged(Exception):
    """A host is no longer like those that it stood for."""


class Fits:
    """For one call, whose profiles share what it reads."""

    def __init__(self, session: Session, outcomes: Outcomes, now: datetime, host: str | None) -> None:
        self._session = session
        self._outcomes = outcomes
        self._now = now
        self._host = host
        self._reads_left, self._plans_left = _MOST_HOSTS_READ, _MOST_PLANS
        self._censuses: dict[Aspect, list[tuple[LikeHosts, list[Offer]]]] = {}
        self._parts: dict[HostId, list[supply.Part]] = {}
        self._listings: dict[tuple[HostId, Aspect], defaultdict[str, list[Listing]]] = {}

    def of(self, question: Question) -> Fit:
        for _ in range(_ATTEMPTS):
            try:
                return self._count(question, minds_changes=True)
            except _ExampleChanged:
                self._censuses, self._parts, self._listings = {}, {}, {}
        return self._count(question, minds_changes=False)

    def _count(self, question: Question, *, minds_changes: bool) -> Fit:
        aspect = Aspect.PLACED_OFFERS if question.has_affinity else Aspect.OFFERS
        if not question.has_affinity and any(
            question.ties_classes(offers) for _, offers in self._wanted(question, aspect)
        ):
            aspect = Aspect.PLACED_OFFERS
        limits = [(alike, list(question.limits(offers))) for alike, offers in self._wanted(question, aspect)]
        examples: dict[Trial, HostId] = {}
        for alike, own in limits:
            for trial in (trial for limit in own for trial in limit.trials):
                examples.setdefault(trial, alike.example)
        found, is_cut_short = self._run(question, aspect, examples, minds_changes=minds_changes)
        able = [(alike, each) for alike, own in limits if (each := fitting.consumers(own, found.get))]
        if able or is_cut_short:
            count, hosts = sum(each * alike.hosts for alike, each in able), sum(one.hosts for one, _ in able)
            return Fit(count, hosts, is_cut_short, None, [alike.example for alike, _ in able])
        return Fit(0, 0, False, self._why_no_group(question) or _why_not_together(question, found))

    def _census(self, aspect: Aspect) -> list[tuple[LikeHosts, list[Offer]]]:
        """The commonest hosts first, so that a count which is cut short misses least."""
        if aspect not in self._censuses:
            found, parts = host_summaries.census(self._session, aspect, self._now, self._host)
            self._parts = {**parts, **self._parts}
            found.sort(key=lambda one: -one.hosts)
            self._censuses[aspect] = [(one, list(map(Offer._make, one.entries))) for one in found]
        return self._censuses[aspect]

    def _wanted(self, question: Question, aspect: Aspect) -> Iterator[tuple[LikeHosts, list[Offer]]]:
        for alike, offers in self._census(aspect):
            own = [one for one in offers if question.wants(one) and not alike.cannot_serve(one.needs_agent)]
            if own:
                yield alike, own

    def _run(
        self, question: Question, aspect: Aspect, examples: Mapping[Trial, HostId], *, minds_changes: bool
    ) -> tuple[dict[Trial, Outcome], bool]:
        """Each trial that is new, on a host that has its kinds. Also return whether any is unfinished."""
        found = {trial: outcome for trial in examples if (outcome := self._outcomes.get(trial))}
        new = {trial: host_id for trial, host_id in examples.items() if trial not in found}
        unread = [one for one in dict.fromkeys(new.values()) if one not in self._parts][: self._reads_left]
        self._reads_left -= len(unread)
        read = host_summaries.parts_by_host(self._session, unread, self._now)
        self._parts |= {one: read[one] for one in unread}
        is_cut_short = False
        for trial, host_id in new.items():
            listings = self._of_kinds(host_id, aspect, trial.kinds) if host_id in self._parts else None
            if listings is None and host_id in self._parts and minds_changes:
                raise _ExampleChanged
            is_planned = question.is_planned(trial)
            most = min(self._plans_left // len(trial.needs), _MOST_ON_A_HOST)
            if listings is None or (is_planned and not most):
                is_cut_short = True
                continue
            outcome = found[trial] = question.run(trial, listings, most)
            if is_planned:
                self._plans_left -= min(outcome.consumers + 1, most) * len(trial.needs)
            if is_planned and outcome.consumers == most:
                is_cut_short = True
            else:
                self._outcomes.keep(trial, outcome)
        return found, is_cut_short

    def _of_kinds(self, host_id: HostId, aspect: Aspect, kinds: Sequence[str]) -> list[Listing] | None:
        if (host_id, aspect) not in self._listings:
            by_kind = self._listings[host_id, aspect] = defaultdict[str, list[Listing]](list)
            for one in host_summaries.listings(self._parts[host_id]):
                by_kind[capacity.kind_of(one, placed=aspect is Aspect.PLACED_OFFERS)].append(one)
        by_kind = self._listings[host_id, aspect]
        found = [one for kind, number in Counter(kinds).items() for one in by_kind[kind][:number]]
        return found if len(found) == len(kinds) else None

    def _why_no_group(self, question: Question) -> Obstacle | None:
        """For the first group that no provider can serve even alone."""
        for need in sorted(question.distinct.values(), key=lambda one: one.position):
            alone = Question([need._replace(group=need.group._replace(affinity=None))])
            (fingerprint,), name = alone.distinct, need.group.resource_class
            refusals, trials, examples = Counter[Refusal](), Counter[Trial](), dict[Trial, HostId]()
            for alike, offers in self._census(Aspect.OFFERS):
                for offer in (one for one in offers if one.resource_class == name):
                    kinds = [*offer.open_kinds, *offer.closed_kinds]
                    if not alone.wants(offer) or alike.cannot_serve(offer.needs_agent):
                        refusals[need.why_wrong_traits(offer.traits) or _SILENT] += len(kinds) * alike.hosts
                        continue
                    for trial in (Trial((fingerprint,), (kind,)) for kind in kinds):
                        trials[trial] += alike.hosts
                        examples.setdefault(trial, alike.example)
            if not (refusals or trials):
                return Obstacle(need.position, NO_SUCH_CLASS, f"no device has the class {name}")
            found, _ = self._run(alone, Aspect.OFFERS, examples, minds_changes=False)
            if not any(one.consumers for one in found.values()):
                for trial, outcome in found.items():
                    refusals[outcome.refusal or _FULL] += trials[trial]
                return Obstacle(need.position, *_most_telling(refusals or Counter([_FULL])))
        return None


def _most_telling(refusals: Counter[Refusal]) -> Refusal:
    reasons = Counter[Reason]()
    for refusal, providers in refusals.items():
        reasons[refusal.reason] += providers
    reason = min(reasons, key=lambda one: (capacity.most_telling_first(one, reasons[one]), one))
    return max((one for one in refusals if one.reason is reason), key=lambda one: (refusals[one], one.detail))


def _why_not_together(question: Question, found: Mapping[Trial, Outcome]) -> Obstacle:
    planned = (outcome.refusal for trial, outcome in found.items() if question.is_planned(trial))
    refusals = Counter(one for one in planned if one and one.reason is not Reason.FULL)
    reason, detail = _most_telling(refusals) if refusals else (Reason.FULL, "")
    return Obstacle(None, reason, f"no one host has room for all groups together{detail and ': '}{detail}")
