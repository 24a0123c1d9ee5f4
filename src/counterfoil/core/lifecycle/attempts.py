"""Claiming an attempt, recording its answer, and when an unknown operation may be sent again."""

from counterfoil.core.agenda import backoff
from counterfoil.core.facts import Facts
from counterfoil.core.lifecycle.outcomes import did_not_happen, happened, is_known, saw, stray
from counterfoil.model.records import Finding, Op
from counterfoil.model.states import State as S
from counterfoil.model.values import FOREVER_SECONDS

LONGEST_RETRY_AFTER = 7 * 86400.0


def claim(f: Facts, op: Op, token: str) -> Op:
    """The caller has just seen `decide` ask for this send, in the same database transaction."""
    attempt = op.attempt + 1
    return f.move(
        op,
        S.DISPATCHED,
        f"attempt {attempt}",
        attempt=attempt,
        token=token,
        doubts=(*op.doubts, attempt),
        first_sent=f.now if op.first_sent is None else op.first_sent,
        sent_at=op.sent_at if op.doubts else f.now,
        deadline=max(op.deadline, f.now + f.contract(op).timeout),
        stalls=0,
        deferrals=0,
    )


def defer(f: Facts, op: Op, why: str, at_least: float, at_most: float) -> Op:
    """Put a send off without using up an attempt."""
    if op.reason != why:
        f.note("deferred", why, op)
    wait = backoff(op.deferrals + 1, at_least, at_most)
    return f.put(op, not_before=f.now + wait, deferrals=op.deferrals + 1, reason=why)


def still_running(f: Facts, op: Op, attempt: int, until: float) -> Op:
    """A call that can't be cancelled is still in the tool, so absence proves nothing before then."""
    return f.put(op, deadline=max(op.deadline, until), running=op.running | {attempt: until})


def stopped_running(f: Facts, op: Op, attempt: int) -> Op:
    if attempt not in op.running:
        return op
    # Its request may have left only just now.
    running = {each: until for each, until in op.running.items() if each != attempt}
    return f.put(op, deadline=max(op.deadline, f.now), running=running)


def resend_at(f: Facts, op: Op) -> float:
    """A call that is still in the tool may send after the provider has forgotten the key of a resend."""
    forgets = (f.contract(op).dedupes_for or 0) < FOREVER_SECONDS
    return max([op.not_before, *(op.running.values() if forgets else ())])


def answered(f: Facts, op: Op, attempt: int, answer: Finding) -> Op:
    """Record what an attempt came to. The answer may be late, from a worker that was given up on."""
    awaited = op.state is S.DISPATCHED and op.attempt == attempt
    was_in_doubt = op.in_doubt
    source = "response" if awaited else f"late response to attempt {attempt}"
    op = f.prove(op, source, answer.outcome, answer.effect.reference, answer.reason)

    if answer.outcome in ("executed", "partial"):
        if awaited:
            return happened(f, op, answer)
        another = attempt < op.attempt and op.method == "response" and f.contract(op).dedupes_for is None
        return saw(f, op, answer.but(another=another))

    if answer.outcome == "pending":
        if awaited or op.doubts:
            op = is_pending(f, op, answer)
        elif not is_known(op, answer) and not op.is_read:
            # The provider has a request that was judged lost. Only a person can say what becomes of it.
            if op.state is S.NOT_EXECUTED:
                op = f.move(op, S.REJECTED, "an earlier attempt is pending after all")
            return stray(f, op, answer.effect)
    elif answer.outcome != "unknown" and attempt in op.doubts:
        # It speaks for its own attempt only: doubt about any other stays.
        doubts = tuple(each for each in op.doubts if each != attempt)
        op = f.put(op, doubts=doubts, refused=op.refused or answer.outcome == "rejected")

    if not awaited:
        return did_not_happen(f, op, "response", answer.reason) if was_in_doubt and not op.doubts else op
    wait = answer.wait if answer.outcome == "not_executed" and answer.wait is not None else backoff(attempt)
    doubted = op.doubted or answer.outcome == "unknown"
    op = f.put(op, not_before=f.now + min(wait, LONGEST_RETRY_AFTER), doubted=doubted)
    if op.doubts and not op.is_read:
        op = f.move(op, S.UNKNOWN, answer.reason)
        resolve_by = op.resolve_by or f.now + f.contract(op).resolve_within
        return f.move(op, S.RECONCILING, resolve_by=resolve_by, look_at=f.now)
    state = S.REJECTED if op.refused else S.NOT_EXECUTED
    return f.move(op, state, answer.reason, doubts=(), pending=False, resolve_by=None, method="response")


def is_pending(f: Facts, op: Op, finding: Finding) -> Op:
    changes = {} if op.pending or finding.wait is None else {"resolve_by": f.now + finding.wait}
    return f.put(op, pending=True, reference=finding.effect.reference or op.reference, **changes)


def may_resend(f: Facts, op: Op) -> bool:
    """Whether a send now would reach the provider while it still remembers the key."""
    contract = f.contract(op)
    if contract.dedupes_for is None or op.first_sent is None:
        return False
    if op.pending or op.refused or op.attempt >= contract.attempts:
        return False
    listed = op.role != "step" or f.tx.lists(op.tool)
    allowed = listed and f.rules.policy._allows(op.agent, _tool(op))
    if op.role in ("step", "confirm") and not (f.tx.forward and allowed):
        # A resend may be what causes the effect. After the turn, that is only for want of any other
        # way to find out, and only if nothing of it would have to stay.
        harmless = contract.undo or (
            op.role == "step" and contract.effect == "idempotent" and not contract.residue
        )
        if contract.lag is not None or not harmless or not listed or f.tx.turn is None:
            return False
    lands_by = f.now + contract.timeout + f.rules.pause_allowance + (contract.lag or 0)
    return lands_by <= op.first_sent + contract.dedupes_for


def _tool(op: Op) -> str:
    return op.tool.partition(".")[0]
