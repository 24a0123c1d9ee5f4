"""What a person's choice on a case would set off, found by making it on a copy of the facts.

The copy runs the rules themselves, up to the first call to the outside. So a forecast can't drift from them.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, cast

from counterfoil.core.agenda import Agenda
from counterfoil.core.decide import tell_parent
from counterfoil.core.facts import Facts, Shared
from counterfoil.core.lifecycle.backward import go_back, undo_tool, why_a_case_opens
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
    obstacles: list[str]
    """Why others that are due to be undone would get a case instead."""
    sends: list[Op]
    """The case's own step again, or what takes its place, or its confirm."""
    confirms: list[Op]
    """The other holds, which are confirmed if the transaction goes on to its end."""
    may_undo: list[Op]
    """Steps under way that nothing else will undo. Each undoes itself if it turns out to have gone wrong."""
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
    due = [(op, surplus, why_a_case_opens(after, op)) for op, surplus in _to_be_undone(after, case)]
    undoes = [(op, surplus) for op, surplus, obstacle in due if not obstacle]
    own = (op for op in after.ops.values() if op.step == case.step and op.role != "undo")
    sends = [op for op in own if op.state in UNSENT and op.started and not after.stopped]
    holds = [after.ops[each] for each in after.holds] if after.tx.forward and not after.stopped else []
    confirms = [op for op in holds if all(each.parent != op.id for each in sends)]
    undone = [(op.id, [surplus.reference] if surplus else undo_tool(op)) for op, surplus in undoes]
    sent = [op.tool for op in sends] + [op.id for op in confirms]
    name = digest(case.id, undone, sent, after.tx.forward, length=24)
    obstacles = [*{obstacle[1]: None for _, _, obstacle in due if obstacle}]
    may_undo = _left_under_way(after, {op.id for op, surplus, _ in due if not surplus})
    return Foreseen(after, undoes, obstacles, sends, confirms, may_undo, f"choice_{name}")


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
        elif f.past_undoing and f.tx.turn and not (f.tx.turn.by or f.tx.halted_by or f.tx.ended_at):
            # It undoes nothing here, and only opens its case.
            go_back(f, f.tx.turn)
        for op in map(f.ops.__getitem__, [*f.live]):
            if op.state in UNSENT and (why := why_never(f, op)):
                f.move(op, S.REJECTED, why)
            elif op.state in AT_REST and op.parent and op.outcome.reported != op.state:
                tell_parent(f, op)


def _to_be_undone(f: Facts, case: CaseRecord) -> list[tuple[Op, Effect | None]]:
    """If all goes well. What is being undone already is left out."""
    begun = [op for op in f.live_ops() if op.state is S.COMPENSATING and not op.undoing.under_way]
    found: list[tuple[Op, Effect | None]] = [
        (op, each)
        for op in begun
        if op.next_undo
        for each in (op.outcome.surplus_effects if op.outcome.resume_state else [None])
    ]
    turn, own = f.tx.turn, f.root_of(f.ops[case.op or ""])
    if own.stop.recall and own.undo and _will_stand(own) and (turn is None or turn.scope == ()):
        found.append((own, None))
    if (
        turn
        and f.tx.ended_at is None
        and not (f.tx.halted_by or f.stopped or (f.past_undoing and not turn.by))
    ):
        scope = set(f.steps if turn.scope is None else turn.scope)
        steps = (f.current(each) for each in reversed(f.steps) if each in scope)
        found += [(op, None) for op in steps if op.undo and _will_stand(op)]
    return found


def _left_under_way(f: Facts, due: set[str]) -> list[Op]:
    under_way = (op for op in f.live_ops() if op.role == "step" and op.is_unsettled and op.id not in due)
    return [op for op in under_way if op.undo and not (f.tx.forward or why_a_case_opens(f, op))]


def _will_stand(op: Op) -> bool:
    """Unless it has a case of its own, which decides that."""
    if op.state is S.COMPENSATING:
        return op.outcome.resume_state in (S.COMMITTED, S.COMMITTING)
    return op.state is not S.MANUAL_REVIEW and (op.is_unsettled or (op.state is S.COMMITTED and op.stands))
