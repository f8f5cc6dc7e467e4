"""openstack accelerator device tree"""

import argparse
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from cyborg.client.library import lookup
from cyborg.client.library.leftovers import Leftovers, Mismatch
from cyborg.client.library.rest import LATEST, ClaimError, Deadline
from cyborg.client.osc import device_words
from cyborg.client.osc.command import PagedLister, Rows, add_long_option, given, is_brief
from cyborg.client.osc.device_words import with_reason
from cyborg.objects import names, profiles
from cyborg.objects.holders import how_to_discard
from cyborg.objects.orphans import Orphan
from cyborg.objects.states import DeviceState, DeviceStatus

_BRIEF = ("name", "what", "capacity", "state")
_LONG = (
    *_BRIEF,
    "health",
    "place",
    "kind",
    "uuid",
    "parent_uuid",
    "numa_node",
    "pcie_path",
    "serial",
    "device_state",
)
# Seconds. The tree is wanted most when something is down.
_PLACEMENT_TIME = 20
Row = dict[str, Any]
# By provider.
Mismatches = Mapping[str, Mismatch]


class ShowTree(PagedLister):
    """Show hosts, their accelerator devices, and who holds each part"""

    things = "hosts"
    default_limit = 100
    unbroken = ("name",)

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        add = parser.add_argument
        add("--host", metavar="<host>", help="Only this host")
        add("--device", metavar="<device>", help=f"Only this device ({lookup.DEVICE_HELP})")
        add("--type", metavar="<type>", type=str.upper, help="Only devices of this type, such as GPU")
        add("--state", choices=list(map(str, DeviceState)), help="Only devices in this state")
        add("--disabled", action="store_true", help="Only devices that are disabled")
        device_words.add_attention_option(parser)
        add_long_option(parser)
        return parser

    def take_action(self, parsed_args: argparse.Namespace) -> Rows:
        query = given(
            host=parsed_args.host,
            device_uuid=parsed_args.device and lookup.device(self.cyborg, parsed_args.device).uuid,
            type=parsed_args.type,
            device_state=parsed_args.state,
            status=DeviceStatus.MAINTAINING if parsed_args.disabled else None,
            attention=parsed_args.attention,
            marker=parsed_args.marker and lookup.agent_uuid(self.cyborg, parsed_args.marker),
        )
        hosts = self.listed(parsed_args.limit, query, self.cyborg.at(LATEST))
        # A misspelt host should not look like one with no such devices.
        if not hosts and parsed_args.host is not None:
            lookup.hostname(self.cyborg, parsed_args.host)
        is_whole_fleet = not query and len(hosts) != parsed_args.limit
        mismatches = self._mismatches(hosts, is_whole_fleet=is_whole_fleet)
        for remark in _remarks(hosts, mismatches):
            self.tell(remark)
        is_drawn = parsed_args.formatter == "table"
        columns = _BRIEF if is_brief(parsed_args) else _LONG
        trees = (_host(host, mismatches) for host in hosts)
        rows = (row for tree in trees for row in _flattened(tree, None, "", "", is_drawn=is_drawn))
        return columns, [[row.get(name, "") for name in columns] for row in rows]

    def _mismatches(self, hosts: Sequence[Any], *, is_whole_fleet: bool) -> Mismatches:
        # An API of release 19 does not name the providers.
        stocks = [
            {one["provider_uuid"]: one["stock"] for one in _providers(host) if one.get("provider_uuid")}
            for host in hosts
        ]
        deadline = Deadline(_PLACEMENT_TIME)
        try:
            leftovers = Leftovers(self.cyborg.until(deadline), self.placement.until(deadline))
            return leftovers.mismatches(stocks, is_whole_fleet=is_whole_fleet)
        except ClaimError as error:
            # Whoever may not read allocations could not remove one either.
            if error.status != 403:
                self.tell(f"Allocations that no request has are not shown. {error}")
            return {}


def _deployables(host: Mapping[str, Any]) -> Iterator[Any]:
    return (one for device in host["devices"] for one in device["deployables"])


def _providers(host: Mapping[str, Any]) -> Iterator[Any]:
    yield from (one for one in _deployables(host) if not one.get("pool"))
    yield from host.get("pools", ())


def _mismatch(node: Mapping[str, Any], mismatches: Mismatches) -> Mismatch:
    """An unknown holder has a row and a remark of its own, so its allocation needs none."""
    found = mismatches.get(node.get("provider_uuid", ""), Mismatch([], set()))
    orphans = [] if node.get("pool") else found.orphans
    return found._replace(orphans=[one for one in orphans if not one.is_unknown_holder])


def _remarks(hosts: Sequence[Any], mismatches: Mismatches) -> Iterator[str]:
    for node in (one for host in hosts for one in (*_deployables(host), *host.get("pools", ()))):
        if (wanted := node.get("wanted_pool")) != node.get("pool"):
            move = f"join {wanted}" if wanted else f"leave {node['pool']}"
            yield f"{node['name']} will {move} once it is idle and clean."
        for uuid in dict.fromkeys(map(lookup.holder_uuid, node.get("unknown_holders", ()))):
            yield f"Only its host knows that {uuid} holds {node['name']}. {how_to_discard([uuid])}"
        for orphan in _mismatch(node, mismatches).orphans:
            yield f"No request has the allocation of {orphan.consumer} on {node['name']}. {orphan.advice}"


