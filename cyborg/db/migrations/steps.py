"""The steps of migrations. MySQL commits each by itself, so an interrupted upgrade finds some done."""

from typing import Any

import sqlalchemy as sa
from alembic import context, op


def required(name: str, column_type: Any) -> sa.Column[Any]:
    return sa.Column(name, column_type, nullable=False)


def add_table(name: str, *parts: sa.schema.SchemaItem) -> None:
    if not sa.inspect(op.get_bind()).has_table(name):
        op.create_table(name, *parts, mysql_engine=context.config.attributes["mysql_engine"])


def add_index(table: str, *columns: str) -> None:
    name = "_".join(("ix", table, *columns))
    if not sa.inspect(op.get_bind()).has_index(table, name):
        op.create_index(name, table, columns)


def add_column(table: str, column: sa.Column[Any]) -> None:
    if column.name not in {one["name"] for one in sa.inspect(op.get_bind()).get_columns(table)}:
        op.add_column(table, column)
