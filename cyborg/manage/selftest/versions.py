"""The versions of what a device's work depends on. Nothing here changes the device."""

import json
import platform
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from cyborg.common import release
from cyborg.drivers.base import Driver, FunctionDriver
from cyborg.host import pci
from cyborg.host.errors import HostError
from cyborg.host.kernel import Kernel, read
from cyborg.objects.reports import DeviceReport

_TIMEOUT = 20
# Below a function's directory in sysfs.
_ATTRIBUTES = {
    "NVMe model": "nvme/*/model",
    "NVMe firmware": "nvme/*/firmware_rev",
    "Firmware": "infiniband/*/fw_ver",
    "Video BIOS": "vbios_version",
    "FPGA interface": "fpga_region/*/dfl-fme.*/bitstream_id",
    "FPGA shell": "rom.*/VBNV",
}


def of_the_host(driver: Driver) -> Iterator[tuple[str, str]]:
    kernel = driver.machine.kernel
    yield "Cyborg", f"{release.version()}, on Python {platform.python_version()} ({platform.machine()})"
    system = re.search(r'^PRETTY_NAME="?([^"\n]+)', read(kernel.path("/etc/os-release")) or "", re.MULTILINE)
    yield "System", system[1] if system else "unknown"
    yield "Kernel", read(kernel.proc / "sys/kernel/osrelease") or "unknown"
    for command in driver.version_commands:
        yield command[0].rpartition("/")[2], _said_by(kernel, command)


def of_the_card(driver: Driver, device: DeviceReport) -> Iterator[tuple[str, str]]:
    """Most of it shows only while the host's own driver has the card."""
    if isinstance(driver, FunctionDriver):
        yield from _of_the_function(driver.machine.kernel, device)
    with suppress(HostError, OSError):
        yield from driver.versions(device).items()


def _of_the_function(kernel: Kernel, device: DeviceReport) -> Iterator[tuple[str, str]]:
    with suppress(HostError, OSError):
        function = pci.function_named(kernel, device.identity.address)
        card = pci.physical_function(kernel, function)
        subsystem = (read(function.path / f"subsystem_{part}") or "?" for part in ("vendor", "device"))
        revision = read(function.path / "revision") or "?"
        yield "Ids", f"{function.ids}, subsystem {':'.join(subsystem)}, revision {revision}".replace("0x", "")
        yield "Reset methods", read(function.path / "reset_method") or "not shown"
        version = read(card.path / "driver/module/version")
        yield "Kernel driver", " ".join(filter(None, (card.driver() or "none", version)))
        for label, pattern in _ATTRIBUTES.items():
            yield from ((label, text) for text in map(read, card.path.glob(pattern)) if text)
        if card.interfaces():
            yield from _nic_firmware(kernel, card)


def _nic_firmware(kernel: Kernel, card: pci.Function) -> Iterator[tuple[str, str]]:
    """Only the versions: the rest of devlink's answer has serial numbers."""
    handle = f"pci/{card.address}"
    with suppress(ValueError, LookupError):
        answer = json.loads(kernel.run(["devlink", "-j", "dev", "info", handle], _TIMEOUT).stdout)
        running = answer["info"][handle]["versions"]["running"]
        yield "NIC firmware", ", ".join(f"{name} {version}" for name, version in running.items())


def _said_by(kernel: Kernel, command: Sequence[str]) -> str:
    try:
        ran = kernel.run(command, _TIMEOUT).check(" ".join(command))
    except HostError as error:
        return f"unknown: {error}"
    lines = (" ".join(line.split()) for line in (ran.stdout or ran.stderr).splitlines())
    return "; ".join([line for line in lines if re.search(r"\d", line)][:3])
