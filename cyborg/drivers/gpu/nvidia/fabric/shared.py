"""GPUs whose fabric is shared: the sets in which they can be given out, and the partition of each."""

import threading
from collections.abc import Callable, Mapping
from concurrent import futures

from oslo_config import cfg

from cyborg.common.loop import Loop
from cyborg.common.waiting import in_thread
from cyborg.drivers.base import LinkedSet, PreparedHandle, TaskHandle
from cyborg.drivers.gpu.nvidia.fabric.actions import FabricActions
from cyborg.drivers.gpu.nvidia.fabric.module_ids import ModuleIds
from cyborg.drivers.gpu.nvidia.fabric.partitions import FabricRecord, Member, Partitions
from cyborg.drivers.gpu.nvidia.options import SlicingPlan
from cyborg.drivers.gpu.nvidia.software.vgpus import vgpus_on
from cyborg.host import pci
from cyborg.host.errors import DeviceUnavailable, HostError
from cyborg.host.machine import Machine
from cyborg.host.pci import Function
from cyborg.objects.reports import DeviceReport

# After a restart, Fabric Manager waits 60 s to be told what is active.
_WATCH_INTERVAL = 5
_UNKNOWN_MODULE = "its module id is not known yet, which NVIDIA's driver or gpu-admin-tools must read"
# A look gets a quarter of a scan's time limit, and the first look half of the first scan's longer limit.
_FIRST_LOOK_FACTOR = 12


