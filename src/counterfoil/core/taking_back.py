"""An agent undoes one call of its own open transaction, which stays open."""

from counterfoil.core.admission import identity
from counterfoil.core.facts import Facts
from counterfoil.core.lifecycle.current import why_not_undone
from counterfoil.core.lifecycle.open_transactions import check_open, take_over
from counterfoil.core.review.gates import close_gates_of
from counterfoil.core.undo import obstacle_to_undoing
from counterfoil.model.errors import Refused
from counterfoil.model.op_record import Op, Place
from counterfoil.model.states import AT_REST, GONE, UNSENT, State as S
from counterfoil.model.values import clean


def take_back(f: Facts, agent: str, step: str) -> Op:
    """A call that is unsent is withdrawn, and one that has happened is compensated."""
    check_open(f)
    op = _named(f, step)
    if op.place.excuse == "taken_back":
        return op
    if f.tx.sealed or not f.tx.forward:
        message = f"The transaction {f.tx.intent!r} is {f.tx.status}, and no longer open."
        raise Refused("prohibited", message, "Read its report. Only a person can undo a finished one.")
    # A halted agent may still withdraw a call of its own, which sends nothing.
    if agent != f.tx.agent or op.state not in UNSENT:
        take_over(f, agent)
    if op.state in GONE or op.state is S.COMPENSATING:
        return op if op.place.excuse else f.put(op, Place(excuse="accepted"))
    f.rules.policy._require(agent, op.tool)
    _check_nothing_rests_on(f, op)
    if op.state in UNSENT:
        close_gates_of(f, [op])
        return f.move(op, S.REJECTED, f"withdrawn by {agent}", Place(excuse="taken_back"))
    _check_can_be_undone(f, op)
    return f.move(op, S.COMPENSATING, f"taken back by {agent}", Place(excuse="taken_back"))


def _named(f: Facts, step: str) -> Op:
    op = f.current(step) if step in f.steps else f.ops.get(step)
    if op is None or op.role != "step":
        remedy = f"Name the step as its receipt does: {', '.join(list(f.steps)[-40:]) or 'there are none'}."
        raise Refused("invalid_args", f"There is no step {clean(step, 64)!r}.", remedy, field="step")
    # A repeat of one of its own calls stands for that call.
    return f.own_original(op) if op.state is S.COMMITTED else op


def _check_nothing_rests_on(f: Facts, op: Op) -> None:
    """A step that can't be undone is approved, and sent, on the ground that those before it stand."""
    later = (each for each in f.ops.values() if each.seq > op.seq and each.role == "step")
    for each in (each for each in later if each.contract.effect == "irreversible" or each.is_final):
        if each.stands:
            message = f"{each.name} came after {op.step!r}, and can't be undone."
            raise Refused("prohibited", message, "Report to a person: only they can undo anything before it.")
        if each.state not in AT_REST and (op.state not in UNSENT or each.approval.gate):
            message = f"{each.name} comes after {op.step!r}, can't be undone, and is under way."
            raise Refused("busy", message, f"Undo the step {each.step!r} first.")


def _check_can_be_undone(f: Facts, op: Op) -> None:
    if op.live or any(each.live for each in f.children_of(op, "confirm")):
        message = f"What came of {op.step!r} isn't settled, and nothing is undone blindly."
        raise Refused("busy", message, "Wait for its receipt, and then ask again.")
    if op.is_read:
        why: str | None = "it only read"
    elif op.binding.replays:
        why = "another transaction caused it, and only a person can undo that one"
    elif (why := obstacle_to_undoing(f, op)) is None and f.contract(op).shape == "setter":
        identity.guard(f, [op.terms])
        why = why_not_undone(f, op, None)
    if why:
        message = f"The step {op.step!r} can't be undone: {why.rstrip('.')}."
        raise Refused(
            "prohibited", message, "It stands. Go on from there, or report to a person.", field="step"
        )
