"""cyborg-conductor"""

import sys

from oslo_config import cfg

from cyborg.cmd import command_line, launcher, startup
from cyborg.common.waiting import wait_for
from cyborg.conductor.service import Conductor
from cyborg.db import engine
from cyborg.db.migration import Schema
from cyborg.rpc import transport


@command_line.program()
def main() -> None:
    conf = startup.load_options(cfg.CONF, sys.argv[1:], engine.register_options)
    startup.start_logging(conf)
    database = engine.Database(conf)
    broker = transport.connect(conf)
    conductor = Conductor(conf, database, broker)

    def start() -> None:
        database.connect()
        wait_for("the database", Schema(database).check_before_start)
        wait_for("the message broker", lambda: transport.check_broker(broker))
        conductor.start()

    launcher.serve(conf, "cyborg-conductor", start, conductor.stop)
