"""Putting held handles back, from the host's own holder records, before anybody has to ask.

The first report names those that succeeded. A failure is only logged: after a reboot, the conductor queues a
restore for each of the others, and records how that ends.
"""

import logging
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import partial

from cyborg.agent.discovery.probes import Probes
from cyborg.agent.discovery.scanner import Scanner
from cyborg.agent.state.holder_record import HolderRecord
from cyborg.agent.state.holders import Holders
from cyborg.agent.tasks.runner import Runner
from cyborg.drivers.base import Driver, Partitions
from cyborg.host.errors import InUse
from cyborg.objects.names import new_uuid
from cyborg.objects.reports import DeviceReport, RestoredHandle
from cyborg.objects.states import Action, OperationEvent
from cyborg.objects.tasks import Outcome, Task

LOG = logging.getLogger(__name__)
_START_TIMEOUT = 120
# A scan waits this long for the restores that it starts.
_SCAN_TIMEOUT = 2


class Restorer:
    def __init__(
        self, drivers: Mapping[str, Driver], scanner: Scanner, holders: Holders, runner: Runner
    ) -> None:
        self._drivers = drivers
        self._scanner = scanner
        self._holders = holders
        self._runner = runner
        self._threads = Probes[None](lambda: None)
        # By the handle's UUID. None once a conductor has had them.
        self._unreported: dict[str, RestoredHandle] | None = {}

    def unreported(self) -> list[RestoredHandle] | None:
        return list(self._unreported.values()) if self._unreported else None

    def mark_reported(self) -> None:
        self._unreported = None

    def restore_all(self) -> None:
        if self._holders.records:
            devices = [one for one in self._scanner.scan().devices if not one.problem]
            restores = {one.identity.address: partial(self._restore_device, one) for one in devices}
            for address, answer in self._threads.run(restores, _START_TIMEOUT).items():
                if error := answer.exception() if answer.done() else "it does not answer":
                    LOG.error("The held handles of %s are not all restored: %s", address, error)

    def restore_lapsed(self, devices: Iterable[DeviceReport]) -> None:
        restores = {}
        for device in devices:
            handles = (one for part in device.deployables for one in part.handles)
            lapsed = {one.key for one in handles if one.lapsed}
            if records := [one for one in self._holders.on(device.identity) if one.handle_key in lapsed]:
                restores[device.identity.address] = partial(self._restore, device, records)
        self._threads.run(restores, _SCAN_TIMEOUT)

    def _restore_device(self, device: DeviceReport) -> None:
        driver, records = self._drivers[device.driver], self._holders.on(device.identity)
        if isinstance(driver, Partitions) and any(
            device.handle(record.handle_key) is None for record in records
        ):
            with suppress(InUse):
                driver.partition(device, [record.handle_key for record in records])
        self._restore(device, records)

    def _restore(self, device: DeviceReport, records: Iterable[HolderRecord]) -> None:
        for record in records:
            if record.holder:
                task = Task(
                    operation_uuid=new_uuid(),
                    token="",
                    action=Action.RESTORE,
                    holder=record.holder,
                    driver=device.driver,
                    device=device.identity,
                    handles={record.handle_key: record.handle_uuid},
                    arguments={**record.settings},
                    forced=[],
                    amount=record.amount,
                    consumer=record.consumer,
                    tenancy=record.tenancy,
                    set_uuid=record.set_uuid,
                    set_addresses=record.set_addresses,
                )
                self._remember(record, self._runner.run(task).outcome)

    def _remember(self, record: HolderRecord, outcome: Outcome) -> None:
        if (unreported := self._unreported) is None:
            return
        # The answer to a conductor's own restore also says whether the request is Bound.
        if outcome.event is not OperationEvent.SUCCEED or not (record.holder and record.is_bound):
            unreported.pop(record.handle_uuid, None)
            return
        attachment = outcome.attachment
        unreported[record.handle_uuid] = RestoredHandle(
            handle_uuid=record.handle_uuid,
            request_uuid=record.holder,
            tenancy=record.tenancy,
            info=attachment.info if attachment else None,
            type=attachment.type if attachment else None,
        )
