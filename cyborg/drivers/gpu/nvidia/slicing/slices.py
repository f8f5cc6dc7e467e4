"""Every slice that a plan allows on a GPU. What exists has no part in the list."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from cyborg.drivers.gpu.nvidia.options import Elastic, SlicingPlan
from cyborg.drivers.gpu.nvidia.slicing.view import GpuView
from cyborg.drivers.gpu.nvidia.software.nvml import Instance, MigProfile
from cyborg.drivers.gpu.nvidia.software.vgpus import VgpuType, has_vgpu_files
from cyborg.host import mdev
from cyborg.host.errors import DeviceUnavailable
from cyborg.objects.rules.geometry import Geometry, Place

# Q does all that C does, and graphics too.
_SERIES = ("Q", "C")


class Misfit(DeviceUnavailable):
    """The GPU, or its host, cannot give what the plan asks for."""


@dataclass(frozen=True, slots=True)
class Slice:
    """One place where a slice of one size can be, whether or not it exists."""

    key: str
    # MDEV, PCI or MIG.
    handle_type: str
    # What NVIDIA calls its vGPU type or MIG profile.
    label: str
    gigabytes: int
    cells: tuple[int, ...]
    vgpu_type: str | None
    profile_id: int | None
    # The index of its VF, unless it is on the delegated function itself.
    vf: int | None
    # Both describe its MIG profile. They are not compared, since the records of release 19 lack them.
    compute: int | None = field(default=None, compare=False)
    is_alternative: bool = field(default=False, compare=False)

    @property
    def number(self) -> str:
        return self.key.rpartition("/")[2]

    @property
    def instance(self) -> Instance | None:
        return None if self.profile_id is None else Instance(self.profile_id, self.cells)

    @property
    def plan(self) -> SlicingPlan:
        """A plan in whose layout this slice can exist, whatever is delegated by now."""
        if self.profile_id is None:
            return SlicingPlan(elastic=Elastic.VGPU)
        return SlicingPlan(elastic=Elastic.MIG_VGPU if self.vgpu_type else Elastic.MIG)


def needs_vfs(plan: SlicingPlan, view: GpuView) -> bool:
    return plan.elastic is not Elastic.MIG and view.uses_vfs


def has_vfs(view: GpuView) -> bool:
    """NVIDIA's driver gives them their files a moment after it has made them."""
    return any(map(has_vgpu_files, view.vfs.values()))


def needs_mig(plan: SlicingPlan, view: GpuView) -> bool:
    if plan.vgpu_type:
        return _fixed_type(plan.vgpu_type, view).is_mig_backed
    return plan.elastic is not Elastic.VGPU


def pending_layout(plan: SlicingPlan, view: GpuView) -> str | None:
    if view.function.parent_address():
        return None
    if view.gpu.is_on_vfio() or not view.gpu.driver():
        return "NVIDIA's driver does not have it yet"
    if needs_vfs(plan, view) and not has_vfs(view):
        return "its virtual functions are not enabled yet"
    mode, wanted = view.facts.modes.mig, needs_mig(plan, view)
    if wanted and mode is None:
        raise Misfit(f"MIG needs NVML, but {view.facts.unknown}" if view.facts.unknown else "it has no MIG")
    return f"its MIG mode is still {'on' if mode else 'off'}" if bool(mode) != wanted else None


def is_known_to_lack_layout(plan: SlicingPlan, view: GpuView) -> bool:
    try:
        return pending_layout(plan, view) is not None
    except Misfit:
        return False


def mig_geometry(view: GpuView) -> Geometry:
    """Of all its profiles, whichever are delegated."""
    places = ((one.gigabytes, cells) for one in view.facts.profiles for cells in one.placements)
    return Geometry(tuple(Place(size, frozenset(cells)) for size, cells in places))


def total_gigabytes(possible: list[Slice], view: GpuView) -> int:
    """NVIDIA rounds each size by itself, so a mix of sizes can add up to more than the card has."""
    counts = Counter(one.gigabytes for one in possible if not one.is_alternative)
    return max([mig_geometry(view).most([]), *(size * count for size, count in counts.items())])


def possible_slices(plan: SlicingPlan, view: GpuView) -> list[Slice]:
    """The GPU must have no pending layout."""
    if plan.vgpu_type:
        return _fixed(_fixed_type(plan.vgpu_type, view), view)
    if plan.elastic is Elastic.VGPU:
        found = [one for kind in _types(plan, view, mig_backed=False) for one in _time_sliced(kind, view)]
    elif plan.elastic is Elastic.MIG:
        found = [*_shapes(view.facts.profiles, {}, view)]
    else:
        types = {kind.profile_id: kind for kind in _types(plan, view, mig_backed=True)}
        found = [*_shapes([one for one in view.facts.profiles if one.id in types], types, view)]
    sizes = sorted({one.gigabytes for one in found})
    if not sizes:
        series = ", ".join(sorted({one.series for one in view.types.values()}))
        hint = f"; the series of its vGPU types are {series}" if plan.elastic is not Elastic.MIG else ""
        raise Misfit(f"it has no slices of the kind {plan.elastic}{hint}")
    if lacking := [size for size in plan.shapes if size not in sizes]:
        raise Misfit(f"it has no {lacking[0]} GB shape; its shapes are {', '.join(map(str, sizes))}")
    return [one for one in found if one.gigabytes in (plan.shapes or sizes)]


