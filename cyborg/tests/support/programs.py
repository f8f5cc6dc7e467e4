"""Our programs, and others of this virtual environment, as real processes."""

import os
import socket
import struct
import subprocess
import sys
import uuid
from contextlib import suppress
from pathlib import Path

import psutil

from cyborg.tests.support.waiting import TIMEOUT, eventually

BIN = Path(sys.executable).parent
_CREDENTIALS = struct.Struct("iII")


def environment(home, **variables):
    """With a home of its own, and without the developer's cloud or proxy."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("OS_", "XDG_")) and not name.lower().endswith("_proxy")
    }
    return {**kept, "HOME": str(home), **variables}


def run(directory, name, *arguments):
    """Run a program to its end."""
    return subprocess.run(
        [BIN / name, *map(str, arguments)],
        cwd=directory,
        env=environment(directory),
        capture_output=True,
        text=True,
        timeout=2 * TIMEOUT,
    )


def refusal(directory, name, *arguments):
    """What a program says when it refuses to go on, which must not be a traceback."""
    result = run(directory, name, *arguments)
    assert result.returncode > 0, result
    assert "Traceback" not in result.stderr, result.stderr
    return result.stderr


def has_ended(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Daemon:
    """A running program, watched as systemd would. Leaving the context kills it and its children."""

    def __init__(self, directory, name, *arguments):
        self.name = name
        label = f"{Path(name).name}-{uuid.uuid4().hex[:8]}"
        self._log_path = directory / f"{label}.log"
        self._is_ready = False
        self._notifications = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
        self._notifications.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        self._notifications.bind(f"\0{label}")
        with self._log_path.open("w") as log:
            self.process = subprocess.Popen(
                [BIN / name, *map(str, arguments)],
                cwd=directory,
                env=environment(directory, NOTIFY_SOCKET=f"@{label}"),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def __enter__(self):
        return self

    def __exit__(self, *error):
        if self.process.poll() is None:
            children = self.children()
            self.kill()
            for child in children:
                with suppress(psutil.NoSuchProcess):
                    child.kill()
        self._notifications.close()
        # pytest shows this if the test has failed.
        print(f"----- {self._log_path.name}\n{self.log()[-4000:]}")

    def log(self):
        return self._log_path.read_text(errors="replace")

    def children(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def is_ready(self):
        with suppress(BlockingIOError):
            while True:
                message, extras, _, _ = self._notifications.recvmsg(
                    4096, socket.CMSG_SPACE(_CREDENTIALS.size)
                )
                sender = _CREDENTIALS.unpack(extras[0][2])[0]
                self._is_ready |= sender == self.process.pid and b"READY=1" in message.splitlines()
        return self._is_ready

    def wait_until_ready(self):
        self._wait(self.is_ready, "be ready")

    def wait_for_log(self, text):
        self._wait(lambda: text in self.log(), f"say {text!r}")

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        """SIGTERM must end it well, and its children too."""
        children = self.children()
        self.process.terminate()
        assert self.process.wait(TIMEOUT) == 0
        eventually(lambda: all(map(has_ended, children)), f"the children of {self.name} to end")

    def _wait(self, check, what):
        def is_done():
            assert self.process.poll() is None, f"{self.name} has ended."
            return check()

        eventually(is_done, f"{self.name} to {what}", 2 * TIMEOUT)
