"""Going back: which step is undone next, and what comes of its compensation."""

from counterfoil.authoring.policy import Person
from counterfoil.core.facts import Facts, UndoOrder
from counterfoil.core.lifecycle.forward import add_child
from counterfoil.core.lifecycle.optional import is_optional, resting_on
from counterfoil.core.lifecycle.outcomes import resume
from counterfoil.core.review.cases import open_case, review
from counterfoil.model.contract import part_key
from counterfoil.model.op_record import Approval, Current, Op, Outcome, Review, Undoing
from counterfoil.model.records import CaseKind, Turn
from counterfoil.model.states import AT_REST, GONE, State as S

# Each takes two live operations: the step, and its compensation.
UNDOS_AT_ONCE = 64


def go_back(f: Facts, turn: Turn) -> None:
    """Last first: a step is undone only after those that depend on it, and once nothing is in doubt."""
    if turn.scope == () or f.stopped or any(op.is_unsettled for op in f.live_ops()):
        return
    if f.past_undoing and turn.by is None:
        done = f.ops[next(iter(f.past_undoing))]
        if not done.live:
            why = f"{turn.reason} Nothing was undone, since {done.name} has happened and can't be."
            open_case(f, "no_return", why, done)
        return
    for _, step in reversed(_undo_order(f, turn).ready):
        if len(f.live) >= 2 * UNDOS_AT_ONCE:
            break
        f.move(f.current(step), S.COMPENSATING, turn.reason)


def _undo_order(f: Facts, turn: Turn) -> UndoOrder:
    """Each step is looked at once for a new turn, and after that only when something changes for it."""
    if f.undo_order is None or f.undo_order.turn is not turn:
        f.undo_order = UndoOrder(turn, frozenset(f.steps if turn.scope is None else turn.scope))
        f.steps_to_revisit = dict.fromkeys(f.steps)
    while f.steps_to_revisit:
        step, _ = f.steps_to_revisit.popitem()
        _revisit(f, f.undo_order, f.current(step))
    return f.undo_order


def _revisit(f: Facts, order: UndoOrder, op: Op) -> None:
    due = op.state is S.COMMITTED and op.stands and op.undo is not None and op.step in order.scope
    waits = op.live or bool(order.waits_for[op.step])
    order.mark_ready(f.place_of(op), op.step, due and not waits)
    for before in op.place.after:
        later = order.waits_for[before]
        waited = bool(later)
        if due or waits:
            later.add(op.step)
        else:
            later.discard(op.step)
        if bool(later) != waited:
            f.steps_to_revisit[before] = None


def compensate(f: Facts, op: Op) -> None:
    """Start the compensation that a COMPENSATING operation needs, if it may run."""
    if op.undoing.under_way:
        return
    if op.outcome.resume_state and not op.outcome.surplus_effects:
        resume(f, op)
        return
    if op.is_read:
        f.move(op, S.COMPENSATED)
        return
    # A recall has waited already for whatever rests on it.
    if not (op.outcome.resume_state or op.stop.recall) and any(each.is_unsettled for each in f.live_ops()):
        return
    if is_optional(f, op) and not op.outcome.resume_state and any(each.live for each in resting_on(f, op)):
        return
    if obstacle := why_a_case_opens(f, op):
        review(f, op, *obstacle)
        return
    target, person = op.outcome.surplus_effects[0] if op.outcome.resume_state else None, _who_allowed(f, op)
    child = add_child(
        f, op, "undo", next_undo_tool(op), Undoing(target=target), Approval(by=person and person.name)
    )
    f.put(op, Undoing(under_way=child.id))


def why_a_case_opens(f: Facts, op: Op) -> tuple[CaseKind, str] | None:
    """In place of its compensation, when that is due."""
    person, undo = _who_allowed(f, op), op.next_undo
    is_alone = is_optional(f, op) or op.place.excuse == "taken_back"
    if f.past_undoing and person is None and not is_alone:
        return (
            "partial",
            f"{op.name} happened, but not as asked, past the point of no return: {op.outcome.failed}",
        )
    if undo is None or next_undo_tool(op) not in f.rules.catalog:
        return "undo_failed", f"No worker has a compensation for {op.name} any more."
    if op.undo_by is not None and f.now >= op.undo_by:
        return "undo_failed", f"The time in which {undo.name} could undo {op.name} has passed."
    if undo.authority and not (person and person.holds(f.rules.policy, undo.authority)):
        return "undo_authority", f"Undoing {op.name} with {undo.name} needs the role {undo.authority!r}."
    return None


def next_undo_tool(op: Op) -> str:
    return part_key(op.tool, "compensation") if op.outcome.resume_state else undo_tool(op)


def _who_allowed(f: Facts, op: Op) -> Person | None:
    if op.undoing.allowed_by:
        return Person(op.undoing.allowed_by, op.undoing.allowed_roles)
    return Person(f.tx.turn.by, f.tx.turn.roles) if f.tx.turn and f.tx.turn.by else None


def undo_tool(op: Op) -> str:
    return part_key(part_key(op.tool, "confirm") if op.outcome.captured else op.tool, "compensation")


def undo_ended(f: Facts, undo: Op, op: Op) -> bool:
    """Returns False if the operation can't be told yet, since it is busy with something else."""
    awaited = op.undoing.under_way == undo.id
    if not awaited and op.state not in AT_REST:
        return False
    op = f.put(op, Undoing(under_way=None))
    surplus, target = op.outcome.surplus_effects, undo.undoing.target
    if undo.state is S.CLOSED:
        if awaited:
            f.move(op, S.MANUAL_REVIEW, f"{undo.name} was closed by a person")
            # Any other surplus effect was no part of what they accepted, and gets a case of its own.
            others = Outcome(surplus_effects=surplus[1:] if target else surplus, resume_state=None)
            f.move(op, S.CLOSED, others, Review(blocked=undo.review.blocked))
    elif target:
        if awaited and undo.state is S.COMMITTED:
            f.put(op, Outcome(surplus_effects=surplus[1:]))
        elif awaited:
            review(f, op, "undo_failed", f"{undo.name} failed: {undo.outcome.reason}")
        else:
            left = surplus if undo.state is S.COMMITTED else (*surplus, target)
            f.put(op, Outcome(surplus_effects=left), Review(blocked=None))
    elif undo.state is S.COMMITTED:
        if op.state is S.CLOSED:
            op = f.move(op, S.MANUAL_REVIEW, f"{undo.name} happened after all", Review(blocked=None))
        if op.state not in GONE:
            undone(f, op, f"undone by {undo.name}")
    elif op.state is S.CLOSED:
        f.put(op, Review(blocked=None))
    elif awaited or op.state is S.COMPENSATED:
        why = f"{undo.name} failed, so {op.name} still stands: {undo.outcome.reason}"
        if op.outcome.reference is None and op.contract.shape != "setter":
            why += ". It has no reference: give the provider's result with `retry`."
        review(f, op, "undo_failed", why)
    return True


def undone(f: Facts, op: Op, why: str) -> None:
    f.move(op, S.COMPENSATED, why, Current(restored_at=f.now if op.current.before else None))
    for confirm in f.children_of(op, "confirm"):
        if confirm.state is S.COMMITTED:
            f.move(f.move(confirm, S.COMPENSATING), S.COMPENSATED, why, Outcome(reported=S.COMPENSATED))
