"""The agent: it reports its host's hardware, and pulls the work that is waiting for it."""

import logging
import socket
import threading
from collections.abc import Callable, Sequence
from functools import cache

from oslo_config import cfg

from cyborg.agent.adoption import Adoption
from cyborg.agent.restore import Restorer
from cyborg.agent.runner import Runner
from cyborg.agent.scanner import Scanner
from cyborg.agent.state import State
from cyborg.agent.workers import Worker, Workers
from cyborg.common import release
from cyborg.common.loop import Loop
from cyborg.drivers.delegation import Rules
from cyborg.drivers.loading import load_drivers
from cyborg.drivers.records import state_directory
from cyborg.host.machine import Machine
from cyborg.objects.commands import Done
from cyborg.objects.releases import CURRENT, Release
from cyborg.objects.reports import Hardware, Heartbeat, HeartbeatReply, Holding, HostReport, Report
from cyborg.objects.tasks import ClaimTask, Nudge
from cyborg.rpc import calls
from cyborg.rpc.transport import Transport

LOG = logging.getLogger(__name__)
_STOP_PATIENCE = 5


class Agent:
    def __init__(self, conf: cfg.ConfigOpts, machine: Machine, transport: Transport) -> None:
        self._conf = conf
        self._kernel = machine.kernel
        rules = Rules(conf, machine.kernel, load_drivers(conf, machine))
        self._state = State(state_directory(conf), machine.kernel.boot_id)
        self._scans = Loop("hardware scan", self.rescan, conf.agent.rescan_interval)
        self._scanner = Scanner(conf, machine, rules, self._state, self._scans.wake)
        self._scanning, self._reporting = threading.Lock(), threading.Lock()
        self._runner = Runner(conf, self._scanner, self._state)
        self._restorer = Restorer(self._scanner, self._state, self._runner)
        self._adoption = Adoption(self._scanner, self._state)
        self._conductor = calls.ConductorClient(transport)
        self._provider_names = _provider_names(conf)
        # The last scan, and its digest as each release gets it.
        self._latest: tuple[HostReport, Callable[[Release], str]] | None = None
        self._heartbeats = Loop(
            "heartbeat", lambda: self._workers.wake(self.heartbeat()), conf.periodic_interval
        )
        self._workers = Workers(self.worker, self._scans.wake)
        self._watches: list[Callable[[], None] | None] = []
        endpoint = calls.Endpoint(calls.AGENT)
        endpoint.serve(calls.NUDGE, self._on_nudge)
        self._server = endpoint.server(transport, conf.host)

    def start(self) -> None:
        if not self._scanner.drivers:
            LOG.warning("[agent] enabled_drivers is empty, so this host offers nothing.")
        try:
            self._watches.append(self._kernel.watch(self._scans.wake))
        except (ImportError, OSError) as error:
            LOG.warning("Device events cannot be watched (%s); changes show at the next timed scan.", error)
        self._watches += [driver.watch(self._scans.wake) for driver in self._scanner.drivers.values()]
        self.restore()
        self.rescan()
        self._server.start()
        self._scans.start()
        self._heartbeats.start()

    def stop(self) -> None:
        self._server.stop()
        for stop_watching in filter(None, self._watches):
            stop_watching()
        self._scans.stop()
        self._heartbeats.stop()
        # A worker that is stuck on its device keeps other agents out until the process ends.
        if self._workers.stop(_STOP_PATIENCE):
            self._state.close()

    def restore(self) -> None:
        self._restorer.restore_all()

    def rescan(self) -> None:
        with self._scanning:
            self._scan(self._adoption.holdings)

    def _scan(self, holdings: Sequence[Holding] | None) -> None:
        report = HostReport(
            provider_names=self._provider_names,
            standalone=self._conf.agent.standalone,
            version=release.version(),
            boot_id=self._kernel.boot_id(),
            heartbeat_interval=self._conf.periodic_interval,
            hardware=self._adoption.scan(holdings),
        )
        digest = cache(report.digest)
        if self._latest is None or digest(CURRENT) != self._latest[1](CURRENT):
            self._latest = (report, digest)
            _log_hardware(report.hardware)
            self._heartbeats.wake()
        self._restorer.restore_lapsed(report.hardware.devices)

    def heartbeat(self) -> list[str]:
        """Send the digest, and the report if it is asked for. Return the targets that have work."""
        with self._reporting:
            return self._send_heartbeat()

    def _send_heartbeat(self) -> list[str]:
        if self._latest is None:
            return []
        reply = self._send(None)
        # A late report of ours may have taken the first one's turn, and a take-over needs one more.
        for _ in range(3):
            if reply.report_sequence is not None:
                reply = self._send(reply.report_sequence)
        return list(reply.targets)

    def _send(self, report_sequence: int | None) -> HeartbeatReply:
        """Without a sequence, only the digest."""
        assert self._latest is not None
        report, digest = self._latest

        def beat(pin: Release) -> Heartbeat:
            # The digest follows the pin, so that what older conductors could not take is sent later.
            return Heartbeat(agent_uuid=self._state.agent_uuid, name=self._conf.host, digest=digest(pin))

        if report_sequence is None:
            reply = self._conductor.call_with(calls.HEARTBEAT, beat)
        else:
            reply = self._conductor.call_with(
                calls.REPORT, lambda pin: Report(heartbeat=beat(pin), sequence=report_sequence, host=report)
            )
        if self._adoption.is_news(holdings := reply.holdings or []):
            with self._scanning:
                self._scan(holdings)
        return reply

    def worker(self, target: str) -> Worker:
        return Worker(
            ClaimTask(agent_uuid=self._state.agent_uuid, target=target),
            self._conductor,
            self._runner,
            self._report_now,
        )

    def _report_now(self) -> None:
        self.rescan()
        self.heartbeat()

    def _on_nudge(self, nudge: Nudge) -> Done:
        self._workers.wake(nudge.targets)
        if nudge.rescan:
            self._scans.wake()
        return Done()


def _provider_names(conf: cfg.ConfigOpts) -> list[str]:
    first = conf.agent.resource_provider_name or (conf.host if conf.agent.standalone else socket.getfqdn())
    return list(dict.fromkeys((first, conf.host)))


def _log_hardware(hardware: Hardware) -> None:
    LOG.info("This host has %d delegated devices.", len(hardware.devices))
    problems = {one.identity.address: why for one in hardware.devices if (why := one.problem or one.fault)}
    for address, problem in {**problems, **hardware.unreadable}.items():
        LOG.warning("%s is withheld: %s", address, problem)
