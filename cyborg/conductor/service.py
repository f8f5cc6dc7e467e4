"""The conductor: the only writer of the database. It keeps no state, so any number can run."""

import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from oslo_config import cfg

from cyborg.common.clock import Clock
from cyborg.common.loop import Loop, Pace
from cyborg.common.waiting import result_within
from cyborg.conductor import profiles
from cyborg.conductor.allocation import changes, patching, requests
from cyborg.conductor.imported import hosts as imported_hosts
from cyborg.conductor.imported import owners, renamed_hosts
from cyborg.conductor.inventory import (
    attributes,
    concerns,
    heartbeats,
    reports,
    rescans,
    retirement,
    summaries,
)
from cyborg.conductor.inventory.liveness import SilenceWatch
from cyborg.conductor.metrics import Metrics
from cyborg.conductor.nova import events, leaks, removals
from cyborg.conductor.operations import (
    deadlines,
    dispatch,
    drains,
    maintenance,
    tasks,
    unknown_holders,
    whole_device,
)
from cyborg.conductor.operations.unknown_holders import AllocationsByProvider
from cyborg.conductor.peers import Peers
from cyborg.conductor.placement import removal, shrinking, size_classes
from cyborg.conductor.placement.audit import Audit, audit_now
from cyborg.conductor.placement.drift import DriftCheck
from cyborg.conductor.placement.nova_owned.changes import ServerWatch
from cyborg.conductor.placement.nova_owned.keeper import Keeper
from cyborg.conductor.placement.nova_watch import NovaWatch
from cyborg.conductor.placement.publisher import Publisher
from cyborg.conductor.transaction import Transaction, TransactionRunner
from cyborg.conductor.upgrading import CatchUp
from cyborg.conductor.usage import days, projects
from cyborg.conductor.usage import requests as usage
from cyborg.db.engine import Database
from cyborg.objects.commands import (
    ChangeRequests,
    CleanDevice,
    CreateOperation,
    Deleted,
    DeleteRequests,
    Done,
)
from cyborg.objects.errors import CyborgError, Unavailable
from cyborg.objects.tasks import Nudge
from cyborg.openstack.nova import Nova
from cyborg.openstack.placement import Placement
from cyborg.rpc import calls
from cyborg.rpc.calls import A, R
from cyborg.rpc.client import AgentClient
from cyborg.rpc.notifier import Notifier
from cyborg.rpc.server import Server, stop_together
from cyborg.rpc.throttle import Throttle
from cyborg.rpc.transport import Transport

LOG = logging.getLogger(__name__)
T = TypeVar("T")
OnDevice = TypeVar("OnDevice", CleanDevice, CreateOperation)
# A lone change goes out at once. Those that follow it closely go together, and take less from the binds.
_COALESCING = Pace(1, spacing=0.2)
# Seconds for which a release waits for Placement.
_RESERVATION_TIMEOUT = 3


