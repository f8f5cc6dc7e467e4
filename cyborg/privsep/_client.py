"""The agent's way to the privileged helper, which starts on first use."""

import os
import shlex
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from oslo_config import cfg
from oslo_privsep import daemon

from cyborg.host.errors import HostError
from cyborg.privsep import _helper, sys_admin_pctxt

A = TypeVar("A")
R = TypeVar("R")


class HelperControl:
    def __init__(self, conf: cfg.ConfigOpts) -> None:
        # sudo's own search path lacks a virtual environment.
        beside_python = Path(sys.executable).with_name("privsep-helper")
        command = [
            *(["sudo", "-n"] if os.geteuid() else []),
            str(beside_python) if beside_python.exists() else beside_python.name,
            *(word for name in conf.config_file for word in ("--config-file", name)),
            *(word for name in conf.config_dirs for word in ("--config-dir", name)),
        ]
        cfg.CONF.set_default(
            "helper_command", shlex.join(command).replace("$", "$$"), sys_admin_pctxt.cfg_section
        )

    def serial_number(self, address: str) -> str | None:
        return _call(_helper.serial_number, address)

    def why_busy(self, addresses: Sequence[str]) -> str | None:
        return _call(_helper.why_busy, list(addresses))

    def bind_to_vfio(self, addresses: Sequence[str]) -> None:
        _call(_helper.bind_to_vfio, list(addresses))

    def reset(self, addresses: Sequence[str]) -> None:
        _call(_helper.reset, list(addresses))


def _call(function: Callable[[A], R], argument: A) -> R:
    try:
        return function(argument)
    except (daemon.FailedToDropPrivileges, OSError, EOFError) as error:
        raise HostError(f"The privileged helper does not run ({error}); see [cyborg_sys_admin].") from None
