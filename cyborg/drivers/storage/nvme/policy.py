"""Which erase a disk gets."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from typing import Final

from cyborg.drivers.support import device_spec
from cyborg.drivers.support.device_spec import DeviceSpec
from cyborg.objects import names


class EraseMethod(StrEnum):
    """Strongest first."""

    SANITIZE_CRYPTO = "sanitize with crypto erase"
    SANITIZE_BLOCK = "sanitize with block erase"
    FORMAT_CRYPTO = "format with crypto erase"
    FORMAT_ERASE = "format with user data erase"
    ZEROES = "write zeroes"


# What the controller calls each: a sanitize action, or a format's secure erase setting.
SANITIZE_ACTIONS: Final = {EraseMethod.SANITIZE_CRYPTO: 4, EraseMethod.SANITIZE_BLOCK: 2}
FORMAT_SETTINGS: Final = {EraseMethod.FORMAT_CRYPTO: 2, EraseMethod.FORMAT_ERASE: 1}
# Nothing but the disk's word stands behind these, and they should leave zeroes. So every byte is read back.
READ_BACK_IN_FULL: Final = frozenset({EraseMethod.FORMAT_ERASE, EraseMethod.ZEROES})
_TRAITS = {
    EraseMethod.SANITIZE_CRYPTO: "HW_NVME_CES",
    EraseMethod.SANITIZE_BLOCK: "HW_NVME_BES",
    EraseMethod.ZEROES: "HW_NVME_WZS",
}
# OpenStack 2026.1 does not have these, and its Placement would refuse a disk that had one.
TRAITS: Final = {method: trait for method, trait in _TRAITS.items() if names.is_trait(trait)}

_CRYPTO = {EraseMethod.SANITIZE_CRYPTO, EraseMethod.FORMAT_CRYPTO}
_ACTIONS = {"auto": {*EraseMethod}, "sanitize": {*SANITIZE_ACTIONS}, "zero": {EraseMethod.ZEROES}}
_STRATEGIES = {"auto": {*EraseMethod}, "crypto": _CRYPTO, "block": {*EraseMethod} - _CRYPTO}

MAX_TIMEOUT: Final = 7 * 86400
SPEC_KEYS: Final[Mapping[str, device_spec.Parser]] = {
    "clear_action": device_spec.one_of(*_ACTIONS),
    "clear_strategy": device_spec.one_of(*_STRATEGIES),
    "clean_unasked": device_spec.boolean,
    "erase_after_move": device_spec.boolean,
    "cleanup_timeout": partial(
        device_spec.count, least=1, most=MAX_TIMEOUT, what="a whole number of seconds"
    ),
    "allow_unerased_memory": device_spec.boolean,
}


@dataclass(frozen=True, slots=True)
class ErasePolicy:
    action: str
    strategy: str

    @classmethod
    def of(cls, spec: DeviceSpec) -> "ErasePolicy":
        return cls(spec.extras.get("clear_action", "auto"), spec.extras.get("clear_strategy", "auto"))

    def choose(self, offered: list[EraseMethod]) -> EraseMethod | None:
        allowed = _ACTIONS[self.action] & _STRATEGIES[self.strategy]
        return next((method for method in EraseMethod if method in allowed and method in offered), None)

    def why_none(self, offered: list[EraseMethod]) -> str:
        if not offered:
            return "it offers no way to erase it"
        return f"{self} allows none of its ways to erase it ({', '.join(offered)})"

    def __str__(self) -> str:
        return f"clear_action {self.action} with clear_strategy {self.strategy}"
