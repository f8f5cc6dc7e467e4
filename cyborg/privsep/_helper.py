"""What runs as root. The helper reads the delegation for itself, and has only its drivers' actions."""

import sys
import threading
from functools import cache

from oslo_config import cfg

from cyborg import conf as options
from cyborg.conf import files, slips
from cyborg.drivers.machines import helpers_registry
from cyborg.host.kernel import Kernel
from cyborg.host.privileged.channel import Registry
from cyborg.privsep import sys_admin_pctxt

_starting = threading.Lock()


@cache
def _registry() -> Registry:
    options.register(cfg.CONF)
    files.make_index(cfg.CONF, sys.argv[1:], cfg.CONF.default_config_files, cfg.CONF.default_config_dirs)
    slips.check(cfg.CONF)
    return helpers_registry(cfg.CONF, Kernel())


@sys_admin_pctxt.entrypoint
def call(name: str, method_name: str, arguments: str) -> str:
    with _starting:
        registry = _registry()
    return registry.call(name, method_name, arguments)
