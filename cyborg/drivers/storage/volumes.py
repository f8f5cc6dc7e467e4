"""Stores of volumes: a bind makes a volume and zeroes it, and a release zeroes it and removes it."""

import json
import math
import re
import time
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import ClassVar, TypeVar

from oslo_config import cfg

from cyborg.drivers.base import Driver, PreparedHandle, TaskContext, TaskHandle
from cyborg.drivers.storage.volume_actions import (
    GIB,
    Scale,
    Volume,
    VolumeActions,
    full_name,
    removal_timeout,
)
from cyborg.drivers.support import device_spec
from cyborg.drivers.support.device_spec import DeviceSpec
from cyborg.drivers.vendor import model_traits
from cyborg.host.errors import HostError, InUse
from cyborg.host.machine import Machine
from cyborg.objects.errors import ConfigError
from cyborg.objects.profiles import STORAGE_CLASS
from cyborg.objects.reports import (
    Capability,
    DeployableReport,
    DeviceIdentity,
    DeviceReport,
    HandleReport,
    PoolReport,
)
from cyborg.objects.tasks import Attachment

T = TypeVar("T")
# Between these, the helper checks the volume again and the agent reports progress.
_STEP_SECONDS = 5
# udev opens a device for a moment whenever a writer has closed it.
_UDEV_SECONDS = 5
# A bind may have to wait for one of the host's few NBD devices.
_BIND_WAIT_SECONDS = 900
# A step that takes this long has stalled, unless [conductor] operation_timeout allows more.
_STEP_TIMEOUT = 120
_PAUSE = 0.1
_UNKNOWN = "contents unknown: this host has no record of the volume's holder"


def store_name(longest: int) -> device_spec.Parser:
    def parse(value: object) -> str:
        if not re.fullmatch(
            rf"[A-Za-z0-9_+][A-Za-z0-9_+.-]{{0,{longest - 1}}}", name := device_spec.text(value)
        ):
            raise ValueError(
                f"must have at most {longest} letters, digits and '_+.-', and not start with '.' or '-'"
            )
        return name

    return parse


