"""Looking at the hardware. A device or driver that fails or hangs costs only itself."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from functools import partial
from typing import TypeVar

from oslo_config import cfg

from cyborg.agent.activity import Activity
from cyborg.agent.discovery.probes import Probes
from cyborg.agent.state.holders import HolderRecord, State
from cyborg.agent.state.loaded_images import LoadedImages
from cyborg.agent.state.overlap import overlap
from cyborg.drivers.base import Driver, PreparedHandle, Programs
from cyborg.drivers.framework.delegation import BusSurvey, Owner, Rules
from cyborg.host import health, pci
from cyborg.host.errors import HostError
from cyborg.host.machine import Machine
from cyborg.host.pci import Address, Function
from cyborg.objects.reports import DeviceIdentity, DeviceReport, Hardware

LOG = logging.getLogger(__name__)
# The first scan also starts the privileged helper.
_FIRST_SCAN_FACTOR = 6
_LOOKS = 20

T = TypeVar("T")
_Probe = Callable[[], DeviceReport | None]


class Scanner:
    def __init__(
        self,
        conf: cfg.ConfigOpts,
        machine: Machine,
        rules: Rules,
        state: State,
        on_change: Callable[[], None],
    ) -> None:
        self.drivers: dict[str, Driver] = {driver.name: driver for driver in rules.drivers}
        self.kernel = machine.kernel
        self.activity = Activity()
        self.images = LoadedImages(conf, machine.kernel.boot_id)
        self._rules = rules
        self.on_change = on_change
        self._machine = machine
        self._state = state
        self._timeout = conf.agent.probe_timeout
        self._next_timeout = self._timeout * _FIRST_SCAN_FACTOR
        self._probes: Probes[DeviceReport | None] = Probes(on_change)
        self._serials: dict[Address, tuple[pci.Plugging, str | None]] = {}

    def scan(self) -> Hardware:
        try:
            survey = BusSurvey(self._rules)
        except HostError as error:
            failed = dict.fromkeys(self.drivers, str(error))
            return Hardware(devices=[], unreadable={}, failed_drivers=failed, bystanders={})
        answers = self._probes.run(self._probes_for(survey, for_a_task=False), self._next_timeout)
        self._next_timeout = self._timeout
        devices = []
        unreadable = {str(address): reason for address, reason in survey.bus.unreadable.items()}
        for name, answer in answers.items():
            if reason := _failure(name, answer):
                unreadable[name] = reason
            elif device := answer.result():
                devices.append(device)
        serials = Counter(_serial_key(device.identity) for device in devices if device.identity.serial)
        self._state.distrust_serials([serial for serial, count in serials.items() if count > 1])
        for device in devices:
            self._drop_if_shared(device.identity)
            device.tested_on = self.drivers[device.driver].tested_on
        reported = {device.identity.address for device in devices}
        others = {
            str(address): one.function.ids for address, one in survey.decisions.items() if not one.goes_with
        }
        bystanders = {address: ids for address, ids in others.items() if address not in reported}
        return Hardware(devices=devices, unreadable=unreadable, failed_drivers={}, bystanders=bystanders)

    def look_at(self, driver: str, address: str) -> DeviceReport | None:
        """One device as it is now. This blocks if the device does."""
        survey = BusSurvey(self._rules, around=self._concerned_by(address))
        probe = self._probes_for(survey, for_a_task=True).get(address)
        found = probe() if probe else None
        return found if found and found.driver == driver else None

    def _concerned_by(self, address: str) -> list[Function]:
        """The function there, its VFs, and the programmed cards that it may be part of."""
        try:
            own = pci.scan(self.kernel, [Address.parse(address)]).functions.values()
        except ValueError:
            return []
        vfs = [one for function in own for one in function.vf_addresses().values()]
        return [*own, *pci.scan(self.kernel, [*vfs, *self.images.addresses()]).functions.values()]

    def _probes_for(self, survey: BusSurvey, *, for_a_task: bool) -> dict[str, _Probe]:
        probes: dict[str, _Probe] = {
            address: partial(self._discover, driver, address)
            for driver in self.drivers.values()
            for address in driver.addresses()
        }
        for address, decision in survey.decisions.items():
            if decision.owner:
                probes[str(address)] = partial(
                    self._describe, survey, decision.function, decision.owner, for_a_task
                )
        return probes

    def _discover(self, driver: Driver, address: str) -> DeviceReport | None:
        def records() -> list[HolderRecord]:
            return [one for one in self._state.records if one.address == address]

        return self._steadily(address, records, partial(driver.discover, address))

    def _steadily(
        self,
        address: str,
        records: Callable[[], list[HolderRecord]],
        look: Callable[[dict[str, PreparedHandle]], T],
    ) -> T:
        """What another task makes or removes during a look would be counted twice, or not at all."""
        for _ in range(_LOOKS):
            prepared = self._prepared_handles(address, records())
            seen = look(prepared)
            if prepared.keys() == {record.handle_key for record in records()}:
                break
        return seen

    def _prepared_handles(self, address: str, records: Iterable[HolderRecord]) -> dict[str, PreparedHandle]:
        return {
            record.handle_key: PreparedHandle(
                record.handle_uuid,
                not self.activity.is_busy(address, [record.handle_key]),
                record.holder is not None,
                record.amount,
            )
            for record in records
        }

    def _describe(
        self, survey: BusSurvey, function: Function, owner: Owner, for_a_task: bool
    ) -> DeviceReport:
        identity = DeviceIdentity(
            address=str(function.address), ids=function.ids, serial=self._serial(function)
        )
        self._drop_if_shared(identity)
        identity.key = self._state.card_key(identity)
        report = self._steadily(
            identity.address,
            partial(self._state.on, identity),
            lambda prepared: owner.driver.describe(survey.examine(function, owner), identity, prepared),
        )
        group = [function] if owner.terms.stays_on_host else survey.group_of(function)
        if isinstance(owner.driver, Programs):
            self.images.add_to_report(owner.driver, report)
        # Our own work has it open, and checks for itself.
        is_worked_on = not for_a_task and self.activity.is_busy(identity.address, [None])
        if not (report.problem or owner.terms.stays_on_host or is_worked_on):
            report.problem = self._use_that_only_root_sees(group)
        for handle in (one for deployable in report.deployables for one in deployable.handles):
            handle.withheld = handle.withheld or overlap(self.kernel, self._state, report, handle)
        if fault := self.images.neighbours_fault(function, survey.bus.functions):
            report.fault = fault
        elif any(map(health.is_off_the_bus, group)):
            report.fault = "it has fallen off the bus"
        elif self._state.new_fatal_errors(identity.address, health.fatal_errors(function)):
            report.fault = "it has had fatal PCIe errors since an operator's last reset or clean"
        return report

    def _use_that_only_root_sees(self, group: Sequence[Function]) -> str | None:
        uses = (self._machine.control.host_use(str(one.address)) for one in group if not one.is_on_vfio())
        return next((f"the host is using it: {use}" for use in uses if use), None)

    def _drop_if_shared(self, identity: DeviceIdentity) -> None:
        """Some cards all ship with one number."""
        if _serial_key(identity) in self._state.shared_serials:
            identity.serial = None

    def _serial(self, function: Function) -> str | None:
        """Read once for each time it is plugged in, since reading wakes a sleeping device."""
        plugging = function.plugging()
        if (known := self._serials.get(function.address)) is None or known[0] != plugging:
            serial = (
                None
                if function.parent_address()
                else self._machine.control.serial_number(str(function.address))
            )
            # A card's functions share one number.
            known = (plugging, serial and f"{serial}.{function.address.function}")
            if not health.is_off_the_bus(function):
                self._serials[function.address] = known
        return known[1]


def _serial_key(identity: DeviceIdentity) -> str:
    return f"{identity.ids} {identity.serial}"


def _failure(name: str, answer: Future[DeviceReport | None]) -> str | None:
    if not answer.done():
        return f"{name} does not answer"
    if (error := answer.exception()) is None:
        return None
    if not isinstance(error, HostError | OSError):
        LOG.error("Looking at %s failed unexpectedly.", name, exc_info=error)
    return f"{name} cannot be read: {error}"
