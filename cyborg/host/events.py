"""The kernel's events about PCI functions and mediated devices."""

import threading
from collections.abc import Callable
from pathlib import Path

import pyudev


def watch(on_event: Callable[[str | None], None]) -> Callable[[], None]:
    """As `Kernel.watch`."""
    monitor, stopping = _monitor(), threading.Event()

    def listen() -> None:
        nonlocal monitor
        while not stopping.is_set():
            try:
                if (event := monitor.poll(timeout=1)) is None:
                    continue
            except OSError:
                # A burst, as when many VFs are made, overflows the socket and loses events.
                monitor, event = _monitor(), None
            on_event(None if event is None else _function_of(event))

    threading.Thread(target=listen, name="device events", daemon=True).start()
    return stopping.set


def _monitor() -> pyudev.Monitor:
    # The kernel's own events arrive with or without udevd.
    monitor = pyudev.Monitor.from_netlink(pyudev.Context(), "kernel")
    for subsystem in ("pci", "mdev"):
        monitor.filter_by(subsystem)
    monitor.start()
    return monitor


def _function_of(event: pyudev.Device) -> str | None:
    if event.subsystem == "mdev":
        return Path(event.device_path).parent.name
    return event.sys_name if event.action in ("bind", "unbind") else None
