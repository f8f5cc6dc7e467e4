"""cyborg-agent"""

import sys

from oslo_config import cfg

from cyborg import conf as options
from cyborg.agent.service import Agent
from cyborg.cmd import command_line, launcher, startup
from cyborg.cmd.machines import configured_machine
from cyborg.common.waiting import wait_for
from cyborg.conf import files
from cyborg.rpc import transport
from cyborg.rpc.client import ConductorClient


@command_line.program()
def main() -> None:
    conf = startup.load_options(cfg.CONF, sys.argv[1:], with_clients=False)
    if not conf.agent.enabled_drivers:
        files.check_any_was_read(conf)
    startup.start_logging(conf)
    broker = transport.connect(conf)
    agent = Agent(conf, configured_machine(conf), broker)
    if agent.fetches_images:
        startup.add_options(conf)
        options.check(conf)

    def start() -> None:
        wait_for("the message broker", lambda: transport.check_broker(broker))
        ConductorClient(broker).greet()
        agent.start()

    launcher.serve(conf, "cyborg-agent", start, agent.stop)
