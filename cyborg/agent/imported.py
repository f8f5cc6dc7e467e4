"""The agent's whole part in a take-over: the holders that were imported from Cyborg 17.

A conductor names them in its replies to heartbeats. Each gets a holder record, with no change to the
hardware, and from then on is treated as any other holder.
"""

import logging
import threading
from collections.abc import Callable, Mapping, Sequence

from cyborg.agent.discovery.scanner import Scanner
from cyborg.agent.state.holder_record import HolderRecord
from cyborg.agent.state.holders import Holders
from cyborg.agent.state.overlap import function_of, parent_of
from cyborg.drivers.base import Driver, TaskHandle
from cyborg.host.errors import HostError
from cyborg.objects import imported
from cyborg.objects.imported import Match, ReportedHandles
from cyborg.objects.reports import Hardware, HeartbeatReply, Holding

LOG = logging.getLogger(__name__)


class ImportedHolders:
    """Wraps the scanner, since a conductor counts on a holder record for each imported handle in a report."""

    def __init__(self, drivers: Mapping[str, Driver], scanner: Scanner, holders: Holders) -> None:
        self._drivers = drivers
        self._scanner = scanner
        self._holders = holders
        has_placeholders = any(one.is_placeholder for one in holders.records)
        # Those of the last scan. None until a conductor has said which of the placeholders still stand.
        self._holdings: Sequence[Holding] | None = None if has_placeholders else []
        # The handles' UUIDs. After a lost reply, `_holdings` may have one that is reclaimed by now.
        self._recorded = {one.handle_uuid for one in holders.records if not one.is_placeholder}

    def scan(self) -> Hardware:
        return self._scan(self._holdings)

    @property
    def are_all_reported(self) -> bool:
        """Until then, any change may bring one to light, which only a scan records."""
        return self._holdings == []

    def catch_up(
        self, reply: HeartbeatReply, scanning: threading.Lock, on_scan: Callable[[Hardware], None]
    ) -> None:
        """Return once `on_scan` has had a scan that takes account of the holders that the reply names."""
        holdings = reply.holdings or []
        # On a host with nothing imported, a heartbeat must not wait for a slow scan.
        if holdings or self._is_news(holdings):
            with scanning:
                if self._is_news(holdings):
                    on_scan(self._scan(holdings))

    def _is_news(self, holdings: Sequence[Holding]) -> bool:
        known = None if self._holdings is None else [one.plain() for one in self._holdings]
        return [one.plain() for one in holdings] != known

    def _scan(self, holdings: Sequence[Holding] | None) -> Hardware:
        if holdings is not None:
            self._update_placeholders(holdings)
        failed: dict[str, str] = {}
        while True:
            hardware = self._scanner.scan()
            hardware.devices = [one for one in hardware.devices if one.identity.address not in failed]
            hardware.unreadable = {**hardware.unreadable, **failed}
            if not (holdings and self._record_what_shows(holdings, hardware, failed)):
                self._holdings = holdings
                return hardware

    def _update_placeholders(self, holdings: Sequence[Holding]) -> None:
        """Until its handle shows, a holder is protected by address."""
        wanted = [
            _placeholder(one) for one in holdings if one.holder and one.handle_uuid not in self._recorded
        ]
        for record in wanted:
            if record not in self._holders.records:
                self._holders.replace(None, record)
        for record in self._holders.records:
            if record.is_placeholder and record not in wanted:
                self._holders.replace(record, None)

    def _record_what_shows(
        self, holdings: Sequence[Holding], hardware: Hardware, failed: dict[str, str]
    ) -> bool:
        reported, has_news = ReportedHandles(hardware), False
        for holding in (one for one in holdings if one.handle_uuid not in self._recorded):
            found = reported.find(holding.key, holding.card_address, holding.card_ids)
            if found is None or self._holders.find(found.device.identity, found.handle.key, None):
                continue
            has_news, address = True, found.device.identity.address
            try:
                self._record(holding, found)
            except (HostError, OSError) as error:
                failed[address] = f"{address} cannot be taken over: {error}"
        return has_news

    def _record(self, holding: Holding, found: Match) -> None:
        device, function = found.device, function_of(found.handle)
        where, driver = device.identity, self._drivers[device.driver]
        driver.record_imported(device, TaskHandle(found.handle.key, holding.handle_uuid))
        record = HolderRecord(
            address=where.address,
            ids=where.ids,
            serial=where.serial,
            handle_key=found.handle.key,
            handle_uuid=holding.handle_uuid,
            function=function,
            parent=parent_of(driver.machine.kernel, function or where.address),
            holder=holding.holder,
            is_bound=True,
            card_key=where.key,
        )
        self._holders.replace(_placeholder(holding), record)
        self._recorded.add(holding.handle_uuid)
        LOG.info("Took over %s of %s, as Cyborg 17 left it.", found.handle.key or "all", where.address)


def _placeholder(holding: Holding) -> HolderRecord:
    handle_type, address = imported.type_and_address(holding.key)
    return HolderRecord(
        address=address,
        ids="",
        serial=None,
        handle_key=holding.key,
        handle_uuid=holding.handle_uuid,
        function=address if handle_type == "PCI" else None,
        parent=holding.card_address,
        holder=holding.holder,
    )
