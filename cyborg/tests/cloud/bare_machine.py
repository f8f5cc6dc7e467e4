"""A machine of the install guide: a directory in place of `/`, with a shell and a stand-in for systemd."""

import os
import pty
import re
import shlex
import socket
import subprocess
from pathlib import Path

from cyborg.tests.cloud.processes import Process, clean_environment, our_program
from cyborg.tests.manual.reader import ROOT
from cyborg.tests.support.waiting import TIMEOUT

_PROGRAMS = our_program("python").parent


class BareMachine:
    def __init__(self, root, **variables):
        """`variables` are for all of its programs."""
        self.root = root
        for name in ("etc/systemd/system", "etc/sudoers.d", "var/lib", "checkout"):
            (root / name).mkdir(parents=True)
        (root / "checkout/etc").symlink_to(ROOT / "etc")
        # oslo.config looks there, as it does in /etc/cyborg.
        (root / ".cyborg").symlink_to("etc/cyborg")
        self._variables = {"PATH": f"{_PROGRAMS}:{os.environ['PATH']}:/usr/sbin", **variables}
        self._services = {}

    def write(self, path, text):
        """The file must be there, as it is for the guide's reader."""
        with Path(self._localized(path)).open("r+") as file:
            file.write(self._localized(text))

    def run(self, command):
        """What it printed. It has a terminal, on which any question is answered with yes."""
        words = shlex.split(command)
        if words[0] == "systemctl":
            return self._systemctl(*words[1:])
        keyboard, terminal = pty.openpty()
        try:
            os.write(keyboard, b"yes\n")
            result = subprocess.run(
                ["bash", "-o", "pipefail", "-c", self._localized(command)],
                cwd=self.root / "checkout",
                env=clean_environment(self.root, **self._variables),
                stdin=terminal,
                capture_output=True,
                text=True,
            )
        finally:
            os.close(keyboard)
            os.close(terminal)
        assert result.returncode == 0, f"{command}:\n{result.stdout}{result.stderr}"
        return result.stdout

    def kill(self):
        for process in self._services.values():
            process.kill()

    def _localized(self, text):
        text = re.sub(r"(?<![\w/])(?=/(etc|var|run|sys)/)", str(self.root), text)
        text = re.sub(r"-o \w+ -g cyborg", f"-o {os.getuid()} -g {os.getgid()}", text)
        text = text.replace("root:cyborg", f"{os.getuid()}:{os.getgid()}")
        return text.replace("/opt/cyborg/bin", str(_PROGRAMS))

    def _systemctl(self, *words):
        match words:
            case ("enable", "--now", *units) | ("start", *units):
                for unit in units:
                    self._start(unit)
            case ("stop", *units):
                for unit in units:
                    self._services[unit].kill()
            case _:
                raise AssertionError(f"The stand-in for systemctl does not know {words}.")
        return ""

    def _start(self, unit):
        text = self._localized((self.root / f"etc/systemd/system/{unit}.service").read_text())
        (command,) = re.findall("^ExecStart=(.*)", text, re.MULTILINE)
        variables = dict(re.findall(r"^Environment=(\w+)=(.*)", text, re.MULTILINE)) | self._variables
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
            systemd.bind("")
            systemd.settimeout(TIMEOUT)
            variables["NOTIFY_SOCKET"] = f"@{systemd.getsockname()[1:].decode()}"
            self._services[unit] = Process(self.root, unit, *command.split(), **variables).start()
            assert systemd.recv(100) == b"READY=1"
