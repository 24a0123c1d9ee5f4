"""What follows from a `current` hook: the value before a send, and a setter's lookup and guarded undo.

A reading shows what an operation wrote, or what was there before it, or else someone else's write, which
is never overwritten by a retry or an undo. It may lag behind a write by the contract's `visible_within`.
"""

from collections.abc import Collection, Mapping

from counterfoil.core.admission import identity, series
from counterfoil.core.facts import Facts
from counterfoil.core.lifecycle.attempts import defer
from counterfoil.core.lifecycle.outcomes import hook_failed
from counterfoil.core.review.cases import lands_until
from counterfoil.model.excerpts import brief
from counterfoil.model.op_record import Attempts, Current, Op, Outcome
from counterfoil.model.records import Finding, Reading
from counterfoil.model.states import State as S

RECENT_WRITES = 8
SLOWEST_READ = 5.0

Hashes = Mapping[str, str]


def shows_asked(reading: Reading, write: Op) -> bool:
    return _shows(reading, write.terms.material)


def fits(reading: Reading, write: Op) -> bool:
    """Whether it shows what was asked for, if None meant "don't change", as it does to some tools."""
    before = write.current.before
    kept = {name: before.hashes[name] for name in before.nulls} if before else {}
    unchanged = {name: each for name, each in kept.items() if reading.hashes.get(name) == each}
    return _shows(reading, write.terms.material | unchanged)


def shows_written(reading: Reading, write: Op) -> bool:
    """Whether it is evidence of the write. If nothing has changed, a None may still have to clear a value."""
    return shows_asked(reading, write) or (fits(reading, write) and not shows_before(reading, write))


def shows_before(reading: Reading, write: Op) -> bool:
    return write.current.before is not None and _shows(reading, write.current.before.hashes)


def visible_at(f: Facts, op: Op, write: Op) -> float:
    """When a reading for `op` must show the write, or its undoing."""
    last = write.current.restored_at if write.state is S.COMPENSATED else write.outcome.confirmed_at
    return 0.0 if last is None else last + (f.contract(op).lag or 0)


def lets_it_leave(f: Facts, op: Op, reading: Reading | None) -> bool:
    """The last check before a claim. If it passes, the operation has its `before`."""
    contract = f.contract(op)
    is_setter, is_resend = contract.shape == "setter", op.state is S.RECONCILING
    if is_resend and not is_setter:
        return True
    if reading is None or f.now > reading.at + contract.timeout + f.rules.pause_allowance:
        defer(f, op, "its current value has to be read again", 0.1, SLOWEST_READ)
        return False
    op = f.put(op, terms=op.terms.hiding(reading.secrets))
    if is_resend:
        # It is the same request, so even what comes with the value, such as a version, must be the same.
        if reading.failure or not op.current.before or reading.value != op.current.before.value:
            defer(f, op, "it is sent again only while the value before still shows", 1.0, 60.0)
            return False
        return True
    if reading.failure:
        reading_failed(f, op, reading)
        return False
    if is_setter and not (_may_undo if op.role == "undo" else _may_write)(f, op, reading):
        return False
    if not is_setter and contract.lookup_by == "state" and not is_up_to_date(f, op, f.root_of(op), reading):
        return False
    if is_setter and op.doubt.ever and (first := op.current.before):
        # An unanswered attempt may have landed after all, so only what comes with the value is renewed.
        values = {name: first.value[name] for name in first.hashes}
        reading = first.but(value=reading.value | values, secrets=(*first.secrets, *reading.secrets))
    f.put(op, Current(before=reading))
    return True


def reading_failed(f: Facts, op: Op, reading: Reading) -> None:
    if reading.refusal:
        refusal = reading.refusal.model_copy(update={"step": op.step})
        f.move(op, S.REJECTED, refusal.message, Outcome(refusal=refusal))
    else:
        hook_failed(f, op, f"its current value couldn't be read: {reading.failure}")


def is_up_to_date(f: Facts, op: Op, step: Op, reading: Reading) -> bool:
    """Whether the reading shows the last write, or undoing, in the series of `step`. If not, `op` waits.

    Otherwise an undo would bring back a value that was already gone, or a lookup take that write for `op`'s.
    """
    reader = step if f.contract(op).shape == "setter" else op
    others = [each for each in (step, *series.own_near(f, step, RECENT_WRITES)) if each.id != op.id]
    others += f.shared.before(step.terms.identity or "", series.LAST_GENERATION, RECENT_WRITES, f.tx.id)
    last = max(others, key=lambda each: (visible_at(f, reader, each), series.generation(each)), default=None)
    if last and reading.at < (steady_at := visible_at(f, reader, last)):
        if not _has_shown(f, op, reading, last):
            _await_earlier_write(f, op, steady_at)
            return False
        f.put(op, Current(steady_at=steady_at))
    return True


def _await_earlier_write(f: Facts, op: Op, until: float) -> None:
    op = defer(f, op, "the last write to its resource may not show yet", 0.1, SLOWEST_READ)
    f.put(op, Attempts(not_before=min(op.attempts.not_before, until)))


