"""What a host has, summed up in forms that are equal for like hosts. No I/O."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from enum import StrEnum, auto
from typing import Final, NamedTuple

from cyborg.objects.rules.availability import Reason, Refusal, why_withdrawn
from cyborg.objects.rules.pools import Member, PoolSupply
from cyborg.objects.rules.ranking import Provider
from cyborg.objects.rules.supply import Supply

HELD: Final = "held"
FREE: Final = "free"
# Why a profile does not fit, beside the reasons of providers.
NO_SUCH_CLASS: Final = "no_such_class"
UNUSABLE: Final = "unusable"
# The last of these came nearest to serving.
_MISFITS: Final = (Reason.WRONG_TRAITS, Reason.WRONG_IMAGE, Reason.WRONG_AMOUNT, Reason.SECOND_FUNCTION)


class Aspect(StrEnum):
    """Each says no more than one question needs, so that as many hosts as can be are alike."""

    AMOUNTS = auto()
    OFFERS = auto()
    # It also tells where on its host each card is.
    PLACED_OFFERS = auto()


class Amount(NamedTuple):
    resource_class: str
    model: str
    owned_by_nova: bool
    # HELD, FREE or a reason, while the agent is up.
    state: str
    needs_agent: bool
    amount: int

    def state_if_silent(self) -> str:
        return self.state if self.state in (HELD, Reason.DISABLED) else Reason.SILENT


class Listing(NamedTuple):
    """A provider, as it is while its agent is up."""

    provider: Provider
    resource_class: str
    traits: tuple[str, ...]
    needs_agent: bool


class Offer(NamedTuple):
    """A host's providers of one class that have the same traits. Two of one kind can give the same."""

    resource_class: str
    traits: Sequence[str]
    needs_agent: bool
    is_linked: bool
    has_rivals: bool
    # Of slices.
    sizes: Sequence[int]
    # The kind of each that has something on offer, and of each of the others.
    open_kinds: Sequence[str]
    closed_kinds: Sequence[str]


def digest(value: object) -> str:
    return hashlib.blake2b(repr(value).encode(), digest_size=8).hexdigest()


def most_telling_first(word: str, providers: int) -> tuple[int, int]:
    """A key for causes. First come those of the providers that could serve, and of these the commonest."""
    return (len(_MISFITS) - _MISFITS.index(Reason(word)) if word in _MISFITS else 0), -providers


def amounts_by_state(supply: Supply, withdrawal: Refusal | None) -> Counter[str]:
    """They add up to its total. What others shut out without holding it, as a whole card does, is `full`."""
    amounts, left = Counter({HELD: supply.held}), max(supply.total - supply.held, 0)
    for state, amount in (
        *([(withdrawal.reason, left)] if withdrawal else []),
        (FREE, supply.free),
        (Reason.CLEANING, supply.cleaning),
        (Reason.QUARANTINED, supply.quarantined),
        (Reason.FULL, left),
    ):
        amounts[str(state)] += (part := min(amount, left))
        left -= part
    return +amounts


def offers(listings: Iterable[Listing], *, placed: bool) -> list[Offer]:
    kinds = defaultdict[
        tuple[str, tuple[str, ...], bool, bool, bool, tuple[int, ...]], tuple[list[str], list[str]]
    ](lambda: ([], []))
    for one in listings:
        pool, has_rivals = _as_pool(one.provider), one.provider.rivalry is not None
        sizes = tuple(sorted({size for card in one.provider.members for size in card.supply.sizes or ()}))
        open_kinds, closed = kinds[
            one.resource_class, one.traits, one.needs_agent, pool.is_linked, has_rivals, sizes
        ]
        (open_kinds if pool.free else closed).append(kind_of(one, placed=placed))
    return [Offer(*alike, sorted(some), sorted(others)) for alike, (some, others) in sorted(kinds.items())]


def kind_of(listing: Listing, *, placed: bool) -> str:
    provider = listing.provider
    cards = sorted(repr(list(_facts(one, provider, placed=placed))) for one in provider.members)
    return digest((listing.resource_class, listing.traits, provider.is_pool, provider.rivalry is None, cards))


def _as_pool(provider: Provider) -> PoolSupply:
    return PoolSupply(provider.members, is_silent=False)


def _facts(member: Member, provider: Provider, *, placed: bool) -> Iterator[object]:
    """All that a ranking reads of a card, but for what decides only between choices that all fit."""
    device, image = member.device, member.device.image
    withdrawal = why_withdrawn(device, member.supply, is_silent=False, is_in_pool=provider.is_pool)
    yield from (member.supply.fingerprint(), member.waiters, withdrawal, device.is_fabric_switch)
    if image:
        yield image.fits, bool(image.default_bitstream), image.disturbs, member.loaded_uuid
    if placed:
        yield device.type, device.numa_node, device.pcie_path
    # A pool's refusal names the card that is off offer.
    if placed or device.linked_sets is not None or (provider.is_pool and (withdrawal or image)):
        yield device.last_address, device.linked_sets, device.missing
