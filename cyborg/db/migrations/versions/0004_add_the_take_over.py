"""Add the take-over"""

import sqlalchemy as sa

from cyborg.db import types
from cyborg.db.migrations.steps import add_column, add_index, add_table, required

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    add_column("host", sa.Column("inherits", sa.Boolean(), nullable=False, server_default=sa.false()))
    add_column("deployable", sa.Column("inherited", types.Json()))
    add_column("accelerator_request", sa.Column("owner_check_due", types.Timestamp))
    add_index("accelerator_request", "owner_check_due")
    add_table(
        "takeover",
        required("id", sa.Integer()),
        required("uuid", types.ExactText(36)),
        required("fingerprint", types.ExactText(255)),
        required("created_at", types.Timestamp),
        sa.Column("updated_at", types.Timestamp),
        sa.PrimaryKeyConstraint("id", name="pk_takeover"),
        sa.UniqueConstraint("uuid", name="uq_takeover_uuid"),
    )
