"""May this be sent? Every condition is in this file, in the order in which it is checked.

`may_send` judges by the ledger. `decide` asks it, and asks it again under the transaction's lock when a
worker claims the send. `may_leave_now` then adds what only counts at that moment.
"""

from typing import NamedTuple

from counterfoil.core.admission import budgets, series
from counterfoil.core.admission.halts import halt_on
from counterfoil.core.agenda import Agenda
from counterfoil.core.facts import Facts
from counterfoil.core.lifecycle import attempts, current
from counterfoil.core.lifecycle.forward import confirm_next, holds_before
from counterfoil.core.lifecycle.open_transactions import require_listed, unseen_failures
from counterfoil.core.lifecycle.optional import can_go_without, skips, waits_for_what_it_needs
from counterfoil.core.lifecycle.outcomes import hook_failed, refuse
from counterfoil.core.lifecycle.preparation import prepare
from counterfoil.core.review.gates import passes_gate
from counterfoil.model.errors import Refused
from counterfoil.model.op_record import Approval, Attempts, Op, Outcome, Stop
from counterfoil.model.records import Finding, Reading
from counterfoil.model.states import State as S
from counterfoil.model.values import FOREVER_SECONDS

_FORGOTTEN = Finding(source="response", outcome="unknown", reason="it was sent after the ledger's backup")


class Deferral(NamedTuple):
    why: str
    at_least: float
    at_most: float


class Checks(NamedTuple):
    """What the worker found out just before it claims a send."""

    precondition: Finding | None = None
    reading: Reading | None = None


def ask_for_send(f: Facts, op: Op, agenda: Agenda) -> None:
    try:
        if may_send(f, op, agenda):
            agenda.do("send", op.id, op.attempts.count + 1)
    except Refused as refused:
        refuse(f, op, refused)


def may_send(f: Facts, op: Op, agenda: Agenda) -> bool:
    """If not, the operation is rejected, waits, or is taken one step nearer, as by opening its gate."""
    contract, count = f.contract(op), op.attempts.count
    if op.state is S.RECONCILING:
        is_free = may_resend(f, op) and (_is_to_be_undone(f, op) or not _is_held(f, op, agenda))
        return is_free and agenda.reached(resend_at(f, op), f"Send {op.step} again under its key")

    # Is it still wanted, and still allowed?
    if why := why_never(f, op):
        f.move(op, S.REJECTED, why)
        return False
    if op.role in ("step", "confirm") and f.stopped:
        return False
    if op.role == "confirm" and f.root_of(op).stop.recall:
        return False
    if op.role == "step":
        f.rules.policy._require(op.agent, op.tool)
        require_listed(f, op.tool)
        if skips(f, op) or waits_for_what_it_needs(f, op):
            return False
    if _is_held(f, op, agenda):
        return False

    # Is its backoff or its delay over?
    why = f"The delay before {op.step}" if op.approval.delayed and not count else f"Try {op.step} again"
    if not agenda.reached(op.attempts.not_before, why):
        return False

    # The checks below were made before a retry's first attempt, or for the step that this undoes or confirms.
    if op.state is S.NOT_EXECUTED or op.role in ("undo", "confirm"):
        return passes_gate(f, op)

    # Writes to one resource, and repeats of one effect, go one at a time.
    if contract.shape != "once" and series.waits_its_turn(f, op):
        return False

    # Does it hold its identity, its locks and its share of each budget? A repeat becomes a replay here.
    if not prepare(f, op, agenda):
        return False

    irreversible = contract.effect == "irreversible" and op.role == "step"
    if irreversible and not _all_before_it_went_well(f, op):
        return False
    if not op.approval.gate and f.tx.plan_gate not in f.open_gates:
        budgets.count_from_now(f, op)
    if not passes_gate(f, op := f.ops[op.id]):
        return False
    if contract.delay and not op.approval.delayed and op.role == "step":
        f.put(op, Approval(delayed=True), Attempts(not_before=f.now + contract.delay))
        f.note("delayed", f"for {contract.delay:g} s, in which it can be cancelled", op)
        return False
    budgets.check_again(f, op)
    if irreversible and holds_before(f, op):
        confirm_next(f)
        return False
    return True


def may_resend(f: Facts, op: Op) -> bool:
    """An operation whose outcome is unknown is sent again only while the provider remembers its key."""
    contract = f.contract(op)
    if contract.dedupes_for is None or op.attempts.first_sent is None:
        return False
    if op.doubt.pending or op.doubt.refused or op.attempts.count >= contract.attempts:
        return False
    listed = op.role != "step" or f.tx.lists(op.tool)
    allowed = listed and f.rules.policy._allows(op.agent, f.root_tool(op))
    if op.role in ("step", "confirm") and not (f.tx.forward and allowed and not f.root_of(op).stop.recall):
        # A resend may be what causes the effect. So once the transaction has turned back, it is made only
        # if no lookup can settle the doubt, and if the effect would leave nothing behind.
        leaves_nothing = op.role == "step" and contract.effect == "idempotent" and not contract.residue
        has_no_proof = contract.lag is None
        # A recall undoes only what it showed, and can be cancelled, so it is no ground for one.
        turned_back = f.tx.turn and f.tx.turn.scope != () and not f.root_of(op).stop.recall
        if not (turned_back and listed and has_no_proof and (contract.undo or leaves_nothing)):
            return False
    lands_by = f.now + contract.timeout + f.rules.pause_allowance + (contract.lag or 0)
    return lands_by <= op.attempts.first_sent + contract.dedupes_for