class SharedFabric:
    def __init__(
        self,
        conf: cfg.ConfigOpts,
        machine: Machine,
        actions: FabricActions,
        gpus: Callable[[], Mapping[Function, SlicingPlan | None]],
    ) -> None:
        """`gpus` gives the GPUs whose fabric is shared, and how each of them is divided."""
        self.module_ids = ModuleIds(conf, machine, actions)
        self._machine = machine
        self._gpus = gpus
        self._partitions = Partitions(conf, actions, machine.kernel.boot_id, self._is_any_gpu_open)
        self._look_timeout = conf.agent.probe_timeout / 4
        self._starting_looks = threading.Lock()
        self._looks: dict[Callable[[], None], futures.Future[None]] = {}
        self._has_looked = False

    def add_to_report(
        self, report: DeviceReport, gpu: Function, prepared: Mapping[str, PreparedHandle]
    ) -> None:
        self._look()
        address, gpus, record = str(gpu.address), self._gpus(), self._partitions.record
        module_id = (module_ids := self.module_ids.of(list(gpus))).get(address)
        report.linked_sets = sorted(sorted(one) for one in _sets(gpu, gpus, module_ids, record).values())
        fault = self._partitions.why_away
        for handle in report.deployables[0].handles:
            if not fault and (held := prepared.get(handle.key)) and held.is_held and held.is_settled:
                handle.lapsed = handle.lapsed or record.has_lapsed(address)
        if not self.module_ids.is_known(gpu) and gpus.get(gpu) is None:
            report.pending_layout = _UNKNOWN_MODULE
            return
        report.fault = (
            report.fault
            or fault
            or self._partitions.why_wrong_mode(with_vfs=gpus.get(gpu) is not None)
            or record.why_in_unknown_partition(module_id)
            or (None if report.linked_sets else self._why_no_set(gpu, module_id))
        )

    def member_for(self, gpu: Function, handle: TaskHandle, vf: str | None = None) -> Member:
        """The GPU as a member of the bind's partition. A bind without a linked set has only this GPU."""
        linked = handle.linked_set or LinkedSet(handle.uuid, (str(gpu.address),))
        sets = self._sets_with(gpu)
        for partition_id, addresses in sets.items():
            if sorted(addresses) == sorted(linked.addresses):
                return Member(linked.uuid, partition_id, addresses, self._boot_id, vf)
        known = "; ".join(", ".join(sorted(one)) for one in sorted(sets.values(), key=len)) or "not known"
        raise DeviceUnavailable(
            f"{', '.join(linked.addresses)} is no NVLink partition. Those with {gpu.address} are {known}."
        )

    def prepare(self, gpu: Function, handle: TaskHandle, vf: str | None = None) -> None:
        """The GPU must be clean, and is not reset again."""
        self._partitions.join(str(gpu.address), self.member_for(gpu, handle, vf), is_held=False)

    def restore(self, gpu: Function, handle: TaskHandle, vf: str | None = None) -> None:
        """A holder from before the fabric was ours keeps whatever the operator has given it."""
        uuid = handle.linked_set.uuid if handle.linked_set else handle.uuid
        members = self._partitions.record.members.values()
        if before := next((one for one in members if one.set_uuid == uuid), None):
            # A reboot may have renumbered the buses. If another GPU cannot be looked at, the record counts.
            addresses = self._sets_with(gpu).get(before.partition_id, before.addresses)
            member = Member(uuid, before.partition_id, addresses, self._boot_id, vf)
        elif handle.linked_set:
            member = self.member_for(gpu, handle, vf)
        else:
            return
        self._partitions.join(str(gpu.address), member, is_held=True)

    def release(self, gpu: Function) -> None:
        module_id = self.module_ids.of(list(self._gpus())).get(str(gpu.address))
        self._partitions.leave(str(gpu.address), module_id)

    def watch(self, on_change: Callable[[], None]) -> Callable[[], None]:
        seen: tuple[str | None, list[int]] | None = None

        def look() -> None:
            nonlocal seen
            try:
                self._partitions.refresh(answers_restart=True)
                record = self._partitions.record
            except HostError:
                # A scan meets the same, and reports it.
                return
            away = self._partitions.why_away
            unknown = [one.id for one in record.active if one.id not in record.ours]
            # A GPU that has not come back since the boot may never do so.
            back = (address for address, one in record.members.items() if one.boot_id == record.boot_id)
            if (away, unknown) != seen or (not away and any(map(record.has_lapsed, back))):
                seen = (away, unknown)
                on_change()

        loop = Loop("watch of Fabric Manager", look, _WATCH_INTERVAL)
        loop.start()
        return loop.stop

    @property
    def _boot_id(self) -> str:
        return self._machine.kernel.boot_id()

    def _sets_with(self, gpu: Function) -> dict[int, tuple[str, ...]]:
        gpus = self._gpus()
        return _sets(gpu, gpus, self.module_ids.of(list(gpus)), self._partitions.record)

    def _why_no_set(self, gpu: Function, module_id: int | None) -> str:
        if module_id is not None:
            return f"Fabric Manager has no partition that can work with its module id, {module_id}"
        return "another GPU has the same module id" if self.module_ids.is_known(gpu) else _UNKNOWN_MODULE

    def _look(self) -> None:
        """A scan shares one look among its GPUs. If that is slow, what was seen last counts meanwhile."""
        with self._starting_looks:
            for look in (self._look_at_partitions, self._look_at_modules):
                if look not in self._looks or self._looks[look].done():
                    self._looks[look] = in_thread(look, "look at the fabric")
            looks = list(self._looks.values())
        ended = futures.wait(looks, self._look_timeout * (1 if self._has_looked else _FIRST_LOOK_FACTOR)).done
        self._has_looked = True
        for one in ended:
            one.result()

    def _look_at_partitions(self) -> None:
        self._partitions.refresh(answers_restart=False)

    def _look_at_modules(self) -> None:
        self.module_ids.refresh(list(self._gpus()))

    def _is_any_gpu_open(self) -> bool:
        """Any vGPU counts as open."""
        for gpu in self._gpus():
            vfs = (pci.function_at(self._machine.kernel, one) for one in gpu.vf_addresses().values())
            if any(map(vgpus_on, vfs)):
                return True
            if gpu.is_on_vfio() and self._machine.control.why_busy([str(gpu.address)]):
                return True
        return False


def _sets(
    gpu: Function,
    gpus: Mapping[Function, SlicingPlan | None],
    module_ids: Mapping[str, int],
    record: FabricRecord,
) -> dict[int, tuple[str, ...]]:
    """The addresses of each partition that has the GPU, and only GPUs that are divided alike."""
    alike = {str(one.address) for one, plan in gpus.items() if plan == gpus.get(gpu)}
    places = {module: address for address, module in module_ids.items() if address in alike}
    complete = (one for one in record.partitions if places.keys() >= {*one.module_ids})
    sets = {one.id: tuple(places[module] for module in one.module_ids) for one in complete}
    return {key: addresses for key, addresses in sets.items() if str(gpu.address) in addresses}
