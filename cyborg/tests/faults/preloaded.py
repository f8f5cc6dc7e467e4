"""Imported only by the parent of the services, so that no start of theirs repeats this work."""

import gc
import importlib

import sqlalchemy.orm
import stevedore

from cyborg.sim import hardware

_MODULES = (
    # Each fork runs the main module's imports again.
    *("pytest", "cyborg.tests.faults.run"),
    *(f"cyborg.cmd.{name}" for name in ("agent", "api", "conductor", "dbsync")),
    # What libraries would load by name.
    *("kombu.transport.pyamqp", "sqlalchemy.dialects.mysql"),
)

for _name in _MODULES:
    importlib.import_module(_name)
# It also keeps the list of all entry points.
stevedore.ExtensionManager("cyborg.accelerator.driver")
sqlalchemy.orm.configure_mappers()
hardware.load()
# Or each collection in a fork would copy these pages.
gc.freeze()
