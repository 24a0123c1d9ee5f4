"""Why a step needs approval, in words for someone who hasn't read its contract."""

from counterfoil.core.facts import Facts
from counterfoil.core.review.standing import in_force, standing_that_covers
from counterfoil.model.op_record import Op
from counterfoil.model.values import clean, masked


def reasons_for(f: Facts, op: Op, *, has_changed: bool = False) -> list[str]:
    found = [f'the rule "{each.rule}": {each.reason}' for each in op.approval.rules]
    if op.approval.asked_again:
        found.append(f"{op.name} was sent back, and is asked for again unchanged")
    if op.amendment.by:
        found.append(f"{op.amendment.by} amended {op.name}")
    if op.contract.effect == "irreversible":
        found.append(f"{op.name} can't be undone")
    return [
        clean(masked(each, op.terms.secrets), 400) for each in found or [_by_contract(f, op, has_changed)]
    ]


def _by_contract(f: Facts, op: Op, has_changed: bool) -> str:
    level, amount = f.contract(op).gate, op.terms.amount
    if level is None or standing_that_covers(f, op):
        if has_changed:
            return f"{op.name} is not as the last approval showed it"
        if op.approval.gate:
            return f"{op.name} was stopped before a rule, or another step, changed"
    if level == "plan" and amount:
        limits = [each.up_to or 0 for each in in_force(f, op) if each.currency == amount.currency]
        if limits:
            limit = f"{max(limits):,f} {amount.currency} limit on what {op.agent} may do by itself"
            return f"{op.name} takes this transaction over the {limit}"
    if op.terms.authority:
        return f"{op.name} needs someone with the role {op.terms.authority}"
    if level == "plan" and op.contract.residue:
        return f"{op.name} can't be undone without a trace"
    return f"{op.name} always needs approval"
