"""The few ways in which we touch the kernel. The simulator replaces exactly these."""

import errno
import fcntl
import fnmatch
import importlib
import os
import socket
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import IO, Any, Final

from cyborg.host import registers, tools
from cyborg.host.blocks import BlockDevice

_LIVE_SYSFS = Path("/sys")
# The kernel gives its first namespaces these numbers.
HOSTS_NAMESPACES: Final = {"pid": 0xEFFFFFFC, "ipc": 0xEFFFFFFF}
# What reading gives when a file, or its device or process, is not there.
_ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ENODEV, errno.ESRCH)


class Kernel:
    # How long a driver may take to let go of a function, or to take it.
    unbind_seconds: float = 60

    def __init__(self, sysfs: Path = _LIVE_SYSFS) -> None:
        self.sys = sysfs
        self.proc = sysfs.parent / "proc"
        self.dev = sysfs.parent / "dev"
        # Only root can open what is in it.
        self.lock_directory = sysfs.parent / "run/cyborg-locks"
        # For kernel drivers that keep their device nodes out of sysfs. Each takes a PCI address, and gives
        # the paths of that function's nodes. It has no default, with which a card in use could look idle.
        self.device_node_hooks: Sequence[Callable[[Kernel, str], Iterable[str]]]
        # Likewise, each says how another kernel module holds that function, so that an unbind would hang.
        self.module_use_hooks: Sequence[Callable[[Kernel, str], str | None]]
        # By a vendor's id: its kernel driver that a card may be given to by name, and its VFIO variant
        # without which a card that has one does not work.
        self.vendor_drivers: Mapping[str, str]
        self.required_vfio_variants: Mapping[str, str]

    def path(self, absolute: str) -> Path:
        return self.sys.parent / absolute.removeprefix("/")

    def is_in_hosts_namespace(self, kind: str) -> bool:
        """A kernel without that kind of namespace has no link for it."""
        return link_name(self.proc / "self/ns" / kind) in (None, f"{kind}:[{HOSTS_NAMESPACES[kind]}]")

    def boot_id(self) -> str:
        return read_if_there(self.proc / "sys/kernel/random/boot_id") or ""

    def write(self, attribute: Path, content: str | bytes) -> None:
        remaining = memoryview(content.encode() if isinstance(content, str) else content)
        descriptor = os.open(attribute, os.O_WRONLY)
        try:
            # sysfs takes a page at a time.
            while remaining:
                remaining = remaining[os.write(descriptor, remaining) :]
        finally:
            os.close(descriptor)

    @contextmanager
    def hold(self, node: Path) -> Iterator[None]:
        """Have a VFIO group or a block device to ourselves. OSError with EBUSY if another has it."""
        descriptor = os.open(node, os.O_RDONLY | os.O_EXCL | os.O_NONBLOCK)
        try:
            yield
        finally:
            os.close(descriptor)

    @contextmanager
    def open_block(self, node: Path) -> Iterator[BlockDevice]:
        """OSError with EBUSY if it is mounted or claimed. Nothing can claim it meanwhile."""
        descriptor = os.open(node, os.O_RDWR | os.O_EXCL | os.O_DIRECT)
        try:
            yield BlockDevice(descriptor)
        finally:
            os.close(descriptor)

    def flush(self, path: Path) -> None:
        """Empty the write cache of a block device, or of the disk that a file is on."""
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)

    def ioctl(self, node: Path, request: int, argument: bytes) -> None:
        descriptor = os.open(node, os.O_RDWR)
        try:
            fcntl.ioctl(descriptor, request, argument or 0)
        finally:
            os.close(descriptor)

    def read_registers(self, group: Path, address: str, length: int) -> bytes:
        """The start of the first BAR of a function on VFIO, which this resets. EBUSY if it is open."""
        return registers.read(group, address, length)

    def open_vfio(self, group: Path, name: str) -> AbstractContextManager[bytes]:
        """Have a function or an mdev as a hypervisor does. Gives the start of its configuration space."""
        return registers.opened_for_dma(group, name)

    def connect(self, where: str | tuple[str, int], timeout: float) -> socket.socket:
        """To a Unix socket's path, or to a TCP port."""
        if not isinstance(where, str):
            return socket.create_connection(where, timeout)
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(timeout)
            connection.connect(where)
            return connection.dup()

    def lock(self, name: str) -> AbstractContextManager[IO[str]]:
        """Keep other privileged work off a target, or raise InUse. Pass it to `run`."""
        return tools.file_lock(self.lock_directory, name)

    def run(self, command: Sequence[str], timeout: float, lock: IO[str] | None = None) -> tools.Ran:
        """The program holds `lock` until it ends, even if this process dies first.

        Raises DeviceUnavailable if it is not installed, and HostError if it runs out of time.
        """
        return tools.execute(command, timeout, lock)

    def library(self, name: str) -> Any:
        """The module that binds a vendor's library. Raises ImportError."""
        return importlib.import_module(name)

    def has_address(self, interface: str, *, link_local: bool) -> bool:
        """With `link_local`, the IPv6 address that any interface gets by itself counts too."""
        # Most hosts have no delegated interface that is up, and are spared the library's memory.
        import psutil

        listed = psutil.net_if_addrs()
        if interface not in listed and interface not in psutil.net_if_stats():
            # sysfs shows another network namespace than ours.
            return True
        # IPv4 addresses may be listed under a label, as eth0:1.
        found = (one for name, own in listed.items() if name.partition(":")[0] == interface for one in own)
        addresses = [one.address for one in found if one.family in (socket.AF_INET, socket.AF_INET6)]
        return any(link_local or not address.startswith("fe80:") for address in addresses)

    def watch(self, on_event: Callable[[str | None], None]) -> Callable[[], None]:
        """Call `on_event` whenever a PCI or mediated device changes, until the result is called.

        It gets the address of a function whose driver or mdevs have changed, and None for anything else.
        """
        # The privileged helper never watches, so it does not load pyudev.
        from cyborg.host import events

        return events.watch(on_event)


