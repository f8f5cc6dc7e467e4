"""The agent's way to the privileged helper, which starts on first use."""

import os
import shlex
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar, TypeVarTuple

from oslo_config import cfg
from oslo_privsep import daemon

from cyborg.host.errors import HostError
from cyborg.privsep import _helper, sys_admin_pctxt

A = TypeVarTuple("A")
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

    def host_use(self, address: str) -> str | None:
        return _call(_helper.host_use, address)

    def why_busy(self, addresses: Sequence[str]) -> str | None:
        return _call(_helper.why_busy, addresses)

    def bind_to_vfio(self, addresses: Sequence[str], variant: bool) -> None:
        _call(_helper.bind_to_vfio, addresses, variant)

    def reset(self, addresses: Sequence[str]) -> None:
        _call(_helper.reset, addresses)

    def keep_awake(self, addresses: Sequence[str], awake: bool) -> None:
        _call(_helper.keep_awake, addresses, awake)

    def set_vf_count(self, address: str, count: int) -> None:
        _call(_helper.set_vf_count, address, count)

    def why_mdev_busy(self, address: str, mdev_type: str, uuid: str) -> str | None:
        return _call(_helper.why_mdev_busy, address, mdev_type, uuid)

    def create_mdev(self, address: str, mdev_type: str, uuid: str) -> None:
        _call(_helper.create_mdev, address, mdev_type, uuid)

    def remove_mdev(self, address: str, mdev_type: str, uuid: str) -> None:
        _call(_helper.remove_mdev, address, mdev_type, uuid)


def _call(function: Callable[[*A], R], *arguments: *A) -> R:
    try:
        return function(*arguments)
    except (daemon.FailedToDropPrivileges, OSError, EOFError) as error:
        raise HostError(f"The privileged helper does not run ({error}); see [cyborg_sys_admin].") from None
