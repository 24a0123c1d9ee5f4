"""The operations that share one identity, in every transaction, in the order of their generations.

A setter's writes to one resource are a series, and so are the repeats of one effect.
"""

from bisect import bisect_left
from collections.abc import Collection, Iterable, Iterator
from itertools import islice

from counterfoil.authoring.terms import differences
from counterfoil.core.facts import Facts
from counterfoil.model.op_record import Op
from counterfoil.model.plan import later_fields
from counterfoil.model.states import State

LAST_GENERATION = 2**31 - 1
MOST_PASSED_OVER = 64


def generation(op: Op) -> int:
    return op.binding.generation or 0


def original(f: Facts, op: Op) -> Op:
    """The operation whose receipt it replays, or else itself."""
    return first.op if (first := f.holder(op.binding.replays)) else op


def shown_state(f: Facts, op: Op) -> State:
    """A replay is as undone as the operation whose receipt it was given."""
    if op.state is State.COMMITTED and original(f, op).state is State.COMPENSATED:
        return State.COMPENSATED
    return op.state


def may_share_series(op: Op, other: Op) -> bool:
    """An identity that isn't known yet may turn out to be the same."""
    own, theirs = op.terms.identity, other.terms.identity
    return op.contract.identity_name == other.contract.identity_name and (
        None in (own, theirs) or own == theirs
    )


def mismatch(f: Facts, earlier: Op, op: Op, *, or_as_asked: bool = True) -> list[str]:
    """The material arguments in which two requests differ, or "tool". An amended one has two forms."""
    if earlier.tool != op.tool:
        return ["tool"]
    handler, asked = f.rules.catalog.get(op.tool), earlier.amendment.asked
    fields = differences(handler, earlier.terms, op.terms)
    if fields and asked and or_as_asked and handler:
        # What it was to take by `$from` is as it turned out.
        later = handler.signature.names_under([] if asked.final else later_fields(asked.args))
        if all(name in later and name not in fields for name in differences(handler, asked, op.terms)):
            return []
    return fields


def is_reserved(f: Facts, op: Op, holder: Op) -> bool:
    """Whether the holder is a later step of this transaction. To wait for that would be a deadlock."""
    if holder.id not in f.ops or holder.state is not State.PREPARED or not op.started:
        return False
    return not holder.started or (op.contract.shape != "once" and holder.seq > op.seq)


def waits_its_turn(f: Facts, op: Op) -> bool:
    """Whether an earlier call that may be of its series is still under way. A plan's steps start in turn."""
    if op.terms.identity is None:
        return False
    earlier = (each for each in f.live_ops() if each.seq < op.seq and each.role in ("step", "fix"))
    return any(each.step != op.step and may_share_series(op, each) for each in earlier)


def newest_own(f: Facts, op: Op) -> list[Op]:
    """This transaction's newest other holder, and those that stand, as far back as `op` needs."""
    own = f.series[op.terms.identity]
    found = {each.id: each for each in islice(_others(f, op, reversed(own.bound)), 1)}
    for each in _others(f, op, reversed(own.standing)):
        found[each.id] = each
        if op.contract.shape != "once" and not is_reserved(f, op, each):
            break
    return [*found.values()]


def own_near(f: Facts, op: Op, most: int) -> list[Op]:
    """This transaction's writes just before and just after it."""
    bound = f.series[op.terms.identity].bound
    at = bisect_left(bound, (generation(op), op.id))
    return [f.ops[each] for _, each in bound[max(at - most, 0) : at + most + 1]]


def next_after(f: Facts, op: Op, earlier: Op, undone: Collection[str] = ()) -> Op | None:
    """The first after `earlier` that hasn't failed or been undone, but for `op` and those behind it."""
    standing = f.series[op.terms.identity].standing
    places = range(bisect_left(standing, (generation(earlier) + 1, "")), len(standing))
    own = _others(f, op, map(standing.__getitem__, places))
    later = [*islice((each for each in own if each.id not in undone and not is_reserved(f, op, each)), 1)]
    later += f.shared.after(op.terms.identity or "", generation(earlier), f.tx.id)
    return min(later, key=generation, default=None)


def replacement(f: Facts, write: Op, undone: Collection[str] = ()) -> Op | None:
    """A later write to its resource that stands, or may yet, once those in `undone` are."""
    first = original(f, write)
    later = next_after(f, write, first, undone) if generation(first) else None
    for _ in range(MOST_PASSED_OVER):
        if later and later.id in undone:
            # It is another transaction's, and can be undone only if nothing after it stands in the way.
            return None
        # Another tool of its group may set other fields of the resource.
        if later is None or not later.is_settled or _overlap(later, write):
            break
        later = next_after(f, write, later, undone)
    return later


def replaced_by(f: Facts, op: Op) -> Op | None:
    """For a setter's step that has happened: the later write that stands in its place."""
    is_write = op.contract.shape == "setter" and op.role == "step" and op.state is State.COMMITTED
    later = replacement(f, op) if is_write else None
    return later if later and later.stands else None


def is_latest(f: Facts, op: Op) -> bool:
    """Whether nothing with the identity of its step has been sent since, or may be."""
    step = f.root_of(op)
    others = own_near(f, step, 1) + f.shared.before(step.terms.identity or "", LAST_GENERATION, 1, f.tx.id)
    return all(generation(each) <= generation(step) for each in others)


def _overlap(one: Op, other: Op) -> bool:
    return one.is_erased or other.is_erased or bool(_fields(one) & _fields(other))


def _fields(write: Op) -> set[str]:
    return write.terms.material.keys() - set(write.contract.identity or ())


def _others(f: Facts, op: Op, entries: Iterable[tuple[int, str]]) -> Iterator[Op]:
    return (f.ops[each] for _, each in entries if each != op.id)
