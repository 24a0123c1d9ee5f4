"""What follows once something is known about an operation, whoever found it out."""

from counterfoil.core.agenda import backoff
from counterfoil.core.facts import Facts
from counterfoil.core.review.cases import leave_review, reopen, review
from counterfoil.model.errors import Refused
from counterfoil.model.op_record import Attempts, Doubt, Op, Outcome
from counterfoil.model.records import Effect, Finding, Terms
from counterfoil.model.states import AT_REST, GONE, State as S
from counterfoil.model.values import Message

MOST_PUT_ASIDE = 16
MOST_EFFECTS = 64
# When absence is checked again, in multiples of the time that it took to become proof.
RECHECKS = (1, 6, 60)


def happened(f: Facts, op: Op, finding: Finding) -> Op:
    op = leave_review(f, op, "executed", f"shown by {finding.source}")
    reference = finding.effect.reference or (op.outcome.reference if op.doubt.pending else None)
    result, is_whole = finding.effect.result, finding.outcome == "executed"
    outcome = Outcome(
        result=only(op, reference) if result is None and finding.source != "response" else result,
        reference=reference,
        seen=(*op.outcome.seen, reference or ""),
        confirmed_at=f.now,
        method=finding.source,
        failed=(finding.reason or "partly executed") if finding.outcome == "partial" else None,
        reason=finding.reason,
        result_problem=finding.reason if is_whole else "",
        given_by=finding.person if result is not None else None,
    )
    terms = _hiding(f, op, finding.effect)
    return verify(f, f.move(op, S.CONFIRMED, outcome, Doubt(attempts=(), pending=False), terms=terms))


def only(op: Op, reference: str | None) -> Message | None:
    """The result of an effect of which nothing but its reference is known."""
    return {op.contract.reference: reference} if reference else None


def verify(f: Facts, op: Op) -> Op:
    """Commit a CONFIRMED operation, unless it has a postcondition to wait for."""
    contract = f.contract(op)
    due = Doubt(resolve_by=f.now + contract.resolve_within)
    op = f.move(op, S.COMMITTING, due, Attempts(not_before=0.0, hook_failures=0))
    if op.outcome.failed:
        return happened_wrongly(f, op, op.outcome.failed)
    if op.outcome.verified or not contract.postcondition:
        return f.move(op, S.COMMITTED, Doubt(resolve_by=None))
    return op


def happened_wrongly(f: Facts, op: Op, why: str) -> Op:
    """It happened, but not as asked."""
    op = f.put(op, Outcome(failed=why), Doubt(resolve_by=None))
    if op.role == "step" and (op.undo or op.is_read):
        return f.move(op, S.COMPENSATING, why)
    return review(f, op, "partial", f"{op.name} happened, but not as asked, and can't be undone: {why}")


def did_not_happen(f: Facts, op: Op, source: str, why: str, *, final: bool = False) -> Op:
    """A verdict on every attempt so far."""
    final = final or op.doubt.refused or op.doubt.pending or op.state is S.CLOSED
    op = leave_review(f, op, "not_executed", f"shown by {source}")
    again = f.now + recheck_wait(f, op, 0) if f.contract(op).can_look_again else None
    settled = Doubt(attempts=(), pending=False, resolve_by=None, recheck_at=again, rechecks=0)
    return f.move(op, S.REJECTED if final else S.NOT_EXECUTED, why, Outcome(method=source), settled)


def recheck_wait(f: Facts, op: Op, done: int) -> float:
    return RECHECKS[done] * max(f.contract(op).lag or 0, 2 * f.rules.pause_allowance, 1.0)


def refuse(f: Facts, op: Op, refused: Refused) -> Op:
    if refused._question and refused.operation_id:
        f.shared.keep_answer(refused._question, refused.operation_id)
    return f.move(op, S.REJECTED, refused.message, Outcome(refusal=refused._at(op.step).refusal))


def hook_failed(f: Facts, op: Op, why: str) -> Op:
    """The hook that it waits for has failed. One that must run before a send gets only so many tries."""
    failures = op.attempts.hook_failures + 1
    if op.state is not S.COMMITTING and failures >= f.contract(op).attempts:
        return f.move(op, S.REJECTED, why)
    f.note("hook_failed", why, op)
    again = Attempts(hook_failures=failures, not_before=f.now + backoff(failures))
    return f.put(op, again, Outcome(reason=why))


def is_known(op: Op, finding: Finding) -> bool:
    reference = finding.effect.reference
    if reference is None:
        return bool(op.outcome.seen) and not finding.another
    return reference in op.outcome.seen or ("" in op.outcome.seen and not finding.another)


def apply_effect(f: Facts, op: Op, finding: Finding) -> Op:
    """Something other than the awaited answer shows an effect under the operation's key."""
    effect = finding.effect
    if op.is_read or len(op.outcome.seen) >= MOST_EFFECTS:
        return op
    if is_known(op, finding):
        if effect.reference and effect.reference not in op.outcome.seen:
            seen = [*op.outcome.seen]
            seen[seen.index("")] = effect.reference
            op = f.put(op, Outcome(seen=tuple(seen)))
        return fill_in(f, op, finding) if op.outcome.confirmed_at is not None else op
    # Whoever chose to undo the surplus wasn't shown this one, so it waits for a case of its own.
    if op.state in (S.PREPARED, S.DISPATCHED) or (op.state is S.COMPENSATING and op.outcome.resume_state):
        return put_aside(f, op, finding)
    if op.in_doubt or op.state is S.NOT_EXECUTED:
        return happened(f, op, finding)
    return add_surplus(f, op, effect)


