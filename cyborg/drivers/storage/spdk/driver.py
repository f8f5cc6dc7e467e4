from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from oslo_config import cfg

from cyborg.common.loop import Loop
from cyborg.drivers.base import TaskContext, TaskHandle
from cyborg.drivers.storage.spdk.actions import SpdkActions
from cyborg.drivers.storage.spdk.settings import SPEC_KEYS, Export, StoreSettings
from cyborg.drivers.storage.volumes import VolumeDriver
from cyborg.drivers.support.records import Records
from cyborg.host.errors import HostError
from cyborg.host.isolation import HostNeeds
from cyborg.host.machine import Machine
from cyborg.host.udev import UdevRule
from cyborg.objects import names
from cyborg.objects.errors import ConfigError
from cyborg.objects.reports import DeviceReport
from cyborg.objects.tasks import Attachment

_HANDLE_TYPES = {Export.VHOST: "VHOST_USER_BLK", Export.NVMEOF: "NVMEOF"}
_WATCH_INTERVAL = 0.5
# A target listens before it has its disks and transports. These count looks since its socket changed.
_RESCAN_AT = (0, 2, 4, 8, 16, 32, 64)


@dataclass(frozen=True, slots=True)
class _Chosen:
    """A holder keeps its export when the store's default changes."""

    export: Export


class SpdkDriver(VolumeDriver):
    name = "spdk_driver"
    host_needs = HostNeeds(udev_rules=[UdevRule.NBD])
    kind = "spdk"
    named_by = "lvstore"
    spec_keys = SPEC_KEYS
    spec_help = 'A logical-volume store that spdk_driver may make volumes in, as {"lvstore": "fast"}.'
    actions: SpdkActions

    @classmethod
    def options(cls) -> Mapping[str, Sequence[cfg.Opt]]:
        timeout = cfg.FloatOpt(
            "rpc_timeout", default=30, min=0.001, help="Seconds to wait for a target's answer."
        )
        return {cls.kind: [*super().options()[cls.kind], timeout]}

    def __init__(self, conf: cfg.ConfigOpts, machine: Machine) -> None:
        super().__init__(conf, machine)
        self._stores = {}
        for store, spec in self.specs.items():
            try:
                self._stores[store] = StoreSettings.of(spec)
            except ValueError as error:
                raise ConfigError.about("[spdk] device_spec", f"{store} {error}.") from None
        self._chosen = Records(conf, "spdk", _Chosen)
        actions = SpdkActions(machine.kernel, self._stores, conf.spdk.rpc_timeout)
        self.actions = machine.privileged(self.name, actions)

    def versions(self, device: DeviceReport) -> Mapping[str, str]:
        try:
            return {"SPDK": self.actions.version(self.store_of(device))}
        except HostError as error:
            return {"SPDK": f"unknown: {error}"}

    def handle_type(self, store: str) -> str:
        return _HANDLE_TYPES[self._stores[store].exports[0]]

    def traits(self, store: str) -> list[str]:
        exports = (names.custom("storage", "export", one) for one in self._stores[store].exports)
        return [*super().traits(store), *exports]

    def watch(self, on_change: Callable[[], None]) -> Callable[[], None]:
        sockets = [self.machine.kernel.sys.parent / one.socket for one in self._stores.values()]
        seen, looks = list(map(_birth, sockets)), 0

        def look() -> None:
            nonlocal seen, looks
            latest = list(map(_birth, sockets))
            seen, looks = latest, looks + 1 if latest == seen else 0
            if looks in _RESCAN_AT:
                on_change()

        loop = Loop("watch for restarts of SPDK", look, _WATCH_INTERVAL)
        loop.start()
        return loop.stop

    def prepare(self, device: DeviceReport, handle: TaskHandle, context: TaskContext) -> Attachment:
        self._chosen.put(handle.uuid, _Chosen(self._export_for(self.store_of(device), handle)))
        return super().prepare(device, handle, context)

    def attach(self, store: str, handle: TaskHandle) -> Attachment:
        export = self._export_for(store, handle)
        info = self.actions.export(store, handle.uuid, export, handle.settings.get("host_nqn"))
        return Attachment(info=info, type=_HANDLE_TYPES[export])

    def reclaim(self, device: DeviceReport, handle: TaskHandle, context: TaskContext) -> None:
        super().reclaim(device, handle, context)
        self._chosen.remove(handle.uuid)

    @contextmanager
    def on_the_host(self, store: str, uuid: str) -> Iterator[None]:
        try:
            yield
        except HostError:
            with suppress(HostError):
                self.actions.disconnect_nbd(store, uuid)
            raise
        self.actions.disconnect_nbd(store, uuid)

    def _export_for(self, store: str, handle: TaskHandle) -> Export:
        chosen = self._chosen.get(handle.uuid)
        asked = chosen.export.value if chosen else handle.settings.get("export")
        return self._stores[store].checked_export(asked, handle.settings.get("host_nqn"))


def _birth(socket_file: Path) -> tuple[int, int] | None:
    try:
        status = socket_file.stat()
    except OSError:
        return None
    return status.st_ino, status.st_ctime_ns
