"""The cloud's programs, each with a log of its own."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

# What is in there runs in the other virtual environments, so it cannot import this package.
FOREIGN = Path(__file__).with_name("foreign")
# Only ever reached by a failing test.
_TIMEOUT = 300


def foreign_program(venv, name):
    venvs = os.environ.get("CYBORG_TEST_CLOUD_VENVS")
    assert venvs, "Run these tests with `tools/test cloud`, which installs OpenStack."
    return Path(venvs, venv, "bin", name)


def our_program(name):
    """From the tests' own environment, unless tools/cloud.sh has installed us under a constraints file."""
    return Path(os.environ.get("CYBORG_TEST_CLOUD_PROGRAMS") or Path(sys.executable).parent, name)


def clean_environment(home, **variables):
    """Without the caller's proxies and OS_* variables, which would lead away from this cloud."""
    own = {"PATH": f"{os.environ['PATH']}:/usr/sbin", "LANG": "C.UTF-8", "HOME": home, "TMPDIR": home}
    return {name: str(value) for name, value in {**own, **variables}.items()}


class Process:
    def __init__(self, directory, name, *command, **variables):
        self.name = name
        self.log_path = directory / f"{name}.log"
        self._command = [str(word) for word in command]
        self._directory = directory
        self._environment = clean_environment(directory, **variables)
        self._child = None
        self._log_start = 0

    @property
    def pid(self):
        return self._child and self._child.pid

    def start(self):
        """Any earlier run is killed first."""
        self.kill()
        with self.log_path.open("a") as log:
            self._log_start = log.tell()
            self._child = subprocess.Popen(
                self._command,
                cwd=self._directory,
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        return self

    def run(self):
        try:
            status = self.start()._child.wait(2 * _TIMEOUT)
        finally:
            self.kill()
        assert status == 0, f"{self.name} failed:\n{self.log()[-3000:]}"

    def kill(self):
        if self._child:
            with suppress(ProcessLookupError):
                os.killpg(self._child.pid, signal.SIGKILL)
            self._child.wait()
            self._child = None

    @contextmanager
    def frozen(self):
        os.killpg(self._child.pid, signal.SIGSTOP)
        try:
            yield
        finally:
            os.killpg(self._child.pid, signal.SIGCONT)

    def log(self):
        """What it has written since it last started."""
        with self.log_path.open(errors="replace") as log:
            log.seek(self._log_start)
            return log.read()

    def wait_until(self, check, what):
        """The first true result of `check`, unless this process ends before that."""

        def check_while_alive():
            assert self._child.poll() is None, f"{self.name} ended:\n{self.log()[-3000:]}"
            return check()

        return wait_until(check_while_alive, f"{what} (see {self.log_path})")

    def wait_for_log(self, text):
        self.wait_until(lambda: text in self.log(), f"{self.name} to log {text!r}")


def wait_until(check, what, timeout=_TIMEOUT):
    """Slower than `eventually`, since each look takes CPU time from the services that it waits for."""
    deadline, pause = time.monotonic() + timeout, 0.1
    while not (result := check()):
        assert time.monotonic() < deadline, f"Gave up waiting for {what}."
        time.sleep(pause)
        pause = min(pause * 1.3, 0.5)
    return result
