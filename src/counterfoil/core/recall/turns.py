"""Deciding on a recall, and one item's turn in it."""

from counterfoil.authoring.policy import Policy
from counterfoil.core.admission import identity, locks, series
from counterfoil.core.facts import Facts
from counterfoil.core.lifecycle.current import why_not_undone
from counterfoil.core.lifecycle.direction import recall_turn, stop_for_recall
from counterfoil.core.lifecycle.optional import drop_confirm
from counterfoil.core.people import decision_at
from counterfoil.core.recall import checks
from counterfoil.core.recall.selection import (
    UNKNOWN,
    irreversible_after,
    is_open,
    left_unfinished,
    seen_of,
    verdict_on,
    would_stop_plan,
)
from counterfoil.core.review.cases import review
from counterfoil.core.review.gates import close_gates_of
from counterfoil.core.review.roles import authorize_among
from counterfoil.model import limits
from counterfoil.model.errors import Refused
from counterfoil.model.identifiers import same_name
from counterfoil.model.incident_records import Item, RecallRecord
from counterfoil.model.op_record import NOT_RECALLED, Op, Stop, Undoing
from counterfoil.model.protocol import verbs
from counterfoil.model.records import Decision
from counterfoil.model.states import AT_REST, GONE, UNSENT, State as S, Status
from counterfoil.model.values import clean, span, to_the_minute

# How long an item waits for a lock, or for another transaction's write.
BUSY_SECONDS = 60.0

_CHANGED = "it has changed since the preview, so it was left"
_CHANGES = {
    "arguments": "it has been amended",
    "compensation": "its hold has been confirmed",
    "others": "another transaction has been given its receipt",
}


def decided(policy: Policy, recall: RecallRecord, r: verbs.Recall, now: float) -> RecallRecord:
    """A preview is decided once. The same person's second decision is the first, so asking again is safe."""
    decision, person = decision_at(now, r.verb, r, recall.id)
    authorize_among(policy, recall.agents, r.verb, r.input, person, recall.roles)
    if first := recall.decision:
        if first.by != decision.by or recall.cancelled_by:
            fate = f", and {recall.cancelled_by} has cancelled it" if recall.cancelled_by else ""
            message = f"{first.by} has started {recall.id} already{fate}."
            raise Refused("conflict", message, "Read its report. For another, make a new preview.")
        return recall
    if now >= recall.previewed_at + limits.RECALL_PREVIEW_SECONDS:
        message = f"The preview is more than {span(limits.RECALL_PREVIEW_SECONDS)} old."
        raise Refused("conflict", message, "Read a fresh preview, and confirm that one.", field="preview")
    if not recall.counts.get("due"):
        raise Refused("prohibited", "The preview has nothing to undo or withdraw.", "Check its filters.")
    return recall.but(decision=decision.but(roles=person.roles))


def cancelled(recall: RecallRecord, by: str) -> RecallRecord:
    if any(same_name(by, each) for each in recall.agents):
        raise Refused(
            "not_allowed",
            f"{by!r} is an agent whose work it recalls.",
            "Someone else must cancel it.",
            field="by",
        )
    if not (recall.is_running or recall.cancelled_by):
        raise Refused("prohibited", f"{recall.id} has ended already.", "Read its report.")
    return recall.but(cancelled_by=recall.cancelled_by or by)


def is_in_the_way(later: Item) -> bool:
    """Whether an item that rests on another keeps that one from being undone."""
    return later.stage in ("due", "waiting", "undoing", "failed") and later.shown != "cannot"


def take_turn(f: Facts, recall: RecallRecord, item: Item, in_the_way: Item | None) -> Item:
    """Raises `busy` if another transaction holds what it needs. The caller then stores nothing."""
    assert recall.decision
    op = f.ops[item.op]
    if item.needs_case:
        return _leave_with_case(f, recall.decision, item, op)
    if op.state in GONE:
        return _gone(f, recall, item, op)
    if op.binding.replays and op.state is S.COMMITTED:
        return item.finished("skipped", f"nothing was sent: it was given the receipt of {op.binding.replays}")
    if op.state is S.COMPENSATING or item.stage == "undoing":
        return _follow(f, item, op)
    # First, or another transaction could be given its receipt just after that was looked at.
    identity.guard(f, [op.terms])
    if why := _change_since_preview(f, item, op):
        return let_go(f, recall, item).finished("failed", why)
    if op.state in UNSENT:
        close_gates_of(f, [_mark(f, recall.decision, op)])
        return item.finished("withdrawn", item.reason if item.shown == "unsent" else "")
    if in_the_way and in_the_way.stage == "failed":
        # Not "and stands": a person may have settled it since its turn.
        why = f"{in_the_way.tool} ({in_the_way.op}) rests on it, and the recall couldn't undo that"
        return let_go(f, recall, item).finished("failed", f"it was left, since {why}")
    if is_open(f, op):
        if not op.stop.recall:
            _mark(f, recall.decision, op)
        return item.waiting("waiting", f.now, UNKNOWN)
    if in_the_way:
        return item.but(
            stage="waiting",
            since=None,
            look_at=None,
            reason=f"{in_the_way.tool} ({in_the_way.op}) goes first",
        )
    assert op.undo
    if by := f.shared.paused.get(op.undo.name):
        return item.waiting("waiting", f.now, f"{op.undo.name} is paused by {by}")
    _take_what_it_needs(f, op)
    op = _mark(f, recall.decision, op)
    allowed = Undoing(allowed_by=recall.decision.by, allowed_roles=recall.decision.roles)
    f.move(op, S.COMPENSATING, _why(f, recall.decision), allowed)
    return item.waiting("undoing", f.now, "it is being undone")


