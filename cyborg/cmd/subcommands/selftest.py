"""cyborg-manage selftest"""

import logging
import os

from oslo_config import cfg

from cyborg import conf as options
from cyborg.cmd import startup
from cyborg.cmd.machines import configured_machine
from cyborg.manage.selftest import command as selftest


def run(conf: cfg.ConfigOpts) -> int:
    startup.add_options(conf)
    options.check(conf)
    # An unexpected error's traceback belongs in the bug report, and not in the agent's log.
    logging.disable(logging.NOTSET)
    logging.basicConfig(level=logging.DEBUG if conf.debug else logging.ERROR)
    if os.geteuid() == 0:
        # Only sudo's rule needs that name, and its directory goes when the agent stops.
        conf.set_override("helper_socket", None, "agent")
    command = conf.command
    return selftest.run(conf, configured_machine(conf), command.device, is_confirmed=command.yes)
