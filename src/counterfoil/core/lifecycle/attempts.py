"""Claiming an attempt, putting it off, and recording its answer."""

from counterfoil.core.admission import repeats
from counterfoil.core.agenda import backoff
from counterfoil.core.facts import Facts
from counterfoil.core.lifecycle.outcomes import add_surplus, apply_effect, did_not_happen, happened, is_known
from counterfoil.model.op_record import Attempts, Doubt, Op, Outcome
from counterfoil.model.records import Finding
from counterfoil.model.states import State as S

LONGEST_RETRY_AFTER = 7 * 86400.0


def claim(f: Facts, op: Op, token: str) -> Op:
    """The caller has just seen `decide` ask for this send, in the same database transaction."""
    old, count = op.attempts, op.attempts.count + 1
    if count == 1:
        repeats.keep_place(f, op)
    new = Attempts(
        count=count,
        token=token,
        first_sent=f.now if old.first_sent is None else old.first_sent,
        sent_at=old.sent_at if op.doubt.attempts else f.now,
        deadline=max(old.deadline, f.now + f.contract(op).timeout),
        hook_failures=0,
        deferrals=0,
    )
    return f.move(op, S.DISPATCHED, f"attempt {count}", new, Doubt(attempts=(*op.doubt.attempts, count)))


def defer(f: Facts, op: Op, why: str, at_least: float, at_most: float) -> Op:
    """Put a send off without using up an attempt."""
    if op.outcome.reason != why:
        f.note("deferred", why, op)
    deferrals = op.attempts.deferrals + 1
    until = f.now + backoff(deferrals, at_least, at_most)
    return f.put(op, Attempts(not_before=until, deferrals=deferrals), Outcome(reason=why))


def still_running(f: Facts, op: Op, attempt: int, until: float) -> Op:
    """A call that can't be cancelled is still in the tool, so absence proves nothing before then."""
    running = op.attempts.running | {attempt: until}
    return f.put(op, Attempts(deadline=max(op.attempts.deadline, until), running=running))


def stopped_running(f: Facts, op: Op, attempt: int) -> Op:
    if attempt not in op.attempts.running:
        return op
    # Its request may have left only just now.
    running = {each: until for each, until in op.attempts.running.items() if each != attempt}
    return f.put(op, Attempts(deadline=max(op.attempts.deadline, f.now), running=running))


def apply_answer(f: Facts, op: Op, attempt: int, answer: Finding) -> Op:
    """Record what an attempt came to. The answer may be late, from a worker that was given up on."""
    awaited = op.state is S.DISPATCHED and op.attempts.count == attempt
    was_in_doubt, answer = op.in_doubt, op.as_kept(answer)
    source = "response" if awaited else f"late response to attempt {attempt}"
    op = f.add_evidence(op, source, answer.outcome, answer.effect.reference, answer.reason)

    if answer.shows_effect:
        if awaited:
            return happened(f, op, answer)
        overtaken = attempt < op.attempts.count and op.outcome.method == "response"
        return apply_effect(f, op, answer.but(another=overtaken and f.contract(op).dedupes_for is None))

    if answer.outcome == "pending":
        if awaited or op.doubt.attempts:
            op = mark_pending(f, op, answer)
        elif not is_known(op, answer) and not op.is_read:
            # The provider has a request that was judged lost. Only a person can say what becomes of it.
            if op.state is S.NOT_EXECUTED:
                op = f.move(op, S.REJECTED, "an earlier attempt is pending after all")
            return add_surplus(f, op, answer.effect)
    elif answer.outcome != "unknown" and attempt in op.doubt.attempts:
        # It speaks for its own attempt only: doubt about any other stays.
        doubts = tuple(each for each in op.doubt.attempts if each != attempt)
        op = f.put(op, Doubt(attempts=doubts, refused=op.doubt.refused or answer.outcome == "rejected"))

    if not awaited:
        settles = was_in_doubt and not op.doubt.attempts
        return did_not_happen(f, op, "response", answer.reason) if settles else op
    wait = answer.wait if answer.outcome == "not_executed" and answer.wait is not None else backoff(attempt)
    doubted = op.doubt.ever or answer.outcome == "unknown"
    op = f.put(op, Attempts(not_before=f.now + min(wait, LONGEST_RETRY_AFTER)), Doubt(ever=doubted))
    if op.doubt.attempts and not op.is_read:
        op = f.move(op, S.UNKNOWN, answer.reason)
        resolve_by = op.doubt.resolve_by or f.now + f.contract(op).resolve_within
        return f.move(op, S.RECONCILING, Doubt(resolve_by=resolve_by, look_at=f.now))
    state = S.REJECTED if op.doubt.refused else S.NOT_EXECUTED
    f.put(op, Doubt(attempts=(), pending=False, resolve_by=None), Outcome(method="response"))
    return f.move(op, state, answer.reason)


def mark_pending(f: Facts, op: Op, finding: Finding) -> Op:
    if not op.doubt.pending and finding.wait is not None:
        f.put(op, Doubt(resolve_by=f.now + finding.wait))
    return f.put(op, Doubt(pending=True), Outcome(reference=finding.effect.reference or op.outcome.reference))
