"""What holds a GPU that is on NVIDIA's kernel module, which keeps that out of sysfs."""

import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from cyborg.host import processes
from cyborg.host.errors import DeviceUnavailable
from cyborg.host.kernel import Kernel, link_name, may_be_there, names_in, paths_matching, read

_SWITCH_DRIVER, _MAX_SWITCHES = "nvidia-nvswitch", 12
_MODESET_FILE = "module/nvidia_drm/parameters/modeset"
_MODESET = "nvidia-drm has modeset on, and would never let go of it (set `options nvidia-drm modeset=0`)"


def gpu_directory(kernel: Kernel, address: str) -> Path:
    return kernel.proc / "driver/nvidia/gpus" / address


def device_nodes(kernel: Kernel, address: str) -> list[str]:
    if link_name(kernel.sys / "bus/pci/devices" / address / "driver") == _SWITCH_DRIVER:
        # Nothing says which node is which switch's, and Fabric Manager uses all of them.
        return [f"/dev/nvidia-nvswitch{number}" for number in range(_MAX_SWITCHES)]
    return [f"/dev/nvidia{minor}" for minor in _minors(kernel, address)]


def model_and_firmware(kernel: Kernel, address: str) -> dict[str, str]:
    return dict(re.findall(r"^(Model|Video BIOS|GPU Firmware):\s*(.+)$", _information(kernel, address), re.M))


def why_modeset_keeps_gpus(kernel: Kernel) -> str | None:
    """nvidia-modeset holds a GPU without any open file. For root, an unreadable setting counts as on."""
    if not may_be_there((setting := kernel.sys / _MODESET_FILE).parents[1]):
        return None
    # Only root may read it, and the helper looks again.
    if os.geteuid() != 0 and not os.access(setting, os.R_OK):
        return None
    return None if read(setting) == "N" else _MODESET


def modeset_use(kernel: Kernel, address: str) -> str | None:
    signs = (gpu_directory(kernel, address), kernel.sys / "bus/pci/devices" / address / "drm")
    return why_modeset_keeps_gpus(kernel) if all(map(may_be_there, signs)) else None


def has_mig_instances(kernel: Kernel, address: str) -> bool:
    return any(paths_matching(_mig_directory(kernel, gpu), "gi*") for gpu in _minors(kernel, address))


def instance_users(kernel: Kernel, address: str, instance_id: int) -> Iterator[str]:
    """Who has a MIG instance's capability nodes. They would lead to the next instance with that id too."""
    nodes = _capability_nodes(kernel, address, instance_id)
    yield from map(str, processes.openers(kernel, nodes))
    yield from _containers_with(kernel, nodes)


def instance_nodes(kernel: Kernel, address: str, instance_id: int) -> list[str]:
    """What a container needs to reach one MIG instance, and no other. Empty if that cannot be told."""
    try:
        return [*device_nodes(kernel, address), *_capability_nodes(kernel, address, instance_id)]
    except DeviceUnavailable:
        return []


def _information(kernel: Kernel, address: str) -> str:
    return read(gpu_directory(kernel, address) / "information") or ""


def _minors(kernel: Kernel, address: str) -> list[str]:
    return re.findall(r"^Device Minor:\s+(\d+)", _information(kernel, address), re.MULTILINE)


def _mig_directory(kernel: Kernel, minor: str) -> Path:
    return kernel.proc / f"driver/nvidia/capabilities/gpu{minor}/mig"


def _capability_nodes(kernel: Kernel, address: str, instance_id: int) -> list[str]:
    """Of the GPU instance and its compute instances."""
    minors: list[re.Match[str] | None] = []
    for gpu in _minors(kernel, address):
        directory = _mig_directory(kernel, gpu) / f"gi{instance_id}"
        files = (directory / "access", *paths_matching(directory, "ci*/access"))
        minors += [re.search(r"^DeviceFileMinor: (\d+)", read(one) or "", re.MULTILINE) for one in files]
    if not minors or None in minors:
        raise DeviceUnavailable(
            f"Cannot tell who has the MIG instance {instance_id} of {address}: "
            "/proc/driver/nvidia does not name its device nodes."
        )
    return [f"/dev/nvidia-caps/nvidia-cap{minor[1]}" for minor in minors if minor]


def _containers_with(kernel: Kernel, nodes: Collection[str]) -> Iterator[str]:
    """An idle container has nothing open, but has the nodes in its own /dev."""
    seen = {processes.device_identity(kernel.dev)}
    for pid in filter(str.isdecimal, names_in(kernel.proc)):
        dev = kernel.proc / pid / "root/dev"
        if (identity := processes.device_identity(dev)) is None or identity in seen:
            continue
        seen.add(identity)
        # A privileged container, like the host, has every node, and needs none to reach any tenant.
        if not (dev / "mem").exists():
            present = (node for node in nodes if may_be_there(dev / node.removeprefix("/dev/")))
            yield from (f"the container of pid {pid} has {node}" for node in present)
