"""What the privileged actions of programmable cards share."""

import errno
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import IO

from oslo_config import cfg

from cyborg.bitstreams.source import MIB
from cyborg.drivers.support import device_spec
from cyborg.drivers.support.images import open_cached
from cyborg.host import vfio
from cyborg.host.errors import ImageUnusable, InUse
from cyborg.host.machine import Machine
from cyborg.host.pci import Function


class CardActions:
    def __init__(self, driver_name: str, conf: cfg.ConfigOpts, machine: Machine) -> None:
        self._driver_name = driver_name
        self._conf = conf
        self._kernel = machine.kernel
        self._guard = machine.guard
        self._excluded = device_spec.excluded_addresses(conf)

    def has_no_tool_running(self, address: str) -> bool:
        """False while a tool still works on the card, as one may that has outlived its agent."""
        function = self._function(address)
        try:
            with self._lock(function):
                return True
        except InUse:
            return False

    def _function(self, address: str) -> Function:
        return self._guard.function_of(self._driver_name, address)

    def _lock(self, function: Function) -> AbstractContextManager[IO[str]]:
        return self._kernel.lock(str(function.address))

    def _is_open(self, function: Function) -> bool:
        """Whether a process has the function open through VFIO."""
        if not function.is_on_vfio():
            return False
        try:
            with self._kernel.hold(vfio.group_node(self._kernel, function.iommu_group())):
                return False
        except OSError as error:
            if error.errno == errno.EBUSY:
                return True
            raise

    @contextmanager
    def _own_copy(self, function: Function, image_name: str, suffix: str) -> Iterator[Path]:
        """The agent could swap its file between our check and a tool's read. Hold the card's lock."""
        directory = self._kernel.sys.parent / "run/cyborg-images"
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        path = directory / f"{function.address}{suffix}"
        try:
            with open_cached(self._conf, image_name) as cached, path.open("wb") as copy:
                # The copy is in memory, and the agent could still lengthen its file.
                left, limit = os.fstat(cached.fileno()).st_size, self._conf.bitstreams.max_size_mb
                if left > limit * MIB:
                    raise ImageUnusable(
                        f"The image has {left} bytes, and [bitstreams] max_size_mb is {limit}."
                    )
                while piece := cached.read(min(left, MIB)):
                    left -= copy.write(piece)
            yield path
        finally:
            path.unlink(missing_ok=True)
