"""Running totals, so that counting doesn't read the whole ledger.

Triggers append a delta for each change, whichever version of the code makes it. Writers only append, so none
waits for another. A total is its stored amount plus its deltas, and `fold` moves deltas into the amounts.

| Measure | Label | Adds up |
| --- | --- | --- |
| `status` | A status | Transactions |
| `recovery`, `complete` | That column's value | Operations |
| `unmatched` | `evidence` | Evidence that matches no operation |
| An account | A currency | Postings |
| `settled_by_tool` | A tool, a space and a currency | Postings to `settled` |

Deleting old rows lowers only `unmatched`.
"""

from collections import defaultdict
from decimal import Decimal, localcontext
from functools import cache

from sqlalchemy import BigInteger, bindparam, cast, func, literal_column, or_, select, text

from counterfoil.ledger import tables
from counterfoil.ledger.unit import Statement, Unit, insert_into, unbroken_runs

DIGITS = 200
DELTAS_PER_FOLD = 2000

# No tenant has this name. The whole ledger has totals of its own, since tenants may be many.
_EVERY_TENANT = ""

_t, _d = tables.totals, tables.deltas

_OLDEST = Statement(select(*_d.c).order_by(_d.c.id).limit(bindparam("most")))
_REMOVE = Statement(_d.delete().where(_d.c.id.between(bindparam("first"), bindparam("last"))))
_APPEND = insert_into(_d, without="id")
_STORED = Statement(select(_t.c.amount).where(*(each == bindparam(each.name) for each in _t.primary_key)))
_STORE = Statement(
    text(
        f"INSERT INTO {_t.name} (tenant, measure, label, amount) VALUES (:tenant, :measure, :label, :amount) "
        "ON CONFLICT (tenant, measure, label) DO UPDATE SET amount = excluded.amount"
    )
)


@cache
def _terms(measures: tuple[str, ...], scoped: bool) -> Statement:
    """One statement, so that a fold can't come between its halves."""
    stored = select(_t.c.measure, _t.c.label, _t.c.amount, literal_column("1", BigInteger))
    stored = stored.where(_t.c.tenant == bindparam("tenant"), or_(*(_t.c.measure == m for m in measures)))
    alike = (_d.c.measure, _d.c.label, _d.c.amount)
    recent = select(*alike, cast(func.sum(_d.c.times), BigInteger)).group_by(*alike)
    recent = recent.where(or_(*(_d.c.measure == m for m in measures)))
    return Statement(stored.union_all(recent.where(_d.c.tenant == bindparam("tenant")) if scoped else recent))


def read(unit: Unit, tenant: str | None, *measures: str) -> dict[str, dict[str, Decimal]]:
    """For each measure, the total under each label that it has ever had."""
    found: dict[str, dict[str, Decimal]] = {each: {} for each in measures}
    rows = unit.rows(_terms(measures, tenant is not None), tenant=tenant or _EVERY_TENANT)
    with localcontext(prec=DIGITS):
        for measure, label, amount, times in rows:
            found[measure][label] = found[measure].get(label, 0) + Decimal(amount) * times
    return found


def discount(unit: Unit, tenant: str | None, measure: str, label: str) -> None:
    """For a row that a trigger has counted a second time."""
    unit.run(_APPEND, tenant=tenant, measure=measure, label=label, amount="1", times=-1)


def fold(unit: Unit) -> bool:
    """Fold the oldest deltas, and say whether more may be left. No total changes."""
    unit.guard([_t.name])
    deltas = unit.rows(_OLDEST, most=DELTAS_PER_FOLD)
    sums: dict[tuple[str, str, str], Decimal] = defaultdict(Decimal)
    with localcontext(prec=DIGITS):
        for _id, tenant, measure, label, amount, times in deltas:
            for whose in (_EVERY_TENANT, tenant) if tenant else (_EVERY_TENANT,):
                sums[whose, measure, label] += Decimal(amount) * times
        keys = [{"tenant": tenant, "measure": measure, "label": label} for tenant, measure, label in sums]
        stored = [unit.later(_STORED, **key) for key in keys]
        amounts = [
            sum((Decimal(amount) for (amount,) in rows()), added)
            for rows, added in zip(stored, sums.values(), strict=True)
        ]
    unit.run_many(_STORE, [key | {"amount": str(each)} for key, each in zip(keys, amounts, strict=True)])
    unit.run_many(_REMOVE, unbroken_runs([each[0] for each in deltas]))
    return len(deltas) == DELTAS_PER_FOLD
