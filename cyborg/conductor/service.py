"""The conductor: the only writer of the database. It keeps no state, so any number can run."""

import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from oslo_config import cfg

from cyborg.common.clock import Clock, utcnow
from cyborg.common.loop import Loop, Pace
from cyborg.common.precedence import Precedence
from cyborg.conductor import profiles
from cyborg.conductor.allocation import binding, requests
from cyborg.conductor.imported import owners
from cyborg.conductor.inventory import attributes, heartbeats, rescans, retirement
from cyborg.conductor.inventory.liveness import SilenceWatch
from cyborg.conductor.nova import events, leaks
from cyborg.conductor.operations import deadlines, maintenance, tasks, whole_device
from cyborg.conductor.peers import Peers
from cyborg.conductor.placement import removal
from cyborg.conductor.placement.audit import Audit, audit_now
from cyborg.conductor.placement.publisher import Publisher
from cyborg.conductor.transaction import Transaction, TransactionRunner
from cyborg.db.engine import Database
from cyborg.objects.errors import CyborgError, Unavailable
from cyborg.objects.tasks import Nudge
from cyborg.openstack.nova import Nova
from cyborg.openstack.placement import Placement
from cyborg.rpc import calls
from cyborg.rpc.calls import A, R
from cyborg.rpc.lanes import Lanes
from cyborg.rpc.notifier import Notifier
from cyborg.rpc.transport import Transport

LOG = logging.getLogger(__name__)
# A lone change goes out at once. Those that follow it closely go together, and take less from the binds.
_COALESCING = Pace(1, spacing=0.2)


class Conductor:
    def __init__(
        self, conf: cfg.ConfigOpts, database: Database, transport: Transport, clock: Clock = utcnow
    ) -> None:
        self._notifier = Notifier(conf)
        self._transactions = transactions = TransactionRunner(
            database, conf, clock, self._after_commit, announces=self._notifier.enabled
        )
        self._peers = Peers(transactions, conf)
        self._agents = calls.AgentClient(transport)
        self._placement = placement = Placement(conf)
        nova = Nova(conf)
        self._lanes = Lanes(Precedence(), conf)
        self._server = self._endpoint(conf).server(transport, conf.host)
        publisher = Publisher(transactions, placement)
        self._publishers = {
            urgent: Loop(name, partial(publisher.publish_due, urgent=urgent), _COALESCING)
            for urgent, name in ((True, "Placement publisher"), (False, "publisher of reports and audits"))
        }
        self._events = Loop("Nova event sender", partial(events.send_due, transactions, nova), _COALESCING)
        self._notifications = Loop("notifier", self._notifier.flush, 60)
        self.loops = (
            Loop("conductor's heartbeat", self._peers.heartbeat, conf.periodic_interval),
            Loop("sweep", partial(deadlines.sweep, transactions), 1),
            Loop("watch for silent hosts", SilenceWatch(transactions).withdraw_silent_hosts, 2),
            Loop("Placement audit", Audit(transactions, placement).audit_due, 1),
            Loop("search for leaks", partial(leaks.release_leaked, transactions, placement, nova), 2),
            Loop("removal of retired providers", partial(removal.remove_retired, transactions, placement), 2),
            Loop("search for owners", partial(owners.ask_nova, transactions, nova), 5),
            *self._publishers.values(),
            self._events,
            self._notifications,
        )

    def listen(self) -> None:
        self._server.start(self._lanes)

    def start(self) -> None:
        # So that even the first reply names the right pin.
        with suppress(Unavailable):
            self._peers.heartbeat()
        self.listen()
        for loop in self.loops:
            loop.start()
        try:
            self._placement.check()
        except CyborgError as error:
            # Releases and binds work without it, so nothing else waits.
            LOG.warning("Waiting for Placement: %s", error.detail)

    def stop(self) -> None:
        self._server.stop()
        for loop in self.loops:
            loop.ask_to_stop()
        for loop in self.loops:
            loop.stop()

    def _endpoint(self, conf: cfg.ConfigOpts) -> calls.Endpoint:
        endpoint, transactions = calls.Endpoint(calls.CONDUCTOR, self._peers.pin), self._transactions

        def serve_in_transaction(method: calls.Method[A, R], work: Callable[[Transaction, A], R]) -> None:
            endpoint.serve(
                method, lambda message: transactions.run(lambda transaction: work(transaction, message))
            )

        serve_in_transaction(calls.CREATE_PROFILE, profiles.create)
        serve_in_transaction(calls.DELETE_PROFILES, profiles.delete)
        serve_in_transaction(calls.CREATE_REQUESTS, requests.create)
        serve_in_transaction(calls.RECORD_REFUSAL, binding.record_refusal)
        serve_in_transaction(calls.DELETE_REQUESTS, requests.delete)
        serve_in_transaction(calls.SET_DEVICE_STATUS, maintenance.set_status)
        serve_in_transaction(calls.CLEAN_DEVICE, maintenance.clean)
        serve_in_transaction(calls.CREATE_OPERATION, whole_device.create)
        serve_in_transaction(calls.CREATE_ATTRIBUTE, attributes.create)
        serve_in_transaction(calls.DELETE_ATTRIBUTE, attributes.delete)
        serve_in_transaction(calls.RETIRE, retirement.retire)
        serve_in_transaction(calls.AUDIT_NOW, audit_now)
        serve_in_transaction(calls.CLAIM_TASK, tasks.claim)
        serve_in_transaction(calls.REPORT_PROGRESS, tasks.record_progress)
        serve_in_transaction(calls.FINISH_TASK, tasks.finish)
        endpoint.serve(calls.PATCH_REQUESTS, partial(binding.patch, transactions, self._placement))
        endpoint.serve(calls.RESCAN_HOST, partial(rescans.rescan, transactions, self._agents, conf))
        endpoint.serve(
            calls.HEARTBEAT, partial(heartbeats.heartbeat, transactions, self._lanes.has_room_for_reports)
        )
        endpoint.serve(calls.REPORT, partial(heartbeats.report, transactions))
        return endpoint

    def _after_commit(self, transaction: Transaction) -> None:
        """All of this only makes work start sooner; the work itself is in the database."""
        for agent_name, targets in transaction.nudges.items():
            try:
                self._agents.nudge(agent_name, Nudge(targets=sorted(targets)))
            except Unavailable as error:
                LOG.debug("%s", error.detail)
        for urgent in transaction.wakes_publishers:
            self._publishers[urgent].wake()
        if transaction.wakes_events:
            self._events.wake()
        if transaction.notifications and transaction.announces:
            for event_type, payload in transaction.notifications:
                self._notifier.enqueue(event_type, payload)
            self._notifications.wake()
