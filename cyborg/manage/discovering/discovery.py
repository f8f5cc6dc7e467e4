"""What `cyborg-manage discover` shows."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace

import prettytable
from oslo_config import cfg

from cyborg.agent.discovery.preconditions import lost_state_warning
from cyborg.agent.state.file import FILE_NAME
from cyborg.drivers.base import Driver
from cyborg.drivers.framework import remarks
from cyborg.drivers.framework.delegation import NOT_NAMED, BusSurvey, Decision, Owner, Rules
from cyborg.drivers.framework.loading import load_drivers
from cyborg.drivers.storage.volumes import VolumeDriver
from cyborg.drivers.support.records import state_directory
from cyborg.host.errors import HostError
from cyborg.host.health import is_off_the_bus
from cyborg.host.isolation import HostNeeds, why_isolated
from cyborg.host.machine import Machine
from cyborg.host.pci import Function
from cyborg.host.privileged.setup import last_agent_id
from cyborg.host.usage import host_use
from cyborg.manage.discovering import nova_lines, suggestions
from cyborg.manage.discovering.installed import Installed
from cyborg.manage.discovering.suggestions import Suggestion
from cyborg.manage.discovering.sysfs_copy import unseen_use


@dataclass(frozen=True, slots=True)
class _Row:
    address: str
    name: str
    delegated: bool
    driver: str | None
    reason: str
    # The configuration names it, but it cannot be offered as things are.
    withheld: bool = False
    vendor_id: str | None = None
    product_id: str | None = None
    kernel_driver: str | None = None
    # The installed driver that knows most about it.
    fitting_driver: str | None = None


class Discovery:
    def __init__(self, conf: cfg.ConfigOpts, machine: Machine, *, is_live: bool) -> None:
        """A copy of sysfs is not live: it says nothing of stores of volumes, or of the agent's container."""
        self._kernel = machine.kernel
        self._conf = conf
        self._installed = Installed(conf, machine.kernel)
        rules = Rules(conf, machine.kernel, load_drivers(conf, machine))
        self._survey = survey = BusSurvey(rules)
        rows = {address: self._function_row(decision) for address, decision in survey.decisions.items()}
        for address, reason in survey.bus.unreadable.items():
            rows[address] = _Row(str(address), "Unknown device", False, None, reason)
        self._rows = [rows[address] for address in sorted(rows)]
        self.warnings = [remark.text for remark in remarks.idle_entries(rules, survey)]
        self._suggestions = suggestions.for_functions(self._installed, survey)
        enabled = {driver.name: driver for driver in rules.drivers if isinstance(driver, VolumeDriver)}
        for driver in self._installed.of_volumes if is_live else ():
            self._rows += self._store_rows(enabled.get(driver.name, driver))
        if is_live:
            self._withhold_if_isolated(rules.drivers)
            self._warn_of_lost_state()

    def as_json(self) -> str:
        return json.dumps([asdict(row) for row in self._rows], indent=2)

    def as_table(self) -> str:
        table = prettytable.PrettyTable(
            ["Address", "Ids", "Name", "Delegated", "Why"], align="l", max_width=48
        )
        for row in self._rows:
            ids = f"{row.vendor_id}:{row.product_id}" if row.vendor_id else ""
            fits = f"; fits {row.fitting_driver}" if row.fitting_driver else ""
            delegated = f"yes, to {row.driver}" if row.delegated else f"no{fits}"
            table.add_row([row.address, ids, row.name, delegated, row.reason])
        pools = suggestions.for_pools(self._installed, self._survey)
        lines = suggestions.as_text(self._conf, self._suggestions)
        pointer = nova_lines.POINTER if nova_lines.has_any(self._installed, self._survey) else ""
        return "\n\n".join(filter(None, (str(table), lines, pools, pointer)))

    def as_lines_for_nova(self) -> str:
        return nova_lines.as_text(self._conf, self._installed, self._survey)

    def _withhold_if_isolated(self, drivers: Sequence[Driver]) -> None:
        state = str(state_directory(self._conf).resolve())
        all_needs = {driver.name: driver.host_needs for driver in drivers} or {"": HostNeeds()}
        try:
            reasons = {
                name: needs and why_isolated(self._kernel, needs, state) for name, needs in all_needs.items()
            }
        except OSError as error:
            self.warnings.append(f"Only root can tell whether the agent sees this host: {error}.")
            return
        self.warnings += [
            f"Devices are withheld, since {one}." for one in dict.fromkeys(reasons.values()) if one
        ]
        self._rows = [
            replace(row, delegated=False, driver=None, withheld=True, reason=f"Withheld: {reason}.")
            if row.driver and (reason := reasons[row.driver])
            else row
            for row in self._rows
        ]

    def _warn_of_lost_state(self) -> None:
        directory = state_directory(self._conf)
        with suppress(PermissionError):
            if (agent := last_agent_id(self._kernel)) and not (directory / FILE_NAME).exists():
                self.warnings.append(lost_state_warning(directory, agent))

    def _function_row(self, decision: Decision) -> _Row:
        function, survey = decision.function, self._survey
        device = survey.decisions[decision.goes_with] if decision.goes_with else decision
        problem = _why_withheld(survey, device.function, device.owner, function) if device.owner else None
        driver = device.owner.driver.name if device.owner and not problem else None
        reason = f"Withheld: {problem}." if problem else decision.reason
        if not (device.owner or function.is_bridge) and (use := host_use(self._kernel, function)):
            reason += f" The host is using it: {use}."
        elif doubt := unseen_use(self._kernel, function):
            reason += f" The host may be using it: {doubt}."
        fitting = self._installed.driver_for(function)
        return _Row(
            address=str(function.address),
            name=self._installed.name_of(function),
            delegated=driver is not None,
            driver=driver,
            reason=reason,
            withheld=problem is not None,
            vendor_id=function.vendor_id,
            product_id=function.product_id,
            kernel_driver=function.driver(),
            fitting_driver=fitting.name if fitting else None,
        )

    def _store_rows(self, driver: VolumeDriver) -> Iterator[_Row]:
        option = f"[{driver.kind}] device_spec"
        try:
            stores = driver.all_stores()
        except HostError as error:
            self.warnings.append(f"The stores that {driver.name} could use are not listed: {error}")
            stores = None
        for name in sorted({*(stores or ()), *driver.specs}):
            about = stores.get(name) if stores else None
            row = _Row(f"{driver.kind}:{name}", about or "Store of volumes", False, None, "")
            if name not in driver.specs:
                self._suggestions.append(Suggestion(driver, row.address, ({driver.named_by: name},)))
                yield replace(row, reason=NOT_NAMED, fitting_driver=driver.name)
            elif about or stores is None:
                yield replace(row, delegated=True, driver=driver.name, reason=f"{option} names it.")
            else:
                yield replace(row, withheld=True, reason=f"Withheld: {option} names it, but it is not there.")


def _why_withheld(survey: BusSurvey, device: Function, owner: Owner, function: Function) -> str | None:
    """Of the device, or of that function of it. The agent also asks tools, and looks as root."""
    delegation = survey.examine(device, owner)
    return (
        delegation.problem
        or owner.driver.why_unsafe(delegation)
        or owner.driver.visible_fault(delegation)
        or next((vf.problem for vf in delegation.vfs if vf.function == function), None)
        or ("it has fallen off the bus" if is_off_the_bus(function) else None)
    )
