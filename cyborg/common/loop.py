"""A background thread that runs a step on a timer, or sooner when woken."""

import logging
import random
import threading
import time
from collections.abc import Callable

from cyborg.common.waiting import Backoff, ThrottledWarning
from cyborg.objects.errors import CyborgError

LOG = logging.getLogger(__name__)
_STOP_TIMEOUT = 5
_RETRY_INTERVAL, _LONGEST_RETRY_INTERVAL = 2, 30


class Pace:
    """The pauses between a loop's steps."""

    def __init__(self, interval: float, rest: float = 0, *, spacing: float = 0) -> None:
        self._interval = interval
        # Even a woken loop pauses this long, so that a burst of wakes makes one step.
        self.rest = rest
        # After a step that found work, the next begins no sooner than this after that one began.
        self.spacing = spacing

    def after_success(self) -> float:
        return self._interval

    def after_failure(self) -> float:
        return min(self._interval, _RETRY_INTERVAL)


class SpreadPace(Pace):
    """For a step that a whole fleet takes: hosts that start or fail together do not stay in step."""

    def __init__(self, interval: float) -> None:
        super().__init__(interval)
        self._backoff = Backoff(_RETRY_INTERVAL, min(interval / 2, _LONGEST_RETRY_INTERVAL))
        self._has_own_phase = False

    def after_success(self) -> float:
        self._backoff.reset()
        had_own_phase, self._has_own_phase = self._has_own_phase, True
        return self._interval if had_own_phase else self._interval * random.random()

    def after_failure(self) -> float:
        self._has_own_phase = False
        return self._backoff.pause()


class Loop:
    """Calls `step` every `interval` seconds, and again while it returns True."""

    def __init__(self, name: str, step: Callable[[], bool | None], interval: float | Pace) -> None:
        self.name = name
        self.step = step
        self._pace = interval if isinstance(interval, Pace) else Pace(interval)
        self._woken = threading.Event()
        self._stopping = threading.Event()
        self._warning = ThrottledWarning()
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def wake(self) -> None:
        self._woken.set()

    def ask_to_stop(self) -> None:
        self._stopping.set()
        self._woken.set()

    def stop(self) -> None:
        """A step that hangs on another service is left behind: all work survives a crash anyway."""
        self.ask_to_stop()
        if self._thread.is_alive():
            self._thread.join(_STOP_TIMEOUT)

    def _run(self) -> None:
        while True:
            self._woken.clear()
            if self._stopping.is_set():
                return
            pause = self._step_and_choose_pause()
            self._stopping.wait(self._pace.rest)
            self._woken.wait(max(pause - self._pace.rest, 0))

    def _step_and_choose_pause(self) -> float:
        began = time.monotonic()
        try:
            has_more = self.step()
        except CyborgError as error:
            problem = error.detail
        except Exception:
            LOG.exception("The %s failed, and will try again.", self.name)
            return self._pace.after_failure()
        else:
            self._warning.clear(f"The {self.name} is working again.")
            if not has_more:
                return self._pace.after_success()
            self._stopping.wait(began + self._pace.spacing - time.monotonic())
            return 0
        # Outside the handler, where oslo.log would append the error a second time.
        self._warning.log(f"The {self.name} is waiting: {problem}")
        return self._pace.after_failure()