class VolumeDriver(Driver):
    capabilities = frozenset({Capability.CLEAN})
    # Its section, and the first part of its devices' addresses.
    kind: ClassVar[str]
    # The key of a device_spec that names the store, and the parsers of that key and any others.
    named_by: ClassVar[str]
    spec_keys: ClassVar[Mapping[str, device_spec.Parser]]
    spec_help: ClassVar[str]
    actions: VolumeActions

    @classmethod
    def options(cls) -> Mapping[str, Sequence[cfg.Opt]]:
        return {
            cls.kind: [
                cfg.MultiStrOpt("device_spec", default=[], help=f"{cls.spec_help} Repeatable."),
                cfg.FloatOpt(
                    "erase_timeout_per_gib",
                    min=0.001,
                    help="Seconds that zeroing a volume and reading it back may take, for each GiB of it. "
                    "By default an erase that makes progress has no limit.",
                ),
            ]
        }

    def __init__(self, conf: cfg.ConfigOpts, machine: Machine) -> None:
        super().__init__(conf, machine)
        option, lines = f"[{self.kind}] device_spec", conf[self.kind].device_spec
        self.specs: dict[str, DeviceSpec] = {}
        for spec in device_spec.parse(lines, option, ["traits"], self.spec_keys, named_by=self.named_by):
            if self.specs.setdefault(store := spec.extras[self.named_by], spec) is not spec:
                raise ConfigError.about(option, f"{store} is named twice.")

    @abstractmethod
    def handle_type(self, store: str) -> str:
        """Of a request that does not say."""

    @abstractmethod
    def attach(self, store: str, handle: TaskHandle) -> Attachment:
        """Make a ready volume attachable, and fail for any other."""

    def all_stores(self) -> Mapping[str, str] | None:
        """A few words on each that the host has, delegated or not; None if that cannot be known."""
        return None

    def traits(self, store: str) -> list[str]:
        return model_traits("storage", self.kind, store)

    def addresses(self) -> Sequence[str]:
        return [f"{self.kind}:{store}" for store in self.specs]

    def store_of(self, device: DeviceReport) -> str:
        return device.identity.address.partition(":")[2]

    def discover(self, address: str, prepared: Mapping[str, PreparedHandle]) -> DeviceReport | None:
        name = address.partition(":")[2]
        if (store := self.actions.look(name)) is None:
            return None
        scale = Scale(store.unit_size)
        handles = [self._handle(name, one, scale, prepared.get(one.uuid)) for one in store.volumes]
        capacity = scale.gigabytes_in(store.units)
        # Placement has no inventory of nothing.
        total = max(capacity, scale.step)
        others = total - scale.gigabytes_in(store.free_units) - sum(one.amount for one in handles)
        template = HandleReport(key="", type=self.handle_type(name), info={}, stateful=True)
        deployable = DeployableReport(
            key="",
            name=f"{self.conf.host}_{self.kind}_{name}",
            driver_name=self.kind.upper(),
            resource_class=STORAGE_CLASS,
            traits=[*self.traits(name), *self.specs[name].traits],
            handles=handles,
            pool=PoolReport(total=total, taken_by_others=max(others, 0), step=scale.step, template=template),
        )
        return DeviceReport(
            identity=DeviceIdentity(address=address, ids=self.kind, serial=store.uuid),
            driver=self.name,
            type="STORAGE",
            vendor=self.kind,
            model=name,
            std_board_info=json.dumps({"address": address, "uuid": store.uuid}),
            vendor_board_info="miss_vb_info",
            capabilities=list(self.capabilities),
            deployables=[deployable],
            problem=store.problem,
            fault=store.fault or (None if capacity else f"it is smaller than {scale.step} GiB"),
        )

    def why_busy(self, device: DeviceReport, handle: TaskHandle) -> str | None:
        return self.actions.why_busy(self.store_of(device), handle.uuid)

    def prepare(self, device: DeviceReport, handle: TaskHandle, context: TaskContext) -> Attachment:
        store = self.store_of(device)
        context.progress("create", 0)
        volume = self.actions.create(store, handle.uuid, handle.amount)
        if not volume.is_ready:
            self.wipe(store, volume, context, wait_for_others=_BIND_WAIT_SECONDS)
            self.actions.mark_ready(store, handle.uuid)
        return self.attach(store, handle)

    def restore(self, device: DeviceReport, handle: TaskHandle, context: TaskContext) -> Attachment:
        return self.attach(self.store_of(device), handle)

    def reclaim(self, device: DeviceReport, handle: TaskHandle, context: TaskContext) -> None:
        store = self.store_of(device)
        if volume := self.actions.withdraw(store, handle.uuid):
            with context.erasing():
                self.wipe(store, volume, context, wait_for_others=_UDEV_SECONDS)
                report = partial(context.progress, "remove", 98, timeout=removal_timeout(volume.size))
                _once_closed(partial(self.actions.remove, store, handle.uuid), _UDEV_SECONDS, report)

    def on_the_host(self, store: str, uuid: str) -> AbstractContextManager[None]:
        """Around work on a volume's blocks, for a store that shows them to the host only meanwhile."""
        return nullcontext()

    def wipe(self, store: str, volume: Volume, context: TaskContext, *, wait_for_others: float) -> None:
        with self.on_the_host(store, volume.uuid):
            self._zero_and_verify(store, volume, context, wait_for_others)

    @contextmanager
    def opened(self, device: DeviceReport, handle: TaskHandle, attachment: Attachment) -> Iterator[str]:
        store, host_nqn = self.store_of(device), attachment.info.get("host_nqn")
        try:
            yield _soon(partial(self.actions.open_as_consumer, store, handle.uuid, host_nqn))
        finally:
            self.actions.close_as_consumer()

    def whose_data(self, device: DeviceReport) -> None:
        """A self-test makes a volume of its own."""

    def write_mark(self, device: DeviceReport, handle: TaskHandle, mark: str) -> None:
        self._withdrawn(device, handle, partial(self.actions.write_mark, mark=mark))

    def count_marks(self, device: DeviceReport, handle: TaskHandle, mark: str) -> int:
        return self._withdrawn(device, handle, partial(self.actions.count_marks, mark=mark))

    def _withdrawn(self, device: DeviceReport, handle: TaskHandle, action: Callable[[str, str], T]) -> T:
        """The helper reads and writes no volume that is a holder's."""
        store = self.store_of(device)
        _soon(partial(self.actions.withdraw, store, handle.uuid))
        with self.on_the_host(store, handle.uuid):
            return _soon(partial(action, store, handle.uuid))

    def _zero_and_verify(
        self, store: str, volume: Volume, context: TaskContext, wait_for_others: float
    ) -> None:
        """Always from the start: anybody may have written to it since an earlier attempt."""
        limit = (self.conf[self.kind].erase_timeout_per_gib or math.inf) * max(volume.size / GIB, 1)
        deadline = time.monotonic() + limit
        for stage, action, percent in (("erase", self.actions.zero, 0), ("verify", self.actions.verify, 49)):
            offset = 0
            while offset < volume.size:
                if (left := deadline - time.monotonic()) < 0:
                    raise HostError(
                        f"Erasing {full_name(store, volume.uuid)} did not finish in {limit:g} s, which is "
                        f"what [{self.kind}] erase_timeout_per_gib allows."
                    )
                report = partial(
                    context.progress, stage, percent + 49 * offset / volume.size, timeout=_STEP_TIMEOUT
                )
                step = partial(action, store, volume.uuid, offset, min(_STEP_SECONDS, left))
                offset = _once_closed(step, min(wait_for_others, left), report)

    def _handle(
        self, store: str, volume: Volume, scale: Scale, prepared: PreparedHandle | None
    ) -> HandleReport:
        is_held = bool(prepared and prepared.is_held and prepared.is_settled)
        amount = scale.amount_of(volume.size)
        return HandleReport(
            key=volume.uuid,
            type=self.handle_type(store),
            info={},
            stateful=True,
            # What an operator has added to it counts as others'.
            amount=min(amount, prepared.amount) if prepared else amount,
            # A database that was restored may take a live tenant's volume for that of a failed bind.
            unclean=None if prepared else _UNKNOWN,
            lapsed=is_held and volume.is_ready and not volume.is_attachable,
        )


def _soon(step: Callable[[], T]) -> T:
    return _once_closed(step, _UDEV_SECONDS, lambda: None)


def _once_closed(step: Callable[[], T], timeout: float, report: Callable[[], None]) -> T:
    deadline = time.monotonic() + timeout
    while True:
        report()
        try:
            return step()
        except InUse:
            if time.monotonic() > deadline:
                raise
            time.sleep(_PAUSE)
