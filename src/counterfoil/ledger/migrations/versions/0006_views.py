"""The public views: see docs/sql.md. A later version may add columns to them, and never take one away.

They read the fields that stay in clear when a row is encrypted, and join the stubs of what has been pruned.
On PostgreSQL, change one with CREATE OR REPLACE, since dropping it would drop what has been granted on it.
"""

from alembic import op

revision = "0006"
down_revision = "0005"


class Sqlite:
    """How a database spells what the views need."""

    def parsed(self, body: str) -> str:
        return body

    def table(self, name: str, alias: str) -> str:
        """With its body as a document, in `doc`."""
        return f"(SELECT *, body AS doc FROM counterfoil_{name}) {alias}"

    def text(self, doc: str, *path: str | int) -> str:
        steps = "".join(f"[{each}]" if isinstance(each, int) else f".{each}" for each in path)
        return f"json_extract({doc}, '${steps}')"

    def part(self, doc: str, name: str) -> str:
        return self.text(doc, name)

    def each(self, array: str, alias: str) -> str:
        """Its items, in `value`."""
        return f"json_each({array}) {alias}"

    def joined(self, array: str) -> str:
        return f"(SELECT group_concat(value, ', ') FROM json_each({array}))"

    def texts(self, array: str) -> str:
        """Its items as text, in `value`."""
        return f"json_each({array})"

    def has(self, text: str, part: str) -> str:
        return f"instr({text}, {part}) > 0"

    def has_one_of(self, text: str, characters: str) -> str:
        return f"{text} GLOB '*[{characters}]*'"

    def time(self, seconds: str) -> str:
        # To the microsecond first, as a stub has it, or pruning could move a time by a millisecond.
        # Unlike round(seconds, 6), this is exact in every version of SQLite.
        whole = f"CAST({seconds} AS INTEGER)"
        rounded = f"{whole} + round(({seconds} - {whole}) * 1e6) / 1e6"
        return f"strftime('%Y-%m-%d %H:%M:%f', {rounded}, 'unixepoch')"

    def hex(self, prefix: str, raw: str) -> str:
        return f"'{prefix}' || nullif(lower(hex({raw})), '')"


class Postgres(Sqlite):
    def parsed(self, body: str) -> str:
        # PostgreSQL reads no document that has an escaped NUL anywhere.
        slash = "chr(92)"
        paired = f"replace({body}, {slash} || {slash}, {slash} || 'u005c')"
        return f"CAST(replace({paired}, {slash} || 'u0000', {slash} || 'ufffd') AS jsonb)"

    def table(self, name: str, alias: str) -> str:
        # OFFSET keeps the planner from parsing the body again for each field.
        doc = f"LATERAL (SELECT {self.parsed('body')} AS doc OFFSET 0) parsed"
        return f"(SELECT * FROM counterfoil_{name} CROSS JOIN {doc}) {alias}"

    def text(self, doc: str, *path: str | int) -> str:
        return f"({doc} #>> '{{{','.join(map(str, path))}}}')"

    def part(self, doc: str, name: str) -> str:
        return f"({doc} -> '{name}')"

    def each(self, array: str, alias: str) -> str:
        return f"LATERAL jsonb_array_elements({array}) {alias}"

    def joined(self, array: str) -> str:
        return f"(SELECT string_agg(value, ', ') FROM jsonb_array_elements_text({array}))"

    def texts(self, array: str) -> str:
        return f"jsonb_array_elements_text({array})"

    def has(self, text: str, part: str) -> str:
        return f"strpos({text}, {part}) > 0"

    def has_one_of(self, text: str, characters: str) -> str:
        return f"{text} ~ '[{characters}]'"

    def time(self, seconds: str) -> str:
        return f"to_timestamp(CAST({seconds} AS double precision))"

    def hex(self, prefix: str, raw: str) -> str:
        return f"'{prefix}' || encode({raw}, 'hex')"


