"""Privileged work on a delegated logical-volume store.

SPDK has no call that zeroes a volume, and gives out clusters as it finds them. So a volume is zeroed and read
through one of the host's NBD devices. It has no tags either, so a volume's name says whether it is ready.
"""

import re
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from cyborg.drivers.storage.spdk import initiators
from cyborg.drivers.storage.spdk.bdevs import Bdev, flush, stack_of
from cyborg.drivers.storage.spdk.exports import Exports
from cyborg.drivers.storage.spdk.rpc import NoAnswer, Target
from cyborg.drivers.storage.spdk.settings import Export, StoreSettings
from cyborg.drivers.storage.volume_actions import (
    PREFIX,
    Scale,
    Store,
    Volume,
    VolumeActions,
    full_name,
    removal_timeout,
    uuid_in,
)
from cyborg.host.blocks import BlockDevice
from cyborg.host.errors import DeviceUnavailable, HostError, InUse
from cyborg.host.kernel import Kernel, names_in

_UNREADY = ".unready"
_MIB = 1024 * 1024
_TRIES = 3
_CONNECTION_TIMEOUT = 30
_NBD = re.compile("nbd[0-9]+")
# Of clusters, and of pages for metadata.
_NO_ROOM = re.compile("No space left on device|Cannot allocate memory")


@dataclass(slots=True)
class _Lvstore:
    uuid: str
    name: str
    base_bdev: str
    cluster_size: int
    total_data_clusters: int
    free_clusters: int


@dataclass(slots=True)
class _NbdDisk:
    nbd_device: str
    bdev_name: str


@dataclass(frozen=True, slots=True)
class _Found:
    uuid: str
    is_ready: bool
    bdev: Bdev

    @property
    def size(self) -> int:
        return self.bdev.block_size * self.bdev.num_blocks

    def volume(self, *, is_exported: bool = False) -> Volume:
        return Volume(self.uuid, self.size, self.is_ready, is_exported)


