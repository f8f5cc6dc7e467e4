"""The agent: it reports its host's hardware, and pulls the work that is waiting for it."""

import logging
import socket
import threading
from collections.abc import Callable
from functools import cache, partial

from oslo_config import cfg

from cyborg.agent.discovery.news import NewsLog
from cyborg.agent.discovery.rechecks import Change
from cyborg.agent.manager import DeviceManager
from cyborg.agent.state.holders import Snapshot
from cyborg.agent.tasks.workers import Worker, Workers
from cyborg.common import release
from cyborg.common.loop import Loop, Pace, SpreadPace
from cyborg.drivers.base import Programs
from cyborg.host.errors import HostError
from cyborg.host.machine import Machine
from cyborg.objects.commands import Done
from cyborg.objects.releases import CURRENT, Release
from cyborg.objects.reports import Hardware, Heartbeat, HeartbeatReply, HostReport, Report
from cyborg.objects.tasks import ClaimTask, Nudge
from cyborg.rpc import calls
from cyborg.rpc.client import ConductorClient
from cyborg.rpc.server import Server
from cyborg.rpc.transport import Transport

LOG = logging.getLogger(__name__)
_STOP_TIMEOUT = 5
_SCAN_REST = 0.3
_SCAN_DELAY = 2
# A report, and its digest as each release gets it.
_Scan = tuple[HostReport, Callable[[Release], str]]


