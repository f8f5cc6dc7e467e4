"""Finding a task's device, and turning what becomes of the task into an outcome."""

import logging
import threading
from collections.abc import Callable, Mapping
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass
from functools import partial

from oslo_config import cfg

from cyborg.agent.activity import Activity, InProgress
from cyborg.agent.discovery.rechecks import Change
from cyborg.agent.tasks import actions, checks
from cyborg.agent.tasks.execution import ON_ALL_HANDLES, Execution, HostState, keys_of
from cyborg.agent.tasks.preparing import PrepareFailed
from cyborg.agent.tasks.progress import ProgressReporter, Send
from cyborg.drivers.base import Driver, Programs
from cyborg.host.errors import DeviceUnavailable, HostError, ImageUnusable, InUse
from cyborg.objects.reports import DeviceReport
from cyborg.objects.states import OPERATORS_ACTIONS, Action, OperationEvent
from cyborg.objects.tasks import Outcome, Task

LOG = logging.getLogger(__name__)


@dataclass(slots=True)
class TaskResult:
    outcome: Outcome
    # Set while the device is open; it says whether that is still so.
    is_still_busy: Callable[[], bool] | None = None
    # The last report may be out of date, or from the middle of the work.
    changed_the_device: bool = False
    # All that it can have changed, unless that takes a scan to tell.
    change: Change | None = None


class Runner:
    def __init__(
        self,
        conf: cfg.ConfigOpts,
        drivers: Mapping[str, Driver],
        host: HostState,
        activity: Activity,
        on_change: Callable[[Change], None],
    ) -> None:
        self._drivers = drivers
        self._host = host
        self._activity = activity
        self._on_change = on_change
        self.prepares = InProgress()
        self._erases = threading.Semaphore(conf.agent.max_parallel_erases)

    def run(self, task: Task, send: Send = lambda progress: None) -> TaskResult:
        context = ProgressReporter(task, send, self._erases)
        is_prepare = task.action is Action.PREPARE
        change = Change(task.device.address, keys_of(task))
        try:
            with self.prepares.counted() if is_prepare else nullcontext():
                result = self._attempt(task, context)
                self._on_change(change)
        finally:
            context.close()
        result.outcome.steps = context.stages or None
        may_have_programmed = context.was_used and isinstance(self._drivers.get(task.driver), Programs)
        needs_scan = may_have_programmed or task.action in (Action.PARTITION, *OPERATORS_ACTIONS)
        # A tenant waits for a prepare, and needs the report only for what an image has changed.
        result.changed_the_device = needs_scan or (context.was_used and not is_prepare)
        result.change = None if needs_scan else change
        return result

    def mark_bound(self, holder: str) -> None:
        self._host.holders.mark_bound(holder)

    def _attempt(self, task: Task, context: ProgressReporter) -> TaskResult:
        activity, address = self._activity, task.device.address
        keys = [None] if task.action in ON_ALL_HANDLES else list(task.handles)
        execution = None
        try:
            with ExitStack() as stack:
                stack.enter_context(activity.working_on(address, keys))
                device = self._locate(task)
                driver = self._drivers[task.driver]
                if isinstance(driver, Programs) and device.image:
                    stack.enter_context(self._host.programmer.locked(address))
                    device = self._locate(task)
                execution = Execution(task, driver, device, context, self._host)
                attachment = actions.perform(execution)
        except DeviceUnavailable as error:
            outcome = _outcome(task, OperationEvent.DEFER, str(error))
            outcome.untouched = (
                isinstance(error, ImageUnusable) and execution is not None and not execution.has_records()
            )
            return TaskResult(outcome)
        except InUse as error:
            is_earlier_work_running = partial(activity.is_busy, address, keys)
            is_still_busy = partial(checks.is_busy, execution) if execution else is_earlier_work_running
            return TaskResult(_outcome(task, OperationEvent.DEFER, str(error)), is_still_busy)
        except HostError as error:
            outcome = _outcome(task, OperationEvent.FAIL, str(error))
            outcome.is_devices_fault = isinstance(error, PrepareFailed)
            return TaskResult(outcome)
        except Exception:
            LOG.exception("The %s of %s failed unexpectedly.", task.action, task.device.address)
            return TaskResult(
                _outcome(task, OperationEvent.FAIL, "The agent failed; its log has the details.")
            )
        outcome = _outcome(task, OperationEvent.SUCCEED, None)
        outcome.attachment = attachment
        return TaskResult(outcome)

    def _locate(self, task: Task) -> DeviceReport:
        """Look afresh: the delegation, the card or the host's use of it may have changed since the report."""
        wanted = task.device
        if task.action is not Action.RESTORE:
            self._host.scanner.check_preconditions(task.driver, wanted.address)
        try:
            device = self._host.scanner.look_at(task.driver, wanted.address, keys_of(task))
        except (HostError, OSError) as error:
            raise DeviceUnavailable(f"{wanted.address} cannot be read: {error}") from None
        if device is None or not device.identity.could_be(wanted.ids, wanted.serial):
            raise DeviceUnavailable(f"The device is no longer at {wanted.address}, or no longer delegated.")
        if problem := device.problem or (device.fault if task.action is Action.PREPARE else None):
            raise DeviceUnavailable(f"{wanted.address} is withheld: {problem}.")
        return device


def _outcome(task: Task, event: OperationEvent, reason: str | None) -> Outcome:
    if event is OperationEvent.SUCCEED:
        LOG.info("The %s of %s succeeded.", task.action, task.device.address)
    else:
        ending = "failed" if event is OperationEvent.FAIL else "cannot start"
        LOG.warning("The %s of %s %s: %s", task.action, task.device.address, ending, reason)
    return Outcome(operation_uuid=task.operation_uuid, token=task.token, event=event, reason=reason)
