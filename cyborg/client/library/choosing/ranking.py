"""Asking Cyborg which of the providers that Placement offers are the best for a profile."""

import random
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from cyborg.client.library.rest import Rest
from cyborg.objects import profiles
from cyborg.objects.rules.matching import MOST_CANDIDATES, Choice

# Providers in one call.
_SAMPLE = 256
# For each group that asks for resources: the root of each provider that is offered for it.
Offered = Mapping[int, Mapping[str, str]]


class Ranked(NamedTuple):
    # The best first.
    choices: list[Choice]
    # Of the hosts that have none, as the API gives them.
    refusals: list[Any]


def offered_in(choices: Iterable[Choice]) -> Offered:
    offered = defaultdict[int, dict[str, str]](dict)
    for choice in choices:
        for index, uuid in choice.providers.items():
            offered[index][uuid] = choice.root_uuid
    return offered


def rank(cyborg: Rest, groups: Sequence[profiles.Group], offered: Offered, near: str | None = None) -> Ranked:
    """Of a large fleet it takes random hosts, and more of them only while none can serve.

    `near` is a consumer whose devices the choices should be near.
    """
    by_host = defaultdict[str, defaultdict[str, list[int]]](lambda: defaultdict(list))
    for index, roots in offered.items():
        for uuid, root in roots.items():
            by_host[root][uuid].append(index)
    able = [
        one for one in by_host.values() if {index for own in one.values() for index in own} == offered.keys()
    ]
    random.shuffle(able)
    refusals, asked = [], list(map(_as_asked, groups))
    while able:
        candidates = able.pop()
        while able and len(candidates) + len(able[-1]) <= _SAMPLE:
            candidates |= able.pop()
        body = {"groups": asked, "candidates": dict(list(candidates.items())[:MOST_CANDIDATES])}
        beside = {"consumer_uuid": near} if near else {}
        hosts = cyborg.at("2.8").call("POST", "/rankings", {**body, **beside})["hosts"]
        refusals += [host["refusal"] for host in hosts if host["refusal"]]
        if found := [(choice, host["root_provider_uuid"]) for host in hosts for choice in host["choices"]]:
            found.sort(key=lambda one: one[0]["cost"])
            return Ranked([Choice(root, _by_index(choice["providers"])) for choice, root in found], refusals)
    return Ranked([], refusals)


def _as_asked(group: profiles.Group) -> dict[str, str]:
    """Only what a ranking reads. A profile that was taken over may have more, which the API would refuse."""
    asked = {f"resources:{name}": str(amount) for name, amount in profiles.resources(group).items()}
    asked |= {key: group[key] for key in (profiles.AFFINITY_KEY, profiles.COMPUTE_KEY) if key in group}
    asked |= dict([image]) if (image := profiles.image(group)) else {}
    # This also keeps a group without resources from being empty.
    demand = "required" if profiles.asks_for_pairs(group) else "forbidden"
    return {**asked, f"trait:{profiles.TWO_FUNCTION_TRAIT}": demand}


def _by_index(providers: Mapping[str, str]) -> dict[int, str]:
    return {int(index): uuid for index, uuid in providers.items()}
