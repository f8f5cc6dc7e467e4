"""A GPU that is delegated either whole or for slicing, apart from any board that it is on."""

import itertools
import json
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import ClassVar

from oslo_config import cfg

from cyborg.drivers.base import Delegation, DelegationTerms, PreparedHandle, TaskContext, TaskHandle
from cyborg.drivers.gpu.nvidia import models, options
from cyborg.drivers.gpu.nvidia.locks import GpuLocks
from cyborg.drivers.gpu.nvidia.models import MODELS, VENDOR_ID
from cyborg.drivers.gpu.nvidia.options import (
    Fabric,
    SlicingPlan,
    WholeTerms,
    fabric_of,
    plan_of,
    whole_terms_of,
)
from cyborg.drivers.gpu.nvidia.slicing.actions import Actions
from cyborg.drivers.gpu.nvidia.slicing.ledger import SliceLedger
from cyborg.drivers.gpu.nvidia.slicing.report import SliceReport, report_slices
from cyborg.drivers.gpu.nvidia.slicing.slicer import Slicer, remade_key
from cyborg.drivers.gpu.nvidia.software import cuda, nodes
from cyborg.drivers.gpu.nvidia.software.admin_tools import AdminTools
from cyborg.drivers.gpu.nvidia.software.host_driver import DRIVER, HostDriver, is_loaded
from cyborg.drivers.gpu.nvidia.software.nvml import Facts
from cyborg.drivers.gpu.nvidia.whole.actions import Means, WholeActions, why_driver_is_left_out
from cyborg.drivers.gpu.nvidia.whole.cleaning import BoundModes, WholeGpu
from cyborg.drivers.pci.passthrough import WHOLE, check_can_reset
from cyborg.drivers.pci.pci_facts import board_fields
from cyborg.drivers.support.device_spec import DeviceSpec, excluded_addresses
from cyborg.drivers.support.records import Records
from cyborg.drivers.vendor import VendorDriver
from cyborg.host import binding, pci
from cyborg.host.errors import DeviceUnavailable
from cyborg.host.machine import Machine
from cyborg.objects import names
from cyborg.objects.maturity import TestedOn
from cyborg.objects.profiles import MEMORY_CLASS
from cyborg.objects.reports import Capability, DeployableReport, DeviceIdentity, DeviceReport
from cyborg.objects.tasks import Attachment

# A step of a clean may wait for other GPUs' steps, and then for NVIDIA's programs.
_STEP_TIMEOUT = 600
_RESET_ONLY = "whole with `allow_reset_only` on a host without NVIDIA's driver"


