"""One worker for each target that has work, so that a stuck device stalls no other."""

import logging
import threading
from collections.abc import Callable, Iterable
from functools import partial

from cyborg.agent.discovery.rechecks import Change
from cyborg.agent.tasks.runner import Runner, TaskResult
from cyborg.common.waiting import Backoff, ThrottledWarning
from cyborg.objects.errors import CyborgError
from cyborg.objects.states import Action
from cyborg.objects.tasks import ClaimTask
from cyborg.rpc import calls
from cyborg.rpc.client import ConductorClient

LOG = logging.getLogger(__name__)
_PAUSE, _LONGEST_PAUSE = 0.5, 5.0


class Worker:
    def __init__(
        self,
        claim: ClaimTask,
        conductor: ConductorClient,
        runner: Runner,
        report: Callable[[Change | None], object],
    ) -> None:
        self._claim = claim
        self._conductor = conductor
        self._runner = runner
        self._report = report
        self._unacknowledged: TaskResult | None = None
        self.is_still_busy: Callable[[], bool] | None = None

    def step(self, *, background: bool = False) -> bool:
        """Claim, run and report one task; return whether another is ready.

        After an error, the next call goes on where this one stopped.
        """
        self.is_still_busy = None
        if self._unacknowledged is None:
            if (
                task := self._conductor.call(calls.CLAIM_TASK, self._claim, background=background).task
            ) is None:
                return False
            background = background and task.action is Action.RESTORE
            send_progress = partial(self._conductor.call, calls.REPORT_PROGRESS)
            self._unacknowledged = self._runner.run(task, send_progress)
        result = self._unacknowledged
        if result.changed_the_device:
            # Whoever sees the operation end must see the device as it left it.
            self._report(result.change)
        answer = self._conductor.call(calls.FINISH_TASK, result.outcome, background=background)
        self._unacknowledged = None
        if answer.bound_request:
            self._runner.mark_bound(answer.bound_request)
        if answer.waits:
            self.is_still_busy = result.is_still_busy
        return answer.target_has_more and not answer.waits


class Workers:
    def __init__(self, make_worker: Callable[[str], Worker]) -> None:
        self._make_worker = make_worker
        self._lock = threading.Lock()
        self._running: dict[str, tuple[threading.Thread, threading.Event]] = {}
        self._urgent: set[str] = set()
        self._stopping = threading.Event()

    def wake(self, targets: Iterable[str], *, urgent: bool = False) -> None:
        """Work that somebody waits for comes with a nudge. The restores after a reboot do not."""
        with self._lock:
            for target in targets:
                if urgent:
                    self._urgent.add(target)
                if target in self._running:
                    self._running[target][1].set()
                elif not self._stopping.is_set():
                    woken = threading.Event()
                    thread = threading.Thread(
                        target=self._run, args=(target, woken), name="worker", daemon=True
                    )
                    self._running[target] = (thread, woken)
                    thread.start()

    def stop(self, timeout: float) -> bool:
        """Return whether every worker has ended."""
        with self._lock:
            self._stopping.set()
            running = list(self._running.values())
        for _, woken in running:
            woken.set()
        for thread, _ in running:
            thread.join(timeout / len(running))
        return not any(thread.is_alive() for thread, _ in running)

    def _run(self, target: str, woken: threading.Event) -> None:
        worker, warning, backoff = (
            self._make_worker(target),
            ThrottledWarning(),
            Backoff(_PAUSE, _LONGEST_PAUSE),
        )
        while not self._stopping.is_set():
            woken.clear()
            try:
                if worker.step(background=target not in self._urgent) or _waited_until_closed(worker, woken):
                    continue
            except Exception as error:
                detail = error.detail if isinstance(error, CyborgError) else repr(error)
                warning.log(f"The worker of {target} is waiting: {detail}")
                self._stopping.wait(backoff.pause())
                continue
            with self._lock:
                if not woken.is_set():
                    del self._running[target]
                    self._urgent.discard(target)
                    return


def _waited_until_closed(worker: Worker, woken: threading.Event) -> bool:
    if worker.is_still_busy is None:
        return False
    while not woken.wait(_PAUSE) and worker.is_still_busy():
        pass
    return True
