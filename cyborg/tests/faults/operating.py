"""The operator, who follows the rules in doc/faults.md and no others."""

from contextlib import suppress

from cyborg.tests.faults.neighbours import Client, Outage
from cyborg.tests.faults.rack import PUBLIC_FUNCTION
from cyborg.tests.support.clients import ADMIN

# A host that takes over an agent's record reports none of its devices.
_WENT_MISSING = ("missing from its host", "out of Cyborg's hands")


class Operator:
    def __init__(self, cloud, journal, tenants):
        self.api = Client(cloud.url, ADMIN, journal.server_error)
        # The consumers of living tenants that a restore has made the database forget.
        self.forgotten = set()
        # The devices that are due for a clean since a restore, each with that operation once there is one.
        self.unswept = {}
        self._cloud = cloud
        self._journal = journal
        self._tenants = tenants
        self._restores = 0
        deployables = self.api.deployables()
        self._device_of = {one["rp_uuid"]: one["device_uuid"] for one in deployables}
        self._deployable_of = {one["device_uuid"]: one["uuid"] for one in deployables}

    def make_round(self, random, *, with_routine):
        with self._cloud.console, suppress(Outage):
            if self._restores != self._cloud.restores:
                self._restores = self._cloud.restores
                self.unswept = dict.fromkeys(self._deployable_of)
            requests = {one["uuid"]: one for one in self.api.requests()}
            self._delete_revived_claims(requests)
            occupied = self._find_forgotten_tenants(requests)
            devices = [one for one in self.api.devices() if one["uuid"] not in occupied]
            for device in devices:
                if device["device_state"] == "error":
                    self._clean_quarantined(device)
                elif device["uuid"] in self.unswept and device["device_state"] == "available":
                    self._sweep(device)
            if with_routine:
                self._do_routine_work(devices, random)

    def _delete_revived_claims(self, requests):
        """Cyborg itself finds those of servers, by asking Nova."""
        for uuid in requests:
            if (claim := self._tenants.former_claims.get(uuid)) and claim.restores < self._restores:
                self.api.delete(uuid, expect=None)
                self._journal.record("operator deleted a revived claim", uuid)

    def _find_forgotten_tenants(self, requests):
        """Return the devices that they have, or may be about to have."""
        found = [
            tenant
            for tenant in list(self._tenants.living.values())
            if tenant.restores < self._restores and not tenant.is_known_by(requests.get(tenant.request))
        ]
        self.forgotten = {tenant.consumer for tenant in found}
        return {self._device_of[tenant.offer.provider] for tenant in found}

    def _clean_quarantined(self, device):
        """The hardware never fails here, so only a restore or a replaced host needs an operator."""
        # It is refused if no handle is quarantined.
        if self.api.call("POST", f"/devices/{device['uuid']}/clean").ok:
            reason = device["health"]["reason"]
            detail = f"{device['hostname']} {device['type']}: {reason}"
            if device["uuid"] in self.unswept or any(words in reason for words in _WENT_MISSING):
                self._journal.record("operator cleaned a quarantine", detail)
            else:
                self._journal.violation("leaked handle", detail)

    def _sweep(self, device):
        uuid = device["uuid"]
        state = self.unswept[uuid] and self.api.get(f"/operations/{self.unswept[uuid]}")["state"]
        if state == "succeeded":
            del self.unswept[uuid]
        elif state in (None, "failed"):
            self.unswept[uuid] = self._start("clean", device_uuid=uuid)

    def _do_routine_work(self, devices, random):
        action = random.choice(("clean", "reset", "program"))
        able = [
            one for one in devices if one["device_state"] == "available" and action in one["capabilities"]
        ]
        if not able:
            return
        device = random.choice(able)
        if action == "program":
            self._start(
                action, deployable_uuid=self._deployable_of[device["uuid"]], image_uuid=PUBLIC_FUNCTION
            )
        else:
            self._start(action, device_uuid=device["uuid"])

    def _start(self, action, **target):
        answer = self.api.call("POST", "/operations", {"action": action, **target})
        if not answer.ok:
            return None
        self._journal.record(f"operator's {action}", answer.json()["uuid"])
        return answer.json()["uuid"]
