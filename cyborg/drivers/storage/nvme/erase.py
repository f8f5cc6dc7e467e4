"""One clean of one disk, from its first step to its last. After a crash it starts over."""

import secrets
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Concatenate, ParamSpec, TypeVar

from cyborg.drivers.base import TaskContext
from cyborg.drivers.storage.nvme.actions import DiskTarget, NvmeActions
from cyborg.drivers.storage.nvme.answers import Sanitize, Shape, Status
from cyborg.drivers.storage.nvme.ledger import DiskLedger, DiskRecord, OwnSanitize
from cyborg.drivers.storage.nvme.leftovers import Setup
from cyborg.drivers.storage.nvme.policy import FORMAT_SETTINGS, SANITIZE_ACTIONS, ErasePolicy
from cyborg.host.errors import DeviceUnavailable, HostError, InUse
from cyborg.host.pci import Function

P = ParamSpec("P")
T = TypeVar("T")
_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 2.0
# udev and LVM open each disk for a moment when it appears or changes.
_TRIES_WHILE_IN_USE = 8
_ERASE_BEGINS, _ERASE_ENDS = 10, 95
_MARGIN = 60


def retry_while_in_use(action: Callable[[], T]) -> T:
    for attempt in range(_TRIES_WHILE_IN_USE - 1):
        try:
            return action()
        except InUse:
            time.sleep(_FIRST_PAUSE * 2**attempt)
    return action()


