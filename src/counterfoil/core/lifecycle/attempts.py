"""Claiming an attempt, recording its answer, and when an unknown operation may be sent again."""

from counterfoil.core.agenda import backoff
from counterfoil.core.facts import Facts
from counterfoil.core.lifecycle.outcomes import did_not_happen, happened, is_known, saw, stray
from counterfoil.model.op_record import Attempts, Doubt, Op, Outcome
from counterfoil.model.records import Finding
from counterfoil.model.states import State as S
from counterfoil.model.values import FOREVER_SECONDS

LONGEST_RETRY_AFTER = 7 * 86400.0


def claim(f: Facts, op: Op, token: str) -> Op:
    """The caller has just seen `decide` ask for this send, in the same database transaction."""
    attempt = op.attempts.count + 1
    return f.move(
        op,
        S.DISPATCHED,
        f"attempt {attempt}",
        Attempts(
            count=attempt,
            token=token,
            first_sent=f.now if op.attempts.first_sent is None else op.attempts.first_sent,
            sent_at=op.attempts.sent_at if op.doubt.attempts else f.now,
            deadline=max(op.attempts.deadline, f.now + f.contract(op).timeout),
            hook_failures=0,
            deferrals=0,
        ),
        Doubt(attempts=(*op.doubt.attempts, attempt)),
    )


def defer(f: Facts, op: Op, why: str, at_least: float, at_most: float) -> Op:
    """Put a send off without using up an attempt."""
    if op.outcome.reason != why:
        f.note("deferred", why, op)
    wait = backoff(op.attempts.deferrals + 1, at_least, at_most)
    return f.put(
        op, Attempts(not_before=f.now + wait, deferrals=op.attempts.deferrals + 1), Outcome(reason=why)
    )


def still_running(f: Facts, op: Op, attempt: int, until: float) -> Op:
    """A call that can't be cancelled is still in the tool, so absence proves nothing before then."""
    return f.put(
        op,
        Attempts(deadline=max(op.attempts.deadline, until), running=op.attempts.running | {attempt: until}),
    )


def stopped_running(f: Facts, op: Op, attempt: int) -> Op:
    if attempt not in op.attempts.running:
        return op
    # Its request may have left only just now.
    running = {each: until for each, until in op.attempts.running.items() if each != attempt}
    return f.put(op, Attempts(deadline=max(op.attempts.deadline, f.now), running=running))


def resend_at(f: Facts, op: Op) -> float:
    """A call that is still in the tool may send after the provider has forgotten the key of a resend."""
    forgets = (f.contract(op).dedupes_for or 0) < FOREVER_SECONDS
    return max([op.attempts.not_before, *(op.attempts.running.values() if forgets else ())])


def answered(f: Facts, op: Op, attempt: int, answer: Finding) -> Op:
    """Record what an attempt came to. The answer may be late, from a worker that was given up on."""
    awaited = op.state is S.DISPATCHED and op.attempts.count == attempt
    was_in_doubt = op.in_doubt
    source = "response" if awaited else f"late response to attempt {attempt}"
    op = f.prove(op, source, answer.outcome, answer.effect.reference, answer.reason)

    if answer.outcome in ("executed", "partial"):
        if awaited:
            return happened(f, op, answer)
        another = (
            attempt < op.attempts.count
            and op.outcome.method == "response"
            and f.contract(op).dedupes_for is None
        )
        return saw(f, op, answer.but(another=another))

    if answer.outcome == "pending":
        if awaited or op.doubt.attempts:
            op = is_pending(f, op, answer)
        elif not is_known(op, answer) and not op.is_read:
            # The provider has a request that was judged lost. Only a person can say what becomes of it.
            if op.state is S.NOT_EXECUTED:
                op = f.move(op, S.REJECTED, "an earlier attempt is pending after all")
            return stray(f, op, answer.effect)
    elif answer.outcome != "unknown" and attempt in op.doubt.attempts:
        # It speaks for its own attempt only: doubt about any other stays.
        doubts = tuple(each for each in op.doubt.attempts if each != attempt)
        op = f.put(op, Doubt(attempts=doubts, refused=op.doubt.refused or answer.outcome == "rejected"))

    if not awaited:
        return (
            did_not_happen(f, op, "response", answer.reason) if was_in_doubt and not op.doubt.attempts else op
        )
    wait = answer.wait if answer.outcome == "not_executed" and answer.wait is not None else backoff(attempt)
    doubted = op.doubt.ever or answer.outcome == "unknown"
    op = f.put(op, Attempts(not_before=f.now + min(wait, LONGEST_RETRY_AFTER)), Doubt(ever=doubted))
    if op.doubt.attempts and not op.is_read:
        op = f.move(op, S.UNKNOWN, answer.reason)
        resolve_by = op.doubt.resolve_by or f.now + f.contract(op).resolve_within
        return f.move(op, S.RECONCILING, "", Doubt(resolve_by=resolve_by, look_at=f.now))
    state = S.REJECTED if op.doubt.refused else S.NOT_EXECUTED
    return f.move(
        op,
        state,
        answer.reason,
        Doubt(attempts=(), pending=False, resolve_by=None),
        Outcome(method="response"),
    )


def is_pending(f: Facts, op: Op, finding: Finding) -> Op:
    if not op.doubt.pending and finding.wait is not None:
        f.put(op, Doubt(resolve_by=f.now + finding.wait))
    return f.put(op, Doubt(pending=True), Outcome(reference=finding.effect.reference or op.outcome.reference))


def may_resend(f: Facts, op: Op) -> bool:
    """Whether a send now would reach the provider while it still remembers the key."""
    contract = f.contract(op)
    if contract.dedupes_for is None or op.attempts.first_sent is None:
        return False
    if op.doubt.pending or op.doubt.refused or op.attempts.count >= contract.attempts:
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
    return lands_by <= op.attempts.first_sent + contract.dedupes_for


def _tool(op: Op) -> str:
    return op.tool.partition(".")[0]
