"""Doing one task, after checking on the host itself that it is safe."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from cyborg.agent.overlap import function_of, overlap, parent_of
from cyborg.agent.scanner import Scanner
from cyborg.agent.state import Note, State
from cyborg.drivers.base import Driver, FunctionDriver, Handle, Partitions, Powers, Resets
from cyborg.host.errors import HostError, InUse, OutOfReach
from cyborg.host.kernel import Kernel
from cyborg.objects.reports import DeviceReport
from cyborg.objects.states import Action, OperationEvent
from cyborg.objects.tasks import Outcome, Task

LOG = logging.getLogger(__name__)
_ON_ALL_HANDLES = (Action.RESET, Action.POWER, Action.PARTITION)


@dataclass(frozen=True, slots=True)
class Result:
    outcome: Outcome
    # Set while the device is open; it says whether that is still so.
    is_still_busy: Callable[[], bool] | None = None


class Runner:
    def __init__(self, scanner: Scanner, state: State) -> None:
        self._scanner = scanner
        self._state = state

    def run(self, task: Task) -> Result:
        activity, address = self._scanner.activity, task.device.address
        keys = [None] if task.action in _ON_ALL_HANDLES else list(task.handles)
        job = None
        try:
            with activity.working_on(address, keys):
                job = _Job(task, *self._locate(task), self._state, self._scanner.kernel)
                job.perform()
        except OutOfReach as error:
            return Result(_outcome(task, OperationEvent.DEFER, str(error)))
        except InUse as error:
            is_still_busy = job.is_busy if job else partial(activity.is_busy, address, keys)
            return Result(_outcome(task, OperationEvent.DEFER, str(error)), is_still_busy)
        except HostError as error:
            return Result(_outcome(task, OperationEvent.FAIL, str(error)))
        except Exception:
            LOG.exception("The %s of %s failed unexpectedly.", task.action, task.device.address)
            return Result(_outcome(task, OperationEvent.FAIL, "The agent failed; its log has the details."))
        return Result(_outcome(task, OperationEvent.SUCCEED, None))

    def _locate(self, task: Task) -> tuple[Driver, DeviceReport]:
        """Look afresh: the delegation, the card or the host's use of it may have changed since the report."""
        wanted = task.device
        try:
            device = self._scanner.look_at(task.driver, wanted.address)
        except (HostError, OSError) as error:
            raise OutOfReach(f"{wanted.address} cannot be read: {error}") from None
        if device is None or not device.identity.could_be(wanted.ids, wanted.serial):
            raise OutOfReach(f"The device is no longer at {wanted.address}, or no longer delegated.")
        if problem := device.problem or (device.fault if task.action is Action.PREPARE else None):
            raise OutOfReach(f"{wanted.address} is withheld: {problem}.")
        return self._scanner.drivers[task.driver], device


