"""Running totals. Triggers feed them, so that they also count what older workers write."""

import sqlalchemy as sa
from alembic import op

from counterfoil.ledger.migrations.grants import grant_as_before

revision = "0002"
down_revision = "0001"

# The table, the measure, the column that decides a row's label, and the label. A null label isn't counted.
COUNTED = (
    ("transactions", "status", "status", "{}"),
    ("operations", "recovery", "recovery", "{}"),
    ("operations", "complete", "complete", "CAST({} AS TEXT)"),
    ("evidence", "unmatched", "op", "CASE WHEN {} IS NULL THEN 'evidence' END"),
)
APPEND = "INSERT INTO counterfoil_deltas (tenant, measure, label, amount, times)"


def upgrade() -> None:
    op.create_table(
        "counterfoil_totals",
        *(sa.Column(name, sa.Text(), primary_key=True) for name in ("tenant", "measure", "label")),
        sa.Column("amount", sa.Text(), nullable=False),
    )
    op.create_table(
        "counterfoil_deltas",
        # An identity, unlike a serial, needs no grant on its sequence.
        sa.Column(
            "id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), sa.Identity(), primary_key=True
        ),
        sa.Column("tenant", sa.Text()),
        *(sa.Column(name, sa.Text(), nullable=False) for name in ("measure", "label", "amount")),
        sa.Column("times", sa.BigInteger(), nullable=False),
    )
    grant_as_before("totals", "deltas")
    # Making a trigger keeps writers off its table until the commit, so no row is missed or counted twice.
    _add_triggers()
    _count_existing_rows()


def _add_triggers() -> None:
    differs = "IS DISTINCT FROM" if _is_postgres() else "IS NOT"
    for table, measure, column, label in COUNTED:
        old, new = label.format(f"OLD.{column}"), label.format(f"NEW.{column}")
        leave = f"{APPEND} SELECT OLD.tenant, '{measure}', {old}, '1', -1 WHERE {old} IS NOT NULL;"
        enter = f"{APPEND} SELECT NEW.tenant, '{measure}', {new}, '1', 1 WHERE {new} IS NOT NULL;"
        _trigger(table, f"{measure}_added", "INSERT", f"{new} IS NOT NULL", enter)
        _trigger(table, f"{measure}_changed", f"UPDATE OF {column}", f"{old} {differs} {new}", leave + enter)
        # The other totals are history, which outlives its rows.
        if measure == "unmatched":
            _trigger(table, f"{measure}_removed", "DELETE", f"{old} IS NOT NULL", leave)
    post = f"{APPEND} VALUES (NEW.tenant, NEW.account, NEW.currency, NEW.amount, 1);"
    _trigger("postings", "added", "INSERT", "1 = 1", post)


def _trigger(table: str, name: str, event: str, when: str, body: str) -> None:
    name = f"counterfoil_{table}_{name}"
    action = f"BEGIN {body} END"
    if _is_postgres():
        function = f"BEGIN {body} RETURN NULL; END"
        op.execute(f"CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql AS $$ {function} $$")
        action = f"EXECUTE FUNCTION {name}()"
    op.execute(
        f"CREATE TRIGGER {name} AFTER {event} ON counterfoil_{table} FOR EACH ROW WHEN ({when}) {action}"
    )


def _count_existing_rows() -> None:
    for table, measure, column, template in COUNTED:
        label = template.format(column)
        op.execute(
            f"{APPEND} SELECT tenant, '{measure}', {label}, '1', count(*) FROM counterfoil_{table} "
            f"WHERE {label} IS NOT NULL GROUP BY tenant, {column}"
        )
    op.execute(
        f"{APPEND} SELECT tenant, account, currency, amount, count(*) FROM counterfoil_postings "
        "GROUP BY tenant, account, currency, amount"
    )


def _is_postgres() -> bool:
    return op.get_bind().dialect.name == "postgresql"