def wait_while_busy(f: Facts, recall: RecallRecord, item: Item, busy: Refused) -> Item:
    item = (item if item.reason == busy.message else item.but(since=None)).waiting(
        "waiting", f.now, busy.message
    )
    # What it waits for may be the recall's own work, which ends, or fails, by itself.
    if recall.counts.get("undoing") or f.now < (item.since or f.now) + BUSY_SECONDS:
        return item
    return let_go(f, recall, item).finished("failed", f"{busy.message} Recall it again once that has ended.")


def let_go(f: Facts, recall: RecallRecord, item: Item) -> Item:
    """Take the recall's mark off an operation that it will not undo after all."""
    op = f.ops[item.op]
    if op.stop.recall == recall.id and op.state not in GONE:
        f.put(op, NOT_RECALLED)
        f.note("recall_dropped", f"{recall.id} leaves it as it is", op)
    return item


def _change_since_preview(f: Facts, item: Item, op: Op) -> str | None:
    now = verdict_on(f, op)
    if now is None or now.shown == "cannot":
        return f"{_CHANGED}: {now.reason if now else 'it has been sent'}"
    if now.shown == "undo" and item.shown == "unsent":
        return f"{_CHANGED}: it has been sent"
    for name, now_seen in seen_of(f, op, item.shown).items():
        if now_seen != item.seen.get(name):
            return f"{_CHANGED}: {_CHANGES[name]}"
    if later := next(iter(irreversible_after(f, op)), None):
        return f"{_CHANGED}: {later.name}, which can't be undone, has been asked for after it"
    if (
        would_stop_plan(f, op)
        and not item.stops_plan
        and any(each.id != op.id for each in left_unfinished(f))
    ):
        now_is = "plan now needs it" if f.tx.plan_hash else "transaction is now committing"
        return f"{_CHANGED}: its {now_is}, with steps that would be lost with it"
    return None


def _gone(f: Facts, recall: RecallRecord, item: Item, op: Op) -> Item:
    if (instead := f.current(op.step)).state not in GONE:
        return item.finished("failed", f"{_CHANGED}: {instead.name} has taken its place, as {instead.id}")
    if op.state is S.COMPENSATED and op.stop.recall == recall.id:
        return checks.begin(f, item, op)
    if op.state is S.COMPENSATED:
        return item.finished("skipped", f"it was undone by {op.stop.recall or 'other means'}")
    if item.shown == "unsent" and f.tx.turn and f.tx.turn.request == recall.id:
        assert recall.decision
        f.put(op, _stop(recall.decision))
        return item.finished("withdrawn", item.reason)
    return item.finished("skipped", f"it didn't happen: {op.outcome.reason}")


def _follow(f: Facts, item: Item, op: Op) -> Item:
    """Its undoing has begun, by this recall or otherwise."""
    undo = f.ops.get(op.undoing.under_way or "")
    if (
        op.state is S.COMPENSATING
        and not op.outcome.resume_state
        and not (undo and undo.state is S.MANUAL_REVIEW)
    ):
        return item.waiting("undoing", f.now, _delay_of(undo))
    return item.finished("failed", checks.trouble_with(f, op))


def _delay_of(undo: Op | None) -> str:
    if undo and undo.in_doubt:
        until = to_the_minute(undo.doubt.resolve_by or 0)
        return f"{undo.name} may or may not have happened; unless that is found out, a case opens at {until}"
    return (undo and undo.outcome.reason) or "it is being undone"


def _take_what_it_needs(f: Facts, op: Op) -> None:
    later = series.replacement(f, op) if f.contract(op).shape == "setter" else None
    if later and later.state not in (*AT_REST, S.MANUAL_REVIEW):
        raise Refused("busy", f"A later write to {op.terms.business} is under way.", "Wait.")
    if not identity.is_told_apart_by_key(f, op):
        identity.hold_for_undo(f, [op])
    locks.take(f, [op.terms])


def _leave_with_case(f: Facts, decision: Decision, item: Item, op: Op) -> Item:
    """It was shown as one that stays, so nothing is sent, even if its value has come back since."""
    if op.state is not S.COMMITTED:
        return item.finished("cannot", f"it is {op.state} by now")
    why = why_not_undone(f, op, None) or item.reason.rpartition(". It is left")[0]
    _enter(f, decision, op := f.put(op, _stop(decision)))
    review(f, op, "undo_failed", f"{decision.by} recalled {op.name}, but nothing was written, since {why}.")
    return item.finished("failed", f"nothing was written, since {why}")


def _mark(f: Facts, decision: Decision, op: Op) -> Op:
    """From here on, nothing more is sent for its step but a compensation."""
    op = f.put(op, _stop(decision))
    _enter(f, decision, op)
    why = _why(f, decision)
    for each in (each for each in (op, *f.unused_after(op)) if each.state in UNSENT):
        f.move(each, S.REJECTED, why)
    drop_confirm(f, op, why)
    if would_stop_plan(f, op):
        stop_for_recall(f, op)
    return f.ops[op.id]


def _enter(f: Facts, decision: Decision, op: Op) -> None:
    """Give the transaction the decision. One that has ended runs again, for as long as this takes."""
    f.note("recalled", f"by {decision.by}, in {decision.request}", op)
    if decision not in f.tx.undos:
        f.update(undos=(*f.tx.undos, decision))
    if f.tx.ended_at is not None:
        f.update(
            turn=recall_turn(op, _why(f, decision)), ended_at=None, halted_by=None, status=Status.COMPENSATING
        )


def _stop(decision: Decision) -> Stop:
    return Stop(recall=decision.request, recalled_by=decision.by, roles=decision.roles)


def _why(f: Facts, decision: Decision) -> str:
    note = f.masked(decision.note)
    return clean(f"Recalled by {decision.by}" + (f": {note}" if note else "."), 400)
