"""From a host's tree to what its page draws."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, Final, NamedTuple

from cyborg_dashboard import amounts, states
from cyborg_dashboard.api import Json
from cyborg_dashboard.names import Names

_STATE_OF_HANDLE: Final = {"reclaiming": "cleaning"}


class Holder(NamedTuple):
    uuid: str | None
    link: Any
    project: str | None
    amount: int
    handle_key: str | None = None
    # Only the host has a record of this holder.
    is_unknown: bool = False


class Run(NamedTuple):
    """Adjacent cells of a GPU that are one slice, or are in one state."""

    width: int
    look: states.Look
    # Both are None unless it is one slice.
    gigabytes: int | None
    holder: Holder | None


class Part(NamedTuple):
    """A deployable."""

    node: Json
    segments: list[amounts.Segment]
    runs: list[Run]
    holders: list[Holder]


class Card(NamedTuple):
    node: Json
    states: list[str]
    parts: list[Part]

    @property
    def tone(self) -> str:
        return states.look(self.states[-1]).tone

    @property
    def is_sliced(self) -> bool:
        return any(part.runs for part in self.parts)

    @property
    def short_address(self) -> str:
        return str(self.node["address"].removeprefix("0000:"))

    @property
    def holders(self) -> list[Holder]:
        return [holder for part in self.parts for holder in part.holders]


class Branch(NamedTuple):
    """What is below a NUMA node or a PCIe switch."""

    name: object
    cards: list[Card]
    switches: list["Branch"]


class Partition(NamedTuple):
    cards: list[Card]
    look: states.Look
    holder: Holder | None


def card(node: Json, names: Names) -> Card:
    parts = []
    for one in node["deployables"]:
        holders, stock = list(_holders(one, names)), one["stock"]
        segments = amounts.segments(amounts.by_state(stock), stock["resource_class"])
        runs = _runs(one, holders)
        # In the order of their slices, so that a reader can match the two.
        drawn = [run.holder for run in runs if run.holder]
        listed = [*drawn, *_merged([holder for holder in holders if holder not in drawn])]
        parts.append(Part(one, segments, runs, listed))
    return Card(node, states.of_device(node["device"]), parts)


def _holders(deployable: Json, names: Names) -> Iterator[Holder]:
    for one in deployable["holders"]:
        link = names.consumer(
            one["instance_uuid"], standalone=one["standalone"], claim_name=one["consumer_name"]
        )
        project = names.project(one["project_id"])
        yield Holder(one["instance_uuid"], link, project, one["amount"], one["handle_key"])
    if one := deployable["nova_holder"]:
        link = names.consumer(one["instance_uuid"], standalone=False)
        yield Holder(one["instance_uuid"], link, names.project(one["project_id"]), 1)
    for one in deployable["unknown_holders"]:
        uuid = one["instance_uuid"] or one["request_uuid"]
        link = names.consumer(uuid, standalone=None)
        yield Holder(uuid, link, None, one["amount"], one["handle_key"], is_unknown=True)


def _merged(holders: Sequence[Holder]) -> list[Holder]:
    """One for each server or claim."""
    merged: dict[str | None, Holder] = {}
    for one in holders:
        before = merged[one.uuid].amount if one.uuid in merged else 0
        merged[one.uuid] = one._replace(amount=before + one.amount)
    return list(merged.values())


def _runs(deployable: Json, holders: Sequence[Holder]) -> list[Run]:
    stock, by_key = deployable["stock"], {one.handle_key: one for one in holders}
    rest = "free" if stock["free"] and not stock["obstacle"] else "unavailable"
    cells: list[tuple[str, str | None, int | None]] = [(rest, None, None)] * (deployable["cell_count"] or 0)
    # A holder's slice is drawn last, since those that are set aside may overlap.
    for one in sorted(deployable["slices"], key=lambda one: one["state"] in ("held", "preparing")):
        state = _STATE_OF_HANDLE.get(one["state"], one["state"])
        is_taken = state in ("held", "preparing")
        for cell in one["cells"]:
            cells[cell] = (state, one["handle_key"], one["amount"]) if is_taken else (state, None, None)
    return [
        Run(len(list(alike)), states.look(state), gigabytes, by_key.get(key) if key else None)
        for (state, key, gigabytes), alike in groupby(cells)
    ]


def numa_nodes(cards: Sequence[Card]) -> list[Branch]:
    """The cards whose node is not known come last, in a branch whose name is None."""
    by_node = defaultdict(list)
    for one in sorted(cards, key=lambda one: one.node["address"]):
        by_node[one.node["device"]["numa_node"]].append(one)
    nodes = sorted(by_node, key=lambda node: (node is None, node))
    return [_branch(node, by_node[node], depth=0) for node in nodes]


def _branch(name: object, cards: Sequence[Card], depth: int) -> Branch:
    """A switch is a bridge below which the cards' paths part. The first step of a path is its root."""
    branch, by_bridge = Branch(name, [], []), defaultdict(list)
    for one in cards:
        by_bridge[_step(one, depth)].append(one)
    for bridge, below in by_bridge.items():
        inner = Branch(bridge, below, []) if bridge is None else _branch(bridge, below, depth + 1)
        if bridge and depth and len({_step(one, depth + 1) for one in below} - {None}) > 1:
            branch.switches.append(inner)
        else:
            branch.cards.extend(inner.cards)
            branch.switches.extend(inner.switches)
    return branch


def _step(one: Card, depth: int) -> str | None:
    path = one.node["device"]["pcie_path"] or ()
    return path[depth] if depth < len(path) else None


def partitions(cards: Sequence[Card]) -> list[list[Partition]]:
    """A row for each size, the largest first. A set is below the larger one that has its cards."""
    gpus = {one.node["address"]: one for one in cards if not one.node["is_fabric_switch"]}
    by_address = {one.node["address"]: one for one in cards}
    # By its GPUs: all that a set needs, which on a whole board includes the switches.
    listed = {
        tuple(sorted(gpus.keys() & addresses)): [by_address[one] for one in by_address.keys() & addresses]
        for one in gpus.values()
        for addresses in one.node["linked_sets"]
    }
    sets = sorted(listed, key=lambda one: (-len(one), one))

    def place(addresses: tuple[str, ...]) -> list[int]:
        return [index for index, one in enumerate(sets) if addresses[0] in one]

    return [
        [
            _partition([gpus[one] for one in addresses], listed[addresses], cards)
            for addresses in sorted(alike, key=place)
        ]
        for _, alike in groupby(sets, len)
    ]


def _partition(members: list[Card], needed: Sequence[Card], cards: Sequence[Card]) -> Partition:
    if all(one.states == ["free"] for one in needed):
        return Partition(members, states.look("free"), None)
    for holder in members[0].holders:
        linked = (one for one in cards if one.node["linked_sets"] and not one.node["is_fabric_switch"])
        held = [one for one in linked if any(other.uuid == holder.uuid for other in one.holders)]
        if {one.node["address"] for one in held} == {one.node["address"] for one in members}:
            return Partition(members, states.look("held"), holder)
    return Partition(members, states.look("unavailable"), None)
