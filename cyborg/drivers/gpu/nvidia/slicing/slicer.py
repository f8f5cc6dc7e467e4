"""Making and removing the slices of one GPU. Its caller keeps other threads off the GPU meanwhile."""

import logging
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace

from cyborg.drivers.base import TaskHandle
from cyborg.drivers.gpu.nvidia.options import SlicingPlan
from cyborg.drivers.gpu.nvidia.slicing import slices
from cyborg.drivers.gpu.nvidia.slicing.actions import Actions
from cyborg.drivers.gpu.nvidia.slicing.ledger import SliceLedger, SliceRecord
from cyborg.drivers.gpu.nvidia.slicing.others import Others, vgpu_of, why_crowded_out
from cyborg.drivers.gpu.nvidia.slicing.slices import Slice
from cyborg.drivers.gpu.nvidia.slicing.view import GpuView
from cyborg.drivers.gpu.nvidia.software import vgpus
from cyborg.drivers.gpu.nvidia.software.nvml import Facts
from cyborg.drivers.support.records import Records
from cyborg.host import mdev, pci
from cyborg.host.errors import DeviceUnavailable, HostError, InUse
from cyborg.host.machine import Machine
from cyborg.objects.tasks import Attachment

LOG = logging.getLogger(__name__)


def remade_key(card_key: str, handle_key: str) -> str:
    """The key of the record of a held MIG instance's new UUID, which it got when it was made again."""
    return f"{card_key} {handle_key}"


