"""cyborg-dbsync"""

import sys
from typing import Any

from oslo_config import cfg

from cyborg.cmd import startup
from cyborg.db import engine
from cyborg.db.migration import Schema


def _add_commands(subparsers: Any) -> None:
    upgrade = subparsers.add_parser("upgrade", help="Bring the schema up to date.")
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
    schema, command = Schema(engine.Database(conf), conf.database.mysql_engine), conf.command
    match command.name:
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
