"""What a sliced GPU reports."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from cyborg.drivers.base import Delegation, PreparedHandle
from cyborg.drivers.gpu.nvidia.options import Elastic
from cyborg.drivers.gpu.nvidia.slicing import slices
from cyborg.drivers.gpu.nvidia.slicing.others import Others, parent_of, why_no_room_for_vf
from cyborg.drivers.gpu.nvidia.slicing.slicer import Slicer
from cyborg.drivers.gpu.nvidia.slicing.slices import Misfit, Slice
from cyborg.drivers.gpu.nvidia.slicing.view import GpuView
from cyborg.drivers.gpu.nvidia.software.nvml import Facts
from cyborg.drivers.pci.pci_facts import address_info
from cyborg.host.pci import Function
from cyborg.host.usage import HAS_MDEV
from cyborg.objects.reports import HandleReport, PoolReport


@dataclass
class SliceReport:
    # The slices that the plan allows.
    possible: list[Slice] = field(default_factory=list)
    total_gigabytes: int = 0
    handles: list[HandleReport] = field(default_factory=list)
    pool: PoolReport | None = None
    pending_layout: str | None = None
    fault: str | None = None
    problem: str | None = None
    # Its slices are vGPUs without MIG, which on an NVSwitch board need a partition.
    is_time_sliced: bool = False
    # It has slices that Cyborg did not make.
    has_strangers: bool = False
    facts: Facts | None = None


def report_slices(
    slicer: Slicer,
    delegation: Delegation,
    prepared: Mapping[str, PreparedHandle],
    type_of: Callable[[Function], str | None],
) -> SliceReport:
    view = slicer.look()
    recorded = {key: one for key, one in slicer.records.items() if key in prepared}
    # The agent lays a GPU out for those of its handles that are not reported.
    owed = {
        key: one for key, one in recorded.items() if not slices.is_known_to_lack_layout(one.slice_.plan, view)
    }
    sliced = _layout(slicer, view)
    if owed != recorded and not (sliced.pending_layout or sliced.fault):
        sliced = SliceReport(
            [], sliced.total_gigabytes, pending_layout="it is not laid out for its held slices yet"
        )
    sliced.problem = view.host_use and f"the host is using it: {view.host_use}"
    sliced.is_time_sliced = not view.facts.modes.mig and any(not one.instance for one in sliced.possible)
    # A slice from an earlier delegation blocks other slices just as one that Cyborg did not make.
    outdated = {key: one.slice_ for key, one in owed.items() if one.slice_ not in sliced.possible}
    their_profiles = {one.profile_id for one in outdated.values()}
    blocking = {*outdated, *(key for one in their_profiles for key in slicer.shared_instances(one))}
    ours = {slice_: uuid for slice_, uuid in slicer.ours().items() if slice_.key not in blocking}
    others = Others(view, ours, [one.uuid for key, one in prepared.items() if key not in outdated])
    strangers = Others(view, slicer.ours(), [one.uuid for one in prepared.values()])
    sliced.has_strangers, sliced.facts = bool(strangers.vgpus or strangers.instances), view.facts
    taken = {*prepared, *(slice_.key for slice_ in ours)}
    withheld = _why_not(sliced.possible, taken, others, view, type_of)
    withheld |= dict.fromkeys(outdated, "its shape is no longer delegated")
    # The generic check takes any mdev for the host's.
    problems = {vf.index: vf.problem for vf in delegation.vfs if HAS_MDEV not in (vf.problem or "")}
    for key, slice_ in {**{one.key: one for one in sliced.possible}, **outdated}.items():
        if (parent := parent_of(slice_, view)) is None:
            continue
        handle = _handle(slice_, parent, is_sized=bool(slicer.plan.elastic))
        if reason := withheld.get(key) or (problems.get(slice_.vf) if slice_.vf is not None else None):
            handle.withheld = f"{key} is withheld: {reason}"
        if (record := owed.get(key)) and record.was_complete and not (view.facts.unknown and slice_.instance):
            handle.lapsed = (
                prepared[key].is_held and prepared[key].is_settled and not slicer.is_complete(record, view)
            )
        sliced.handles.append(handle)
    if slicer.plan.elastic:
        sliced.pool = _pool(slicer, sliced.total_gigabytes, others.gigabytes(sliced.total_gigabytes))
    return sliced


def report_from_ledger(slicer: Slicer) -> SliceReport:
    """Of an elastic GPU that is whole for now. It keeps its total, and the slices that need no VF."""
    last = slicer.ledger
    handles = [_handle(one, slicer.function, is_sized=True) for one in last.possible if one.vf is None]
    return SliceReport(last.possible, last.total_gigabytes, handles, _pool(slicer, last.total_gigabytes, 0))


def _layout(slicer: Slicer, view: GpuView) -> SliceReport:
    """Without slices it keeps its last total, since allocations may stand against that."""
    last, fault = slicer.ledger, view.facts.fault or view.why_blind
    if fault and view.facts.unknown and (last.possible or view.facts.fault):
        return SliceReport(last.possible, last.total_gigabytes, fault=fault)
    try:
        if pending := slices.pending_layout(slicer.plan, view):
            wanted = None if view.why_blind else pending
            return SliceReport([], last.total_gigabytes, pending_layout=wanted, fault=fault)
        possible = slices.possible_slices(slicer.plan, view)
    except Misfit as error:
        return SliceReport([], last.total_gigabytes, fault=view.why_blind or str(error))
    return SliceReport(possible, slices.total_gigabytes(possible, view), fault=fault)


def _why_not(
    possible: list[Slice],
    taken: set[str],
    others: Others,
    view: GpuView,
    type_of: Callable[[Function], str | None],
) -> dict[str, str]:
    if not view.function.parent_address():
        return others.in_the_way(possible, taken)
    # Its sibling VFs are other devices, so their vGPUs may well be Cyborg's.
    is_occupied = any(one.parent == str(view.function.address) for one in others.vgpus)
    reason = "it has a vGPU that Cyborg did not make" if is_occupied else why_no_room_for_vf(view, type_of)
    return {one.key: reason for one in possible if reason and one.key not in taken}


def _handle(slice_: Slice, parent: Function, *, is_sized: bool) -> HandleReport:
    details = {
        "MDEV": {"asked_type": str(slice_.vgpu_type), "vgpu_mark": f"{slice_.vgpu_type}_{slice_.number}"},
        "PCI": {},
        "MIG": {"mig_profile": slice_.label},
    }
    return HandleReport(
        key=slice_.key,
        type=slice_.handle_type,
        info={**address_info(parent), **details[slice_.handle_type]},
        # Rebinding such a VF would destroy its vGPU.
        managed=slice_.handle_type != "PCI",
        numa_node=parent.numa_node(),
        amount=slice_.gigabytes if is_sized else 1,
        cells=list(slice_.cells) if is_sized else None,
        compute=slice_.compute,
        is_alternative=slice_.is_alternative,
    )


def _pool(slicer: Slicer, total: int, taken_by_others: int) -> PoolReport:
    is_time_sliced = slicer.plan.elastic is Elastic.VGPU
    return PoolReport(total=total, taken_by_others=taken_by_others, one_size_at_a_time=is_time_sliced)