def _known_types(view: GpuView) -> dict[str, VgpuType]:
    if view.types:
        return view.types
    if view.has_vendor_interface:
        # Its files list only what fits now, and not how many.
        raise Misfit(f"the vendor's VFIO interface needs NVML, but {view.facts.unknown}")
    raise Misfit("it has no vGPU types; is NVIDIA's vGPU manager installed?")


def _fixed_type(name: str, view: GpuView) -> VgpuType:
    if name not in (types := _known_types(view)):
        raise Misfit(f"it has no vGPU type {name}; its types are {', '.join(types)}")
    return types[name]


def _fixed(kind: VgpuType, view: GpuView) -> list[Slice]:
    if view.function.parent_address():
        return [
            Slice(
                f"{kind.name}/0", _handle_type(view), kind.label, kind.gigabytes, (0,), kind.name, None, None
            )
        ]
    if not kind.is_mig_backed:
        return _time_sliced(kind, view, kind.name)
    if profile := next((one for one in view.facts.profiles if one.id == kind.profile_id), None):
        return _on_mig(profile, kind, view, kind.name)
    raise Misfit(f"it does not have the MIG profile of {kind.label}")


def _types(plan: SlicingPlan, view: GpuView, *, mig_backed: bool) -> list[VgpuType]:
    """Of one series: one for each size, or for each MIG profile the one that fills it."""
    types = [one for one in _known_types(view).values() if one.is_mig_backed == mig_backed and one.gigabytes]
    present = {one.series for one in types}
    series = plan.vgpu_series or next((one for one in _SERIES if one in present), None)
    ranked = sorted((one for one in types if one.series == series), key=lambda one: one.megabytes)
    return list({one.profile_id if mig_backed else one.gigabytes: one for one in ranked}.values())


def _shapes(profiles: list[MigProfile], types: dict[int | None, VgpuType], view: GpuView) -> Iterator[Slice]:
    """For each size the profile that fits most often, and after all of those, any with another compute."""
    ranked = sorted(
        profiles, key=lambda one: (one.gigabytes, len(one.placements), not one.has_suffix, one.compute_slices)
    )
    usual = {one.gigabytes: one for one in ranked}
    for profile in usual.values():
        yield from _on_mig(profile, types.get(profile.id), view)
    for profile in {(one.gigabytes, one.compute_slices): one for one in ranked}.values():
        if profile != usual[profile.gigabytes]:
            name = f"{profile.compute_slices}g.{profile.gigabytes}gb"
            found = _on_mig(profile, types.get(profile.id), view, name)
            yield from (replace(one, is_alternative=True) for one in found)


def _handle_type(view: GpuView) -> str:
    if not any(map(has_vgpu_files, view.parents)):
        raise Misfit("NVIDIA's vGPU manager shows no vGPU types for it in sysfs")
    return "PCI" if view.has_vendor_interface else "MDEV"


def _time_sliced(kind: VgpuType, view: GpuView, name: str | None = None) -> list[Slice]:
    if view.uses_vfs:
        # Each VF offers one, but they share the memory.
        count = min(kind.most, len(view.vfs))
    else:
        count = kind.most or mdev.available(view.gpu, kind.name) + sum(
            one.type == kind.name for one in view.vgpus
        )
    return [_slice(kind, kind.gigabytes, number, (number,), None, view, name) for number in range(count)]


def _on_mig(
    profile: MigProfile, kind: VgpuType | None, view: GpuView, name: str | None = None
) -> list[Slice]:
    size, compute = profile.gigabytes, profile.compute_slices
    if kind is None:
        name = name or f"{size}gb"
        return [
            Slice(f"{name}/{cells[0]}", "MIG", profile.name, size, cells, None, profile.id, None, compute)
            for cells in profile.placements
        ]
    if (each := view.vgpus_per_instance(kind)) == 1:
        places = {cells[0]: cells for cells in profile.placements}
    else:
        size, places = kind.gigabytes, dict(enumerate(one for one in profile.placements for _ in range(each)))
    return [
        replace(_slice(kind, size, number, cells, profile.id, view, name), compute=compute)
        for number, cells in places.items()
        if number in view.vfs or not view.uses_vfs
    ]


def _slice(
    kind: VgpuType,
    size: int,
    number: int,
    cells: tuple[int, ...],
    profile_id: int | None,
    view: GpuView,
    name: str | None,
) -> Slice:
    # Slices that can exist together have different numbers, so they never share a VF.
    vf = number if view.uses_vfs else None
    key = f"{name or f'{size}gb'}/{number}"
    return Slice(key, _handle_type(view), kind.label, size, cells, kind.name, profile_id, vf)