def read(attribute: Path) -> str | None:
    """None if the file is missing or fails to read, as any attribute may."""
    try:
        return _text_of(attribute)
    except OSError:
        return None


def read_count(attribute: Path) -> int:
    """0 unless it holds a decimal number."""
    text = read(attribute) or ""
    return int(text) if text.isdecimal() else 0


def read_if_there(attribute: Path) -> str | None:
    """For a check that a failed read must not pass. None if the file is missing; otherwise OSError."""
    with unless_absent():
        return _text_of(attribute)
    return None


def _text_of(attribute: Path) -> str:
    try:
        with attribute.open("rb", buffering=0) as file:
            return file.readall().decode(errors="replace").strip()
    except OSError as error:
        # Python names the file only if opening it fails, and in sysfs it is often the read that does.
        error.filename = str(attribute)
        raise


def link_name(link: Path) -> str | None:
    """None if there is no such link. Raises OSError if that cannot be told."""
    with unless_absent(errno.EINVAL):
        return link.readlink().name
    return None


def names_in(directory: Path) -> list[str]:
    """Empty if there is no such directory. Raises OSError if that cannot be told."""
    with unless_absent():
        return sorted(os.listdir(directory))  # noqa: PTH208
    return []


def is_there(path: Path) -> bool:
    """Raises OSError if that cannot be told, where Path.exists may say no."""
    with unless_absent():
        path.stat()
        return True
    return False


def may_be_there(path: Path) -> bool:
    try:
        return is_there(path)
    except OSError:
        return True


def paths_matching(directory: Path, pattern: str) -> list[Path]:
    """In order. Raises OSError for a directory that cannot be listed, which Path.glob would pass over."""
    found = [directory]
    for part in pattern.split("/"):
        found = [
            one / name
            for one in found
            for name in (fnmatch.filter(names_in(one), part) if "*" in part else [part])
        ]
    return list(filter(is_there, found))


@contextmanager
def unless_absent(*other_codes: int) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (*_ABSENT, *other_codes):
            raise
