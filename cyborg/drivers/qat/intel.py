"""Intel QuickAssist: crypto and compression, whole or as VFs."""

import re
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

from oslo_config import cfg

from cyborg.drivers.base import Delegation, PreparedHandle, TaskHandle, VirtualFunction
from cyborg.drivers.dpdk import DpdkDriver, offers_vfs
from cyborg.drivers.pci.passthrough import VF, WHOLE
from cyborg.drivers.support.shared_answers import SharedAnswers
from cyborg.host import pci
from cyborg.host.errors import InUse
from cyborg.host.kernel import paths_matching, read, read_if_there
from cyborg.host.machine import Machine
from cyborg.objects import names
from cyborg.objects.reports import DeviceIdentity, DeviceReport

# vfio-pci refuses these and their VFs.
_DENIED = ("8086:0435", "8086:37c8", "8086:19e2")
_DENIAL = (
    "vfio-pci refuses this model, for errata that an untrusted guest could exploit; "
    "to accept that risk, load vfio-pci with disable_denylist=1"
)
_SERVICES = {
    "cy": ("CRYPTO", "SYM", "ASYM"),
    "sym": ("CRYPTO", "SYM"),
    "asym": ("CRYPTO", "ASYM"),
    "dc": ("COMPRESSION",),
    "dcc": ("COMPRESSION",),
    "decomp": ("DECOMPRESSION",),
}
_DEFAULT_PERIOD_MS, _LONGEST_PAUSE = 500, 2.0


@dataclass(frozen=True, slots=True)
class QatEngine:
    services: str
    is_silent: bool


class QatActions:
    """debugfs is for root alone."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._silences = SharedAnswers[bool]()

    def engine(self, address: str) -> QatEngine:
        """Of a delegated function's PF."""
        function = self._machine.guard.function_of(IntelQatDriver.name, address)
        card = function.physical_address()
        debug = next(iter(paths_matching(self._machine.kernel.sys, f"kernel/debug/qat_*_{card}")), None)
        if debug is None:
            return QatEngine("", is_silent=False)
        services = re.search(r"^ServicesEnabled\s*=\s*(\S+)", read(debug / "dev_cfg") or "", re.MULTILINE)
        # A kernel that is locked down refuses this file.
        period = _without_nul(read(debug / "heartbeat/config") or "")
        # Reading is the check, and one that comes within the period of the last can fail for no reason.
        pause = 1.5 * (int(period) if period.isdecimal() else _DEFAULT_PERIOD_MS) / 1000
        is_silent = self._silences.get(str(card), lambda: _is_silent(debug, pause), good_for=pause)
        return QatEngine(services[1] if services else "", is_silent)


def _is_silent(debug: Path, pause: float) -> bool:
    if _has_answered(debug):
        return False
    # Somebody else may just have asked.
    time.sleep(min(pause, _LONGEST_PAUSE))
    return not _has_answered(debug)


def _has_answered(debug: Path) -> bool:
    """An older kernel has no heartbeat to ask for."""
    try:
        status = read_if_there(debug / "heartbeat/status")
    except OSError:
        return False
    return status is None or _without_nul(status) == "0"


def _without_nul(text: str) -> str:
    """The heartbeat's files end with a newline and then a NUL."""
    return text.rstrip("\0\n")


