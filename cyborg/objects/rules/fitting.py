"""How many more consumers of a profile fit on like hosts. No I/O.

A host's answer is made of trials, each of some groups on some kinds of providers. A trial has the same
outcome on any host, and is as small as it can be, so a fleet needs few of them.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from random import Random
from typing import NamedTuple

from cyborg.objects import profiles
from cyborg.objects.rules import ranking
from cyborg.objects.rules.availability import Refusal, why_wrong_traits
from cyborg.objects.rules.capacity import Listing, Offer, digest
from cyborg.objects.rules.pools import PoolSupply
from cyborg.objects.rules.ranking import Group, Provider


class Need(NamedTuple):
    """One group of a profile."""

    position: int
    group: Group
    written: profiles.Group

    def why_wrong_traits(self, traits: Iterable[str]) -> Refusal | None:
        return why_wrong_traits(self.written, set(traits))

    def fingerprint(self) -> str:
        wanted = self.group.wanted
        images = [(one.uuid, one.fits, one.public) for one in wanted.images]
        traits = [sorted(profiles.traits(self.written, demand)) for demand in ("required", "forbidden")]
        return digest((self.group._replace(wanted=wanted._replace(images=())), images, traits))


class Trial(NamedTuple):
    # The fingerprints of its needs.
    needs: tuple[str, ...]
    kinds: tuple[str, ...]


class Outcome(NamedTuple):
    consumers: int
    # Why none fits.
    refusal: Refusal | None


class Limit(NamedTuple):
    """A host takes no more consumers than the sum of these trials, divided by `each`."""

    trials: Sequence[Trial]
    each: int = 1


class Question:
    """A profile."""

    def __init__(self, needs: Sequence[Need]) -> None:
        self._all = tuple(one.fingerprint() for one in needs)
        # The first of each that is repeated.
        self.distinct = dict(reversed(list(zip(self._all, needs, strict=True))))
        self._by_class = defaultdict[str, tuple[str, ...]](tuple)
        for fingerprint, need in zip(self._all, needs, strict=True):
            self._by_class[need.group.resource_class] += (fingerprint,)
        self.has_affinity = any(one.group.affinity for one in needs)
        self._is_wanted: dict[tuple[str, ...], bool] = {}

    def wants(self, offer: Offer) -> bool:
        if (key := (offer.resource_class, *offer.traits)) not in self._is_wanted:
            needs = (self.distinct[one] for one in self._by_class.get(offer.resource_class, ()))
            self._is_wanted[key] = any(not one.why_wrong_traits(offer.traits) for one in needs)
        return self._is_wanted[key]

    def ties_classes(self, offers: Iterable[Offer]) -> bool:
        """Whether the choice for one class can decide that for another."""
        if self.has_affinity or len(self._by_class) == 1:
            return self.has_affinity
        return len({one.resource_class for one in offers if one.is_linked or one.has_rivals}) > 1

    def limits(self, offers: Sequence[Offer]) -> Iterator[Limit]:
        """`offers` are those that it `wants`."""
        if self.ties_classes(offers):
            is_whole = {one.resource_class for one in offers if one.open_kinds} == self._by_class.keys()
            yield _together(self._all, offers if is_whole else ())
            return
        for resource_class, needs in self._by_class.items():
            own = [one for one in offers if one.resource_class == resource_class]
            # A consumer's groups on a fabric have to make one linked set.
            if len(needs) == 1 or (len(set(needs)) == 1 and not any(one.is_linked for one in own)):
                yield Limit([Trial(needs[:1], (kind,)) for one in own for kind in one.open_kinds], len(needs))
            else:
                yield _together(needs, own)

    def run(self, trial: Trial, listings: Sequence[Listing], most: int) -> Outcome:
        """`listings` are of the trial's kinds. A trial that `is_planned` stops at `most` consumers."""
        needs = [self.distinct[one] for one in trial.needs]
        if not self.is_planned(trial):
            return _alone(listings[0].provider, needs[0].group)
        candidates = {
            index: [
                one.provider.uuid
                for one in listings
                if one.resource_class == need.group.resource_class and not need.why_wrong_traits(one.traits)
            ]
            for index, need in enumerate(needs)
        }
        host = {one.provider.uuid: one.provider for one in listings}
        groups = {index: need.group for index, need in enumerate(needs)}
        found = ranking.rank(host, groups, candidates, count=most, luck=Random(0))
        return Outcome(bool(found.choices) + len(found.following), found.refusal)

    def is_planned(self, trial: Trial) -> bool:
        """Whether its consumers are placed one by one. Those of one group on one provider are counted."""
        return len(trial.needs) > 1 or len(trial.kinds) > 1 or self.has_affinity


def consumers(limits: Iterable[Limit], outcome_of: Callable[[Trial], Outcome | None]) -> int:
    """A trial without an outcome counts as none."""
    return min(
        sum(found.consumers for found in map(outcome_of, limit.trials) if found) // limit.each
        for limit in limits
    )


def _together(needs: tuple[str, ...], offers: Iterable[Offer]) -> Limit:
    kinds = tuple(sorted(kind for one in offers for kind in one.open_kinds))
    return Limit([Trial(needs, kinds)] if kinds else [])


def _alone(provider: Provider, group: Group) -> Outcome:
    wanted = group.wanted
    if refusal := provider.why_unavailable(wanted):
        return Outcome(0, refusal)
    if provider.is_sized:
        supply = provider.members[0].supply
        is_sliced = supply.sizes is not None
        fit = (
            supply.how_many_fit(wanted.amount, wanted.compute) if is_sliced else supply.free // wanted.amount
        )
        return Outcome(fit, None)
    pool = PoolSupply(provider.members, is_silent=False).able_to_give(wanted)
    return Outcome(pool.how_many_fit(pool.units_for(wanted)), None)
