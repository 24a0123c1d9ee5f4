"""Optional steps. One that fails turns nothing back, and the steps that need it are skipped."""

from counterfoil.core.facts import Facts
from counterfoil.core.review.gates import close_gates_of
from counterfoil.model.op_record import SKIPPED, Op, Outcome, Place
from counterfoil.model.states import GONE, UNSENT, State as S


def is_optional(f: Facts, op: Op) -> bool:
    """Whether it is, or belongs to, a step that the plan goes on without."""
    place = f.current(op.step).place
    return f.tx.forward and (place.optional or bool(place.needs and place.excuse))


def can_go_without(f: Facts, op: Op) -> bool:
    return is_optional(f, op) and not would_be_missed(f, f.current(op.step))


def is_dispensable(f: Facts, op: Op) -> bool:
    """Whether its transaction can commit once it is recalled. A plan's gate is for all of it or none."""
    is_spared = op.place.optional or op.place.needs or op.place.excuse or not f.tx.sealed
    return bool(is_spared) and f.tx.plan_gate not in f.open_gates and not would_be_missed(f, op)


def skips(f: Facts, op: Op) -> bool:
    """Skip a step that is due to start or to be sent, if one that it needs failed or has since been lost."""
    for needed in map(f.current, op.place.needs):
        has_failed = not op.started and needed.state is not S.COMMITTED
        if has_failed or _is_lost(f.own_original(needed)):
            how = "didn't commit" if has_failed else "no longer stands"
            _skip(f, [op], f"it needs the step {needed.step!r}, which {how}")
            return True
    return False


def waits_for_what_it_needs(f: Facts, op: Op) -> bool:
    """A step that has committed can come into question again, as by a reversal."""
    needed = (f.own_original(f.current(step)) for step in op.place.needs)
    return not all(each.is_settled or _is_lost(each) for each in needed)


def needing(f: Facts, op: Op) -> list[Op]:
    """The steps that need it, by its own name or by that of a step that has its receipt."""
    steps = [op.step, *(each.step for each in f.repeats_of(op) if each.state is S.COMMITTED)]
    later = ((step, f.current(name)) for step in steps for name in f.followers.get(step, ()))
    return [*{each.id: each for step, each in later if step in each.place.needs}.values()]


def excuse_if_failed(f: Facts, op: Op) -> None:
    # One that failed early waits for its turn, or the steps after it would overtake those before it.
    if op.state in (*GONE, S.CLOSED) and not any(each in f.unfinished for each in op.place.after):
        _go_without(f, op, "not needed")


def resting_on(f: Facts, op: Op) -> list[Op]:
    """The steps that have started, and need an optional one, directly or through others."""
    found: dict[str, Op] = {}
    for each in (needed := [op]):
        new = [one for one in needing(f, each) if one.started and one.step not in found]
        found |= {one.step: one for one in new}
        needed += new
    return [*found.values()]


def cannot_fail_yet(f: Facts, hold: Op) -> bool:
    """What rests on an optional hold goes with it, and nothing is undone blindly."""
    return is_optional(f, hold) and any(each.is_unsettled for each in resting_on(f, hold))


def releases_alone(f: Facts, hold: Op, why: str) -> bool:
    """Undo an optional hold that can't be confirmed, with the steps that rest on it, if they can be."""
    if not (hold.place.optional and hold.is_hold):
        return False
    later = [each for each in resting_on(f, hold) if each.state not in GONE]
    if any(each.is_final or each.state in (S.MANUAL_REVIEW, S.CLOSED) for each in later):
        return False
    if would_be_missed(f, hold, *later):
        return False
    lost = f"it needs the step {hold.step!r}, whose hold couldn't be confirmed"
    for each in later:
        if each.state is S.COMMITTED and each.stands and each.undo:
            f.move(each, S.COMPENSATING, lost, Outcome(failed=lost))
    _skip(f, later, lost)
    for each in (hold, *later):
        drop_confirm(f, each, f"{SKIPPED} its hold is being released")
    f.move(hold, S.COMPENSATING, why, Outcome(failed=why))
    return True


def would_be_missed(f: Facts, *going: Op) -> bool:
    """Whether a step that the plan can't go without was answered with the receipt of one of these."""
    ids = {each.id for each in going}
    repeats = (one for each in going for one in f.repeats_of(each) if one.id not in ids)
    return any(each.state is S.COMMITTED and not is_optional(f, each) for each in repeats)


def drop_confirm(f: Facts, hold: Op, why: str) -> None:
    """The hold isn't told of this ending, since it is on its way back already."""
    for confirm in f.children_of(hold, "confirm"):
        if confirm.state in UNSENT:
            f.move(confirm, S.REJECTED, why, Outcome(reported=S.REJECTED))


def _is_lost(op: Op) -> bool:
    is_going = op.state is S.COMPENSATING and not op.outcome.resume_state
    return op.state in GONE or is_going or (op.state is S.CLOSED and not op.is_settled)


def _skip(f: Facts, ops: list[Op], why: str) -> None:
    for op in ops:
        if op.state is S.NOT_EXECUTED:
            f.move(op, S.REJECTED, why)
        _go_without(f, op, f"{SKIPPED} {why}")
    close_gates_of(f, ops)


def _go_without(f: Facts, op: Op, why: str) -> None:
    for each in f.alternates(op.step):
        f.put(f.move(each, S.REJECTED, why) if each.state is S.PREPARED else each, Place(excuse="accepted"))
