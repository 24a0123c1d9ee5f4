"""A gate as a person sees it: all that approving it releases, who must, and what refusing it would undo."""

import math
from collections.abc import Iterable
from contextlib import suppress
from decimal import Decimal

from counterfoil.core.admission.halts import halt_on
from counterfoil.core.facts import Facts
from counterfoil.core.lifecycle.direction import refusal_in_words
from counterfoil.core.lifecycle.forward import holds_before
from counterfoil.core.review.approvals import counted, still_needed
from counterfoil.core.review.gates import released_at
from counterfoil.core.review.standing import standing_that_covers
from counterfoil.core.undo import refusal_preview, send_back_turns_back, undone_by_denial
from counterfoil.model import records, review_reports
from counterfoil.model.contract import part_key
from counterfoil.model.op_record import Amendment, Approval, Op
from counterfoil.model.records import Awaited, GateRecord
from counterfoil.model.reports import Decision, Gate, GatedStep, Need
from counterfoil.model.states import UNSENT
from counterfoil.model.values import MASK, Message, clean, masked, moment, spelled
from counterfoil.views.phrases import sums
from counterfoil.views.steps import MOST_COMPENSATIONS, compensation_of, described

DESCRIPTION_CHARS = 200
REFUSALS = ("deny", "expired", "send_back")


def ticket(f: Facts, record: GateRecord) -> Gate:
    own = {each: f.ops[each] for each in record.ops}
    released, holds = [_as_shown_at(record, op) for op in released_at(f, record)], holds_behind(f, record)
    leaving = released if record.step else [op for op in f.ops.values() if not op.binding.replays]
    steps = {op.step for op in released}
    undone, others = ([], [*f.gates.values()]) if record.decision else (undone_by_denial(f), [])
    roles = dict.fromkeys(each.role for quorum in record.needs for each in quorum)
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
            _step(
                f,
                op,
                op.contract.confirm.name,
                f"it confirms the hold made by {op.name}",
                part_key(op.tool, "confirm"),
            )
            for op in holds
            if op.contract.confirm
        ],
        totals=totals([*released, *holds]),
        residue=list(dict.fromkeys(op.contract.residue for op in leaving if op.contract.residue)),
        earlier_denials=_earlier_denials(f, record),
        opened_at=moment(record.opened_at),
        deadline=moment(deadline_of(f, record)),
        reasons=[*record.reasons] or [record.summary],
        approvals=[*map(shown_decision, record.every_approval if record.decision else counted(f, record))],
        needs=needs_of(f, record),
        roles=[] if None in roles else [*filter(None, roles)],
        denial_undoes=[compensation_of(f, op) for op in undone[:MOST_COMPENSATIONS]],
        denial_undoes_more=len(undone[MOST_COMPENSATIONS:]),
        send_back_undoes=not record.decision and send_back_turns_back(f, record),
        preview=None if record.decision else refusal_preview(f, record),
        decision=shown_decision(record.decision) if record.decision else None,
        replaced_by=next((each.id for each in others if each.replaces == record.id), None),
        halted_by=halted_by(f, record),
    )


def _earlier_denials(f: Facts, record: GateRecord) -> list[str]:
    """A gate that is decided leaves out what was said at it, and since."""
    since = record.decision.at if record.decision else math.inf
    refused = (each for each in f.gates.values() if each.decision and each.decision.choice in REFUSALS)
    later = [
        refusal_in_words(each, each.decision)
        for each in refused
        if each.decision and each.decision.at >= since
    ]
    said = [*f.tx.denials]
    for each in later:
        with suppress(ValueError):
            said.remove(each)
    own = (f.ops[each].approval.denial for each in record.ops)
    return list(dict.fromkeys([*said, *(each for each in own if each and each not in later)]))[:10]


def as_amended(f: Facts, record: GateRecord, op: Op) -> review_reports.Amendment:
    """An amendment drops its step's alternates."""
    every = [op, *(each for each in released_at(f, record) if each.step != op.step), *holds_behind(f, record)]
    known, varies = all(is_priced(f, each) for each in every), any(each.place.alternate for each in every[1:])
    total = sums(totals(every), known=known, varies=varies)
    return review_reports.Amendment(step=_step(f, op, op.name, None), total=total)


def halted_by(f: Facts, record: GateRecord) -> str | None:
    halts = (halt_on(f, op) for op in map(f.ops.__getitem__, record.ops) if op.state in UNSENT)
    return next((each.decision.by for each in halts if each), None)


def needs_of(f: Facts, record: GateRecord) -> list[Need]:
    asked = [each for quorum in record.needs for each in quorum]
    return [
        Need(
            role=role,
            people=people,
            rules=[*{each.rule: None for each in asked if each.rule and each.role == role}],
        )
        for role, people in ({} if record.decision else still_needed(f, record)).items()
    ]


def amendment_of(op: Op) -> Message:
    """The three fields that reports have."""
    if (asked := op.amendment.asked) is None:
        return {}
    was, touched = (
        masked(asked.shown, op.terms.secrets),
        {name for each in op.amendment.versions for name in each.changed},
    )
    # A secret looks the same before and after.
    changed = [
        name
        for name, now in op.terms.shown.items()
        if name in touched and (now != was.get(name) or MASK in spelled(now))
    ]
    return {"amended_by": op.amendment.by, "asked": was, "changed": changed}


def shown_decision(made: records.Decision) -> Decision:
    return Decision(choice=made.choice, by=made.by, note=made.note, at=moment(made.at))


def _as_shown_at(record: GateRecord, op: Op) -> Op:
    """A gate that is decided stays as its people saw it, whatever has been amended since."""
    for place, each in enumerate(versions := op.amendment.versions):
        if record.id in each.gates:
            earlier = Amendment(by=each.amended_by, versions=versions[:place])
            return op.but(earlier, Approval(rules=each.rules), terms=each.terms)
    return op


def deadline_of(f: Facts, record: Awaited) -> float:
    """Once a hold has lapsed, an approval no longer releases anything."""
    if not isinstance(record, GateRecord):
        return record.due_at
    lapses = [] if record.decision else [f.ops[each].lapses_at for each in f.holds]
    return min([f.deadline(record), *(at for at in lapses if at is not None and at > f.now)])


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


def _step(f: Facts, op: Op, tool: str, why: str | None, part: str | None = None) -> GatedStep:
    about = handler.description if (handler := f.rules.catalog.get(op.tool)) else ""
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
        description=clean(" ".join(about.strip().partition("\n\n")[0].split()), DESCRIPTION_CHARS),
        rules=[each.rule for each in op.approval.rules if each.rule],
        optional=op.place.optional,
        **amendment_of(op),
        **described(f, op, part),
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