class NvidiaCards(VendorDriver):
    name = "nvidia_gpu_driver"
    other_uses: ClassVar = {**VendorDriver.other_uses, _RESET_ONLY: TestedOn.KERNEL}
    device_type = "GPU"
    has_independent_vfs = False
    resource_class = "PGPU"
    vendor = "NVIDIA"
    models = MODELS
    delegated_by_name = tuple(MODELS)
    extra_keys = options.SPEC_KEYS
    version_commands = (("nvidia-smi", "--version"),)

    @classmethod
    def options(cls) -> Mapping[str, Sequence[cfg.Opt]]:
        own = [*super().options()[cls.name], options.ADMIN_TOOLS]
        return {cls.name: own, "gpu_devices": options.GPU_DEVICES}

    def __init__(self, conf: cfg.ConfigOpts, machine: Machine) -> None:
        super().__init__(conf, machine)
        for spec in self.specs:
            options.check(spec, self.spec_option)
        self._listed = options.listed_types(conf)
        self._excluded = excluded_addresses(conf)
        self._tools = AdminTools(machine.kernel, conf[self.name].admin_tools)
        host_driver = machine.unbind_guards[DRIVER]
        assert isinstance(host_driver, HostDriver)
        self._host_driver = host_driver
        actions = Actions(
            machine, host_driver, self.name, lambda one: self._plan(one) is not None, self._excluded
        )
        self._actions = machine.privileged(self.name, actions)
        whole_actions = WholeActions(machine, host_driver, self._tools, self.name, self._whole_terms)
        self._whole_actions = machine.privileged(f"{self.name}.whole", whole_actions)
        self._bound_modes = BoundModes(conf)
        self._ledgers = Records(conf, "nvidia-slices", SliceLedger)
        self._remade = Records(conf, "nvidia-remade-instances", dict[str, str])
        self._locks = GpuLocks(conf.agent.probe_timeout / 2)
        # The keys of the whole cards whose last clean, since the agent started, made them fit for a tenant.
        self._clean: set[str] = set()

    def knows(self, card: pci.Function) -> bool:
        return models.is_gpu(card)

    def is_delegated_by_name(self, card: pci.Function) -> bool:
        return True

    def delegation_terms(self, function: pci.Function) -> DelegationTerms | None:
        if function.vendor_id != VENDOR_ID:
            return None
        if not self.knows(function):
            return self._companion_terms(function)
        is_vf = function.parent_address() is not None
        if is_vf and self.conf.gpu_devices.filter_sriov_vfs:
            return None
        if listed := self._listed.get(function.address):
            spec = self.spec_for(function) or DeviceSpec()
            reason = f"[vgpu_{listed}] device_addresses names it."
            extras = {"vgpu_type": listed, "fabric": fabric_of(spec)}
            clash = f"{reason} But {self.spec_option} slices it in another way."
            is_alike = plan_of(spec) in (None, SlicingPlan(vgpu_type=listed))
            refusal = None if is_alike and fabric_of(spec) is not Fabric.WHOLE else clash
            terms = DelegationTerms((replace(spec, extras=extras),), reason, refusal=refusal)
        elif (found := super().delegation_terms(function)) is None:
            return None
        else:
            terms = found
        if (plan := plan_of(terms.spec)) is None:
            may_have_daemons = function.driver() == DRIVER or binding.lacks_host_driver(function)
            refusal = terms.refusal or self._why_not_whole(function)
            return replace(terms, refusal=refusal, judges_open_nodes=may_have_daemons and not is_vf)
        refusal = (
            "Only a GPU can be elastic, not one of its VFs." if is_vf and plan.elastic else terms.refusal
        )
        return replace(terms, stays_on_host=True, keeps_vfs=not is_vf, refusal=refusal)

    def uses(self, delegation: Delegation) -> list[str]:
        is_waived = whole_terms_of(delegation.terms.spec).allow_reset_only
        is_only_reset = is_waived and not is_loaded(self.machine.kernel)
        return [*super().uses(delegation), *([_RESET_ONLY] if is_only_reset else [])]

    def why_unsafe(self, delegation: Delegation) -> str | None:
        """As far as it shows without root and without NVML. `describe` asks those too."""
        gpu = delegation.function
        terms = None if delegation.terms.stays_on_host else self._whole_terms(gpu)
        if terms and not terms.allow_reset_only:
            with suppress(PermissionError):
                why_no_driver = why_driver_is_left_out(self.machine.kernel, terms)
                if why_no_driver and (why_no_tools := self._tools.why_unusable(gpu)):
                    return Means(why_no_driver, why_no_tools).ways_out
        return super().why_unsafe(delegation)

    def may_make_mdev(self, terms: DelegationTerms, mdev_type: str) -> bool:
        # Any type, since those of an earlier delegation must still be removed.
        return plan_of(terms.spec) is not None

    def model_name(self, card: pci.Function) -> str | None:
        return "A2" if models.is_a2(card) else super().model_name(card)

    def traits(self, delegation: Delegation) -> list[str]:
        return [names.custom(self.vendor, delegation.function.product_id), *super().traits(delegation)]

    def describe(
        self, delegation: Delegation, identity: DeviceIdentity, prepared: Mapping[str, PreparedHandle]
    ) -> DeviceReport:
        is_sliced = plan_of(delegation.terms.spec) is not None
        report = (self._describe_sliced if is_sliced else self._describe_whole)(
            delegation, identity, prepared
        )
        if any((key == WHOLE) == is_sliced for key in prepared):
            was = "whole" if is_sliced else "in slices"
            report.problem = f"it is still held {was}; delegate it as before until it is released"
        return report

    def why_busy(self, device: DeviceReport, handle: TaskHandle) -> str | None:
        if handle.key == WHOLE:
            gpu, *companions = self.group_of(device, WHOLE)
            # NVIDIA's daemons and monitors come and go. A job of the host's is the device's problem.
            is_on_host = self.function_of(device).driver() == DRIVER
            return self.machine.control.why_busy(companions if is_on_host else [gpu, *companions])
        with self._locks.lock(function := self.function_of(device)):
            return self._slicer(function, device.identity).why_busy(handle)

    def prepare(self, device: DeviceReport, handle: TaskHandle, context: TaskContext) -> Attachment | None:
        if handle.key == WHOLE:
            # Its last clean may have been a mere reset, while it was withheld, or the host may have had it.
            is_clean = device.identity.key in self._clean and self.function_of(device).is_on_vfio()
            if not (is_clean or self._clean_whole(device, stages_of(context))):
                raise DeviceUnavailable(f"{device.identity.address} is withheld, since it cannot be cleaned.")
            self._take_from_driver(device)
            return super().prepare(device, handle, context)
        with self._locks.lock(function := self.function_of(device)):
            return self._slicer(function, device.identity).make(handle)

    def record_imported(self, device: DeviceReport, handle: TaskHandle) -> None:
        if handle.key != WHOLE:
            with self._locks.lock(function := self.function_of(device)):
                self._slicer(function, device.identity).record_imported(handle)

    def restore(self, device: DeviceReport, handle: TaskHandle, context: TaskContext) -> Attachment | None:
        if handle.key == WHOLE:
            self._take_from_driver(device)
            return super().prepare(device, handle, context)
        with self._locks.lock(function := self.function_of(device)):
            slicer = self._slicer(function, device.identity)
            if handle.key not in slicer.records:
                # The agent has lost its state. What is in the slice's place is the holder's.
                slicer.record_imported(handle)
            return slicer.make(handle)

    def reclaim(self, device: DeviceReport, handle: TaskHandle, context: TaskContext) -> None:
        if handle.key != WHOLE:
            with self._locks.lock(function := self.function_of(device)):
                if self._remade.get(remade_key(device.identity.key, handle.key)):
                    # So that a report without its old UUID goes out before the next tenant comes.
                    context.progress("remove the MIG instance", 0)
                self._slicer(function, device.identity).remove(handle)
            return
        self._clean_whole(device, stages_of(context))
        self.machine.control.keep_awake(self.group_of(device, WHOLE), self.spec_of(device).keep_awake)

    def reset(self, device: DeviceReport, context: TaskContext) -> None:
        if self._plan(function := self.function_of(device)) is None:
            self._clean_whole(device, stages_of(context))
            return
        with self._locks.slow_work(function):
            self._slicer(function, device.identity).reset()

    def set_power(self, device: DeviceReport, *, awake: bool) -> None:
        self._take_from_driver(device)
        super().set_power(device, awake=awake)

    def partition(self, device: DeviceReport, keep: Collection[str]) -> None:
        """It changes nothing while any slice exists, and those in `keep` are restored afterwards."""
        with self._locks.slow_work(function := self.function_of(device)):
            self._slicer(function, device.identity).lay_out(keep)

    def versions(self, device: DeviceReport) -> Mapping[str, str]:
        return nodes.model_and_firmware(self.machine.kernel, str(self.function_of(device).physical_address()))

    @contextmanager
    def opened(self, device: DeviceReport, handle: TaskHandle, attachment: Attachment) -> Iterator[str]:
        """The handle is a bare MIG instance, since all others are opened through VFIO."""
        with self.machine.kernel.library(cuda.__name__).process_on(attachment.info["mig_uuid"]):
            yield "a CUDA process wrote to its memory, and read that back"

    @abstractmethod
    def _add_fabric(
        self, report: DeviceReport, delegation: Delegation, prepared: Mapping[str, PreparedHandle]
    ) -> None:
        """Add its linked sets to the report of a whole or time-sliced GPU. MIG takes a GPU off NVLink."""

    def _companion_terms(self, function: pci.Function) -> DelegationTerms | None:
        """Its audio and USB functions go with a whole GPU, if they cannot be assigned without it."""
        address = function.address._replace(function=0)
        if function.parent_address() or address not in function.group_members():
            return None
        gpu = pci.function_at(self.machine.kernel, address)
        terms = self.delegation_terms(gpu) if self.knows(gpu) else None
        is_excluded = address in self._excluded
        return None if terms is None or terms.stays_on_host or terms.refusal or is_excluded else terms

    def _why_not_whole(self, function: pci.Function) -> str | None:
        # After a reboot its VFs are not there yet, and a tenant of the whole GPU would keep them away.
        beside = (one for one in self._listed if one[:2] == function.address[:2])
        if (vf := min(beside, default=None)) and function.total_vfs():
            return f"[vgpu_{self._listed[vf]}] device_addresses names its virtual function {vf}."
        return None

    def _plan(self, function: pci.Function) -> SlicingPlan | None:
        terms = self.delegation_terms(function)
        return plan_of(terms.spec) if terms and not terms.refusal else None

    def _slicer(self, function: pci.Function, identity: DeviceIdentity) -> Slicer:
        """Use it only while the GPU's lock is held: it reads the ledger once."""
        if (plan := self._plan(function)) is None:
            raise DeviceUnavailable(f"{function.address} is not delegated for slicing.")
        return Slicer(self.machine, self._actions, self._ledgers, self._remade, identity.key, function, plan)

    def _whole_terms(self, function: pci.Function) -> WholeTerms | None:
        terms = self.delegation_terms(function)
        is_whole_gpu = self.knows(function) and not function.parent_address()
        can_be_whole = terms and is_whole_gpu and (terms.may_go_whole or not plan_of(terms.spec))
        return whole_terms_of(terms.spec) if terms and can_be_whole else None

    def _whole_gpu(self, identity: DeviceIdentity, terms: WholeTerms) -> WholeGpu:
        return WholeGpu(identity.address, identity.key, terms, self._whole_actions, self._bound_modes)

    def _take_from_driver(self, device: DeviceReport) -> None:
        if (gpu := self.function_of(device)).driver() == DRIVER:
            with self._locks.slow_work(gpu):
                self._whole_actions.take_from_driver(str(gpu.address))

    def _clean_whole(self, device: DeviceReport, announce: Callable[[str], None]) -> bool:
        """Returns whether the GPU is then fit for a tenant."""
        gpu, group = self.function_of(device), self.group_of(device, WHOLE)
        if gpu.parent_address():
            raise DeviceUnavailable(f"{gpu.address} is a VF, which only NVIDIA's driver may touch.")
        self._clean.discard(device.identity.key)
        with self._locks.slow_work(gpu):
            if is_fit := self._clean_group(device, group, whole_terms_of(self.spec_of(device)), announce):
                self._clean.add(device.identity.key)
        return is_fit

    def _clean_group(
        self, device: DeviceReport, group: list[str], terms: WholeTerms, announce: Callable[[str], None]
    ) -> bool:
        """The caller has the GPU's lock."""
        check_can_reset(self.function_of(device), self.spec_of(device))

        def reset() -> None:
            self._whole_actions.take_from_driver(device.identity.address)
            self.reset_on_vfio(device, group)

        return self._whole_gpu(device.identity, terms).clean(reset, announce)

    def _describe_whole(
        self, delegation: Delegation, identity: DeviceIdentity, prepared: Mapping[str, PreparedHandle]
    ) -> DeviceReport:
        function, report = delegation.function, super().describe(delegation, identity, prepared)
        if function.parent_address():
            report.capabilities = []
            handle = report.deployables[0].handles[0]
            handle.withheld = (
                f"{function.address} is withheld: a VF has no memory until it is given a vGPU type"
            )
        elif function.vf_count():
            report.problem = f"it has virtual functions, which `sriov-manage -d {function.address}` removes"
        else:
            facts = self._look_on_host_driver(function, report)
            handle = report.deployables[0].handles[0]
            whole = self._whole_gpu(identity, whole_terms_of(delegation.terms.spec))
            if not handle.withheld and (reason := whole.why_withheld(facts)):
                handle.withheld = f"{function.address} is withheld: {reason}"
            report.fault = report.fault or (facts.fault if facts and not prepared else None)
            self._add_fabric(report, delegation, prepared)
        return report

    def _look_on_host_driver(self, gpu: pci.Function, report: DeviceReport) -> Facts | None:
        """Put the host's use in the report. Returns None during a clean, and off NVIDIA's driver."""
        address = str(gpu.address)
        if gpu.driver() != DRIVER or self._locks.is_in_slow_work(gpu):
            return None
        facts = self._locks.look(gpu, report.identity.key, lambda: self._actions.facts(address))
        if gpu.driver() != DRIVER:
            return None
        # Without NVML, nothing tells a daemon from a job.
        use = (self.machine.control.host_use if facts.why_blind else self._whole_actions.lasting_use)(address)
        if use or facts.has_processes:
            report.problem = report.problem or f"the host is using it: {use or 'a process runs on it'}"
        if facts.instances:
            report.problem = report.problem or "it has MIG instances that Cyborg did not make"
        return facts

    def _class_advice(self, function: pci.Function, spec: DeviceSpec) -> str:
        """How to give its vGPUs a custom class, which they need if Nova offers VGPU too."""
        section, _, option = self.spec_option.partition(" ")
        entry = {**json.loads(spec.source or "{}"), "resource_class": names.custom(names.VGPU)}
        if "vgpu_type" in entry or entry.get("address") == str(function.address):
            return f"replace its entry in {section} with: {option} = {json.dumps(entry)}"
        # [gpu_devices] gives its type. Its entry, or the lack of any, may delegate whole GPUs too.
        own = {**entry, "address": str(function.address)}
        line = json.dumps(own if self.specs else [own, {"vendor_id": VENDOR_ID}])
        return f"put this first in {section}: {option} = {line}"

    def _describe_sliced(
        self, delegation: Delegation, identity: DeviceIdentity, prepared: Mapping[str, PreparedHandle]
    ) -> DeviceReport:
        sliced = self._look_at_slices(delegation, identity, prepared)
        return self._report_of_slices(sliced, delegation, identity, prepared)

    def _look_at_slices(
        self, delegation: Delegation, identity: DeviceIdentity, prepared: Mapping[str, PreparedHandle]
    ) -> SliceReport:
        function = delegation.function
        return self._locks.look(
            function,
            identity.key,
            lambda: report_slices(self._slicer(function, identity), delegation, prepared, self._type_of),
        )

    def _report_of_slices(
        self,
        sliced: SliceReport,
        delegation: Delegation,
        identity: DeviceIdentity,
        prepared: Mapping[str, PreparedHandle],
    ) -> DeviceReport:
        function, spec = delegation.function, delegation.terms.spec
        for handle in (one for one in sliced.handles if one.type == "MIG" and one.key in prepared):
            handle.info = {**handle.info, **(self._remade.get(remade_key(identity.key, handle.key)) or {})}
        if elastic := (plan_of(spec) or SlicingPlan()).elastic:
            traits = [*self.traits(delegation), names.custom(self.device_type, self.vendor, elastic)]
        else:
            # Cyborg 17 took the second word of a type's name, which in longer names is not the last.
            labels = (slice_.label.split() for slice_ in sliced.possible[:1])
            words = dict.fromkeys(word for label in labels for word in (*label[1:2], label[-1]))
            traits = [names.custom(self.vendor, function.product_id, word) for word in words]
            traits += super().traits(delegation)
        deployable = DeployableReport(
            key="",
            name=f"{self.conf.host}_{function.address}",
            driver_name=self.vendor,
            resource_class=MEMORY_CLASS if elastic else spec.resource_class or names.VGPU,
            traits=[*traits, *spec.traits],
            handles=sliced.handles,
            pool=sliced.pool,
        )
        of_a_gpu = [] if function.parent_address() else [Capability.RESET, Capability.PARTITION]
        report = DeviceReport(
            identity=identity,
            driver=self.name,
            type=self.device_type,
            capabilities=[Capability.CLEAN, *of_a_gpu],
            reset_cleans=True,
            deployables=[deployable],
            class_advice=None if elastic or spec.resource_class else self._class_advice(function, spec),
            problem=delegation.problem or sliced.problem,
            fault=sliced.fault,
            pending_layout=sliced.pending_layout,
            **board_fields(function),
        )
        if sliced.is_time_sliced:
            self._add_fabric(report, delegation, prepared)
        return report

    def _type_of(self, vf: pci.Function) -> str | None:
        plan = self._plan(vf)
        return plan.vgpu_type if plan else None


def stages_of(context: TaskContext) -> Callable[[str], None]:
    """A function that reports each next stage of a clean, whose number of stages is not known ahead."""
    percents = itertools.count(10, 10)
    return lambda stage: context.progress(stage, min(next(percents), 90), timeout=_STEP_TIMEOUT)
