"""cyborg-api"""

import os
import sys

from oslo_config import cfg

from cyborg.api import app, server, tls
from cyborg.cmd import command_line, launcher, startup
from cyborg.common.ports import check_port_is_free
from cyborg.common.waiting import wait_for
from cyborg.db import engine
from cyborg.db.migration import Schema
from cyborg.rpc import transport


@command_line.program()
def main() -> None:
    conf = startup.load_options(cfg.CONF, sys.argv[1:], engine.register_options, app.register_options)
    startup.start_logging(conf)
    address = (conf.api.host_ip, conf.api.port)
    server.check_noauth(conf, conf.api.host_ip)
    check_port_is_free(*address, "[api] port")
    database = engine.Database(conf)
    broker = transport.connect(conf)
    application = app.create(conf, database, broker)
    workers = conf.api.api_workers or os.cpu_count() or 1
    http = server.HttpServer(
        application, address, conf.api.threads, tls_adapter=tls.adapter(conf), shares_port=workers > 1
    )

    def start() -> None:
        # Until these are up, requests that need them get 503.
        http.start()
        database.connect()
        wait_for("the database", Schema(database).check_before_start)
        wait_for("the message broker", lambda: transport.check_broker(broker))

    launcher.serve(conf, "cyborg-api", start, http.stop, workers)
