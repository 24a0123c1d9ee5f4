"""The search index, halts and recalls. Triggers make the first two cover older workers as well."""

import sqlalchemy as sa
from alembic import op

from counterfoil.ledger.migrations.grants import grant_as_before

revision = "0003"
down_revision = "0002"


NOTE = "INSERT INTO counterfoil_unindexed (op)"

# A worker that knows no halts can't store its claim, and so sends nothing. The core holds all that this does.
IS_CLAIM = "NEW.state = 'DISPATCHED' AND OLD.state <> 'DISPATCHED'"
ANY_HALT = "EXISTS (SELECT 1 FROM counterfoil_halts)"
# A resend goes on once its step is to be undone, since it may be the only way to learn what there is to undo.
IS_HALTED = """
EXISTS (
    SELECT 1 FROM counterfoil_halts h, counterfoil_transactions t
    WHERE t.id = NEW.tx AND (h.tenant IS NULL OR h.tenant = t.tenant)
        AND lower(h.agent) IN (lower(t.agent), lower({agent}))
        AND coalesce({role}, 'step') IN ('step', 'step.2', 'confirm', 'confirm.2')
        AND (OLD.state IN ('PREPARED', 'NOT_EXECUTED') OR coalesce({turn}, {recall}) IS NULL)
)
"""
HALTED = "'the agent of this operation is halted'"


def upgrade() -> None:
    op.create_table(
        "counterfoil_words",
        sa.Column("word", sa.BigInteger(), primary_key=True),
        sa.Column("at", sa.Double(), primary_key=True),
        sa.Column("op", sa.Text(), primary_key=True),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "counterfoil_indexed",
        sa.Column("op", sa.Text(), primary_key=True),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("words", sa.LargeBinary(), nullable=False),
    )
    op.create_table(
        "counterfoil_unindexed",
        sa.Column(
            "id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), sa.Identity(), primary_key=True
        ),
        sa.Column("op", sa.Text(), nullable=False),
    )
    op.create_table(
        "counterfoil_halts",
        sa.Column("id", sa.Text(), primary_key=True),
        sa.Column("agent", sa.Text(), nullable=False),
        sa.Column("tenant", sa.Text()),
        sa.Column("body", sa.Text(), nullable=False),
    )
    op.create_table(
        "counterfoil_recalls",
        sa.Column("id", sa.Text(), primary_key=True),
        sa.Column("tenant", sa.Text()),
        sa.Column("previewed_at", sa.Double(), nullable=False),
        sa.Column("started_at", sa.Double()),
        sa.Column("ended_at", sa.Double()),
        sa.Column("body", sa.Text(), nullable=False),
    )
    _index("recalls", "started_at", "id", where="started_at IS NOT NULL")
    _index("recalls", "previewed_at", where="ended_at IS NULL")
    op.create_table(
        "counterfoil_recall_items",
        sa.Column("recall", sa.Text(), primary_key=True),
        sa.Column("place", sa.Integer(), primary_key=True),
        sa.Column("stage", sa.Text(), nullable=False),
        sa.Column("look_at", sa.Double()),
        sa.Column("body", sa.Text(), nullable=False),
    )
    _index("recall_items", "recall", "stage", "place")

    is_postgres = op.get_bind().dialect.name == "postgresql"
    on = _on_postgres if is_postgres else _on_sqlite
    for name, event, row in (
        ("added", "INSERT", "NEW"),
        ("changed", "UPDATE", "NEW"),
        ("removed", "DELETE", "OLD"),
    ):
        on(f"unindexed_{name}", event, "1 = 1", f"{NOTE} VALUES ({row}.id);")
    grant_as_before("words", "indexed", "unindexed", "halts", "recalls", "recall_items")
    if is_postgres:
        # PostgreSQL reads no field of a document that has an escaped NUL anywhere.
        is_halted = _is_halted("CAST(replace({}.body, 'u0000', 'u0020') AS json) ->> '{}'")
        # Every worker runs its unit again after this error. A newer one then sees the halt for itself.
        refuse = f"RAISE EXCEPTION {HALTED} USING ERRCODE = 'serialization_failure';"
        guard = f"IF {ANY_HALT} THEN IF {is_halted} THEN {refuse} END IF; END IF;"
        on("halted", "UPDATE OF state", IS_CLAIM, guard)
    else:
        is_halted = _is_halted("json_extract({}.body, '$.{}')")
        guard = f"SELECT RAISE(ABORT, {HALTED}) WHERE {is_halted};"
        on("halted", "UPDATE OF state", f"{IS_CLAIM} AND {ANY_HALT}", guard)
    # Making a trigger keeps writers off its table until the commit, so no row is missed.
    # SQLite's rowids are roughly in order of time, so a common word's entries are appended, on few pages.
    op.execute(f"{NOTE} SELECT id FROM counterfoil_operations{'' if is_postgres else ' ORDER BY rowid'}")


def _is_halted(field: str) -> str:
    """`field` is the SQL for a field of a row's body, given the row and the field's name."""
    rows = {"agent": "NEW", "role": "NEW", "recall": "NEW", "turn": "t"}
    return IS_HALTED.format(**{name: field.format(row, name) for name, row in rows.items()})


def _index(table: str, *columns: str, where: str | None = None) -> None:
    name, only = "_".join(["counterfoil", table, "by", *columns]), None if where is None else sa.text(where)
    op.create_index(name, f"counterfoil_{table}", columns, sqlite_where=only, postgresql_where=only)


def _on_postgres(name: str, event: str, when: str, body: str) -> None:
    name = f"counterfoil_operations_{name}"
    function = f"BEGIN {body} RETURN NULL; END"
    _execute(f"CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql AS $$ {function} $$")
    _execute(f"{_trigger(name, event, when)} EXECUTE FUNCTION {name}()")


def _on_sqlite(name: str, event: str, when: str, body: str) -> None:
    _execute(f"{_trigger(f'counterfoil_operations_{name}', event, when)} BEGIN {body} END")


def _trigger(name: str, event: str, when: str) -> str:
    return f"CREATE TRIGGER {name} AFTER {event} ON counterfoil_operations FOR EACH ROW WHEN ({when})"


def _execute(sql: str) -> None:
    op.execute(sql.replace(":", r"\:"))
