"""Add what was retired"""

import sqlalchemy as sa

from cyborg.db import types
from cyborg.db.migrations.steps import add_index, add_table, required

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    own_columns = {
        "retired_provider": [
            required("name", types.ExactText(255)),
            required("is_root", sa.Boolean()),
            required("owned_traits", types.Json()),
            required("owned_classes", types.Json()),
            required("due", types.Timestamp),
            sa.Column("obstacle", types.ExactText()),
            required("is_done", sa.Boolean()),
        ],
        "retired_card": [
            required("ids", types.ExactText(255)),
            sa.Column("serial", types.ExactText(255)),
            required("host_name", types.ExactText(255)),
            required("address", types.ExactText(255)),
        ],
    }
    for table, columns in own_columns.items():
        add_table(
            table,
            required("id", sa.Integer()),
            required("uuid", types.ExactText(36)),
            *columns,
            required("created_at", types.Timestamp),
            sa.Column("updated_at", types.Timestamp),
            sa.PrimaryKeyConstraint("id", name=f"pk_{table}"),
            sa.UniqueConstraint("uuid", name=f"uq_{table}_uuid"),
        )
    add_index("retired_provider", "due")
    add_index("retired_card", "ids")
