"""Reading the `info` of an attach handle."""

from collections.abc import Mapping

_LIMITS = {"domain": 0xFFFFFFFF, "bus": 0xFF, "device": 0x1F, "function": 7}


def pci_address(info: Mapping[str, object]) -> str | None:
    """As 0000:3b:00.0, however its parts are padded. None if a part is missing or out of range."""
    try:
        parts = {name: int(str(info[name]), 16) for name in _LIMITS}
    except (KeyError, ValueError):
        return None
    is_sound = all(0 <= parts[name] <= limit for name, limit in _LIMITS.items())
    return "{domain:04x}:{bus:02x}:{device:02x}.{function:x}".format_map(parts) if is_sound else None