def fill_in(f: Facts, op: Op, finding: Finding) -> Op:
    """Fill in the reference or the result of an effect that was confirmed without them."""
    effect, old = finding.effect, op.outcome
    reference = old.reference
    if reference is None and effect.reference not in [each.reference for each in old.surplus_effects]:
        reference = effect.reference
    if effect.reference != reference:
        return op
    if op.is_erased:
        return op if reference == old.reference else f.put(op, Outcome(reference=reference))
    result, only_id = old.result, only(op, reference) if old.method != "response" else None
    is_incomplete = result is None or result == only_id or old.given_by is not None
    if is_incomplete and effect.result is not None:
        result = effect.result
    elif is_incomplete and only_id:
        result = result | only_id if isinstance(result, dict) else only_id
    given_by = finding.person if old.given_by or old.reference is None else None
    if (reference, result, given_by) == (old.reference, old.result, old.given_by):
        return op
    problem = finding.reason if result is effect.result else old.result_problem
    new = Outcome(reference=reference, result=result, given_by=given_by, result_problem=problem)
    return f.put(op, new, terms=_hiding(f, op, effect))


def forget_given(f: Facts, op: Op) -> Op:
    """What a person gave as its reference was a slip."""
    seen = tuple("" if each == op.outcome.reference else each for each in op.outcome.seen)
    return f.put(op, Outcome(reference=None, result=None, seen=seen))


def adopt_surplus(f: Facts, op: Op) -> Op:
    """There was no duplicate: the first surplus effect is the one whose reference a person got wrong."""
    own, *others = op.outcome.surplus_effects
    seen = tuple(each for each in op.outcome.seen if each != op.outcome.reference)
    result = only(op, own.reference) if own.result is None else own.result
    adopted = Outcome(reference=own.reference, result=result, result_problem="", given_by=None, seen=seen)
    op = f.put(op, adopted)
    return f.put(resume(f, op), Outcome(surplus_effects=tuple(others)))


def _hiding(f: Facts, op: Op, effect: Effect) -> Terms:
    """Secrets in what evidence or a person gives are found by name, since it wasn't validated."""
    handler, is_unchecked = f.rules.catalog.get(op.tool), effect.result is not None and not effect.secrets
    named = handler.signature.returns.secrets_by_name(effect.result) if handler and is_unchecked else ()
    return op.terms.hiding([*effect.secrets, *named])


def add_surplus(f: Facts, op: Op, effect: Effect) -> Op:
    op = f.put(op, terms=_hiding(f, op, effect))
    f.note("stray_effect", effect.reference or "", op)
    if op.outcome.resume_state and op.review.case in f.open_cases:
        op = reopen(f, op, f"Since then, {effect.reference or 'one with no reference'} has turned up too.")
    seen, surplus = op.outcome.seen, op.outcome.surplus_effects
    return f.put(op, Outcome(seen=(*seen, effect.reference or ""), surplus_effects=(*surplus, effect)))


def put_aside(f: Facts, op: Op, finding: Finding) -> Op:
    # Even at the limit, the first finding of each outcome is kept, so that repeats can't crowd it out.
    aside = op.outcome.unapplied
    full = len(aside) >= MOST_PUT_ASIDE and any(each.outcome == finding.outcome for each in aside)
    if full or any(each.but(filed_at=finding.filed_at) == finding for each in aside):
        return op
    return f.put(op, Outcome(unapplied=(*aside, finding)))


def review_surplus(f: Facts, op: Op) -> Op:
    """Open the case, once the operation has nothing else under way."""
    if not op.outcome.surplus_effects or not (op.state in AT_REST or op.state is S.COMMITTING):
        return op
    names = ", ".join(effect.reference or "one with no reference" for effect in op.outcome.surplus_effects)
    op = f.put(op, Outcome(resume_state=op.state))
    by, own = op.outcome.given_by, op.outcome.reference
    if op.state in GONE:
        summary = f"{op.name} was {op.state.lower()}, but an effect turned up: {names}."
    elif by and own:
        summary = f"{by} gave {own} as the id of {op.name}, but the provider shows {names}. "
        summary += "If that was a slip, choose `executed`. If not, it happened twice."
    else:
        summary = f"{op.name} took effect more than once: {own or 'its own'}, and also {names}."
    return review(f, op, "late_effect" if op.state in GONE else "duplicate", summary)


def resume(f: Facts, op: Op) -> Op:
    """Go back to where it was, now that its surplus effects are dealt with."""
    back_to = op.outcome.resume_state
    op = f.put(op, Outcome(surplus_effects=(), resume_state=None))
    if back_to in GONE:
        # Its parent has been told of this ending already.
        reported = S.COMPENSATED if op.outcome.reported in GONE else op.outcome.reported
        return f.move(op, S.COMPENSATED, "the late effect is undone", Outcome(reported=reported))
    if back_to is S.CLOSED:
        return f.move(op, S.CLOSED)
    return verify(f, f.move(op, S.CONFIRMED, "the duplicate is undone"))
