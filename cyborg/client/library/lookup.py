"""From what a user typed, a UUID or a name, to the one thing that it means."""

import re
from collections.abc import Callable, Iterable, Mapping
from functools import cache, partial
from typing import Any, NamedTuple

from cyborg.client.library.rest import LATEST, ClaimError, NoSuchClaim, Rest
from cyborg.objects import names

DEVICE_HELP = "UUID, HOST:ADDRESS, or the name of one of its deployables"
_MOST_CANDIDATES = 10
_PAGE = 500


class Device(NamedTuple):
    """A device's part of the answer to GET /hosts."""

    host: Mapping[str, Any]
    node: Mapping[str, Any]

    @property
    def uuid(self) -> str:
        return str(self.node["device"]["uuid"])

    @property
    def name(self) -> str:
        return names.device_name(self.host["hostname"], self.node["address"])

    @property
    def pool(self) -> str | None:
        return next(filter(None, (one.get("pool") for one in self.node["deployables"])), None)

    @property
    def holders(self) -> list[Any]:
        return [holder for one in self.node["deployables"] for holder in holders_of(one)]

    @property
    def unknown_holders(self) -> list[Any]:
        return [holder for one in self.node["deployables"] for holder in one.get("unknown_holders", ())]

    def amount(self, condition: str) -> int:
        return sum(one["stock"][condition] for one in self.node["deployables"])


def holders_of(node: Mapping[str, Any]) -> list[Any]:
    """A deployable's. A server to which Nova has given its own device has no request."""
    if not (server := node.get("nova_holder")):
        return list(node["holders"])
    whole = {"amount": 1, "handle_type": "PCI", "handle_key": None}
    return [{**server, **whole, "request_uuid": "", "state": "", "standalone": False}]


def holder_uuid(holder: Mapping[str, Any]) -> str:
    """The server or claim. A host's record from release 19 has only the request."""
    return str(holder["instance_uuid"] or holder["request_uuid"])


def hostname(cyborg: Rest, text: str) -> str:
    """The root provider's name, from that or from an agent's."""
    found = cyborg.at("2.7").call("GET", "/hosts", host=text, limit="1")["hosts"]
    if not found:
        raise ClaimError(f"There is no host {text!r}.", 404)
    return str(found[0]["hostname"])


def agent_uuid(cyborg: Rest, text: str) -> str:
    if uuid := names.as_uuid(text):
        return uuid
    hosts = cyborg.at("2.7").call("GET", "/hosts", host=text)["hosts"]
    hosts = [one for one in hosts if one["name"] == text] or hosts
    return _only("agent", text, {one["uuid"]: one["name"] for one in hosts})


def devices(cyborg: Rest, **filters: str) -> list[Device]:
    hosts = cyborg.at(LATEST).call("GET", "/hosts", **filters)["hosts"]
    return [Device(host, node) for host in hosts for node in host["devices"]]


def device(cyborg: Rest, text: str) -> Device:
    return several_devices(cyborg, [text])[0]


def several_devices(cyborg: Rest, texts: Iterable[str]) -> list[Device]:
    """A host is read once, however many of its addresses are named."""
    read = cache(partial(devices, cyborg))
    return [_one_device(text, _devices_named(cyborg, text, read)) for text in texts]


def _one_device(text: str, named: list[Device]) -> Device:
    """After a swap, an address means the card that is there. Each card of a pool stays a candidate."""
    present = [one for one in named if not one.node["device"]["missing"] or one.pool == text]
    found = {one.uuid: one for one in present or named}
    described = {uuid: _describe(one) for uuid, one in found.items()}
    return found[_only("device", text, described, f" Name a device by its {DEVICE_HELP}.")]


def deployable_uuid(cyborg: Rest, text: str) -> str:
    """A deployable's own UUID or name, or else its device's."""
    nodes = [node for one in _devices_named(cyborg, text) for node in one.node["deployables"]]
    if not nodes and (uuid := names.as_uuid(text)):
        return uuid
    nodes = [node for node in nodes if node["name"] == text] or nodes
    return _only("deployable", text, {node["uuid"]: node["name"] for node in nodes})


def bitstream_uuid(cyborg: Rest, text: str) -> str:
    if uuid := names.as_uuid(text):
        return uuid
    found = (one for one in cyborg.items("bitstreams", _PAGE) if one["name"] == text)
    return _only(
        "bitstream", text, {one["uuid"]: f"for {', '.join(one['fits']) or 'any card'}" for one in found}
    )


def operation_uuid(cyborg: Rest, text: str) -> str:
    """An operation has no name, so a device's stands for its latest."""
    if uuid := names.as_uuid(text):
        return uuid
    if not (found := latest_operations(cyborg, device(cyborg, text), 1)):
        raise ClaimError(f"The device {text} has no operations.")
    return str(found[0]["uuid"])


def latest_operations(cyborg: Rest, of: Device, limit: int) -> Any:
    query = {"device_uuid": of.uuid, "sort_dir": "desc", "limit": str(limit)}
    return cyborg.at(LATEST).call("GET", "/operations", **query)["operations"]


