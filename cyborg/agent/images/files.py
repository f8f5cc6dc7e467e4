"""The files of the bitstream cache: their space, their pins, and which of them are evicted."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from oslo_config import cfg

from cyborg.bitstreams.source import MIB, image_uuid
from cyborg.drivers.support.images import cache_directory
from cyborg.drivers.support.records import Records
from cyborg.host.errors import HostError, ImageUnusable
from cyborg.objects.bitstreams import Bitstream

_PUBLIC, _PRIVATE, _DRAFT = "public-", "private-", "draft-"
_PINS = "pins"


@dataclass(frozen=True, slots=True)
class CacheFile:
    """One image's place. Only verified content gets to `path`, from `draft`."""

    path: Path

    @property
    def draft(self) -> Path:
        return self.path.with_name(_DRAFT + self.path.name)


class ImageFiles:
    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self._directory = cache_directory(conf)
        self._limit_mb: int = conf.bitstreams.cache_size_mb
        self._records = Records(conf, "bitstreams", dict[str, list[str]])
        self._changed = threading.Condition()
        # The bytes promised to each file that a thread is working on.
        self._busy: dict[str, int] = {}

    @contextmanager
    def reserve_space(self, bitstream: Bitstream, *, timeout: float) -> Iterator[CacheFile]:
        """One thread at a time has an image's file. The file is pinned only if that thread calls `keep`."""
        # With the id in it, stating another image's hash gets nobody that image.
        name = (
            f"{_PUBLIC if bitstream.public else _PRIVATE}{image_uuid(bitstream.uuid)}-{bitstream.hash[:32]}"
        )
        with self._changed:
            if not self._changed.wait_for(lambda: name not in self._busy, timeout):
                raise ImageUnusable(
                    f"Another card's download of the image {bitstream.uuid} took longer than "
                    "[bitstreams] download_timeout."
                )
            self._directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._evict_for(name, bitstream)
            self._busy[name] = bitstream.size
        try:
            yield CacheFile(self._directory / name)
        finally:
            with self._changed:
                del self._busy[name]
                self._changed.notify_all()
                self._tidy()

    def keep(self, file: CacheFile, pin: str) -> None:
        """A pin holds all that it was given: a card may be offered a second image while it runs the first."""
        with self._changed:
            if file.draft.exists():
                file.draft.replace(file.path)
            file.path.touch()
            pins = self._pins()
            if file.path.name not in pins.setdefault(pin, []):
                pins[pin].append(file.path.name)
                self._save(pins)

    def release(self, pin: str) -> None:
        with self._changed:
            pins = self._pins()
            if pins.pop(pin, None):
                self._save(pins)
            self._tidy()

    def _evict_for(self, name: str, bitstream: Bitstream) -> None:
        self._tidy()
        files = {path.name: path.stat() for path in self._idle_files() if path.name != name}
        pinned = self._pinned()
        spare = sorted(files.keys() - pinned, key=lambda one: files[one].st_mtime_ns)
        needed = bitstream.size + sum(self._busy.values()) + sum(file.st_size for file in files.values())
        excess = needed - self._limit_mb * MIB
        if excess > sum(files[one].st_size for one in spare):
            raise ImageUnusable(
                f"This host has no room for the image {bitstream.uuid}, of {bitstream.size} bytes, beside "
                f"those in use: [bitstreams] cache_size_mb is {self._limit_mb}."
            )
        while excess > 0:
            excess -= files[oldest := spare.pop(0)].st_size
            (self._directory / oldest).unlink()

    def _tidy(self) -> None:
        """This also removes what a crash left behind."""
        pinned = self._pinned()
        for path in self._idle_files():
            if path.name not in pinned and not path.name.startswith(_PUBLIC):
                path.unlink()

    def _idle_files(self) -> list[Path]:
        return [
            path
            for prefix in (_PUBLIC, _PRIVATE, _DRAFT)
            for path in self._directory.glob(f"{prefix}*")
            if path.name.removeprefix(_DRAFT) not in self._busy
        ]

    def _pinned(self) -> set[str]:
        return {name for names in self._pins().values() for name in names}

    def _pins(self) -> dict[str, list[str]]:
        try:
            return self._records.get(_PINS) or {}
        except HostError as error:
            raise ImageUnusable(str(error)) from None

    def _save(self, pins: dict[str, list[str]]) -> None:
        try:
            self._records.put(_PINS, pins)
        except HostError as error:
            raise ImageUnusable(str(error)) from None
