"""Claiming a send, under the transaction's lock, so that each attempt is made at most once."""

from counterfoil.core.agenda import Todo
from counterfoil.core.decide import decide
from counterfoil.core.facts import Facts
from counterfoil.core.lifecycle import attempts
from counterfoil.core.lifecycle.readiness import Checks, Deferral, may_leave_now
from counterfoil.model.op_record import Op
from counterfoil.model.records import Finding
from counterfoil.model.states import State

_ABANDONED = Finding(source="response", outcome="unknown", reason="its worker stopped answering")


def try_claim(f: Facts, send: Todo, token: str, checks: Checks, deferral: Deferral | None) -> Op | None:
    """The operation, if this claims it. The caller must then send it, once the claim is durable."""
    op = f.ops[send.subject]
    if op.state is State.DISPATCHED:
        # Someone claimed this attempt and isn't here to say what came of it.
        if op.attempts.count == send.number:
            attempts.apply_answer(f, op, send.number, _ABANDONED)
        return None
    if send not in decide(f).actions:
        return None
    op = f.ops[send.subject]
    is_free = may_leave_now(f, op, token, checks, deferral)
    return attempts.claim(f, f.ops[op.id], token) if is_free else None
