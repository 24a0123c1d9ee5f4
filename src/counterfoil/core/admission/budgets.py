"""Whether a budget has room for an operation.

What it takes from each budget is in its terms. `Facts` books that once it is bound, and gives it back if
it is rejected or undone.
"""

from collections.abc import Sequence

from counterfoil.authoring.sums import in_figures, units
from counterfoil.core.facts import Facts
from counterfoil.core.review.rules import judge
from counterfoil.model.errors import Refused
from counterfoil.model.op_record import Binding, Op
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


def count_from_now(f: Facts, op: Op) -> None:
    """One that nobody approved counts from its send, or one window's share could leave in the next."""
    at, bookings = op.binding.bound_at or 0, op.terms.bookings
    if all(each.slot_of(at) == each.slot_of(f.now) for each in bookings):
        return
    f.shared.guard([], [each.bucket for each in bookings])
    lapsed = [each for each in bookings if each.has_lapsed(at, f.now)]
    for charge in (each for each in lapsed if each in op.terms.charges):
        _afford(f, charge, charge.units)
    op = f.put(op, Binding(bound_at=f.now))
    if lapsed:
        judge(f, [op])


def _afford(f: Facts, charge: Charge, more: int) -> None:
    left = charge.limit - f.shared.spent(charge, f.now)
    if more > left:
        has, needs = map(in_figures, (max(left, 0), charge.units))
        message = f"The budget {charge.budget!r} has {has} left, and this needs {needs}."
        raise Refused("limit", message, "Don't split it up. Ask an operator to raise the budget.")