def upgrade() -> None:
    sql = Postgres() if op.get_bind().dialect.name == "postgresql" else Sqlite()
    for view in (transactions, operations, decisions, postings):
        query = " UNION ALL ".join(view(sql))
        op.execute(f"CREATE VIEW counterfoil_v1_{view.__name__} AS {query}".replace(":", r"\:"))


def transactions(sql: Sqlite) -> list[str]:
    columns = {
        **_of_transaction(sql, "id"),
        "agent": ("t.agent", "s.agent"),
        "status": ("t.status", "s.status"),
        "created_at": (sql.time("t.created_at"), _stub_time(sql, "s.created_at")),
        "ended_at": (sql.time(sql.text("t.doc", "ended_at")), _stub_time(sql, "s.ended_at")),
        "erased_at": (sql.time(sql.text("t.doc", "erased", "at")), _stub_time(sql, "s.erased_at")),
    }
    return _selects(columns, sql.table("transactions", "t"), "counterfoil_stubs s")


def operations(sql: Sqlite) -> list[str]:
    def field(*path: str) -> str:
        return sql.text("o.doc", *path)

    def kind(role: str) -> str:
        named = "WHEN 'undo' THEN 'compensation' WHEN 'confirm' THEN 'confirm' WHEN 'fix' THEN 'correction'"
        return f"CASE replace({role}, '.2', '') {named} ELSE 'step' END"

    # A replay moved nothing, and a sum mustn't count it.
    def own(value: str) -> str:
        return f"CASE WHEN o.replays IS NULL THEN {value} END"

    is_secret = _may_show(sql, "o.reference", sql.part(sql.part("o.doc", "terms"), "secrets"))
    approvers = f"coalesce({sql.joined(sql.part('o.doc', 'approvers'))}, {field('approved_by')})"
    columns = {
        "id": ("o.id", sql.hex("op_", "o.id")),
        **_of_transaction(sql, "transaction_id"),
        "agent": (field("agent"), "coalesce(o.agent, s.agent)"),
        "tool": (field("contract", "name"), "o.name"),
        "kind": (kind(field("role")), kind("o.role")),
        "parent_id": (field("parent"), sql.hex("op_", "o.parent")),
        "replay_of": ("o.replays", sql.hex("op_", "o.replays")),
        "state": ("o.state", "o.state"),
        "amount": (own(_number(field("terms", "amount", "value"))), own(_number("o.amount"))),
        "currency": (own(field("terms", "amount", "currency")), own("o.currency")),
        "business_key": (field("terms", "business"), "NULL"),
        "key": ("o.key", sql.hex("cf_", "o.key")),
        "provider_reference": (f"CASE WHEN NOT {is_secret} THEN o.reference END", "o.reference"),
        "approved_by": (approvers, "o.approved_by"),
        "labels": (sql.part("o.doc", "labels"), "NULL"),
        "requested_at": (
            sql.time(f"coalesce({field('first_sent')}, {field('created_at')})"),
            _stub_time(sql, "o.requested_at"),
        ),
        "confirmed_at": (sql.time(field("confirmed_at")), _stub_time(sql, "o.confirmed_at")),
        "erased_at": (sql.time(field("erased_at")), _stub_time(sql, "s.erased_at")),
    }
    whole = f"{sql.table('operations', 'o')} JOIN {sql.table('transactions', 't')} ON t.id = o.tx"
    return _selects(columns, whole, "counterfoil_stub_operations o JOIN counterfoil_stubs s ON s.id = o.tx")