class Agent:
    def __init__(self, conf: cfg.ConfigOpts, machine: Machine, transport: Transport) -> None:
        self._conf = conf
        self._kernel = machine.kernel
        self._setup = machine.setup
        pace = Pace(conf.agent.rescan_interval, _SCAN_REST)
        self._scans = Loop("hardware scan", partial(self._after_binds, self.rescan), pace)
        self._rechecks = Loop("hardware recheck", partial(self._after_binds, self.recheck), pace)
        self._devices = DeviceManager(conf, machine, self._scans.wake, self._rechecks.wake)
        self._scanning = threading.Lock()
        self._scans_begun = self._last_scan_kept = 0
        self._withheld = NewsLog(LOG)
        self._conductor = ConductorClient(transport)
        self._provider_names = _provider_names(conf)
        self._latest: _Scan | None = None
        self._sent_holders: Snapshot | None = None
        self._heartbeats = Loop(
            "heartbeat", lambda: self._workers.wake(self.heartbeat()), SpreadPace(conf.periodic_interval)
        )
        self._workers = Workers(self.worker)
        self._watches: list[Callable[[], None] | None] = []
        self._server = Server(transport, calls.AGENT, conf.host)
        self._server.serve(calls.NUDGE, self._on_nudge)

    @property
    def fetches_images(self) -> bool:
        """Only then does it need the options of Glance."""
        return any(isinstance(driver, Programs) for driver in self._devices.drivers.values())

    def start(self) -> None:
        if not self._devices.drivers:
            LOG.warning("[agent] enabled_drivers is empty, so this host offers nothing.")
        try:
            self._watches.append(self._kernel.watch(self._on_device_event))
        except (ImportError, OSError) as error:
            LOG.warning("Device events cannot be watched (%s); changes show at the next timed scan.", error)
        self._watches += [driver.watch(self._scans.wake) for driver in self._devices.drivers.values()]
        self.restore()
        self.rescan()
        self._server.start()
        self._scans.start()
        self._rechecks.start()
        self._heartbeats.start()
        self._check_nova()

    def _check_nova(self) -> None:
        if self._conf.agent.standalone or not any(one.host_needs for one in self._devices.drivers.values()):
            return
        try:
            warning = self._setup.nova_resume_warning()
        except HostError as error:
            warning = str(error)
        if warning:
            LOG.warning("%s", warning)

    def stop(self) -> None:
        self._server.stop()
        for stop_watching in filter(None, self._watches):
            stop_watching()
        self._scans.stop()
        self._rechecks.stop()
        self._heartbeats.stop()
        # A worker that is stuck on its device keeps other agents out until the process ends.
        if self._workers.stop(_STOP_TIMEOUT):
            self._devices.close()

    def restore(self) -> None:
        self._devices.restorer.restore_all()

    def _on_device_event(self, address: str | None) -> None:
        if address:
            self._devices.rechecks.note(Change(address))
        else:
            self._scans.wake()

    def _after_binds(self, look: Callable[[], None]) -> None:
        """Each card that moves to VFIO asks for a look, which would slow down the rest of its bind."""
        self._devices.runner.prepares.wait_for_end(_SCAN_DELAY)
        look()

    def rescan(self) -> None:
        """Callers that wait together share the next scan, as the workers of one bind do."""
        begun_before = self._scans_begun
        with self._scanning:
            if self._last_scan_kept <= begun_before:
                self._scan()

    def recheck(self, *changes: Change) -> None:
        """Look at what tasks and device events have touched. Scan only if more than that has changed."""
        with self._scanning:
            if not (noted := self._devices.rechecks.take_noted().union(changes)):
                return
            before = now = None
            if self._latest and self._devices.imported.are_all_reported:
                now = self._devices.rechecks.updated(before := self._latest[0].hardware, noted)
            if now is None:
                self._scan()
            elif now is not before:
                self._keep(now)

    def _scan(self) -> None:
        self._scans_begun += 1
        self._devices.rechecks.take_noted()
        self._keep(self._devices.imported.scan())
        self._last_scan_kept = self._scans_begun

    def _keep(self, hardware: Hardware) -> None:
        report = HostReport(
            provider_names=self._provider_names,
            standalone=self._conf.agent.standalone,
            version=release.version(),
            boot_id=self._kernel.boot_id(),
            heartbeat_interval=self._conf.periodic_interval,
            hardware=hardware,
        )
        digest = cache(report.digest)
        if self._latest is None or digest(CURRENT) != self._latest[1](CURRENT):
            self._latest = (report, digest)
            _log_hardware(report.hardware, self._withheld)
            self._heartbeats.wake()
        self._devices.restorer.restore_lapsed(report.hardware.devices)

    def heartbeat(self, *, background: bool = True) -> list[str]:
        """Send the digest, and the report if it is asked for. Return the targets that have work.

        Heartbeats take no lock, so an urgent one never waits for a background one. A report is chosen only
        after its sequence number has come, so a conductor never accepts one that is older than its last.
        """
        if self._latest is None:
            return []
        reply = self._send(self._latest, None, background)
        scan = self._latest_after(reply)
        # Another report of ours may have used up the sequence number, and a take-over needs one more.
        for _ in range(3):
            if reply.report_sequence is not None:
                reply = self._send(scan, reply.report_sequence, background)
                if reply.report_sequence is None:
                    self._devices.restorer.mark_reported()
                scan = self._latest_after(reply)
        if reply.wants_holders and background:
            reply = self._send_holders(scan)
        return list(reply.targets)

    def _send_holders(self, scan: _Scan) -> HeartbeatReply:
        """Only those that have changed, unless the conductor then still wants them."""
        holders, since = self._devices.holders.snapshot(), self._sent_holders
        reply = self._send(scan, None, True, holders, since)
        if reply.wants_holders and since:
            holders = self._devices.holders.snapshot()
            reply = self._send(scan, None, True, holders)
        self._sent_holders = holders
        return reply

    def _send(
        self,
        scan: _Scan,
        report_sequence: int | None,
        background: bool,
        holders: Snapshot | None = None,
        since: Snapshot | None = None,
    ) -> HeartbeatReply:
        """Without a sequence, only the digest."""
        report, digest = scan
        holders_digest = (holders or self._devices.holders.snapshot()).digest

        def beat(pin: Release) -> Heartbeat:
            # The digest follows the pin, so that what older conductors could not take is sent later.
            return Heartbeat(
                agent_uuid=self._devices.agent_uuid,
                name=self._conf.host,
                digest=digest(pin),
                holders_digest=holders_digest,
                holders=holders.messages(since) if holders else None,
                holders_since=since.digest if since else None,
            )

        if report_sequence is None:
            return self._conductor.call_with(calls.HEARTBEAT, beat, background=background)
        restored = self._devices.restorer.unreported()
        return self._conductor.call_with(
            calls.REPORT,
            lambda pin: Report(
                heartbeat=beat(pin), sequence=report_sequence, host=report.as_told_to(pin), restored=restored
            ),
            background=background,
        )

    def _latest_after(self, reply: HeartbeatReply) -> _Scan:
        self._devices.imported.catch_up(reply, self._scanning, self._keep)
        assert self._latest is not None
        return self._latest

    def worker(self, target: str) -> Worker:
        return Worker(
            ClaimTask(agent_uuid=self._devices.agent_uuid, target=target),
            self._conductor,
            self._devices.runner,
            self._report_now,
        )

    def _report_now(self, change: Change | None) -> None:
        if change:
            self.recheck(change)
        else:
            self.rescan()
        self.heartbeat(background=False)

    def _on_nudge(self, nudge: Nudge) -> Done:
        self._workers.wake(nudge.targets, urgent=True)
        if nudge.rescan:
            self._scans.wake()
        return Done()


def _provider_names(conf: cfg.ConfigOpts) -> list[str]:
    first = conf.agent.resource_provider_name or (conf.host if conf.agent.standalone else socket.getfqdn())
    return list(dict.fromkeys((first, conf.host)))


def _log_hardware(hardware: Hardware, withheld: NewsLog) -> None:
    LOG.info("This host has %d delegated devices.", len(hardware.devices))
    problems = {one.identity.address: why for one in hardware.devices if (why := one.problem or one.fault)}
    reasons = {**problems, **hardware.unreadable}
    withheld.update({f"{address} is withheld: {why}": logging.WARNING for address, why in reasons.items()})
