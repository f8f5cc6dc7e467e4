"""Privileged work on Alveos. Each action takes the address of the user function, which is the device."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import IO, NoReturn

from oslo_config import cfg

from cyborg.drivers.fpga import headers
from cyborg.drivers.fpga.actions import CardActions
from cyborg.drivers.fpga.alveo import Alveo
from cyborg.drivers.fpga.base import TOOL_TIMEOUT
from cyborg.host import usage
from cyborg.host.errors import DeviceUnavailable, InUse
from cyborg.host.machine import Machine
from cyborg.host.pci import Function
from cyborg.host.privileged.control import Control
from cyborg.host.tools import Ran

# xbutil is its older name.
_TOOLS = ("/opt/xilinx/xrt/bin/xrt-smi", "/opt/xilinx/xrt/bin/xbutil", "xrt-smi", "xbutil")


class _OnlyBinding:
    """For a management function, which is no device of its own, once its card is found to be delegated."""

    def check_functions(self, functions: Sequence[Function], *, to_change: bool) -> None:
        return None

    def _refuse(self, *arguments: object, **keywords: object) -> NoReturn:
        raise DeviceUnavailable("Only the driver of a management function may be changed.")

    function_of = check_vf_count = check_mdev_type = _refuse


class XilinxActions(CardActions):
    def __init__(
        self,
        driver_name: str,
        conf: cfg.ConfigOpts,
        machine: Machine,
        why_management_is_withheld: Callable[[Alveo], str | None],
    ) -> None:
        super().__init__(driver_name, conf, machine)
        self._why_management_is_withheld = why_management_is_withheld
        self._management = Control(machine.kernel, _OnlyBinding(), machine.unbind_guards)

    def is_management_open(self, address: str) -> bool:
        return self._is_open(self._card(address).management)

    def lend_management(self, address: str) -> None:
        card = self._card(address)
        if reason := self._why_management_is_withheld(card):
            raise DeviceUnavailable(f"{card.management.address} is withheld: {reason}.")
        self._management.bind_to_vfio([str(card.management.address)], False)

    def take_management_back(self, address: str) -> None:
        """Even if the device_spec no longer allows lending it."""
        function = self._card(address).management
        if function.address not in self._excluded:
            self._management.bind_to_host([str(function.address)])
        elif function.is_on_vfio():
            raise DeviceUnavailable(f"{function.address} stays on VFIO: [pci] exclude_list names it.")

    def load(self, address: str, image_name: str) -> None:
        card = self._card(address)
        with self._lock(card.user) as lock, self._own_copy(card.user, image_name, ".xclbin") as path:
            with path.open("rb") as file:
                headers.read_xclbin(file).check_fit(address, card.ids().interfaces)
            self._run_xrt(card, lock, "program", "--user", str(path))

    def reset(self, address: str) -> None:
        """Of the whole card. XRT forgets the image, which stays in the chip."""
        card = self._card(address)
        with self._lock(card.user) as lock:
            ran = self._run_xrt(card, lock, "reset", "--force")
        # The tool ends with status 0 after a reset that failed.
        if "Successfully reset" not in ran.stdout:
            replace(ran, status=1).check("XRT's reset")

    def _card(self, address: str) -> Alveo:
        if (card := Alveo.at(self._kernel, self._function(address))) is None:
            raise DeviceUnavailable(f"{address} is not an Alveo.")
        return card

    def _run_xrt(self, card: Alveo, lock: IO[str], command: str, *arguments: str) -> Ran:
        if self._is_open(card.user) or self._is_open(card.management):
            raise InUse(f"{card.user.address} is still open.")
        if use := usage.host_use(self._kernel, card.user):
            raise InUse(f"The host is using {card.user.address}: {use}.")
        for tool in _TOOLS:
            try:
                ran = self._kernel.run(
                    [tool, command, "-d", str(card.user.address), *arguments], TOOL_TIMEOUT, lock
                )
            except DeviceUnavailable:
                continue
            return ran.check(f"XRT's {command}")
        raise DeviceUnavailable("XRT's xrt-smi is not installed on this host.")
