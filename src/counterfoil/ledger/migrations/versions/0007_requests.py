"""How each recent request ended, so that a late attempt of it can't end otherwise."""

import sqlalchemy as sa
from alembic import op

from counterfoil.ledger.migrations.grants import grant_as_before

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.create_table(
        "counterfoil_requests",
        sa.Column("id", sa.Text(), primary_key=True),
        sa.Column("ending", sa.Text(), nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_index("counterfoil_requests_by_at", "counterfoil_requests", ["at"])
    grant_as_before("requests")
