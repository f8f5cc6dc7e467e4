"""Writing the notes for holders that Cyborg 17 served. Nothing here changes the hardware."""

import logging
from collections.abc import Sequence

from cyborg.agent.discovery.scanner import Scanner
from cyborg.agent.state.holders import HolderRecord, State
from cyborg.agent.state.loaded_images import LoadedImageRecord
from cyborg.agent.state.overlap import function_of, parent_of
from cyborg.drivers.base import Programs, TaskHandle
from cyborg.host.errors import HostError
from cyborg.objects import imported
from cyborg.objects.imported import Match, ReportedHandles
from cyborg.objects.reports import Hardware, Holding

LOG = logging.getLogger(__name__)


class ImportedHolders:
    def __init__(self, scanner: Scanner, state: State) -> None:
        self._scanner = scanner
        self._state = state
        has_placeholders = any(one.is_placeholder for one in state.records)
        # Those of the last scan. None until a conductor has said which of the placeholders still stand.
        self.holdings: Sequence[Holding] | None = None if has_placeholders else []
        # The handles' UUIDs. After a lost reply, `holdings` may have one that is reclaimed by now.
        self._recorded = {one.handle_uuid for one in state.records if not one.is_placeholder}

    def is_news(self, holdings: Sequence[Holding]) -> bool:
        known = None if self.holdings is None else [one.plain() for one in self.holdings]
        return [one.plain() for one in holdings] != known

    def scan(self, holdings: Sequence[Holding] | None) -> Hardware:
        """The conductor counts on a note for each of `holdings` that this shows."""
        if holdings is not None:
            self._keep_places(holdings)
        failed: dict[str, str] = {}
        while True:
            hardware = self._scanner.scan()
            hardware.devices = [one for one in hardware.devices if one.identity.address not in failed]
            hardware.unreadable = {**hardware.unreadable, **failed}
            if not (holdings and self._record_what_shows(holdings, hardware, failed)):
                self.holdings = holdings
                return hardware

    def _keep_places(self, holdings: Sequence[Holding]) -> None:
        """Until its handle shows, a holder is protected by address."""
        wanted = [
            _placeholder(one) for one in holdings if one.holder and one.handle_uuid not in self._recorded
        ]
        for record in wanted:
            if record not in self._state.records:
                self._state.replace(None, record)
        for record in self._state.records:
            if record.is_placeholder and record not in wanted:
                self._state.replace(record, None)

    def _record_what_shows(
        self, holdings: Sequence[Holding], hardware: Hardware, failed: dict[str, str]
    ) -> bool:
        places, has_news = ReportedHandles(hardware), False
        for holding in (one for one in holdings if one.handle_uuid not in self._recorded):
            found = places.find(holding.key, holding.card_address, holding.card_ids)
            if found is None or self._state.find(found.device.identity, found.handle.key, None):
                continue
            has_news, address = True, found.device.identity.address
            try:
                self._record(holding, found)
            except (HostError, OSError) as error:
                failed[address] = f"{address} cannot be taken over: {error}"
        return has_news

    def _record(self, holding: Holding, found: Match) -> None:
        device, function, images = found.device, function_of(found.handle), self._scanner.images
        where, driver = device.identity, self._scanner.drivers[device.driver]
        # Nothing says that what is on it is the holder's, so only an operator's clean may erase it.
        if not (holding.was_away and found.handle.keeps_data):
            driver.record_imported(device, TaskHandle(found.handle.key, holding.handle_uuid))
        if isinstance(driver, Programs) and images.get(device) is None:
            # Nobody saw what it ran before its tenant.
            images.put(device, LoadedImageRecord(images.boot_id(), where.key, where.address, where.ids))
        record = HolderRecord(
            address=where.address,
            ids=where.ids,
            serial=where.serial,
            handle_key=found.handle.key,
            handle_uuid=holding.handle_uuid,
            function=function,
            parent=parent_of(self._scanner.kernel, function or where.address),
            holder=holding.holder,
            is_bound=True,
            card_key=where.key,
        )
        self._state.replace(_placeholder(holding), record)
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
