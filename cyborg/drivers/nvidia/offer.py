"""What a sliced GPU reports."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from cyborg.drivers.base import Delegation, Made
from cyborg.drivers.nvidia import slots
from cyborg.drivers.nvidia.options import Elastic
from cyborg.drivers.nvidia.others import Others, parent_of, why_no_room_for_vf
from cyborg.drivers.nvidia.slicer import Slicer
from cyborg.drivers.nvidia.slots import Misfit, Slot
from cyborg.drivers.nvidia.view import View
from cyborg.drivers.pci_facts import address_info
from cyborg.host.pci import Function
from cyborg.objects.reports import HandleReport, PoolReport


@dataclass
class Offer:
    # Those that the plan allows.
    slots: list[Slot] = field(default_factory=list)
    handles: list[HandleReport] = field(default_factory=list)
    pool: PoolReport | None = None
    pending_layout: str | None = None
    fault: str | None = None


def offer_of(
    slicer: Slicer,
    delegation: Delegation,
    made: Mapping[str, Made],
    last_slots: list[Slot],
    type_of: Callable[[Function], str | None],
) -> Offer:
    view = slicer.look()
    offer = _layout(slicer, view, last_slots)
    owed = {key: one for key, one in slicer.entries.items() if key in made and not offer.pending_layout}
    # To the rest, a slice from an earlier delegation is as much in the way as a stranger's.
    outdated = {key: one.slot for key, one in owed.items() if one.slot not in offer.slots}
    ours = {slot: uuid for slot, uuid in slicer.ours().items() if slot.key not in outdated}
    others = Others(view, ours, [one.uuid for key, one in made.items() if key not in outdated])
    taken = {*made, *(slot.key for slot in ours)}
    withheld = _why_not(offer.slots, taken, others, view, type_of)
    withheld |= dict.fromkeys(outdated, "its shape is no longer delegated")
    # The generic check takes any mdev for the host's.
    problems = {vf.index: vf.problem for vf in delegation.vfs if "has the mdev" not in (vf.problem or "")}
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
        offer.pool = _pool(offer.slots, view, others, slicer.plan.elastic)
    return offer


def _layout(slicer: Slicer, view: View, last_slots: list[Slot]) -> Offer:
    if view.facts.fault and view.facts.unknown:
        return Offer(last_slots, fault=view.facts.fault)
    try:
        pending = slots.pending_layout(slicer.plan, view)
        possible = [] if pending else slots.slots(slicer.plan, view)
    except Misfit as error:
        return Offer(fault=str(error))
    return Offer(possible, pending_layout=pending, fault=view.facts.fault)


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


def _pool(possible: list[Slot], view: View, others: Others, elastic: Elastic) -> PoolReport:
    counts = Counter(slot.gigabytes for slot in possible)
    fillings = [size * count for size, count in counts.items()]
    cells = {cell for profile in view.facts.profiles for place in profile.placements for cell in place}
    # The shapes may all fall short of the memory, as seven 10s do of 80.
    fillings += [profile.gigabytes * len(profile.placements) for profile in view.facts.profiles]
    total = max(fillings, default=0)
    return PoolReport(
        total=total,
        taken_by_others=others.gigabytes(total, len(cells) or 1),
        one_size_at_a_time=elastic is Elastic.VGPU,
    )
