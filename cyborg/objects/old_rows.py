"""The rows of the Cyborg that a take-over replaces, releases 4 to 17, as they are stored.

Nothing in them has been checked: any text may be malformed.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any


@dataclass(frozen=True, slots=True, kw_only=True)
class OldRow:
    id: int
    uuid: str
    created_at: datetime | None
    updated_at: datetime | None


@dataclass(frozen=True, slots=True, kw_only=True)
class OldAttribute(OldRow):
    deployable_id: int
    key: str
    value: str


@dataclass(frozen=True, slots=True, kw_only=True)
class OldHandle(OldRow):
    deployable_id: int
    in_use: bool | None
    attach_type: str
    attach_info: str
    # A Bound request has it, which `in_use` does not reliably say.
    is_held: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class OldDeployable(OldRow):
    device_id: int
    name: str
    num_accelerators: int
    rp_uuid: str | None
    driver_name: str | None
    bitstream_id: str | None
    attributes: tuple[OldAttribute, ...]
    handles: tuple[OldHandle, ...]

    @property
    def resource_class(self) -> str | None:
        return next((one.value for one in self.attributes if one.key == "rc"), None)


@dataclass(frozen=True, slots=True, kw_only=True)
class OldDevice(OldRow):
    type: str
    vendor: str
    model: str
    # The name of the compute node's root provider, which need not be the agent's [DEFAULT] host.
    hostname: str
    std_board_info: str | None
    vendor_board_info: str | None
    # Before release 11 there is no such column, and every device is enabled.
    status: str | None
    # Its control path's; None if it has none.
    cpid_info: str | None
    deployables: tuple[OldDeployable, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class OldProfile(OldRow):
    name: str
    profile_json: str
    description: str | None


@dataclass(frozen=True, slots=True, kw_only=True)
class OldRequest(OldRow):
    project_id: str | None
    state: str
    device_profile_id: int
    device_profile_group_id: int
    hostname: str | None
    device_rp_uuid: str | None
    instance_uuid: str | None
    attach_handle_id: int | None
    deployable_id: int | None


@dataclass(frozen=True, slots=True)
class OldRecords:
    devices: Sequence[OldDevice]
    profiles: Sequence[OldProfile]
    requests: Sequence[OldRequest]
    # Rows whose parent is gone, with their kind. SQLite does not prevent them.
    orphans: Sequence[tuple[str, OldRow]]


def json_object(text: str | None) -> dict[str, Any] | None:
    """What a text column holds, or None unless that is a JSON object."""
    try:
        value = json.loads(text or "")
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None
