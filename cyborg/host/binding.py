"""Changing the driver of a PCI function. The caller has checked that it is delegated and idle."""

from contextlib import suppress
from pathlib import Path

from cyborg.host import stuck
from cyborg.host.errors import DeviceUnavailable, HostError
from cyborg.host.kernel import Kernel, names_in
from cyborg.host.pci import Function
from cyborg.objects.errors import quoted

_NO_OVERRIDE = "\n"
_STUB = "pci-stub"


def lacks_host_driver(function: Function) -> bool:
    return function.is_on_vfio() or function.driver() in (None, _STUB)


def check_host_driver(kernel: Kernel, function: Function, driver: str) -> None:
    """driver_override makes a driver take a card that its own table lacks, which crashes some of them."""
    is_its_vendors = driver == kernel.vendor_drivers.get(function.vendor_id) and not function.is_companion
    if not (is_its_vendors or (driver == "nvme" and function.is_nvme)):
        raise DeviceUnavailable(f"{function.address} cannot be given to the driver {quoted(driver)}.")
    check_loaded(kernel, driver)


def check_loaded(kernel: Kernel, driver: str) -> None:
    if not (_drivers(kernel) / driver).exists():
        raise DeviceUnavailable(f"The {driver} driver is not loaded on this host; run 'modprobe {driver}'.")


def unbind(kernel: Kernel, function: Function) -> None:
    if driver := function.driver():
        what = f"Taking {function.address} from {driver}"
        _write(kernel, function, function.path / "driver/unbind", str(function.address), what)


def unbind_for(kernel: Kernel, function: Function, driver: str) -> None:
    """The override stays, so that no other driver gets the function."""
    _override(kernel, function, driver)
    unbind(kernel, function)


def bind(kernel: Kernel, function: Function, driver: str) -> None:
    """That driver may refuse it."""
    unbind_for(kernel, function, driver)
    _probe(kernel, function)


def bind_to_host(kernel: Kernel, function: Function, driver: str | None = None) -> None:
    """To that driver, or else to any that knows it. It has no driver afterwards if they refuse."""
    if driver:
        bind(kernel, function, driver)
        _override(kernel, function, _NO_OVERRIDE)
        return
    bind(kernel, function, _NO_OVERRIDE)
    if function.driver() and lacks_host_driver(function):
        # vfio-pci.ids= or new_id lets vfio-pci win every probe. So ask the others, each by its own table.
        unbind(kernel, function)
        for name in names_in(_drivers(kernel)):
            if not (function.driver() or "vfio" in name or name == _STUB):
                with suppress(OSError):
                    _write_or_raise(kernel, function, _drivers(kernel) / name / "bind", str(function.address))


def _drivers(kernel: Kernel) -> Path:
    return kernel.sys / "bus/pci/drivers"


def _override(kernel: Kernel, function: Function, driver: str) -> None:
    _write(kernel, function, function.path / "driver_override", driver)


def _probe(kernel: Kernel, function: Function) -> None:
    _write(kernel, function, kernel.sys / "bus/pci/drivers_probe", str(function.address))


def _write(kernel: Kernel, function: Function, attribute: Path, text: str, what: str = "") -> None:
    try:
        _write_or_raise(kernel, function, attribute, text, what)
    except OSError as error:
        raise HostError(f"Changing the driver of {function.address} failed: {error.strerror}.") from None


def _write_or_raise(kernel: Kernel, function: Function, attribute: Path, text: str, what: str = "") -> None:
    address = str(function.address)
    what = what or f"Changing the driver of {address}"
    stuck.write_within(kernel, address, attribute, text, what=what, seconds=kernel.unbind_seconds)
