"""Sorting the providers of a class by why they can or cannot serve one group of a profile. No I/O."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Final, NamedTuple

from cyborg.objects import profiles
from cyborg.objects.rules.availability import Reason, why_wrong_traits
from cyborg.objects.rules.capacity import most_telling_first

# Cyborg sees no reason against these providers. Placement does not offer the first kind.
HELD_BACK: Final = "held_back"
FREE: Final = "free"
CAUSES: Final = (*map(str, Reason), HELD_BACK, FREE)
_PHRASES: Mapping[str, str] = {
    Reason.DISABLED: "drained or disabled",
    Reason.SILENT: "on a host whose agent is silent",
    Reason.PRIVATE_IMAGE: "running a tenant's private image",
    Reason.CLEANING: "being cleaned",
    HELD_BACK: "held back in Placement",
}
_WITH_DETAIL: Mapping[str, str] = {
    Reason.WRONG_IMAGE: "unable to take the image",
    Reason.SECOND_FUNCTION: "unable to give two handles",
}


class ListedProvider(NamedTuple):
    """One of Cyborg's, with its entry of GET /capacity and the traits that Placement has for it."""

    uuid: str
    name: str
    stock: Mapping[str, Any]
    refusal: Mapping[str, str] | None
    traits: frozenset[str]
    # Itself, and those like it that are not listed.
    stands_for: int = 1


class Cause(NamedTuple):
    word: str
    phrase: str


@dataclass
class ProvidersByCause:
    counts: Counter[str] = field(default_factory=Counter)
    # The most telling first.
    providers: dict[Cause, list[ListedProvider]] = field(default_factory=dict)

    def under(self, word: str) -> list[ListedProvider]:
        return [one for cause, some in self.providers.items() if cause.word == word for one in some]


def how_many(providers: Iterable[ListedProvider]) -> int:
    return sum(one.stands_for for one in providers)


def sort_by_cause(
    group: profiles.Group, providers: Iterable[ListedProvider], offered: Collection[str]
) -> ProvidersByCause:
    """`group` has one class. `offered` has the UUIDs of those that Placement gives for it."""
    found = ProvidersByCause()
    for provider in providers:
        cause = _cause(group, provider, is_offered=provider.uuid in offered)
        found.counts[cause.word] += provider.stands_for
        found.providers.setdefault(cause, []).append(provider)
    found.providers = dict(sorted(found.providers.items(), key=lambda item: _rank(*item)))
    return found


def _rank(cause: Cause, providers: Collection[ListedProvider]) -> tuple[object, ...]:
    """A provider that is free but held back is what nobody expects."""
    is_expected = cause.word not in (FREE, HELD_BACK)
    return is_expected, most_telling_first(cause.word, how_many(providers)), CAUSES.index(cause.word)


def _cause(group: profiles.Group, provider: ListedProvider, *, is_offered: bool) -> Cause:
    # Only the client knows the traits that an operator has set in Placement itself.
    if wrong := why_wrong_traits(group, provider.traits):
        return Cause(str(wrong.reason), wrong.detail)
    if provider.refusal is None:
        word = FREE if is_offered else HELD_BACK
    elif (word := provider.refusal["reason"]) == Reason.WRONG_AMOUNT:
        (amount,) = profiles.resources(group).values()
        return Cause(word, f"unable to give {amount} ({provider.refusal['detail']})")
    elif word in _WITH_DETAIL:
        return Cause(word, f"{_WITH_DETAIL[word]} ({provider.refusal['detail']})")
    return Cause(word, _PHRASES.get(word, word))
