"""Whether a worker that was told to send may do so. It is judged again here, under the transaction's lock."""

from typing import NamedTuple

from counterfoil.core.agenda import Action
from counterfoil.core.decide import decide
from counterfoil.core.facts import Facts
from counterfoil.core.lifecycle import attempts
from counterfoil.core.lifecycle.outcomes import stall
from counterfoil.model.op_record import Op
from counterfoil.model.records import Finding
from counterfoil.model.states import State

_ABANDONED = Finding(source="response", outcome="unknown", reason="its worker stopped answering")
_FORGOTTEN = Finding(source="response", outcome="unknown", reason="it was sent after the ledger's backup")


class Deferral(NamedTuple):
    why: str
    at_least: float
    at_most: float


def try_claim(
    f: Facts, send: Action, token: str, precondition: Finding | None, deferral: Deferral | None
) -> Op | None:
    """The operation, if this claims it. The caller must then send it, once the claim is durable."""
    op = f.ops[send.subject]
    if op.state is State.DISPATCHED:
        # Someone claimed this attempt and isn't here to say what came of it.
        if op.attempts.count == send.number:
            attempts.answered(f, op, send.number, _ABANDONED)
        return None
    if send not in decide(f).actions:
        return None
    op = f.ops[send.subject]
    if by := f.shared.paused.get(op.name):
        deferral = Deferral(f"{op.name} is paused by {by}", 0.5, 30.0)
    if _was_forgotten(f, op):
        attempts.answered(f, attempts.claim(f, op, token), send.number, _FORGOTTEN)
    elif deferral:
        attempts.defer(f, op, *deferral)
    elif precondition and precondition.outcome == "rejected":
        op = f.prove(op, "precondition", "fails", detail=precondition.reason)
        f.move(op, State.REJECTED, precondition.reason)
    elif precondition and precondition.outcome == "unknown":
        stall(f, op, f"its precondition couldn't be checked: {precondition.reason}")
    else:
        if precondition:
            op = f.prove(op, "precondition", "holds", detail=precondition.effect.result)
        return attempts.claim(f, op, token)
    return None


def _was_forgotten(f: Facts, op: Op) -> bool:
    """A restored ledger may have forgotten a send. Evidence filed during the restore stands in for it."""
    filed = [
        each.filed_at
        for each in op.outcome.unapplied
        if each.outcome == "executed" and op.state is State.PREPARED
    ]
    return bool(filed) and min(filed) < (f.shared.restore_ends or 0)
