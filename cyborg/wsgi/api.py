"""Public: `cyborg.wsgi.api:application`, for a WSGI server. Options come from its command line."""

import sys
from contextlib import suppress

from oslo_config import cfg

from cyborg import conf as options
from cyborg.api import app, server
from cyborg.cmd import command_line, startup
from cyborg.db import engine
from cyborg.db.migration import Schema
from cyborg.objects.errors import Unavailable
from cyborg.rpc import transport

# Some servers leave their own arguments in sys.argv.
_given = sys.argv[1:]
_arguments = [
    word
    for before, word in zip(["", *_given], _given, strict=False)
    if word.startswith(("--config-file", "--config-dir")) or before in ("--config-file", "--config-dir")
]
# The filters of a paste file read the global options. A server may import this twice in one process.
cfg.CONF.clear()
_conf = startup.load_options(cfg.CONF, _arguments, engine.register_options, app.register_options)
startup.start_logging(_conf)
server.check_noauth(_conf, None)

_database = engine.Database(_conf)
# Without its database it starts all the same, and answers 503.
with suppress(Unavailable):
    Schema(_database).check_before_start()
# The server may fork after this import.
_database.close()

with command_line.naming_bad_options(_conf):
    application = app.create(_conf, _database, transport.connect(_conf), workers=server.uwsgi_workers())
    options.check(_conf)
