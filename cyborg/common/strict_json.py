"""What the json module lets pass, and would silently resolve."""

from collections.abc import Iterable
from typing import Any

from cyborg.objects.errors import quoted


class RepeatedKey(ValueError):
    def __init__(self, key: str) -> None:
        super().__init__(f"the key {quoted(key)} is given twice")
        self.key = key


def without_repeats(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """An `object_pairs_hook`. By itself, json keeps the last value of a repeated key."""
    members: dict[str, Any] = {}
    for key, value in pairs:
        if key in members:
            raise RepeatedKey(key)
        members[key] = value
    return members
