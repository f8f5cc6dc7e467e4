"""The privileged half of the host layer: narrow actions that check their arguments."""

import errno
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Protocol

from cyborg.host import pci, usage
from cyborg.host.errors import HostError, InUse
from cyborg.host.kernel import Kernel

_VFIO_DRIVER = "vfio-pci"


class Control(Protocol):
    """Each method may be repeated, and raises HostError if it fails."""

    def serial_number(self, address: str) -> str | None: ...

    def why_busy(self, addresses: Sequence[str]) -> str | None:
        """Who is using any of these functions: a tenant through VFIO, or the host."""

    def bind_to_vfio(self, addresses: Sequence[str]) -> None:
        """InUse, with nothing changed, if the host is using any of them."""

    def reset(self, addresses: Sequence[str]) -> None:
        """Reset those that have a way to. InUse, with nothing changed, if any is busy."""


class DirectControl:
    """For a process that is privileged already: the helper, or an agent on a simulated host."""

    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel

    def serial_number(self, address: str) -> str | None:
        return pci.serial_number(self._function(address))

    def why_busy(self, addresses: Sequence[str]) -> str | None:
        try:
            with self._alone_with([self._function(address) for address in addresses]):
                return None
        except InUse as error:
            return str(error)

    def bind_to_vfio(self, addresses: Sequence[str]) -> None:
        functions = [function for function in map(self._function, addresses) if not function.is_on_vfio()]
        if functions and not (self._kernel.sys / "bus/pci/drivers" / _VFIO_DRIVER).exists():
            raise HostError(f"The {_VFIO_DRIVER} driver is not loaded on this host; run 'modprobe vfio-pci'.")
        # Only a check: holding a disk open would stall its unbind.
        with self._alone_with(functions):
            pass
        for function in functions:
            self._rebind(function, _VFIO_DRIVER)
            if not function.is_on_vfio():
                self._rebind(function, "\n")
                raise HostError(f"{_VFIO_DRIVER} refused {function.address}; the kernel's log says why.")

    def reset(self, addresses: Sequence[str]) -> None:
        functions = [self._function(address) for address in addresses]
        # The kernel would reset a device under a running tenant, so keep tenants out meanwhile.
        with self._alone_with(functions):
            for function in filter(pci.Function.can_reset, functions):
                self._write(function.path / "reset", "1", f"The reset of {function.address}")

    def _function(self, address: str) -> pci.Function:
        try:
            function = pci.function_at(self._kernel, pci.Address.parse(address))
        except (ValueError, TypeError) as error:
            raise HostError(f"{error}.") from None
        if function.is_bridge:
            raise HostError(f"{function.address} is a bridge.")
        return function

    @contextmanager
    def _alone_with(self, functions: Sequence[pci.Function]) -> Iterator[None]:
        nodes: dict[Path, str] = {}
        for function in functions:
            if use := usage.host_use(self._kernel, function):
                raise InUse(f"The host is using {function.address}: {use}.")
            if function.is_on_vfio():
                nodes[self._kernel.dev / "vfio" / str(function.iommu_group())] = (
                    f"{function.address} is still open."
                )
            for disk in usage.parts_of(self._kernel, function).disks:
                if not (disk / "partition").exists():
                    nodes[self._kernel.dev / usage.node_name(disk)] = (
                        f"The host is using the disk {disk.name}."
                    )
        with ExitStack() as held:
            for node, complaint in nodes.items():
                try:
                    held.enter_context(self._kernel.hold(node))
                except OSError as error:
                    if error.errno == errno.EBUSY:
                        raise InUse(complaint) from None
                    raise HostError(f"Cannot tell whether {node} is in use: {error.strerror}.") from None
            yield

    def _rebind(self, function: pci.Function, override: str) -> None:
        address, what = str(function.address), f"Changing the driver of {function.address}"
        self._write(function.path / "driver_override", override, what)
        if function.driver():
            self._write(function.path / "driver/unbind", address, what)
        self._write(self._kernel.sys / "bus/pci/drivers_probe", address, what)

    def _write(self, attribute: Path, text: str, what: str) -> None:
        try:
            self._kernel.write(attribute, text)
        except OSError as error:
            raise HostError(f"{what} failed: {error.strerror}.") from None