class IntelQatDriver(DpdkDriver):
    name = "intel_qat_driver"
    device_type = "QAT"
    resource_class = "CUSTOM_QAT"
    vendor = "intel"
    models: ClassVar[Mapping[str, str]] = {
        "8086:0435": "DH895XCC",
        "8086:37c8": "C62X",
        "8086:19e2": "C3000",
        "8086:4940": "4XXX",
        "8086:4942": "401XX",
        "8086:4944": "402XX",
        "8086:4946": "420XX",
        "8086:4948": "6XXX",
    }
    # Co-processors.
    generic_classes = (0x0B40,)
    delegated_by_name = ("8086:37c8",)

    def __init__(self, conf: cfg.ConfigOpts, machine: Machine) -> None:
        super().__init__(conf, machine)
        self._actions = machine.privileged(self.name, QatActions(machine))

    def visible_fault(self, delegation: Delegation) -> str | None:
        card, kernel = self.card_of(delegation.function), self.machine.kernel
        if card.ids in _DENIED and read(kernel.sys / "module/vfio_pci/parameters/disable_denylist") != "Y":
            return _DENIAL
        return super().visible_fault(delegation) or (_state_fault(card) if offers_vfs(delegation) else None)

    def describe(
        self, delegation: Delegation, identity: DeviceIdentity, prepared: Mapping[str, PreparedHandle]
    ) -> DeviceReport:
        function, card = delegation.function, self.card_of(delegation.function)
        report = super().describe(self._usable_vfs(delegation, prepared), identity, prepared)
        if offers_vfs(delegation):
            engine = self._actions.engine(identity.address)
            services = filter(None, (read(card.path / "qat/cfg_services") or engine.services).split(";"))
            words = sorted({word for service in services for word in _SERVICES.get(service, (service,))})
            report.deployables[0].traits += [names.custom("QAT", word) for word in words]
            if engine.is_silent:
                report.fault = report.fault or f"{card.address} does not answer its heartbeat"
        if _may_serve_the_kernel(function) and not delegation.terms.stays_on_host:
            report.problem = report.problem or self._kernels_use()
        return report

    def why_busy(self, device: DeviceReport, handle: TaskHandle) -> str | None:
        if reason := super().why_busy(device, handle):
            return reason
        if self.is_removed_vf(device, handle.key):
            return None
        unit = pci.function_named(self.machine.kernel, self.group_of(device, handle.key)[0])
        use = self._kernels_use() if _may_serve_the_kernel(unit) else None
        return use and f"{unit.address} stays on the host's driver: {use}."

    def partition(self, device: DeviceReport, keep: Collection[str]) -> None:
        card = self.function_of(device)
        if WHOLE in keep or (keep and card.vf_count()):
            raise InUse(f"{card.address} keeps its number of VFs until all of it is free.")
        # The kernel's driver makes all of them or none.
        count = card.total_vfs() if keep or self.spec_of(device).num_vfs else 0
        self.machine.control.set_vf_count(str(card.address), count)

    def _kernels_use(self) -> str | None:
        """The kernel does not say which function serves a cipher, so none is taken from it."""
        for entry in (read_if_there(self.machine.kernel.proc / "crypto") or "").split("\n\n"):
            fields = dict(re.findall(r"^(\w+)\s*: (.*)$", entry, re.MULTILINE))
            # Its module is "kernel" where the driver is built in.
            if fields.get("driver", "").startswith("qat") and fields.get("refcnt") != "1":
                return f"the host is using QuickAssist, for {fields.get('name')}"
        return None

    def _usable_vfs(self, delegation: Delegation, prepared: Collection[str]) -> Delegation:
        """Only num_vfs of them are delegated. One beyond those is reported until it has been reclaimed."""
        if not (count := delegation.terms.spec.num_vfs):
            return delegation
        vfs = [vf for vf in delegation.vfs if vf.index < count or f"{VF}{vf.index}" in prepared]
        on_the_host = {vf.index for vf in vfs if _may_serve_the_kernel(vf.function)}
        use = self._kernels_use() if on_the_host else None

        def problem(vf: VirtualFunction) -> str | None:
            if vf.index >= count:
                return f"num_vfs is {count}"
            return vf.problem or (use if vf.index in on_the_host else None)

        delegated = min(len(delegation.vfs) + delegation.unexamined_vfs, count)
        unexamined = delegation.unexamined_vfs and delegated - sum(vf.index < count for vf in vfs)
        usable = [replace(vf, problem=problem(vf)) for vf in vfs]
        return replace(delegation, vfs=usable, unexamined_vfs=unexamined)


def _may_serve_the_kernel(function: pci.Function) -> bool:
    """A VF on the host's driver does, as a PF does until it has VFs."""
    return bool(function.driver()) and not (function.is_on_vfio() or function.vf_count())


def _state_fault(card: pci.Function) -> str | None:
    try:
        if (state := read_if_there(card.path / "qat/state")) not in (None, "up"):
            return f"{card.address} is {state}"
        # Without its services, it would be offered without their traits.
        read_if_there(card.path / "qat/cfg_services")
    except OSError as error:
        return f"the state of {card.address} cannot be read: {error.strerror}"
    return None
