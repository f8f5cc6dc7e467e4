"""cyborg-manage"""

import sys
from pathlib import Path
from typing import Any

from oslo_config import cfg

from cyborg.agent.discovery import Discovery
from cyborg.cmd import startup
from cyborg.cmd.machines import configured_machine
from cyborg.drivers.permits import direct_machine
from cyborg.host.errors import HostError
from cyborg.host.kernel import Kernel
from cyborg.objects.errors import ConfigError


def _add_commands(subparsers: Any) -> None:
    discover = subparsers.add_parser(
        "discover", help="List this host's PCI devices, and which are delegated."
    )
    discover.add_argument("--format", choices=("table", "json"), default="table")
    discover.add_argument("--sysfs-root", metavar="DIR", type=Path, help="Read this copy of /sys instead.")


def _sysfs_at(directory: Path) -> Path:
    for candidate in (directory, directory / "sys"):
        if (candidate / "bus/pci/devices").is_dir():
            return candidate.resolve()
    raise ConfigError(f"--sysfs-root: {directory} has no bus/pci/devices.")


@startup.program
def main() -> None:
    cfg.CONF.register_cli_opt(cfg.SubCommandOpt("command", handler=_add_commands))
    conf = startup.load_options(cfg.CONF, sys.argv[1:])
    if conf.command.name is None:
        conf.print_help(sys.stderr)
        sys.exit(2)
    root = conf.command.sysfs_root
    machine = direct_machine(conf, Kernel(_sysfs_at(root))) if root else configured_machine(conf)
    try:
        discovery = Discovery(conf, machine)
    except HostError as error:
        sys.exit(f"error: {error}")
    print(discovery.as_json() if conf.command.format == "json" else discovery.as_table())
