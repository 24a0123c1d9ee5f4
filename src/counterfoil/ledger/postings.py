"""Double entry: each amount moves from `origin`, through `in_transit`, to `settled` or back."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from decimal import Decimal, localcontext

from sqlalchemy import bindparam, select

from counterfoil.core.facts import Facts
from counterfoil.ledger import tables, totals
from counterfoil.ledger.sealing import opened
from counterfoil.ledger.unit import Statement, Unit, for_tenant, insert_into
from counterfoil.model.op_record import Op
from counterfoil.model.reports import Balance, Exposed, Exposure, ToolTotal

AGES = ((60, "under 1 min"), (900, "1 to 15 min"), (3600, "15 to 60 min"), (86400, "1 to 24 h"))
_ACCOUNTS = ("origin", "in_transit", "settled")
_BY_TOOL = "settled_by_tool"

_p, _o, _s = tables.postings, tables.operations, tables.posting_sums

_POST = insert_into(_p, without="id")
_OF_OPERATION = Statement(
    select(_p.c.at, _p.c.account, _p.c.currency, _p.c.amount).where(_p.c.op == bindparam("op"))
)
_REMOVE = Statement(_p.delete().where(_p.c.op == bindparam("op")))
_sum_key = [each == bindparam(each.name) for each in _s.primary_key]
_SUM, _REMOVE_SUM = Statement(select(_s.c.amount).where(*_sum_key)), Statement(_s.delete().where(*_sum_key))
_ADD_SUM = insert_into(_s)
_OPEN: dict[bool, Statement] = for_tenant(
    select(_o.c.open_since, _o.c.body).where(_o.c.open_since.is_not(None)), _o
)


def post(unit: Unit, f: Facts, changed: Iterable[tuple[Op | None, Op]]) -> None:
    rows = []
    for before, op in changed:
        money, source = op.terms.amount, before.account if before else "origin"
        if money and source != op.account:
            both = {"op": op.id, "tenant": f.tx.tenant, "at": f.now, "currency": money.currency}
            rows.append(both | {"account": source, "amount": str(money.value.copy_negate())})
            rows.append(both | {"account": op.account, "amount": str(money.value)})
    unit.run_many(_POST, rows)


def add_up(unit: Unit, pruned: Iterable[Facts]) -> None:
    """Move their postings into the sums of their days, so that no period's total changes."""
    priced = [(f.tx.tenant or "", op) for f in pruned for op in f.ops.values() if op.terms.amount]
    unit.guard([_s.name] if priced else [])
    asked = [unit.later(_OF_OPERATION, op=op.id) for _, op in priced]
    sums: dict[tuple[object, ...], Decimal] = defaultdict(Decimal)
    with localcontext(prec=totals.DIGITS):
        for (tenant, op), rows in zip(priced, asked, strict=True):
            for at, account, currency, amount in rows():
                sums[int(at // 86400), tenant, op.name, account, currency] += Decimal(amount)
        for key, added in sums.items():
            row = dict(zip(_s.primary_key.columns.keys(), key, strict=True))
            total = Decimal(unit.value(_SUM, **row) or 0) + added
            unit.run(_REMOVE_SUM, **row)
            unit.run_many(_ADD_SUM, [row | {"amount": str(total)}] if total else [])
    unit.run_many(_REMOVE, [{"op": op.id} for _, op in priced])


def age_of(seconds: float) -> str:
    return next((label for most, label in AGES if seconds < most), "over 24 h")


def exposure(unit: Unit, tenant: str | None) -> Exposure:
    now = unit.now()
    counts: Counter[tuple[str, str, str]] = Counter()
    sums: dict[tuple[str, str, str], Decimal] = {}
    with localcontext(prec=totals.DIGITS):
        for since, body in sorted(unit.rows(_OPEN[tenant is not None], tenant=tenant)):
            op = Op.from_row(opened(unit, body))
            if op.account == "in_transit":
                money = op.terms.amount
                counts[group := (money.currency if money else "", op.name, age_of(now - since))] += 1
                if money:
                    sums[group] = sums.get(group, Decimal(0)) + money.value
    books: dict[str, dict[str, Decimal]] = {}
    counted = totals.read(unit, tenant, *_ACCOUNTS, _BY_TOOL)
    by_tool = sorted((label.split(" ", 1), amount) for label, amount in counted.pop(_BY_TOOL).items())
    for account, amounts in counted.items():
        for currency, amount in amounts.items():
            books.setdefault(currency, dict.fromkeys(_ACCOUNTS, Decimal(0)))[account] = amount
    return Exposure(
        in_transit=[
            Exposed(
                currency=group[0] or None,
                tool=group[1],
                age=group[2],
                count=counts[group],
                amount=sums.get(group),
            )
            for group in sorted(counts, key=lambda group: (not group[0], group[:2]))
        ],
        balances=[Balance(currency=currency, **book) for currency, book in sorted(books.items())],
        settled=[
            ToolTotal(tool=tool, currency=name, amount=amount) for (tool, name), amount in by_tool if amount
        ],
    )
