"""Which of the policy's rules an operation meets.

It is judged when it is bound, by the sums as they are then. So a later request never stops an earlier one,
and of two that race, the second sees the first.
"""

from collections import Counter
from collections.abc import Sequence

from counterfoil.authoring.sums import in_figures
from counterfoil.core.facts import Facts
from counterfoil.model.op_record import Approval, Op
from counterfoil.model.records import Charge, Need, Tally
from counterfoil.model.states import State


def judge(f: Facts, ops: Sequence[Op], *, afresh: bool = False) -> None:
    """Those that aren't bound yet count as if they were. Unless `afresh`, a rule once met stays met."""
    ops = [op for op in ops if op.role == "step" and op.state is State.PREPARED and not op.binding.replays]
    to_come, sums = _to_come(ops), dict[str, int]()

    def met(tally: Tally) -> Need | None:
        if (charge := tally.charge) is None:
            return tally.need
        if charge.bucket not in sums:
            booked = f.shared.spent(charge, f.now) if tally.across else f.tallied[charge.bucket]
            sums[charge.bucket] = booked + to_come[charge.bucket]
        total = sums[charge.bucket]
        return tally.need.but(reason=_over(tally, charge, total)) if total > charge.limit else None

    for op in ops:
        earlier = {} if afresh else {each.rule: each for each in op.approval.rules}
        found = tuple((earlier | {each.rule: each for each in map(met, op.terms.tallies) if each}).values())
        if found != op.approval.rules:
            f.put(op, Approval(rules=found))


def _to_come(ops: Sequence[Op]) -> Counter[str]:
    """Only one alternate of a step takes effect, so the dearest counts."""
    dearest: Counter[tuple[str, str]] = Counter()
    booked: Counter[tuple[str, str]] = Counter()
    for op in ops:
        for charge in (each.charge for each in op.terms.tallies if each.charge):
            dearest[op.step, charge.bucket] = max(dearest[op.step, charge.bucket], charge.units)
            booked[op.step, charge.bucket] += charge.units * op.spends
    sums: Counter[str] = Counter()
    for (_, bucket), units in (dearest - booked).items():
        sums[bucket] += units
    return sums


def _over(tally: Tally, charge: Charge, total: int) -> str:
    where = tally.across or "in this transaction"
    if tally.currency is None:
        return f"{in_figures(total)} calls {where} is over the limit of {in_figures(charge.limit)}"
    limit = f"{in_figures(charge.limit)} {tally.currency}"
    return f"{in_figures(total)} {tally.currency} {where} is over the {limit} limit"
