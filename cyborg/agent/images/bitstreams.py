"""Fetching and verifying images, into a bounded cache.

Most hosts never fetch one. So the libraries for Glance and for signatures, a third of an agent's memory, are
imported on first use.
"""

import hashlib
import logging
import os
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from oslo_config import cfg

from cyborg.agent.images.files import ImageFiles
from cyborg.bitstreams.directory import Directory
from cyborg.bitstreams.source import Source, check, image_uuid, usable
from cyborg.drivers.base import TaskContext
from cyborg.drivers.support.images import Image
from cyborg.host.errors import ImageUnusable
from cyborg.objects.bitstreams import Bitstream
from cyborg.objects.errors import CyborgError, Invalid, Unavailable

if TYPE_CHECKING:
    from cyborg.openstack.glance import OwnGlance

LOG = logging.getLogger(__name__)
_DOWNLOADED_PERCENT = 15
_VERIFIED_PERCENT = 20
_RETRY_PAUSE = 1


class SourceAway(ImageUnusable):
    """The images' source cannot be reached for now."""


class BitstreamCache:
    """Its methods may be called from several threads, and raise ImageUnusable with a reason for people."""

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self._conf = conf
        self._files = ImageFiles(conf)

    def describe(self, uuid: str) -> Bitstream:
        """An image that the operator named, as the agent's own account sees it."""
        with _as_unusable():
            canonical = image_uuid(uuid)
            return usable(self._conf, self._source().entry(canonical))

    def fetch(self, bitstream: Bitstream, context: TaskContext, pin: str) -> Image:
        """Report the stages download and verify, from 0 to 20%. The file stays until `pin` is released."""
        from cyborg.bitstreams.signatures import refuse_if_bad, verify

        options = self._conf.bitstreams
        with _as_unusable():
            check(self._conf, bitstream)
            deadline = time.monotonic() + options.download_timeout
            # A read that begins just before the deadline can last as long as Glance's timeout.
            context.progress(
                "download", 0, timeout=options.download_timeout + (self._conf.glance.timeout or 0)
            )
            with self._files.reserve_space(bitstream, timeout=options.download_timeout) as file:
                is_cached = file.path.exists() and _has_hash(file.path, bitstream)
                if not is_cached:
                    file.path.unlink(missing_ok=True)
                    self._download(bitstream, file.draft, context, deadline)
                context.progress("verify", _DOWNLOADED_PERCENT)
                if not is_cached and not _has_hash(file.draft, bitstream):
                    raise _corrupt(
                        bitstream, f"its content does not have its {bitstream.hash_algorithm} hash"
                    )
                (verify if options.require_signature else refuse_if_bad)(
                    bitstream, file.path if is_cached else file.draft, Path(options.certificate_directory)
                )
                self._files.keep(file, pin)
        context.progress("verify", _VERIFIED_PERCENT)
        return Image(bitstream, file.path)

    def release(self, pin: str) -> None:
        """Images that are not public go at once when nothing pins them; the others when space is needed."""
        with _as_unusable():
            self._files.release(pin)

    @cached_property
    def _glance(self) -> "OwnGlance":
        from cyborg.openstack.glance import OwnGlance

        return OwnGlance(self._conf)

    def _source(self) -> Source:
        directory = self._conf.bitstreams.directory
        return Directory(directory) if directory else self._glance.view()

    def _download(self, bitstream: Bitstream, draft: Path, context: TaskContext, deadline: float) -> None:
        for _ in range(self._conf.glance.num_retries):
            try:
                return self._copy(bitstream, draft, context, deadline)
            except Unavailable as error:
                if time.monotonic() + _RETRY_PAUSE > deadline:
                    raise
                LOG.warning("%s Trying again.", error.detail)
                time.sleep(_RETRY_PAUSE)
        return self._copy(bitstream, draft, context, deadline)

    def _copy(self, bitstream: Bitstream, draft: Path, context: TaskContext, deadline: float) -> None:
        size = 0
        with closing(self._source().read(bitstream.uuid)) as pieces, draft.open("wb") as file:
            for piece in pieces:
                if (size := size + len(piece)) > bitstream.size:
                    raise _corrupt(bitstream, f"it has more than its {bitstream.size} bytes")
                if time.monotonic() > deadline:
                    raise ImageUnusable(
                        f"The download of the image {bitstream.uuid} took longer than "
                        f"[bitstreams] download_timeout, {self._conf.bitstreams.download_timeout} s."
                    )
                file.write(piece)
                context.progress("download", _DOWNLOADED_PERCENT * size / bitstream.size)
            if size < bitstream.size:
                raise _corrupt(bitstream, f"it has only {size} of its {bitstream.size} bytes")
            file.flush()
            os.fsync(file.fileno())


def _has_hash(path: Path, bitstream: Bitstream) -> bool:
    with path.open("rb") as file:
        return hashlib.file_digest(file, bitstream.hash_algorithm).hexdigest() == bitstream.hash


def _corrupt(bitstream: Bitstream, sign: str) -> Invalid:
    return Invalid(f"The image {bitstream.uuid} is corrupt: {sign}.")


@contextmanager
def _as_unusable() -> Iterator[None]:
    try:
        yield
    except CyborgError as error:
        # Tenants read the reason, and the cause may show internals.
        LOG.warning("%s", error.detail)
        raise (SourceAway if isinstance(error, Unavailable) else ImageUnusable)(error.message) from None
    except OSError as error:
        raise ImageUnusable(f"This host's cache of bitstreams cannot be used: {error.strerror}.") from None
