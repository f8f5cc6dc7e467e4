"""The steps of migrations. MySQL commits each by itself, so an interrupted upgrade finds some done."""

from typing import Any

import sqlalchemy as sa
from alembic import context, op

from cyborg.objects.errors import ConfigError


def required(name: str, column_type: Any) -> sa.Column[Any]:
    return sa.Column(name, column_type, nullable=False)


def add_table(name: str, *parts: sa.schema.SchemaItem) -> None:
    if not sa.inspect(op.get_bind()).has_table(name):
        op.create_table(name, *parts, mysql_engine=context.config.attributes["mysql_engine"])
    elif lacking := {part.name for part in parts if isinstance(part, sa.Column)} - _column_names(name):
        raise ConfigError(
            f"The database already has a table '{name}', which lacks {', '.join(sorted(lacking))}. "
            "If it is another program's, use another database. "
            "If an earlier release left it unfinished, run that release's 'cyborg-dbsync upgrade' first."
        )


def add_index(table: str, *columns: str) -> None:
    name = "_".join(("ix", table, *columns))
    if not sa.inspect(op.get_bind()).has_index(table, name):
        op.create_index(name, table, columns)


def add_column(table: str, column: sa.Column[Any]) -> None:
    if column.name not in _column_names(table):
        op.add_column(table, column)


def _column_names(table: str) -> set[str]:
    return {one["name"] for one in sa.inspect(op.get_bind()).get_columns(table)}
