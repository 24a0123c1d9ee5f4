"""Which way a transaction is going. It turns once, and then nothing that is unsent can leave."""

from counterfoil.core.admission.asking_again import remember_sent_back
from counterfoil.core.facts import STOPPING, Facts
from counterfoil.core.review.cases import close_case, open_case
from counterfoil.core.review.gates import close_gate
from counterfoil.model.errors import Refused
from counterfoil.model.op_record import SKIPPED, Approval, Op
from counterfoil.model.records import CaseKind, Decision, GateRecord, Turn
from counterfoil.model.states import UNSENT, State
from counterfoil.model.values import clean


def fail(f: Facts, op: Op, why: str, kind: CaseKind = "no_return") -> None:
    """An operation that the transaction needs can't succeed."""
    if f.past_undoing:
        done = f.ops[next(iter(f.past_undoing))]
        open_case(f, kind, f"{why} Nothing was undone, since {done.name} has happened and can't be.", op)
    elif kind == "confirm_failed" and any(each.outcome.captured and each.stands for each in f.ops.values()):
        open_case(f, kind, f"{why} Another hold has been confirmed already.", op)
    else:
        f.update(refusal=op.outcome.refusal)
        turn_back(f, why)


def refusal_in_words(gate: GateRecord, decision: Decision) -> str:
    what = f"Step {gate.step!r}" if gate.step else "The plan"
    note = f": {decision.note}" if decision.note else "."
    if decision.choice == "send_back":
        return clean(f"{what} was sent back by {decision.by}{note}")
    how = f"was denied by {decision.by}" if decision.by else "wasn't approved in time"
    return clean(f"{what} {how}{note}", 400)


def deny(f: Facts, gate: GateRecord, decision: Decision) -> None:
    close_gate(f, gate, decision)
    why = refusal_in_words(gate, decision)
    f.update(denials=(*f.tx.denials[-4:], why))
    for each in gate.ops:
        f.put(f.ops[each], Approval(denial=why))
    turn_back(f, why)


def send_back(f: Facts, gate: GateRecord, decision: Decision) -> None:
    """The gate's own steps fail, and no alternate takes their place. What follows is as for any failure."""
    close_gate(f, gate, decision)
    why, note = refusal_in_words(gate, decision), decision.note
    f.update(denials=(*f.tx.denials[-4:], why))
    for gated in [f.ops[each] for each in gate.ops]:
        for op in (each for each in (f.ops[gated.id], *f.unused_after(gated)) if each.state in UNSENT):
            op = f.move(op, State.REJECTED, note or "no note", Approval(denial=why, sent_back_by=decision.by))
            remember_sent_back(f, op)


def cancel(f: Facts, by: str | None) -> None:
    check_not_recalled(f)
    if not f.tx.forward and f.tx.turn is None:
        message = f"{f.tx.intent!r} is {f.tx.status} already."
        raise Refused("prohibited", message, "To reverse a finished transaction, undo it.")
    turn_back(f, f"Cancelled by {by}." if by else "Cancelled.")


def check_not_recalled(f: Facts) -> None:
    """A recall undoes only what it showed, so a request to undo the rest mustn't pass for done."""
    if f.tx.turn and f.tx.turn.scope == ():
        message = f"{f.tx.intent!r} has been stopped by a recall, and is {f.tx.status}."
        raise Refused("prohibited", message, "A person can undo the rest once it has ended.")


def turn_back(f: Facts, why: str) -> None:
    if f.tx.forward:
        f.update(turn=Turn(reason=clean(why)))
        f.note("turned_back", why)
        _withdraw(f, f"{SKIPPED} the transaction turned back. {clean(why, 300)}")


def close(f: Facts, by: str) -> None:
    """A person has accepted things as they are: nothing more is sent, and nothing more undone."""
    if f.tx.ended_at is None and f.tx.halted_by is None:
        f.update(halted_by=by)
        f.note("halted", f"by {by}")
        _withdraw(f, f"{SKIPPED} {by} closed the transaction")


def stop_for_recall(f: Facts, recalled: Op) -> None:
    """A plan has lost a step that it needs. It sends no more, and the recall alone says what is undone."""
    if f.tx.forward:
        why = f"The step {recalled.step!r} was recalled by {recalled.stop.recalled_by}."
        f.update(turn=recall_turn(recalled, why))
        f.note("turned_back", why)
        _withdraw(f, f"{SKIPPED} its plan can't be finished. {why}")


def recall_turn(recalled: Op, why: str) -> Turn:
    stop = recalled.stop
    return Turn(reason=why, by=stop.recalled_by, roles=stop.roles, scope=(), request=stop.recall)


def _withdraw(f: Facts, why: str) -> None:
    for op in list(f.ops.values()):
        if op.state in UNSENT and op.role in ("step", "confirm"):
            f.move(op, State.REJECTED, why)
    withdrawn = Decision(choice="withdrawn", at=f.now)
    for each in list(f.open_gates):
        close_gate(f, f.gates[each], withdrawn)
    for each in list(f.open_cases):
        if f.cases[each].kind in STOPPING:
            close_case(f, f.cases[each], withdrawn)
