"""How each recent request ended, so that a late attempt of it can't end otherwise."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"

# Without this, a worker whose role was granted only the earlier tables could no longer write.
GRANT_AS_BEFORE = """
DO $$ DECLARE given record; BEGIN
    FOR given IN
        SELECT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE CAST(CAST(grantee AS regrole) AS text) END AS who,
            CASE privilege_type WHEN 'SELECT' THEN 'SELECT' ELSE 'INSERT, UPDATE, DELETE' END AS what
        FROM pg_class, aclexplode(coalesce(relacl, acldefault('r', relowner)))
        WHERE oid = CAST('counterfoil_operations' AS regclass) AND privilege_type IN ('SELECT', 'INSERT')
    LOOP
        EXECUTE 'GRANT ' || given.what || ' ON counterfoil_requests TO ' || given.who;
    END LOOP;
END $$
"""


def upgrade() -> None:
    op.create_table(
        "counterfoil_requests",
        sa.Column("id", sa.Text(), primary_key=True),
        sa.Column("ending", sa.Text(), nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_index("counterfoil_requests_by_at", "counterfoil_requests", ["at"])
    if op.get_bind().dialect.name == "postgresql":
        op.execute(GRANT_AS_BEFORE)
