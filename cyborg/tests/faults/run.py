"""One run: the load, the operator and the faults together, and then the verdict."""

import itertools
import threading
import time
import traceback
from contextlib import ExitStack, contextmanager, suppress
from random import Random

from cyborg.tests.faults import faults, rack
from cyborg.tests.faults.checker import Checker, available
from cyborg.tests.faults.cloud import Cloud
from cyborg.tests.faults.journal import Journal
from cyborg.tests.faults.operating import Operator
from cyborg.tests.faults.tenants import Abandoned, Tenants
from cyborg.tests.support.clients import Api

# Only ever reached by a run that fails.
_PATIENCE = 300
_VISITORS, _RESIDENTS = 6, 3
_ROUNDS_OF_A_RESIDENT = 3
_SECONDS_OF_A_ROUND = (0.5, 1, 1, 2, 3)
# Longer than every timeout, and than three heartbeats.
_SECONDS_OF_A_LONG_ROUND = 20


@contextmanager
def started(directory, mariadb, rabbitmq, placement_url, *, seed, offers=rack.OFFERS, defect=None):
    """A run whose devices are on offer, with no load yet."""
    with Cloud(directory, mariadb, rabbitmq, placement_url) as cloud:
        cloud.start(sorted({offer.host for offer in offers}), defect)
        run = Run(cloud, seed)
        try:
            run.put_on_offer(offers)
            yield run
        finally:
            run.abandon()


class Run:
    def __init__(self, cloud, seed):
        self.cloud = cloud
        self.journal = Journal(cloud.directory / "journal.log")
        self._seed = seed
        self._round = 0
        self._is_calm = self._is_closing = False
        self._tenants = None
        self._threads = []

    def put_on_offer(self, offers):
        placement, admin = self.cloud.placement, Api(self.cloud.url)
        self.wait_until_none(
            lambda: [one for one in offers if available(placement, one) != one.capacity - one.reserved]
        )
        self.checker = Checker(self.cloud, offers)
        classes = {offer: next(iter(found)) for offer, found in self.checker.inventories.items()}
        for offer, resource_class in classes.items():
            for amount, image in itertools.product(offer.amounts, offer.images):
                group = {f"resources:{resource_class}": str(amount)}
                admin.profile(
                    offer.profile(amount, image), group | ({"accel:bitstream_id": image} if image else {})
                )
        self._tenants = Tenants(self.cloud, self.journal, classes)
        self._operator = Operator(self.cloud, self.journal, self._tenants)

    def start_load(self, residents=_RESIDENTS):
        self._visitors = [self._spawn(f"visitor {number}", self._visit) for number in range(_VISITORS)]
        self._residents = [self._spawn(f"resident {number}", self._reside) for number in range(residents)]
        self._spawn("operator", self._operate)

    def inflict(self, count, allocations, long_share=0.0):
        """Spread `count` faults over at least so many allocations."""
        random, counts, done = self._random("faults"), self.journal.counts, 0
        for together in faults.rounds(self.cloud, self.checker, random, count):
            is_restore = any(fault.kind == faults.RESTORE for fault in together)
            if is_restore:
                self.cloud.dump_database()
                self.journal.record("dump")
            done += len(together)
            goal = max(allocations * done // count, counts["allocation"] + (8 if is_restore else 2))
            self.wait_until_none(lambda goal=goal: ["too few allocations"] * (counts["allocation"] < goal))
            with ExitStack() as stack:
                for fault in together:
                    self.journal.record(f"fault: {fault.kind}", " ".join(fault.subjects))
                    stack.enter_context(fault.inflict())
                seconds = random.choice(_SECONDS_OF_A_ROUND)
                time.sleep(_SECONDS_OF_A_LONG_ROUND if random.random() < long_share else seconds)
            self.cloud.start_what_is_down()
            self.journal.record("round ended")
            self._round += 1

    def go_on_until_each_has_happened(self, events):
        def lacking():
            if found := [event for event in events if not self.journal.counts[event]]:
                # A resident may be in the way.
                self._round += 1
            return found

        self.wait_until_none(lacking)

    def converge(self):
        """Let the visitors go, and return the seconds until all agrees with what the residents have."""
        began, self._is_calm = time.monotonic(), True
        self.wait_until_none(lambda: _running(self._visitors) or self.differences())
        self.journal.record("converged", f"with {len(self._tenants.living)} holders")
        return time.monotonic() - began

    def empty(self):
        """Let the residents go too, and wait until all is clean and on offer."""
        self._is_closing = True
        self.wait_until_none(
            lambda: (
                _running(self._residents)
                or [f"not cleaned since the restore: {uuid}" for uuid in list(self._operator.unswept)]
                or self.differences()
            )
        )

    def differences(self):
        return list(self.checker.differences(self._operator.api, list(self._tenants.living.values())))

    def wait_until_none(self, complaints):
        """A violation ends the wait at once."""
        deadline = time.monotonic() + _PATIENCE
        while True:
            found = complaints()
            assert not self.journal.violations, f"{self.journal.violations}; see {self.journal.path}"
            if not found:
                return
            assert time.monotonic() < deadline, f"Gave up on {found}; see {self.journal.path}"
            time.sleep(0.5)

    def abandon(self):
        self._is_calm = self._is_closing = True
        if self._tenants:
            self._tenants.is_over.set()
        # Without these, no thread can wait for an answer or for a lock.
        for service in (self.cloud.api, *self.cloud.agents.values()):
            service.close()
        for host in self.cloud.hosts.values():
            host.let_tenants_start()
        for thread in self._threads:
            thread.join(_PATIENCE)

    def _visit(self, random):
        while not self._is_calm:
            self._tenants.live_once(random, lambda tenant: random.random() < 0.6)

    def _reside(self, random):
        def stays_on(tenant):
            if self._is_calm:
                return not (self._is_closing or tenant.consumer in self._operator.forgotten)
            return self._round < last_round

        while not self._is_calm:
            last_round = self._round + random.randint(1, _ROUNDS_OF_A_RESIDENT)
            self._tenants.live_once(random, stays_on)

    def _operate(self, random):
        while not self._tenants.is_over.wait(0.7):
            self._operator.make_round(random, with_routine=not self._is_calm)

    def _spawn(self, name, work):
        def guarded():
            try:
                with suppress(Abandoned):
                    work(self._random(name))
            except Exception:
                self.journal.violation("surprise", f"{name}: {traceback.format_exc()}")

        self._threads.append(thread := threading.Thread(target=guarded, name=name, daemon=True))
        thread.start()
        return thread

    def _random(self, purpose):
        return Random(f"{self._seed} {purpose}")


def _running(threads):
    return [f"stuck request: {thread.name} has not finished" for thread in threads if thread.is_alive()]
