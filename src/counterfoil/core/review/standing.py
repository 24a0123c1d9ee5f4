"""Standing approvals: which one passes a step, and how much of it a transaction has used."""

from collections.abc import Iterator, Mapping
from decimal import Decimal

from counterfoil.authoring.policy import Standing
from counterfoil.core.facts import Facts
from counterfoil.model.op_record import Approval, Op


def passes_by_standing(f: Facts, op: Op) -> bool:
    # If it has been passed once already, its own amount mustn't count twice.
    before = {op.approval.by: f.tx.standing.get(op.approval.by, 0) - _size(op)} if op.approval.by else {}
    used = f.tx.standing | before
    standing = _standing_for(f, op, used)
    if standing and op.approval.by != standing._label:
        f.update(standing=used | {standing._label: used.get(standing._label, Decimal(0)) + _size(op)})
        f.put(op, Approval(by=standing._label))
        f.note("standing_approval", standing._label, op)
    return standing is not None


def take_standing(f: Facts, op: Op, used: dict[str, Decimal]) -> Standing | None:
    """Looking ahead through a plan: the standing approval that will pass a step, counted in `used`."""
    if standing := _standing_for(f, op, used):
        size = 0 if op.place.alternate else _size(op)
        used[standing._label] = used.get(standing._label, Decimal(0)) + size
    return standing


def standing_that_covers(f: Facts, op: Op) -> Standing | None:
    """The standing approval that could pass a step, were it the only one."""
    return _standing_for(f, op, {}) if f.contract(op).gate == "plan" else None


def in_force(f: Facts, op: Op) -> Iterator[Standing]:
    """Those that pass such a step, if its amount is within their limit."""
    policy = f.rules.policy
    for each in policy.standing:
        if each._is_in_force(policy, op.tool, op.agent, f.tx.tenant, op.terms.authority, f.now):
            yield each


def _standing_for(f: Facts, op: Op, used: Mapping[str, Decimal]) -> Standing | None:
    amount = op.terms.amount
    for standing in () if op.approval.needs_person else in_force(f, op):
        if standing.up_to is None or not amount:
            return standing
        if (
            amount.currency == standing.currency
            and used.get(standing._label, 0) + _size(op) <= standing.up_to
        ):
            return standing
    return None


def _size(op: Op) -> Decimal:
    return abs(op.terms.amount.value) if op.terms.amount else Decimal(0)
