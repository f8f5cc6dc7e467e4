"""Add sizes, images and progress"""

from typing import Any

import sqlalchemy as sa
from alembic import op

from cyborg.db import types

revision = "0002"
down_revision = "0001"


# MySQL commits each of these by itself, so an interrupted upgrade finds some of them done.
def _add(table: str, column: sa.Column[Any]) -> None:
    if column.name not in {one["name"] for one in sa.inspect(op.get_bind()).get_columns(table)}:
        op.add_column(table, column)


def upgrade() -> None:
    _add("device", sa.Column("image", types.Json()))
    _add("deployable", sa.Column("pool", types.Json()))
    _add("deployable", sa.Column("bitstream_id", types.ExactText(36)))
    _add("attach_handle", sa.Column("amount", sa.Integer(), nullable=False, server_default="1"))
    _add("attach_handle", sa.Column("cells", types.Json()))
    _add("attach_handle", sa.Column("prepared_info", types.Json()))
    _add("accelerator_request", sa.Column("settings", types.Json()))
    _add("accelerator_request", sa.Column("bitstream", types.Json()))
    _add("operation", sa.Column("bitstream", types.Json()))
    _add("operation", sa.Column("percent", sa.Integer(), nullable=False, server_default="0"))
