"""The option that says where Fabric Manager listens."""

import re
from typing import Final

from oslo_config import cfg
from oslo_utils import netutils

from cyborg.objects.errors import ConfigError, quoted

USUAL_SOCKET: Final = "/run/nvidia-fabricmanager/socket"
FABRIC_MANAGER: Final = cfg.StrOpt(
    "fabric_manager",
    help=f"Where NVIDIA's Fabric Manager listens: the path of its Unix socket, such as {USUAL_SOCKET}, "
    'IPV4:PORT, or CID:PORT for a vsock. A device_spec with "fabric": "shared" needs it. There is no '
    "default, since Fabric Manager's own is the port of cyborg-api.",
)
_MAX_SOCKET_PATH, _MAX_PORT = 107, 65535


def fabric_manager_address(conf: cfg.ConfigOpts, section: str, *, is_needed: bool) -> str | None:
    option, address = f"[{section}] fabric_manager", conf[section].fabric_manager
    if not address and is_needed:
        raise ConfigError.about(
            option, f'a device_spec has "fabric": "shared", so say where it listens, such as {USUAL_SOCKET}.'
        )
    if address and not _is_fabric_manager_address(address):
        raise ConfigError.about(
            option,
            f"{quoted(address)} is not IPV4:PORT, CID:PORT, or an absolute path of up to "
            f"{_MAX_SOCKET_PATH} bytes.",
        )
    return address or None


def _is_fabric_manager_address(text: str) -> bool:
    if text.startswith("/"):
        return text.isprintable() and len(text.encode()) <= _MAX_SOCKET_PATH
    if not (parts := re.fullmatch(r"(?:[0-9]{1,9}|([0-9.]+)):([0-9]{1,5})", text)):
        return False
    return 0 < int(parts[2]) <= _MAX_PORT and (parts[1] is None or netutils.is_valid_ipv4(parts[1]))
