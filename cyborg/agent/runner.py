"""Doing one task, after checking on the host itself that it is safe."""

import logging
from collections.abc import Callable
from dataclasses import dataclass

from cyborg.agent.scanner import Scanner
from cyborg.agent.state import State
from cyborg.drivers.base import Driver
from cyborg.host.errors import HostError, InUse
from cyborg.objects.reports import DeviceReport
from cyborg.objects.states import CLEANING_ACTIONS, Action, OperationEvent
from cyborg.objects.tasks import Outcome, Task

LOG = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Result:
    outcome: Outcome
    # Set while the device is open; it says whether that is still so.
    is_still_busy: Callable[[], bool] | None = None


class _OutOfReach(HostError):
    """The device is gone, or no longer ours to touch."""


class Runner:
    def __init__(self, scanner: Scanner, state: State) -> None:
        self._scanner = scanner
        self._state = state

    def run(self, task: Task) -> Result:
        # Only a bind has somebody waiting for it; other work waits for the device instead.
        held_up = OperationEvent.FAIL if task.action is Action.PREPARE else OperationEvent.DEFER
        try:
            driver, device = self._locate(task)
            self._perform(task, driver, device)
        except _OutOfReach as error:
            return Result(_outcome(task, held_up, str(error)))
        except InUse as error:
            return Result(_outcome(task, held_up, str(error)), lambda: _is_busy(task, driver, device))
        except HostError as error:
            return Result(_outcome(task, OperationEvent.FAIL, str(error)))
        except Exception:
            LOG.exception("The %s of %s failed unexpectedly.", task.action, task.device.address)
            return Result(_outcome(task, OperationEvent.FAIL, "The agent failed; its log has the details."))
        return Result(_outcome(task, OperationEvent.SUCCEED, None))

    def _locate(self, task: Task) -> tuple[Driver, DeviceReport]:
        """Look afresh: the delegation, the card or the host's use of it may have changed since the report."""
        wanted = task.device
        for device in self._scanner.scan().devices:
            found = device.identity
            if (device.driver, found.address) == (task.driver, wanted.address) and found.could_be(
                wanted.ids, wanted.serial
            ):
                if device.problem:
                    raise _OutOfReach(f"{wanted.address} is withheld: {device.problem}.")
                return self._scanner.drivers[task.driver], device
        raise _OutOfReach(f"The device is no longer at {wanted.address}, or no longer delegated.")

    def _perform(self, task: Task, driver: Driver, device: DeviceReport) -> None:
        noted = self._state.holder_of(task)
        if noted not in (None, task.holder) and task.action is not Action.CLEAN:
            raise HostError(
                f"The host's own note says that another request still holds {task.device.address}."
            )
        # After a reboot, the holder may be running already.
        if task.action is not Action.RESTORE and (reason := driver.why_busy(device, task.handle_key)):
            raise InUse(reason)
        if task.action in CLEANING_ACTIONS:
            driver.reclaim(device, task.handle_key)
            self._state.note_holder(task, None)
        else:
            self._state.note_holder(task, task.holder)
            driver.prepare(device, task.handle_key)


def _is_busy(task: Task, driver: Driver, device: DeviceReport) -> bool:
    try:
        return driver.why_busy(device, task.handle_key) is not None
    except HostError:
        return False


def _outcome(task: Task, event: OperationEvent, reason: str | None) -> Outcome:
    if event is OperationEvent.SUCCEED:
        LOG.info("The %s of %s succeeded.", task.action, task.device.address)
    else:
        ending = "failed" if event is OperationEvent.FAIL else "is waiting"
        LOG.warning("The %s of %s %s: %s", task.action, task.device.address, ending, reason)
    return Outcome(operation_uuid=task.operation_uuid, token=task.token, event=event, reason=reason)
