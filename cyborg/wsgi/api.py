"""Public: `cyborg.wsgi.api:application`, for a WSGI server. Options come from its command line."""

import sys

from oslo_config import cfg

from cyborg import conf as options
from cyborg.api import app, server
from cyborg.cmd import startup
from cyborg.db import engine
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

with startup.naming_bad_options(_conf):
    application = app.create(_conf, engine.Database(_conf), transport.connect(_conf))
options.check(_conf)
