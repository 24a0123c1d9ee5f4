"""The writes of one run that carry no key: which of them a later one hides, and what a setter's left."""

from collections.abc import Iterable, Sequence

from counterfoil.core.admission.series import generation
from counterfoil.core.lifecycle.current import shows_before, shows_written
from counterfoil.model.op_record import Op


def is_told_by_state(op: Op, ops: Sequence[Op]) -> bool:
    """Whether its lookup may take another write for it. A compensation's can use its step's `before`."""
    parent = _parent(op, ops)
    if op.contract.shape == "setter" or op.contract.lookup_by == "state":
        return True
    return parent is not None and is_told_by_state(parent, ops)


def written_since(op: Op, ops: Sequence[Op]) -> list[Op]:
    """The other writes that may have landed after its value before was read.

    They are of any tool, since no contract says which tools change what a lookup sees.
    """
    since = op.current.before.at if op.current.before else op.attempts.first_sent or 0
    others = (each for each in ops if each.id != op.id and each.attempts.count and not each.is_read)
    return [each for each in others if each.in_doubt or (each.outcome.confirmed_at or 0) > since]


def hidden_by(op: Op, ops: Sequence[Op]) -> list[Op]:
    """The later writes after which its lookup no longer speaks of it."""
    if is_told_by_state(op, ops):
        return written_since(op, ops)
    if op.contract.lookup_by == "key":
        return []
    return [each for each in written_since(op, ops) if _identity(each, ops) == _identity(op, ops)]


def by_resource(ops: Iterable[Op]) -> list[list[Op]]:
    """For each resource, the setters that were sent to it, oldest first. Their undos are left out."""
    found: dict[str | None, list[Op]] = {}
    for op in sorted(ops, key=generation):
        if op.contract.shape == "setter" and op.role != "undo" and op.attempts.count:
            found.setdefault(op.terms.identity, []).append(op)
    return [*found.values()]


def undos_of(writes: Sequence[Op], ops: Iterable[Op]) -> list[Op]:
    ids = {each.id for each in writes}
    return [each for each in ops if each.role == "undo" and each.parent in ids and each.attempts.count]


def changes_nothing(op: Op, ops: Sequence[Op]) -> bool:
    """Whether it is a setter, or the undo of one, that found its value there already."""
    if op.contract.shape != "setter" or op.current.before is None:
        return False
    if op.role == "undo" and (parent := _parent(op, ops)):
        return shows_before(op.current.before, parent)
    return shows_written(op.current.before, op)


def is_shared(write: Op, run: str) -> bool:
    """Whether other runs may set the same resource."""
    key = write.contract.identity or ()
    return not any(run in str(write.terms.args.get(name)) for name in key)


def _identity(op: Op, ops: Sequence[Op]) -> str | None:
    return (_parent(op, ops) or op).terms.identity


def _parent(op: Op, ops: Sequence[Op]) -> Op | None:
    return next((each for each in ops if each.id == op.parent and op.role != "fix"), None)
