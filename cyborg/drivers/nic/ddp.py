"""DDP profiles as a NIC's programmable function.

A profile belongs to the whole card. Its first port is the device that is programmed, and the others follow.
"""

from abc import abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import ClassVar

from oslo_config import cfg

from cyborg.drivers.base import Delegation, PreparedHandle, TaskContext, TaskHandle
from cyborg.drivers.nic import ports
from cyborg.drivers.nic.ddp_loader import DdpLoader
from cyborg.drivers.nic.ddp_package import ICE, read_package
from cyborg.drivers.nic.driver import NicDriver
from cyborg.drivers.support import device_spec
from cyborg.drivers.support.images import Image
from cyborg.drivers.support.records import Records
from cyborg.host import pci
from cyborg.host.errors import DeviceUnavailable, ImageUnusable, InUse
from cyborg.host.machine import Machine
from cyborg.objects import names
from cyborg.objects.bitstreams import Bitstream, fit_name
from cyborg.objects.reports import Capability, DeviceIdentity, DeviceReport, ImageReport
from cyborg.objects.tasks import Attachment

_LOAD_TIMEOUT = 600


@dataclass(frozen=True, slots=True)
class _Profile:
    # As `_plugging` gives it.
    plugging: str
    # Empty until it is loaded.
    name: str = ""
    traits: list[str] = field(default_factory=list)
    # That of the first port at the loading, for i40e. Empty in the records of release 19.
    interface_index: str = ""


class DdpDriver(NicDriver):
    capabilities = NicDriver.capabilities | {Capability.PROGRAM}
    extra_keys: ClassVar[Mapping[str, device_spec.Parser]] = {"default_bitstream": device_spec.uuid}
    version_commands = (*NicDriver.version_commands, ("ethtool", "--version"))

    def __init__(self, conf: cfg.ConfigOpts, machine: Machine) -> None:
        super().__init__(conf, machine)
        self._profiles = Records(conf, "ddp", _Profile)
        loader = DdpLoader(conf, machine, self.name, self.family_of, self._num_vfs_of)
        self._loader = machine.privileged(f"{self.name} ddp", loader)

    @abstractmethod
    def family_of(self, port: pci.Function) -> str | None:
        """The kernel's driver whose packages it takes, if any."""

    def describe(
        self, delegation: Delegation, identity: DeviceIdentity, prepared: Mapping[str, PreparedHandle]
    ) -> DeviceReport:
        report = super().describe(delegation, identity, prepared)
        port, spec = delegation.function, delegation.terms.spec
        if not (spec.num_vfs and (family := self.family_of(port))):
            return report
        profile = self._profiles.get(_key(identity))
        if family == ICE:
            running = self._loader.running(identity.address)
            if profile and not profile.name:
                # Its VFs are gone for the loading, which makes them again itself.
                report.pending_layout = None
        else:
            profile = None if profile and self._is_lost(profile, port) else profile
            running = profile.name if profile else ""
        first, *others = ports.on_the_same_card(self.machine.kernel, port)
        if port == first:
            report.capabilities = [*report.capabilities, Capability.PROGRAM]
            report.image = ImageReport(
                fits=[fit_name(self.models[port.ids])],
                running=running and fit_name(running),
                volatile=family != ICE,
                default_bitstream=spec.extras.get("default_bitstream"),
                disturbs=[str(other.address) for other in others],
            )
            if all(map(self._num_vfs_of, others)):
                report.deployables[0].traits += ["CUSTOM_PROGRAMMABLE"]
        elif profile and running == profile.name:
            report.deployables[0].traits += profile.traits
        return report

    def prepare(self, device: DeviceReport, handle: TaskHandle, context: TaskContext) -> Attachment | None:
        # This holder was promised no profile, so no restore may bring one back under it.
        if self._lost_profile(device):
            self._profiles.remove(_key(device.identity))
        return super().prepare(device, handle, context)

    def restore(self, device: DeviceReport, handle: TaskHandle, context: TaskContext) -> Attachment | None:
        # The first port may have no holder, and then nobody else brings back what this one was promised.
        if (profile := self._lost_profile(device)) and profile.name:
            # A holder is running already, or the card is no longer all ours.
            with suppress(InUse, DeviceUnavailable):
                self._loader.load_again(device.identity.address)
                again = self._new_profile(self.function_of(device))
                self._profiles.put(
                    _key(device.identity), replace(again, name=profile.name, traits=profile.traits)
                )
        return super().restore(device, handle, context)

    def check_image(self, device: DeviceReport, image: Image) -> None:
        port = self.function_of(device)
        if (family := self.family_of(port)) is None:
            raise ImageUnusable(f"{port.address} takes no DDP profile.")
        with image.path.open("rb") as file:
            read_package(file, family, port.ids)
        self._loader.check_delegated(device.identity.address)

    def program(self, device: DeviceReport, image: Image, context: TaskContext) -> None:
        key, new = _key(device.identity), self._new_profile(self.function_of(device))
        before = self._profiles.get(key)
        if (
            before
            and before.plugging == new.plugging
            and before.interface_index not in ("", new.interface_index)
        ):
            raise DeviceUnavailable(
                f"i40e has been bound to {device.identity.address} anew, and can no longer take the last "
                "profile out of the card. Reboot the host."
            )
        # ice is bound anew to every port.
        card = ports.on_the_same_card(self.machine.kernel, self.function_of(device))
        self.remember_devnames([str(port.address) for port in card])
        context.progress("write", 20, timeout=_LOAD_TIMEOUT)
        self._profiles.put(key, new)
        try:
            name = self._loader.load(device.identity.address, image.path.name)
        except (InUse, DeviceUnavailable):
            if before:
                self._profiles.put(key, before)
            else:
                self._profiles.remove(key)
            raise
        context.progress("activate", 90)
        self._profiles.put(key, replace(new, name=name, traits=self.traits_of(image.bitstream)))

    def traits_of(self, bitstream: Bitstream) -> list[str]:
        if not bitstream.function_id:
            return []
        return [names.custom("NIC_FUNCTION_ID", self.vendor, fit_name(bitstream.function_id))]

    def _lost_profile(self, device: DeviceReport) -> _Profile | None:
        profile = self._profiles.get(_key(device.identity))
        return profile if profile and self._is_lost(profile, self.function_of(device)) else None

    def _is_lost(self, profile: _Profile, port: pci.Function) -> bool:
        """i40e cannot be asked. Its card forgets at a reboot, and when an N3000 around it is reloaded."""
        return self.family_of(port) != ICE and profile.plugging != self._plugging(port)

    def _new_profile(self, port: pci.Function) -> _Profile:
        index = "" if self.family_of(port) == ICE else ports.interface_index(self._first(port))
        return _Profile(self._plugging(port), interface_index=index)

    def _plugging(self, port: pci.Function) -> str:
        return pci.plugging(self.machine.kernel, self._first(port)).stored(with_ids=False)

    def _first(self, port: pci.Function) -> pci.Function:
        """The card's first port stands for all of them."""
        return next(iter(ports.on_the_same_card(self.machine.kernel, port)), port)

    def _num_vfs_of(self, port: pci.Function) -> int | None:
        terms = self.delegation_terms(port)
        return terms.spec.num_vfs if terms else None


def _key(identity: DeviceIdentity) -> str:
    """The same for all of a card's ports: a serial number and an address both end with the function."""
    return identity.key.rpartition(".")[0]
