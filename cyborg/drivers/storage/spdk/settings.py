"""What a delegation and a request may say about an SPDK volume."""

import ipaddress
import re
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum, auto
from functools import partial
from pathlib import PurePosixPath
from typing import Final, Self

from cyborg.drivers.storage.volumes import store_name
from cyborg.drivers.support import device_spec
from cyborg.drivers.support.device_spec import DeviceSpec
from cyborg.host.errors import DeviceUnavailable
from cyborg.objects.errors import quoted

_LONGEST_NAME = 63
_LONGEST_NQN = 223
_LABEL = "[A-Za-z]([A-Za-z0-9-]{0,61}[A-Za-z0-9])?"
_UUID_NQN = "nqn.2014-08.org.nvmexpress:uuid:"
_NQN = re.compile(
    rf"{re.escape(_UUID_NQN)}[0-9a-fA-F]{{8}}(-[0-9a-fA-F]{{4}}){{3}}-[0-9a-fA-F]{{12}}"
    rf"|(?!{re.escape(_UUID_NQN)})nqn\.[0-9]{{4}}-[0-9]{{2}}\.{_LABEL}(\.{_LABEL})*:[!-~]+"
)


class Export(StrEnum):
    VHOST = auto()
    NVMEOF = auto()


@dataclass(frozen=True, slots=True)
class StoreSettings:
    socket: str
    # The first is the default.
    exports: tuple[Export, ...]
    # As SPDK takes it.
    listener: Mapping[str, str] | None
    allow_unflushed: bool

    @classmethod
    def of(cls, spec: DeviceSpec) -> Self:
        """Raises ValueError."""
        given = spec.extras
        exports = given.get("exports", (Export.VHOST,))
        if (Export.NVMEOF in exports) != ("listen_address" in given):
            raise ValueError("needs both or neither of 'listen_address' and the export nvmeof")
        listener = None
        if address := given.get("listen_address"):
            listener = {
                "trtype": given.get("transport", "tcp").upper(),
                "adrfam": f"IPv{address.version}",
                "traddr": str(address),
                "trsvcid": str(given.get("listen_port", 4420)),
            }
        return cls(
            given.get("socket", "var/tmp/spdk.sock"), exports, listener, given.get("allow_unflushed", False)
        )

    def checked_export(self, asked: str | None, host_nqn: str | None) -> Export:
        """What it refuses is the request's fault, which must not take the store off offer."""
        if asked is not None and asked not in self.exports:
            raise DeviceUnavailable(
                f"accel:export is {quoted(asked)}, and this store has {' and '.join(self.exports)}."
            )
        export = Export(asked or self.exports[0])
        if export is Export.NVMEOF:
            _check_nqn(host_nqn)
        return export


def _check_nqn(nqn: str | None) -> None:
    if not nqn:
        raise DeviceUnavailable("An NVMe-oF volume needs its consumer's NQN: bind it with /host_nqn.")
    if len(nqn) > _LONGEST_NQN or not _NQN.fullmatch(nqn):
        raise DeviceUnavailable(
            f"The host NQN {quoted(nqn)} is not like nqn.2026-01.com.example:name or {_UUID_NQN}UUID, "
            f"in at most {_LONGEST_NQN} ASCII characters with no spaces."
        )


def _socket(value: object) -> str:
    """Relative to the host's root."""
    path = PurePosixPath(device_spec.text(value))
    if not (path.root and ".." not in path.parts and re.fullmatch(r"[ -~]{1,80}", path.name)):
        raise ValueError("must be an absolute path without '..', with a file name of at most 80 characters")
    return str(path).lstrip("/")


def _exports(value: object) -> tuple[Export, ...]:
    given = value.split(",") if isinstance(value, str) else value
    if not (isinstance(given, list) and given):
        raise ValueError(f"must be an array of {' and '.join(Export)}")
    return tuple(dict.fromkeys(Export(device_spec.one_of(*Export)(one)) for one in given))


def _listen_address(value: object) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    try:
        address = ipaddress.ip_address(device_spec.text(value))
    except ValueError:
        raise ValueError("must be an IP address") from None
    if address.is_unspecified:
        raise ValueError("must be an address that consumers can connect to")
    return address


SPEC_KEYS: Final[Mapping[str, device_spec.Parser]] = {
    "lvstore": store_name(_LONGEST_NAME),
    "socket": _socket,
    "exports": _exports,
    "transport": device_spec.one_of("tcp", "rdma"),
    "listen_address": _listen_address,
    "listen_port": partial(device_spec.count, least=1, most=0xFFFF),
    "allow_unflushed": device_spec.boolean,
}
