"""Following a flash write, which takes up to hours and outlives an agent."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from oslo_config import cfg

from cyborg.drivers.base import TaskContext
from cyborg.drivers.fpga.base import ACTIVATE_PERCENT, WRITE_PERCENT
from cyborg.drivers.fpga.dfl import Upload
from cyborg.drivers.support.records import Records
from cyborg.host.errors import HostError
from cyborg.objects.bitstreams import Bitstream
from cyborg.objects.reports import DeviceIdentity

# What Intel's own tool allows.
_WRITE_TIMEOUT = 5 * 3600
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.1, 1
_TRANSFERRED_PERCENT = 50
# The card does not say how far it is in copying from its staging area. This is Intel's estimate.
_BYTES_PER_SECOND = 43_000


@dataclass(frozen=True, slots=True)
class _Write:
    image_hash: str
    boot_id: str
    is_started: bool = False


class FlashWrites:
    """Each write stays on record until `forget`, so that a repeated task does not wear the flash again."""

    def __init__(self, conf: cfg.ConfigOpts, boot_id: Callable[[], str]) -> None:
        self._records = Records(conf, "intel_fpga_flash", _Write)
        self._boot_id = boot_id

    def is_ours(self, identity: DeviceIdentity) -> bool:
        write = self._records.get(identity.key)
        return write is not None and write.boot_id == self._boot_id()

    def write(
        self,
        identity: DeviceIdentity,
        upload: Upload,
        image: Bitstream,
        start: Callable[[], None],
        context: TaskContext,
    ) -> None:
        # The write goes on through any outage of the conductor, and has its own time limit.
        context.progress("write", WRITE_PERCENT, timeout=2 * _WRITE_TIMEOUT)
        key, wanted = identity.key, _Write(image.hash, self._boot_id())
        started, earlier = replace(wanted, is_started=True), self._records.get(key)
        if earlier != started and not (earlier == wanted and upload.is_writing()):
            # Another image's write may still run.
            _wait(upload, lambda: context.progress("write", WRITE_PERCENT))
            self._records.put(key, wanted)
            start()
        self._records.put(key, started)
        _follow(upload, image.size, context)
        if (error := upload.error()) != "":
            raise HostError(f"the flash write ended with {error or 'the loss of the card'}.")

    def forget(self, identity: DeviceIdentity) -> None:
        self._records.remove(identity.key)


def _follow(upload: Upload, size: int, context: TaskContext) -> None:
    transferred_at = None

    def show() -> None:
        nonlocal transferred_at
        status, remaining = upload.status(), upload.remaining()
        percent: float = WRITE_PERCENT
        if status == "transferring" and remaining is not None:
            percent += (_TRANSFERRED_PERCENT - WRITE_PERCENT) * max(1 - remaining / size, 0)
        elif status == "programming":
            transferred_at = transferred_at or time.monotonic()
            share = min((time.monotonic() - transferred_at) * _BYTES_PER_SECOND / size, 1)
            percent = _TRANSFERRED_PERCENT + (ACTIVATE_PERCENT - 1 - _TRANSFERRED_PERCENT) * share
        context.progress("write", percent)

    _wait(upload, show)


def _wait(upload: Upload, show: Callable[[], None]) -> None:
    began = time.monotonic()
    while upload.is_writing():
        if (waited := time.monotonic() - began) > _WRITE_TIMEOUT:
            raise HostError(f"the flash write has not ended in {_WRITE_TIMEOUT // 3600} hours.")
        show()
        # Each look at a long write is a message to the board's controller.
        time.sleep(min(max(waited / 100, _SHORTEST_PAUSE), _LONGEST_PAUSE))
