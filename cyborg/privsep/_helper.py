"""Everything that runs as root. The helper reads the delegation for itself, and refuses all else."""

from collections.abc import Sequence
from functools import cache

from oslo_config import cfg

from cyborg import conf as options
from cyborg.drivers.permits import direct_machine
from cyborg.host.control import Control
from cyborg.host.kernel import Kernel
from cyborg.privsep import sys_admin_pctxt


@cache
def _control() -> Control:
    options.register(cfg.CONF)
    return direct_machine(cfg.CONF, Kernel()).control


@sys_admin_pctxt.entrypoint
def serial_number(address: str) -> str | None:
    return _control().serial_number(address)


@sys_admin_pctxt.entrypoint
def host_use(address: str) -> str | None:
    return _control().host_use(address)


@sys_admin_pctxt.entrypoint
def why_busy(addresses: Sequence[str]) -> str | None:
    return _control().why_busy(addresses)


@sys_admin_pctxt.entrypoint
def bind_to_vfio(addresses: Sequence[str], variant: bool) -> None:
    _control().bind_to_vfio(addresses, variant)


@sys_admin_pctxt.entrypoint
def reset(addresses: Sequence[str]) -> None:
    _control().reset(addresses)


@sys_admin_pctxt.entrypoint
def keep_awake(addresses: Sequence[str], awake: bool) -> None:
    _control().keep_awake(addresses, awake)


@sys_admin_pctxt.entrypoint
def set_vf_count(address: str, count: int) -> None:
    _control().set_vf_count(address, count)


@sys_admin_pctxt.entrypoint
def why_mdev_busy(address: str, mdev_type: str, uuid: str) -> str | None:
    return _control().why_mdev_busy(address, mdev_type, uuid)


@sys_admin_pctxt.entrypoint
def create_mdev(address: str, mdev_type: str, uuid: str) -> None:
    _control().create_mdev(address, mdev_type, uuid)


@sys_admin_pctxt.entrypoint
def remove_mdev(address: str, mdev_type: str, uuid: str) -> None:
    _control().remove_mdev(address, mdev_type, uuid)