def _flattened(row: Row, parent: str | None, branch: str, stem: str, *, is_drawn: bool) -> Iterator[Row]:
    yield {**row, "name": branch * is_drawn + row["name"], "parent_uuid": parent or ""}
    children = row.get("children", ())
    for number, child in enumerate(children, 1):
        fork, below = ("`- ", "   ") if number == len(children) else ("|- ", "|  ")
        yield from _flattened(child, row["uuid"], stem + fork, stem + below, is_drawn=is_drawn)


def _host(host: Mapping[str, Any], mismatches: Mismatches) -> Row:
    by_pool, drain = defaultdict(list), host.get("drain")
    for node in sorted(host["devices"], key=lambda node: node["address"]):
        by_pool[lookup.Device(host, node).pool].append(_device(node, mismatches))
    pools = [
        _pool(one, _mismatch(one, mismatches), by_pool[one["name"]])
        for one in host.get("pools", ())
        if one["name"] in by_pool or _mismatch(one, mismatches).orphans
    ]
    return {
        "kind": "host",
        "uuid": host["uuid"],
        "name": host["hostname"],
        "what": "host" if host["name"] == host["hostname"] else f"host of agent {host['name']}",
        "state": "; ".join([host["state"], *([with_reason("drained", drain["reason"])] if drain else [])]),
        "children": [*pools, *by_pool[None]],
    }


def _pool(node: Mapping[str, Any], mismatch: Mismatch, cards: Sequence[Row]) -> Row:
    row, sizes = _deployable({**node, "holders": []}, mismatch), node["stock"]["sizes"]
    what = f"pool of {row['what']}" + (f", in sets of {', '.join(map(str, sizes))}" if sizes else "")
    return {**row, "kind": "pool", "what": what, "children": [*cards, *row["children"]]}


def _place(device: Mapping[str, Any]) -> str:
    """Below its root come a root port and then, if it has one, the topmost switch."""
    node, switch = device.get("numa_node"), (device.get("pcie_path") or [])[2:3]
    return ", ".join([*([] if node is None else [f"node {node}"]), *(f"switch {one}" for one in switch)])


def _device(node: Mapping[str, Any], mismatches: Mismatches) -> Row:
    device = node["device"]
    deployables = [_deployable(one, _mismatch(one, mismatches)) for one in node["deployables"]]
    health = device["health"]
    row = {
        "kind": "device",
        "uuid": device["uuid"],
        "name": node["address"],
        "what": f"{device['type']} {device_words.model(device)}"
        + ", Nova's" * (device.get("owner") == "nova"),
        "state": device_words.summary(device),
        "device_state": device["device_state"],
        "serial": device.get("serial") or "",
        "health": with_reason(health["status"], health["reason"]),
        "place": _place(device),
        "numa_node": "" if device.get("numa_node") is None else device["numa_node"],
        "pcie_path": "/".join(device.get("pcie_path") or ()),
        "children": deployables,
    }
    # Most cards are one deployable, which needs no row of its own.
    if len(deployables) == 1:
        row.update(capacity=deployables[0]["capacity"], children=deployables[0]["children"])
    return row


def _deployable(node: Mapping[str, Any], mismatch: Mismatch) -> Row:
    stock = node["stock"]
    unit = " GB" if stock["resource_class"] in profiles.SIZED_CLASSES else ""
    rest = "".join(f", {stock[name]} {name}" for name in ("cleaning", "quarantined") if stock[name])
    free = 0 if stock["obstacle"] else stock["free"]
    if free != stock["free"]:
        rest += f", {stock['free']} off offer"
    return {
        "kind": "deployable",
        "uuid": node["uuid"],
        "name": node["name"],
        "what": stock["resource_class"],
        "capacity": f"{free} of {stock['total']}{unit} free{rest}",
        "children": [
            *_holders(lookup.holders_of(node), unit, mismatch.unallocated),
            *_unknown_holders(node.get("unknown_holders", ()), unit),
            *_orphans(mismatch.orphans, unit),
        ],
    }


def _holders(holders: Sequence[Mapping[str, Any]], unit: str, unallocated: set[str]) -> list[Row]:
    return [
        {
            "kind": "holder",
            "uuid": one["request_uuid"],
            "name": f"{'claim' if one['standalone'] else 'server'} {one['instance_uuid']}",
            "what": ": ".join(filter(None, (one.get("consumer_name"), _part(one)))),
            "capacity": f"{one['amount'] or 1}{unit} {'held' if one['handle_type'] else 'awaited'}",
            "state": one["state"] + ", no allocation" * (one["instance_uuid"] in unallocated),
        }
        for one in holders
    ]


def _unknown_holders(holders: Sequence[Mapping[str, Any]], unit: str) -> list[Row]:
    return [
        {
            "kind": "unknown_holder",
            "uuid": one["request_uuid"],
            "name": f"unknown holder {lookup.holder_uuid(one)}",
            "what": _part(one),
            "capacity": f"{one['amount']}{unit} held",
            "state": "only its host has a record of it",
        }
        for one in holders
    ]


def _orphans(orphans: Sequence[Orphan], unit: str) -> list[Row]:
    return [
        {
            "kind": "allocation",
            "uuid": one.consumer,
            "name": f"{'claim' if one.is_unbound_claim else 'consumer'} {one.consumer}",
            "what": "allocation in Placement",
            "capacity": f"{one.amount}{unit} allocated",
            "state": "no request has it",
        }
        for one in orphans
    ]


def _part(holder: Mapping[str, Any]) -> str:
    # A volume's key is only its UUID.
    key = None if names.as_uuid(holder["handle_key"]) else holder["handle_key"]
    return " ".join(filter(None, (holder["handle_type"], key)))
