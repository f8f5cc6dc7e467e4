"""cyborg-manage"""

import logging
import sys
from pathlib import Path
from typing import Any

from oslo_config import cfg

from cyborg import conf as options
from cyborg.agent.discovery import Discovery
from cyborg.api import app
from cyborg.cmd import startup
from cyborg.cmd.machines import configured_machine
from cyborg.db import engine
from cyborg.drivers.permits import direct_machine
from cyborg.host.errors import HostError
from cyborg.host.kernel import Kernel
from cyborg.manage import check, findings
from cyborg.objects.errors import ConfigError


def _add_commands(subparsers: Any) -> None:
    discover = subparsers.add_parser("discover", help="List this host's devices, and which are delegated.")
    discover.add_argument("--format", choices=("table", "json"), default="table")
    discover.add_argument("--sysfs-root", metavar="DIR", type=Path, help="Read this copy of /sys instead.")
    subparsers.add_parser("check-config", help="Check the configuration and policy files. Nothing starts.")


def _sysfs_at(directory: Path) -> Path:
    for candidate in (directory, directory / "sys"):
        if (candidate / "bus/pci/devices").is_dir():
            return candidate.resolve()
    raise ConfigError(f"--sysfs-root: {directory} has no bus/pci/devices.")


def _discover(conf: cfg.ConfigOpts) -> int:
    root = conf.command.sysfs_root
    machine = direct_machine(conf, Kernel(_sysfs_at(root))) if root else configured_machine(conf)
    try:
        discovery = Discovery(conf, machine, with_stores=root is None)
    except HostError as error:
        sys.exit(f"error: {error}")
    for reason in discovery.could_not_look:
        print(f"warning: {reason}", file=sys.stderr)
    print(discovery.as_json() if conf.command.format == "json" else discovery.as_table())
    return 0


def _check_config(conf: cfg.ConfigOpts) -> int:
    # The libraries would warn of the same things, without the lines.
    logging.disable()
    found = check.check(conf)
    print(findings.as_text(conf, found))
    return findings.exit_code(found)


@startup.program
def main() -> None:
    conf = cfg.CONF
    conf.register_cli_opt(cfg.SubCommandOpt("command", handler=_add_commands))
    startup.read_options(conf, sys.argv[1:], engine.register_options, app.register_options)
    if conf.command.name is None:
        conf.print_help(sys.stderr)
        sys.exit(2)
    if conf.command.name == "check-config":
        sys.exit(_check_config(conf))
    options.check(conf)
    sys.exit({"discover": _discover}[conf.command.name](conf))
