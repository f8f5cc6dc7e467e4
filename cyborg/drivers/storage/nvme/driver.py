"""Any maker's NVMe disk."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import ClassVar

from oslo_config import cfg

from cyborg.drivers.base import Delegation, DelegationTerms, PreparedHandle, TaskContext, TaskHandle
from cyborg.drivers.pci.passthrough import PassthroughDriver
from cyborg.drivers.storage.nvme import policy, regions
from cyborg.drivers.storage.nvme.actions import DiskTarget, NvmeActions
from cyborg.drivers.storage.nvme.controller import MARKS, Controller
from cyborg.drivers.storage.nvme.erase import Erase
from cyborg.drivers.storage.nvme.ledger import DiskLedger, DiskRecord
from cyborg.drivers.storage.nvme.leftovers import Setup
from cyborg.drivers.storage.nvme.policy import EraseMethod, ErasePolicy
from cyborg.drivers.storage.nvme.steps import Steps, TimeLimits, retry_while_in_use
from cyborg.drivers.support import device_spec
from cyborg.drivers.support.device_spec import DeviceSpec
from cyborg.drivers.vendor import model_traits
from cyborg.host import pci, usage
from cyborg.host.errors import DeviceUnavailable, HostError
from cyborg.host.isolation import HostNeeds
from cyborg.host.machine import Machine
from cyborg.host.udev import UdevRule
from cyborg.objects.errors import ConfigError, quoted
from cyborg.objects.holders import kept_for
from cyborg.objects.maturity import TestedOn
from cyborg.objects.nova_owned import LastUse
from cyborg.objects.reports import NEVER_CLEANED, Capability, DeviceIdentity, DeviceReport
from cyborg.objects.tasks import Attachment

_WRITTEN = "contents unknown: the host has used it since its last clean"
_LENT = "contents unknown: a tenant has had it since its last clean"
_ON_VFIO = "contents unknown: it is on VFIO, though no tenant was given it"
_IMPORTED = "contents unknown: Cyborg 17 gave it out, and did not record which disk it was"
# For steps that take a moment on a disk that works.
_STEP_TIMEOUT = 120
_TIME_LIMITS = (
    cfg.IntOpt(
        "cleanup_timeout",
        min=1,
        max=policy.MAX_TIMEOUT,
        help="Seconds that the clean of one NVMe disk may take in all. Running out quarantines the disk. By "
        "default a clean that makes progress has no limit. A device_spec may have its own.",
    ),
    cfg.IntOpt(
        "stall_timeout",
        default=900,
        min=1,
        max=policy.MAX_TIMEOUT,
        help="Seconds that a clean may go without progress before its disk is quarantined. A format or a "
        "sanitize, which may show none, gets this long for each 100 GiB, up to a week.",
    ),
)
# QEMU's disks have no other erase than a plain format and zeroes.
_SIMULATED_ERASES = (EraseMethod.SANITIZE_CRYPTO, EraseMethod.SANITIZE_BLOCK, EraseMethod.FORMAT_CRYPTO)


class NvmeDriver(PassthroughDriver):
    name = "nvme_driver"
    capabilities = frozenset({Capability.CLEAN, Capability.RESET})
    tested_on = TestedOn.KERNEL
    other_uses: ClassVar = {
        **PassthroughDriver.other_uses,
        **dict.fromkeys(map(str, _SIMULATED_ERASES), TestedOn.SIMULATOR),
    }
    host_needs = HostNeeds(directories=[MARKS], udev_rules=[UdevRule.NVME])
    version_commands = (("nvme", "version"), ("wipefs", "--version"))
    device_type = "NVME"
    resource_class = "CUSTOM_NVME"
    section: ClassVar[str] = "nvme"

    @classmethod
    def options(cls) -> Mapping[str, Sequence[cfg.Opt]]:
        text = f"The NVMe disks that {cls.name} may manage: a JSON object, or an array of them. Repeatable."
        options: dict[str, list[cfg.Opt]] = {"nvme": [*_TIME_LIMITS]}
        options.setdefault(cls.section, []).append(cfg.MultiStrOpt("device_spec", default=[], help=text))
        return options

    def __init__(self, conf: cfg.ConfigOpts, machine: Machine) -> None:
        super().__init__(conf, machine)
        self.option = f"[{self.section}] device_spec"
        self.specs = device_spec.parse(
            conf[self.section].device_spec, self.option, ("managed", "allow_no_reset"), policy.SPEC_KEYS
        )
        for one in map(ErasePolicy.of, self.specs):
            if one.choose([*EraseMethod]) is None:
                raise ConfigError.about(self.option, f"{one} allows no erase at all.")
        if any("erase_after_move" in one.extras and not one.is_novas for one in self.specs):
            raise ConfigError.about(self.option, """'erase_after_move' needs "owner": "nova".""")
        self._actions = machine.privileged(self.name, NvmeActions(self.name, machine))
        self._ledger = DiskLedger(conf, machine.kernel)
        # Disks that are in no ledger yet, by ids and serial number, so that scans run no tool.
        self._unrecorded: dict[tuple[str, str], DiskRecord] = {}

    def delegation_terms(self, function: pci.Function) -> DelegationTerms | None:
        spec = self.spec_for(function)
        return self.disk_terms(function, spec, f"{self.option} names it.") if spec else None

    def disk_terms(self, function: pci.Function, spec: DeviceSpec, reason: str) -> DelegationTerms | None:
        if not function.is_nvme:
            return None
        refusal = "It is a virtual function, and an erase would reach the whole disk."
        return DelegationTerms((spec,), reason, refusal=refusal if function.parent_address() else None)

    def vendor_name(self, function: pci.Function) -> str:
        return function.vendor_id.upper()

    def traits(self, delegation: Delegation) -> list[str]:
        return []

    def class_of(self, function: pci.Function) -> str:
        return f"{self.resource_class}_{function.vendor_id}_{function.product_id}".upper()

    def describe(
        self, delegation: Delegation, identity: DeviceIdentity, prepared: Mapping[str, PreparedHandle]
    ) -> DeviceReport:
        function, spec = delegation.function, delegation.terms.spec
        controller = Controller.of(self.machine.kernel, function)
        live_serial = controller.serial() if controller else None
        identity.serial = (
            self._ledger.known_serial(function) if live_serial is None else live_serial
        ) or None
        report = super().describe(delegation, identity, prepared)
        report.reset_cleans = False
        report.problem = report.problem or self._why_not_one_disk(function, controller)
        serial = identity.serial or self._ledger.last_seen(function)
        record = self._ledger.record(function, serial) if serial else None
        if record is None and live_serial and not report.problem:
            try:
                record = self._identified(function, live_serial)
                self._ledger.name_imported(function, live_serial, record)
            except HostError as error:
                report.fault = str(error).rstrip(".")
        (deployable,) = report.deployables
        deployable.resource_class = spec.resource_class or self.class_of(function)
        if record and serial:
            report.model_name = record.model
            offered = (trait for method, trait in policy.TRAITS.items() if method in record.methods)
            model = model_traits(self.device_type, self.vendor_name(function), record.model)
            deployable.traits = [*dict.fromkeys((*deployable.traits, *offered, *model))]
            if (erase := ErasePolicy.of(spec).choose(record.methods)) is None:
                report.fault = ErasePolicy.of(spec).why_none(record.methods)
            elif erase in _SIMULATED_ERASES:
                report.tested_on = TestedOn.SIMULATOR
            unsafe = regions.why_unsafe(self._ledger.regions(function, serial), spec, record.methods)
            report.fault = report.fault or unsafe
        if controller and controller.state() == "dead":
            report.fault = "its controller is dead"
        is_host_used = serial is not None and self._has_hosts_data(function, serial, record)
        # The mark of a hand-over outlasts the loss of the state directory.
        is_recorded = serial is not None and self._ledger.record(function, serial) is not None
        is_marked = bool(controller and live_serial and not is_recorded and controller.may_be_marked())
        is_lent = is_marked or (record is not None and record.was_lent)
        # A disk that was already on VFIO may be a stopped guest's.
        is_unseen = serial is None and function.is_on_vfio()
        for handle in deployable.handles:
            handle.keeps_data = True
            if is_host_used:
                handle.unclean = _WRITTEN
            elif is_lent and handle.key not in prepared and not spec.is_novas:
                handle.unclean = _LENT
            elif not (record and record.was_cleaned):
                handle.unclean = NEVER_CLEANED
            is_anothers = is_host_used or is_lent or is_unseen
            handle.clean_unasked = spec.extras.get("clean_unasked", False) and not is_anothers
        return report

    def why_busy(self, device: DeviceReport, handle: TaskHandle) -> str | None:
        return self._actions.why_busy(device.identity.address)

    def prepare(self, device: DeviceReport, handle: TaskHandle, context: TaskContext) -> Attachment | None:
        function = self.function_of(device)
        if self._was_lent(device):
            retry_while_in_use(partial(self._actions.hand_over, self._take_back(device)))
            return None
        target, record, setup = self._check_clean(device)
        self._examine_regions(device, target, setup.firmware)
        spec = self.spec_of(device)
        if unsafe := regions.why_unsafe(self._ledger.regions(function, target.serial), spec, record.methods):
            raise DeviceUnavailable(f"{function.address} is withheld: {unsafe}.")
        retry_while_in_use(partial(self._actions.hand_over, target))
        # Only now, since the reclaim after a failed bind would erase it.
        self._ledger.write(
            function, target.serial, replace(record, address=target.address, was_lent=True, owed=setup)
        )
        return None

    def record_imported(self, device: DeviceReport, handle: TaskHandle) -> None:
        # One that this host has had in hand is as its record says, whatever a restored database does.
        if self._record_of(device) is None:
            self._ledger.record_imported(self.function_of(device))

    def restore(self, device: DeviceReport, handle: TaskHandle, context: TaskContext) -> Attachment | None:
        function = self.function_of(device)
        if self._record_of(device) and not self._was_lent(device):
            return self.prepare(device, handle, context)
        # One that has been on VFIO since the boot may be another disk, but its holder may be running too.
        is_in_doubt = self._ledger.last_seen(function) and not self._ledger.known_serial(function)
        if not function.is_on_vfio() or (is_in_doubt and not self.why_busy(device, handle)):
            retry_while_in_use(partial(self._actions.hand_over, self._take_back(device)))
        return None

    def reclaim(self, device: DeviceReport, handle: TaskHandle, context: TaskContext) -> None:
        function, spec = self.function_of(device), self.spec_of(device)
        record = self._record_of(device)
        if not (handle.is_asked_for or (record and record.was_handed_over)):
            if self._was_lent(device):
                raise HostError(_IMPORTED)
            # The bind failed, so whatever is on it is not ours to erase.
            if function.is_on_vfio():
                raise HostError(_ON_VFIO if record else NEVER_CLEANED)
            self._check_clean(device)
            return
        if record and (after := handle.after_nova) and not handle.is_asked_for:
            if after.last_use is LastUse.HOST:
                self._ledger.write(function, self._take_back(device).serial, replace(record, was_lent=False))
                self._check_clean(device)
                return
            if after.last_use is LastUse.UNKNOWN and not spec.extras.get("erase_after_move"):
                self._spare_if_written(device, record, after.server)
        in_all = spec.extras.get("cleanup_timeout", self.conf.nvme.cleanup_timeout)
        with context.erasing():
            context.progress("take back", 1)
            target = self._take_back(device)
            if problem := self._why_not_one_disk(function, Controller.of(self.machine.kernel, function)):
                raise DeviceUnavailable(f"{function.address} is withheld: {problem}.")
            steps = Steps(
                target.address, target.serial, context, TimeLimits(self.conf.nvme.stall_timeout, in_all)
            )
            erase = Erase(self._actions, self._ledger, function, target.serial, steps)
            clean, setup = erase.run(ErasePolicy.of(spec))
            self._examine_regions(device, target, setup.firmware)
            self._ledger.write_clean(function, target.serial, clean)

    def reset(self, device: DeviceReport, context: TaskContext) -> None:
        """It is reset on its way back from VFIO."""
        self.machine.control.bind_to_vfio([device.identity.address], False)
        self._take_back(device)

    def set_power(self, device: DeviceReport, *, awake: bool) -> None:
        raise DeviceUnavailable(f"{self.name} leaves a disk's power states to the disk.")

    def whose_data(self, device: DeviceReport) -> str | None:
        reason = device.deployables[0].handles[0].unclean
        if reason == NEVER_CLEANED:
            return _ON_VFIO if self.function_of(device).is_on_vfio() else None
        return reason

    def write_mark(self, device: DeviceReport, handle: TaskHandle, mark: str) -> None:
        """The host's driver stands in for a guest's. The disk ends on VFIO, as a guest leaves it."""
        target = self._take_back(device)
        retry_while_in_use(partial(self._actions.write_mark, target, mark))
        retry_while_in_use(partial(self._actions.hand_over, target))

    def count_marks(self, device: DeviceReport, handle: TaskHandle, mark: str) -> int:
        target = self._take_back(device)
        count = retry_while_in_use(partial(self._actions.count_marks, target, mark))
        if count and (record := self._record_of(device)):
            self._ledger.write(self.function_of(device), target.serial, replace(record, was_cleaned=False))
        return count

    def _take_back(self, device: DeviceReport) -> DiskTarget:
        function, address = self.function_of(device), device.identity.address
        expected = self._serial_of(device)
        serial = retry_while_in_use(partial(self._actions.take_back, address, _STEP_TIMEOUT))
        self._ledger.saw(function, serial)
        if expected not in (None, serial):
            raise DeviceUnavailable(f"{address} is now the disk {quoted(serial)}, not {quoted(expected)}.")
        if self._ledger.is_imported(function):
            self._ledger.name_imported(function, serial, self._identified(function, serial))
        return DiskTarget(address, serial, _STEP_TIMEOUT)

    def _examine_regions(self, device: DeviceReport, target: DiskTarget, firmware: str) -> None:
        """Of a blank disk, once for each firmware, since it takes a trip to VFIO and back."""
        function = self.function_of(device)
        known = self._ledger.regions(function, target.serial)
        if not (regions.is_waived(self.spec_of(device)) or (known and known.firmware == firmware)):
            found = retry_while_in_use(partial(self._actions.find_regions, target))
            self._ledger.record_regions(function, target.serial, found)
            self._take_back(device)

    def _serial_of(self, device: DeviceReport) -> str | None:
        return device.identity.serial or self._ledger.last_seen(self.function_of(device))

    def _record_of(self, device: DeviceReport) -> DiskRecord | None:
        serial = self._serial_of(device)
        return self._ledger.record(self.function_of(device), serial) if serial else None

    def _was_lent(self, device: DeviceReport) -> bool:
        record = self._record_of(device)
        return record.was_lent if record else self._ledger.is_imported(self.function_of(device))

    def _check_clean(self, device: DeviceReport) -> tuple[DiskTarget, DiskRecord, Setup]:
        """That it is as its last clean left it. The setup is what the next one must put back."""
        function, serial, record = self.function_of(device), self._serial_of(device), self._record_of(device)
        if serial is None or record is None or not record.was_cleaned:
            raise HostError(NEVER_CLEANED)
        if self._ledger.was_used_by_host(function, serial):
            raise HostError(_WRITTEN)
        target = self._take_back(device)
        # Some disks count their writes anew at each boot.
        setup = retry_while_in_use(partial(self._actions.setup_unless_used, target, 0, record.writes))
        if setup is None:
            self._ledger.record_host_use(function, serial, "it is not as its last clean left it")
            raise HostError(_WRITTEN)
        return target, record, setup

    def _spare_if_written(self, device: DeviceReport, record: DiskRecord, server: str | None) -> None:
        """Nova copies no device's contents, so this may be the only copy."""
        look = partial(self._actions.setup_unless_used, self._take_back(device), record.writes, record.writes)
        if retry_while_in_use(look) is None:
            raise HostError(kept_for(device.identity.address, server))

    def _has_hosts_data(self, function: pci.Function, serial: str, record: DiskRecord | None) -> bool:
        """A scan is the only witness of a mount that ends before the next bind."""
        is_clean = record is not None and record.was_cleaned and not record.was_lent
        if is_clean and (use := usage.lasting_disk_use(self.machine.kernel, function)):
            self._ledger.record_host_use(function, serial, use)
        return self._ledger.was_used_by_host(function, serial)

    def _identified(self, function: pci.Function, serial: str) -> DiskRecord:
        if (key := (function.ids, serial)) not in self._unrecorded:
            identity = self._actions.identify(DiskTarget(str(function.address), serial, _STEP_TIMEOUT))
            self._unrecorded[key] = DiskRecord(str(function.address), identity.model, identity.methods)
        return self._unrecorded[key]

    def _why_not_one_disk(self, function: pci.Function, controller: Controller | None) -> str | None:
        """All that a tenant gets must be erased, and nothing else may be."""
        kernel = self.machine.kernel
        others = (pci.function_at(kernel, address) for address in function.group_members())
        if other := next((one for one in others if not one.is_bridge), None):
            return f"it shares its IOMMU group with {other.address}"
        if controller is None or (serial := controller.serial()) is None:
            return None
        if not serial:
            return "it has no serial number to know it by"
        twin, record = controller.twin(), self._ledger.record(function, serial)
        if not twin and record and record.address != str(function.address):
            twin = record.address if self._is_still_at(record.address, serial) else None
        return twin and f"{twin} has the same serial number"

    def _is_still_at(self, address: str, serial: str) -> bool:
        try:
            function = pci.function_named(self.machine.kernel, address)
        except HostError:
            return not pci.is_gone(self.machine.kernel, pci.Address.parse(address))
        return function.is_on_vfio() and self._ledger.known_serial(function) == serial
