"""The load: Nova's servers and standalone claims, which come, mark their devices and go."""

import time
from contextlib import suppress
from dataclasses import dataclass, field

from cyborg.tests.faults.cloud import REQUEST_EXPIRY
from cyborg.tests.faults.neighbours import Client, Outage
from cyborg.tests.faults.processes import Abandoned
from cyborg.tests.faults.rack import PROJECT, Offer
from cyborg.tests.faults.tenancies import Tenancy
from cyborg.tests.support.clients import SERVICE_TOKEN, new_uuid

_POLL, _LONGEST_POLL = 0.4, 1.5
_LONGEST_LINGER = 5
_PAUSE_AFTER_A_REFUSAL = 2
# The shares of tenants who bind without asking Placement, as if it were behind; who give up in the middle
# of a bind; who still have the device open at its release; and of servers that Nova never tells us are gone.
_PUSHY, _IMPATIENT, _LINGERING, _LEAKING = 0.1, 0.05, 0.2, 0.03


@dataclass
class Tenant:
    offer: Offer
    amount: int
    image: str | None
    is_server: bool
    # How often the database had been restored when it came.
    restores: int
    consumer: str = field(default_factory=new_uuid)
    came_at: float = field(default_factory=time.monotonic)
    request: str | None = None
    # Set once it has seen its request Bound.
    handle: str | None = None

    def age(self):
        return time.monotonic() - self.came_at

    def is_known_by(self, request):
        """Whether that is its request, with what it was given."""
        return (
            request is not None and self.handle is not None and request["attach_handle_uuid"] == self.handle
        )


