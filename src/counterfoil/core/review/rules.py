"""Which of the policy's rules an operation meets.

It is judged when it is bound, by the sums as they are then. So a later request never stops an earlier one,
and of two that race, the second sees the first.
"""

from collections import Counter
from collections.abc import Callable, Sequence

from counterfoil.authoring.sums import in_figures
from counterfoil.core.facts import Facts
from counterfoil.model.op_record import Approval, Op
from counterfoil.model.records import Charge, Need, Tally, Terms
from counterfoil.model.states import State


def judge(f: Facts, ops: Sequence[Op], *, afresh: bool = False) -> None:
    """Those that aren't bound yet count as if they were. Unless `afresh`, a rule once met stays met."""
    ops = [op for op in ops if op.role == "step" and op.state is State.PREPARED and not op.binding.replays]
    to_come, sums = _to_come(f, ops), dict[str, int]()

    def sum_of(tally: Tally, charge: Charge) -> int:
        if charge.bucket not in sums:
            sums[charge.bucket] = _sum_so_far(f, tally, charge) + to_come[charge.bucket]
        return sums[charge.bucket]

    for op in ops:
        earlier = {} if afresh else {each.rule: each for each in op.approval.rules}
        found = tuple((earlier | {each.rule: each for each in _met(op.terms, sum_of)}).values())
        if found != op.approval.rules:
            f.put(op, Approval(rules=found))


def would_meet(f: Facts, terms: Terms) -> list[Need]:
    """For what isn't an operation yet."""
    return _met(terms, lambda tally, charge: _sum_so_far(f, tally, charge) + charge.units)


def _met(terms: Terms, sum_of: Callable[[Tally, Charge], int]) -> list[Need]:
    found = []
    for tally in terms.tallies:
        if tally.charge is None:
            found.append(tally.need)
        elif (total := sum_of(tally, tally.charge)) > tally.charge.limit:
            found.append(tally.need.but(reason=_over(tally, tally.charge, total)))
    return found


def _sum_so_far(f: Facts, tally: Tally, charge: Charge) -> int:
    return f.shared.spent(charge, f.now) if tally.across else f.tallied[charge.bucket]


def _to_come(f: Facts, ops: Sequence[Op]) -> Counter[str]:
    """What the sums so far leave out. Only one alternate of a step takes effect, so the dearest counts."""
    dearest: Counter[tuple[str, str]] = Counter()
    counted: Counter[tuple[str, str]] = Counter()
    for op in ops:
        for charge in (each.charge for each in op.terms.tallies if each.charge):
            dearest[op.step, charge.bucket] = max(dearest[op.step, charge.bucket], charge.units)
            # One that has waited for longer than the window has left the sum, and has yet to be sent.
            if op.spends and not charge.has_lapsed(op.binding.bound_at or 0, f.now):
                counted[op.step, charge.bucket] += charge.units
    sums: Counter[str] = Counter()
    for (_, bucket), units in (dearest - counted).items():
        sums[bucket] += units
    return sums


def _over(tally: Tally, charge: Charge, total: int) -> str:
    where = tally.across or "in this transaction"
    if tally.currency is None:
        return f"{in_figures(total)} calls {where} is over the limit of {in_figures(charge.limit)}"
    limit = f"{in_figures(charge.limit)} {tally.currency}"
    return f"{in_figures(total)} {tally.currency} {where} is over the {limit} limit"