class Erase:
    """Of a disk that the host's driver has."""

    def __init__(
        self,
        actions: NvmeActions,
        ledger: DiskLedger,
        function: Function,
        serial: str,
        context: TaskContext,
        limit: int,
    ) -> None:
        self._actions = actions
        self._ledger = ledger
        self._function = function
        self._address = str(function.address)
        self._serial = serial
        self._work = context
        self._limit = limit
        self._deadline = time.monotonic() + limit
        self._stage = ""

    def run(self, policy: ErasePolicy) -> None:
        self._progress("inspect", 2)
        identity = self._do(self._actions.identify)
        if (method := policy.choose(identity.methods)) is None:
            raise HostError(f"{self._address} cannot be cleaned: {policy.why_none(identity.methods)}.")
        facts = DiskRecord(self._address, identity.model, identity.methods)
        self._record = self._ledger.record(self._function, self._serial) or facts
        self._method = method
        can_sanitize = not SANITIZE_ACTIONS.keys().isdisjoint(identity.methods)
        finished, log = self._after_earlier_sanitize() if can_sanitize else (None, None)
        setup = self._record.owed
        if setup is None and self._record.was_lent:
            setup = self._do(self._actions.setup_as_found)
            self._remember(owed=setup)
        elif setup is None or not (self._record.was_lent or finished):
            setup = self._do(self._actions.refuse_the_hosts_data, setup)
            self._remember(address=self._address, owed=setup, was_cleaned=False)
        if log and log.status is Status.FAILED:
            self._recover()
        self._do(self._actions.check_unlocked)
        shapes, canary = (finished.shapes, finished.canary) if finished else self._erase(setup)
        self._progress("verify", _ERASE_ENDS)
        self._remember(sanitize=None)
        self._do(self._actions.verify, shapes, canary, method)
        writes = self._do(self._actions.finish, setup)
        self._ledger.write_clean(
            self._function, self._serial, replace(facts, was_cleaned=True, writes=writes)
        )

    def _after_earlier_sanitize(self) -> tuple[OwnSanitize | None, Sanitize]:
        """A sanitize cannot be stopped. Only our own counts as the erase: a tenant's has no canaries."""
        own = self._record.sanitize
        is_ours = own is not None and own.method is self._method
        log = self._wait_for_sanitize(is_the_erase=is_ours)
        if is_ours and self._has_worked(log):
            return own, log
        self._remember(sanitize=None)
        return None, log

    def _recover(self) -> None:
        """After a failed sanitize, a disk refuses nearly everything but another."""
        self._do(self._actions.start_sanitize, self._method)
        log = self._wait_for_sanitize(is_the_erase=False)
        if log.status is Status.FAILED and self._method in SANITIZE_ACTIONS:
            raise HostError(f"{self._address} does not recover from a failed sanitize.")

    def _erase(self, setup: Setup) -> tuple[dict[int, Shape], str]:
        is_sanitize, canary = self._method in SANITIZE_ACTIONS, secrets.token_hex(16)
        self._progress("restore namespaces", 5)
        shapes = self._do(self._actions.lay_out, setup, not is_sanitize)
        self._plant(shapes, canary)
        self._progress(self._method, _ERASE_BEGINS)
        if is_sanitize:
            self._do(self._actions.start_sanitize, self._method)
            self._remember(sanitize=OwnSanitize(self._method, canary, shapes))
            if not self._has_worked(self._wait_for_sanitize(is_the_erase=True)):
                self._remember(sanitize=None)
                raise HostError(f"The sanitize of {self._address} failed, by the disk's own log.")
        elif self._method in FORMAT_SETTINGS:
            self._format(shapes)
        else:
            self._zero(shapes)
        return shapes, canary

    def _plant(self, shapes: dict[int, Shape], canary: str) -> None:
        try:
            self._do(self._actions.plant, shapes, canary)
        except HostError as error:
            if isinstance(error, InUse | DeviceUnavailable) or self._method not in FORMAT_SETTINGS:
                raise
            # A format that was cut short leaves a namespace that takes nothing but another format.
            for nsid, shape in shapes.items():
                self._do(self._actions.format, nsid, shape, self._method)
            self._do(self._actions.plant, shapes, canary)

    def _format(self, shapes: dict[int, Shape]) -> None:
        for done, (nsid, shape) in enumerate(shapes.items(), start=1):
            self._do(self._actions.format, nsid, shape, self._method)
            self._erased(done / len(shapes))

    def _zero(self, shapes: dict[int, Shape]) -> None:
        total, done = sum(shape.size for shape in shapes.values()), 0
        for nsid, shape in shapes.items():
            offset = 0
            while offset < shape.size:
                offset = self._do(self._actions.zero_some, shapes, nsid, offset)
                self._erased((done + offset) / total)
            done += shape.size

    def _wait_for_sanitize(self, *, is_the_erase: bool) -> Sanitize:
        pause = _FIRST_PAUSE
        while (log := self._do(self._actions.sanitize_log)).status is Status.RUNNING:
            if is_the_erase:
                self._erased(log.fraction)
            else:
                self._progress("waiting for an earlier sanitize", 0)
            time.sleep(min(pause, self._seconds_left()))
            pause = min(pause * 1.5, _LONGEST_PAUSE)
        return log

    def _has_worked(self, log: Sanitize) -> bool:
        return log.has_erased_all and log.action == SANITIZE_ACTIONS[self._method]

    def _do(
        self, action: Callable[Concatenate[DiskTarget, P], T], *arguments: P.args, **named: P.kwargs
    ) -> T:
        def attempt() -> T:
            return action(DiskTarget(self._address, self._serial, self._seconds_left()), *arguments, **named)

        try:
            if self._seconds_left():
                return retry_while_in_use(attempt)
        except HostError:
            if self._seconds_left():
                raise
        raise HostError(
            f"The clean of {self._address} did not finish within its cleanup_timeout, {self._limit} s. "
            f"It was at '{self._stage}'."
        )

    def _seconds_left(self) -> float:
        return max(self._deadline - time.monotonic(), 0)

    def _erased(self, fraction: float) -> None:
        self._progress(self._method, _ERASE_BEGINS + (_ERASE_ENDS - _ERASE_BEGINS) * fraction)

    def _progress(self, stage: str, percent: float) -> None:
        # Our own limit must come first, since it says more.
        timeout = self._seconds_left() + _MARGIN if stage != self._stage else 0
        self._stage = stage
        self._work.progress(str(stage), percent, timeout=timeout)

    def _remember(self, **changes: Any) -> None:
        if (record := replace(self._record, **changes)) != self._record:
            self._ledger.write(self._function, self._serial, record)
            self._record = record
