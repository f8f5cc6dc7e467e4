"""Privileged work on a NIC. A PF is only read, and used as the way to a delegated VF's own settings."""

from cyborg.drivers.nic import devlink, ports
from cyborg.drivers.nic.devlink import PortState
from cyborg.drivers.nic.guids import NO_GUID, guid_of
from cyborg.drivers.nic.vf_settings import Vf
from cyborg.drivers.support.shared_answers import SharedAnswers
from cyborg.host import pci
from cyborg.host.errors import DeviceUnavailable, InUse
from cyborg.host.machine import Machine


class NicActions:
    def __init__(self, driver_name: str, machine: Machine) -> None:
        self._driver_name = driver_name
        self._machine = machine
        self._states = SharedAnswers[PortState]()

    def port_state(self, address: str) -> PortState:
        """Of a delegated function's PF."""
        _, port = self._with_port(address)
        return self._states.get(str(port.address), lambda: devlink.port_state(self._machine.kernel, port))

    def has_spoof_check(self, address: str) -> bool:
        return self._vf(*self._with_port(address)).settings().spoofchk is not False

    def clear_vf(self, address: str, spoof_check: bool) -> None:
        function, port = self._with_port(address)
        vf = self._vf(function, port)
        if reason := self._machine.control.why_busy([address]):
            raise InUse(reason)
        if ports.is_infiniband(port):
            vf.set_guid(NO_GUID, link_state="disable")
        else:
            vf.clear(spoof_check=spoof_check, is_switchdev=devlink.is_switchdev(self._machine.kernel, port))

    def give_guid(self, address: str, tenancy: str) -> str:
        """An InfiniBand VF that has it already is left alone, since its holder may be running."""
        self._vf(*self._with_port(address)).set_guid(guid := guid_of(tenancy), link_state="auto")
        return guid

    def _with_port(self, address: str) -> tuple[pci.Function, pci.Function]:
        function = self._machine.guard.function_of(self._driver_name, address)
        return function, pci.physical_function(self._machine.kernel, function)

    def _vf(self, function: pci.Function, port: pci.Function) -> Vf:
        if (index := port.vf_index(function.address)) is None:
            raise DeviceUnavailable(f"{function.address} is not a virtual function.")
        return Vf(self._machine.kernel, ports.needed_uplink(port), index)
