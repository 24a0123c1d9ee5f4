"""What has come of a decision. It goes by where the operations stand now, and never by what was chosen."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import get_args

from counterfoil.core.admission.halts import halt_on
from counterfoil.core.facts import STOPPING, Facts
from counterfoil.core.review.gates import released_at
from counterfoil.model.op_record import Op
from counterfoil.model.records import Awaited, CaseRecord, GateRecord
from counterfoil.model.review_reports import Aftermath, Decisions, Linked, Verdict
from counterfoil.model.states import GONE, UNSENT, State as S
from counterfoil.model.values import clean, masked
from counterfoil.views.gates import shown_decision
from counterfoil.views.phrases import counted
from counterfoil.views.steps import headline_of

MOST_DETAILS = 10
MOST_LINKS = 20
MOST_DECIDED = 100

_WORST_FIRST: tuple[Verdict, ...] = get_args(Verdict)
_COUNTED_AS = {
    "needs_person": "waiting for a person",
    "not_done": "not done",
    "left": "not quite as asked",
    "under_way": "unfinished",
    "undone": "undone",
    "done": "done",
}


def aftermath_of(f: Facts, awaited: Awaited) -> Aftermath | None:
    """None while it is open, or if another gate has taken its place."""
    if (decision := awaited.decision) is None:
        return None
    if isinstance(awaited, CaseRecord):
        is_about_all = awaited.kind in STOPPING and decision.choice != "retry"
        found = turned_back(f) if is_about_all and f.tx.turn else _of_steps(f, _subjects(f, awaited))
        steps = None if awaited.kind in STOPPING else {awaited.step}
        return _with_links(f, found, awaited, steps)
    assert isinstance(awaited, GateRecord)
    if decision.choice in ("amend", "replaced"):
        return None
    released = dict.fromkeys(
        op.step for op in (*map(f.ops.__getitem__, awaited.ops), *released_at(f, awaited))
    )
    ops = [*map(f.current, released)]
    # Sending back fails only the steps that needed the approval, and the others may go all the same.
    if decision.choice == "approve" or any(op.state is not S.REJECTED and not op.is_read for op in ops):
        found = _of_steps(f, ops)
    elif f.tx.turn and (decision.choice != "send_back" or f.tx.plan_hash is not None):
        found = turned_back(f)
        found = found.model_copy(update={"text": f"It was not sent. {found.text}"})
    else:
        again = " The agent may ask again." * (decision.choice == "send_back" and not f.tx.sealed)
        found = Aftermath(verdict="undone", text=f"It was not sent.{again}")
    return _with_links(f, found, awaited, {*released})


def decisions(f: Facts) -> Decisions:
    decided = [each for each in (*f.gates.values(), *f.cases.values()) if each.decision]
    links = [_linked(f, each) for each in sorted(decided, key=lambda each: -each.opened_at)]
    links.sort(key=lambda each: not each.is_unsettled)
    turn, undos = f.tx.turn, f.tx.undos
    return Decisions(
        turned_back=turned_back(f) if turn and turn.scope != () else None,
        last_undo=shown_decision(undos[-1]) if turn and undos and undos[-1].request == turn.request else None,
        decided=links[:MOST_DECIDED],
        more=len(links[MOST_DECIDED:]),
    )


def turned_back(f: Facts) -> Aftermath:
    """How far the undoing has got."""
    effects = [op for op in f.ops.values() if op.role == "step" and _took_effect(op)]
    left = [op for op in effects if op.state not in GONE]
    details = [_detail(f, op) for op in left[:MOST_DETAILS]]
    share = f"{len(effects) - len(left):,} of {counted(len(effects), 'step')}"
    scope = set(f.tx.turn.scope) if f.tx.turn and f.tx.turn.scope is not None else None
    if any(scope is None or f.tx.ended_at is None or f.cases[each].step in scope for each in f.open_cases):
        text = f"Undoing needs a person: {share} undone."
        return Aftermath(verdict="needs_person", text=text, details=details)
    if f.tx.ended_at is None:
        return Aftermath(verdict="under_way", text=f"Undoing is under way: {share} undone.", details=details)
    if left:
        is_as_asked = scope and not any(op.step in scope for op in left)
        text = f"{'Partly undone:' if is_as_asked else 'Not all is undone: only'} {share}. What is left:"
        return Aftermath(verdict="left", text=text, details=details)
    text = f"All that it had done is undone: {counted(len(effects), 'step')}."
    return Aftermath(
        verdict="undone", text=text if effects else "Nothing had been done, so nothing was undone."
    )


def _took_effect(op: Op) -> bool:
    """Or may have."""
    happened = op.outcome.confirmed_at is not None and op.state is not S.REJECTED
    may_have = op.outcome.surplus_effects or op.doubt.attempts or op.is_unsettled
    return bool(happened or may_have) and not (op.is_read or op.binding.replays)


def _subjects(f: Facts, case: CaseRecord) -> list[Op]:
    op = f.ops[case.op or ""]
    if case.kind in STOPPING:
        return [f.current(op.step)]
    fixes = f.children_of(f.ops[op.parent or ""] if op.role == "fix" else op, "fix")
    return [op, *fixes[-1:]] if op.role != "fix" else fixes[-1:]


def _of_steps(f: Facts, ops: Sequence[Op]) -> Aftermath:
    stands = [(*_with_alternates(f, op), op) for op in ops]
    stands.sort(key=lambda each: _WORST_FIRST.index(each[0]))
    verdict, words, _ = stands[0]
    if len(ops) == 1:
        return Aftermath(verdict=verdict, text=words)
    counts = Counter(each[0] for each in stands)
    text = ", ".join(f"{count:,} {_COUNTED_AS[name]}" for name, count in counts.items())
    return Aftermath(
        verdict=verdict,
        text=f"All {len(ops):,} steps are done." if verdict == "done" else f"Of {len(ops):,} steps: {text}.",
        details=[
            f"{headline_of(f, op)}. {said}" for each, said, op in stands[:MOST_DETAILS] if each != "done"
        ],
    )


def _detail(f: Facts, op: Op) -> str:
    verdict, words = _standing(f, op)
    return f"{headline_of(f, op)}. {'It still stands.' if verdict == 'done' else words}"


def _with_alternates(f: Facts, op: Op) -> tuple[Verdict, str]:
    """What was tried before it, for the same step, may have been refused, or have landed after all."""
    verdict, words = _standing(f, op)
    tried = f.alternates(op.step) if op.role == "step" else []
    earlier = [each for each in tried if each.started and each.seq < op.seq]
    if landed := next((each for each in earlier if _took_effect(each) and each.state not in GONE), None):
        other, said = _standing(f, landed)
        worst = min(verdict, other, "left", key=_WORST_FIRST.index)
        return worst, f"{words} An earlier try, by {landed.name}, turned up as well. {said}"
    if earlier and op.place.request != "retry":
        instead = f"{earlier[-1].name} was not done, so an alternate took its place: {headline_of(f, op)}."
        return "left" if verdict == "done" else verdict, f"{instead} {words}"
    return verdict, words


def _standing(f: Facts, op: Op) -> tuple[Verdict, str]:
    family = (op, *map(f.ops.__getitem__, f.children.get(op.id, ())))
    why = clean(op.outcome.reason, 300)
    if case := next((each.review.case for each in family if each.review.case in f.open_cases), None):
        return "needs_person", f"It needs a person: {clean(f.cases[case].summary, 300)}"
    match op.state:
        case S.COMMITTED if op.is_hold and any(map(_took_effect, f.children_of(op, "confirm"))):
            return "left" if f.tx.ended_at else "under_way", "It was held, and may have been confirmed too."
        case S.COMMITTED if op.is_hold:
            return "left" if f.tx.ended_at else "under_way", "It is held, and not confirmed."
        case S.COMMITTED:
            return "done", masked(_done(f, op), op.terms.secrets)
        case S.REJECTED:
            return "not_done", f"It was not done: {why}"
        case S.COMPENSATED:
            return "undone", "It happened, and is undone now."
        case S.CLOSED if op.review.blocked:
            return "left", "It is still unsettled, so the same request is refused."
        case S.CLOSED:
            return "left", "It was left as it stands."
        case S.COMPENSATING:
            return "under_way", f"{'Its extra effect' if op.outcome.resume_state else 'It'} is being undone."
    if op.state in UNSENT and (halt := halt_on(f, op)):
        return "under_way", f"It is held, since {halt.decision.by} has halted its agent."
    if op.state in UNSENT:
        is_gated = op.approval.gate in f.open_gates
        return "under_way", "It waits for another approval." if is_gated else "It has not been sent yet."
    if op.state in (S.CONFIRMED, S.COMMITTING):
        return "under_way", "It happened, and is being checked."
    if op.doubt.pending:
        return "under_way", "The provider has it, and hasn't finished with it yet."
    return "under_way", "It has been sent, and what came of it isn't known yet."


def _done(f: Facts, op: Op) -> str:
    undone = (each.undoing.target for each in f.children_of(op, "undo") if each.state is S.COMMITTED)
    extra = ", ".join(each.reference or "one with no reference" for each in undone if each)
    said = "It is done."
    said += f" The provider's reference is {op.outcome.reference}." if op.outcome.reference else ""
    return said + f" An extra one has been undone: {extra}." * bool(extra)


def _with_links(
    f: Facts, found: Aftermath, own: Awaited, steps: set[str] | set[str | None] | None
) -> Aftermath:
    """All that its transaction waits for, and the later cases about the same steps."""
    later: Iterable[Awaited] = (
        each
        for each in reversed(f.cases.values())
        if each.decision and each.opened_at > own.opened_at and (steps is None or each.step in steps)
    )
    waiting = map(f.awaited, [*f.open_cases, *f.open_gates])
    links = [_linked(f, each) for each in (*waiting, *later) if each.id != own.id]
    return found.model_copy(update={"links": links[:MOST_LINKS]})


def _linked(f: Facts, awaited: Awaited) -> Linked:
    op = f.ops.get(awaited.op or "") if isinstance(awaited, CaseRecord) else None
    return Linked(
        id=awaited.id,
        kind=awaited.kind if isinstance(awaited, CaseRecord) else "gate",
        step=awaited.step,
        decision=shown_decision(awaited.decision) if awaited.decision else None,
        is_unsettled=op is not None and op.state is S.CLOSED and op.review.blocked == awaited.id,
    )
