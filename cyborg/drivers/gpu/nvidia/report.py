"""What a sliced GPU reports."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from cyborg.drivers.base import Delegation, Made
from cyborg.drivers.gpu.nvidia import slices
from cyborg.drivers.gpu.nvidia.options import Elastic
from cyborg.drivers.gpu.nvidia.others import Others, parent_of, why_no_room_for_vf
from cyborg.drivers.gpu.nvidia.slicer import Slicer
from cyborg.drivers.gpu.nvidia.slices import Misfit, Slot
from cyborg.drivers.gpu.nvidia.view import View
from cyborg.drivers.pci.pci_facts import address_info
from cyborg.host.pci import Function
from cyborg.host.usage import HAS_MDEV
from cyborg.objects.reports import HandleReport, PoolReport


@dataclass
class Offer:
    # Those that the plan allows.
    slots: list[Slot] = field(default_factory=list)
    total_gigabytes: int = 0
    handles: list[HandleReport] = field(default_factory=list)
    pool: PoolReport | None = None
    pending_layout: str | None = None
    fault: str | None = None
    problem: str | None = None


def offer_of(
    slicer: Slicer,
    delegation: Delegation,
    made: Mapping[str, Made],
    type_of: Callable[[Function], str | None],
) -> Offer:
    view = slicer.look()
    noted = {key: one for key, one in slicer.entries.items() if key in made}
    # The agent lays a GPU out for those of its handles that are not reported.
    owed = {key: one for key, one in noted.items() if not slices.is_known_to_lack_layout(one.slot.plan, view)}
    offer = _layout(slicer, view)
    if owed != noted and not (offer.pending_layout or offer.fault):
        offer = Offer([], offer.total_gigabytes, pending_layout="it is not laid out for its held slices yet")
    offer.problem = view.host_use and f"the host is using it: {view.host_use}"
    # To the rest, a slice from an earlier delegation is as much in the way as a stranger's.
    outdated = {key: one.slot for key, one in owed.items() if one.slot not in offer.slots}
    ours = {slot: uuid for slot, uuid in slicer.ours().items() if slot.key not in outdated}
    others = Others(view, ours, [one.uuid for key, one in made.items() if key not in outdated])
    taken = {*made, *(slot.key for slot in ours)}
    withheld = _why_not(offer.slots, taken, others, view, type_of)
    withheld |= dict.fromkeys(outdated, "its shape is no longer delegated")
    # The generic check takes any mdev for the host's.
    problems = {vf.index: vf.problem for vf in delegation.vfs if HAS_MDEV not in (vf.problem or "")}
    for key, slot in {**{one.key: one for one in offer.slots}, **outdated}.items():
        if (parent := parent_of(slot, view)) is None:
            continue
        handle = _handle(slot, parent, is_sized=bool(slicer.plan.elastic))
        if reason := withheld.get(key) or (problems.get(slot.vf) if slot.vf is not None else None):
            handle.withheld = f"{key} is withheld: {reason}"
        if (entry := owed.get(key)) and entry.was_whole and not (view.facts.unknown and slot.instance):
            handle.lapsed = made[key].is_held and made[key].is_settled and not slicer.is_whole(entry, view)
        offer.handles.append(handle)
    if slicer.plan.elastic:
        offer.pool = _pool(offer.total_gigabytes, view, others, slicer.plan.elastic)
    return offer


def _layout(slicer: Slicer, view: View) -> Offer:
    """Without slots it keeps its last total, since allocations may stand against that."""
    last, fault = slicer.ledger, view.facts.fault
    if fault and view.facts.unknown:
        return Offer(last.slots, last.total_gigabytes, fault=fault)
    try:
        if pending := slices.pending_layout(slicer.plan, view):
            return Offer([], last.total_gigabytes, pending_layout=pending, fault=fault)
        possible = slices.slots(slicer.plan, view)
    except Misfit as error:
        return Offer([], last.total_gigabytes, fault=str(error))
    return Offer(possible, slices.total_gigabytes(possible, view), fault=fault)


def _why_not(
    possible: list[Slot],
    taken: set[str],
    others: Others,
    view: View,
    type_of: Callable[[Function], str | None],
) -> dict[str, str]:
    if not view.function.parent_address():
        return others.in_the_way(possible, taken)
    # Its sibling VFs are other devices, so their vGPUs may well be Cyborg's.
    is_occupied = any(one.parent == str(view.function.address) for one in others.vgpus)
    reason = "it has a vGPU that Cyborg did not make" if is_occupied else why_no_room_for_vf(view, type_of)
    return {one.key: reason for one in possible if reason and one.key not in taken}


def _handle(slot: Slot, parent: Function, *, is_sized: bool) -> HandleReport:
    details = {
        "MDEV": {"asked_type": str(slot.vgpu_type), "vgpu_mark": f"{slot.vgpu_type}_{slot.cells[0]}"},
        "PCI": {},
        "MIG": {"mig_profile": slot.label},
    }
    return HandleReport(
        key=slot.key,
        type=slot.handle_type,
        info={**address_info(parent), **details[slot.handle_type]},
        # Rebinding such a VF would destroy its vGPU.
        managed=slot.handle_type != "PCI",
        numa_node=parent.numa_node(),
        amount=slot.gigabytes if is_sized else 1,
        cells=list(slot.cells) if is_sized else None,
    )


def _pool(total: int, view: View, others: Others, elastic: Elastic) -> PoolReport:
    cells = {cell for profile in view.facts.profiles for place in profile.placements for cell in place}
    return PoolReport(
        total=total,
        taken_by_others=others.gigabytes(total, len(cells) or 1),
        one_size_at_a_time=elastic is Elastic.VGPU,
    )