class Conductor:
    def __init__(
        self, conf: cfg.ConfigOpts, database: Database, transport: Transport, clock: Clock | None = None
    ) -> None:
        self._notifier = Notifier(conf)
        self._transactions = transactions = TransactionRunner(
            database, conf, clock or database.now, self._after_commit, announces=self._notifier.enabled
        )
        self._metrics = Metrics(conf, transactions)
        self._peers = Peers(transactions, conf)
        transactions.pin = self._peers.pin
        self._agents = AgentClient(transport)
        self._placement = placement = Placement(conf)
        self._nova = nova = Nova(conf)
        self._throttle = Throttle()
        serves_binds, serves_reports = conf.conductor.role != "reports", conf.conductor.role != "binds"
        # Each has its own queue and threads, so no bind waits behind a fleet's reports.
        self._servers = []
        if serves_binds:
            self._servers.append(Server(transport, calls.CONDUCTOR, conf.host, pin=self._peers.pin))
        if serves_reports:
            self._servers.append(
                Server(transport, calls.BACKGROUND, conf.host, pin=self._peers.pin, throttle=self._throttle)
            )
        for server in self._servers:
            self._add_methods(server, conf)
        nova_watch = NovaWatch(transactions, placement)
        self._publisher = publisher = Publisher(transactions, placement, nova_watch)
        self._publishers = {
            urgent: Loop(name, partial(publisher.publish_due, urgent=urgent), _COALESCING)
            for urgent, name in ((True, "Placement publisher"), (False, "publisher of reports and audits"))
        }
        self._keeper = Loop("keeper of Nova's devices", Keeper(transactions, placement, nova).look_at_due, 1)
        self._events = Loop("Nova event sender", partial(events.send_due, transactions, nova), _COALESCING)
        self._notifications = Loop("notifier", self._notifier.flush, 60)
        self.loops = [
            Loop("conductor's heartbeat", self._peers.heartbeat, conf.periodic_interval),
            Loop("sweep", partial(deadlines.sweep, transactions), 1),
            *(self._loops_for_fleet(conf, nova_watch) if serves_reports else ()),
            *(self._loops_for_binds() if serves_binds else ()),
            *([self._publishers[False]] if serves_reports else ()),
            self._notifications,
        ]
        self.bookkeeping = self._bookkeeping() if serves_reports else []

    def _loops_for_binds(self) -> list[Loop]:
        """What carries a bind or a release to its end."""
        transactions, placement, nova = self._transactions, self._placement, self._nova
        return [
            Loop("wait for hard reboots", partial(removals.release_due, transactions, nova), 1),
            Loop("shrinking of allocations", partial(shrinking.shrink_due, transactions, placement), 1),
            Loop("watch on Nova's servers", ServerWatch(transactions, placement, nova).look, 2),
            self._publishers[True],
            self._keeper,
            self._events,
        ]

    def _loops_for_fleet(self, conf: cfg.ConfigOpts, nova_watch: NovaWatch) -> list[Loop]:
        """What keeps the records of all hosts, and their providers, true."""
        transactions, placement, nova = self._transactions, self._placement, self._nova
        return [
            Loop("watch for silent hosts", SilenceWatch(transactions).withdraw_silent_hosts, 2),
            Loop("check of drained hosts", partial(drains.restore_drains, transactions), 10),
            Loop("noting of concerns", partial(concerns.note, transactions), 10),
            Loop("check for drift", DriftCheck(transactions, placement, conf.host).check_if_due, 1),
            Loop("Placement audit", Audit(transactions, placement, nova_watch).audit_due, 1),
            Loop("look at Nova's providers", nova_watch.look, conf.periodic_interval),
            Loop("search for leaks", partial(leaks.release_leaked, transactions, placement, nova), 2),
            Loop("removal of retired providers", partial(removal.remove_retired, transactions, placement), 2),
            Loop("search for owners", partial(owners.ask_nova, transactions, nova), 5),
            Loop("search for renamed hosts", partial(renamed_hosts.check_again, transactions), 5),
            Loop("introduction of size classes", partial(size_classes.introduce, transactions), 10),
        ]

    def _bookkeeping(self) -> list[Loop]:
        """No bind, release or provider waits for these."""
        transactions = self._transactions
        catch_up = CatchUp(transactions, usage.catch_up, summaries.catch_up)
        return [
            Loop("catch-up with an earlier release", catch_up.run, 5),
            Loop("search for servers' projects", partial(projects.ask_nova, transactions, self._nova), 5),
            Loop("summing of usage", partial(days.sum_and_forget, transactions), Pace(300, spacing=1)),
            Loop(
                "summing up of hosts", partial(summaries.sum_up_changed, transactions), Pace(10, spacing=0.5)
            ),
        ]

    def listen(self) -> None:
        self._metrics.start()
        for server in self._servers:
            server.start()

    def start(self) -> None:
        # So that even the first reply names the right pin.
        with suppress(Unavailable):
            self._peers.heartbeat()
        self.listen()
        for loop in (*self.loops, *self.bookkeeping):
            loop.start()
        try:
            self._placement.check()
        except CyborgError as error:
            # Releases and binds work without it, so nothing else waits.
            LOG.warning("Waiting for Placement: %s", error.detail)

    def stop(self) -> None:
        stop_together(*self._servers)
        for loop in (*self.loops, *self.bookkeeping):
            loop.ask_to_stop()
        for loop in (*self.loops, *self.bookkeeping):
            loop.stop()
        self._metrics.stop()

    def _add_methods(self, server: Server, conf: cfg.ConfigOpts) -> None:
        transactions = self._transactions

        def serve_in_transaction(method: calls.Method[A, R], work: Callable[[Transaction, A], R]) -> None:
            server.serve(
                method, lambda message: transactions.run(lambda transaction: work(transaction, message))
            )

        def serve_with_allocations(
            method: calls.Method[OnDevice, R],
            work: Callable[[Transaction, OnDevice, AllocationsByProvider], R],
        ) -> None:
            def serve(message: OnDevice) -> R:
                found = unknown_holders.read_allocations(transactions, self._placement, message.device_uuid)
                return transactions.run(lambda transaction: work(transaction, message, found))

            server.serve(method, serve)

        serve_in_transaction(calls.CREATE_PROFILE, profiles.create)
        serve_in_transaction(calls.DESCRIBE_PROFILE, profiles.describe)
        serve_in_transaction(calls.DELETE_PROFILES, profiles.delete)
        serve_in_transaction(calls.CREATE_REQUESTS, requests.create)
        serve_in_transaction(calls.RECORD_REFUSAL, patching.record_refusal)
        serve_in_transaction(calls.SET_DEVICE_STATUS, drains.set_status)
        serve_in_transaction(calls.SET_HOST_DRAIN, drains.set_drain)
        serve_with_allocations(calls.CLEAN_DEVICE, maintenance.clean)
        serve_with_allocations(calls.CREATE_OPERATION, whole_device.create)
        serve_in_transaction(calls.CANCEL_OPERATION, maintenance.cancel)
        serve_in_transaction(calls.CREATE_ATTRIBUTE, attributes.create)
        serve_in_transaction(calls.DELETE_ATTRIBUTE, attributes.delete)
        serve_in_transaction(calls.RETIRE, retirement.retire)
        serve_in_transaction(calls.AUDIT_NOW, audit_now)
        serve_in_transaction(calls.REPORT_PROGRESS, tasks.record_progress)
        serve_in_transaction(calls.FINISH_TASK, tasks.finish)
        server.serve(calls.DELETE_REQUESTS, self._delete_requests)
        server.serve(calls.CHANGE_REQUESTS, self._change_requests)
        server.serve(calls.NOTE_LEFT_OUT, partial(removals.note_left_out, transactions, self._nova))
        server.serve(calls.CLAIM_TASK, partial(dispatch.claim, transactions, self._placement))
        server.serve(calls.PATCH_REQUESTS, partial(patching.patch, transactions, self._placement))
        server.serve(calls.RESCAN_HOST, partial(rescans.rescan, transactions, self._agents, conf))
        server.serve(
            calls.HEARTBEAT,
            partial(heartbeats.heartbeat, transactions, imported_hosts, self._throttle.accepts_reports),
        )
        server.serve(calls.CHECK_HEALTH, self._check_health)
        server.serve(calls.REPORT, partial(reports.report, transactions, imported_hosts))

    def _delete_requests(self, command: DeleteRequests) -> Deleted:
        return self._release(partial(requests.delete, command=command))

    def _change_requests(self, command: ChangeRequests) -> Done:
        """What Placement does not take at once is left to a loop."""
        if ids := self._release(partial(changes.apply, command=command)):
            shrink = partial(shrinking.shrink, self._transactions, self._placement, ids)
            with suppress(Unavailable):
                result_within(shrink, _RESERVATION_TIMEOUT)
        return Done()

    def _release(self, work: Callable[[Transaction], T]) -> T:
        """The allocation is freed next, and Placement would then offer cards that are not clean."""
        result, pool_ids = self._transactions.run(
            lambda transaction: (work(transaction), transaction.pools_to_reserve)
        )
        if pool_ids:
            result_within(partial(self._publisher.publish_now, pool_ids), _RESERVATION_TIMEOUT)
        return result

    def _check_health(self, nothing: Done) -> Done:
        """Only a real write shows that the database takes writes."""
        self._peers.heartbeat()
        return Done()

    def _after_commit(self, transaction: Transaction) -> None:
        """All of this only makes work start sooner; the work itself is in the database."""
        self._metrics.count(transaction.ended)
        for agent_name, targets in transaction.nudges.items():
            try:
                self._agents.nudge(agent_name, Nudge(targets=sorted(targets)))
            except Unavailable as error:
                LOG.debug("%s", error.detail)
        for urgent in transaction.wakes_publishers:
            self._publishers[urgent].wake()
        if transaction.wakes_keeper:
            self._keeper.wake()
        if transaction.wakes_events:
            self._events.wake()
        if transaction.notifications and transaction.announces:
            for event_type, payload in transaction.notifications:
                self._notifier.enqueue(event_type, payload)
            self._notifications.wake()