def decisions(sql: Sqlite) -> list[str]:
    whole, pruned = zip(*_of_transaction(sql, "transaction_id").values(), strict=True)
    names = ("transaction_id", "intent", "tenant", "kind", "subject_id", "choice", "decided_by", "decided_at")

    def select(about: tuple[str, ...], kind: str, subject: str, made: list[str], source: str) -> str:
        values = (*about, kind, subject, made[0], made[1], sql.time(made[2]))
        return f"SELECT {', '.join(map('{} AS {}'.format, values, names))} FROM {source}"

    def record(doc: str) -> list[str]:
        return [sql.text(doc, each) for each in ("choice", "by", "at")]

    # An approval that came with an amendment is listed once, at the gate that was amended.
    def counted(doc: str) -> str:
        return f" WHERE {sql.text(doc, 'choice')} IS NOT NULL AND {sql.text(doc, 'made_at_gate')} IS NULL"

    txs = sql.table("transactions", "t")
    gates, cases = (f"{sql.table(each, 'a')} JOIN {txs} ON t.id = a.tx" for each in ("gates", "cases"))
    approvals = f"{gates} CROSS JOIN {sql.each(sql.part('a.doc', 'approvals'), 'd')}"
    undos = f"{txs} CROSS JOIN {sql.each(sql.part('t.doc', 'undos'), 'd')}"
    revived = f"{txs} CROSS JOIN {sql.each(sql.part(sql.part('t.doc', 'erased'), 'decisions'), 'd')}"
    stubs = f"counterfoil_stubs s CROSS JOIN {sql.each(sql.parsed('s.decisions'), 'd')}"
    last, (kind, *brief) = sql.part("a.doc", "decision"), [sql.text("d.value", each) for each in range(4)]
    return [
        select(whole, "'gate'", "a.id", record(last), gates + counted(last)),
        select(whole, "'gate'", "a.id", record("d.value"), approvals + counted("d.value")),
        select(whole, "'case'", "a.id", record(last), cases + counted(last)),
        select(whole, "'undo'", "NULL", record("d.value"), undos),
        select(whole, kind, "NULL", brief, revived),
        select(pruned, kind, "NULL", brief, stubs),
        select(("NULL", "NULL", "a.tenant"), "'erasure'", "a.id", record(last), sql.table("erasures", "a")),
    ]


def postings(sql: Sqlite) -> list[str]:
    columns = {
        "operation_id": ("p.op", "NULL"),
        "transaction_id": ("o.tx", "NULL"),
        "tenant": ("p.tenant", "nullif(p.tenant, '')"),
        "tool": ("o.tool", "p.tool"),
        "account": ("p.account", "p.account"),
        "amount": (_number("p.amount"), _number("p.amount")),
        "currency": ("p.currency", "p.currency"),
        "posted_at": (sql.time("p.at"), sql.time("p.day * 86400.0")),
    }
    whole = "counterfoil_postings p LEFT JOIN counterfoil_operations o ON o.id = p.op"
    return _selects(columns, whole, "counterfoil_posting_sums p")


def _may_show(sql: Sqlite, reference: str, secrets: str) -> str:
    """Version 0.1.0 stored a reference as it came, where later ones hash any that has a secret in it."""
    # A hash may well have a short secret in it, by chance.
    is_hash = f"substr({reference}, 1, 7) = 'sha256:' AND length({reference}) = 27"
    # SQL can't spell a secret as a URL does, so any escape counts.
    escaped = f"{sql.has_one_of(reference, '%+')} AND {sql.has_one_of('value', '^A-Za-z0-9_.~-')}"
    found = f"value <> '' AND NOT ({is_hash}) AND ({sql.has(reference, 'value')} OR ({escaped}))"
    return f"EXISTS (SELECT 1 FROM {sql.texts(secrets)} WHERE {found})"


def _of_transaction(sql: Sqlite, name: str) -> dict[str, tuple[str, str]]:
    return {
        name: ("t.id", sql.hex("tx_", "s.id")),
        "intent": (sql.text("t.doc", "intent"), sql.hex("erased-", "s.intent")),
        "tenant": ("t.tenant", "s.tenant"),
    }


def _selects(columns: dict[str, tuple[str, str]], *sources: str) -> list[str]:
    """Each column has its value in the ordinary tables, and then in those of stubs."""
    lists = [", ".join(f'{both[side]} AS "{name}"' for name, both in columns.items()) for side in (0, 1)]
    return [f"SELECT {values} FROM {source}" for values, source in zip(lists, sources, strict=True)]


def _stub_time(sql: Sqlite, microseconds: str) -> str:
    return sql.time(f"{microseconds} / 1000000.0")


def _number(text: str) -> str:
    return f"CAST({text} AS NUMERIC)"
