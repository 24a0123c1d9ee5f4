"""Finding out what happened: lookups, evidence, postconditions, and escalation when nothing tells."""

from collections.abc import Sequence

from counterfoil.authoring.results import reference_of
from counterfoil.core.admission import series
from counterfoil.core.agenda import Agenda, backoff
from counterfoil.core.facts import Facts
from counterfoil.core.lifecycle import current, outcomes
from counterfoil.core.lifecycle.attempts import mark_pending
from counterfoil.core.lifecycle.outcomes import did_not_happen
from counterfoil.core.lifecycle.readiness import ask_for_send
from counterfoil.core.review.cases import lands_until, review
from counterfoil.model.contract import part_key
from counterfoil.model.op_record import Attempts, Current, Doubt, Op, Outcome, Review, Undoing
from counterfoil.model.records import Finding, Reading
from counterfoil.model.states import GONE, UNSENT, State as S

QUICKEST_LOOK = 0.25
SLOWEST_LOOK = 60.0
SLOWEST_LOOK_IN_REVIEW = 3600.0
MOST_FAILED_RECHECKS = 20


def reconcile(f: Facts, op: Op, agenda: Agenda) -> None:
    """What an operation in doubt needs next."""
    contract = f.contract(op)
    if op.state is S.RECONCILING:
        if agenda.reached(op.doubt.resolve_by or 0, f"Ask a person about {op.step}"):
            state = "is still pending at the provider" if op.doubt.pending else "may or may not have happened"
            review(f, op, "unknown", f"{op.name} {state}. Last heard: {op.outcome.reason or 'nothing'}")
            return
        ask_for_send(f, op, agenda)
    if contract.has_lookup and agenda.reached(op.doubt.look_at, f"Look for {op.step} again"):
        agenda.do("lookup", op.id, op.doubt.looks)


def apply_lookup(f: Facts, op: Op, began: float, attempt: int, found: Sequence[Finding]) -> Op:
    """`found` has one finding for each effect, or one for what the lookup raised, or none."""
    op = f.put(op, Doubt(looks=op.doubt.looks + 1))
    is_late = not op.in_doubt or op.attempts.count != attempt
    # Once the outcome is known, a lookup that goes by no key may show the next operation's effect.
    if found and found[0].shows_effect and not (is_late and f.contract(op).lookup_by == "state"):
        return _apply_effects(f, op, found)
    if is_late:
        return op
    finding = found[0] if found else None
    outcome = finding.outcome if finding else "absent"
    settled = f.contract(op).lag is not None and began >= lands_until(f, op)
    # After a resend, a refusal may be an earlier attempt's, until the last one has had time to show.
    alone = attempt == 1 or (op.doubt.pending and not op.doubt.ever)
    proof = (outcome == "rejected" and (settled or alone)) if finding else settled and not op.doubt.pending
    last = op.outcome.evidence[-1] if op.outcome.evidence else None
    if proof or last is None or (last.source, last.outcome) != ("lookup", outcome):
        op = f.add_evidence(op, "lookup", outcome, detail=finding.reason if finding else None)
        f.note("lookup", f"{outcome}: {finding.reason}" if finding else "nothing found", op)
    if proof:
        why = op.outcome.reason if op.doubt.refused else "the lookup shows that it didn't happen"
        return did_not_happen(f, op, "lookup", finding.reason if finding else why, final=finding is not None)
    if finding and outcome == "pending":
        op = mark_pending(f, op, finding)
    slowest = SLOWEST_LOOK if op.state is S.RECONCILING and not op.doubt.pending else SLOWEST_LOOK_IN_REVIEW
    look_at = f.now + min(max((f.now - (op.attempts.sent_at or f.now)) / 2, QUICKEST_LOOK), slowest)
    if f.contract(op).lag is not None and not settled:
        look_at = min(look_at, max(lands_until(f, op), f.now))
    return f.put(op, Doubt(look_at=look_at))


def apply_current(f: Facts, op: Op, attempt: int, reading: Reading) -> Op:
    """A setter's lookup, which its `current` hook stands in for."""
    if not op.in_doubt or op.attempts.count != attempt:
        return f.put(op, Doubt(looks=op.doubt.looks + 1))
    op = f.put(op, terms=op.terms.hiding(reading.secrets))
    found, is_contested = current.findings_of(f, op, reading)
    op = apply_lookup(f, op, reading.at, attempt, found)
    if is_contested and not op.current.contested:
        op = f.put(op, Current(contested=True))
        if op.state is S.RECONCILING:
            op = review(f, op, "unknown", f"{op.name} may or may not have happened: {found[0].reason}.")
    return op


