"""Privileged work on Intel's cards."""

import errno
import struct
from collections.abc import Callable
from typing import Final

from oslo_config import cfg

from cyborg.drivers.fpga import dfl, headers, topology
from cyborg.drivers.fpga.actions import CardActions
from cyborg.drivers.fpga.base import TOOL_TIMEOUT
from cyborg.drivers.fpga.intel_models import BOARD_NICS, MODELS, model_of
from cyborg.host import usage
from cyborg.host.errors import DeviceUnavailable, HostError, ImageUnusable, InUse
from cyborg.host.machine import Machine
from cyborg.host.pci import Function

ALLOW_UNDELEGATED: Final = "allow_undelegated_functions"
# The ioctls that release a port and that assign it, under each of the two kernel drivers.
_DFL_REQUESTS = (0x4004B681, 0x4004B682)
_LEGACY_REQUESTS = (0xB581, 0xB582)
# The older driver's argument has its own size, flags and the number of the port.
_LEGACY_ARGUMENT = struct.pack("<III", 12, 0, 0)


class IntelActions(CardActions):
    def __init__(
        self,
        driver_name: str,
        conf: cfg.ConfigOpts,
        machine: Machine,
        allows_undelegated: Callable[[Function], bool],
    ) -> None:
        super().__init__(driver_name, conf, machine)
        self._allows_undelegated = allows_undelegated

    def set_port(self, address: str, released: bool) -> None:
        """A VF can exist only for a port that the PF has released."""
        function = self._function(address)
        self._guard.check_vf_count(function)
        engine = _engine(function)
        if released == (dfl.port_of(function) is None):
            return
        if function.vf_count():
            raise InUse(f"{address} has a virtual function.")
        release, assign = _LEGACY_REQUESTS if engine.is_legacy else _DFL_REQUESTS
        argument = _LEGACY_ARGUMENT if engine.is_legacy else struct.pack("<i", 0)
        try:
            self._kernel.ioctl(self._kernel.dev / engine.path.name, release if released else assign, argument)
        except OSError as error:
            if error.errno == errno.EBUSY:
                raise InUse(f"A process on the host has the port of {address} open.") from None
            raise

    def reconfigure(self, address: str, image_name: str) -> None:
        function = self._function(address)
        if not model_of(function).takes_gbs:
            raise ImageUnusable(f"{address} takes only flash images.")
        engine = _engine(function)
        with self._lock(function) as lock, self._own_copy(function, image_name, ".gbs") as path:
            with path.open("rb") as file:
                headers.read_gbs(file).check_fit(address, engine.interfaces())
            self._check_card_is_idle(function)
            ran = self._kernel.run(["fpgaconf", *_selection(function), str(path)], TOOL_TIMEOUT, lock)
        if ran.status and (reason := engine.why_reconfiguration_failed()):
            raise HostError(f"the card reports: {reason}.")
        ran.check("fpgaconf")

    def start_flash(self, address: str, image_name: str, is_an_overwrite: bool = False) -> None:
        """The kernel does the writing, and takes up to hours."""
        function = self._function(address)
        self._reload_command(function)
        # A missing rsu must show before the write, and not an hour later.
        self._kernel.run(["rsu", "--help"], TOOL_TIMEOUT).check("rsu")
        if (upload := dfl.Upload.of(self._kernel, function)) is None:
            raise DeviceUnavailable(f"The kernel has no firmware upload for {address}.")
        if not upload.can_reload():
            raise DeviceUnavailable(
                f"The kernel cannot reload {address} after a flash write: rsu needs the control/image_load "
                "of Intel's DFL driver."
            )
        with self._lock(function), self._own_copy(function, image_name, ".bin") as path:
            with path.open("rb") as file:
                headers.check_flash_image(file)
            self._check_card_is_idle(function, is_an_overwrite=is_an_overwrite)
            self._kernel.write(upload.path / "loading", "1")
            try:
                self._kernel.write(upload.path / "data", path.read_bytes())
            except OSError:
                self._kernel.write(upload.path / "loading", "-1")
                raise
            self._kernel.write(upload.path / "loading", "0")

    def reload(self, address: str, is_an_overwrite: bool = False) -> None:
        """All of the card leaves the bus, and comes back as its flash makes it."""
        function = self._function(address)
        command = self._reload_command(function)
        with self._lock(function) as lock:
            self._check_card_is_idle(function, is_an_overwrite=is_an_overwrite)
            self._kernel.run(command, TOOL_TIMEOUT, lock).check("rsu")

    def _function(self, address: str) -> Function:
        function = super()._function(address)
        if function.ids not in MODELS or function.parent_address():
            raise DeviceUnavailable(f"{address} is not the function that manages its card.")
        return function

    def _reload_command(self, function: Function) -> list[str]:
        model = model_of(function)
        if model.reload is None:
            raise ImageUnusable(f"The flash of {function.address} holds its base shell.")
        others = topology.neighbours(self._kernel, function, has_switch=model.has_switch)
        if not others.has_root_port:
            raise ImageUnusable(
                f"The bridges above {function.address} cannot be read, so nobody knows what a reload removes."
            )
        if strangers := others.strangers:
            raise ImageUnusable(
                f"A reload of {function.address} would also remove {strangers[0].address}, "
                "which shares its root port."
            )
        return ["rsu", *model.reload, str(function.address)]

    def _check_card_is_idle(self, function: Function, *, is_an_overwrite: bool = False) -> None:
        """It checks all the functions on the card, whether or not they are delegated."""
        if dfl.is_flashing(self._kernel, function):
            raise InUse(f"The flash of {function.address} is being written.")
        if function.vf_count():
            raise InUse(f"{function.address} has a virtual function.")
        others = topology.neighbours(self._kernel, function, has_switch=model_of(function).has_switch)
        if others.unreadable:
            raise DeviceUnavailable(f"{others.unreadable[0]}, beside {function.address}, cannot be read.")
        for one in (function, *others.on_the_card):
            disturbs = f"Programming {function.address} would disturb {one.address}"
            if one.address in self._excluded:
                raise ImageUnusable(f"{disturbs}, which [pci] exclude_list names.")
            # No operator could have delegated whatever function a tenant's image brings.
            goes_with_the_image = is_an_overwrite and one.ids not in BOARD_NICS
            if not (goes_with_the_image or self._may_disturb(function, one)):
                raise ImageUnusable(
                    f"{disturbs}, which is not delegated. Delegate it, or put {ALLOW_UNDELEGATED} "
                    "in the FPGA's device_spec."
                )
            if use := usage.host_use(self._kernel, one, stays_on_host=bool(one.vf_count())):
                raise InUse(f"{disturbs}, and the host is using it: {use}.")
            if self._is_open(one):
                raise InUse(f"{disturbs}, which is still open.")

    def _may_disturb(self, fpga: Function, other: Function) -> bool:
        # A VF goes with its PF, and an N6000's further functions with its first.
        is_a_part = other.parent_address() or (other.address[:3], other.ids) == (fpga.address[:3], fpga.ids)
        if is_a_part or self._allows_undelegated(fpga):
            return True
        try:
            self._guard.check_functions([other], to_change=False)
        except DeviceUnavailable:
            return False
        return True


def _engine(function: Function) -> dfl.Engine:
    if (engine := dfl.Engine.of(function)) is None:
        raise DeviceUnavailable(f"{function.address} is not bound to dfl-pci or intel-fpga-pci.")
    return engine


def _selection(function: Function) -> list[str]:
    """Before OPAE 2.0.2, fpgaconf takes a plain PCI address for the name of the image."""
    flags = ("--segment", "--bus", "--device", "--function")
    return [
        word for flag, number in zip(flags, function.address, strict=True) for word in (flag, hex(number))
    ]
