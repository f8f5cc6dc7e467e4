"""Looking at the hardware. A device or driver that fails or hangs does not affect the others."""

import logging
from collections.abc import Callable, Collection, Iterable, Mapping
from concurrent.futures import Future
from functools import partial
from typing import NamedTuple

from oslo_config import cfg

from cyborg.agent.discovery import pools
from cyborg.agent.discovery.describer import Describer
from cyborg.agent.discovery.news import NewsLog
from cyborg.agent.discovery.preconditions import Preconditions
from cyborg.agent.discovery.probes import Probes
from cyborg.agent.state.known_images import KnownImages
from cyborg.agent.state.loaded_images import LoadedImages
from cyborg.agent.state.serials import SharedSerials
from cyborg.drivers.base import Driver, FunctionDriver
from cyborg.drivers.framework import remarks
from cyborg.drivers.framework.delegation import BusSurvey, Rules
from cyborg.host import pci
from cyborg.host.errors import DeviceUnavailable, HostError, InUse
from cyborg.host.pci import Address, Function
from cyborg.objects.reports import DeviceReport, Hardware

LOG = logging.getLogger(__name__)
# The first scan also starts the privileged helper.
_FIRST_SCAN_FACTOR = 6

_Probe = Callable[[], DeviceReport | None]


class Look(NamedTuple):
    """A device to look at. With `keys`, its report may lack its other handles."""

    driver: str
    address: str
    keys: frozenset[str] = frozenset()


class _Withheld(HostError):
    """Its text is the whole reason."""


