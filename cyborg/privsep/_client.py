"""The agent's way to the privileged helper, which starts on first use."""

import os
import shlex
import sys
from pathlib import Path

from oslo_config import cfg
from oslo_privsep import daemon

from cyborg.conf import files
from cyborg.host.errors import HostError
from cyborg.host.privileged.channel import Channel
from cyborg.objects.errors import ConfigError
from cyborg.privsep import _helper, sys_admin_pctxt


def helper_channel(conf: cfg.ConfigOpts) -> Channel:
    # sudo's own search path lacks a virtual environment.
    beside_python = Path(sys.executable).with_name("privsep-helper")
    sys_admin_pctxt.file_arguments = files.index_of(conf).as_arguments()
    command = [
        *(["sudo", "-n"] if os.geteuid() else []),
        str(beside_python) if beside_python.exists() else beside_python.name,
        *sys_admin_pctxt.file_arguments,
    ]
    sys_admin_pctxt.socket_link = Path(conf.agent.helper_socket) if conf.agent.helper_socket else None
    cfg.CONF.set_default(
        "helper_command", shlex.join(command).replace("$", "$$"), sys_admin_pctxt.cfg_section
    )
    return _call


def _call(name: str, method_name: str, arguments: str) -> str:
    try:
        return str(_helper.call(name, method_name, arguments))
    except (daemon.FailedToDropPrivileges, OSError, EOFError) as error:
        raise HostError(
            f"The privileged helper does not run ({error}); see the sudoers rule, [agent] helper_socket "
            "and [cyborg_sys_admin]."
        ) from None
    except ConfigError as error:
        raise HostError(f"The privileged helper refuses its configuration: {error.message}") from None
