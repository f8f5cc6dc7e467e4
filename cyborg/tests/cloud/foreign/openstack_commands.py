"""Many `openstack` commands for the price of one start: a line of JSON in, and one out, for each."""

import io
import json
import logging
import sys
from contextlib import redirect_stderr, redirect_stdout

from openstackclient import shell


class Shell(shell.OpenStackShell):
    command_class = None

    def prepare_to_run_command(self, command):
        self.command_class = f"{type(command).__module__}.{type(command).__name__}"
        return super().prepare_to_run_command(command)


for line in sys.stdin:
    with redirect_stdout(io.StringIO()) as output, redirect_stderr(io.StringIO()) as errors:
        openstack = Shell()
        try:
            status = openstack.run(json.loads(line))
        except SystemExit as error:
            status = error.code
    logging.getLogger().handlers.clear()
    print(json.dumps([openstack.command_class, status, output.getvalue(), errors.getvalue()]), flush=True)
