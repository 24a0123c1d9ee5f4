"""Erasures, and the stubs of pruned transactions. The journal and the postings give way to both."""

from typing import Any

import sqlalchemy as sa
from alembic import op

from counterfoil.ledger.migrations.grants import grant_as_before

revision = "0005"
down_revision = "0004"

TYPES: dict[str, Any] = {
    "text": sa.Text(),
    "time": sa.Double(),
    "int": sa.Integer(),
    "long": sa.BigInteger(),
    "bytes": sa.LargeBinary(),
}
# `*` marks the primary key, and `?` a column that may be null.
TABLES = {
    "erasures": "*id:text tenant:text? started_at:time leased_until:time? body:text",
    "stubs": "*id:bytes intent:bytes is_superseded:int tenant:text? agent:text status:text created_at:long "
    "ended_at:long erased_at:long decisions:text? body:bytes",
    "stub_operations": "*id:bytes tx:bytes name:text role:text? parent:bytes? agent:text? state:text "
    "series:text? generation:int? key:bytes? reference:text? replays:bytes? amount:text? currency:text? "
    "approved_by:text? requested_at:long confirmed_at:long? body:bytes",
    "posting_sums": "*day:int *tenant:text *tool:text *account:text *currency:text amount:text",
}
INDEXES = (
    ("erasures", "started_at id", None),
    ("erasures", "leased_until", "leased_until"),
    ("stubs", "intent", None),
    ("stub_operations", "series generation", "generation"),
    *(("stub_operations", each, each) for each in ("key", "reference", "replays")),
    ("evidence", "op", "op"),
    ("postings", "op", None),
)


APPEND_ONLY = "this table is append-only"
# A line can lose its text, and only that, and only right behind the line that says who erased it.
IS_ERASING = """
NEW.text = '' AND OLD.kind <> 'erased' AND NEW.id = OLD.id AND NEW.tx = OLD.tx AND NEW.at = OLD.at
AND NEW.kind = OLD.kind AND coalesce(NEW.op, '') = coalesce(OLD.op, '')
AND (SELECT kind FROM counterfoil_journal WHERE tx = OLD.tx ORDER BY id DESC LIMIT 1) = 'erased'
"""
# A worker that knows no stubs would take a pruned identity for a new one, and pay again.
WAS_PRUNED = """
NEW.generation IS NOT NULL AND EXISTS (
    SELECT 1 FROM counterfoil_stub_operations
    WHERE series = substr(NEW.identity, 1, 16) AND generation = NEW.generation
)
"""
PRUNED = "this identity has been used by an operation that was pruned"


def upgrade() -> None:
    for table, columns in TABLES.items():
        has_rowid = table in ("erasures", "stub_operations")
        op.create_table(f"counterfoil_{table}", *map(_column, columns.split()), sqlite_with_rowid=has_rowid)
    for table, columns, filled in INDEXES:
        only = None if filled is None else sa.text(f"{filled} IS NOT NULL")
        name = "_".join(["counterfoil", table, "by", *columns.split()])
        op.create_index(
            name, f"counterfoil_{table}", columns.split(), sqlite_where=only, postgresql_where=only
        )

    for table in ("counterfoil_journal", "counterfoil_postings"):
        if _is_postgres():
            op.execute(f"DROP TRIGGER {table}_append_only ON {table}")
            op.execute(
                f"CREATE TRIGGER {table}_append_only BEFORE TRUNCATE ON {table} "
                "EXECUTE FUNCTION counterfoil_append_only()"
            )
        else:
            op.execute(f"DROP TRIGGER {table}_no_update")
            op.execute(f"DROP TRIGGER {table}_no_delete")
    _refuse("journal", "no_update", "UPDATE", f"NOT ({IS_ERASING})", APPEND_ONLY)
    _refuse("journal", "no_delete", "DELETE", _exists("transactions", "OLD.tx"), APPEND_ONLY)
    _refuse("postings", "no_update", "UPDATE", "1 = 1", APPEND_ONLY)
    _refuse("postings", "no_delete", "DELETE", _exists("operations", "OLD.op"), APPEND_ONLY)

    _refuse("operations", "added_again", "INSERT", WAS_PRUNED, PRUNED, "unique_violation")
    _refuse("operations", "bound_again", "UPDATE OF generation", WAS_PRUNED, PRUNED, "unique_violation")
    grant_as_before(*TABLES)


def _column(spec: str) -> sa.Column[object]:
    name, kind = spec.strip("*?").split(":")
    is_key = spec.startswith("*")
    return sa.Column(name, TYPES[kind], primary_key=is_key, nullable=spec.endswith("?"), autoincrement=False)


def _exists(table: str, name: str) -> str:
    return f"EXISTS (SELECT 1 FROM counterfoil_{table} WHERE id = {name})"


def _refuse(
    table: str, name: str, event: str, when: str, message: str, code: str = "raise_exception"
) -> None:
    name = f"counterfoil_{table}_{name}"
    trigger = f"CREATE TRIGGER {name} BEFORE {event} ON counterfoil_{table} FOR EACH ROW"
    if not _is_postgres():
        op.execute(f"{trigger} WHEN ({when}) BEGIN SELECT RAISE(ABORT, '{message}'); END")
        return
    refusal = f"IF {when} THEN RAISE EXCEPTION '{message}' USING ERRCODE = '{code}'; END IF;"
    body = f"BEGIN {refusal} RETURN {'OLD' if event == 'DELETE' else 'NEW'}; END"
    op.execute(f"CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql AS $$ {body} $$")
    op.execute(f"{trigger} EXECUTE FUNCTION {name}()")


def _is_postgres() -> bool:
    return op.get_bind().dialect.name == "postgresql"
