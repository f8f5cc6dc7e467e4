"""Running programs, with a time limit and a lock that lasts as long as they do."""

import fcntl
import os
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Self
from urllib.parse import quote

from cyborg.host.errors import DeviceUnavailable, HostError, InUse

# Never the caller's own: these run as root.
_ENVIRONMENT = {"PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "LC_ALL": "C"}
_QUOTED_LENGTH = 300


@dataclass(frozen=True, slots=True)
class Ran:
    status: int
    stdout: str = ""
    stderr: str = ""

    def check(self, what: str) -> Self:
        if self.status:
            said = " ".join((self.stderr or self.stdout).split())[-_QUOTED_LENGTH:].rstrip(".")
            raise HostError(f"{what} failed: {said or f'exit status {self.status}'}.")
        return self


def execute(command: Sequence[str], timeout: float, lock: IO[str] | None) -> Ran:
    if (program := shutil.which(command[0], path=_ENVIRONMENT["PATH"])) is None:
        raise DeviceUnavailable(f"{command[0]} is not installed on this host.")
    process = subprocess.Popen(
        [program, *command[1:]],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=_ENVIRONMENT,
        pass_fds=[lock.fileno()] if lock else [],
        start_new_session=True,
        text=True,
        errors="replace",
    )
    try:
        stdout, stderr = process.communicate(timeout=timeout)
    except subprocess.TimeoutExpired:
        # It is not waited for: in a system call it may last for hours, and it keeps the lock meanwhile.
        process.kill()
        raise HostError(f"{command[0]} did not finish in {timeout:.0f} s.") from None
    return Ran(process.returncode, stdout, stderr)


@contextmanager
def file_lock(directory: Path, name: str) -> Iterator[IO[str]]:
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    with os.fdopen(os.open(directory / f"{quote(name, safe='')}.lock", os.O_CREAT, 0o600)) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InUse(f"Earlier work on {name} is still running.") from None
        yield file
