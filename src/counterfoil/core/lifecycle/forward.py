"""Going forward: starting steps, taking alternates, and confirming holds."""

from counterfoil.core.admission.identity import child_key
from counterfoil.core.agenda import Agenda
from counterfoil.core.facts import Facts
from counterfoil.core.lifecycle.direction import fail, stop_for_recall
from counterfoil.core.lifecycle.optional import (
    cannot_fail_yet,
    excuse_if_failed,
    is_dispensable,
    releases_alone,
    skips,
    waits_for_what_it_needs,
    would_be_missed,
)
from counterfoil.core.review.cases import open_case
from counterfoil.core.review.gates import close_gate
from counterfoil.model import limits
from counterfoil.model.contract import part_key
from counterfoil.model.op_record import Binding, Op, Outcome, Part, Place, Role
from counterfoil.model.records import Decision, Terms
from counterfoil.model.states import GONE, State as S


def go_forward(f: Facts, agenda: Agenda) -> None:
    if f.awaiting_recall:
        agenda.look_again("Is a step still to be recalled?")
    while f.steps_awaiting_room and _has_room(f) and f.tx.forward and not f.stopped:
        step = next(iter(f.steps_awaiting_room))
        del f.steps_awaiting_room[step]
        if _can_start(f, op := f.current(step)) and not skips(f, op):
            f.put(op, Place(progress="started"))
    for step in list(f.steps_to_revisit):
        if not f.tx.forward or f.stopped:
            return
        if _revisit(f, f.current(step)):
            del f.steps_to_revisit[step]
    for hold in [f.ops[each] for each in f.holds]:
        if hold.id in f.holds and f.tx.forward and not f.stopped and _lapsed(f, hold, agenda):
            why = f"The hold made by {hold.name} lapsed before it was confirmed."
            if not (cannot_fail_yet(f, hold) or releases_alone(f, f.ops[hold.id], why)):
                open_case(f, "hold_lapsed", why, hold)
    if f.tx.forward and f.tx.sealed and not (f.unfinished or f.live or f.open_cases):
        # The optional steps that a gate was for may all have failed before anyone decided it.
        for gate in [f.gates[each] for each in f.open_gates]:
            close_gate(f, gate, Decision(choice="withdrawn", at=f.now))
        confirm_next(f)


def holds_before(f: Facts, irreversible: Op) -> list[Op]:
    """Those to confirm before it is sent. A later call's hold is left out: its approver never saw that."""
    holds = map(f.ops.__getitem__, f.holds)
    return [hold for hold in holds if f.tx.plan_hash is not None or hold.seq < irreversible.seq]


def confirm_next(f: Facts) -> None:
    """One at a time, so that if one is refused, as few as possible have been confirmed."""
    if f.holds and not any(op.role == "confirm" for op in f.live_ops()):
        hold = min((f.ops[each] for each in f.holds), key=lambda op: op.seq)
        if (tool := part_key(hold.tool, "confirm")) in f.rules.catalog:
            add_child(f, hold, "confirm", tool)
        else:
            open_case(f, "confirm_failed", f"No worker has the confirm of {hold.name} any more.", hold)


def confirm_ended(f: Facts, confirm: Op, hold: Op) -> None:
    if confirm.state is S.COMMITTED or confirm.stands:
        f.put(hold, Outcome(captured=True))
    elif confirm.state in GONE:
        f.put(hold, Outcome(captured=False))
        if f.tx.forward:
            why = f"{confirm.name} of step {hold.step!r} failed: {confirm.outcome.reason}."
            if not releases_alone(f, f.ops[hold.id], why):
                fail(f, confirm, why, "confirm_failed")


def add_child(f: Facts, parent: Op, role: Role, tool: str, *parts: Part) -> Op:
    key, own = child_key(parent, role, len(f.children_of(parent, role))), parent.terms
    terms = Terms(args=own.args, shown=own.shown, secrets=own.secrets, business=own.business)
    parts = (Binding(key=key), Place(progress="started"), *parts)
    return f.add(
        tool,
        terms,
        parent.step,
        *parts,
        agent=parent.agent,
        role=role,
        parent=parent.id,
        labels=parent.labels,
    )


def try_again(f: Facts, failed: Op) -> None:
    """A person's `retry` of a step: a new operation, with a new key and its own approval."""
    for op in f.alternates(failed.step):
        f.put(op, op.place.replaced)
        if op.state is S.PREPARED:
            f.move(op, S.REJECTED, "not needed")
    was, alternate = failed.place, len(f.steps[failed.step])
    place = Place(after=was.after, alternate=alternate, request="retry", another=was.another, needs=was.needs)
    f.add(failed.tool, failed.terms, failed.step, place, agent=failed.agent, labels=failed.labels)


def _revisit(f: Facts, op: Op) -> bool:
    """Returns whether the step can be left alone until something changes."""
    unused, is_missed = f.unused_after(op), would_be_missed(f, op)
    is_excused = op.place.excuse and not is_missed
    if op.stop.recall and f.tx.sealed and not is_excused and op.state in (*GONE, S.COMPENSATING):
        # No failure, so it turns nothing back.
        (excuse_if_failed if is_dispensable(f, op) else stop_for_recall)(f, op)
    elif _can_start(f, op):
        if skips(f, op):
            return True
        if waits_for_what_it_needs(f, op):
            return False
        # Steps that wait for a retried one may have taken all the room.
        if _has_room(f) or op.place.request == "retry":
            f.put(op, Place(progress="started"))
        else:
            f.steps_awaiting_room[op.step] = None
    elif op.state is S.COMMITTED:
        for other in unused:
            f.move(other, S.REJECTED, "not needed")
    elif op.state is S.REJECTED and unused and not _may_be_done_elsewhere(op):
        f.put(op, op.place.replaced)
        f.put(unused[0], Place(progress="started"))
        f.note("alternate", f"{unused[0].name}, since {op.name} didn't happen", unused[0])
    elif op.place.optional and not (is_excused or is_missed):
        excuse_if_failed(f, op)
    elif f.tx.sealed and not is_excused:
        went_wrong = op.state is S.COMPENSATING and op.outcome.failed and not f.past_undoing
        if went_wrong or op.state in GONE:
            why = (op.outcome.failed or op.outcome.reason).rstrip(".")
            how = f"was sent back by {by}" if (by := op.approval.sent_back_by) else "failed"
            fail(f, op, f"Step {op.step!r} ({op.name}) {how}: {why}" + "." * (not why.endswith(("?", "!"))))
            return False
    return True


def _can_start(f: Facts, op: Op) -> bool:
    waiting = op.state is S.PREPARED and not op.started
    return waiting and not any(before in f.unfinished for before in op.place.after)


def _has_room(f: Facts) -> bool:
    return len(f.live) < limits.STEPS_AT_ONCE


def _may_be_done_elsewhere(op: Op) -> bool:
    return op.outcome.refusal is not None and op.outcome.refusal.code in ("busy", "conflict")


def _lapsed(f: Facts, hold: Op, agenda: Agenda) -> bool:
    if (at := hold.lapses_at) is None:
        return False
    if any(each.live and each.attempts.count for each in f.children_of(hold, "confirm")):
        return False
    return agenda.reached(at, f"The hold of {hold.step} lapses")
