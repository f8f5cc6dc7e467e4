"""The load generator: a fleet's agents, in a process of their own, on hardware that does all at once."""

import json
import multiprocessing
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from benchmarks.fleet import hardware
from benchmarks.fleet.wire import Call, Script, Wire, primitive
from cyborg.common.loop import SpreadPace
from cyborg.objects.errors import Unavailable
from cyborg.objects.reports import (
    DeviceIdentity,
    Hardware,
    Heartbeat,
    HostReport,
    RecordedHolder,
    Report,
    RestoredHandle,
)
from cyborg.objects.states import Action, OperationEvent
from cyborg.objects.tasks import ClaimTask, Outcome
from cyborg.rpc import calls

_DATA = "cyborg_object.data"
_EMPTY_HOST = HostReport(
    provider_names=[],
    standalone=False,
    version="",
    boot_id="",
    heartbeat_interval=0,
    hardware=Hardware(devices=[], unreadable={}, failed_drivers={}, bystanders={}),
)


class Holder(NamedTuple):
    """What an agent has on its disk of a held card."""

    host: str
    address: str
    ids: str
    handle_key: str
    handle_uuid: str
    request_uuid: str
    consumer_uuid: str
    tenancy: str
    # JSON.
    prepared_info: str | None

    def recorded(self) -> RecordedHolder:
        return RecordedHolder(
            device=DeviceIdentity(address=self.address, ids=self.ids),
            handle_key=self.handle_key,
            handle_uuid=self.handle_uuid,
            request_uuid=self.request_uuid,
            consumer_uuid=self.consumer_uuid,
        )

    def restored(self) -> RestoredHandle:
        return RestoredHandle(
            handle_uuid=self.handle_uuid,
            request_uuid=self.request_uuid,
            tenancy=self.tenancy,
            info=json.loads(self.prepared_info or "null"),
        )


@dataclass(slots=True)
class _Host:
    name: str
    uuid: str
    model: str
    boots: int = 0
    # By target: whether it was woken again while its worker ran.
    workers: dict[str, bool] = field(default_factory=dict)
    urgent: set[str] = field(default_factory=set)
    holders: list[Holder] = field(default_factory=list)

    def beat(self, *, with_holders: bool = False) -> Heartbeat:
        # A conductor only compares digests, so the report need not be built until it is asked for.
        return Heartbeat(
            agent_uuid=self.uuid,
            name=self.name,
            digest=f"{self.name}/{self.boots}",
            holders_digest=self.name if self.holders else None,
            holders=[one.recorded() for one in self.holders] if with_holders else None,
        )

    def report(self, sequence: int) -> dict[str, Any]:
        restored = [one.restored() for one in self.holders] or None
        report = primitive(
            Report(heartbeat=self.beat(), sequence=sequence, host=_EMPTY_HOST, restored=restored)
        )
        report[_DATA]["host"] = hardware.report_of(self.model, self.name, f"boot-{self.boots}")
        return report