def may_look_again(f: Facts, op: Op) -> bool:
    """A lookup by the arguments alone would take a later operation's effect for this one's."""
    contract = f.contract(op)
    return (
        not op.is_erased
        and contract.can_look_again
        and (contract.lookup_by == "key" or series.is_latest(f, op))
    )


def apply_second_look(f: Facts, op: Op, found: Sequence[Finding]) -> Op:
    """The second look, which follows a verdict of absence."""
    if not may_look_again(f, op):
        return f.put(op, Doubt(recheck_at=None))
    effects = [each for each in found if each.shows_effect]
    if op.doubt.recheck_at is None or op.doubt.recheck_at > f.now:
        # The same look, run twice. It mustn't use up a later one.
        return _apply_effects(f, op, effects) if effects else op
    if found and found[0].outcome in ("unknown", "pending"):
        failures = op.attempts.hook_failures + 1
        f.note("second_look", f"failed: {found[0].reason}", op)
        wait = backoff(failures, outcomes.recheck_wait(f, op, 0), 86400)
        again = f.now + wait if failures < MOST_FAILED_RECHECKS else None
        if again is None:
            f.note("hook_failed", f"lookup, {failures} times, so a late effect would now go unnoticed", op)
        return f.put(op, Doubt(recheck_at=again), Attempts(hook_failures=failures))
    f.note("second_look", f"{len(effects)} found", op)
    done = op.doubt.rechecks + 1
    again = f.now + outcomes.recheck_wait(f, op, done) if done < len(outcomes.RECHECKS) else None
    op = f.put(op, Doubt(rechecks=done, recheck_at=again))
    return _apply_effects(f, op, effects) if effects else op


def subject_of(carriers: Sequence[tuple[str, str, str]], reversal: bool = False) -> tuple[str, str] | None:
    """Evidence is about the (transaction, operation, tool) with its key or reference, if only one has."""
    if reversal and len(carriers) == 2:
        # A hold and its confirm may share a reference. They are one effect, and its case is the step's.
        confirms = {(tx, part_key(tool, "confirm")) for tx, _, tool in carriers}
        carriers = [(tx, op, tool) for tx, op, tool in carriers if (tx, tool) not in confirms]
    return carriers[0][:2] if len(carriers) == 1 else None


def as_its_tool_reads(f: Facts, op: Op, finding: Finding) -> Finding:
    """Evidence is filed before its tool is known, and so under its result's `id`."""
    effect, handler = finding.effect, f.rules.catalog.get(op.tool)
    if handler is None or effect.reference not in (None, reference_of(effect.result)):
        return finding
    own = handler.signature.returns.reference_in(effect.result) or effect.reference
    return finding.but(effect=effect.but(reference=own))


def apply_evidence(f: Facts, op: Op, finding: Finding) -> Op:
    finding = op.as_kept(as_its_tool_reads(f, op, finding))
    op = f.add_evidence(op, finding.source, finding.outcome, finding.effect.reference, finding.reason)
    f.note("evidence", f"{finding.outcome}, from {finding.source}", op)
    # What was said before the first send can't be a refusal of it.
    if op.is_read or (op.attempts.count == 0 and finding.outcome != "executed"):
        return op
    return _apply(f, op, finding)


