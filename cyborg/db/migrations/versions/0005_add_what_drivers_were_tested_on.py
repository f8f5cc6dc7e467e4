"""Add what drivers were tested on"""

import sqlalchemy as sa

from cyborg.db.migrations.steps import add_column

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    add_column("device", sa.Column("tested_on", sa.String(32)))
