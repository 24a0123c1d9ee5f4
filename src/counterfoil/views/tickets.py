"""A gate as its approver is shown it: everything that approving releases, and the total."""

from collections.abc import Iterable
from decimal import Decimal

from counterfoil.core.facts import Facts
from counterfoil.core.lifecycle.forward import holds_before
from counterfoil.core.review.gates import behind, passed_by
from counterfoil.model.op_record import Op
from counterfoil.model.records import GateRecord
from counterfoil.model.reports import Gate, GatedStep
from counterfoil.model.values import moment


def ticket(f: Facts, record: GateRecord) -> Gate:
    own = {each: f.ops[each] for each in record.ops}
    released, holds = released_at(f, record), holds_behind(f, record)
    leaving = released if record.step else [op for op in f.ops.values() if not op.binding.replays]
    steps = {op.step for op in released}
    denials = [*f.tx.denials, *(op.approval.denial for op in own.values() if op.approval.denial)]
    return Gate(
        id=record.id,
        step=record.step,
        intent=f.tx.intent,
        tenant=f.tx.tenant,
        agent=own[record.ops[0]].agent,
        goal=f.tx.goal,
        rule=record.summary,
        role=record.role,
        steps=[
            _step(f, op, op.name, None if op.id in own else _why_it_passes(f, op, steps)) for op in released
        ],
        confirms=[
            _step(f, op, op.contract.confirm.name, f"it confirms the hold made by {op.name}")
            for op in holds
            if op.contract.confirm
        ],
        totals=totals([*released, *holds]),
        residue=list(dict.fromkeys(op.contract.residue for op in leaving if op.contract.residue)),
        earlier_denials=list(dict.fromkeys(denials))[:10],
        opened_at=moment(record.opened_at),
        deadline=moment(record.due_at),
    )


def released_at(f: Facts, record: GateRecord) -> list[Op]:
    if record.releases is None:
        return [
            op
            for op in behind(f, [f.ops[each] for each in record.ops], record.step)
            if not op.binding.replays
        ]
    return [f.ops[each] for each in record.releases]


def holds_behind(f: Facts, record: GateRecord) -> list[Op]:
    """An open transaction confirms its holds before its commit only for an irreversible step."""
    op = f.ops[record.ops[0]]
    if record.decision or not (f.tx.sealed or op.contract.effect == "irreversible"):
        return []
    return sorted(
        map(f.ops.__getitem__, f.holds) if f.tx.sealed else holds_before(f, op), key=lambda each: each.seq
    )


def totals(ops: Iterable[Op]) -> dict[str, Decimal]:
    """Only one way of a step takes effect, so the dearest counts. Signs are ignored, as in budgets."""
    dearest: dict[tuple[str, str], Decimal] = {}
    for op in ops:
        if amount := op.terms.amount:
            place = (op.step, amount.currency)
            dearest[place] = max(abs(amount.value), dearest.get(place, Decimal(0)))
    sums: dict[str, Decimal] = {}
    for (_, currency), value in dearest.items():
        sums[currency] = sums.get(currency, Decimal(0)) + value
    return sums


def is_priced(f: Facts, op: Op) -> bool:
    handler = f.rules.catalog.get(op.tool)
    return op.terms.priced or (handler is not None and handler.options["amount"] is None)


def _step(f: Facts, op: Op, tool: str, why: str | None) -> GatedStep:
    return GatedStep(
        step=op.step,
        tool=tool,
        args=op.terms.shown,
        residue=op.contract.residue,
        irreversible=op.contract.is_final,
        **op.terms.price,
        alternate=op.place.alternate,
        passed_by=why,
        amount_known=is_priced(f, op),
    )


def _why_it_passes(f: Facts, op: Op, released: set[str]) -> str:
    if op.approval.gate and op.approval.gate == f.tx.plan_gate:
        why = "the plan's approval covers it"
    else:
        why = standing._label if (standing := passed_by(f, op)) else "it needs no approval of its own"
    other = next((each for each in op.place.after if each in f.unfinished and each not in released), None)
    return f"{why}; it also waits for step {other}" if other else why
