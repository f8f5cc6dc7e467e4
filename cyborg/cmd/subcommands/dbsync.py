"""The subcommands of cyborg-dbsync."""

from functools import partial

from oslo_config import cfg

from cyborg.cmd import startup
from cyborg.cmd.subcommands import control_plane
from cyborg.db import engine
from cyborg.db.backfills import BACKFILLS
from cyborg.db.migration import Schema
from cyborg.objects.errors import ConfigError
from cyborg.takeover import command as takeover


def _migrate_data(database: engine.Database, max_count: int | None) -> int:
    """Return the exit status: 1 if rows are left."""
    is_finished = True
    Schema(database).check()
    if not BACKFILLS:
        print("This release has no data migrations.")
    for backfill in BACKFILLS:
        done, left = backfill.run(database, max_count), backfill.remaining(database)
        print(f"{backfill.name}: {done} migrated, {left} left.")
        is_finished &= not left
    return 0 if is_finished else 1


def run(conf: cfg.ConfigOpts) -> int:
    control_plane.add_options(conf)
    startup.start_logging(conf)
    database, command = engine.Database(conf), conf.command
    database.connect()
    schema = Schema(database, conf.database.mysql_engine)
    match command.name:
        case "upgrade" if command.revision == "head":
            say = partial(print, flush=True)
            flags = {"dry_run": command.dry_run, "again": command.take_over_again}
            takeover.upgrade(conf, database, say, all_cards=command.all_cards, **flags)
        case "upgrade" if command.dry_run or command.take_over_again:
            raise ConfigError("A take-over needs the latest schema, so leave out --revision.")
        case "upgrade":
            schema.upgrade(command.revision)
        case "stamp":
            schema.stamp(command.revision)
        case "version":
            print(schema.version())
        case "create_schema":
            schema.create()
        case "online_data_migrations":
            return _migrate_data(database, command.max_count)
        case "revision":
            schema.new_revision(command.message, autogenerate=command.autogenerate)
    return 0