def _apply(f: Facts, op: Op, finding: Finding) -> Op:
    if finding.shows_effect:
        return outcomes.apply_effect(f, op, finding)
    reference = finding.effect.reference
    if _is_occupied(f, op):
        return outcomes.put_aside(f, op, finding)
    if finding.outcome == "rejected":
        named = reference is not None and reference == op.outcome.reference
        if op.in_doubt:
            # After a resend it may be about either attempt, unless the provider has only the pending one.
            ours = named or (op.doubt.pending and reference is None and not op.doubt.ever)
            if op.attempts.count == 1 or (ours and op.doubt.attempts == (op.attempts.count,)):
                return did_not_happen(f, op, finding.source, f"refused, says {finding.source}", final=True)
            return op
        if not (named or (reference is None and op.attempts.count == 1)):
            return op
    elif op.in_doubt or op.state is S.NOT_EXECUTED:
        # To be reversed, it must have happened. The evidence of that may simply be slower.
        op = outcomes.apply_effect(f, op, finding.but(outcome="executed"))
    of_another = reference and op.outcome.reference and reference != op.outcome.reference
    # A confirm that a person has closed stays so when its hold is refunded.
    is_refunded = op.role == "confirm" and op.state is S.CLOSED and f.root_of(op).state in GONE
    if of_another or is_refunded or not (op.is_settled or op.state in (S.COMMITTING, S.COMPENSATING)):
        return op
    source = finding.source.removeprefix("evidence:")
    why = f"{source} says that {op.name} was {finding.outcome} after it had been confirmed."
    if op.undoing.under_way:
        # A refund on top of a chargeback would return the money twice.
        f.move(f.ops[op.undoing.under_way], S.REJECTED, f"not sent: {why}", Outcome(reported=S.REJECTED))
        op = f.put(op, Undoing(under_way=None))
    if op.role != "undo":
        return review(f, f.put(op, Review(was_closed=op.state is S.CLOSED)), "reversed", why)
    # A compensation that came to nothing is its step's case, where it can be tried again.
    return f.move(f.move(op, S.MANUAL_REVIEW, why), S.REJECTED, why)


def apply_put_aside(f: Facts, op: Op) -> bool:
    """Apply the findings that were put aside, once the operation can. Returns whether it did."""
    if not op.outcome.unapplied or op.state is S.PREPARED or _is_occupied(f, op):
        return False
    findings = op.outcome.unapplied
    op = f.put(op, Outcome(unapplied=()))
    for finding in findings:
        if op.state not in GONE or finding.shows_effect:
            op = _apply(f, op, finding)
    return True


def _is_occupied(f: Facts, op: Op) -> bool:
    """Whether something is under way for it whose outcome must be known first."""
    if op.state is S.COMPENSATING:
        undo = f.ops.get(op.undoing.under_way or "")
        return op.outcome.resume_state is not None or (undo is not None and undo.state not in UNSENT)
    return op.state is S.DISPATCHED or (op.state is S.MANUAL_REVIEW and not op.in_doubt)


def await_postcondition(f: Facts, op: Op, agenda: Agenda) -> None:
    if not f.contract(op).postcondition:
        f.move(op, S.COMMITTED, Doubt(resolve_by=None))
    elif agenda.reached(op.doubt.resolve_by or 0, f"Ask a person to check {op.step}"):
        why = f"{op.name} happened, but couldn't be checked in time. {op.outcome.reason}"
        review(f, op, "unverified", why)
    elif agenda.reached(op.attempts.not_before, f"Check {op.step} again"):
        agenda.do("verify", op.id, op.attempts.hook_failures)


def apply_postcondition(f: Facts, op: Op, finding: Finding) -> Op:
    if op.state is not S.COMMITTING:
        return op
    if finding.outcome == "executed":
        op = f.add_evidence(op, "postcondition", "holds", detail=finding.effect.result)
        return f.move(op, S.COMMITTED, Outcome(verified=True, reason=""), Doubt(resolve_by=None))
    if finding.outcome == "rejected":
        return outcomes.happened_wrongly(
            f, f.add_evidence(op, "postcondition", "fails", detail=finding.reason), finding.reason
        )
    return outcomes.hook_failed(f, op, f"its postcondition couldn't be checked: {finding.reason}")


def apply_restored(f: Facts, undo: Op, reading: Reading) -> Op:
    """The postcondition of a setter's undo. A reading that comes late may find the write erased."""
    is_due = undo.state is S.COMMITTING
    return apply_postcondition(f, undo, current.restored(f, undo, reading)) if is_due else undo


def _apply_effects(f: Facts, op: Op, found: Sequence[Finding]) -> Op:
    # The effect that it already has as its own goes first, so that the others count as surplus.
    own = op.outcome.reference
    ordered = sorted(map(op.as_kept, found), key=lambda each: own is None or each.effect.reference != own)
    for place, finding in enumerate(ordered):
        finding = finding.but(another=place >= max(len(op.outcome.seen), 1))
        is_new = not outcomes.is_known(op, finding) and finding not in op.outcome.unapplied
        if is_new and len(op.outcome.seen) < outcomes.MOST_EFFECTS:
            op = f.add_evidence(op, "lookup", finding.outcome, finding.effect.reference)
            f.note("lookup", f"found {finding.effect.reference or 'it'}", op)
        op = outcomes.apply_effect(f, op, finding)
    return op