class SpdkActions(VolumeActions):
    def __init__(self, kernel: Kernel, stores: Mapping[str, StoreSettings], timeout: float) -> None:
        super().__init__(stores)
        self._kernel = kernel
        self._settings = stores
        self._choosing_nbd = threading.Lock()
        self._targets = {
            name: Target(kernel.sys.parent / one.socket, timeout) for name, one in stores.items()
        }

    def look(self, store: str) -> Store | None:
        self._check(store)
        self._wait_until_loaded(store)
        lvstore = self._lvstore(store)
        for _ in range(_TRIES):
            before, ours, lvstore = lvstore, self._ours(store), self._lvstore(store)
            if lvstore == before:
                break
        if lvstore is None:
            return None
        stack, exports = self._stack(store, lvstore), Exports(self._targets[store])
        return Store(
            uuid=lvstore.uuid,
            unit_size=lvstore.cluster_size,
            units=lvstore.total_data_clusters,
            free_units=lvstore.free_clusters,
            volumes=[one.volume(is_exported=exports.has(one.uuid, one.bdev.name)) for one in ours],
            fault=self._why_not_erasable(store, stack),
        )

    def why_busy(self, store: str, uuid: str) -> str | None:
        found = self._find(store, uuid)
        return self._why_busy(store, found, Exports(self._targets[store])) if found else None

    def create(self, store: str, uuid: str, amount: int) -> Volume:
        if found := self._find(store, uuid):
            return found.volume()
        self._take_verified(store, uuid)
        size = Scale(self._present(store).cluster_size).size_for(amount)
        try:
            self._targets[store].call(
                "bdev_lvol_create",
                lvs_name=store,
                lvol_name=PREFIX + uuid + _UNREADY,
                size_in_mib=size // _MIB,
                thin_provision=False,
                # For a volume that somebody deletes by hand.
                clear_method="write_zeroes",
            )
        except HostError as error:
            if _NO_ROOM.search(str(error)):
                raise DeviceUnavailable(str(error)) from None
            raise
        return self._existing(store, uuid).volume()

    def mark_ready(self, store: str, uuid: str) -> None:
        found = self._unheld(store, uuid)
        self._check_verified(store, uuid, found.size)
        self._flush(store)
        self._targets[store].call("bdev_lvol_rename", old_name=found.bdev.name, new_name=PREFIX + uuid)

    def export(self, store: str, uuid: str, export: Export, host_nqn: str | None) -> dict[str, str]:
        found, settings = self._existing(store, uuid), self._settings[store]
        settings.checked_export(export, host_nqn)
        if not found.is_ready:
            raise HostError(f"{full_name(store, uuid)} is not zeroed yet.")
        exports = Exports(self._targets[store])
        if export is Export.NVMEOF and host_nqn and settings.listener:
            info = exports.add_nvmeof(uuid, found.bdev.name, host_nqn, settings.listener)
        else:
            info = exports.add_vhost(uuid, found.bdev.name)
        return {**info, "size_bytes": str(found.size), "block_size": str(found.bdev.block_size)}

    def withdraw(self, store: str, uuid: str) -> Volume | None:
        found, target = self._find(store, uuid), self._targets[store]
        exports = Exports(target)
        if found and (reason := self._why_busy(store, found, exports)):
            raise InUse(reason)
        # Unready first, so that nothing restores the export.
        if found and found.is_ready:
            target.call("bdev_lvol_rename", old_name=found.bdev.name, new_name=PREFIX + uuid + _UNREADY)
        exports.remove(uuid)
        return found.volume() if found else None

    def disconnect_nbd(self, store: str, uuid: str) -> None:
        found = self._find(store, uuid)
        if found and not found.is_ready and (node := self._nbd_of(store, found)):
            with self._choosing_nbd:
                self._targets[store].call("nbd_stop_disk", nbd_device=node)
                self._nbd_mark(node).unlink(missing_ok=True)

    def remove(self, store: str, uuid: str) -> None:
        found = self._unheld(store, uuid)
        self._take_verified(store, uuid)
        self._flush(store)
        self._targets[store].call("bdev_lvol_delete", removal_timeout(found.size), name=found.bdev.name)

    def version(self, store: str) -> str:
        self._check(store)
        return str(self._targets[store].ask(dict[str, object], "spdk_get_version").get("version"))

    def open_as_consumer(self, store: str, uuid: str, host_nqn: str | None) -> str:
        if reason := self.why_busy(store, uuid):
            raise InUse(reason)
        info = self.export(store, uuid, self._settings[store].exports[0], host_nqn)
        if info.get("transport", "tcp") != "tcp":
            raise DeviceUnavailable(f"The self-test has no initiator for {info['transport']}.")
        where = info.get("socket") or (info["address"], int(info["port"]))
        with self._explained("Connecting to its export"):
            connection = self._as_consumer.enter_context(self._kernel.connect(where, _CONNECTION_TIMEOUT))
            if "nqn" in info:
                initiators.connect_over_tcp(connection, info["nqn"], info["host_nqn"])
                return "its NVMe/TCP subsystem admits the host"
            if (size := initiators.vhost_capacity(connection)) != int(info["size_bytes"]):
                raise HostError(f"Its vhost controller shows {size} bytes, not {info['size_bytes']}.")
        return f"its vhost controller shows {size} bytes"

    @contextmanager
    def _open(self, store: str, uuid: str) -> Iterator[BlockDevice]:
        found = self._unheld(store, uuid)
        node = self._nbd_of(store, found) or self._connect_nbd(store, found)
        if not re.fullmatch("/dev/nbd[0-9]+", node):
            raise HostError(f"SPDK has {full_name(store, uuid)} on something that is no NBD device.")
        with self._kernel.open_block(self._kernel.dev / node.removeprefix("/dev/")) as device:
            # It gets its size a moment after SPDK answers, and can go to another volume until it is open.
            if device.size != found.size or self._nbd_of(store, found) != node:
                raise InUse(f"{node} does not show {full_name(store, uuid)}.")
            yield device

    def _why_not_erasable(self, store: str, stack: Sequence[Bdev]) -> str | None:
        if not (self._kernel.dev / "nbd0").exists():
            return "its volumes cannot be zeroed until the nbd module is loaded"
        unflushed = [one.name for one in stack if not (one.bases or one.can_be_made_durable)]
        if unflushed and not self._settings[store].allow_unflushed:
            return (
                f"the write cache of {unflushed[0]} cannot be flushed, so a power cut could undo an erase, "
                "and its device_spec does not say allow_unflushed"
            )
        return None

    def _flush(self, store: str) -> None:
        """Or a power cut could keep a volume's new name, or its removal, and lose its zeroes."""
        for bdev in self._stack(store, self._present(store)):
            if not bdev.bases:
                flush(self._kernel, self._targets[store], bdev)

    def _stack(self, store: str, lvstore: _Lvstore) -> list[Bdev]:
        """A target loads any store that it finds, and one that a tenant wrote may have taken this name."""
        stack = [*stack_of(lvstore.base_bdev, self._targets[store].ask(list[Bdev], "bdev_get_bdevs"))]
        for alias in (alias for bdev in stack for alias in bdev.aliases):
            if uuid_in(alias.partition("/")[2].removesuffix(_UNREADY)):
                raise DeviceUnavailable(
                    f"The store that SPDK has as {store} lies inside the tenant's volume {alias}. Restart "
                    "the target with bdev_auto_examine off."
                )
        return stack

    def _connect_nbd(self, store: str, found: _Found) -> str:
        """The device is ours to choose, since it must be marked before udev sees what is on it."""
        refusal = "all are in use."
        with self._choosing_nbd:
            for name in filter(_NBD.fullmatch, names_in(self._kernel.dev)):
                if (self._kernel.sys / "block" / name / "pid").exists():
                    continue
                was_marked = (mark := self._nbd_mark(name)).exists()
                mark.parent.mkdir(parents=True, exist_ok=True)
                mark.touch()
                try:
                    return self._targets[store].ask(
                        str, "nbd_start_disk", bdev_name=found.bdev.name, nbd_device=f"/dev/{name}"
                    )
                except (NoAnswer, DeviceUnavailable):
                    raise
                except HostError as error:
                    refusal = str(error)
                    if not was_marked:
                        mark.unlink()
        raise InUse(f"No NBD device can be had now: {refusal}")

    def _nbd_mark(self, node: str) -> Path:
        """While this file exists, cyborg/host/udev_rules/nbd.rules hides the device's contents."""
        return self._kernel.path("/run/cyborg-nbd") / Path(node).name

    def _nbd_of(self, store: str, found: _Found) -> str | None:
        disks = self._targets[store].ask(list[_NbdDisk], "nbd_get_disks")
        return next((one.nbd_device for one in disks if one.bdev_name == found.bdev.name), None)

    def _lvstore(self, store: str) -> _Lvstore | None:
        lvstores = self._targets[store].ask(list[_Lvstore], "bdev_lvol_get_lvstores")
        return next((one for one in lvstores if one.name == store), None)

    def _present(self, store: str) -> _Lvstore:
        if (lvstore := self._lvstore(store)) is None:
            raise DeviceUnavailable(f"The store {store} is gone.")
        return lvstore

    def _ours(self, store: str) -> list[_Found]:
        ours = []
        for bdev in self._targets[store].ask(list[Bdev], "bdev_get_bdevs"):
            for owner, _, name in (alias.partition("/") for alias in bdev.aliases):
                if owner == store and (uuid := uuid_in(name.removesuffix(_UNREADY))):
                    ours.append(_Found(uuid, not name.endswith(_UNREADY), bdev))
        return sorted(ours, key=lambda one: one.uuid)

    def _find(self, store: str, uuid: str) -> _Found | None:
        self._check(store, uuid)

        def listed() -> _Found | None:
            return next((one for one in self._ours(store) if one.uuid == uuid), None)

        if found := listed():
            return found
        self._wait_until_loaded(store)
        self._present(store)
        return listed()

    def _wait_until_loaded(self, store: str) -> None:
        """A target that has just started shows its stores before all their volumes."""
        self._targets[store].call("bdev_wait_for_examine")

    def _existing(self, store: str, uuid: str) -> _Found:
        if (found := self._find(store, uuid)) is None:
            raise HostError(f"The volume {full_name(store, uuid)} is lost.")
        return found

    def _unheld(self, store: str, uuid: str) -> _Found:
        if (found := self._existing(store, uuid)).is_ready:
            raise HostError(f"{full_name(store, uuid)} is its holder's.")
        if reason := self._why_busy(store, found, Exports(self._targets[store])):
            raise InUse(reason)
        return found

    def _why_busy(self, store: str, found: _Found, exports: Exports) -> str | None:
        uses = list(exports.uses(found.uuid, found.bdev.name, is_claimed=found.bdev.claimed))
        # Its data is then the snapshot's, where zeroing does not reach.
        if found.bdev.driver_specific.get("lvol", {}).get("clone"):
            uses.append("it has a snapshot")
        # We put it on NBD only while it is unready.
        if found.is_ready and (node := self._nbd_of(store, found)):
            uses.append(f"somebody has it on {node}")
        return f"{full_name(store, found.uuid)} is in use: {uses[0]}." if uses else None
