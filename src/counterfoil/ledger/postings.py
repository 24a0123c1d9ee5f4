"""Double entry: each amount moves from `origin`, through `in_transit`, to `settled` or back."""

from collections import Counter
from collections.abc import Iterable
from decimal import Decimal, localcontext

from sqlalchemy import select

from counterfoil.core.facts import Facts
from counterfoil.ledger import tables, totals
from counterfoil.ledger.unit import Statement, Unit, for_tenant, insert_into
from counterfoil.model.op_record import Op
from counterfoil.model.reports import Balance, Exposed, Exposure, ToolTotal

AGES = ((60, "under 1 min"), (900, "1 to 15 min"), (3600, "15 to 60 min"), (86400, "1 to 24 h"))
_ACCOUNTS = ("origin", "in_transit", "settled")
_BY_TOOL = "settled_by_tool"

_p, _o = tables.postings, tables.operations

_POST = insert_into(_p, without="id")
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


def age_of(seconds: float) -> str:
    return next((label for most, label in AGES if seconds < most), "over 24 h")


def exposure(unit: Unit, tenant: str | None) -> Exposure:
    now = unit.now()
    counts: Counter[tuple[str, str, str]] = Counter()
    sums: dict[tuple[str, str, str], Decimal] = {}
    with localcontext(prec=totals.DIGITS):
        for since, body in sorted(unit.rows(_OPEN[tenant is not None], tenant=tenant)):
            op = Op.from_row(body)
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
