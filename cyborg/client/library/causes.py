"""Why each provider of a class can or cannot serve one group of a profile. No I/O."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from cyborg.common.text import near_miss
from cyborg.objects import profiles
from cyborg.objects.availability import Reason

# A provider counts under the first of these that applies to it.
CAUSES = (
    "wrong_traits",
    "wrong_amount",
    "disabled",
    "silent",
    "unhealthy",
    "cleaning",
    "full",
    "held_back",
    "free",
)
_PHRASES = {
    "disabled": "disabled",
    "silent": "on a host whose agent is silent",
    "unhealthy": "unhealthy",
    "cleaning": "being cleaned",
    "full": "full",
    "held_back": "held back in Placement",
    "free": "free",
}


class Provider(NamedTuple):
    """One of Cyborg's, with its entry of GET /capacity and the traits that Placement has for it."""

    uuid: str
    name: str
    stock: Mapping[str, Any]
    traits: frozenset[str]


class Verdict(NamedTuple):
    cause: str
    phrase: str


@dataclass
class Sifted:
    counts: Counter[str] = field(default_factory=Counter)
    # By what is said of them, in the order of CAUSES.
    providers: dict[Verdict, list[Provider]] = field(default_factory=dict)

    def under(self, cause: str) -> list[Provider]:
        return [one for verdict, some in self.providers.items() if verdict.cause == cause for one in some]


def sift(group: profiles.Group, providers: Iterable[Provider], offered: Collection[str]) -> Sifted:
    """`group` has one class. `offered` has the UUIDs of those that Placement gives for it."""
    (amount,) = profiles.resources(group).values()
    required, forbidden = profiles.traits(group, "required"), profiles.traits(group, "forbidden")
    sifted = Sifted()
    for one in providers:
        if lacking := required - one.traits:
            verdict = Verdict("wrong_traits", f"without the required trait {' and '.join(sorted(lacking))}")
        elif unwanted := forbidden & one.traits:
            verdict = Verdict("wrong_traits", f"with the forbidden trait {' and '.join(sorted(unwanted))}")
        elif never := _why_never(one.stock, amount):
            verdict = Verdict("wrong_amount", f"unable to give {amount}, {never}")
        else:
            cause = _cause(one.stock, amount, is_offered=one.uuid in offered)
            verdict = Verdict(cause, _PHRASES[cause])
        sifted.counts[verdict.cause] += 1
        sifted.providers.setdefault(verdict, []).append(one)
    sifted.providers = dict(sorted(sifted.providers.items(), key=lambda item: CAUSES.index(item[0].cause)))
    return sifted


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence, or nothing. The prefix that they all have would make any two look alike."""
    stems = {one.removeprefix("CUSTOM_"): one for one in sorted(known) if one != name}
    close = near_miss(name.removeprefix("CUSTOM_"), stems, likeness=0.7)
    return f" Did you mean {stems[close]}?" if close else ""


def _why_never(stock: Mapping[str, Any], amount: int) -> str | None:
    """Without a usable handle it is unhealthy, and nothing is known of its sizes."""
    if sizes := stock["sizes"]:
        return None if amount in sizes else f"having only the sizes {', '.join(map(str, sizes))}"
    if 0 < stock["total"] < amount:
        return f"having only {stock['total']} in all"
    if stock["step"] and amount % stock["step"]:
        return f"making only multiples of {stock['step']}"
    return None


def _cause(stock: Mapping[str, Any], amount: int, *, is_offered: bool) -> str:
    if stock["obstacle"]:
        return "full" if stock["obstacle"] == Reason.PRIVATE_IMAGE else str(stock["obstacle"])
    if is_offered:
        return "free"
    # A GPU's free memory may be too scattered for a slice.
    if stock["free"] >= amount and not stock["sizes"]:
        return "held_back"
    if stock["cleaning"] and stock["free"] + stock["cleaning"] >= amount:
        return "cleaning"
    if stock["quarantined"] and stock["free"] + stock["cleaning"] + stock["quarantined"] >= amount:
        return "unhealthy"
    return "full" if stock["held"] or stock["free"] < amount else "held_back"
