"""Whether a budget has room for an operation.

What it takes from each budget is in its terms. `Facts` books that once it is bound, and gives it back if
it is rejected or undone.
"""

from collections.abc import Sequence
from decimal import Decimal

from counterfoil.authoring.terms import UNITS, units
from counterfoil.core.facts import Facts
from counterfoil.model.errors import Refused
from counterfoil.model.op_record import Op
from counterfoil.model.records import Charge


def check(f: Facts, op: Op, giving_way: Sequence[Op]) -> None:
    """Raises `limit`. The operations that give way to this one free their share."""
    for charge in op.terms.charges:
        freed = sum(c.units for each in giving_way for c in each.terms.charges if c.bucket == charge.bucket)
        _afford(f, charge, charge.units - freed)


def check_again(f: Facts, op: Op) -> None:
    """A limit may have been lowered since the operation was bound."""
    today = {budget.name: budget.limit for budget in f.rules.policy.budgets if not callable(budget.limit)}
    for charge in op.terms.charges:
        if charge.budget in today and units(today[charge.budget]) < charge.limit:
            _afford(f, charge.but(limit=units(today[charge.budget])), 0)


def _afford(f: Facts, charge: Charge, more: int) -> None:
    left = charge.limit - f.shared.spent(charge, f.now)
    if more > left:
        has, needs = (f"{(Decimal(each) / UNITS).normalize():,f}" for each in (max(left, 0), charge.units))
        message = f"The budget {charge.budget!r} has {has} left, and this needs {needs}."
        raise Refused("limit", message, "Don't split it up. Ask an operator to raise the budget.")
