"""Optional steps. One that fails turns nothing back, and the steps that need it are skipped."""

from counterfoil.core.facts import Facts
from counterfoil.model.op_record import SKIPPED, Op, Outcome, Place
from counterfoil.model.states import GONE, State as S


def is_optional(f: Facts, op: Op) -> bool:
    """Whether it is, or belongs to, a step that the plan goes on without."""
    return f.tx.forward and f.current(op.step).place.optional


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


def releases_alone(f: Facts, hold: Op, why: str) -> bool:
    """Undo a hold that can't be confirmed, if it is optional and no step has gone ahead on its ground."""
    later = map(f.current, f.followers.get(hold.step, ()))
    is_relied_on = any(
        hold.step in each.place.needs and each.started and each.state not in GONE for each in later
    )
    if is_alone := hold.place.optional and hold.is_hold and not is_relied_on:
        f.move(hold, S.COMPENSATING, why, Outcome(failed=why))
    return is_alone


def _go_without(f: Facts, op: Op, why: str) -> None:
    for each in f.alternates(op.step):
        f.put(f.move(each, S.REJECTED, why) if each.state is S.PREPARED else each, Place(excuse="accepted"))
