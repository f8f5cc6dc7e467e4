"""A simulated NVIDIA card's answers to the kernel: its drivers, resets and vGPU files."""

import errno
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Final, Literal

from pydantic import Field

from cyborg.host.kernel import read
from cyborg.sim import topology
from cyborg.sim.cards import Card
from cyborg.sim.descriptions import Boolean
from cyborg.sim.files import put
from cyborg.sim.hardware.nvidia.gpu import DRIVER, Gpu, State, Vgpu
from cyborg.sim.hardware.nvidia.models import MODELS
from cyborg.sim.kernel import locked, os_error
from cyborg.sim.mdevs import vfio_node_of
from cyborg.sim.parts import Inside
from cyborg.sim.tree import Tree

WITHOUT_NVML: Final = "without-nvml"
_ADMIN_TOOLS = "opt/gpu-admin-tools/nvidia_gpu_tools.py"


@dataclass(frozen=True)
class Nvidia(Inside):
    key = "nvidia"

    model: Literal[
        "T4",
        "A10",
        "L40S",
        "A100-40GB",
        "A100-80GB",
        "H100-80GB",
        "H200",
        "B200",
        "GB200",
        "RTX-PRO-6000",
        "GTX-1080",
    ]
    # The vGPU manager's interface: on the VFs if the card can have any, and otherwise on the PF.
    vgpu: Literal["none", "mdev", "vfio"] = "none"
    # False takes libnvidia-ml away from the whole host.
    nvml: Boolean = True
    # These two are for the whole host too: gpu-admin-tools is installed, and nvidia-drm has modeset=1.
    admin_tools: Boolean = False
    modeset: Boolean = False
    # nvidia-persistenced takes it at each boot.
    persistence: Boolean = False
    # How long the driver takes to initialise it, when it has no client yet.
    start_seconds: float = 0
    # Its place on the host's NVSwitch board. A card that is on none has 0.
    module_id: Annotated[int, Field(ge=0, le=8)] = 0

    def gpu(self, tree: Tree, card: Card) -> Gpu:
        return Gpu(tree, tree.card(card.parent) if card.parent else card, MODELS[self.model], self.vgpu)

    def plugged(self, tree: Tree, card: Card) -> None:
        if not self.nvml:
            put(tree.root / WITHOUT_NVML, "")
        if self.admin_tools:
            put(tree.root / _ADMIN_TOOLS, "")
        if self.modeset:
            put(tree.root / "sys/module/nvidia_drm/parameters/modeset", "Y\n")
        self._boot(tree, card)

    def vf(self, card: Card, plain: Card, index: int) -> Card:
        return replace(plain, driver=DRIVER, inside=self)

    def attached(self, tree: Tree, card: Card, driver: str) -> None:
        gpu = self.gpu(tree, card)
        if driver == DRIVER and card.parent is None:
            gpu.module.probe(is_vgpu_build=self.vgpu != "none")
        if driver == DRIVER and gpu.makes_vgpus_on(card):
            gpu.show(card, gpu.state())

    def detached(self, tree: Tree, card: Card) -> None:
        gpu = self.gpu(tree, card)
        with gpu.changing() as state:
            state.vgpus = {name: one for name, one in state.vgpus.items() if one.parent != card.address}
            if card.parent is None:
                gpu.lose_slices(state)
                state.scrubs_until = None
        if card.parent is None:
            gpu.module.set_persistence(False)
            gpu.module.remove()
        for part in ("nvidia", "vfio-dev"):
            shutil.rmtree(tree.path(card.address) / part, ignore_errors=True)

    def was_reset(self, tree: Tree, card: Card) -> None:
        if card.parent is None:
            self.gpu(tree, card).reset()
            if (kept := tree.private(card.address) / "memory before the reset").exists():
                kept.replace(kept.with_name("memory"))

    def rebooted(self, tree: Tree, card: Card) -> None:
        self.gpu(tree, card).reset(cold=True)
        self._boot(tree, card)

    def write(self, tree: Tree, card: Card, attribute: Path, content: bytes) -> bool:
        gpu, text = self.gpu(tree, card), content.decode().strip()
        if attribute.name in gpu.state().failing:
            raise os_error(errno.EIO)
        match attribute.name:
            case "reset" if card.parent is None:
                # NVIDIA documents no scrub for a function's reset.
                if (memory := read(tree.private(card.address) / "memory")) is not None:
                    put(tree.private(card.address) / "memory before the reset", memory)
                return False
            case "unbind" if card.parent is None:
                gpu.module.wait_for_lasting_clients()
                return False
            case "unbindLock":
                gpu.module.write_unbind_lock(text)
                return True
            case "create":
                _create_mdev(gpu, card, attribute.parent.name, text)
            case "remove":
                _remove_mdev(gpu, card, attribute.parent.name)
            case "current_vgpu_type":
                _set_type(gpu, card, text)
            case "sriov_numvfs":
                # Only sriov-manage makes them.
                raise os_error(errno.ENOENT)
            case _:
                return False
        tree.announce(card.address)
        return True

    def _boot(self, tree: Tree, card: Card) -> None:
        if self.persistence and card.parent is None and card.driver == DRIVER and not card.in_vfio_ids:
            self.gpu(tree, card).module.set_persistence(True)


def gpu_at(tree: Tree, address: str) -> Gpu | None:
    if not (tree.bus / "devices" / address).exists() or topology.is_bridge(address):
        return None
    card = tree.card(address)
    return card.inside.gpu(tree, card) if isinstance(card.inside, Nvidia) and not card.parent else None


def _add_vgpu(gpu: Gpu, state: State, parent: Card, name: str, type_id: str) -> None:
    kind = gpu.vgpu_type(int(type_id)) if type_id.isdecimal() else None
    if kind is None or not gpu.available(state, parent, kind):
        raise os_error(errno.EINVAL)
    instance_id = gpu.instances_with_room(state, kind)[0].id if state.mig else None
    state.vgpus[name] = Vgpu(parent.address, kind.id, instance_id)


def _create_mdev(gpu: Gpu, parent: Card, mdev_type: str, uuid: str) -> None:
    with gpu.changing() as state:
        if (gpu.tree.root / "sys/bus/mdev/devices" / uuid).exists():
            raise os_error(errno.EEXIST)
        _add_vgpu(gpu, state, parent, uuid, mdev_type.removeprefix("nvidia-"))
        gpu.tree.mdevs(parent).create(mdev_type, uuid)


def _remove_mdev(gpu: Gpu, parent: Card, uuid: str) -> None:
    with locked(vfio_node_of(gpu.tree.root, uuid), wait=True), gpu.changing() as state:
        gpu.tree.mdevs(parent).remove(uuid)
        del state.vgpus[uuid]


def _set_type(gpu: Gpu, vf: Card, type_id: str) -> None:
    node, marker = gpu.tree.vfio_node(vf), gpu.tree.path(vf.address) / "vfio-dev"
    with gpu.changing() as state:
        if type_id != "0":
            _add_vgpu(gpu, state, vf, vf.address, type_id)
            put(node, "")
            marker.mkdir()
        elif vf.address in state.vgpus and "removal" not in state.failing:
            with locked(node):
                del state.vgpus[vf.address]
                marker.rmdir()
                (gpu.tree.private(vf.address) / "memory").unlink(missing_ok=True)
