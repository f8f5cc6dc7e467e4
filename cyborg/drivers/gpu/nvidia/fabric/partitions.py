"""Activating and deactivating Fabric Manager's partitions, and remembering which of them are ours."""

import logging
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from oslo_config import cfg

from cyborg.common.waiting import ThrottledWarning
from cyborg.drivers.gpu.nvidia.fabric.actions import FabricActions
from cyborg.drivers.gpu.nvidia.software.nvfm import Partition, Status
from cyborg.drivers.support.records import Records
from cyborg.host.errors import DeviceUnavailable, HostError

LOG = logging.getLogger(__name__)
_KEY = "board"
_NOT_READY = (Status.NOT_CONFIGURED, Status.NOT_READY)
_AWAY = (*_NOT_READY, Status.CONNECTION_NOT_VALID, Status.TIMEOUT)
_MEANINGS: Mapping[int, str] = {
    Status.NOT_SUPPORTED: "is in another mode; whole GPUs need FABRIC_MODE=1, and vGPUs FABRIC_MODE=2",
    Status.UNINITIALIZED: "does not serve this there; the address may be that of its internal socket",
    Status.TIMEOUT: "does not answer in time",
    Status.VERSION_MISMATCH: "does not fit its library's version",
    Status.CONNECTION_NOT_VALID: "cannot be reached",
    Status.NVLINK_ERROR: "cannot train the links",
    **dict.fromkeys(_NOT_READY, "is starting"),
}
# A listing does not show which of its two modes it is in, so only another activation finds it mended.
_WRONG_MODE_SECONDS = 300


@dataclass(frozen=True, slots=True)
class Member:
    """A GPU that was made ready for one bind of a partition."""

    set_uuid: str
    partition_id: int
    # In the order of the partition's module ids.
    addresses: tuple[str, ...]
    boot_id: str
    vf: str | None = None


@dataclass(frozen=True, slots=True)
class FabricRecord:
    # The last listing, and the boot in which it was made.
    partitions: tuple[Partition, ...] = ()
    boot_id: str = ""
    # By address. A set's last member is written only once the partition is active.
    members: dict[str, Member] = field(default_factory=dict)
    # The addresses of each partition that we may have activated, by its id. It is written beforehand.
    ours: dict[int, tuple[str, ...]] = field(default_factory=dict)

    @property
    def active(self) -> list[Partition]:
        return [one for one in self.partitions if one.is_active]

    def is_active(self, partition_id: int) -> bool:
        return any(one.id == partition_id for one in self.active)

    def is_ready(self, member: Member, addresses: Sequence[str]) -> bool:
        """Whether those GPUs are ready for the same bind, in the same boot."""
        found = (self.members.get(one) for one in addresses)
        return all(one and replace(one, vf=member.vf) == member for one in found)

    def has_lapsed(self, address: str) -> bool:
        if (member := self.members.get(address)) is None:
            return False
        is_complete = self.is_ready(member, member.addresses)
        return member.boot_id != self.boot_id or (is_complete and not self.is_active(member.partition_id))

    def why_in_unknown_partition(self, module_id: int | None) -> str | None:
        for one in self.active:
            if module_id in one.module_ids and one.id not in self.ours:
                return (
                    f"it is in the active partition {one.id}, which Cyborg has no record of. Once nobody "
                    f"uses that, deactivate it with `fmpm -d {one.id}`"
                )
        return None