@dataclass(frozen=True, slots=True)
class _Job:
    task: Task
    driver: Driver
    device: DeviceReport
    state: State
    kernel: Kernel

    @property
    def handles(self) -> list[Handle]:
        return [Handle(key, uuid) for key, uuid in self.task.handles.items()]

    def perform(self) -> None:
        match self.task.action, self.driver:
            case Action.PREPARE | Action.RESTORE, _:
                self._prepare(*self.handles)
            case Action.RECLAIM, _:
                self._reclaim()
            case Action.CLEAN, _:
                self._reclaim()
                self.state.forgive_errors(self.device.identity.address)
            case Action.RESET, Resets() as resets:
                self._reset(resets)
            case Action.POWER, Powers() as powers:
                self._check_idle()
                powers.set_power(self.device, awake=self.task.arguments["state"] == "on")
            case Action.PARTITION, Partitions() as partitions:
                self._partition(partitions)
            case _:
                raise OutOfReach(f"{self.driver.name} cannot {self.task.action}.")

    def is_busy(self) -> bool:
        try:
            return any(self.driver.why_busy(self.device, handle) for handle in self.handles)
        except (HostError, LookupError):
            return False

    def _prepare(self, handle: Handle) -> None:
        noted = self._note(handle)
        if noted and noted.holder != self.task.holder:
            raise self._foreign(noted)
        # After a reboot, the holder may be running already.
        if self.task.action is Action.PREPARE:
            self._check_on_offer()
            self._check_closed()
        where, function = self.task.device, self._function(handle)
        is_pci = isinstance(self.driver, FunctionDriver)
        note = Note(
            address=where.address,
            ids=where.ids,
            serial=where.serial,
            handle_key=handle.key,
            handle_uuid=handle.uuid,
            function=function,
            parent=parent_of(self.kernel, function or where.address) if is_pci else None,
            holder=self.task.holder,
        )
        # A VF that is gone for now is still the same one.
        if noted and self.device.handle(handle.key) is None:
            note = noted
        self.state.replace_note(noted, note)
        self.driver.prepare(self.device, handle)

    def _reclaim(self) -> None:
        notes = {handle: self._note(handle) for handle in self.handles}
        for noted in notes.values():
            if noted and noted.holder not in (None, self.task.holder) and "force" not in self.task.arguments:
                raise self._foreign(noted)
        for reported in filter(None, map(self.device.handle, self.task.handles)):
            if shared := overlap(self.kernel, self.state, self.device, reported):
                raise OutOfReach(f"{shared}.")
        self._check_closed()
        for handle, noted in notes.items():
            released = noted and replace(noted, holder=None)
            self.state.replace_note(noted, released)
            self.driver.reclaim(self.device, Handle(handle.key, noted.handle_uuid) if noted else handle)
            self.state.replace_note(released, None)

    def _reset(self, driver: Resets) -> None:
        self._check_idle()
        driver.reset(self.device)
        self.state.forgive_errors(self.device.identity.address)
        for handle in self.handles if self.device.reset_cleans else ():
            self.state.replace_note(self._note(handle), None)

    def _partition(self, driver: Partitions) -> None:
        own = self.state.notes_on(self.task.device)
        for note in self.state.notes:
            # A VF that was delegated by itself.
            if note.parent == self.task.device.address and note.holder and note not in own:
                raise InUse(str(self._foreign(note)))
        driver.partition(self.device, [note.handle_key for note in own])

    def _check_idle(self) -> None:
        notes = (*self.state.notes_on(self.task.device), *filter(None, map(self._note, self.handles)))
        held = next((note for note in notes if note.holder), None)
        if held and "force" not in self.task.arguments:
            raise OutOfReach(str(self._foreign(held)))
        self._check_on_offer()
        self._check_closed()

    def _check_on_offer(self) -> None:
        for handle in self.handles:
            if (reported := self.device.handle(handle.key)) is None:
                raise OutOfReach(f"{self.task.device.address} has no room for {handle.key or 'it'} now.")
            if reported.withheld:
                raise OutOfReach(f"{reported.withheld}.")

    def _check_closed(self) -> None:
        for handle in self.handles:
            if reason := self.driver.why_busy(self.device, handle):
                raise InUse(reason)

    def _note(self, handle: Handle) -> Note | None:
        return self.state.note_for(self.task.device, handle.key, self._function(handle))

    def _function(self, handle: Handle) -> str | None:
        return function_of(self.device.handle(handle.key))

    def _foreign(self, note: Note) -> HostError:
        what = "another request still holds" if note.holder else "no clean has succeeded on"
        return HostError(f"The host's own note says that {what} {note.function or note.address}.")


def _outcome(task: Task, event: OperationEvent, reason: str | None) -> Outcome:
    if event is OperationEvent.SUCCEED:
        LOG.info("The %s of %s succeeded.", task.action, task.device.address)
    else:
        ending = "failed" if event is OperationEvent.FAIL else "cannot start"
        LOG.warning("The %s of %s %s: %s", task.action, task.device.address, ending, reason)
    return Outcome(operation_uuid=task.operation_uuid, token=task.token, event=event, reason=reason)