class Tenants:
    def __init__(self, cloud, journal, classes, is_over):
        """`classes` has the resource class of each offer."""
        self.living = {}
        # The claims that have ended, by their requests.
        self.former_claims = {}
        self._is_over = is_over
        self._cloud = cloud
        self._journal = journal
        self._classes = classes
        self._refused_at = {}
        self._nova = Client(
            cloud.url, f"{PROJECT}:member,reader", journal.server_error, service_token=SERVICE_TOKEN
        )
        self._claimer = Client(cloud.url, f"{PROJECT}:admin,member,reader", journal.server_error)

    def live_once(self, random, stays_on):
        """A tenant comes, keeps its device while `stays_on(tenant)` says so, and goes."""
        (offer,) = random.choices(list(self._classes), [one.weight for one in self._classes])
        is_server = offer.for_nova and random.random() < 0.5
        amount, image = random.choice(offer.amounts), random.choice(offer.images)
        tenant = Tenant(offer, amount, image, is_server, self._cloud.restores)
        is_pushy = random.random() < _PUSHY
        if not (is_pushy or (self._fits(tenant) and self._allocate(tenant))):
            self._sleep(_POLL / 2)
            return
        self.living[tenant.consumer] = tenant
        if is_server:
            self._cloud.nova.servers[tenant.consumer] = offer.host
        if self._bind(tenant) and random.random() >= _IMPATIENT and (request := self._wait(tenant)):
            self._use(tenant, request, random, stays_on)
        else:
            self._release(tenant)
        if not is_pushy:
            self._cloud.placement.tries("DELETE", f"/allocations/{tenant.consumer}")
        self._cloud.nova.servers.pop(tenant.consumer, None)
        if not is_server:
            self.former_claims[tenant.request] = tenant
        del self.living[tenant.consumer]

    def _fits(self, tenant):
        """Placement's refusals are dear."""
        if time.monotonic() < self._refused_at.get(tenant.offer, 0) + _PAUSE_AFTER_A_REFUSAL:
            return False
        taken = sum(one.amount for one in list(self.living.values()) if one.offer == tenant.offer)
        return taken + tenant.amount <= tenant.offer.capacity

    def _allocate(self, tenant):
        resources = {self._classes[tenant.offer]: tenant.amount}
        body = {
            "allocations": {tenant.offer.provider: {"resources": resources}},
            "consumer_generation": None,
            "consumer_type": "INSTANCE",
            "project_id": PROJECT,
            "user_id": PROJECT,
        }
        with self._cloud.placement.scheduler:
            answer = self._cloud.placement.tries("PUT", f"/allocations/{tenant.consumer}", body)
        if answer is None:
            self._refused_at[tenant.offer] = time.monotonic()
        return answer is not None

    def _bind(self, tenant):
        """Return whether the bind was accepted."""
        api, offer = self._api(tenant), tenant.offer
        try:
            (tenant.request,) = api.create(offer.profile(tenant.amount, tenant.image))
            answer = api.bind([tenant.request], offer.host, offer.provider, tenant.consumer, expect=None)
        except Outage:
            self._journal.record("claim met an outage")
            self._sleep(_POLL)
            return False
        if answer.status_code != 202:
            self._journal.record("bind refused", f"{tenant.request} {answer.text}")
        return answer.status_code == 202

    def _wait(self, tenant):
        """The request, if it becomes Bound."""
        self._sleep(_POLL)
        while (request := self._look_up(tenant)) and request["state"] == "BindStarted":
            self._sleep(min(max(_POLL, tenant.age() / 2), _LONGEST_POLL))
        state = request and request["state"]
        if state == "BindFailed":
            self._journal.record("bind failed", f"{tenant.request} {request['failure_reason']}")
            if " within " in request["failure_reason"]:
                self._journal.violation("stuck request", f"{tenant.request}: {request['failure_reason']}")
        # One that has failed may have expired before it was looked at.
        elif state != "Bound" and tenant.age() < REQUEST_EXPIRY:
            self._lost(tenant, request)
        return request if state == "Bound" else None

    def _use(self, tenant, request, random, stays_on):
        tenant.handle = request["attach_handle_uuid"]
        host, bind_seconds = self._cloud.hosts[tenant.offer.host], tenant.age()
        unit = tenant.offer.unit(host, request)
        tenancy = Tenancy(self._journal, host, unit, tenant.request)
        if not tenancy.begin(tenant.image):
            self._release(tenant)
            return
        self._journal.record("allocation", f"{tenant.request} {host.name} {unit.name}")
        self._journal.record(f"allocation of {tenant.offer.name}")
        while stays_on(tenant):
            if random.random() < 0.5:
                tenancy.stop()
            self._sleep(random.uniform(0, 0.5))
            tenancy.use()
        if not tenant.is_known_by(request := self._look_up(tenant)):
            self._lost(tenant, request)
        tenancy.use()
        if random.random() < _LINGERING:
            tenancy.is_lingering = True
            self._release(tenant)
            # Long enough for a wrong reclaim, on a machine of any speed.
            self._sleep(min(2 * bind_seconds, _LONGEST_LINGER))
            tenancy.use_if_running()
            tenancy.end()
            return
        tenancy.end()
        if tenant.is_server and random.random() < _LEAKING:
            self._journal.record("request leaked by Nova", tenant.request)
        else:
            self._release(tenant)

    def _lost(self, tenant, request):
        if tenant.restores == self._cloud.restores:
            self._journal.violation("lost request", f"{tenant} finds {request}")
        else:
            self._journal.record("request forgotten by a restore", tenant.request)

    def _look_up(self, tenant):
        answer = self._insist(tenant, "GET", 200)
        return answer.json() if answer.ok else None

    def _release(self, tenant):
        if tenant.request:
            self._insist(tenant, "DELETE", 204)
            self._journal.record("release", tenant.request)

    def _insist(self, tenant, method, success):
        while True:
            with suppress(Outage):
                answer = self._api(tenant).call(method, f"/accelerator_requests/{tenant.request}")
                assert answer.status_code in (success, 404), answer.text
                return answer
            self._sleep(_POLL)

    def _api(self, tenant):
        return self._nova if tenant.is_server else self._claimer

    def _sleep(self, seconds):
        if self._is_over.wait(seconds):
            raise Abandoned
