"""cyborg-dbsync"""

import sys
from functools import partial
from typing import Any

from oslo_config import cfg

from cyborg.cmd import startup
from cyborg.db import engine
from cyborg.db.migration import Schema
from cyborg.objects.errors import ConfigError
from cyborg.takeover import command as takeover


def _add_commands(subparsers: Any) -> None:
    upgrade = subparsers.add_parser(
        "upgrade", help="Bring the schema up to date, and take over Cyborg 17's records."
    )
    upgrade.add_argument("--dry-run", action="store_true", help="Report what a take-over would do.")
    upgrade.add_argument(
        "--take-over-again", action="store_true", help="Replace this release's records with Cyborg 17's."
    )
    stamp = subparsers.add_parser("stamp", help="Record a version, and change nothing else.")
    for parser in (upgrade, stamp):
        parser.add_argument("--revision", default="head")
    subparsers.add_parser("version", help="Print the schema's version.")
    subparsers.add_parser("create_schema", help="Create the schema in a database that has none.")
    subparsers.add_parser("online_data_migrations", help="Check that no stored data is left to migrate.")
    revision = subparsers.add_parser("revision", help="For contributors: write a new migration.")
    revision.add_argument("-m", "--message")
    revision.add_argument("--autogenerate", action="store_true")


@startup.program
def main() -> None:
    cfg.CONF.register_cli_opt(cfg.SubCommandOpt("command", handler=_add_commands))
    conf = startup.load_options(cfg.CONF, sys.argv[1:], engine.register_options)
    startup.start_logging(conf)
    database, command = engine.Database(conf), conf.command
    schema = Schema(database, conf.database.mysql_engine)
    match command.name:
        case "upgrade" if command.revision == "head":
            say = partial(print, flush=True)
            takeover.upgrade(conf, database, say, dry_run=command.dry_run, again=command.take_over_again)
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
            schema.check()
            print("There is no data to migrate.")
        case "revision":
            schema.new_revision(command.message, autogenerate=command.autogenerate)
        case _:
            conf.print_help(sys.stderr)
            sys.exit(2)
