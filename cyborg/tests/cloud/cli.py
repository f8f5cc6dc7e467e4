"""The `openstack` command."""

import json
import shlex
import subprocess
import sys
from contextlib import contextmanager

from cyborg.tests.cloud.processes import FOREIGN, clean_environment


class Cli:
    def __init__(self, child):
        self._child = child
        # The classes that served them, which shows whose copy of a command ran.
        self.commands_run = set()

    def run(self, command):
        """What it printed."""
        status, output, errors = self._execute(command)
        assert status == 0, f"openstack {command}: {errors}"
        return output

    def json(self, command):
        return json.loads(self.run(f"{command} --format json"))

    def refusal(self, command):
        status, output, errors = self._execute(command)
        assert status != 0, f"openstack {command}: {output}"
        return errors

    def _execute(self, command):
        print(json.dumps(shlex.split(command)), file=self._child.stdin, flush=True)
        command_class, *outcome = json.loads(self._child.stdout.readline())
        self.commands_run.add(command_class)
        return outcome


@contextmanager
def logged_in(settings, user, python=sys.executable):
    variables = {f"OS_{name.upper()}": value for name, value in settings.login(user).items()}
    with subprocess.Popen(
        [python, FOREIGN / "openstack_commands.py"],
        cwd=settings.directory,
        env=clean_environment(settings.directory, **variables),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as child:
        try:
            yield Cli(child)
        finally:
            child.kill()
