"""What a person's choice on a case would set off, found by making it on a copy of the facts.

The copy runs the rules themselves, up to the first call to the outside. So a forecast can't drift from them.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, cast

from counterfoil.core.agenda import Agenda
from counterfoil.core.decide import tell_parent
from counterfoil.core.facts import Facts, Shared
from counterfoil.core.lifecycle.forward import go_forward
from counterfoil.core.lifecycle.readiness import why_never
from counterfoil.model.op_record import Op
from counterfoil.model.records import CaseRecord, Effect
from counterfoil.model.states import AT_REST, UNSENT, State as S
from counterfoil.model.values import digest


class Foreseen(NamedTuple):
    after: Facts
    undoes: list[tuple[Op, Effect | None]]
    """In order, each with the surplus effect that is undone in place of its own."""
    sends: list[Op]
    """The case's own step again, or what takes its place, or its confirm."""
    id: str


class _Untouched:
    """What transactions share, for reading only."""

    def __init__(self, shared: Shared) -> None:
        self._shared = shared

    def __getattr__(self, name: str) -> Any:
        writes = name in ("guard", "spend", "keep_answer", "take_lock", "free_locks")
        return (lambda *_, **__: None) if writes else getattr(self._shared, name)


def foresee(f: Facts, case: CaseRecord, change: Callable[[Facts], object]) -> Foreseen:
    change(after := _copy(f))
    _follow_through(after)
    undoes = _to_be_undone(after)
    own = (op for op in after.ops.values() if op.step == case.step and op.role != "undo")
    sends = [op for op in own if op.state in UNSENT and op.started and not after.stopped]
    undone = [(op.id, surplus and [surplus.reference]) for op, surplus in undoes]
    name = digest(case.id, undone, [op.tool for op in sends], after.tx.forward, length=24)
    return Foreseen(after, undoes, sends, f"choice_{name}")


def _copy(f: Facts) -> Facts:
    copy = Facts(f.tx)
    copy.now, copy.rules, copy.shared = f.now, f.rules, cast(Shared, _Untouched(f.shared))
    for op in f.ops.values():
        copy.index(op)
    for each in (*f.gates.values(), *f.cases.values()):
        copy.index_awaited(each)
    return copy


def _follow_through(f: Facts) -> None:
    """The part of `decide` that needs neither a provider nor a user's code."""
    before = None
    while before != f.changes:
        before = f.changes
        if f.tx.forward:
            go_forward(f, Agenda(f.now))
        for op in map(f.ops.__getitem__, [*f.live]):
            if op.state in UNSENT and (why := why_never(f, op)):
                f.move(op, S.REJECTED, why)
            elif op.state in AT_REST and op.parent and op.outcome.reported != op.state:
                tell_parent(f, op)


def _to_be_undone(f: Facts) -> list[tuple[Op, Effect | None]]:
    """If all goes well. What is being undone already is left out."""
    begun = [op for op in f.live_ops() if op.state is S.COMPENSATING and not op.undoing.under_way]
    found: list[tuple[Op, Effect | None]] = [
        (op, each)
        for op in begun
        if op.next_undo
        for each in (op.outcome.surplus_effects if op.outcome.resume_state else [None])
    ]
    turn = f.tx.turn
    if (
        turn
        and f.tx.ended_at is None
        and not (f.tx.halted_by or f.stopped or (f.past_undoing and not turn.by))
    ):
        scope = set(f.steps if turn.scope is None else turn.scope)
        steps = (f.current(each) for each in reversed(f.steps) if each in scope)
        found += [(op, None) for op in steps if op.undo and _will_stand(op)]
    return found


def _will_stand(op: Op) -> bool:
    """Unless it has a case of its own, which decides that."""
    if op.state is S.COMPENSATING:
        return op.outcome.resume_state in (S.COMMITTED, S.COMMITTING)
    return op.state is not S.MANUAL_REVIEW and (op.is_unsettled or (op.state is S.COMMITTED and op.stands))
