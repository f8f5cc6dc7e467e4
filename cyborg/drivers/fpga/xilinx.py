"""AMD's Alveo cards. A tenant gets the user function; the management function can rewrite the flash."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

from oslo_config import cfg

from cyborg.common.waiting import wait_until
from cyborg.drivers.base import NO_RESET, Delegation, DelegationTerms, PreparedHandle, TaskContext, TaskHandle
from cyborg.drivers.fpga import alveo, headers
from cyborg.drivers.fpga.alveo import Alveo
from cyborg.drivers.fpga.base import (
    ACTIVATE_PERCENT,
    TOOL_TIMEOUT,
    WRITE_PERCENT,
    Ids,
    ProgrammableDriver,
    board_names,
)
from cyborg.drivers.fpga.xilinx_actions import XilinxActions
from cyborg.drivers.pci.passthrough import WHOLE, check_can_reset
from cyborg.drivers.pci.pci_facts import address_info
from cyborg.drivers.support import device_spec
from cyborg.drivers.support.images import Image
from cyborg.drivers.support.records import Records
from cyborg.drivers.vendor import model_traits
from cyborg.host import pci
from cyborg.host.errors import DeviceUnavailable, HostError, InUse
from cyborg.host.machine import Machine
from cyborg.objects import names
from cyborg.objects.errors import ConfigError
from cyborg.objects.reports import Capability, DeviceIdentity, DeviceReport, HandleReport
from cyborg.objects.tasks import Attachment

_MANAGEMENT = "management"
_ALLOW = "allow_management_function"


@dataclass(frozen=True, slots=True)
class _HandedOut:
    """From a handle's prepare to its reclaim."""


