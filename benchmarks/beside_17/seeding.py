"""Filling a contender's tables with copies of one real device and the request that holds it."""

from typing import NamedTuple

from benchmarks.beside_17.contenders import Contender, Ours

_FIRST_ID = 10_000_000
_ID = f"{_FIRST_ID} + seq"
_HOST_ID = f"{_FIRST_ID} + (seq + 7) DIV 8"
_HOST_NAME = "CONCAT('copy', (seq + 7) DIV 8)"


class _Copy(NamedTuple):
    table: str
    # An SQL condition that picks the original.
    original: str
    changes: dict[str, str]
    devices_per_row: int = 1


def _uuid(kind: int) -> str:
    return f"CONCAT('c091000{kind}-0000-4000-8000-', LPAD(seq, 12, '0'))"


_PROVIDER, _SERVER = _uuid(1), _uuid(2)
_NAME = "CONCAT('copy', seq)"
_OURS = (
    # The copies have no agent and no provider, so nothing may fall due for them.
    _Copy("host", "TRUE", {"name": _NAME, "hostname": _NAME, "alive_until": "'2999-01-01'"}, 8),
    _Copy("device", "TRUE", {"host_id": _HOST_ID, "address": _NAME}),
    _Copy(
        "deployable",
        "TRUE",
        {"device_id": _ID, "name": _NAME, "provider_uuid": _PROVIDER, "audit_due": "'2999-01-01'"}
        | {"publish_due": "NULL"},
    ),
    _Copy("attribute", "TRUE", {"deployable_id": _ID}),
    _Copy("attach_handle", "state = 'held'", {"deployable_id": _ID}),
    _Copy(
        "accelerator_request",
        "state = 'Bound'",
        dict.fromkeys(("device_id", "deployable_id", "handle_id"), _ID)
        | {"hostname": _HOST_NAME, "provider_uuid": _PROVIDER, "instance_uuid": _SERVER},
    ),
)
_CYBORG_17 = (
    _Copy("devices", "TRUE", {"hostname": _HOST_NAME}),
    _Copy("controlpath_ids", "TRUE", {"device_id": _ID}),
    _Copy("deployables", "TRUE", {"device_id": _ID, "name": _NAME, "rp_uuid": _PROVIDER}),
    _Copy("attributes", "TRUE", {"deployable_id": _ID}),
    _Copy("attach_handles", "in_use", {"deployable_id": _ID, "cpid_id": _ID}),
    _Copy(
        "extended_accelerator_requests",
        "state = 'Bound'",
        dict.fromkeys(("deployable_id", "attach_handle_id"), _ID)
        | {"hostname": _HOST_NAME, "device_rp_uuid": _PROVIDER, "instance_uuid": _SERVER},
    ),
)


def fill(contender: Contender, first: int, last: int) -> None:
    """Add the held devices of these numbers, eight to a host. One real request must be Bound."""
    for copy in _OURS if isinstance(contender, Ours) else _CYBORG_17:
        columns = [name for name, *_ in contender.sql(f"SHOW COLUMNS FROM $.{copy.table}")]
        changes = {"id": _ID, "uuid": _uuid(0), **copy.changes}
        values = ", ".join(changes.get(name, f"`{name}`") for name in columns)
        original = f"SELECT * FROM $.{copy.table} WHERE {copy.original} ORDER BY id LIMIT 1"
        low, high = (-(-number // copy.devices_per_row) for number in (first, last))
        contender.sql(
            f"INSERT INTO $.{copy.table} SELECT {values} FROM ({original}) AS original, $.seq_{low}_to_{high}"
        )
        contender.sql(f"ANALYZE TABLE $.{copy.table}")
