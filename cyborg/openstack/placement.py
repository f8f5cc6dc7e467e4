"""The calls that we make to Placement. Every answer is checked."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any

import requests
from oslo_config import cfg

from cyborg.objects import allocations, names
from cyborg.objects.errors import Conflict
from cyborg.openstack.service import Service


class Refused(Conflict):
    """Placement answered, and said no."""


class Gone(Refused):
    """Placement has no such provider."""


class StaleGeneration(Refused):
    """The provider changed after it was read."""


class NameTaken(Refused):
    """A provider of this name or UUID exists."""


class InventoryInUse(Refused):
    """A resource class that has allocations cannot be removed."""


class BadReference(Refused):
    """A trait, a resource class or a parent does not exist."""


_BY_CODE: Mapping[str, type[Refused]] = {
    "placement.concurrent_update": StaleGeneration,
    "placement.duplicate_name": NameTaken,
    "placement.inventory.inuse": InventoryInUse,
}
_BY_STATUS: Mapping[int, type[Refused]] = {400: BadReference, 404: Gone}


@dataclass(frozen=True, slots=True)
class Inventory:
    total: int
    reserved: int
    max_unit: int
    min_unit: int = 1
    step_size: int = 1
    allocation_ratio: float = 1.0


@dataclass(frozen=True, slots=True)
class Provider:
    uuid: str
    name: str
    parent_uuid: str | None
    generation: int


class Placement:
    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self._service = Service(conf, "placement", "placement", "1.39")

    def check(self) -> None:
        self._call("GET", "/resource_classes/VCPU")

    def provider_named(self, name: str) -> Provider | None:
        return next(iter(self.providers(name=name)), None)

    def providers(self, **filters: str) -> list[Provider]:
        # A large fleet's list has 50 MB. The hook drops most of it at once, and lets other threads run.
        body = self._request("GET", "/resource_providers", **filters).json(
            object_hook=lambda one: _provider(one) if "generation" in one else one
        )
        return list(body["resource_providers"])

    def provider(self, uuid: str) -> Provider:
        return _provider(self._call("GET", f"/resource_providers/{uuid}"))

    def create_provider(self, uuid: str, name: str, parent_uuid: str | None) -> Provider:
        body = {"uuid": uuid, "name": name, "parent_provider_uuid": parent_uuid}
        return _provider(self._call("POST", "/resource_providers", body))

    def move_provider(self, uuid: str, name: str, parent_uuid: str) -> None:
        self._call("PUT", f"/resource_providers/{uuid}", {"name": name, "parent_provider_uuid": parent_uuid})

    def delete_provider(self, uuid: str) -> None:
        self._call("DELETE", f"/resource_providers/{uuid}")

    def traits(self, uuid: str) -> tuple[frozenset[str], int]:
        """A provider's traits and its generation."""
        body = self._call("GET", f"/resource_providers/{uuid}/traits")
        return frozenset(body["traits"]), body["resource_provider_generation"]

    def inventories(self, uuid: str) -> dict[str, Inventory]:
        body = self._call("GET", f"/resource_providers/{uuid}/inventories")
        return {
            resource_class: Inventory(**{field.name: values[field.name] for field in fields(Inventory)})
            for resource_class, values in body["inventories"].items()
        }

    def set_traits(self, uuid: str, generation: int, traits: Iterable[str]) -> int:
        """Replace a provider's traits; return its new generation."""
        return self._replace(uuid, generation, "traits", sorted(traits), "traits")

    def set_inventories(self, uuid: str, generation: int, inventories: Mapping[str, Inventory]) -> int:
        """Replace a provider's inventories; return its new generation."""
        content = {resource_class: asdict(inventory) for resource_class, inventory in inventories.items()}
        return self._replace(uuid, generation, "inventories", content, "resource_classes")

    def consumers_of(self, uuid: str) -> dict[str, dict[str, int]]:
        """What each consumer is allocated on a provider."""
        body = self._call("GET", f"/resource_providers/{uuid}/allocations")
        return {consumer: held["resources"] for consumer, held in body["allocations"].items()}

    def providers_of(self, consumer_uuid: str) -> frozenset[str]:
        return frozenset(self.consumer(consumer_uuid)["allocations"])

    def consumer(self, uuid: str) -> Any:
        return self._call("GET", f"/allocations/{uuid}")

    def replace_allocation(self, consumer_uuid: str, body: Mapping[str, Any]) -> None:
        path = f"/allocations/{consumer_uuid}"
        response = self._service.send("PUT", path, json=body, microversion=allocations.WRITE_VERSION)
        if not response.ok:
            raise _refusal("PUT", path, response)

    def owner_of(self, consumer_uuid: str) -> tuple[str | None, str]:
        """A consumer's type and its project."""
        body = self.consumer(consumer_uuid)
        return body.get("consumer_type"), body.get("project_id", "")

    def candidates(self, query: Mapping[str, str | list[str]]) -> list[str]:
        """The root provider of each allocation candidate."""
        body = self._call("GET", "/allocation_candidates", **query)
        providers = (next(iter(one["allocations"])) for one in body["allocation_requests"])
        return [body["provider_summaries"][uuid]["root_provider_uuid"] for uuid in providers]

    def _replace(self, uuid: str, generation: int, part: str, content: Iterable[str], registry: str) -> int:
        path = f"/resource_providers/{uuid}/{part}"
        body = {part: content, "resource_provider_generation": generation}
        try:
            reply = self._call("PUT", path, body)
        except BadReference:
            # Custom names nearly always exist already, so they are created only when missed.
            for name in filter(names.is_custom, content):
                self._call("PUT", f"/{registry}/{name}")
            reply = self._call("PUT", path, body)
        return int(reply["resource_provider_generation"])

    def _call(self, method: str, path: str, body: object = None, **query: str | list[str]) -> Any:
        response = self._request(method, path, body, **query)
        return response.json() if response.content else None

    def _request(
        self, method: str, path: str, body: object = None, **query: str | list[str]
    ) -> requests.Response:
        response = self._service.request(method, path, body, **query)
        if not response.ok:
            raise _refusal(method, path, response)
        return response


def _provider(body: Mapping[str, Any]) -> Provider:
    return Provider(body["uuid"], body["name"], body["parent_provider_uuid"], body["generation"])


def _refusal(method: str, path: str, response: requests.Response) -> Refused:
    try:
        error = response.json()["errors"][0]
        code, detail = error["code"], " ".join(error["detail"].split())
    except (ValueError, LookupError, TypeError):
        # Not Placement's own error, so its status says nothing about the provider.
        return Refused(f"Placement's address answered {response.status_code} to {method} {path}.")
    kind = _BY_CODE.get(code) or _BY_STATUS.get(response.status_code, Refused)
    return kind(f"Placement answered {response.status_code} to {method} {path}: {detail}")
