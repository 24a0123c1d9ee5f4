"""Cases: opening one, the choices that it offers, and raising it again as it ages."""

from typing import Any

from counterfoil.core.agenda import Agenda, backoff
from counterfoil.core.facts import STOPPING, Facts
from counterfoil.model.contract import part_key
from counterfoil.model.errors import Refused
from counterfoil.model.op_record import Op, Review
from counterfoil.model.plan import FROM, pick, references
from counterfoil.model.records import CaseKind, CaseRecord, Decision
from counterfoil.model.states import State
from counterfoil.model.values import clean, digest, masked, span

DAY = 86400.0
PATIENCE = 900.0


def open_case(f: Facts, kind: CaseKind, summary: str, op: Op | None) -> CaseRecord:
    """A case about the whole transaction. `review` opens one about an operation."""
    contract = f.contract(op) if op else None
    role = contract.escalate_to if contract else None
    if kind == "undo_authority" and op and op.undo:
        role = op.undo.authority
    patience = _patience(f, op)
    undo_by = op.undo_by if op and op.stands else None
    # A case that was pruned keeps its id, or a late decision of that one would settle this.
    pruned = sum(kind == "case" for kind, *_ in f.tx.erased.decisions) if f.tx.erased else 0
    case = CaseRecord(
        id=f"case_{digest(f.tx.id, pruned + len(f.cases), length=20)}",
        kind=kind,
        summary=clean(masked(summary, op.terms.secrets) if op else summary),
        op=op.id if op else None,
        step=op.step if op else None,
        role=role,
        opened_at=f.now,
        due_at=min(f.now + patience, max(undo_by or f.now + patience, f.now)),
        remind_at=f.now + patience,
    )
    f.put_awaited(case)
    f.note("case_opened", f"{case.id} ({kind}): {summary}", op)
    return case


def review(f: Facts, op: Op, kind: CaseKind, summary: str) -> Op:
    op = f.move(op, State.MANUAL_REVIEW, summary)
    return f.put(op, Review(case=open_case(f, kind, summary, op).id))


def reopen(f: Facts, op: Op, news: str) -> Op:
    """A choice made on the old case would also settle what its person was never shown."""
    old = f.cases[op.review.case or ""]
    close_case(f, old, Decision(choice="replaced", at=f.now, note=news))
    return f.put(op, Review(case=open_case(f, old.kind, f"{old.summary} {news}", op).id))


def close_case(f: Facts, case: CaseRecord, decision: Decision) -> None:
    f.put_awaited(case.but(decision=decision))
    f.note("case_closed", f"{case.id} as {decision}", f.ops[case.op] if case.op else None)


def leave_review(f: Facts, op: Op, choice: str, why: str) -> Op:
    """Proof has come: close the operation's case, or take up one that a person closed unsettled."""
    if op.state is State.CLOSED:
        op = f.move(op, State.MANUAL_REVIEW, why, Review(blocked=None))
    if op.review.case in f.open_cases:
        close_case(f, f.cases[op.review.case], Decision(choice=choice, at=f.now, note=why))
    return op


def lands_until(f: Facts, op: Op) -> float:
    """The last moment at which an attempt that was made can take effect, as far as the contract says."""
    return op.attempts.deadline + (f.contract(op).lag or 0) + f.rules.pause_allowance


def choices(f: Facts, case: CaseRecord) -> list[str]:
    op = f.ops[case.op] if case.op else None
    again = case.decision is not None
    if again and not (op and op.state is State.CLOSED and op.review.blocked == case.id):
        return []
    endings = [] if again else ["accept", *(f.contract(op).outcomes if op and op.role == "step" else ())]
    assert op
    anew = ["retry"] * (op.tool in f.rules.catalog or case.kind not in ("no_return", "fix_failed"))
    if case.kind in STOPPING:
        return [*(anew if f.tx.forward else []), "compensate", *endings]
    valid = op.undo is not None and (op.undo_by is None or f.now < op.undo_by)
    compensate = ["compensate"] if valid and (op.role == "step" or op.outcome.surplus_effects) else []
    decided = not op.doubt.pending or again or any(each.outcome == "rejected" for each in op.outcome.evidence)
    over = decided and f.now >= lands_until(f, op)
    maybe_slip = op.outcome.given_by and op.outcome.reference and op.outcome.surplus_effects
    offered = {
        "unknown": ["executed", *(["not_executed"] if over else [])],
        "unverified": ["executed", "retry", *compensate, "undone"],
        "partial": ["executed", *compensate, "undone"],
        # Undoing a setter's second write would undo its first as well.
        "duplicate": [
            *["executed"] * bool(maybe_slip),
            *compensate * (op.contract.shape != "setter"),
            "undone",
        ],
        "late_effect": [*compensate, "undone"],
        "reversed": ["executed", "undone"],
        "undo_failed": [*(["retry"] if valid else []), "undone"],
        "undo_authority": [*compensate, "undone"],
        "fix_failed": anew,
    }
    return [*offered[case.kind], *endings]


def needs(f: Facts, case: CaseRecord, result: Any = None) -> list[str]:
    """What later steps and its confirm take, and would not find in `result`. "" is the whole of it."""
    op = f.ops[case.op or ""]
    if case.kind != "unknown" or op.role != "step" or not f.tx.forward:
        return []
    if result is None and op.doubt.pending and op.outcome.reference:
        result = {op.contract.reference: op.outcome.reference}
    # A later step that asks for the same is given this result, and others may take it from there.
    alike = f.series[op.terms.identity].steps if op.terms.identity else []
    twins = (f.ops[each] for _, each in alike if f.ops[each].state is State.PREPARED)
    is_once = op.contract.shape == "once"
    steps = {op.step, *(each.step for each in twins if is_once or each.binding.replays == op.id)}
    followers = (each for step in sorted(steps) for each in f.followers.get(step, ()))
    later = map(f.current, followers if f.tx.plan_hash is not None else ())
    args = [value for each in later if not each.terms.final for value in each.terms.args.values()]
    taken = [each[FROM] for each in references(args)]
    confirm = f.rules.catalog.get(part_key(op.tool, "confirm"))
    taken += [f"{op.step}.{op.contract.reference}"] * bool(
        confirm and confirm.reads_reference and not op.doubt.pending
    )
    missing = (each for each in taken if each.partition(".")[0] in steps and not _has(result, each))
    return [*dict.fromkeys(each.partition(".")[2] for each in missing)]


def _has(result: Any, source: str) -> bool:
    try:
        pick(result, source)
    except Refused:
        return False
    return result is not None


def remind(f: Facts, agenda: Agenda) -> None:
    for case in [f.cases[each] for each in f.open_cases]:
        op = f.ops[case.op] if case.op else None
        if agenda.reached(case.remind_at, f"Raise {case.id} again"):
            wait = backoff(case.raised + 1, _patience(f, op), DAY)
            f.put_awaited(case.but(raised=case.raised + 1, remind_at=f.now + wait))
            f.note("case_raised", f"{case.id} has waited {span(f.now - case.opened_at)}", op)
        elif op and case.kind == "unknown":
            # From then on the case also offers `not_executed`, so what the Web UI shows must change.
            agenda.reached(lands_until(f, op), f"No attempt of {op.step} can land any more")


def _patience(f: Facts, op: Op | None) -> float:
    return min(max(f.contract(op).resolve_within, 1.0), DAY) if op else PATIENCE
