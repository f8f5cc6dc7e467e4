"""Privileged work on a delegated volume group. A volume is ours only with both our name and our tag."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from cyborg.drivers.storage.lvm.tool import Listing, LogicalVolume, Lvm, VolumeGroup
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
from cyborg.host.kernel import Kernel, read

_HOST_TAG = "cyborg_host="
_READY_TAG = "cyborg_ready"
_NO_ROOM = re.compile(
    "nsufficient (free|suitable)|Maximum number of logical volumes|maximum metadata size|for circular buffer"
)


class LvmActions(VolumeActions):
    def __init__(self, kernel: Kernel, groups: Iterable[str], host: str) -> None:
        super().__init__(groups)
        self._kernel = kernel
        self._lvm = Lvm(kernel)
        self._tag = _HOST_TAG + re.sub("[^A-Za-z0-9_.-]", "_", host)

    def look(self, store: str) -> Store | None:
        self._check(store)
        if (listing := self._lvm.listing(store)) is None:
            return None
        group = listing.group
        ours = (one for one in listing.volumes if uuid_in(one.lv_name) and self._tag in one.tags)
        return Store(
            uuid=group.vg_uuid,
            unit_size=group.vg_extent_size,
            units=group.vg_extent_count,
            free_units=self._lvm.usable_extents(store, group),
            volumes=sorted(map(_volume, ours), key=lambda one: one.uuid),
            fault=_why_frozen(group) or self._other_host(listing),
            problem="it is shared between hosts" if group.is_shared else None,
        )

    def why_busy(self, store: str, uuid: str) -> str | None:
        listing, volume = self._find(store, uuid)
        return _why_busy(store, listing, volume) if volume else None

    def create(self, store: str, uuid: str, amount: int) -> Volume:
        listing, volume = self._find(store, uuid)
        if volume is None:
            self._take_verified(store, uuid)
            extent_size = listing.group.vg_extent_size
            extents = str(Scale(extent_size).size_for(amount) // extent_size)
            # LVM's own wiping is of no use here, and needs udevd.
            options = ["--type", "linear", "--zero", "n", "--wipesignatures", "n", "--addtag", self._tag]
            # Under a group's stricter policy, scattered free extents would be on offer in vain.
            options += ["--alloc", "normal"]
            ran = self._lvm.run("lvcreate", "--yes", "-n", PREFIX + uuid, "-l", extents, *options, store)
            try:
                ran.check(f"Making {full_name(store, uuid)}")
            except HostError as error:
                if _NO_ROOM.search(ran.stderr):
                    raise DeviceUnavailable(str(error)) from None
                raise
            _, volume = self._existing(store, uuid)
        return _volume(self._activated(store, volume))

    def mark_ready(self, store: str, uuid: str) -> None:
        _, volume = self._existing(store, uuid)
        self._check_verified(store, uuid, volume.lv_size)
        self._change(store, volume, "--addtag", _READY_TAG)

    def activate(self, store: str, uuid: str) -> Volume:
        _, volume = self._existing(store, uuid)
        if _READY_TAG not in volume.tags:
            raise HostError(f"{full_name(store, uuid)} is not zeroed yet.")
        return _volume(self._activated(store, volume))

    def withdraw(self, store: str, uuid: str) -> Volume | None:
        listing, volume = self._find(store, uuid)
        if volume is None:
            return None
        if reason := _why_frozen(listing.group):
            raise DeviceUnavailable(f"{store} cannot be changed: {reason}.")
        _check_idle(store, listing, volume)
        if _READY_TAG in volume.tags:
            self._change(store, volume, "--deltag", _READY_TAG)
        return _volume(self._activated(store, volume))

    def remove(self, store: str, uuid: str) -> None:
        path = full_name(store, uuid)
        volume = self._unheld(store, uuid)
        self._take_verified(store, uuid)
        ran = self._lvm.run("lvremove", "--yes", path, timeout=removal_timeout(volume.lv_size))
        if ran.status and (reason := self.why_busy(store, uuid)):
            raise InUse(reason)
        ran.check(f"Removing {path}")

    def open_as_consumer(self, store: str, uuid: str, host_nqn: str | None) -> str:
        listing, volume = self._existing(store, uuid)
        _check_idle(store, listing, volume)
        path = f"/dev/{full_name(store, uuid)}"
        with self._explained(f"Opening {path}"):
            device = self._as_consumer.enter_context(self._kernel.open_block(self._kernel.path(path)))
        if device.size != volume.lv_size:
            raise HostError(f"{path} has {device.size} bytes, not {volume.lv_size}.")
        return f"its block device has {device.size} bytes"

    @contextmanager
    def _open(self, store: str, uuid: str) -> Iterator[BlockDevice]:
        volume = self._activated(store, self._unheld(store, uuid))
        node = f"dm-{volume.lv_kernel_minor}"
        with self._kernel.open_block(self._kernel.dev / node) as device:
            # Numbers are used again, but not while the device is open.
            if read(self._kernel.sys / "block" / node / "dm/uuid") != volume.mapper_uuid:
                raise HostError(f"/dev/{node} is no longer {full_name(store, uuid)}.")
            yield device

    def _find(self, store: str, uuid: str) -> tuple[Listing, LogicalVolume | None]:
        self._check(store, uuid)
        if (listing := self._lvm.listing(store)) is None:
            raise DeviceUnavailable(f"The volume group {store} is gone.")
        volume = next((one for one in listing.volumes if one.lv_name == PREFIX + uuid), None)
        if volume and self._tag not in volume.tags:
            raise HostError(
                f"{full_name(store, uuid)} lacks the tag {self._tag}, so it is not ours to touch."
            )
        return listing, volume

    def _existing(self, store: str, uuid: str) -> tuple[Listing, LogicalVolume]:
        listing, volume = self._find(store, uuid)
        if volume is None:
            raise HostError(f"The volume {full_name(store, uuid)} is lost.")
        return listing, volume

    def _unheld(self, store: str, uuid: str) -> LogicalVolume:
        listing, volume = self._existing(store, uuid)
        if _READY_TAG in volume.tags:
            raise HostError(f"{full_name(store, uuid)} is its holder's.")
        _check_idle(store, listing, volume)
        return volume

    def _activated(self, store: str, volume: LogicalVolume) -> LogicalVolume:
        if volume.is_active:
            return volume
        self._change(store, volume, "--activate", "y", "--activationmode", "complete", "-K")
        _, volume = self._existing(store, volume.lv_name.removeprefix(PREFIX))
        if not volume.is_active:
            raise HostError(f"{store}/{volume.lv_name} stays inactive; see volume_list in lvm.conf.")
        return volume

    def _change(self, store: str, volume: LogicalVolume, *options: str) -> None:
        path = f"{store}/{volume.lv_name}"
        self._lvm.run("lvchange", "--yes", *options, path).check(f"Changing {path}")

    def _other_host(self, listing: Listing) -> str | None:
        for volume in listing.volumes:
            tags = [tag for tag in volume.tags if tag.startswith(_HOST_TAG)]
            if tags and self._tag not in tags:
                return f"another host uses it too: {volume.lv_name} has the tag {tags[0]}, not {self._tag}"
        return None


def _volume(found: LogicalVolume) -> Volume:
    uuid = found.lv_name.removeprefix(PREFIX)
    node = f"/dev/dm-{found.lv_kernel_minor}" if found.is_active else None
    return Volume(uuid, found.lv_size, _READY_TAG in found.tags, found.is_active, node)


def _why_frozen(group: VolumeGroup) -> str | None:
    if group.vg_missing_pv_count:
        return "a physical volume of it is missing"
    return None if group.is_writable else "it is read-only"


def _why_busy(store: str, listing: Listing, volume: LogicalVolume) -> str | None:
    if volume.is_open:
        return f"{store}/{volume.lv_name} is still open."
    # Zeroing would copy the data into a snapshot, and lvremove would take the snapshot along.
    if snapshots := [one.lv_name for one in listing.volumes if one.origin == volume.lv_name]:
        return f"{store}/{volume.lv_name} has the snapshot {snapshots[0]}."
    # Zeroes would stop in its cache, or in the thin volume over it.
    if volume.origin:
        return f"{store}/{volume.lv_name} has been converted, and its data is in {volume.origin}."
    return None


def _check_idle(store: str, listing: Listing, volume: LogicalVolume) -> None:
    if reason := _why_busy(store, listing, volume):
        raise InUse(reason)
