"""A running total of what is settled for each tool. Its label is the tool, a space, and the currency."""

from alembic import op

revision = "0004"
down_revision = "0003"

NAME = "counterfoil_postings_settled"
APPEND = "INSERT INTO counterfoil_deltas (tenant, measure, label, amount, times)"


def upgrade() -> None:
    body = (
        f"{APPEND} SELECT NEW.tenant, 'settled_by_tool', tool || ' ' || NEW.currency, NEW.amount, 1 "
        "FROM counterfoil_operations WHERE id = NEW.op;"
    )
    action = f"BEGIN {body} END"
    if op.get_bind().dialect.name == "postgresql":
        function = f"BEGIN {body} RETURN NULL; END"
        op.execute(f"CREATE FUNCTION {NAME}() RETURNS trigger LANGUAGE plpgsql AS $$ {function} $$")
        action = f"EXECUTE FUNCTION {NAME}()"
    # Making a trigger keeps writers off its table until the commit, so no row is missed or counted twice.
    op.execute(
        f"CREATE TRIGGER {NAME} AFTER INSERT ON counterfoil_postings "
        f"FOR EACH ROW WHEN (NEW.account = 'settled') {action}"
    )
    op.execute(
        f"{APPEND} SELECT p.tenant, 'settled_by_tool', o.tool || ' ' || p.currency, p.amount, count(*) "
        "FROM counterfoil_postings p JOIN counterfoil_operations o ON o.id = p.op "
        "WHERE p.account = 'settled' GROUP BY p.tenant, o.tool, p.currency, p.amount"
    )
    # What was indexed before amounts were searched.
    op.execute("INSERT INTO counterfoil_unindexed (op) SELECT op FROM counterfoil_indexed")
