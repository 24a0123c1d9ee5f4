"""Optional steps. One that fails turns nothing back, and the steps that need it are skipped."""

from counterfoil.core.facts import Facts
from counterfoil.core.review.gates import close_gates_of
from counterfoil.model.op_record import SKIPPED, Op, Outcome, Place
from counterfoil.model.states import GONE, UNSENT, State as S


def is_optional(f: Facts, op: Op) -> bool:
    """Whether it is, or belongs to, a step that the plan goes on without."""
    place = f.current(op.step).place
    return f.tx.forward and (place.optional or bool(place.needs and place.excuse))


def is_dispensable(f: Facts, op: Op) -> bool:
    """Whether its transaction can commit once it is recalled. A plan's gate is for all of it or none."""
    is_spared = op.place.optional or op.place.needs or op.place.excuse or not f.tx.sealed
    return bool(is_spared) and f.tx.plan_gate not in f.open_gates and not would_be_missed(f, op)


def skips(f: Facts, op: Op) -> bool:
    """Skip a step whose turn has come, if one that it needs didn't succeed."""
    missing = next((each for each in op.place.needs if f.current(each).state is not S.COMMITTED), None)
    if missing:
        _go_without(f, op, f"{SKIPPED} it needs the step {missing!r}, which didn't commit")
    return missing is not None


def excuse_if_failed(f: Facts, op: Op) -> None:
    # One that failed early waits for its turn, or the steps after it would overtake those before it.
    if op.state in (*GONE, S.CLOSED) and not any(each in f.unfinished for each in op.place.after):
        _go_without(f, op, "not needed")


def resting_on(f: Facts, op: Op) -> list[Op]:
    """The steps that have started, and need an optional one, directly or through others."""
    found: dict[str, Op] = {}
    for each in (needed := [op]):
        later = (f.current(step) for step in f.followers.get(each.step, ()) if step not in found)
        new = [one for one in later if each.step in one.place.needs and one.started]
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
        if each.state is S.NOT_EXECUTED:
            f.move(each, S.REJECTED, lost)
        elif each.state is S.COMMITTED and each.stands and each.undo:
            f.move(each, S.COMPENSATING, lost, Outcome(failed=lost))
        _go_without(f, each, f"{SKIPPED} {lost}")
    close_gates_of(f, later)
    for each in (hold, *later):
        drop_confirm(f, each, f"{SKIPPED} its hold is being released")
    f.move(hold, S.COMPENSATING, why, Outcome(failed=why))
    return True


def would_be_missed(f: Facts, *going: Op) -> bool:
    """Whether a step that the plan can't go without was answered with the receipt of one of these."""
    ids = {each.id for each in going}
    repeats = (f.ops[name] for each in going for name in f.replays.get(each.id, ()) if name not in ids)
    answered = (each for each in repeats if each.state is S.COMMITTED and each.binding.replays in ids)
    return bool(f.tx.plan_hash) and any(not is_optional(f, each) or resting_on(f, each) for each in answered)


def drop_confirm(f: Facts, hold: Op, why: str) -> None:
    """The hold isn't told of this ending, since it is on its way back already."""
    for confirm in f.children_of(hold, "confirm"):
        if confirm.state in UNSENT:
            f.move(confirm, S.REJECTED, why, Outcome(reported=S.REJECTED))


def _go_without(f: Facts, op: Op, why: str) -> None:
    for each in f.alternates(op.step):
        f.put(f.move(each, S.REJECTED, why) if each.state is S.PREPARED else each, Place(excuse="accepted"))