def why_not_undone(f: Facts, write: Op, reading: Reading | None, undone: Collection[str] = ()) -> str | None:
    """What stands in the way of putting a setter's value back. With no reading, all the ledger knows."""
    if later := series.replacement(f, write, undone):
        return f"a later write, {later.id}, " + ("has taken its place" if later.stands else "is under way")
    if write.current.before is None:
        return "the value before it was never read"
    return None if reading is None else _changed_since(write, reading)


def _changed_since(write: Op, reading: Reading) -> str | None:
    assert write.current.before
    if reading.failure or fits(reading, write):
        return None
    asked, before = write.terms.material, write.current.before.hashes
    if write.outcome.failed and all(
        now in (asked.get(name), before.get(name)) for name, now in reading.hashes.items()
    ):
        return None
    return f"someone else has written since, and it is now {brief(reading.shown)}"


def findings_of(f: Facts, op: Op, reading: Reading) -> tuple[list[Finding], bool]:
    """A reading as a lookup's answer, and whether it shows someone else's write."""

    def unknown(why: str) -> list[Finding]:
        return [Finding(source="lookup", outcome="unknown", reason=why)]

    if reading.failure:
        return unknown(reading.failure), False
    if reading.at < op.current.steady_at:
        return unknown("an earlier write may not show yet"), False
    is_untouched = shows_before(reading, op)
    if shows_before(reading, f.ops[op.parent or ""]) if op.role == "undo" else shows_written(reading, op):
        # A request that changes nothing may still be on its way, and would land on top of the next write.
        if (is_untouched or op.current.before is None) and reading.at < lands_until(f, op):
            return unknown("the value is as asked, but the request may still be on its way"), False
        return [Finding(source="lookup", outcome="executed")], False
    if is_untouched and not op.current.contested:
        return [], False
    return unknown(f"someone else has written since, and it is now {brief(reading.shown)}"), True


def restored(f: Facts, undo: Op, reading: Reading) -> Finding:
    """A tool that merges, or takes None for "don't change", answers as if it had put the value back."""
    write = f.ops[undo.parent or ""]
    before, asked = write.current.before, write.terms.material
    assert before
    left = [name for name, now in reading.hashes.items() if now == asked.get(name) != before.hashes.get(name)]
    if not left and not reading.failure:
        return Finding(source="postcondition", outcome="executed")
    why = reading.failure or f"{left[0]!r} still has the value that {write.name} gave it"
    is_proof = not reading.failure and reading.at >= visible_at(f, undo, undo)
    return Finding(source="postcondition", outcome="rejected" if is_proof else "unknown", reason=why)


def _may_write(f: Facts, op: Op, reading: Reading) -> bool:
    if op.doubt.ever and op.current.before:
        if shows_before(reading, op) or shows_written(reading, op):
            return True
        why = f"not sent again, since someone else has written, and it is now {brief(reading.shown)}"
        f.move(op, S.REJECTED, why)
        return False
    return is_up_to_date(f, op, op, reading)


def _has_shown(f: Facts, op: Op, reading: Reading, last: Op) -> bool:
    before, is_undone = last.current.before, last.state is S.COMPENSATED
    if last.is_erased:
        return False
    if f.contract(op).shape != "setter":
        return before is not None and last.tool == op.tool and not is_undone and reading.value != before.value
    if before and reading.value.keys() - reading.hashes.keys() and shows_written(before, last):
        # It changed nothing but the version, so the value can't tell whether that is the new one.
        return False
    hidden = {name for name in before.nulls if before.value.get(name) is None} if before else set()
    if hidden - {*reading.nulls} and reading.at < last.current.steady_at:
        # It left without seeing these, so that it shows says nothing of an earlier write to them.
        return False
    shows = shows_before if is_undone else shows_written
    return shows(reading, last) or _shows_its_change(reading, last, is_undone)


def _shows_its_change(reading: Reading, last: Op, is_undone: bool) -> bool:
    """By the values that both calls give. `current` may hide one that its own call leaves out as None."""
    if (before := last.current.before) is None or reading.failure:
        return False
    given = reading.hashes.keys() - {*reading.nulls, *before.nulls}
    part = reading.but(hashes={name: reading.hashes[name] for name in given})
    return shows_before(part, last) == is_undone and shows_asked(part, last) != is_undone


def _may_undo(f: Facts, undo: Op, reading: Reading) -> bool:
    write = f.ops[undo.parent or ""]
    identity.guard(f, [write.terms])
    if (why := why_not_undone(f, write, None)) is None:
        if not is_up_to_date(f, undo, write, reading):
            return False
        why = _changed_since(write, reading)
    if why:
        f.move(undo, S.REJECTED, f"nothing was written, since {why}")
    return why is None


def _shows(reading: Reading, hashes: Hashes) -> bool:
    """An argument that the tool has gained since says nothing."""
    return all(hashes.get(name, now) == now for name, now in reading.hashes.items()) and not reading.failure
