"""The clouds.yaml that tells clients where cyborg-local listens, and keeps its token."""

import os
import re
import secrets
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Final

import yaml

from cyborg.common import text
from cyborg.common.files import write_durably
from cyborg.objects.errors import ConfigError

CLOUD: Final = "cyborg-local"
# Clients need some token, even where none is asked for.
_ANY_TOKEN: Final = "admin"
_TOKEN: Final = re.compile("[0-9a-f]{64}")


def token(path: Path) -> str:
    """The one in the file, so that clients outlive a restart; or else a new one."""
    try:
        kept = yaml.safe_load(text.read(path))["clouds"][CLOUD]["auth"]["token"]
        status = path.stat()
    except FileNotFoundError:
        return secrets.token_hex(32)
    except (OSError, ValueError, LookupError, TypeError, RecursionError, yaml.YAMLError):
        flaw = "is damaged"
    else:
        if not (isinstance(kept, str) and _TOKEN.fullmatch(kept)):
            flaw = "has no token of cyborg-local's making"
        elif status.st_mode & 0o077 or status.st_uid != os.geteuid():
            flaw = "is open to other users"
        else:
            return kept
    print(f"warning: {path} {flaw}, so it gets a new token. Replace any copy of it.", file=sys.stderr)
    return secrets.token_hex(32)


def write(path: Path, api_url: str, placement_url: str, token: str | None) -> None:
    cloud = {
        "auth_type": "admin_token",
        # Of the clients, only osc-placement ignores the overrides and uses this endpoint.
        "auth": {"token": token or _ANY_TOKEN, "endpoint": placement_url},
        "accelerator_endpoint_override": f"{api_url}/v2",
        "placement_endpoint_override": placement_url,
    }
    _write(path, cloud)


def write_login(path: Path, login: Mapping[str, str]) -> None:
    """For Keystone, whose catalog has the endpoints."""
    _write(path, {"auth_type": "password", "auth": dict(login)})


def _write(path: Path, cloud: Mapping[str, object]) -> None:
    try:
        write_durably(path, yaml.safe_dump({"clouds": {CLOUD: cloud}}), mode=0o600)
    except OSError as error:
        raise ConfigError(f"{path} cannot be written: {error.strerror}.") from None
