"""Column types that behave the same on MariaDB, MySQL, PostgreSQL and SQLite."""

import json
import re
from collections.abc import Callable
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Any, Protocol, Self

import sqlalchemy as sa
from sqlalchemy.dialects import mysql

Timestamp = sa.DateTime().with_variant(mysql.DATETIME(fsp=6), "mysql", "mariadb")
# For tables that gain a row with every allocation. SQLite counts up only a plain INTEGER.
BigId = sa.BigInteger().with_variant(sa.Integer(), "sqlite")

_ESCAPED = re.compile("\x01([01])")
_EPOCH, _SECOND = datetime(1970, 1, 1), timedelta(seconds=1)


def _text_type(dialect: sa.Dialect, length: int | None) -> sa.types.TypeEngine[str]:
    if dialect.name not in ("mysql", "mariadb"):
        return sa.Text()
    # The default collations ignore case and trailing spaces.
    collation = "utf8mb4_nopad_bin" if getattr(dialect, "is_mariadb", False) else "utf8mb4_0900_bin"
    if length is None:
        return mysql.MEDIUMTEXT(charset="utf8mb4", collation=collation)
    return mysql.VARCHAR(length, charset="utf8mb4", collation=collation)


def _unescaped(value: str | None) -> str | None:
    return value and _ESCAPED.sub(lambda escape: chr(int(escape[1])), value)


class ExactText(sa.TypeDecorator[str]):
    """Any Unicode text, compared exactly. PostgreSQL cannot store NUL, so it is escaped there."""

    impl = sa.String
    cache_ok = True

    def __init__(self, length: int | None = None) -> None:
        super().__init__(length)
        self.length = length

    def load_dialect_impl(self, dialect: sa.Dialect) -> sa.types.TypeEngine[str]:
        return _text_type(dialect, self.length)

    def process_bind_param(self, value: str | None, dialect: sa.Dialect) -> str | None:
        if value is None or dialect.name != "postgresql":
            return value
        return value.replace("\x01", "\x011").replace("\x00", "\x010")

    def result_processor(self, dialect: sa.Dialect, coltype: object) -> Callable[[Any], str | None] | None:
        return _unescaped if dialect.name == "postgresql" else None


def epoch_seconds(moment: datetime) -> int:
    return (moment - _EPOCH) // _SECOND


class WholeSeconds(sa.TypeDecorator[datetime]):
    """A time kept as a number, so that every database can do sums with it."""

    impl = sa.BigInteger
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: sa.Dialect) -> int | None:
        return None if value is None else epoch_seconds(value)

    def process_result_value(self, value: int | None, dialect: sa.Dialect) -> datetime | None:
        return None if value is None else _EPOCH + value * _SECOND


class Json(sa.TypeDecorator[Any]):
    """JSON kept as text, since native JSON types reorder keys and refuse some strings."""

    impl = sa.Text
    cache_ok = True

    def load_dialect_impl(self, dialect: sa.Dialect) -> sa.types.TypeEngine[str]:
        return _text_type(dialect, None)

    def process_bind_param(self, value: Any, dialect: sa.Dialect) -> str:
        return json.dumps(value)

    def process_result_value(self, value: str | None, dialect: sa.Dialect) -> Any:
        return None if value is None else json.loads(value)


class Plain(Protocol):
    """A value with fields, which converts to and from what JSON can hold."""

    def plain(self) -> dict[str, Any]: ...

    @classmethod
    def from_plain(cls, data: dict[str, Any]) -> Self: ...


class TypedJson(Json):
    """A JSON object that is read as an instance of `kind`. To change one, assign another."""

    cache_ok = True
    hashable = False

    def __init__(self, kind: type[Plain]) -> None:
        super().__init__()
        self.kind = kind

    def process_bind_param(self, value: Plain | None, dialect: sa.Dialect) -> str:
        return super().process_bind_param(None if value is None else value.plain(), dialect)

    def process_result_value(self, value: str | None, dialect: sa.Dialect) -> Plain | None:
        data = super().process_result_value(value, dialect)
        return None if data is None else self.kind.from_plain(data)


def choice(choices: type[StrEnum]) -> sa.Enum:
    """An enum stored as its value in a plain string. Once it is released, it gains no member."""
    return sa.Enum(
        choices, native_enum=False, length=32, values_callable=lambda enum: [item.value for item in enum]
    )
