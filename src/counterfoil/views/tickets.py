"""What a person is shown before deciding: a gate, a case, or what an undo would do."""

from collections.abc import Mapping
from itertools import islice

from counterfoil.core.facts import Facts
from counterfoil.core.review.cases import choices, needs
from counterfoil.core.undo import as_previewed, preview_id, relying_on, takers_of, undo_scope
from counterfoil.model import limits
from counterfoil.model.op_record import Op
from counterfoil.model.records import CaseRecord, Reading
from counterfoil.model.reports import Case, Evidence, Gate, Obstacle, UndoPreview
from counterfoil.model.values import masked, moment
from counterfoil.views.gates import ticket
from counterfoil.views.steps import MOST_COMPENSATIONS, compensation_of, described


def gate_or_case(f: Facts, name: str) -> Gate | Case:
    return ticket(f, f.gates[name]) if name in f.gates else case(f, f.cases[name])


def case(f: Facts, record: CaseRecord) -> Case:
    op = f.ops[record.op or ""]
    undos, said = f.children_of(op, "undo"), described(f, op)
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
        **f.root_of(op).terms.price,
        step_summary=said["summary"],
        normalized_from=said["normalized_from"],
        evidence=evidence_of(op) + (evidence_of(undos[-1]) if undos else []),
        choices=choices(f, record),
        needs=needs(f, record),
        compensations=[compensation_of(f, each) for each in islice(valid, MOST_COMPENSATIONS)],
        role=record.role,
        raised=record.raised,
        opened_at=moment(record.opened_at),
        deadline=moment(record.due_at),
    )


def undo_preview(f: Facts, step: str | None, only: bool, readings: Mapping[str, Reading]) -> UndoPreview:
    due, cannot = undo_scope(f, step, only)
    can, cannot = as_previewed(f, due, cannot, readings)
    held_up = _steps_before(f, {op.step for op in due} - {op.step for op in can})
    others = (tx.intent for tx in relying_on(f, can))
    return UndoPreview(
        id=preview_id(f, can, cannot),
        intent=f.tx.intent,
        transaction=f.tx.id,
        step=step,
        only=only,
        held_up=[op.step for op in can if op.step in held_up],
        taken_by=[each.step for op in can if only for each in takers_of(f, op) if each.stands],
        compensations=[compensation_of(f, op) for op in can],
        residue=list(dict.fromkeys(op.undo.residue for op in can if op.undo and op.undo.residue)),
        cannot=[Obstacle(step=op.step, tool=op.name, reason=why) for op, why in cannot],
        relied_on_by=list(dict.fromkeys(others))[: limits.PAGE_ROWS],
    )


def _steps_before(f: Facts, steps: set[str]) -> set[str]:
    found: set[str] = set()
    for step in reversed(f.steps):
        if step in steps or step in found:
            found.update(f.current(step).place.after)
    return found


def evidence_of(op: Op) -> list[Evidence]:
    return [
        Evidence.model_validate(masked(proof.__dict__, op.terms.secrets) | {"at": moment(proof.at)})
        for proof in op.outcome.evidence
    ]
