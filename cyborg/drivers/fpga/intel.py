"""Intel's FPGA cards, whole or as the VF of their port."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

from oslo_config import cfg

from cyborg.common.waiting import wait_until
from cyborg.drivers.base import (
    Delegation,
    DelegationTerms,
    ImageTerms,
    PreparedHandle,
    TaskContext,
    TaskHandle,
)
from cyborg.drivers.fpga import dfl, headers, topology
from cyborg.drivers.fpga.base import ACTIVATE_PERCENT, TOOL_TIMEOUT, WRITE_PERCENT, Ids, ProgrammableDriver
from cyborg.drivers.fpga.flash import FlashWrites
from cyborg.drivers.fpga.intel_actions import ALLOW_UNDELEGATED, IntelActions
from cyborg.drivers.fpga.intel_models import MODELS, model_of
from cyborg.drivers.pci.passthrough import WHOLE
from cyborg.drivers.support import device_spec
from cyborg.drivers.support.images import Image
from cyborg.drivers.support.records import Records
from cyborg.drivers.vendor import model_traits
from cyborg.host import binding, pci
from cyborg.host.errors import HostError, ImageUnusable, InUse, card_has_changed
from cyborg.host.machine import Machine
from cyborg.objects.errors import ConfigError
from cyborg.objects.reports import DeviceIdentity, DeviceReport
from cyborg.objects.tasks import Attachment


@dataclass(frozen=True, slots=True)
class _LastLoad:
    was_flashed: bool


class IntelFpgaDriver(ProgrammableDriver):
    name = "intel_fpga_driver"
    vendor = "intel"
    models: ClassVar = {ids: model.name for ids, model in MODELS.items()}
    delegated_by_name = ("8086:09c4",)
    version_commands = (("fpgaconf", "--version"),)
    extra_keys: ClassVar = {**ProgrammableDriver.extra_keys, ALLOW_UNDELEGATED: device_spec.boolean}

    def __init__(self, conf: cfg.ConfigOpts, machine: Machine) -> None:
        super().__init__(conf, machine)
        if any((spec.num_vfs or 0) > 1 for spec in self.specs):
            raise ConfigError.about(self.spec_option, "'num_vfs' must be 0 or 1, for the card's one port.")
        actions = IntelActions(self.name, conf, machine, self._allows_undelegated)
        self._actions = machine.privileged(self.name, actions)
        self._flash = FlashWrites(conf, machine.kernel.boot_id)
        self._last_loads = Records(conf, "intel_fpga_loads", _LastLoad)
        self._being_programmed: set[str] = set()

    def delegation_terms(self, function: pci.Function) -> DelegationTerms | None:
        # An N6000's other functions have the same ids, and belong to its image.
        if (
            function.parent_address()
            or function.address.function
            or not (terms := super().delegation_terms(function))
        ):
            return None
        if terms.spec.num_vfs is None and function.vf_count():
            return replace(terms, refusal=None, stays_on_host=True, keeps_vfs=True)
        return terms

    def traits(self, delegation: Delegation) -> list[str]:
        return model_traits(self.device_type, self.vendor, model_of(delegation.function).name)

    def read_ids(self, function: pci.Function) -> Ids:
        engine = dfl.Engine.of(function)
        # A released port shows under its VF, while the host's driver has that.
        vfs = pci.scan(self.machine.kernel, function.vf_addresses().values()).functions.values()
        # An image goes to one port, so a card with several offers no interface to build for.
        interfaces = engine.interfaces() if engine and engine.has_one_port() else ()
        return Ids(interfaces, dfl.loaded_function(next(iter(vfs), function)))

    def describe(
        self, delegation: Delegation, identity: DeviceIdentity, prepared: Mapping[str, PreparedHandle]
    ) -> DeviceReport:
        function, terms, model = delegation.function, delegation.terms, model_of(delegation.function)
        report = super().describe(delegation, identity, prepared)
        if identity.address in self._being_programmed:
            # Its VF is gone only for now, and needs no partition.
            report.pending_layout = None
        last_load = self._last_loads.get(identity.key)
        self.add_image(
            report,
            delegation,
            boards=model.boards,
            volatile=model.takes_gbs and not (last_load and last_load.was_flashed),
            disturbs=self._neighbours(function),
            # Programming takes the port back from its VF, which must be ours to remove.
            programmable=not terms.keeps_vfs,
        )
        units = (function, *(vf.function for vf in delegation.vfs))
        report.fault = next(filter(None, map(dfl.fault, units)), None)
        if dfl.is_flashing(self.machine.kernel, function) and not self._flash.is_ours(identity):
            report.problem = report.problem or "something else is writing its flash"
        return report

    def image_terms(self, device: DeviceReport) -> ImageTerms:
        terms = super().image_terms(device)
        return (
            terms if device.image else replace(terms, neighbours=self._neighbours(self.function_of(device)))
        )

    def prepare(self, device: DeviceReport, handle: TaskHandle, context: TaskContext) -> Attachment | None:
        self._check_not_programming(device)
        self.record_ids(device)
        return super().prepare(device, handle, context)

    def reclaim(self, device: DeviceReport, handle: TaskHandle, context: TaskContext) -> None:
        self._check_not_programming(device)
        self.record_ids(device)
        super().reclaim(device, handle, context)
        self._return_to_host_driver(device)

    def reset(self, device: DeviceReport, context: TaskContext) -> None:
        self._check_not_programming(device)
        super().reset(device, context)
        self._return_to_host_driver(device)

    def partition(self, device: DeviceReport, keep: Collection[str]) -> None:
        if self.has_any_of(device, keep):
            raise InUse(f"{device.identity.address} keeps its number of VFs until all of it is free.")
        self._check_not_programming(device)
        self._lay_out(device, with_vf=bool(keep or self.spec_of(device).num_vfs))

    def check_image(self, device: DeviceReport, image: Image) -> None:
        address, model = device.identity.address, model_of(self.function_of(device))
        with image.path.open("rb") as file:
            if model.takes_gbs and not headers.is_flash_image(file):
                headers.read_gbs(file).check_fit(address, self.ids_of(device).interfaces)
                return
            headers.check_flash_image(file)
        if model.reload is None:
            raise ImageUnusable(
                f"A flash image would replace the base shell of {address}, which takes .gbs files."
            )
        if set(model.boards).isdisjoint(image.bitstream.fits):
            raise ImageUnusable(
                f"A flash image for {address} must name its board, as in board={model.boards[-1]}."
            )
        if model.takes_gbs and image.is_for_a_bind:
            # Nothing would undo it at the release, and the card's .gbs files would no longer fit.
            raise ImageUnusable(
                f"A flash image replaces the shell of {address}, so only an operator may program it."
            )

    def program(self, device: DeviceReport, image: Image, context: TaskContext) -> None:
        address = device.identity.address
        context.progress("write", WRITE_PERCENT, timeout=2 * TOOL_TIMEOUT)
        wait_until(partial(self._actions.has_no_tool_running, address), TOOL_TIMEOUT)
        with image.path.open("rb") as file:
            header = None if headers.is_flash_image(file) else headers.read_gbs(file)
        self.record_ids(device)
        with self._port_on_the_host(device):
            if header:
                self._actions.reconfigure(address, image.path.name)
                context.progress("activate", ACTIVATE_PERCENT)
                model = model_of(self.function_of(device))
                self.check_loaded(device, header.function, must_name_it=model.names_its_function)
            else:
                self._write_flash(device, image, context)
            self._last_loads.put(device.identity.key, _LastLoad(was_flashed=header is None))

    def _neighbours(self, function: pci.Function) -> list[str]:
        others = topology.neighbours(self.machine.kernel, function, has_switch=model_of(function).has_switch)
        return [str(one.address) for one in others.on_the_card]

    def _allows_undelegated(self, function: pci.Function) -> bool:
        terms = self.delegation_terms(function)
        return bool(terms and terms.spec.extras.get(ALLOW_UNDELEGATED))

    @contextmanager
    def _port_on_the_host(self, device: DeviceReport) -> Iterator[None]:
        """fpgaconf sets the port's clock, and only the port tells what was loaded."""
        address, spec = device.identity.address, self.spec_of(device)
        self._being_programmed.add(address)
        try:
            self._lay_out(device, with_vf=False)
            try:
                yield
            finally:
                if spec.num_vfs:
                    with card_has_changed():
                        self._lay_out(device, with_vf=True)
        finally:
            self._being_programmed.discard(address)

    def _write_flash(self, device: DeviceReport, image: Image, context: TaskContext) -> None:
        identity = device.identity
        start = partial(
            self._actions.start_flash, identity.address, image.path.name, image.overwrites_private
        )
        if (upload := dfl.Upload.of(self.machine.kernel, self.function_of(device))) is None:
            raise ImageUnusable(
                f"The kernel has no firmware upload for {identity.address}; it needs DFL and 5.19."
            )
        try:
            self._flash.write(identity, upload, image.bitstream, start, context)
            context.progress("activate", ACTIVATE_PERCENT, timeout=TOOL_TIMEOUT)
            with card_has_changed():
                self._actions.reload(identity.address, image.overwrites_private)
                self.wait_for_ids(device)
        except HostError:
            self._flash.forget(identity)
            raise
        self._flash.forget(identity)

    def _lay_out(self, device: DeviceReport, *, with_vf: bool) -> None:
        """The PF ends on the host's driver, with its port unless that is the VF's."""
        address, control, function = device.identity.address, self.machine.control, self.function_of(device)
        if with_vf and function.vf_count():
            return
        if function.vf_count():
            self.record_ids(device)
            control.set_vf_count(address, 0)
        if binding.lacks_host_driver(function):
            control.bind_to_host(self.group_of(device, WHOLE))
        if self.spec_of(device).num_vfs is not None:
            self.record_ids(device)
            self._actions.set_port(address, with_vf)
        if with_vf:
            control.set_vf_count(address, 1)

    def _return_to_host_driver(self, device: DeviceReport) -> None:
        """Whoever had the whole card could load an image, and only the host's driver can tell."""
        if device.handle(WHOLE) and not self.function_of(device).vf_count():
            self.machine.control.bind_to_host(self.group_of(device, WHOLE))
            if device.image and not self.spec_of(device).num_vfs:
                self.wait_for_ids(device)

    def _check_not_programming(self, device: DeviceReport) -> None:
        """Unbinding its driver would break a flash write off."""
        address = device.identity.address
        if dfl.is_flashing(
            self.machine.kernel, self.function_of(device)
        ) or not self._actions.has_no_tool_running(address):
            raise InUse(f"{address} is still being programmed.")
