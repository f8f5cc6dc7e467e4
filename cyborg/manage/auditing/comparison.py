"""How one deployable differs from what Placement and Nova say, by the conductor's own rules. No I/O."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from enum import StrEnum, auto

from cyborg.conductor.placement.allocations import without_allocation
from cyborg.conductor.placement.desired import desired_provider, is_ours, traits_to_publish
from cyborg.conductor.placement.loading import ProviderRecords
from cyborg.db.models import Request
from cyborg.objects import names, orphans
from cyborg.objects.errors import quoted
from cyborg.openstack.nova import Server
from cyborg.openstack.placement import Inventory, Provider


class Kind(StrEnum):
    PROVIDER = auto()
    TRAITS = auto()
    INVENTORY = auto()
    REQUEST = auto()
    ALLOCATION = auto()
    UNKNOWN_PROVIDER = auto()
    RETIRED_PROVIDER = auto()
    SOLD_TWICE = auto()


@dataclass(frozen=True, slots=True)
class Difference:
    provider: str
    provider_uuid: str
    kind: Kind
    detail: str
    # The conductor's audit of the provider would do something about it.
    fixable: bool


@dataclass(frozen=True, slots=True)
class Published:
    provider: Provider
    traits: frozenset[str]
    inventories: Mapping[str, Inventory]
    allocations: Mapping[str, Mapping[str, int]]


# Nova's answers by consumer, None meaning that there is no such server.
Servers = Mapping[str, Server | None]
_Found = Iterator[tuple[Kind, str, bool]]


def compare(
    records: ProviderRecords,
    requests: Sequence[Request],
    published: Published | None,
    servers: Servers,
    departed: Collection[str],
    unanswered: Collection[str],
    unbound_claims: Mapping[str, str],
) -> list[Difference]:
    """`requests` hold a handle, or wait for one. `departed` are the servers that have surely left the host.

    `unanswered` are the consumers that Nova could not tell of. `unbound_claims` has the project of each
    consumer that is a claim with no request anywhere.
    """
    holders = [one for one in requests if one.handle_id]
    allocations = published.allocations if published else {}
    found = (
        *_provider(records, published),
        *_requests(records, holders, allocations, servers, departed),
        *_allocations(records, requests, allocations, servers, departed, unanswered, unbound_claims),
    )
    return [Difference(records.deployable.name, records.deployable.provider_uuid, *one) for one in found]


def _provider(records: ProviderRecords, published: Published | None) -> _Found:
    host, deployable = records.host, records.deployable
    if published is None:
        if _waits_for_agent(records):
            yield Kind.PROVIDER, f"It waits for the first report of the agent on {host.name}.", False
        elif host.root_provider_uuid or host.standalone:
            yield Kind.PROVIDER, "Placement does not have it.", True
        else:
            roots = " or ".join(host.provider_names)
            yield Kind.PROVIDER, f"It waits for Nova to create a root provider named {roots}.", False
        return
    if names.NOVA_TRAIT in published.traits:
        yield Kind.PROVIDER, f"It has {names.NOVA_TRAIT}. Is the device in Nova's device_spec too?", False
        return
    if published.provider.name != deployable.name:
        yield Kind.PROVIDER, f"Placement calls it {quoted(published.provider.name)}.", True
    if published.provider.parent_uuid != host.root_provider_uuid:
        yield Kind.PROVIDER, f"It is not under the root provider of {host.name}.", True
    wanted = desired_provider(records, published.allocations)
    traits = traits_to_publish(published.traits, deployable, wanted)
    for verb, odd in (("lacks", traits - published.traits), ("still has", published.traits - traits)):
        if odd:
            yield Kind.TRAITS, f"Placement {verb} {', '.join(sorted(odd))}.", True
    for name, inventory in wanted.inventories.items():
        if (there := published.inventories.get(name)) is None:
            yield Kind.INVENTORY, f"Placement has no inventory of {name}.", True
        elif there != inventory:
            ours, theirs = asdict(inventory), asdict(there)
            fields = [f"{key} {theirs[key]}, not {ours[key]}" for key in ours if theirs[key] != ours[key]]
            yield Kind.INVENTORY, f"Placement's {name} has {'; '.join(fields)}.", True
    for name in sorted(
        one for one in published.inventories.keys() - wanted.inventories.keys() if is_ours(one, deployable)
    ):
        is_used = any(name in held for held in published.allocations.values())
        yield Kind.INVENTORY, f"Placement still has {name}, which it no longer offers.", not is_used


def _requests(
    records: ProviderRecords,
    holders: Sequence[Request],
    allocations: Mapping[str, Mapping[str, int]],
    servers: Servers,
    departed: Collection[str],
) -> _Found:
    deployable = records.deployable
    lacking = without_allocation(records, holders, allocations)
    is_counted = deployable.unallocated == sum(one.amount for one in holders if one.id in lacking)
    for request in holders:
        consumer = str(request.instance_uuid)
        is_asked = request.of_server and consumer in servers
        is_left = is_asked and consumer in departed
        says = f" {_novas_word(servers[consumer])}" if is_asked else ""
        subject = f"Request {request.uuid} of {consumer}"
        if is_left and consumer in allocations:
            advice = "It is kept until its allocation is deleted; see 'nova-manage placement audit'."
            yield Kind.REQUEST, f"{subject} holds it.{says} {advice}", False
        elif request.id in lacking:
            is_noticed = is_counted and not (request.of_server and request.leak_check_due is None)
            fate = "It is kept, and its units are reserved." if is_noticed else "It is not noticed yet."
            if is_left and request.leak_check_due:
                fate = f"It will be released at {request.leak_check_due:%F %T} UTC, if that still holds."
            if not request.of_server:
                says = f" {orphans.LOST_ALLOCATION}"
            is_fixable = not (is_noticed or _waits_for_agent(records))
            yield Kind.REQUEST, f"{subject} has no allocation.{says} {fate}", is_fixable


def _allocations(
    records: ProviderRecords,
    requests: Sequence[Request],
    allocations: Mapping[str, Mapping[str, int]],
    servers: Servers,
    departed: Collection[str],
    unanswered: Collection[str],
    unbound_claims: Mapping[str, str],
) -> _Found:
    name, held = records.deployable.resource_class, Counter[str]()
    for request in requests:
        held[str(request.instance_uuid)] += request.amount
    unknown = {
        one.unknown_request: one.unknown_consumer for one in records.offered_handles if one.unknown_request
    }
    for consumer, resources in sorted(allocations.items()):
        server = servers.get(consumer)
        # Nova allocates before it binds.
        if resources.get(name, 0) > held[consumer] and not (server and server.busy):
            says = f" {_novas_word(server)}" if consumer in servers else ""
            amounts = f"{resources[name]} {name}, and its requests hold {held[consumer]}"
            if consumer in unbound_claims:
                says = (
                    f" It is a claim of the project {quoted(unbound_claims[consumer])}, and has no request."
                )
            orphan = orphans.Orphan(
                consumer,
                records.deployable.provider_uuid,
                resources[name],
                held[consumer],
                unknown,
                may_be_server=consumer in unanswered or (server is not None and consumer not in departed),
                is_unbound_claim=consumer in unbound_claims,
            )
            detail = f"The consumer {consumer} is allocated {amounts}.{says} {orphan.advice}"
            yield Kind.ALLOCATION, detail, False


def _waits_for_agent(records: ProviderRecords) -> bool:
    """A take-over found no provider for it, and its host may be long gone."""
    return records.deployable.audit_due is None and records.deployable.publish_due is None


def _novas_word(server: Server | None) -> str:
    if server is None:
        return "Nova has no such server."
    if server.busy:
        return "Nova is working on that server."
    return f"Nova has that server on {quoted(server.node) if server.node else 'no host'}."
