"""What a person is shown before deciding: all that a gate releases, a case, or what an undo would do."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from decimal import Decimal
from itertools import islice

from counterfoil.core.facts import Facts
from counterfoil.core.lifecycle.forward import holds_before
from counterfoil.core.review.cases import choices, needs
from counterfoil.core.review.gates import standing_that_covers, waiting_behind
from counterfoil.core.undo import as_previewed, preview_id, relying_on, undo_scope
from counterfoil.model import limits
from counterfoil.model.op_record import Op
from counterfoil.model.records import CaseRecord, GateRecord, Reading
from counterfoil.model.reports import Case, Compensation, Evidence, Gate, GatedStep, Obstacle, UndoPreview
from counterfoil.model.values import masked, moment

MOST_COMPENSATIONS = 50


def gate_or_case(f: Facts, name: str) -> Gate | Case:
    return ticket(f, f.gates[name]) if name in f.gates else case(f, f.cases[name])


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
            for op in waiting_behind(f, [f.ops[each] for each in record.ops], record.step)
            if not op.binding.replays
        ]
    return [f.ops[each] for each in record.releases]


def holds_behind(f: Facts, record: GateRecord) -> list[Op]:
    """An open transaction confirms its holds before its commit only for an irreversible step."""
    op = f.ops[record.ops[0]]
    if record.decision or not (f.tx.sealed or op.contract.effect == "irreversible"):
        return []
    holds = [f.ops[each] for each in f.holds] if f.tx.sealed else holds_before(f, op)
    return sorted(holds, key=lambda each: each.seq)


def totals(ops: Iterable[Op]) -> dict[str, Decimal]:
    """Only one alternate of a step takes effect, so the dearest counts. Signs are ignored, as in budgets."""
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
        why = (
            standing._label
            if (standing := standing_that_covers(f, op))
            else "it needs no approval of its own"
        )
    other = next((each for each in op.place.after if each in f.unfinished and each not in released), None)
    return f"{why}; it also waits for step {other}" if other else why


def case(f: Facts, record: CaseRecord) -> Case:
    op = f.ops[record.op or ""]
    undos = f.children_of(op, "undo")
    valid = (
        each
        for each in reversed(f.ops.values())
        if each.role == "step"
        and (each.stands or each.outcome.surplus_effects)
        and each.undo
        and (each.undo_by or f.now + 1) > f.now
    )
    return Case(
        id=record.id,
        step=record.step,
        intent=f.tx.intent,
        tenant=f.tx.tenant,
        agent=op.agent,
        kind=record.kind,
        summary=record.summary,
        tool=op.name,
        args=op.terms.shown,
        key=op.binding.key,
        **op.terms.price,
        evidence=evidence_of(op) + (evidence_of(undos[-1]) if undos else []),
        choices=choices(f, record),
        needs=needs(f, record),
        compensations=[_compensation(each) for each in islice(valid, MOST_COMPENSATIONS)],
        role=record.role,
        raised=record.raised,
        opened_at=moment(record.opened_at),
        deadline=moment(record.due_at),
    )


def undo_preview(f: Facts, step: str | None, readings: Mapping[str, Reading]) -> UndoPreview:
    can, cannot = as_previewed(f, *undo_scope(f, step), readings)
    others = (tx.intent for tx in relying_on(f, can))
    return UndoPreview(
        id=preview_id(f, can, cannot),
        intent=f.tx.intent,
        transaction=f.tx.id,
        step=step,
        compensations=[_compensation(op) for op in can],
        residue=list(dict.fromkeys(op.undo.residue for op in can if op.undo and op.undo.residue)),
        cannot=[Obstacle(step=op.step, tool=op.name, reason=why) for op, why in cannot],
        relied_on_by=list(dict.fromkeys(others))[: limits.PAGE_ROWS],
    )


def _compensation(op: Op) -> Compensation:
    assert op.undo
    return Compensation(
        step=op.step,
        tool=op.undo.name,
        undoes=op.id,
        residue=op.undo.residue,
        until=moment_or_none(op.undo_by),
        authority=op.undo.authority,
    )


def evidence_of(op: Op) -> list[Evidence]:
    return [
        Evidence.model_validate(masked(proof.__dict__, op.terms.secrets) | {"at": moment(proof.at)})
        for proof in op.outcome.evidence
    ]


def moment_or_none(at: float | None) -> datetime | None:
    return None if at is None else moment(at)