def resend_at(f: Facts, op: Op) -> float:
    """A resend waits for a call that is still in the tool, unless the provider keeps keys for ever."""
    forgets = (f.contract(op).dedupes_for or 0) < FOREVER_SECONDS
    return max([op.attempts.not_before, *(op.attempts.running.values() if forgets else ())])


def may_leave_now(f: Facts, op: Op, token: str, checks: Checks, deferral: Deferral | None) -> bool:
    """`deferral` is the worker's own reason to wait: its breaker, its concurrency limit, or its shutdown."""
    precondition = checks.precondition
    if by := f.shared.paused.get(op.name):
        deferral = Deferral(f"{op.name} is paused by {by}", 0.5, 30.0)
    if _was_forgotten(f, op):
        claimed = attempts.claim(f, op, token)
        attempts.apply_answer(f, claimed, claimed.attempts.count, _FORGOTTEN)
    elif deferral:
        attempts.defer(f, op, *deferral)
    elif precondition and precondition.outcome == "rejected":
        f.add_evidence(op, "precondition", "fails", detail=precondition.reason)
        f.move(op, S.REJECTED, precondition.reason)
    elif precondition and precondition.outcome == "unknown":
        hook_failed(f, op, f"its precondition couldn't be checked: {precondition.reason}")
    elif not f.contract(op).reads_before or current.lets_it_leave(f, op, checks.reading):
        if precondition:
            f.add_evidence(op, "precondition", "holds", detail=precondition.effect.result)
        return True
    return False


def _is_held(f: Facts, op: Op, agenda: Agenda) -> bool:
    by = halt.decision.by if (halt := halt_on(f, op)) else None
    if by != op.stop.halted_by:
        # Whatever it was put off for before is no longer why it waits.
        f.put(op, Stop(halted_by=by), *[Outcome(reason="")] * bool(op.attempts.deferrals))
        f.note(*(("held", f"{by} has halted its agent") if by else ("released", "its agent is free")), op)
    if by:
        agenda.look_again("Is its agent still halted?")
    return by is not None


def _is_to_be_undone(f: Facts, op: Op) -> bool:
    """Then a resend is only the way to find out what there is to undo."""
    return bool(op.undo and f.tx.turn and f.tx.turn.scope is None and not f.past_undoing)


def why_never(f: Facts, op: Op) -> str | None:
    if op.stop.recall:
        return f"not sent again, since {op.stop.recalled_by} has recalled it"
    if op.attempts.count >= f.contract(op).attempts:
        if op.attempts.count == 1:
            return f"its one attempt did nothing: {op.outcome.reason}"
        return f"{op.attempts.count} attempts did nothing. The last: {op.outcome.reason}"
    if (
        op.role == "confirm"
        and f.root_of(op).state in (S.COMPENSATING, S.COMPENSATED)
        and not f.root_of(op).outcome.resume_state
    ):
        return "not sent, since its hold has been released"
    if op.role in ("step", "confirm") and not f.tx.forward:
        return "not sent again, since the transaction turned back"
    undo_by = f.ops[op.parent].undo_by if op.role == "undo" and op.parent else None
    return "the time to undo it has passed" if undo_by is not None and f.now >= undo_by else None


def _all_before_it_went_well(f: Facts, op: Op) -> bool:
    # A plan's steps start in order. Calls start at once, so an earlier one may not have left yet.
    are_calls, earlier = f.tx.plan_hash is None, (each for each in f.live_ops() if each.seq < op.seq)
    awaited = [each for each in earlier if each.is_unsettled or (are_calls and each.role == "step")]
    awaited += (f.ops[f.cases[each].op or op.id] for each in f.open_cases)
    if f.stopped or not all(can_go_without(f, each) for each in awaited):
        return False
    if failed := next((each for each in unseen_failures(f) if each.seq < op.seq), None):
        why = failed.outcome.reason
        message = f"It wasn't sent, since the earlier step {failed.step!r} has failed: {why}"
        raise Refused("prohibited", message, "Read the transaction's report, then abort or call again.")
    return True


def _was_forgotten(f: Facts, op: Op) -> bool:
    """A restored ledger may have forgotten a send. Evidence filed during the restore stands in for it."""
    filed = [each.filed_at for each in op.outcome.unapplied if each.outcome == "executed"]
    return op.state is S.PREPARED and bool(filed) and min(filed) < (f.shared.restore_ends or 0)