class XilinxFpgaDriver(ProgrammableDriver):
    name = "xilinx_fpga_driver"
    capabilities = ProgrammableDriver.capabilities - {Capability.PARTITION}
    vendor = "xilinx"
    models: ClassVar = alveo.MODELS
    delegated_by_name = tuple(alveo.MODELS)
    version_commands = (("/opt/xilinx/xrt/bin/xrt-smi", "--version"),)
    extra_keys: ClassVar = {**ProgrammableDriver.extra_keys, _ALLOW: device_spec.boolean}

    def __init__(self, conf: cfg.ConfigOpts, machine: Machine) -> None:
        super().__init__(conf, machine)
        if any(spec.num_vfs is not None for spec in self.specs):
            raise ConfigError.about(self.spec_option, "an Alveo has no VFs, so it takes no 'num_vfs'.")
        self._excluded = device_spec.excluded_addresses(conf)
        self._actions = machine.privileged(
            self.name, XilinxActions(self.name, conf, machine, self._why_management_is_withheld)
        )
        self._handed_out = Records(conf, "xilinx_fpga_handles", _HandedOut)

    def knows(self, card: pci.Function) -> bool:
        return card.ids in alveo.FACTORY_IMAGES or Alveo.at(self.machine.kernel, card) is not None

    def product_name(self, function: pci.Function) -> str | None:
        """The table has only the management functions."""
        card = Alveo.at(self.machine.kernel, function)
        return super().product_name(card.management if card else function)

    def is_delegated_by_name(self, card: pci.Function) -> bool:
        return True

    def delegation_terms(self, function: pci.Function) -> DelegationTerms | None:
        if (card := Alveo.at(self.machine.kernel, function)) is None:
            terms = super().delegation_terms(function)
            return terms and replace(terms, refusal="It runs its factory image, and needs a shell.")
        # A device_spec may name either function.
        if (
            terms := super().delegation_terms(card.user) or super().delegation_terms(card.management)
        ) is None:
            return None
        if function.address != card.user.address:
            return replace(terms, refusal=f"It manages {card.user.address}, which is the device.")
        if self._is_reset_by_xrt(card, terms.spec):
            # XRT resets the whole card, whose functions often have no reset of their own.
            return replace(terms, specs=(replace(terms.spec, allow_no_reset=True),))
        return terms

    def traits(self, delegation: Delegation) -> list[str]:
        card = self._card(delegation.function)
        return [
            *model_traits(self.device_type, self.vendor, card.model),
            # A profile with CUSTOM_FPGA_XILINX asks for both functions, so the others need this one.
            "CUSTOM_FPGA_AMD",
            names.custom("fpga_product_id", card.management.product_id),
        ]

    def read_ids(self, function: pci.Function) -> Ids:
        return self._card(function).ids()

    def describe(
        self, delegation: Delegation, identity: DeviceIdentity, prepared: Mapping[str, PreparedHandle]
    ) -> DeviceReport:
        card, report = self._card(delegation.function), super().describe(delegation, identity, prepared)
        (deployable,) = report.deployables
        deployable.name = f"{self.conf.host}_{card.management.address}"
        deployable.handles = [*deployable.handles, self._management_handle(card, delegation)]
        # Cyborg 17 handed that function out whatever the device_spec says. XRT gets it back at the release.
        is_lent = _MANAGEMENT in prepared and card.management.is_on_vfio()
        if is_lent or self._is_reset_by_xrt(card, delegation.terms.spec):
            report.capabilities = list(dict.fromkeys((*report.capabilities, Capability.RESET)))
            report.problem = None if report.problem == NO_RESET else report.problem
        boards = board_names(card.model, f"Alveo {card.model}")
        self.add_image(report, delegation, boards=boards, volatile=True, disturbs=[])
        report.fault = card.fault()
        if card.retains_memory():
            report.problem = report.problem or "its memory retention is on, which keeps a tenant's data"
        return report

    def why_busy(self, device: DeviceReport, handle: TaskHandle) -> str | None:
        """Either function reaches all of the card."""
        address = device.identity.address
        if self._actions.is_management_open(address):
            return f"The management function of {address} is still open."
        return self.machine.control.why_busy(self.group_of(device, WHOLE))

    def prepare(self, device: DeviceReport, handle: TaskHandle, context: TaskContext) -> Attachment | None:
        self._check_not_programming(device)
        self.record_ids(device)
        self._handed_out.put(_key(device, handle.key), _HandedOut())
        if handle.key == WHOLE:
            return super().prepare(device, handle, context)
        self._actions.lend_management(device.identity.address)
        return None

    def record_imported(self, device: DeviceReport, handle: TaskHandle) -> None:
        super().record_imported(device, handle)
        self._handed_out.put(_key(device, handle.key), _HandedOut())

    def restore(self, device: DeviceReport, handle: TaskHandle, context: TaskContext) -> Attachment | None:
        # Where the device_spec does not allow that function, its holder gets it from libvirt.
        if handle.key == _MANAGEMENT and self._why_management_is_withheld(
            self._card(self.function_of(device))
        ):
            return None
        return super().restore(device, handle, context)

    def reclaim(self, device: DeviceReport, handle: TaskHandle, context: TaskContext) -> None:
        """The card is reset once the last of its two handles is back."""
        self._check_not_programming(device)
        if handle.key == _MANAGEMENT:
            self._actions.take_management_back(device.identity.address)
        self._handed_out.remove(_key(device, handle.key))
        if not any(self._handed_out.get(_key(device, key)) for key in (WHOLE, _MANAGEMENT)):
            context.progress("reset", 0, timeout=TOOL_TIMEOUT)
            self.reset(device, context)

    def reset(self, device: DeviceReport, context: TaskContext) -> None:
        self._check_not_programming(device)
        card, spec = self._card(self.function_of(device)), self.spec_of(device)
        group = self.group_of(device, WHOLE)
        check_can_reset(card.user, spec)
        self.reset_on_vfio(device, group)
        self._return_to_host_driver(device)
        if self._is_reset_by_xrt(card, spec):
            self._actions.reset(device.identity.address)
            self.wait_for_ids(device)
            if fault := card.fault():
                raise HostError(f"After the reset of {card.user.address}, {fault}.")
        for key in (WHOLE, _MANAGEMENT):
            self._handed_out.remove(_key(device, key))

    def check_image(self, device: DeviceReport, image: Image) -> None:
        _header(image).check_fit(device.identity.address, self.ids_of(device).interfaces)

    def program(self, device: DeviceReport, image: Image, context: TaskContext) -> None:
        address = device.identity.address
        context.progress("write", WRITE_PERCENT, timeout=2 * TOOL_TIMEOUT)
        wait_until(partial(self._actions.has_no_tool_running, address), TOOL_TIMEOUT)
        self._return_to_host_driver(device)
        if self.wait_for_ids(device).function == (function := _header(image).function):
            # XRT skips the loading of any image that has the UUID of the last one, and reports success.
            self._actions.reset(address)
            self.wait_for_ids(device)
        self._actions.load(address, image.path.name)
        context.progress("activate", ACTIVATE_PERCENT)
        self.check_loaded(device, function)

    def _card(self, function: pci.Function) -> Alveo:
        if (card := Alveo.at(self.machine.kernel, function)) is None:
            raise DeviceUnavailable(f"{function.address} has lost its management function.")
        return card

    def _why_management_is_withheld(self, card: Alveo) -> str | None:
        """Why the management function cannot go to a tenant."""
        function, terms = card.management, self.delegation_terms(card.user)
        if not (terms and terms.spec.extras.get(_ALLOW)):
            return f"it can rewrite the card's flash, and {self.spec_option} does not say {_ALLOW}"
        if function.address in self._excluded:
            return "[pci] exclude_list names it"
        others = pci.scan(self.machine.kernel, function.group_members()).functions.values()
        if function.iommu_group() is None or not all(one.is_bridge for one in others):
            return "it has no IOMMU group of its own"
        return None

    def _management_handle(self, card: Alveo, delegation: Delegation) -> HandleReport:
        function, reason = card.management, self._why_management_is_withheld(card)
        return HandleReport(
            key=_MANAGEMENT,
            type="PCI",
            info=address_info(function),
            managed=delegation.terms.spec.managed,
            numa_node=function.numa_node(),
            companion=True,
            withheld=reason and f"{function.address} is withheld: {reason}",
        )

    def _may_move_management(self, card: Alveo, spec: device_spec.DeviceSpec) -> bool:
        return bool(spec.extras.get(_ALLOW)) and card.management.address not in self._excluded

    def _is_reset_by_xrt(self, card: Alveo, spec: device_spec.DeviceSpec) -> bool:
        """A management function that is lent comes back to XRT first."""
        return card.has_xrt() or self._may_move_management(card, spec)

    def _return_to_host_driver(self, device: DeviceReport) -> None:
        if self._may_move_management(self._card(self.function_of(device)), self.spec_of(device)):
            self._actions.take_management_back(device.identity.address)
        self.machine.control.bind_to_host(self.group_of(device, WHOLE))

    def _check_not_programming(self, device: DeviceReport) -> None:
        if not self._actions.has_no_tool_running(device.identity.address):
            raise InUse(f"XRT is still working on {device.identity.address}.")


def _key(device: DeviceReport, handle_key: str) -> str:
    return f"{device.identity.key} {handle_key}"


def _header(image: Image) -> headers.Header:
    with image.path.open("rb") as file:
        return headers.read_xclbin(file)
