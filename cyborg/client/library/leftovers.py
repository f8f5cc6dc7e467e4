"""Finding where Placement's allocations and Cyborg's requests differ. Placement cannot list its consumers."""

import logging
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from cyborg.client.library import large_fleet, lookup
from cyborg.client.library.accelerator_requests import requests_of
from cyborg.client.library.allocations import Allocations
from cyborg.client.library.rest import ClaimError, Rest
from cyborg.objects import names, orphans
from cyborg.objects.orphans import Orphan

LOG = logging.getLogger(__name__)
_MOST_PROVIDERS = 200
# Each provider's `stock`, by its UUID.
Stocks = Mapping[str, Any]


class Mismatch(NamedTuple):
    orphans: list[Orphan]
    # The consumers that hold some of the provider, and have no allocation on it.
    unallocated: set[str]


class Leftovers:
    def __init__(self, cyborg: Rest, placement: Rest) -> None:
        self._cyborg = cyborg
        self._placement = placement

    def claims(self, requests: Sequence[Any], host: str | None, initial: Collection[str]) -> list[str]:
        """Those that may be claims with only an allocation.

        `requests` are the standalone ones of `host`, and `initial` the claims that were never bound.
        """
        try:
            if not host:
                if (unlisted := self._count_unlisted(requests)) == 0:
                    return []
                if large_fleet.is_large(self._cyborg):
                    return self._allocated(initial, unlisted)
            capacity = self._cyborg.at("2.7").call("GET", "/capacity", **({"hostname": host} if host else {}))
            stocks = {uuid: entry["stock"] for entry in capacity["capacity"] for uuid in entry["providers"]}
            suspects = self._suspects(stocks, self._used(stocks, is_one_host=bool(host)))
            found = {consumer: None for uuid in _first(suspects) for consumer in self._allocations_on(uuid)}
        except ClaimError as error:
            LOG.warning("Claims that have only an allocation are not listed: %r", str(error))
            return []
        known = {request["instance_uuid"] for request in requests}
        return [consumer for consumer in found if consumer not in known]

    def mismatches(self, hosts: Sequence[Stocks], *, is_whole_fleet: bool) -> dict[str, Mismatch]:
        """By provider. Placement is asked about all hosts at once only if that is no more than is wanted."""
        stocks = {uuid: stock for host in hosts for uuid, stock in host.items()}
        used: dict[str, int] = {}
        for some in [stocks] if is_whole_fleet else hosts:
            used |= self._used(some, is_one_host=not is_whole_fleet)
        # A provider that is full tells no usage. Nova's audit takes only the allocations that have a VGPU.
        lacking = (
            uuid
            for uuid, stock in stocks.items()
            if used.get(uuid, 0 if stock["resource_class"] == "VGPU" else stock["held"]) < stock["held"]
        )
        suspects = dict.fromkeys((*self._suspects(stocks, used), *lacking))
        return {uuid: self.mismatch(uuid, stocks[uuid]) for uuid in _first(list(suspects))}

    def mismatch(self, provider_uuid: str, stock: Mapping[str, Any]) -> Mismatch:
        allocated = {
            consumer: one["resources"].get(stock["resource_class"], 0)
            for consumer, one in self._allocations_on(provider_uuid).items()
        }
        if sum(allocated.values()) == stock["held"]:
            return Mismatch([], set())
        # Read after the allocations, so that a bind that has followed its allocation meanwhile counts.
        held, unknown = Counter[str](), dict[str, str | None]()
        for node in self._nodes(provider_uuid):
            for holder in node["holders"]:
                held[holder["instance_uuid"]] += holder["amount"]
            unknown |= {one["request_uuid"]: one["instance_uuid"] for one in node.get("unknown_holders", ())}
        # The caller does not see every project's requests.
        if held.total() < stock["held"]:
            return Mismatch([], set())
        found = [
            self._orphan(consumer, provider_uuid, amount, held[consumer], unknown)
            for consumer, amount in allocated.items()
            if amount > held[consumer]
        ]
        return Mismatch(found, held.keys() - allocated.keys())

    def _nodes(self, provider_uuid: str) -> Iterator[Any]:
        for deployable in self._cyborg.call("GET", "/deployables", rp_uuid=provider_uuid)["deployables"]:
            for device in lookup.devices(self._cyborg, host=deployable["hostname"]):
                for node in device.node["deployables"]:
                    if node["uuid"] == deployable["uuid"] or node.get("provider_uuid") == provider_uuid:
                        yield node

    def _orphan(
        self, consumer: str, provider_uuid: str, allocated: int, held: int, unknown: Mapping[str, str | None]
    ) -> Orphan:
        whole = self._placement.call("GET", f"/allocations/{consumer}")
        is_claim = whole.get("consumer_type") == orphans.CONSUMER_TYPE
        is_own = is_claim and self._cyborg.project_id() in (None, whole["project_id"])
        return Orphan(
            consumer,
            provider_uuid,
            allocated,
            held,
            unknown,
            may_be_server=not is_claim and self._may_be_server(consumer),
            is_unbound_claim=is_own and not requests_of(self._cyborg, consumer),
        )

    def _may_be_server(self, consumer: str) -> bool:
        try:
            return bool((nova := self._cyborg.nova()) and nova.call("GET", f"/servers/{consumer}"))
        except ClaimError as error:
            return error.status != 404

    def _count_unlisted(self, requests: Sequence[Any]) -> int | None:
        """How many more claims Placement has for the project than Cyborg. None without Keystone."""
        if (project_id := self._cyborg.project_id()) is None:
            return None
        usages = self._placement.call(
            "GET", "/usages", project_id=project_id, consumer_type=orphans.CONSUMER_TYPE
        )
        count: int = usages["usages"].get(orphans.CONSUMER_TYPE, {}).get("consumer_count", 0)
        listed = {one["instance_uuid"] for one in requests if one["project_id"] == project_id}
        return count - len(listed) if count else 0

    def _allocated(self, initial: Collection[str], unlisted: int | None) -> list[str]:
        """A search of a large fleet would take half a minute, so only those are asked for."""
        allocations, project_id = Allocations(self._placement), self._cyborg.project_id()
        found = [uuid for uuid in initial if allocations.providers_of(uuid, project_id)]
        if unlisted is None or unlisted > len(found):
            LOG.warning(
                "Claims that have only an allocation are not listed in a fleet this large (%s). "
                "Name a host to see its own, or run 'cyborg-manage audit'.",
                "their number is unknown" if unlisted is None else f"there are {unlisted - len(found)}",
            )
        return found

    def _allocations_on(self, provider_uuid: str) -> Any:
        try:
            return self._placement.call("GET", f"/resource_providers/{provider_uuid}/allocations")[
                "allocations"
            ]
        except ClaimError as error:
            # It is not published yet.
            if error.status == 404:
                return {}
            raise

    def _suspects(self, stocks: Stocks, used: Mapping[str, int]) -> list[str]:
        """The providers on which Placement may count more than requests hold, the likeliest first."""
        suspects = [uuid for uuid, stock in stocks.items() if used.get(uuid, stock["total"]) > stock["held"]]
        return sorted(
            suspects,
            key=lambda uuid: (uuid not in used, not stocks[uuid]["free"], bool(stocks[uuid]["obstacle"])),
        )

    def _used(self, stocks: Stocks, *, is_one_host: bool) -> dict[str, int]:
        """Placement tells the usage of every provider of each host that has room for anything asked."""
        smallest = {
            f"{stock['resource_class']}:{min(stock['sizes'] or [stock['step'] or 1])}": uuid
            for uuid, stock in stocks.items()
            if stock["free"] and not stock["obstacle"]
        }
        used: dict[str, int] = {}
        for resources, example in smallest.items():
            for uuid, summary in self._summaries(resources, example if is_one_host else None).items():
                if uuid in stocks and (own := summary["resources"].get(stocks[uuid]["resource_class"])):
                    used[uuid] = own["used"]
            if is_one_host and used:
                break
        return used

    def _summaries(self, resources: str, in_tree: str | None) -> Any:
        # Placement looks for a trait in the whole fleet, even when it is given one host.
        where = {"in_tree": in_tree, "limit": "1"} if in_tree else {"required": names.OWNER_TRAIT}
        query = {"resources": resources, **where}
        try:
            return self._placement.call("GET", "/allocation_candidates", **query)["provider_summaries"]
        except ClaimError as error:
            # No provider of that class is published yet.
            if error.status == 400:
                return {}
            raise


def _first(suspects: Sequence[str]) -> Sequence[str]:
    if len(suspects) > _MOST_PROVIDERS:
        LOG.warning(
            "Only %d of %d providers were searched for allocations that no request has. "
            "Name a host to search all of its own.",
            _MOST_PROVIDERS,
            len(suspects),
        )
    return suspects[:_MOST_PROVIDERS]
