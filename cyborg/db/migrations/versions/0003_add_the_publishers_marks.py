"""Add the publisher's marks"""

import sqlalchemy as sa

from cyborg.db import types
from cyborg.db.migrations.steps import add_column, add_index

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    add_column(
        "deployable", sa.Column("publish_urgent", sa.Boolean(), nullable=False, server_default=sa.false())
    )
    add_column("deployable", sa.Column("capacity_revision", types.BigId))
    add_column("deployable", sa.Column("published_digest", types.ExactText(255)))
    add_column("deployable", sa.Column("published_at", types.Timestamp))
    add_index("deployable", "publish_urgent", "publish_due")