class Slicer:
    def __init__(
        self,
        machine: Machine,
        actions: Actions,
        ledgers: Records[SliceLedger],
        remade: Records[dict[str, str]],
        card_key: str,
        function: pci.Function,
        plan: SlicingPlan,
    ) -> None:
        self.function = function
        self.plan = plan
        self.ledger = ledgers.get(card_key) or SliceLedger()
        self._card_key = card_key
        self._address = str(function.address)
        self._machine = machine
        self._actions = actions
        self._ledgers = ledgers
        self._remade = remade
        self._boot_id = machine.kernel.boot_id()

    @property
    def records(self) -> dict[str, SliceRecord]:
        return self.ledger.records

    def look(self) -> GpuView:
        return GpuView(self._machine.kernel, self.function, self._actions.facts(self._address))

    def ours(self) -> dict[Slice, str]:
        return {one.slice_: one.uuid for one in self.records.values() if one.boot_id == self._boot_id}

    def shared_instances(self, profile_id: int | None) -> list[str]:
        """The keys of the records of the MIG instances of that profile that several vGPUs share."""
        shared = (one.slice_ for one in self.records.values() if one.is_shared_instance)
        return [one.key for one in shared if one.profile_id == profile_id]

    def is_complete(self, record: SliceRecord, view: GpuView) -> bool:
        slice_ = record.slice_
        has_vgpu = slice_.vgpu_type is None or vgpu_of(slice_, record.uuid, view) in view.vgpus
        return slice_ in self.ours() and has_vgpu and slice_.instance in (None, *view.facts.instances)

    def vf_of(self, key: str) -> str | None:
        """The address of the VF that a time-sliced vGPU of ours is on."""
        if (slice_ := self._own_slice(key)) is None or slice_.instance or slice_.vf is None:
            return None
        return str(self.function.vf_addresses()[slice_.vf])

    def why_busy(self, handle: TaskHandle) -> str | None:
        control = self._machine.control
        if found := self._own_mdev(handle.uuid):
            return control.why_mdev_busy(found.parent_address, str(found.type), handle.uuid)
        is_absent = self._may_be_absent_mdev(handle.key, handle.uuid)
        if is_absent and (reason := control.why_server_wants_mdev(handle.uuid)):
            return reason
        if (slice_ := self._own_slice(handle.key)) is None:
            return None
        if vf := self._vf_with_vgpu(slice_):
            return control.why_busy([vf])
        if slice_.instance and slice_.vgpu_type is None:
            return self._actions.why_instance_busy(self._address, slice_.instance)
        return None

    def make(self, handle: TaskHandle) -> Attachment | None:
        view, before = self.look(), self.records.get(handle.key)
        # Cards that have no serial number are known only by their address.
        before = before if before and before.uuid == handle.uuid else None
        slice_ = before.slice_ if before else self._slice(handle.key, view)
        if not before and view.host_use:
            raise DeviceUnavailable(f"The host is using {self._address}: {view.host_use}.")
        if pending := slices.pending_layout(slice_.plan, view):
            raise DeviceUnavailable(f"{self._address} cannot be sliced now: {pending}.")
        record = SliceRecord(slice_, handle.uuid, self._boot_id, bool(before and before.was_complete))
        was_there = self.is_complete(record, view)
        if not was_there and (reason := Others(view, self.ours(), [handle.uuid]).why_not(slice_)):
            raise self._no_room(slice_, reason)
        self._record_possible(view)
        self._record(handle.key, record)
        try:
            attachment = self._build(record, view)
        except HostError:
            if not (was_there and record.was_complete):
                self._undo(record)
                # A GPU that has filled up since the last look has not failed, and must stay on offer.
                if reason := why_crowded_out(slice_, self.look()):
                    raise self._no_room(slice_, reason) from None
            raise
        if attachment and record.was_complete and not was_there:
            self._remade.put(remade_key(self._card_key, handle.key), attachment.info)
        self._record(handle.key, replace(record, was_complete=True))
        return attachment

    def record_imported(self, handle: TaskHandle) -> None:
        """If the slice does not exist, it is then reported as lapsed, and so is restored."""
        slice_ = self._slice(handle.key, view := self.look())
        self._record_possible(view)
        self._record(handle.key, SliceRecord(slice_, handle.uuid, self._boot_id, was_complete=True))
        self._record_if_shared(slice_, view)

    def remove(self, handle: TaskHandle) -> None:
        self._remove(handle.key, handle.uuid)
        self._remade.remove(remade_key(self._card_key, handle.key))
        self._record(handle.key, None)

    def lay_out(self, keep: Collection[str]) -> None:
        """Set the MIG mode and the VFs. Slices in `keep` decide which, whatever is delegated by now."""
        kept = [record.slice_ for key, record in self.records.items() if key in keep]
        # Bare MIG instances can live with the VFs of their neighbours.
        plan = max(kept, key=lambda slice_: slice_.vgpu_type is not None).plan if kept else self.plan
        if self.function.is_on_vfio() or not self.function.driver():
            self._actions.take_from_vfio(self._address)
        if (view := self.look()).why_blind:
            raise DeviceUnavailable(f"{self._address} is not laid out: {view.why_blind}.")
        if slices.pending_layout(plan, view):
            view = self._change_layout(plan, view)
        if slices.is_known_to_lack_layout(self.plan, view):
            raise InUse(f"{self._address} keeps its layout until its slices are released.")
        self._record_possible(view)

    def reset(self) -> None:
        """Reset a GPU that no request holds. If it does not answer, its MIG instances go with the reset."""
        others = Others(view := self.look(), self.ours(), [])
        if view.why_blind:
            raise DeviceUnavailable(f"{self._address} is not reset: {view.why_blind}.")
        if others.vgpus or others.instances:
            raise InUse(f"{self._address} has slices that Cyborg did not make.")
        for key, record in self.records.items():
            self._remove_vgpu(key, record.uuid)
            self._remade.remove(remade_key(self._card_key, key))
        for slice_ in self.ours():
            if slice_.instance and not view.facts.unknown:
                self._actions.remove_instance(self._address, slice_.instance)
        self.disable_vfs()
        self._actions.reset(self._address)
        self._save(replace(self.ledger, records={}))
        self.lay_out([])

    def vacate(self) -> Facts:
        """Leave it without MIG and without VFs. Returns what it was like before."""
        if (view := self.look()).why_blind or view.has_slices:
            reason = view.why_blind or "it has vGPUs or MIG instances"
            raise DeviceUnavailable(f"{self._address} cannot be had whole now: {reason}.")
        self._record_possible(view)
        if view.facts.modes.mig or view.facts.pending_modes.mig:
            self._set_mig_mode(False)
        self.disable_vfs()
        return view.facts

    def disable_vfs(self) -> None:
        if self.function.vf_count():
            self._actions.set_vfs(self._address, False)

    def _set_mig_mode(self, is_on: bool) -> None:
        self.disable_vfs()
        if not self._actions.set_mig_mode(self._address, is_on):
            self._actions.reset(self._address)

    def _change_layout(self, plan: SlicingPlan, view: GpuView) -> GpuView:
        """Some GPUs change their MIG mode only without VFs, and others lose it when they get them."""
        if view.has_slices:
            raise InUse(f"{self._address} keeps its layout while it has vGPUs or MIG instances.")
        if not view.types:
            # Only its VFs will tell which types it has.
            self._enable_vfs(plan, view)
            view = self.look()
        if bool(view.facts.modes.mig) != (wanted := slices.needs_mig(plan, view)):
            self._set_mig_mode(wanted)
        self._enable_vfs(plan, self.look())
        if bool(self.look().facts.modes.mig) != wanted:
            self._actions.set_mig_mode(self._address, wanted)
        if pending := slices.pending_layout(plan, view := self.look()):
            raise HostError(f"{self._address} could not be laid out: {pending}.")
        return view

    def _enable_vfs(self, plan: SlicingPlan, view: GpuView) -> None:
        if slices.needs_vfs(plan, view) and not slices.has_vfs(view):
            self._actions.set_vfs(self._address, True)

    def _slice(self, key: str, view: GpuView) -> Slice:
        possible = [] if slices.pending_layout(self.plan, view) else slices.possible_slices(self.plan, view)
        if (slice_ := next((one for one in possible if one.key == key), None)) is None:
            raise DeviceUnavailable(f"{self._address} does not have the slice {key} now.")
        return slice_

    def _no_room(self, slice_: Slice, reason: str) -> DeviceUnavailable:
        return DeviceUnavailable(f"{self._address} has no room for {slice_.key}: {reason}.")

    def _own_slice(self, key: str) -> Slice | None:
        record = self.records.get(key)
        return record.slice_ if record and record.boot_id == self._boot_id else None

    def _build(self, record: SliceRecord, view: GpuView) -> Attachment | None:
        slice_ = record.slice_
        if slice_.instance and slice_.vgpu_type is None:
            return Attachment(info=self._actions.make_instance(self._address, slice_.instance))
        if (vgpu := vgpu_of(slice_, record.uuid, view)) is None:
            raise DeviceUnavailable(f"The VF of the slice {slice_.key} of {self._address} is gone.")
        if vgpu in view.vgpus:
            return None
        if slice_.instance:
            if not self._record_if_shared(slice_, view):
                self._remove_bare_instances(slice_, view)
            self._actions.make_instance(self._address, slice_.instance)
        if vgpu.uuid:
            self._machine.control.create_mdev(vgpu.parent, vgpu.type, vgpu.uuid)
        else:
            self._actions.set_vgpu_type(vgpu.parent, vgpu.type)
        return None

    def _record_if_shared(self, slice_: Slice, view: GpuView) -> bool:
        """Its vGPU may land in any instance of that profile, so they all stay until the last one has gone."""
        kind = view.types.get(str(slice_.vgpu_type))
        if is_shared := bool(slice_.instance and kind and view.vgpus_per_instance(kind) > 1):
            key = f"instance {slice_.profile_id}/{slice_.cells[0]}"
            instance = replace(slice_, key=key, handle_type="MIG", vgpu_type=None, vf=None)
            self._record(key, SliceRecord(instance, "", self._boot_id))
        return is_shared

    def _remove_bare_instances(self, slice_: Slice, view: GpuView) -> None:
        """NVIDIA's driver puts a vGPU on any empty instance of its profile, so there must be only one."""
        for other, uuid in self.ours().items():
            is_bare = other.vgpu_type and vgpu_of(other, uuid, view) not in view.vgpus
            if other != slice_ and other.profile_id == slice_.profile_id and is_bare and other.instance:
                self._actions.remove_instance(self._address, other.instance)

    def _undo(self, record: SliceRecord) -> None:
        try:
            self._remove(record.slice_.key, record.uuid)
        except HostError as error:
            LOG.warning("The half-made slice %s is left to its reclaim: %s", record.slice_.key, error)
        else:
            # A holder's slice is still owed to it.
            self._record(record.slice_.key, replace(record, boot_id=None) if record.was_complete else None)

    def _remove(self, key: str, uuid: str) -> None:
        self._remove_vgpu(key, uuid)
        if (slice_ := self._own_slice(key)) is None or slice_.instance is None:
            return
        if not (shared := self.shared_instances(slice_.profile_id)):
            self._actions.remove_instance(self._address, slice_.instance)
            return
        alike = (one for one in self.records.values() if one.slice_.profile_id == slice_.profile_id)
        if all(one.is_shared_instance or one.slice_.key == key for one in alike):
            for name in shared:
                if (own := self._own_slice(name)) and own.instance:
                    self._actions.remove_instance(self._address, own.instance)
                self._record(name, None)

    def _may_be_absent_mdev(self, key: str, uuid: str) -> bool:
        """After a reboot libvirt may still remember it."""
        record = self.records.get(key)
        is_mdev = record is None or record.slice_.handle_type == "MDEV"
        return is_mdev and mdev.find(self._machine.kernel, uuid) is None

    def _remove_vgpu(self, key: str, uuid: str) -> None:
        if self._may_be_absent_mdev(key, uuid):
            self._machine.control.undefine_mdev(self._address, uuid)
        if found := self._own_mdev(uuid):
            self._machine.control.remove_mdev(found.parent_address, str(found.type), uuid)
            if self._own_mdev(uuid):
                raise HostError(f"The vGPU {uuid} is still there after its removal.")
        elif (slice_ := self._own_slice(key)) and (vf := self._vf_with_vgpu(slice_)):
            self._actions.set_vgpu_type(vf, None)

    def _vf_with_vgpu(self, slice_: Slice) -> str | None:
        """Its VF, if that is now a vGPU of its type through the vendor's interface, or may be."""
        address = self.function.address if slice_.vf is None else self.function.vf_addresses().get(slice_.vf)
        if slice_.handle_type != "PCI" or address is None:
            return None
        vf = pci.function_at(self._machine.kernel, address)
        types = {one.type for one in vgpus.vgpus_on(vf)}
        may_be = types & {slice_.vgpu_type, vgpus.UNKNOWN_TYPE} or not vgpus.has_vendor_interface(vf)
        return str(address) if may_be else None

    def _own_mdev(self, uuid: str) -> mdev.Mdev | None:
        """A UUID is found anywhere on the host, and a handle may have moved with its card."""
        found = mdev.find(self._machine.kernel, uuid) if uuid else None
        parents = map(str, (self.function.address, *self.function.vf_addresses().values()))
        return found if found and found.parent_address in parents else None

    def _record(self, key: str, record: SliceRecord | None) -> None:
        kept = {name: one for name, one in self.records.items() if name != key}
        self._save(replace(self.ledger, records={**kept, key: record} if record else kept))

    def _record_possible(self, view: GpuView) -> None:
        with suppress(slices.Misfit):
            if not (view.facts.fault or slices.pending_layout(self.plan, view)):
                possible = slices.possible_slices(self.plan, view)
                self._save(SliceLedger(self.records, possible, slices.total_gigabytes(possible, view)))

    def _save(self, ledger: SliceLedger) -> None:
        if ledger != self.ledger:
            self._ledgers.put(self._card_key, ledger)
            self.ledger = ledger
