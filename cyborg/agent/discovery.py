"""What `cyborg-manage discover` shows."""

import json
from dataclasses import asdict, dataclass

import prettytable
from oslo_config import cfg

from cyborg.drivers.delegation import Rules, Survey, Verdict
from cyborg.drivers.loading import load_drivers
from cyborg.host.kernel import Kernel
from cyborg.host.machine import Machine
from cyborg.host.pci import Function
from cyborg.host.pci_names import name_of
from cyborg.host.usage import host_use

# Processing accelerators, 3D controllers, co-processors, displays, encryption and network controllers.
_LIKELY_CLASSES = (0x1200, 0x0302, 0x0B40, 0x0300, 0x0380, 0x1080, 0x0200)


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


class Discovery:
    def __init__(self, conf: cfg.ConfigOpts, machine: Machine) -> None:
        self._kernel = machine.kernel
        self._conf = conf
        self._survey = survey = Survey(Rules(conf, machine.kernel, load_drivers(conf, machine)))
        rows = {
            address: _row(machine.kernel, survey, verdict) for address, verdict in survey.verdicts.items()
        }
        for address, reason in survey.bus.unreadable.items():
            rows[address] = _Row(str(address), "Unknown device", False, None, reason)
        self._rows = [rows[address] for address in sorted(rows)]

    def as_json(self) -> str:
        return json.dumps([asdict(row) for row in self._rows], indent=2)

    def as_table(self) -> str:
        table = prettytable.PrettyTable(
            ["Address", "Ids", "Name", "Delegated", "Why"], align="l", max_width=48
        )
        for row in self._rows:
            ids = f"{row.vendor_id}:{row.product_id}" if row.vendor_id else ""
            table.add_row(
                [row.address, ids, row.name, f"yes, to {row.driver}" if row.delegated else "no", row.reason]
            )
        return f"{table}\n\n{self._suggestion()}"

    def _suggestion(self) -> str:
        usable = [one for one in self._survey.verdicts.values() if self._could_be_delegated(one.function)]
        usable.sort(key=lambda one: (bool(one.owner or one.goes_with), _likeliness(one.function)))
        if usable:
            function = usable[0].function
            what = str(function.address)
            spec = {"vendor_id": function.vendor_id, "product_id": function.product_id, "address": what}
        else:
            what, spec = (
                "a device (none here is free for it)",
                {"vendor_id": "VENDOR", "product_id": "PRODUCT"},
            )
        drivers = ", ".join(dict.fromkeys((*self._conf.agent.enabled_drivers, "pci_driver")))
        return (
            f"To delegate {what}, put this in cyborg.conf:\n\n"
            f"[agent]\nenabled_drivers = {drivers}\n[pci]\ndevice_spec = {json.dumps(spec)}"
        )

    def _could_be_delegated(self, function: Function) -> bool:
        return not (
            function.is_bridge or function.is_nvme or function.vf_count() or host_use(self._kernel, function)
        )


def _likeliness(function: Function) -> int:
    return (*_LIKELY_CLASSES, function.device_class).index(function.device_class)


def _row(kernel: Kernel, survey: Survey, verdict: Verdict) -> _Row:
    function, reason = verdict.function, verdict.reason
    device = survey.verdicts[verdict.goes_with] if verdict.goes_with else verdict
    problem = None
    if device.owner:
        delegation = survey.examine(device.function, device.owner)
        problem = delegation.problem or next(
            (vf.problem for vf in delegation.vfs if vf.function == function), None
        )
    elif not function.is_bridge and (use := host_use(kernel, function)):
        reason += f" The host is using it: {use}."
    driver = device.owner.driver.name if device.owner and not problem else None
    return _Row(
        address=str(function.address),
        name=name_of(function),
        delegated=driver is not None,
        driver=driver,
        reason=f"Withheld: {problem}." if problem else reason,
        withheld=problem is not None,
        vendor_id=function.vendor_id,
        product_id=function.product_id,
        kernel_driver=function.driver(),
    )