def profile(cyborg: Rest, text: str) -> Any:
    """With its groups as Placement is to be asked. An API of release 19 adds nothing to them."""
    found = _stored_profile(cyborg, text)
    return {**found, "groups": found.get("placement_groups", found["groups"])}


def _stored_profile(cyborg: Rest, text: str) -> Any:
    if uuid := names.as_uuid(text):
        return cyborg.call_with_codes("GET", f"/device_profiles/{uuid}")["device_profile"]
    # In a path, a name could lose a ".json" or lead elsewhere.
    for found in cyborg.call_with_codes("GET", "/device_profiles", name=text)["device_profiles"]:
        if found["name"].lower() == text.lower():
            return found
    raise ClaimError(f"There is no device profile {text!r}.", 404)


def claim_uuid(cyborg: Rest, text: str) -> str:
    """A claim goes by its name, or else by its profile's, or by a device that it holds."""
    if uuid := names.as_uuid(text) or claim_named(cyborg, text):
        return uuid
    # An admin sees every project's, and a repeated delete must not go on to erase a stranger's.
    own = {"project_id": project_id} if (project_id := cyborg.project_id()) else {}
    query = {"standalone": "true", "device_profile_name": text, **own}
    requests = cyborg.call_with_codes("GET", "/accelerator_requests", None, **query)["arqs"]
    found = {
        one["instance_uuid"]: f"on {one['hostname']}" for one in requests if not one.get("addition_uuid")
    }
    try:
        for held in _devices_named(cyborg, text):
            claims = (one for one in held.holders if one["standalone"] and own.items() <= one.items())
            found |= {one["instance_uuid"]: f"on {held.name}" for one in claims}
    except ClaimError as error:
        # The service role may claim, but not look at hardware; and an older API has no /hosts.
        if error.status not in (403, 406):
            raise
    if not found:
        raise NoSuchClaim(
            f"There is no claim {text!r}. Name a claim by its UUID or, in your own project, "
            "by its name, its profile or a device that it holds."
        )
    return _only("claim", text, found)


def claim_named(cyborg: Rest, name: str) -> str | None:
    """The UUID of the claim of the caller's own project that has this name."""
    own = {"project_id": project_id} if (project_id := cyborg.project_id()) else {}
    try:
        found = cyborg.at("2.8").call("GET", "/accelerator_requests", consumer_name=name, limit="1", **own)
    except ClaimError as error:
        # No claim can have that name, or the API is too old for names.
        if error.status in (400, 406):
            return None
        raise
    return next((one["instance_uuid"] for one in found["arqs"]), None)


def server_uuid(nova: Rest, text: str) -> str:
    return names.as_uuid(text) or _only("server", text, _servers_named(nova, text))


def consumer_uuid(cyborg: Rest, text: str) -> str:
    """A server, or else a claim."""
    if uuid := names.as_uuid(text):
        return uuid
    if (nova := cyborg.nova()) and (found := _servers_named(nova, text)):
        return _only("server", text, found)
    try:
        return claim_uuid(cyborg, text)
    except NoSuchClaim:
        raise ClaimError(f"There is no server or claim {text!r}. Give its UUID.") from None


def _servers_named(nova: Rest, text: str) -> dict[str, str]:
    # Nova takes the name for a regular expression, in its database's dialect.
    pattern = f"^{re.sub(r'[^A-Za-z0-9_-]', '.+', text)}$"
    try:
        servers = nova.call("GET", "/servers", name=pattern, all_tenants="1")["servers"]
    except ClaimError as error:
        if error.status != 403:
            raise
        servers = nova.call("GET", "/servers", name=pattern)["servers"]
    return {one["id"]: one["name"] for one in servers if one["name"] == text}


def _devices_named(cyborg: Rest, text: str, read: Callable[..., list[Device]] | None = None) -> list[Device]:
    read = read or partial(devices, cyborg)
    if uuid := names.as_uuid(text):
        return read(device_uuid=uuid)
    name, spellings = names.parse_device_name(text)
    found = [one for one in read(host=name) if one.node["address"] in spellings] if spellings else []
    for deployable in cyborg.call("GET", "/deployables", name=text)["deployables"]:
        found += [
            one
            for one in read(host=deployable["hostname"])
            if one.uuid == deployable["device_uuid"] or one.pool == text
        ]
    return found


def _describe(one: Device) -> str:
    facts = one.node["device"]
    return f"{facts['model']} at {one.name}{', missing' if facts['missing'] else ''}"


def _only(kind: str, text: str, candidates: Mapping[str, str], hint: str = "") -> str:
    """The UUID of the one candidate. Each has a description."""
    if not candidates:
        raise ClaimError(f"There is no {kind} {text!r}.{hint}", 404)
    if len(candidates) > 1:
        listed = [f"{uuid} ({about})" for uuid, about in candidates.items()][:_MOST_CANDIDATES]
        rest = "; ..." if len(candidates) > len(listed) else "."
        raise ClaimError(f"{text!r} could be {len(candidates)} {kind}s: {'; '.join(listed)}{rest}")
    return next(iter(candidates))
