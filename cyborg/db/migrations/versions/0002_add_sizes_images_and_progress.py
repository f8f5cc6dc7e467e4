"""Add sizes, images, progress and bind failures"""

import sqlalchemy as sa

from cyborg.db import types
from cyborg.db.migrations.steps import add_column, add_index, add_table, required

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    add_column("device", sa.Column("image", types.Json()))
    add_column("deployable", sa.Column("pool", types.Json()))
    add_column("deployable", sa.Column("bitstream_id", types.ExactText(36)))
    add_column("attach_handle", sa.Column("amount", sa.Integer(), nullable=False, server_default="1"))
    add_column("attach_handle", sa.Column("cells", types.Json()))
    add_column(
        "attach_handle", sa.Column("companion", sa.Boolean(), nullable=False, server_default=sa.false())
    )
    add_column("attach_handle", sa.Column("prepared_info", types.Json()))
    add_column("accelerator_request", sa.Column("settings", types.Json()))
    add_column("accelerator_request", sa.Column("bitstream", types.Json()))
    add_column("operation", sa.Column("bitstream", types.Json()))
    add_column("operation", sa.Column("percent", sa.Integer(), nullable=False, server_default="0"))
    add_table(
        "bind_failure",
        required("id", types.BigId),
        required("uuid", types.ExactText(36)),
        sa.Column("project_id", types.ExactText(255)),
        required("instance_uuid", types.ExactText(36)),
        required("reason", types.ExactText()),
        required("created_at", types.Timestamp),
        sa.Column("updated_at", types.Timestamp),
        sa.PrimaryKeyConstraint("id", name="pk_bind_failure"),
        sa.UniqueConstraint("uuid", name="uq_bind_failure_uuid"),
    )
    for column in ("created_at", "instance_uuid", "project_id"):
        add_index("bind_failure", column)
