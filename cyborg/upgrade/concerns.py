"""The two kinds of changed default, and how each says what it concerns. No I/O."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from oslo_config import cfg

from cyborg.objects.errors import quoted
from cyborg.upgrade.fleet import Card, Fleet

_CardTest = Callable[[Card], object]
_FULL_LIST = "'cyborg-dbsync upgrade --dry-run --all-cards' names all."


class Concern(NamedTuple):
    name: str
    # The hosts and cards, or whatever else is concerned.
    subject: str
    step: str


def _no_card(card: Card) -> bool:
    return False


@dataclass(frozen=True, slots=True, kw_only=True)
class CardDefault:
    """A changed default that agents apply.

    Until a host's agent is upgraded to `release`, the records must foretell which of its cards are concerned.
    Afterwards, the agent's own reasons for withholding a card say so.
    """

    name: str
    release: int = 20
    # Whether the records show that a card is concerned.
    surely: _CardTest = _no_card
    # Whether it may be, where the records cannot tell. The step then names the command that can.
    maybe: _CardTest = _no_card
    # Words of the reason that an agent of that release gives while the step is not done.
    sign: str | None = None
    # Which cards those words count for, if other defaults give them too.
    sign_on: _CardTest | None = None
    # It is about the cards' hosts, so only those are named.
    is_of_hosts: bool = False
    step: str

    def concern(self, fleet: Fleet, conf: cfg.ConfigOpts, most: int | None) -> Concern | None:
        upgraded = [card for card in fleet.cards if card.release >= self.release]
        waiting = [card for card in fleet.cards if card.release < self.release]
        groups = {
            "Off offer now": [card for card in upgraded if self._keeps_off_offer(card)],
            "Concerned": [card for card in waiting if self.surely(card)],
            "May be concerned": [card for card in waiting if not self.surely(card) and self.maybe(card)],
        }
        if not (found := {title: cards for title, cards in groups.items() if cards}):
            return None
        shown, full = (
            " ".join(f"{title}: {self._in_words(cards, limit)}." for title, cards in found.items())
            for limit in (most, None)
        )
        return Concern(self.name, shown if shown == full else f"{shown} {_FULL_LIST}", self.step)

    def _keeps_off_offer(self, card: Card) -> bool:
        """A disabled device does not count, since that is how an operator accepts the loss."""
        if self.sign is None or self.sign not in card.reasons or card.is_disabled:
            return False
        return self.sign_on is None or bool(self.sign_on(card))

    def _in_words(self, cards: Sequence[Card], most: int | None) -> str:
        by_host = defaultdict(list)
        for card in cards:
            by_host[card.host].append(card)
        if self.is_of_hosts:
            return listed(sorted(by_host), most)
        hosts = sorted(by_host)[:most]
        parts = [f"{_name(host)} ({', '.join(_cards_in_words(by_host[host], most))})" for host in hosts]
        if more_hosts := len(by_host) - len(hosts):
            more_cards = len(cards) - sum(len(by_host[host]) for host in hosts)
            parts.append(f"and {more_cards} more on {more_hosts} more host{'s' * (more_hosts > 1)}")
        return "; ".join(parts)


@dataclass(frozen=True, slots=True, kw_only=True)
class CloudDefault:
    """A changed default that is not an agent's. It is reported until every conductor has `release`."""

    name: str
    release: int = 20
    # A sentence that says what is concerned, or None if nothing is. The number limits what it lists.
    subject: Callable[[Fleet, cfg.ConfigOpts, int | None], str | None]
    step: str

    def concern(self, fleet: Fleet, conf: cfg.ConfigOpts, most: int | None) -> Concern | None:
        is_ahead = fleet.release is not None and fleet.release < self.release
        subject = self.subject(fleet, conf, most) if is_ahead else None
        return Concern(self.name, subject, self.step) if subject else None


def listed(names: Sequence[str], most: int | None) -> str:
    shown = [_name(one) for one in names[:most]]
    more = len(names) - len(shown)
    return ", ".join([*shown, *([f"and {more} more"] if more else [])])


def _cards_in_words(cards: Sequence[Card], most: int | None) -> Iterator[str]:
    # A server's eight cards are all named.
    shown = cards[: most and max(most, 8)]
    for card in shown:
        yield f"{_name(card.address)}{' held' * card.is_held}"
    if more := len(cards) - len(shown):
        yield f"and {more} more"


def _name(text: str) -> str:
    """Old rows may hold any text."""
    return text if text.isprintable() and " " not in text else quoted(text)
