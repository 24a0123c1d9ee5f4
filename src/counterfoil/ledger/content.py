"""Reading all that transactions hold, and removing it. It goes through whole tables, a page at a time."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from sqlalchemy import bindparam, func, select, tuple_

from counterfoil.core.erasing.removal import JOURNALED_AS
from counterfoil.core.facts import Facts
from counterfoil.ledger import evidence, postings, search, stubs, tables
from counterfoil.ledger.sealing import opened
from counterfoil.ledger.unit import Statement, Unit, for_tenant
from counterfoil.model.mentions import texts_of
from counterfoil.model.op_record import Op
from counterfoil.model.records import Tx

TRANSACTIONS_AT_ONCE = 100
STUBS_AT_ONCE = 1000
# Begins a cursor that has passed every transaction but the pruned ones.
_IN_STUBS = "stubs:"

_t, _o, _j, _e = tables.transactions, tables.operations, tables.journal, tables.evidence
_s, _so = tables.stubs, tables.stub_operations

_PAGE = Statement(
    select(_t.c.id, _t.c.tenant, _t.c.body)
    .where(_t.c.id > bindparam("after"))
    .order_by(_t.c.id)
    .limit(TRANSACTIONS_AT_ONCE)
)
_ROWS = [
    Statement(query.where(tx > bindparam("after"), tx <= bindparam("last")))
    for tx, query in (
        *((each.c.tx, select(each.c.tx, each.c.body)) for each in (_o, tables.gates, tables.cases)),
        (_j.c.tx, select(_j.c.tx, "journal: " + _j.c.text).where(_j.c.text != "")),
        (_o.c.tx, select(_o.c.tx, _e.c.body).join(_e, _e.c.op == _o.c.id)),
    )
]
_STUBS = Statement(
    select(
        _so.c.id,
        _so.c.tx,
        _s.c.tenant,
        _so.c.reference,
        _so.c.agent,
        _so.c.approved_by,
        _s.c.agent,
        _s.c.decisions,
    )
    .join(_s, _s.c.id == _so.c.tx)
    .where(_so.c.id > bindparam("after"))
    .order_by(_so.c.id)
    .limit(STUBS_AT_ONCE)
)
_PRUNED_OF_TOOL = Statement(
    stubs.holders_where(_so.c.name == bindparam("name"), _so.c.id > bindparam("after"))
    .order_by(_so.c.id)
    .limit(bindparam("most"))
)
_own_lines = (_j.c.tx == bindparam("tx"), _j.c.text != "", _j.c.kind != JOURNALED_AS)
_JOURNAL = Statement(select(_j.c.text).where(*_own_lines))
_EMPTY_JOURNAL = Statement(_j.update().where(*_own_lines).values(text=""))
_LAST_CHANGE = Statement(select(func.max(_j.c.at)).where(_j.c.tx == bindparam("tx")))
_OLDEST = for_tenant(
    select(_t.c.body)
    .where(tuple_(_t.c.created_at, _t.c.id) > tuple_(bindparam("at"), bindparam("id")))
    .where(_t.c.created_at <= bindparam("before"))
    .order_by(_t.c.created_at, _t.c.id)
    .limit(bindparam("most")),
    _t,
)
# The journal's trigger lets its lines go only once their transaction has.
_REMOVE = [
    Statement(each)
    for each in (
        _t.delete().where(_t.c.id == bindparam("tx")),
        *(each.delete().where(each.c.tx == bindparam("tx")) for each in (_o, tables.gates, tables.cases, _j)),
    )
]


def candidates(
    unit: Unit, tenant: str | None, after: str, may_hold: Callable[[str], bool]
) -> tuple[list[str], str | None]:
    """The ids of those of a page whose rows may hold a text, and the cursor of the next page."""
    if after.startswith(_IN_STUBS):
        rows = unit.rows(_STUBS, after=stubs.as_bytes(after, _IN_STUBS))
        own = (row for row in rows if tenant in (None, row[2]))
        found = {f"tx_{row[1].hex()}" for row in own if may_hold(" ".join(filter(None, row[2:])))}
        return sorted(found), _IN_STUBS + rows[-1][0].hex() if len(rows) == STUBS_AT_ONCE else None
    if not (page := unit.rows(_PAGE, after=after)):
        return [], _IN_STUBS
    texts: dict[str, list[str]] = defaultdict(list)
    for asked in [unit.later(each, after=after, last=page[-1][0]) for each in _ROWS]:
        for tx, body in asked():
            texts[tx].append(opened(unit, body))
    held = [tx for tx, its, body in page if tenant in (None, its) and may_hold(" ".join([body, *texts[tx]]))]
    return held, page[-1][0]


def beside_its_records(unit: Unit, tx: str) -> list[str]:
    """The texts of a transaction's journal and of its evidence."""
    said = [each.said for each in evidence.of_transaction(unit, tx)]
    return [*texts_of([unit.rows(_JOURNAL, tx=tx), said])]


def oldest(unit: Unit, tenant: str | None, before: float, after: tuple[float, str], most: int) -> list[Tx]:
    """A page of those that began by then, and haven't been pruned."""
    rows = unit.rows(
        _OLDEST[tenant is not None], tenant=tenant, before=before, at=after[0], id=after[1], most=most
    )
    return [Tx.model_validate_json(body) for (body,) in rows]


def last_changed_at(unit: Unit, tx: str) -> float:
    return float(unit.value(_LAST_CHANGE, tx=tx) or 0)


def pruned_of_tool(unit: Unit, tool: str, after: str, most: int) -> list[tuple[str, Op]]:
    """A page, in order of id, each with its transaction."""
    rows = unit.rows(_PRUNED_OF_TOOL, name=tool, after=stubs.as_bytes(after, "op_"), most=most)
    return [(tx.id, op) for op, tx in stubs.holders_in(rows)]


def remove_the_rest(unit: Unit, erased: Sequence[Facts]) -> None:
    """All that transactions hold beside their records, once those have been erased and stored."""
    for f in erased:
        unit.run(_EMPTY_JOURNAL, tx=f.tx.id)
        for piece in evidence.of_transaction(unit, f.tx.id):
            evidence.empty(unit, piece, f.ops[piece.op or ""].binding.key)
    search.refresh(unit, _operations(erased))


def replace_with_stubs(unit: Unit, pruned: Sequence[Facts]) -> None:
    for f in pruned:
        for piece in evidence.of_transaction(unit, f.tx.id):
            if piece.finding.outcome == "executed":
                evidence.remove(unit, piece)
            else:
                # Delivered again, a reversal that a person has dealt with would open another case.
                evidence.empty(unit, piece, f.ops[piece.op or ""].binding.key)
        for statement in _REMOVE:
            unit.run(statement, tx=f.tx.id)
        stubs.add(unit, f)
        f.is_stub = True
    postings.add_up(unit, pruned)
    search.refresh(unit, _operations(pruned))


def _operations(transactions: Iterable[Facts]) -> list[str]:
    return [op for f in transactions for op in f.ops]
