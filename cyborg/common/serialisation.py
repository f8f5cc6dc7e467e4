"""Typed JSON for plain dataclasses: records on disk, calls to the privileged helper, and tools' output.

Unknown keys are ignored, unless the dataclass is marked `@closed`.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, Final, TypeVar, cast

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError, with_config

T = TypeVar("T")
closed: Final = with_config(ConfigDict(extra="forbid"))

_UNKNOWN_KEY = "unexpected_keyword_argument"
# pydantic's own words for these name Python's types.
_REASONS = {
    "missing": "it is missing",
    **dict.fromkeys(("dataclass_type", "dict_type"), "a mapping is needed"),
    **dict.fromkeys(("list_type", "tuple_type"), "a list is needed"),
}
_LONGEST_PATH = 100
# Making one takes milliseconds.
_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


class Malformed(ValueError):
    """The data does not have the expected type. The text names the field and the cause."""


def stored_as(key: str) -> Any:
    """Annotates a field whose key in JSON is not its name."""
    return Field(alias=key)


def to_json(value: object, kind: Any = Any, *, indent: int | None = None) -> str:
    """Give `kind` if any of its fields is `stored_as` another key."""
    return _adapter(kind).dump_json(value, indent=indent, by_alias=True).decode()


def from_json(text: str | bytes, kind: type[T]) -> T:
    """No value is converted: "7" is not a number, and 1 is not a boolean."""
    with _explained():
        return cast(T, _adapter(kind).validate_json(text, strict=True))


def from_parsed_json(data: object, kind: type[T]) -> T:
    # Only in JSON does pydantic's strict mode take a mapping for a dataclass, or a list for a tuple.
    return from_json(to_json(data), kind)


def from_strings(data: object, kind: type[T]) -> T:
    """For lists and mappings in which numbers and booleans are text too."""
    with _explained():
        return cast(T, _adapter(kind).validate_python(data))


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        # A misspelt key is both unknown and missing, and the first says more.
        first = min(error.errors(include_url=False), key=lambda one: one["type"] != _UNKNOWN_KEY)
        path = ".".join(map(str, first["loc"]))[:_LONGEST_PATH]
        if first["type"] == _UNKNOWN_KEY:
            raise Malformed(f"unknown field `{path}`") from None
        said = first["msg"].removeprefix("Value error, ")
        reason = _REASONS.get(first["type"], said[:1].lower() + said[1:])
        raise Malformed(f"field `{path}`: {reason}" if path else reason) from None
