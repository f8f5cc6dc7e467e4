"""The control files of tools/pci-sim, and what sysfs shows of a function."""

from pathlib import Path

from cyborg.tests.kernel.inside.server import read, write

CONTROLS = Path("/sys/kernel/debug/pci_sim")
DEVICES = Path("/sys/bus/pci/devices")


def plug(address, settings=""):
    write(CONTROLS / "plug", f"{address} {settings}")


def unplug(address):
    write(CONTROLS / "unplug", address)


def unplug_all():
    # In order, so that VFs have gone with their PF before their turn.
    for function in sorted(CONTROLS.glob("*:*")):
        if function.exists():
            unplug(function.name)


def change(address, **controls):
    for name, value in controls.items():
        write(CONTROLS / address / name, str(int(value)))


def resets(address):
    return int(read(CONTROLS / address / "resets"))


def memory(address):
    return int(read(CONTROLS / address / "memory"))


def driver(address):
    link = DEVICES / address / "driver"
    return link.readlink().name if link.is_symlink() else None
