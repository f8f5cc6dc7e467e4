"""The conductor's Prometheus endpoint: its own work, and the queues that all conductors share."""

import threading
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from wsgiref.simple_server import WSGIServer

import sqlalchemy as sa
from oslo_config import cfg
from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, start_http_server
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from cyborg.common.ports import check_port_is_free
from cyborg.conductor.transaction import Ended, TransactionRunner
from cyborg.db.models import Deployable, Host, Operation, Request, UsageRecord
from cyborg.objects.errors import Unavailable
from cyborg.objects.states import UNFINISHED_STATES, Action, BindOutcome, OperationState

# Seconds: from a fake device's bind, past Nova's timeout, to a large disk's erase.
_BUCKETS = (0.05, 0.25, 1, 2.5, 5, 15, 45, 120, 300, 1800, 7200)
_FINISHED = (OperationState.SUCCEEDED, OperationState.FAILED)
# A range, which every database answers from the column's index.
_EVER = (datetime(1970, 1, 1), datetime(9000, 1, 1))


class Metrics:
    def __init__(self, conf: cfg.ConfigOpts, transactions: TransactionRunner) -> None:
        self._options = conf.metrics
        self._server: WSGIServer | None = None
        self._registry = registry = CollectorRegistry()
        self._binds = Counter(
            "cyborg_binds", "Requests whose bind this conductor ended.", ["outcome"], registry=registry
        )
        self._bind_seconds = Histogram(
            "cyborg_bind_seconds",
            "From the acceptance of a bind until its request is Bound.",
            buckets=_BUCKETS,
            registry=registry,
        )
        self._operations = Counter(
            "cyborg_operations",
            "Operations that this conductor saw end.",
            ["action", "outcome"],
            registry=registry,
        )
        self._operation_seconds = Histogram(
            "cyborg_operation_seconds",
            "From the queueing of an operation until it succeeded.",
            ["action"],
            buckets=_BUCKETS,
            registry=registry,
        )
        # An alert on an increase would miss the first failure of a series that begins with it.
        for outcome in BindOutcome:
            self._binds.labels(outcome)
        for action in Action:
            for state in _FINISHED:
                self._operations.labels(action, state)
        ProcessCollector(registry=registry)
        registry.register(_Queues(transactions))

    def start(self) -> None:
        if self._options.enabled:
            address, port = self._options.host_ip, self._options.port
            check_port_is_free(address, port, "[metrics] port")
            self._server, _ = start_http_server(port, address, self._registry)

    def stop(self) -> None:
        if server := self._server:
            server.shutdown()
            server.server_close()

    def count(self, ended: Iterable[Ended]) -> None:
        for action, outcome, seconds in ended:
            if action is None:
                self._binds.labels(outcome).inc()
            else:
                self._operations.labels(action, outcome).inc()
            if outcome is BindOutcome.BOUND:
                self._bind_seconds.observe(seconds)
            elif outcome is OperationState.SUCCEEDED:
                self._operation_seconds.labels(action).observe(seconds)


class _Queues(Collector):
    """Read from the database at each scrape, so every conductor gives the same figures."""

    def __init__(self, transactions: TransactionRunner) -> None:
        self._transactions = transactions
        # However many scrape, they take one connection from the binds.
        self._one_at_a_time = threading.Lock()

    def collect(self) -> Iterator[GaugeMetricFamily]:
        try:
            with self._one_at_a_time:
                gauges = list(self._read(self._transactions.now()))
        except Unavailable:
            gauges = []
        yield from gauges
        yield GaugeMetricFamily("cyborg_database_up", "1 if the queues could be read.", bool(gauges))

    def _read(self, now: datetime) -> Iterator[GaugeMetricFamily]:
        read, count = self._transactions.read, sa.func.count()
        kind = (Operation.action, Operation.state)
        unfinished = sa.select(*kind, count, sa.func.min(Operation.created_at))
        rows = read(unfinished.where(Operation.finished_at.is_(None)).group_by(*kind))
        yield from _length_and_age(
            GaugeMetricFamily("cyborg_unfinished_operations", "Operations.", labels=["action", "state"]),
            GaugeMetricFamily(
                "cyborg_oldest_unfinished_operation_seconds", "Its age.", labels=["action", "state"]
            ),
            {(action, state): (0, now) for action in Action for state in UNFINISHED_STATES}
            | {(action, state): (number, since) for action, state, number, since in rows},
            now,
        )
        due = sa.select(Deployable.publish_urgent, count, sa.func.min(Deployable.unpublished_since))
        rows = read(due.where(Deployable.publish_due.between(*_EVER)).group_by(Deployable.publish_urgent))
        queues = {True: ("urgent",), False: ("background",)}
        yield from _length_and_age(
            GaugeMetricFamily(
                "cyborg_unpublished_providers", "Those that Placement lacks a change of.", labels=["queue"]
            ),
            GaugeMetricFamily(
                "cyborg_publishing_lag_seconds", "The age of the oldest such change.", labels=["queue"]
            ),
            dict.fromkeys(queues.values(), (0, now))
            | {queues[is_urgent]: (number, since or now) for is_urgent, number, since in rows},
            now,
        )
        for name, about, chosen in (
            (
                "unsent_nova_events",
                "Binds whose end Nova has not heard of.",
                Request.event_due.between(*_EVER),
            ),
            (
                "unconfirmed_usage_records",
                "Those whose project Nova has not confirmed.",
                UsageRecord.project_check_due.between(*_EVER),
            ),
            ("agents_down", "Agents that have missed three heartbeats.", Host.is_down(now)),
        ):
            ((number,),) = read(sa.select(count).where(chosen))
            yield GaugeMetricFamily(f"cyborg_{name}", about, number)


def _length_and_age(
    lengths: GaugeMetricFamily,
    ages: GaugeMetricFamily,
    queues: Mapping[tuple[str, ...], tuple[int, datetime]],
    now: datetime,
) -> tuple[GaugeMetricFamily, GaugeMetricFamily]:
    for labels, (length, since) in queues.items():
        lengths.add_metric(labels, length)
        ages.add_metric(labels, max((now - since).total_seconds(), 0))
    return lengths, ages