class Partitions:
    def __init__(
        self,
        conf: cfg.ConfigOpts,
        actions: FabricActions,
        boot_id: Callable[[], str],
        is_any_gpu_open: Callable[[], bool],
    ) -> None:
        self._actions = actions
        self._boot_id = boot_id
        self._is_any_gpu_open = is_any_gpu_open
        self._records = Records(conf, "nvidia-fabric", FabricRecord)
        # Around each use of Fabric Manager, with the change of the record that goes with it.
        self._lock = threading.Lock()
        # Why the record's listing may be out of date.
        self.why_away: str | None = "Fabric Manager has not answered yet"
        self._unanswered = ThrottledWarning()
        # Until when an activation's refusal stands, by whether it was with VFs.
        self._wrong_mode_until: dict[bool, float] = {}

    @property
    def record(self) -> FabricRecord:
        return self._records.get(_KEY) or FabricRecord()

    def why_wrong_mode(self, *, with_vfs: bool) -> str | None:
        is_wrong = time.monotonic() < self._wrong_mode_until.get(with_vfs, 0)
        return _in_words(Status.NOT_SUPPORTED) if is_wrong else None

    def refresh(self, *, answers_restart: bool) -> None:
        """If it fails, `why_away` says why."""
        with self._lock:
            self._try_to_list(answers_restart=answers_restart)

    def join(self, address: str, member: Member, *, is_held: bool) -> None:
        """The last of a set to arrive activates its partition. A holder's may be active already."""
        with self._lock:
            if (record := self.record).is_ready(member, [one for one in member.addresses if one != address]):
                members = {**record.members, address: member}
                vfs = [vf for one in member.addresses if (vf := members[one].vf)]
                self._activate(member, vfs, is_held=is_held)
            record = self.record
            self._save(replace(record, members={**record.members, address: member}))

    def leave(self, address: str, module_id: int | None) -> None:
        """Afterwards no partition of ours has the GPU, and none is activated with it."""
        with self._lock:
            record = self.record
            self._save(
                replace(record, members={key: one for key, one in record.members.items() if key != address})
            )
            for partition_id in [key for key, addresses in record.ours.items() if address in addresses]:
                self._deactivate(partition_id, address)
            if module_id is not None:
                self._try_to_list(answers_restart=True)
            if reason := self.record.why_in_unknown_partition(module_id):
                raise DeviceUnavailable(f"{address} is left as it is: {reason}.")

    def _activate(self, member: Member, vfs: list[str], *, is_held: bool) -> None:
        record, wanted = self._list(), member.partition_id
        modules = {module for one in record.partitions if one.id == wanted for module in one.module_ids}
        for other in record.active:
            is_own = other.id == wanted and (is_held or wanted in record.ours)
            if not (is_own or modules.isdisjoint(other.module_ids)):
                raise DeviceUnavailable(f"The partition {wanted} overlaps the active partition {other.id}.")
        self._save(replace(record, ours={**record.ours, wanted: member.addresses}))
        if record.is_active(wanted):
            return
        status = self._actions.activate(wanted, member.addresses, vfs)
        # Its codes do not tell a repeat from an overlap, so only a listing counts.
        if self._list().is_active(wanted) and status != Status.NVLINK_ERROR:
            LOG.info("Activated the partition %d, of %s.", wanted, ", ".join(member.addresses))
            return
        if status == Status.NOT_SUPPORTED:
            self._wrong_mode_until[bool(vfs)] = time.monotonic() + _WRONG_MODE_SECONDS
        # Only then is a GPU at fault.
        failure = HostError if status == Status.NVLINK_ERROR else DeviceUnavailable
        raise failure(f"The partition {wanted} was not activated: {_in_words(status)}.")

    def _deactivate(self, partition_id: int, address: str) -> None:
        if (record := self._list()).is_active(partition_id):
            status = self._actions.deactivate(partition_id, address)
            if (record := self._list()).is_active(partition_id):
                failure = DeviceUnavailable if status in _AWAY else HostError
                raise failure(f"The partition {partition_id} was not deactivated: {_in_words(status)}.")
            LOG.info("Deactivated the partition %d.", partition_id)
        self._save(
            replace(record, ours={key: one for key, one in record.ours.items() if key != partition_id})
        )

    def _list(self) -> FabricRecord:
        self._try_to_list(answers_restart=True)
        if self.why_away:
            raise DeviceUnavailable(f"{self.why_away}.")
        return self.record

    def _try_to_list(self, *, answers_restart: bool) -> None:
        try:
            answer = self._actions.partitions()
            if answer.status in _NOT_READY and answers_restart:
                self._answer_restart()
                answer = self._actions.partitions()
        except HostError as error:
            self.why_away = str(error).removesuffix(".")
            return
        if answer.status:
            self._wrong_mode_until.clear()
        else:
            self._save(replace(self.record, partitions=answer.partitions, boot_id=self._boot_id()))
        self.why_away = _in_words(answer.status) if answer.status else None

    def _answer_restart(self) -> None:
        """It then routes only what is in the list, so partitions that are not ours are in it too."""
        record = self.record
        if not record.boot_id and self._is_any_gpu_open():
            self._unanswered.log(
                "Fabric Manager may be waiting to be told which partitions are active, and Cyborg has no "
                "record of those of the running guests. Tell it with `fmpm --set-activated-list`."
            )
            return
        active = [one.id for one in record.active if record.boot_id == self._boot_id()]
        if self._actions.set_activated(active) == Status.SUCCESS:
            LOG.info("Fabric Manager has restarted, and was told of the active partitions %s.", active)

    def _save(self, record: FabricRecord) -> None:
        if record != self.record:
            self._records.put(_KEY, record)


def _in_words(status: int) -> str:
    if status == Status.SUCCESS:
        return "Fabric Manager accepts that, and its listing does not change"
    return f"Fabric Manager {_MEANINGS.get(status, 'refuses')} (status {status})"
