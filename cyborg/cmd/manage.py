"""cyborg-manage"""

import argparse
import logging
import sys
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from cyborg.cmd import command_line
from cyborg.objects.errors import quoted


def _number(text: str, least: int) -> int:
    if not (text.isascii() and text.isdecimal() and least <= int(text[:7]) <= 100_000):
        raise argparse.ArgumentTypeError(f"{quoted(text)} is not a whole number from {least} to 100000")
    return int(text)


def _name(text: str) -> str:
    if not (text.isprintable() and 0 < len(text) <= 255):
        raise argparse.ArgumentTypeError(f"{quoted(text)} is not a name of 1 to 255 printable characters")
    return text


def _add_commands(subparsers: Any) -> None:
    discover = subparsers.add_parser("discover", help="List this host's devices, and which are delegated.")
    output = discover.add_mutually_exclusive_group().add_argument
    output("--format", choices=("table", "json"), default="table")
    output("--owner", choices=("nova",), help="Print the lines that let Nova sell cards that Cyborg cleans.")
    discover.add_argument("--sysfs-root", metavar="DIR", type=Path, help="Read this copy of /sys instead.")
    subparsers.add_parser("check-config", help="Check the configuration and policy files. Nothing starts.")
    auditing = subparsers.add_parser("audit", help="Compare the database with Placement and Nova.")
    add = auditing.add_argument
    add("--fix", action="store_true", help="Have the conductor repair what it may.")
    add("--host", dest="only_host", metavar="NAME", type=_name, help="Only this host's providers.")
    add("--rate", metavar="N", type=partial(_number, least=1), default=25, help="Providers a second (25).")
    add("--format", choices=("text", "json"), default="text")
    testing = subparsers.add_parser("selftest", help="Take an idle device through a tenant's whole cycle.")
    add = testing.add_argument
    add("device", metavar="DEVICE", type=_name, help="As discover lists it, or its provider's name.")
    add("--yes", action="store_true", help="Erase what is on it without asking.")
    retiring = subparsers.add_parser("retire", help="Forget a device or a host that is gone for good.")
    add = retiring.add_argument
    add("kind", choices=("device", "host"))
    add("target", metavar="NAME", type=_name, help="A host's name, or a device's UUID or provider's name.")
    add("--wait", metavar="SECONDS", type=partial(_number, least=0), default=30, help="For Placement (30).")


@command_line.program()
def main() -> None:
    conf = command_line.read_with_subcommands(_add_commands)
    # The commands say for themselves what the libraries would log.
    logging.disable()
    name = conf.command.name.replace("-", "_")
    sys.exit(import_module(f"cyborg.cmd.subcommands.{name}").run(conf))
