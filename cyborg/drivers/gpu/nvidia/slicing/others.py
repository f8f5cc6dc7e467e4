"""Slices that are not ours, and which of ours they leave no room for."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence

from cyborg.drivers.gpu.nvidia.slicing.slices import Slice, mig_geometry
from cyborg.drivers.gpu.nvidia.slicing.view import GpuView
from cyborg.drivers.gpu.nvidia.software.nvml import Instance
from cyborg.drivers.gpu.nvidia.software.vgpus import UNKNOWN_TYPE, Vgpu, is_known_not_to_fit
from cyborg.host import mdev
from cyborg.host.pci import Function
from cyborg.objects.rules.geometry import Place


def parent_of(slice_: Slice, view: GpuView) -> Function | None:
    """The function that its vGPU is on. None while that VF is gone."""
    return view.function if slice_.vf is None else view.vfs.get(slice_.vf)


def vgpu_of(slice_: Slice, uuid: str, view: GpuView) -> Vgpu | None:
    """What its vGPU is, or would be."""
    if slice_.vgpu_type is None or (parent := parent_of(slice_, view)) is None:
        return None
    return Vgpu(str(parent.address), slice_.vgpu_type, uuid if slice_.handle_type == "MDEV" else None)


def why_crowded_out(slice_: Slice, view: GpuView) -> str | None:
    """Why a slice that does not exist has no room beside those that do, whoever made them."""
    if slice_.instance:
        rest = [one for one in view.facts.instances if one != slice_.instance]
        return "other MIG instances have its room" if _leave_no_room(rest, slice_, view) else None
    parent = parent_of(slice_, view)
    if view.vgpus and parent and is_known_not_to_fit(parent, str(slice_.vgpu_type)):
        return "other vGPUs have its room"
    return None


def _leave_no_room(instances: Sequence[Instance], slice_: Slice, view: GpuView) -> bool:
    """A profile that has all the media engines is there only once, wherever that is."""
    alike = sum(one.profile_id == slice_.profile_id for one in instances)
    is_used_up = any(
        one.id == slice_.profile_id and alike >= len(one.placements) for one in view.facts.profiles
    )
    return is_used_up or any(set(one.cells) & set(slice_.cells) for one in instances)


class Others:
    def __init__(self, view: GpuView, ours: Mapping[Slice, str], our_uuids: Collection[str]) -> None:
        """`ours` has the UUID of each slice that we have begun to make since the host booted."""
        self._view = view
        own_vgpus = {vgpu_of(slice_, uuid, view) for slice_, uuid in ours.items()}
        own_instances = {slice_.instance for slice_ in ours}
        self.vgpus = [one for one in view.vgpus if one not in own_vgpus and one.uuid not in our_uuids]
        self.instances = [one for one in view.facts.instances if one not in own_instances]

    def gigabytes(self, total: int) -> int:
        """The memory that they take. Under MIG it is counted so that what still fits adds up."""
        if self._view.facts.modes.mig:
            theirs = [Place(0, frozenset(one.cells)) for one in self.instances]
            geometry = mig_geometry(self._view)
            taken = geometry.most([]) - geometry.most(theirs)
        else:
            taken = sum(kind.gigabytes for one in self.vgpus if (kind := self._view.types.get(one.type)))
        return min(taken, total)

    def in_the_way(self, possible: Sequence[Slice], taken: Collection[str]) -> dict[str, str]:
        """Why each slice cannot be made, by its key. The slices in `taken` have their place already."""
        free = [one for one in possible if one.key not in taken]
        reasons = {one.key: reason for one in free if (reason := self.why_not(one))}
        # Each time-sliced vGPU displaces one of our slices, even if it is on a VF that we do not use.
        for name, count in Counter(one.type for one in self.vgpus).items():
            alike = [one.key for one in free if one.vgpu_type == name and one.profile_id is None]
            left = [key for key in alike if key not in reasons]
            for key in left[::-1][: max(count - (len(alike) - len(left)), 0)]:
                reasons[key] = "a vGPU that Cyborg did not make has its room"
        return reasons

    def why_not(self, slice_: Slice) -> str | None:
        if (parent := parent_of(slice_, self._view)) is None:
            return "its VF is gone"
        is_on_vf = slice_.vgpu_type is not None and parent.parent_address() is not None
        if is_on_vf and (
            found := next((one for one in self.vgpus if one.parent == str(parent.address)), None)
        ):
            if found.type == UNKNOWN_TYPE:
                return f"the vGPU type of {parent.address} cannot be read"
            return f"{parent.address} has a vGPU that Cyborg did not make"
        if slice_.profile_id is None:
            return self._why_not_time_sliced(slice_, parent)
        if _leave_no_room(self.instances, slice_, self._view):
            return "a MIG instance that Cyborg did not make is in its place"
        if slice_.vgpu_type and self._room_in_instances(slice_) > 0:
            return "its vGPU could land on a MIG instance that Cyborg did not make"
        return None

    def _why_not_time_sliced(self, slice_: Slice, parent: Function) -> str | None:
        view, name = self._view, str(slice_.vgpu_type)
        if name in view.types and view.types[name].is_mig_backed:
            return None
        if any(one.type != name for one in self.vgpus):
            return "the GPU has a vGPU of another type that Cyborg did not make"
        # As when MIG mode is on, and NVML does not say so.
        if slice_.handle_type == "MDEV" and not view.vgpus and not mdev.available(parent, name):
            return "the GPU is empty, and yet NVIDIA's driver has no room for it"
        return None

    def _room_in_instances(self, slice_: Slice) -> int:
        view, profile_id = self._view, slice_.profile_id
        types = {one.name for one in view.types.values() if one.profile_id == profile_id}
        instances = sum(one.profile_id == profile_id for one in self.instances)
        each = view.vgpus_per_instance(kind) if (kind := view.types.get(str(slice_.vgpu_type))) else 1
        return instances * each - sum(one.type in types for one in self.vgpus)


def why_no_room_for_vf(view: GpuView, type_of: Callable[[Function], str | None]) -> str | None:
    """VFs that are delegated one by one still share their GPU: those that have a vGPU come first."""
    existing = {one.parent: one.type for one in view.vgpus}
    if (address := str(view.function.address)) in existing:
        return None
    admitted = list(existing.values())
    for vf in view.vfs.values():
        if str(vf.address) in existing or (kind := view.types.get(type_of(vf) or "")) is None:
            continue
        if kind.is_mig_backed:
            # Their instances are the operator's to make, since the GPU itself is not delegated.
            alike = {one.name for one in view.types.values() if one.profile_id == kind.profile_id}
            instances = sum(one.profile_id == kind.profile_id for one in view.facts.instances)
            fits = sum(name in alike for name in admitted) < instances * view.vgpus_per_instance(kind)
        else:
            fits = not view.facts.modes.mig and set(admitted) <= {kind.name} and len(admitted) < kind.most
        if str(vf.address) == address and fits:
            return None
        admitted += [kind.name] if fits else []
    return "its GPU has no room for its type, beside the VFs before it and the vGPUs that exist"
