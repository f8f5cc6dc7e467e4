"""How a command reaches the database and the conductors."""

from oslo_config import cfg

from cyborg import conf as options
from cyborg.cmd import startup
from cyborg.db import engine
from cyborg.db.migration import Schema
from cyborg.objects.errors import Unavailable
from cyborg.rpc import transport
from cyborg.rpc.client import ConductorClient


def add_options(conf: cfg.ConfigOpts) -> None:
    startup.add_options(conf, engine.register_options)
    options.check(conf)


def database(conf: cfg.ConfigOpts) -> engine.Database:
    database = engine.Database(conf)
    Schema(database).check()
    return database


def conductor(conf: cfg.ConfigOpts) -> ConductorClient:
    broker = transport.connect(conf)
    try:
        transport.check_broker(broker)
    except Unavailable as error:
        raise Unavailable(f"The message broker cannot be reached: {error.message}") from None
    return ConductorClient(broker)
