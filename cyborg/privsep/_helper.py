"""Everything that runs as root. Each function checks its own arguments."""

from cyborg.host.control import DirectControl
from cyborg.host.kernel import Kernel
from cyborg.privsep import sys_admin_pctxt

_CONTROL = DirectControl(Kernel())


@sys_admin_pctxt.entrypoint
def serial_number(address: str) -> str | None:
    return _CONTROL.serial_number(address)


@sys_admin_pctxt.entrypoint
def why_busy(addresses: list[str]) -> str | None:
    return _CONTROL.why_busy(addresses)


@sys_admin_pctxt.entrypoint
def bind_to_vfio(addresses: list[str]) -> None:
    _CONTROL.bind_to_vfio(addresses)


@sys_admin_pctxt.entrypoint
def reset(addresses: list[str]) -> None:
    _CONTROL.reset(addresses)
