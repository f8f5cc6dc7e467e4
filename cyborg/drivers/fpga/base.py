"""What the drivers of FPGAs share."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import ClassVar, Final

from oslo_config import cfg

from cyborg.common.waiting import wait_until
from cyborg.drivers.base import Delegation, ImageTerms, TaskHandle
from cyborg.drivers.support import device_spec
from cyborg.drivers.support.records import Records
from cyborg.drivers.vendor import VendorDriver
from cyborg.host.errors import HostError
from cyborg.host.machine import Machine
from cyborg.host.pci import Function
from cyborg.objects import names
from cyborg.objects.bitstreams import Bitstream, fit_name
from cyborg.objects.reports import Capability, DeviceIdentity, DeviceReport, ImageReport

WRITE_PERCENT: Final = 20
ACTIVATE_PERCENT: Final = 85
TOOL_TIMEOUT: Final = 600
# For a host driver to find all the parts of a card.
_PROBE_TIMEOUT, _LAST_PART_TIMEOUT = 60, 1
# What a card runs that cannot say so, as after a reconfiguration that failed.
_UNKNOWN = "unknown"
_DEFAULT, _ALLOW_UNKNOWN = "default_bitstream", "allow_unknown_image"
_FUNCTIONALITIES = ("compute", "network", "storage")


@dataclass(frozen=True, slots=True)
class Ids:
    """Which images fit a card, and which function it runs. The ids are as `fit_name` gives them."""

    interfaces: tuple[str, ...] = ()
    # Empty for none, and None if it is not known.
    function: str | None = None


@dataclass(frozen=True, slots=True)
class _Seen:
    boot_id: str
    ids: Ids


class FpgaDriver(VendorDriver):
    device_type = "FPGA"
    has_independent_vfs = False
    resource_class = "FPGA"
    extra_keys: ClassVar[Mapping[str, device_spec.Parser]] = {_ALLOW_UNKNOWN: device_spec.boolean}

    def why_it_needs_a_bind(self, function: Function) -> str | None:
        return "it is an FPGA, whose image Cyborg can answer for only if it binds the card itself"

    def image_terms(self, device: DeviceReport) -> ImageTerms:
        extras = self.spec_of(device).extras
        return replace(
            super().image_terms(device),
            has_default=bool(extras.get(_DEFAULT)),
            allows_unknown=bool(extras.get(_ALLOW_UNKNOWN)),
        )


class ProgrammableDriver(FpgaDriver):
    """A card shows its ids only to the host's own driver, so they are recorded before it leaves that."""

    # Sleep needs vfio-pci, which hides the ids and the health, and the logic draws power all the same.
    capabilities = VendorDriver.capabilities - {Capability.POWER} | {Capability.PROGRAM}
    extra_keys: ClassVar[Mapping[str, device_spec.Parser]] = {
        **FpgaDriver.extra_keys,
        _DEFAULT: device_spec.uuid,
    }

    def __init__(self, conf: cfg.ConfigOpts, machine: Machine) -> None:
        super().__init__(conf, machine)
        self._seen = Records(conf, self.name, _Seen)

    @abstractmethod
    def read_ids(self, function: Function) -> Ids:
        """What the card shows now."""

    def ids(self, function: Function, identity: DeviceIdentity) -> Ids:
        shown, seen = self.read_ids(function), self._seen.get(identity.key)
        if seen is None:
            return shown
        recorded = seen.ids.function if seen.boot_id == self.machine.kernel.boot_id() else None
        return Ids(
            shown.interfaces or seen.ids.interfaces, recorded if shown.function is None else shown.function
        )

    def ids_of(self, device: DeviceReport) -> Ids:
        return self.ids(self.function_of(device), device.identity)

    def record_ids(self, device: DeviceReport) -> None:
        self._seen.put(device.identity.key, _Seen(self.machine.kernel.boot_id(), self.ids_of(device)))

    def record_imported(self, device: DeviceReport, handle: TaskHandle) -> None:
        self.record_ids(device)

    def wait_for_ids(self, device: DeviceReport) -> Ids:
        """Read and record the ids of a card that has just come back to the host's driver."""

        def shown() -> Ids:
            try:
                return self.read_ids(self.function_of(device))
            except HostError:
                return Ids()

        if not wait_until(lambda: bool(shown().interfaces), _PROBE_TIMEOUT):
            raise HostError(f"{device.identity.address} has not come back to the host's driver.")
        wait_until(lambda: shown().function is not None, _LAST_PART_TIMEOUT)
        ids = shown()
        ids = replace(ids, function=_UNKNOWN) if ids.function is None else ids
        self._seen.put(device.identity.key, _Seen(self.machine.kernel.boot_id(), ids))
        return ids

    def check_loaded(self, device: DeviceReport, function: str, *, must_name_it: bool = True) -> None:
        running = self.wait_for_ids(device).function
        if running != function and (must_name_it or running != _UNKNOWN):
            # Neither id is named, since either may be a tenant's.
            raise HostError("the card does not report the function id that the image's header has.")

    def add_image(
        self,
        report: DeviceReport,
        delegation: Delegation,
        *,
        boards: list[str],
        volatile: bool,
        disturbs: list[str],
        programmable: bool = True,
    ) -> None:
        ids, (deployable,) = self.ids(delegation.function, report.identity), report.deployables
        traits = [names.custom("fpga_region", self.vendor, one) for one in ids.interfaces]
        if ids.function and ids.function != _UNKNOWN:
            traits.append(self._function_trait(ids.function))
        if programmable and ids.interfaces:
            traits.append("CUSTOM_PROGRAMMABLE")
            report.capabilities = [*report.capabilities, Capability.PROGRAM]
            report.image = ImageReport(
                fits=[*ids.interfaces, *boards],
                running=ids.function,
                volatile=volatile,
                default_bitstream=delegation.terms.spec.extras.get(_DEFAULT),
                disturbs=disturbs,
            )
        deployable.traits = [*deployable.traits, *traits]
        for handle in deployable.handles:
            handle.stateful = True

    def traits_of(self, bitstream: Bitstream) -> list[str]:
        said = bitstream.properties.get("accel:functionality", "").lower().replace(",", " ").split()
        traits = [names.custom("fpga", one) for one in _FUNCTIONALITIES if one in said]
        return [*traits, self._function_trait(bitstream.function_id)] if bitstream.function_id else traits

    def _function_trait(self, function: str) -> str:
        # As sysfs spells a UUID.
        spelled = fit_name(function) if names.as_uuid(function) else function
        return names.custom("fpga_function_id", self.vendor, spelled)


def board_names(*names_in_use: str) -> list[str]:
    return list(dict.fromkeys(map(fit_name, names_in_use)))
