"""cyborg-manage discover"""

import sys
from pathlib import Path

from oslo_config import cfg

from cyborg import conf as options
from cyborg.cmd.machines import configured_machine
from cyborg.drivers.machines import direct_machine
from cyborg.host.errors import HostError
from cyborg.manage.discovering.discovery import Discovery
from cyborg.manage.discovering.sysfs_copy import kernel_of
from cyborg.objects.errors import ConfigError


def _sysfs_at(directory: Path) -> Path:
    for candidate in (directory, directory / "sys"):
        if (candidate / "bus/pci/devices").is_dir():
            return candidate.resolve()
    raise ConfigError(f"--sysfs-root: {directory} has no bus/pci/devices.")


def run(conf: cfg.ConfigOpts) -> int:
    options.check(conf)
    root = conf.command.sysfs_root
    machine = direct_machine(conf, kernel_of(_sysfs_at(root))) if root else configured_machine(conf)
    try:
        discovery = Discovery(conf, machine, is_live=root is None)
    except (HostError, OSError) as error:
        sys.exit(f"error: {error}")
    for reason in discovery.warnings:
        print(f"warning: {reason}", file=sys.stderr)
    if conf.command.owner:
        print(discovery.as_lines_for_nova())
    else:
        print(discovery.as_json() if conf.command.format == "json" else discovery.as_table())
    return 0
