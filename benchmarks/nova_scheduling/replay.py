"""What the ranking predicts, from the empty fleet and the steps alone. No I/O."""

from collections.abc import Mapping
from dataclasses import replace
from random import Random
from typing import Any, cast

from benchmarks.nova_scheduling.cloud import FLAVORS
from cyborg.objects.rules import ranking
from cyborg.objects.rules.availability import Wanted
from cyborg.objects.rules.ranking import Group, Provider
from cyborg.objects.rules.supply import HandleStatus
from cyborg.objects.states import HandleState

Hosts = Mapping[str, Mapping[str, Provider]]


def costs(hosts: Hosts, flavor: str) -> dict[str, float]:
    """Of each provider that can serve it."""
    group, found = _group(flavor), {}
    for host in hosts.values():
        offered = [uuid for uuid, one in host.items() if _class_of(one) == group.resource_class]
        for choice in ranking.rank(host, {0: group}, {0: offered}, luck=Random(0)).choices:
            found[choice.providers[0]] = choice.cost
    return found


class Replay:
    def __init__(self, empty: Hosts) -> None:
        self._empty = empty
        # By server: its provider, and its slice or the keys of its cards.
        self._held: dict[str, tuple[str, HandleStatus | frozenset[int]]] = {}

    def hosts(self) -> Hosts:
        return {
            name: {uuid: self._now(one, host) for uuid, one in host.items()}
            for name, host in self._empty.items()
        }

    def boot(self, server: str, flavor: str, uuid: str) -> None:
        host, group = next(one for one in self.hosts().values() if uuid in one), _group(flavor)
        members = host[uuid].members
        if host[uuid].is_sized and (place := members[0].supply.place_for(group.wanted.amount)):
            self._held[server] = uuid, HandleStatus(HandleState.HELD, False, False, place.size, place.cells)
            return
        after = ranking.after_pending(host, [(uuid, group)])[uuid].members
        taken = (one.key for one, later in zip(members, after, strict=True) if later.supply is not one.supply)
        self._held[server] = uuid, frozenset(taken)

    def delete(self, server: str) -> None:
        del self._held[server]

    def _now(self, provider: Provider, host: Mapping[str, Provider]) -> Provider:
        members = []
        rivals = {uuid for uuid, one in host.items() if one.rivalry and one.rivalry == provider.rivalry}
        for member in provider.members:
            supply, holder = member.supply, None
            for server, (uuid, held) in self._held.items():
                if uuid != provider.uuid:
                    supply = supply.shut_out() if uuid in rivals else supply
                elif isinstance(held, HandleStatus):
                    supply = supply.after_taking(held)
                elif member.key in held:
                    supply, holder = supply.after_taking_units(1), server
            members.append(replace(member, supply=supply, holder=holder))
        return replace(provider, members=tuple(members))


def _group(flavor: str) -> Group:
    resource_class, amount = FLAVORS[flavor]
    return Group(resource_class, Wanted(amount))


def _class_of(provider: Provider) -> str:
    """A member's device is its deployable's row too."""
    return str(cast(Any, provider.members[0].device).resource_class)