class Scanner:
    def __init__(
        self,
        conf: cfg.ConfigOpts,
        rules: Rules,
        *,
        preconditions: Preconditions,
        describer: Describer,
        shared_serials: SharedSerials,
        loaded_images: LoadedImages,
        known_images: KnownImages,
        on_late_answer: Callable[[], None],
    ) -> None:
        self._drivers = {driver.name: driver for driver in rules.drivers}
        self._kernel = rules.kernel
        self._rules = rules
        self._preconditions = preconditions
        self._describer = describer
        self._shared_serials = shared_serials
        self._loaded_images = loaded_images
        self._known_images = known_images
        self._timeout = conf.agent.probe_timeout
        self._next_timeout = self._timeout * _FIRST_SCAN_FACTOR
        self._probes: Probes[DeviceReport | None] = Probes(on_late_answer)
        self._news = NewsLog(LOG)

    def scan(self) -> Hardware:
        try:
            survey = BusSurvey(self._rules)
        except (HostError, OSError) as error:
            failed = dict.fromkeys(self._drivers, str(error))
            return Hardware(devices=[], unreadable={}, failed_drivers=failed, bystanders={})
        known = self._known_images.all()
        answers = self._probes.run(self._probes_for(survey, for_a_task=False), self._next_timeout)
        self._next_timeout = self._timeout
        devices = []
        unreadable = {str(address): reason for address, reason in survey.bus.unreadable.items()}
        for name, answer in answers.items():
            if reason := _failure(name, answer):
                unreadable[name] = reason
            elif device := answer.result():
                devices.append(device)
        self._log_what_is_left_out(survey, {*unreadable, *(one.identity.address for one in devices)})
        self._shared_serials.learn(device.identity for device in devices)
        self._known_images.forget_absent(known, devices, unreadable)
        for device in devices:
            self._complete(device)
        pools.withhold_misfits(devices)
        reported = {device.identity.address for device in devices}
        others = {
            str(address): one.function.ids for address, one in survey.decisions.items() if not one.goes_with
        }
        bystanders = {address: ids for address, ids in others.items() if address not in reported}
        return Hardware(devices=devices, unreadable=unreadable, failed_drivers={}, bystanders=bystanders)

    def look_at(self, driver: str, address: str, keys: Iterable[str] = ()) -> DeviceReport | None:
        """One device as it is now, for a task on those handles or on all. This blocks if the device does."""
        if found := self._look(Look(driver, address, frozenset(keys)), for_a_task=True):
            self._known_images.withhold_if_neighbour(found)
        return found

    def look_again(self, looks: Iterable[Look]) -> dict[str, DeviceReport | None]:
        """By address, as a scan would report each. None for one that is gone, fails or does not answer."""
        probes = {look.address: partial(self._look, look, for_a_task=False) for look in looks}
        found = {
            address: answer.result() if answer.done() and not answer.exception() else None
            for address, answer in self._probes.run(probes, self._timeout).items()
        }
        for device in filter(None, found.values()):
            self._complete(device)
        return found

    def vfs_of(self, look: Look) -> set[int] | None:
        """The indexes of the only VFs that it examines, or None if it takes in the whole device."""
        driver = self._drivers.get(look.driver)
        return driver.vfs_behind(look.keys) if isinstance(driver, FunctionDriver) else None

    def check_preconditions(self, driver: str, address: str) -> None:
        """Before any work but a restore, which a holder is owed however little the agent can check."""
        if driver in self._drivers and (reason := self._preconditions.why_unmet(self._drivers[driver])):
            raise DeviceUnavailable(f"{address} is withheld: {reason}.")

    def _log_what_is_left_out(self, survey: BusSurvey, found: Collection[str]) -> None:
        left_out = (
            *remarks.refused_functions(self._rules, survey),
            *remarks.idle_entries(self._rules, survey),
        )
        levels = {one.text: logging.INFO if one.is_expected else logging.WARNING for one in left_out}
        for driver in self._drivers.values():
            absent = (address for address in driver.addresses() if address not in found)
            levels |= {
                f"{one} is delegated to {driver.name}, but it is not there.": logging.WARNING
                for one in absent
            }
        self._news.update(levels)

    def _complete(self, device: DeviceReport) -> None:
        self._known_images.withhold_if_neighbour(device)
        self._shared_serials.drop_if_shared(device.identity)
        device.tested_on = device.tested_on or self._drivers[device.driver].tested_on

    def _look(self, look: Look, *, for_a_task: bool) -> DeviceReport | None:
        """The survey takes in the function, its VFs, and the programmed cards that it may be part of."""
        around, only_vfs = [], None
        if function := pci.function_if_any(self._kernel, look.address):
            only_vfs = self._readable_vfs(function, self.vfs_of(look) or ())
            others = [*(only_vfs or function.vf_addresses()).values(), *self._loaded_images.addresses()]
            around = [function, *pci.scan(self._kernel, others).functions.values()]
        survey = BusSurvey(self._rules, around=around)
        probe = self._probes_for(survey, only_vfs, for_a_task=for_a_task).get(look.address)
        found = probe() if probe else None
        return found if found and found.driver == look.driver else None

    def _readable_vfs(self, function: Function, indexes: Collection[int]) -> dict[int, Address] | None:
        """None unless all of them are there: only a look at the whole card tells what it has instead."""
        vfs = {index: address for index in sorted(indexes) if (address := function.vf_address(index))}
        return vfs if len(pci.scan(self._kernel, vfs.values()).functions) == len(indexes) else None

    def _probes_for(
        self, survey: BusSurvey, only_vfs: Mapping[int, Address] | None = None, *, for_a_task: bool
    ) -> dict[str, _Probe]:
        probes: dict[str, tuple[Driver, _Probe]] = {
            address: (driver, partial(self._describer.discover, driver, address))
            for driver in self._drivers.values()
            for address in driver.addresses()
        }
        for address, decision in survey.decisions.items():
            if owner := decision.owner:
                describe = partial(
                    self._describer.describe, survey, decision.function, owner, only_vfs, for_a_task
                )
                probes[str(address)] = owner.driver, describe
        return {
            address: probe if for_a_task else partial(self._unless_unmet, driver, probe)
            for address, (driver, probe) in probes.items()
        }

    def _unless_unmet(self, driver: Driver, probe: _Probe) -> DeviceReport | None:
        """An unmet precondition explains whatever else seems wrong, so it takes that reason's place."""
        if (reason := self._preconditions.why_unmet(driver)) is None:
            return probe()
        try:
            report = probe()
        except (HostError, OSError):
            report = None
        if report is None:
            raise _Withheld(reason)
        report.problem, report.fault = report.problem and reason, reason
        return report


def _failure(name: str, answer: Future[DeviceReport | None]) -> str | None:
    if not answer.done():
        return f"{name} does not answer"
    if (error := answer.exception()) is None:
        return None
    if isinstance(error, InUse | _Withheld):
        return str(error).removesuffix(".")
    if not isinstance(error, HostError | OSError):
        LOG.error("Looking at %s failed unexpectedly.", name, exc_info=error)
    return f"{name} cannot be read: {error}"
