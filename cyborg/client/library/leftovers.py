"""Finding the allocations of claims that have no requests. Placement cannot list its consumers."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from cyborg.client.library.allocations import CONSUMER_TYPE, Allocations
from cyborg.client.library.rest import ClaimError, Rest
from cyborg.objects import names

LOG = logging.getLogger(__name__)
_MOST_PROVIDERS = 200


class Leftovers:
    def __init__(self, cyborg: Rest, placement: Rest) -> None:
        self._cyborg = cyborg.at("2.7")
        self._placement = placement

    def find(self, project_id: str | None, requests: Sequence[Any], host: str | None) -> list[str]:
        """The consumers that may be such claims. `requests` are the standalone ones, of `host` if given."""
        try:
            if project_id and not host and self._books_agree(project_id, requests):
                return []
            found = dict.fromkeys(self._consumers(host))
        except ClaimError as error:
            LOG.warning("Claims that have only an allocation are not listed: %r", str(error))
            return []
        known = {request["instance_uuid"] for request in requests}
        return [consumer for consumer in found if consumer not in known]

    def _books_agree(self, project_id: str, requests: Sequence[Any]) -> bool:
        usages = self._placement.call("GET", "/usages", project_id=project_id, consumer_type=CONSUMER_TYPE)
        count = usages["usages"].get(CONSUMER_TYPE, {}).get("consumer_count", 0)
        return count in (
            0,
            len({one["instance_uuid"] for one in requests if one["project_id"] == project_id}),
        )

    def _consumers(self, host: str | None) -> Iterator[str]:
        suspects = self._suspects(host)
        if len(suspects) > _MOST_PROVIDERS:
            LOG.warning(
                "Only %d of %d providers were searched for claims that have only an allocation. "
                "Name a host to search all of its own.",
                _MOST_PROVIDERS,
                len(suspects),
            )
        for provider_uuid in suspects[:_MOST_PROVIDERS]:
            try:
                yield from self._placement.call("GET", f"/resource_providers/{provider_uuid}/allocations")[
                    "allocations"
                ]
            except ClaimError as error:
                # It is not published yet.
                if error.status != 404:
                    raise

    def _suspects(self, host: str | None) -> list[str]:
        """The providers on which Placement may count more than requests hold, the likeliest first."""
        capacity = self._cyborg.call("GET", "/capacity", **({"hostname": host} if host else {}))["capacity"]
        stocks = {uuid: entry["stock"] for entry in capacity for uuid in entry["providers"]}
        used = self._used(stocks, host) if stocks else {}
        suspects = [uuid for uuid, stock in stocks.items() if used.get(uuid, stock["total"]) > stock["held"]]
        return sorted(
            suspects,
            key=lambda uuid: (uuid not in used, not stocks[uuid]["free"], bool(stocks[uuid]["obstacle"])),
        )

    def _used(self, stocks: Mapping[str, Any], host: str | None) -> dict[str, int]:
        """Placement tells the usage of every provider of each host that has room for anything asked."""
        smallest = defaultdict(set)
        for stock in stocks.values():
            if stock["free"] and not stock["obstacle"]:
                smallest[stock["resource_class"]].add(min(stock["sizes"] or [stock["step"] or 1]))
        where = {"in_tree": Allocations(self._placement).root_named(host)} if host else {}
        used = {}
        for name, amounts in smallest.items():
            for amount in amounts:
                for uuid, summary in self._summaries(f"{name}:{amount}", where).items():
                    if uuid in stocks and (own := summary["resources"].get(stocks[uuid]["resource_class"])):
                        used[uuid] = own["used"]
        return used

    def _summaries(self, resources: str, where: Mapping[str, str]) -> Any:
        query = {"resources": resources, "required": names.OWNER_TRAIT, **where}
        try:
            return self._placement.call("GET", "/allocation_candidates", **query)["provider_summaries"]
        except ClaimError as error:
            # No provider of that class is published yet.
            if error.status == 400:
                return {}
            raise
