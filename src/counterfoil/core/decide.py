"""`decide(facts) -> actions`: every change that needs no outside call, then the calls that are needed."""

from counterfoil.core.agenda import Agenda
from counterfoil.core.facts import Facts
from counterfoil.core.lifecycle.backward import compensate, go_back, undo_ended
from counterfoil.core.lifecycle.direction import deny, turn_back
from counterfoil.core.lifecycle.forward import confirm_ended, go_forward
from counterfoil.core.lifecycle.optional import cannot_fail_yet
from counterfoil.core.lifecycle.outcomes import review_surplus
from counterfoil.core.lifecycle.readiness import ask_for_send
from counterfoil.core.lifecycle.reconcile import apply_put_aside, await_postcondition, reconcile
from counterfoil.core.review.cases import open_case, remind
from counterfoil.model.op_record import Op, Outcome
from counterfoil.model.records import Decision
from counterfoil.model.states import AT_REST, GONE, UNSENT, State as S, Status

NOTICES_AT_ONCE = 16


def decide(f: Facts) -> Agenda:
    """It runs no code of a user's. If it needs arguments validated, it stops, and must be called again."""
    # Each pass moves some operation on, and an operation has only so many states to pass through.
    for _ in range(100 + 50 * len(f.ops)):
        before, agenda = f.changes, Agenda(f.now)
        _expire(f, agenda)
        # First, so that no step starts after one that is known to have happened twice.
        for op in f.live_ops():
            review_surplus(f, op)
        if f.tx.forward:
            go_forward(f, agenda)
        elif f.tx.turn and f.tx.ended_at is None and f.tx.halted_by is None:
            go_back(f, f.tx.turn)
        for each in list(f.live):
            if each in f.live:
                _advance(f, f.ops[each], agenda)
        remind(f, agenda)
        if agenda.to_validate:
            # With no actions: a step that fails validation may yet turn the transaction back.
            return Agenda(f.now, to_validate=agenda.to_validate)
        if f.changes == before:
            _notify(f, agenda)
            _conclude(f)
            return agenda
    raise AssertionError(f"{f.tx.id} doesn't come to rest")


def _expire(f: Facts, agenda: Agenda) -> None:
    if f.tx.forward and not f.tx.sealed and agenda.reached(f.tx.expires_at or 0, "The transaction expires"):
        turn_back(f, "The transaction expired before it was committed.")
    for each in list(f.open_gates):
        if each in f.open_gates and agenda.reached(f.gates[each].due_at, f"{each} expires"):
            deny(f, f.gates[each], Decision(choice="expired", at=f.now))


def _advance(f: Facts, op: Op, agenda: Agenda) -> None:
    # Advancing another operation may have given this one a surplus effect since the pass began.
    if apply_put_aside(f, op) or review_surplus(f, op) is not op:
        return
    if op.state in UNSENT:
        ask_for_send(f, op, agenda)
    elif op.state is S.DISPATCHED:
        # Whoever runs this finds the claim, and so sends nothing: see engine/actions/send.py.
        agenda.do("send", op.id, op.attempts.count)
    elif op.state in AT_REST:
        tell_parent(f, op)
    elif op.in_doubt:
        reconcile(f, op, agenda)
    elif op.state is S.COMMITTING:
        await_postcondition(f, op, agenda)
    elif op.state is S.COMPENSATING:
        compensate(f, op)


def tell_parent(f: Facts, op: Op) -> None:
    assert op.parent
    parent = f.ops[op.parent]
    if op.role == "undo" and not undo_ended(f, op, parent):
        return
    if op.role == "confirm":
        if op.state in GONE and cannot_fail_yet(f, parent):
            return
        confirm_ended(f, op, parent)
    elif op.role == "fix" and op.state in GONE:
        why = f"{op.name}, which was to correct {parent.name}, failed: {op.outcome.reason}"
        open_case(f, "fix_failed", why, op)
    f.put(op, Outcome(reported=op.state))


def _notify(f: Facts, agenda: Agenda) -> None:
    if not f.rules.notifies:
        return
    awaited = map(f.awaited, [*f.open_gates, *f.open_cases])
    unsent = (each for each in awaited if each.told < each.raised)
    due = [each for each in unsent if agenda.reached(each.tell_at, f"Notify about {each.id} again")]
    for each in due[:NOTICES_AT_ONCE]:
        agenda.do("notify", each.id, each.told + each.tell_failures)
    for gate in [f.gates[each] for each in f.outdated_notices][:NOTICES_AT_ONCE]:
        if agenda.reached(gate.tell_at, f"Update the message about {gate.id}"):
            agenda.do("notify", gate.id, gate.told + gate.tell_failures + gate.turns)


def _conclude(f: Facts) -> None:
    tx = f.tx
    is_telling = f.rules.notifies and f.outdated_notices
    idle = not (f.live or f.open_cases or is_telling) and not (
        tx.forward and (f.unfinished or f.holds or not tx.sealed)
    )
    status = _ending(f) if idle else tx.status if tx.ended_at is not None else _running_status(f)
    if idle and (tx.ended_at is None or status != tx.status):
        f.update(ended_at=f.now)
        f.note("ended", status)
    if idle and tx.has_locks and (tx.active or tx.ended_at is None):
        f.shared.free_locks(tx.id)
    if (status, not idle) != (tx.status, tx.active):
        f.update(status=status, active=not idle)


def _running_status(f: Facts) -> Status:
    if f.open_cases:
        return Status.NEEDS_REVIEW
    if any(op.state is S.RECONCILING for op in f.live_ops()):
        return Status.RECONCILING
    if f.tx.turn:
        return Status.COMPENSATING
    if f.open_gates:
        return Status.AWAITING_APPROVAL
    return Status.RUNNING if f.tx.sealed else Status.OPEN


def _ending(f: Facts) -> Status:
    tx, ops = f.tx, f.ops.values()
    if tx.halted_by or tx.status is Status.CLOSED or any(op.state is S.CLOSED for op in ops):
        return Status.CLOSED
    if tx.turn is None:
        return Status.CLOSED if f.unfinished or f.holds else Status.COMMITTED
    if any(op.role == "step" and op.stands and op.contract.effect != "idempotent" for op in ops):
        return Status.CLOSED
    sent = any((op.attempts.count or op.outcome.seen) and not op.is_read for op in ops)
    declined = any(op.is_read and op.attempts.count and op.state in GONE for op in ops)
    return Status.COMPENSATED if sent or declined else Status.REJECTED
