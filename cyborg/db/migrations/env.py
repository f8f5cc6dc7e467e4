"""Run by alembic, on the connection that `cyborg.db.migration` hands it."""

from functools import partial
from typing import Literal

import sqlalchemy as sa
from alembic import context

from cyborg.db.migration import VERSION_TABLE
from cyborg.db.models import Base, exists_on


def _is_ours(name: str | None, kind: str, parents: object) -> bool:
    return kind != "table" or name in Base.metadata.tables


def _render(kind: str, item: object, autogenerating: object) -> str | Literal[False]:
    shorthands = {sa.DateTime: "types.Timestamp", sa.BigInteger: "types.BigId", sa.Enum: "sa.String(32)"}
    return next((text for column_type, text in shorthands.items() if isinstance(item, column_type)), False)


context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=Base.metadata,
    version_table=VERSION_TABLE,
    include_name=_is_ours,
    include_object=partial(exists_on, context.config.attributes["connection"].dialect),
    render_item=_render,
    user_module_prefix="types.",
)
with context.begin_transaction():
    context.run_migrations()
