"""cyborg-dbsync"""

import argparse
import sys
from importlib import import_module
from typing import Any

from cyborg.cmd import command_line


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError("it must be a whole number from 1")
    return int(text)


def _add_commands(subparsers: Any) -> None:
    upgrade = subparsers.add_parser(
        "upgrade", help="Bring the schema up to date, and take over Cyborg 17's records."
    )
    upgrade.add_argument(
        "--dry-run",
        action="store_true",
        help="Report what a take-over would do, and what changed defaults concern.",
    )
    upgrade.add_argument(
        "--all-cards", action="store_true", help="Name all of them, however large the cloud."
    )
    upgrade.add_argument(
        "--take-over-again", action="store_true", help="Replace this release's records with Cyborg 17's."
    )
    stamp = subparsers.add_parser("stamp", help="Record a version, and change nothing else.")
    for parser in (upgrade, stamp):
        parser.add_argument("--revision", default="head")
    subparsers.add_parser("version", help="Print the schema's version.")
    subparsers.add_parser("create_schema", help="Create the schema in a database that has none.")
    data = subparsers.add_parser("online_data_migrations", help="Fill in what old rows lack.")
    data.add_argument("--max-count", type=_count, help="Stop each migration after this many rows.")
    revision = subparsers.add_parser("revision", help="For contributors: write a new migration.")
    revision.add_argument("-m", "--message")
    revision.add_argument("--autogenerate", action="store_true")


def main() -> None:
    # A script runs the data migrations again after a status of 1, so none of their failures may have it.
    with command_line.program(failure=2 if "online_data_migrations" in sys.argv else 1):
        conf = command_line.read_with_subcommands(_add_commands)
        sys.exit(import_module("cyborg.cmd.subcommands.dbsync").run(conf))