class _Fleet:
    def __init__(self, address: str, interval: int) -> None:
        self.wire = Wire(address, partial(self._wake, urgent=True))
        self._interval = interval
        self._hosts: dict[str, _Host] = {}
        self._unheard: set[str] = set()

    def add(self, numbers: Iterable[int], model: str, already_running: bool) -> None:
        for number in numbers:
            host = _Host(hardware.host_name(number), hardware.agent_uuid(number), model)
            self._hosts[host.name] = host
            pace = SpreadPace(self._interval)
            self.wire.start(self._heartbeats(host, pace), pace.after_success() if already_running else 0)

    def record(self, holders: Iterable[Holder]) -> None:
        for holder in holders:
            self._hosts[holder.host].holders.append(holder)

    def restart(self, reboot: bool) -> None:
        """All in the same instant."""
        self.wire.drop_all_scripts()
        self._unheard = set(self._hosts)
        for host in self._hosts.values():
            host.boots += reboot
            host.workers.clear()
            self.wire.start(self._boot(host))

    def repeat_heartbeat(self, number: int, times: int) -> None:
        def script() -> Script:
            for _ in range(times):
                yield Call(calls.HEARTBEAT, self._hosts[hardware.host_name(number)].beat(), background=True)

        self.wire.start(script())

    def counts(self) -> Counter[str]:
        return self.wire.answered + Counter(unheard=len(self._unheard))

    def _boot(self, host: _Host) -> Script:
        # The greeting of cyborg-agent, which it does not wait long for.
        self.wire.start(self._greet())
        yield from self._heartbeats(host, SpreadPace(self._interval))

    def _greet(self) -> Script:
        with suppress(Unavailable):
            yield Call(calls.HEARTBEAT, Heartbeat(agent_uuid="", name="", digest=""), background=True)

    def _heartbeats(self, host: _Host, pace: SpreadPace) -> Script:
        while True:
            try:
                reply = yield Call(calls.HEARTBEAT, host.beat(), background=True)
                self._unheard.discard(host.name)
                if reply.report_sequence is not None:
                    reply = yield Call(calls.REPORT, host.report(reply.report_sequence), background=True)
                if reply.wants_holders:
                    reply = yield Call(calls.HEARTBEAT, host.beat(with_holders=True), background=True)
            except Unavailable:
                yield pace.after_failure()
            else:
                self._wake(host.name, reply.targets)
                yield pace.after_success()

    def _wake(self, name: str, targets: Iterable[str], *, urgent: bool = False) -> None:
        # Another name is that of a real agent.
        if host := self._hosts.get(name):
            for target in targets:
                if target not in host.workers:
                    self.wire.start(self._work(host, target))
                host.workers[target] = True
                if urgent:
                    host.urgent.add(target)

    def _work(self, host: _Host, target: str) -> Script:
        while host.workers[target]:
            host.workers[target] = False
            try:
                background = target not in host.urgent
                claimed = yield Call(
                    calls.CLAIM_TASK, ClaimTask(agent_uuid=host.uuid, target=target), background
                )
                if task := claimed.task:
                    done = Outcome(
                        operation_uuid=task.operation_uuid, token=task.token, event=OperationEvent.SUCCEED
                    )
                    answer = yield Call(calls.FINISH_TASK, done, background and task.action is Action.RESTORE)
                    host.workers[target] |= answer.target_has_more
            except Unavailable:
                host.workers[target] = True
                yield 1.0
        del host.workers[target]
        host.urgent.discard(target)


def _serve(orders: Connection, address: str, interval: int) -> None:
    # Real agents have processors of their own.
    os.nice(5)
    fleet = _Fleet(address, interval)
    while True:
        for _ in range(10):
            fleet.wire.run_briefly()
        if orders.poll():
            name, arguments = orders.recv()
            orders.send(getattr(fleet, name)(*arguments))


class Agents:
    """The way to the generator's process."""

    def __init__(self, orders: Connection, pid: int) -> None:
        self._orders = orders
        self.pid = pid

    @classmethod
    @contextmanager
    def running(cls, address: str, interval: int) -> Iterator["Agents"]:
        context = multiprocessing.get_context("spawn")
        ours, theirs = context.Pipe()
        process = context.Process(target=_serve, args=(theirs, address, interval), daemon=True)
        process.start()
        theirs.close()
        try:
            yield cls(ours, process.pid or 0)
        finally:
            process.kill()
            process.join()

    def add(self, numbers: range, model: str, *, already_running: bool = False) -> None:
        self._order("add", numbers, model, already_running)

    def record(self, holders: list[Holder]) -> None:
        self._order("record", holders)

    def restart(self, *, reboot: bool) -> None:
        self._order("restart", reboot)

    def repeat_heartbeat(self, number: int, times: int) -> None:
        self._order("repeat_heartbeat", number, times)

    def counts(self) -> Counter[str]:
        """Answers so far by method; calls that `failed` or `timed out`; hosts `unheard` since a restart."""
        return Counter(self._order("counts"))

    def _order(self, name: str, *arguments: object) -> Any:
        self._orders.send((name, arguments))
        return self._orders.recv()
