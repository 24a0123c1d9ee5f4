"""Privileges on the tables that a migration adds. Released migrations run this too."""

from alembic import op

_AS_ON_OPERATIONS = """
DO $$ DECLARE given record; BEGIN
    FOR given IN
        SELECT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE CAST(CAST(grantee AS regrole) AS text) END AS who,
            CASE privilege_type WHEN 'SELECT' THEN 'SELECT' ELSE 'INSERT, UPDATE, DELETE' END AS what
        FROM pg_class, aclexplode(coalesce(relacl, acldefault('r', relowner)))
        WHERE oid = CAST('counterfoil_operations' AS regclass) AND privilege_type IN ('SELECT', 'INSERT')
    LOOP
        EXECUTE 'GRANT ' || given.what || ' ON {tables} TO ' || given.who;
    END LOOP;
END $$
"""


def grant_as_before(*tables: str) -> None:
    """Without this, a worker whose role was granted only the earlier tables could no longer write."""
    if op.get_bind().dialect.name == "postgresql":
        op.execute(_AS_ON_OPERATIONS.format(tables=", ".join(f"counterfoil_{each}" for each in tables)))
