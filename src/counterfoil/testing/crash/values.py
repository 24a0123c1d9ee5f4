"""The built-in invariant of a setter: `current` shows what the ledger says that its resource was left at."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from counterfoil.core.lifecycle.current import fits, shows_before, shows_written
from counterfoil.model.excerpts import brief
from counterfoil.model.op_record import Op
from counterfoil.model.records import Reading
from counterfoil.model.states import State
from counterfoil.testing.crash.writes import changes_nothing, undos_of, written_since

_REMEDY = (
    "Check that the tool writes what its current hook reads, spelled the same way, "
    "and that visible_within is long enough."
)


class Mismatch(NamedTuple):
    write: Op
    detail: str
    is_excused: bool
    """Another tool was called since, and may be what changed the value."""


def mismatches(writes: Sequence[Op], last: Reading, ops: Sequence[Op]) -> Iterator[Mismatch]:
    """`writes` are those of one resource, and `last` was read once all of them had had time to show."""
    undos = undos_of(writes, ops)
    if not all(map(_is_plain, (*writes, *undos))):
        return
    own = {each.id for each in (*writes, *undos)}

    def mismatch(write: Op, claim: str, reading: Reading, when: str = "") -> Mismatch:
        shows = f"keeps failing: {reading.failure}" if reading.failure else f"shows {brief(reading.shown)}"
        is_known = any(fits(reading, each) or shows_before(reading, each) for each in writes)
        is_excused = not is_known and any(each.id not in own for each in written_since(write, ops))
        return Mismatch(write, f"{claim}, but {when}its current hook {shows}. {_REMEDY}", is_excused)

    happened = [each for each in writes if each.outcome.confirmed_at is not None]
    # With pro, basic, pro, the last value alone wouldn't show that basic was dropped.
    for earlier, later in pairwise(happened):
        before, restored = later.current.before, earlier.current.restored_at
        if before and (restored is None or restored > before.at) and not fits(before, earlier):
            yield mismatch(earlier, _has_set(earlier), before, "before the next write ")

    standing = [each for each in happened if each.stands]
    if any(each.contract.lookup_by != "current" for each in undos):
        # What a compensation of the user's writes isn't known, but it can't be the very same value.
        write = happened[-1]
        is_trusted = any(each.contract.has_lookup for each in undos) or changes_nothing(write, ops)
        if not (standing or is_trusted or shows_before(last, writes[0])) and shows_written(last, write):
            yield mismatch(write, f"the ledger says that {write.name} was undone", last)
    elif standing:
        if not fits(last, standing[-1]):
            yield mismatch(standing[-1], _has_set(standing[-1]), last)
    elif (before := writes[0].current.before) and not shows_before(last, writes[0]):
        claim = f"the ledger says that {writes[0].name} left the value before, {brief(before.shown)}"
        yield mismatch(writes[0], claim, last)


def _is_plain(op: Op) -> bool:
    """Whether it is known to have done all that it asked for, or nothing."""
    is_partial = op.outcome.failed and op.state is not State.COMPENSATED
    return not (op.in_doubt or is_partial or op.state in (State.CLOSED, State.DISPATCHED))


def _has_set(write: Op) -> str:
    return f"the ledger says that {write.name} set {brief(write.terms.shown)}"
