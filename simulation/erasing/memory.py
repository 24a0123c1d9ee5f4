"""What the ledger forgets, the mirror remembers.

A change to an erased transaction is made to the records as they were before, and so the other world's checks
go on as if nothing had been erased. Only the marks that say so are added.
"""

from typing import TypeVar

from pydantic import BaseModel

from counterfoil.core.facts import Facts
from counterfoil.model.identifiers import hashed_reference
from counterfoil.model.op_record import Op, Outcome
from counterfoil.model.records import Awaited
from simulation.mirror import Mirror, Stored

M = TypeVar("M", bound=BaseModel)


class Memory:
    def __init__(self, mirror: Mirror) -> None:
        self._mirror = mirror
        self._ops: dict[str, Op] = {}
        self._awaited: dict[str, Awaited] = {}
        """Both as the ledger has them, for erased transactions."""

    def lost(self, f: Facts) -> Stored:
        """Given what is left of a transaction."""
        mirror = self._mirror
        mirror.erased[f.tx.id] = f.tx
        self._ops |= f.ops
        self._awaited |= {**f.gates, **f.cases}
        ops = [mirror.ops[op.id].but(op.erasure) for op in f.ops.values()]
        return Stored(mirror.txs[f.tx.id].but(erased=f.tx.erased), ops, [], [])

    def whole(self, stored: Stored) -> Stored:
        """Any other write."""
        mirror, tx = self._mirror, stored.tx
        if (was := mirror.erased.get(tx.id)) is None:
            return stored._replace(ops=[self._replay(op) if op.is_erased else op for op in stored.ops])
        steps = {self._ops[op.id].step: op.step for op in mirror.ops_of(tx)}
        whole = _changed(mirror.txs[tx.id], was, tx)
        if tx.turn and tx.turn.scope and whole.turn:
            whole = whole.but(turn=whole.turn.but(scope=tuple(steps[each] for each in tx.turn.scope)))
        ops = [
            _changed(mirror.ops[op.id], self._ops[op.id], op)
            if op.id in self._ops
            else op.model_copy(update={"step": steps.get(op.step, op.step)})
            for op in stored.ops
        ]
        awaited = [
            _changed(mirror.awaited[each.id], self._awaited[each.id], each)
            if each.id in self._awaited
            else each
            for each in stored.awaited
        ]
        mirror.erased[tx.id] = tx
        self._ops |= {op.id: op for op in stored.ops}
        self._awaited |= {each.id: each for each in stored.awaited}
        return Stored(whole, [self._unhashed(op, op.id) for op in ops], awaited, stored.entries)

    def _replay(self, op: Op) -> Op:
        """It would have had the arguments and the reference of the receipt that it was given."""
        first = self._mirror.ops[op.binding.replays or ""]
        return self._unhashed(op.but(terms=op.terms.but(shown=first.terms.shown)), first.id)

    def _unhashed(self, op: Op, source: str) -> Op:
        if (known := self._mirror.ops.get(op.binding.replays or source)) is None:
            return op
        names = {
            hashed_reference(each): each for each in (known.outcome.reference, *known.outcome.seen) if each
        }
        reference, seen = op.outcome.reference, tuple(names.get(each, each) for each in op.outcome.seen)
        return op.but(Outcome(reference=names.get(reference or "", reference), seen=seen))


def _changed(whole: M, was: M, now: M) -> M:
    """`whole`, with each field that differs between the other two."""
    changes = {}
    for name in type(now).model_fields:
        own, old, new = (getattr(each, name) for each in (whole, was, now))
        if old != new:
            has_parts = all(isinstance(each, BaseModel) for each in (own, old, new))
            changes[name] = _changed(own, old, new) if has_parts else new
    return whole.model_copy(update=changes)
