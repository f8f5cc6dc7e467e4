"""Comparing the planned records with Placement, which is only read. The conductors make the repairs."""

from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import timedelta
from functools import cache

from cyborg.objects import names
from cyborg.objects.states import DeviceStatus, HandleState
from cyborg.openstack.placement import BadReference, Placement
from cyborg.takeover.findings import Damage, Row
from cyborg.takeover.plan import Plan

# No list shows whether a provider that has no room is also reserved. Asking about this many takes seconds.
_FULL_PROVIDERS_ASKED_ABOUT = 500


class Survey:
    """A call for each provider would take minutes in a large cloud, so lists pick out the doubtful ones."""

    def __init__(self, placement: Placement) -> None:
        self._placement = placement
        self._providers = {provider.uuid: provider for provider in placement.providers()}
        self._with_room = cache(self._list_with_room)
        self._full_providers = 0

    def root_names(self) -> dict[str, str]:
        return {
            uuid: self._providers[provider.parent_uuid].name
            for uuid, provider in self._providers.items()
            if provider.parent_uuid in self._providers
        }

    def compare(self, plan: Plan, audit_interval: timedelta) -> None:
        """Add to the plan's findings, and set when each provider is published and audited."""
        roots = {one.name: uuid for uuid, one in self._providers.items() if one.parent_uuid is None}
        for host in plan.hosts:
            host["root_provider_uuid"] = roots.get(host["hostname"])
        devices = {device["id"]: device for device in plan.devices}
        holders = {request["handle_id"]: request for request in plan.requests}
        for deployable in plan.deployables:
            held = [holders[one["id"]] for one in plan.handles_of(deployable) if _takes_a_unit(one)]
            if deployable["provider_uuid"] not in self._providers:
                # Its host may be long gone, so it waits for the agent's word.
                deployable.update(publish_due=None, audit_due=None, unallocated=len(held))
                text = "Placement does not have it. It is made again when its agent reports."
                plan.findings.add(Damage.MISSING_PROVIDER, _label(deployable), text)
                continue
            device = devices[deployable["device_id"]]
            if self._is_in_order(plan, deployable, device, held):
                # A host's providers are audited together, and the hosts in turn.
                deployable["audit_due"] += audit_interval * device["host_id"] / len(plan.hosts)
        self._name_strays(plan)
        if (unasked := self._full_providers - _FULL_PROVIDERS_ASKED_ABOUT) > 0:
            text = f"{unasked} more may be reserved as well. The conductors' audit corrects any that is."
            plan.findings.add(Damage.NOT_CHECKED, "providers that are fully held", text)

    def _is_in_order(self, plan: Plan, deployable: Row, device: Row, held: Sequence[Row]) -> bool:
        uuid, resource_class = deployable["provider_uuid"], deployable["resource_class"]
        total, is_enabled = deployable["num_accelerators"], device["status"] is DeviceStatus.ENABLED
        free = max(total - len(held), 0)
        has_enough = not free or uuid in self._with_room(resource_class, free)
        if is_enabled and has_enough and uuid not in self._with_room(resource_class, free + 1):
            self._full_providers += not free
            if free or self._full_providers > _FULL_PROVIDERS_ASKED_ABOUT:
                return True
            return self._has_its_inventory(plan, deployable, device)
        is_in_order = self._has_its_inventory(plan, deployable, device)
        allocations: Mapping[str, Mapping[str, int]] = self._placement.consumers_of(uuid) if held else {}
        left = Counter({server: has.get(resource_class, 0) for server, has in allocations.items()})
        for request in held:
            left[request["instance_uuid"]] -= 1
            if left[request["instance_uuid"]] < 0:
                text = (
                    f"Placement has nothing for its server {request['instance_uuid']!r}. It stays Bound, "
                    "and is released if Nova says that the server is deleted or elsewhere."
                )
                plan.findings.add(Damage.NO_ALLOCATION, f"request {request['uuid']}", text)
                is_in_order = False
        return is_in_order

    def _has_its_inventory(self, plan: Plan, deployable: Row, device: Row) -> bool:
        total, resource_class = deployable["num_accelerators"], deployable["resource_class"]
        inventory = self._placement.inventories(deployable["provider_uuid"]).get(resource_class)
        found = (inventory.total, inventory.reserved) if inventory else (0, 0)
        if found == (total, 0 if device["status"] is DeviceStatus.ENABLED else total):
            return True
        text = (
            f"Placement has {found[0]} of {resource_class} with {found[1]} reserved, but it has {total} "
            f"and its device is {device['status']}. A conductor corrects Placement."
        )
        plan.findings.add(Damage.WRONG_INVENTORY, _label(deployable), text)
        deployable["publish_due"] = plan.findings.now
        return False

    def _list_with_room(self, resource_class: str, amount: int) -> frozenset[str]:
        try:
            found = self._placement.providers(resources=f"{resource_class}:{amount}")
        except BadReference:
            return frozenset()
        return frozenset(provider.uuid for provider in found)

    def _name_strays(self, plan: Plan) -> None:
        ours = {deployable["provider_uuid"] for deployable in plan.deployables}
        for uuid, provider in self._providers.items():
            # Nova's and Neutron's providers get their UUIDs in other ways.
            if uuid not in ours and uuid == names.provider_uuid(provider.name):
                text = "No deployable has it. It is left alone: unless an agent reports it, reserve it."
                plan.findings.add(Damage.STRAY_PROVIDER, f"provider {uuid} ({provider.name!r})", text)


def _takes_a_unit(handle: Row) -> bool:
    return handle["state"] is HandleState.HELD and not handle["companion"]


def _label(deployable: Row) -> str:
    return f"provider {deployable['provider_uuid']} ({deployable['name']!r})"
