"""What `--sysfs-root` names: this machine, a simulated host, or a copy of another host's sysfs."""

from pathlib import Path

from cyborg.host.kernel import Kernel
from cyborg.host.pci import Function
from cyborg.sim import hardware
from cyborg.sim.kernel import SimulatedKernel
from cyborg.sim.tree import Tree


class _CopiedKernel(Kernel):
    def __init__(self, sysfs: Path) -> None:
        super().__init__(sysfs)
        # Those that are up, so that an address would make them the host's.
        self.doubtful_interfaces: set[str] = set()

    def has_address(self, interface: str, *, link_local: bool) -> bool:
        self.doubtful_interfaces.add(interface)
        return False


def kernel_of(sysfs: Path) -> Kernel:
    if (live := Kernel()).sys == sysfs:
        return live
    if (sysfs.parent / "cards").is_dir():
        hardware.load()
        return SimulatedKernel(Tree(sysfs.parent))
    return _CopiedKernel(sysfs)


def unseen_use(kernel: Kernel, function: Function) -> str | None:
    """What `host_use` could not find out about the function, once it has been asked."""
    if isinstance(kernel, _CopiedKernel) and (up := kernel.doubtful_interfaces & {*function.interfaces()}):
        return f"its interface {min(up)} is up, and a copy of sysfs does not show whether it has an address"
    return None
