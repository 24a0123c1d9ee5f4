"""Questions about many transactions: lists, the inbox and counts."""

from collections import Counter
from functools import cache
from typing import Any

from sqlalchemy import Text, bindparam, cast, func, select, tuple_

from counterfoil.ledger import tables, totals
from counterfoil.ledger.postings import age_of
from counterfoil.ledger.unit import Row, Statement, Unit, for_tenant
from counterfoil.model.records import Tx
from counterfoil.model.states import Status
from counterfoil.model.values import Message

_RECOVERIES = ("retry", "reconciliation", "alternate", "compensation", "review")

_t, _o, _c = tables.transactions, tables.operations, tables.cases
_after = tuple_(bindparam("at"), bindparam("id"))

_AWAITED = [
    for_tenant(
        select(table.c.due_at, table.c.id, table.c.tx)
        .where(table.c.due_at.is_not(None), tuple_(table.c.due_at, table.c.id) > _after)
        .order_by(table.c.due_at, table.c.id)
        .limit(bindparam("most")),
        table,
    )
    for table in (tables.gates, tables.cases)
]
_ACTIVE = Statement(select(_t.c.workflow, _t.c.active_at).where(_t.c.active_at.is_not(None)))
_ACTIVE_COUNT = Statement(select(func.count()).where(_t.c.active_at.is_not(None)))
_OPEN_SINCE = for_tenant(select(_o.c.open_since).where(_o.c.open_since.is_not(None)), _o)
_WAITING = {
    "open_gates": for_tenant(select(func.count()).where(tables.gates.c.due_at.is_not(None)), tables.gates),
    "open_cases": for_tenant(select(func.count()).where(tables.cases.c.due_at.is_not(None)), tables.cases),
}


@cache
def _listing(filters: tuple[str, ...]) -> Statement:
    is_open = _c.c.due_at.is_not(None)
    open_cases = select(func.count()).where(_c.c.tx == _t.c.id, is_open).scalar_subquery()
    start = func.substr(_t.c.workflow, 1, func.length(cast(bindparam("under"), Text)))
    special = {"under": start == bindparam("under"), "in_review": _t.c.id.in_(select(_c.c.tx).where(is_open))}
    query = select(_t.c.body, open_cases).where(tuple_(_t.c.created_at, _t.c.id) < _after)
    query = query.where(
        *(special[name] if name in special else _t.c[name] == bindparam(name) for name in filters)
    )
    return Statement(query.order_by(_t.c.created_at.desc(), _t.c.id.desc()).limit(bindparam("most")))


def newest(unit: Unit, before: tuple[float, str], most: int, **filters: Any) -> list[tuple[Tx, int]]:
    """Each with the number of its open cases. One that has any needs review, even if it has ended."""
    if filters.get("status") == Status.NEEDS_REVIEW:
        filters |= {"status": None, "in_review": True}
    given = {name: value for name, value in filters.items() if value}
    rows = unit.rows(_listing(tuple(sorted(given))), at=before[0], id=before[1], most=most, **given)
    return [(Tx.model_validate_json(body), cases) for body, cases in rows]


def awaited(unit: Unit, tenant: str | None, after: tuple[float, str], most: int) -> list[Row]:
    """The (deadline, id, transaction) of open gates and cases, the earliest first."""
    values: Message = {"tenant": tenant, "at": after[0], "id": after[1], "most": most}
    return sorted(row for each in _AWAITED for row in unit.rows(each[tenant is not None], **values))[:most]


def active(unit: Unit) -> dict[str, float]:
    """The workflows that should be running, and how long ago each transaction changed."""
    now = unit.now()
    return {workflow: now - at for workflow, at in unit.rows(_ACTIVE)}


def active_count(unit: Unit) -> int:
    return int(unit.value(_ACTIVE_COUNT))


def counts(unit: Unit, tenant: str | None) -> Message:
    scoped, now = tenant is not None, unit.now()
    counted = {
        measure: Counter({label: int(count) for label, count in sorted(labels.items()) if count})
        for measure, labels in totals.read(
            unit, tenant, "status", "recovery", "complete", "unmatched"
        ).items()
    }
    ages = sorted(now - since for (since,) in unit.rows(_OPEN_SINCE[scoped], tenant=tenant))
    return {
        "operations": counted["complete"].total(),
        "operations_with_full_contract": counted["complete"]["1"],
        "recoveries": {each: counted["recovery"][each] for each in _RECOVERIES},
        "transactions": dict(counted["status"]),
        "unmatched_evidence": counted["unmatched"].total(),
        "unresolved": dict(Counter(map(age_of, ages))),
        "oldest_unresolved_seconds": ages[-1] if ages else None,
        **{name: unit.value(query[scoped], tenant=tenant) for name, query in _WAITING.items()},
    }
