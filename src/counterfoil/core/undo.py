"""What a person's undo, or denial, would undo; and undoing just that of a finished transaction."""

from collections.abc import Mapping

from counterfoil.core.admission import identity, locks, series
from counterfoil.core.facts import Facts
from counterfoil.core.lifecycle import current
from counterfoil.core.lifecycle.backward import undo_tool
from counterfoil.core.people import decision_of
from counterfoil.core.review.roles import authorize
from counterfoil.model.errors import Refused
from counterfoil.model.op_record import Op
from counterfoil.model.plan import sources
from counterfoil.model.protocol.verbs import Decide
from counterfoil.model.records import GateRecord, Reading, Turn, Tx
from counterfoil.model.states import AT_REST, State as S, Status
from counterfoil.model.values import clean, digest, span


def undo_scope(f: Facts, step: str | None, only: bool = False) -> tuple[list[Op], list[tuple[Op, str]]]:
    """The operations that an undo would compensate, last first, and those that it can't, with the reason."""
    if f.tx.ended_at is None or f.tx.active:
        message = f"{f.tx.intent!r} is {f.tx.status}" + (", with an open case." if f.tx.ended_at else ".")
        raise Refused("busy", message, "Cancel a transaction that is running, and resolve any case first.")
    if step is not None and step not in f.steps:
        remedy = f"Use one of: {', '.join(list(f.steps)[:40])}."
        raise Refused("invalid_args", f"There is no step {clean(step, 64)!r}.", remedy, field="step")
    if only and step is None:
        raise Refused(
            "invalid_args", "`only` is for one step, and none is named.", "Give `step`.", field="only"
        )
    chosen = {step}
    can, cannot = [], []
    for op in map(f.current, f.steps):
        if step is not None and op.step != step and (only or chosen.isdisjoint(op.place.after)):
            continue
        chosen.add(op.step)
        if op.binding.replays and op.binding.replays not in f.ops and not op.is_read:
            cannot.append((op, "another transaction caused it, and only that one can undo it"))
        elif doubted := next(
            (each for each in (op, *f.children_of(op, "confirm")) if each.doubt.attempts), None
        ):
            case = doubted.review.blocked
            cannot.append((op, f"{doubted.name} may have happened; resolve {case} again first"))
        elif op.stands and (why := obstacle_to_undoing(f, op)):
            cannot.append((op, why))
        elif op.stands:
            can.append(op)
    return can[::-1], cannot


class SetterForecast:
    """Which of some writes can be set back. It must be asked about each resource's newest first."""

    def __init__(self, readings: Mapping[str, Reading]) -> None:
        self.gone: set[str] = set()
        """The writes that will be out of the way by then."""
        self._readings = readings
        self._shown: dict[tuple[str, str | None], Reading | None] = {}

    def why_not_undone(self, f: Facts, op: Op) -> str | None:
        # What its resource will show, once the writes after this one are undone.
        reading = self._shown.get((op.tool, op.terms.identity), self._readings.get(op.id))
        if reading and reading.at < current.visible_at(f, op, op) and current.shows_before(reading, op):
            reading = None
        if (why := current.why_not_undone(f, op, reading, self.gone)) is None:
            self.gone.add(op.id)
        self._shown[op.tool, op.terms.identity] = op.current.before
        return why


def takers_of(f: Facts, op: Op) -> list[Op]:
    """The steps of its plan that took its result by `$from`, or will: also by way of a replay."""
    if f.tx.plan_hash is None:
        return []
    steps = [each.step for each in (op, *f.repeats_of(op))]
    later = (f.current(each) for step in steps for each in f.followers.get(step, ()))
    return [
        each
        for each in later
        if not set(steps).isdisjoint(sources((each.binding.provisional_terms or each.terms).args))
    ]


def as_previewed(
    f: Facts, can: list[Op], cannot: list[tuple[Op, str]], readings: Mapping[str, Reading]
) -> tuple[list[Op], list[tuple[Op, str]]]:
    """A setter whose value has been replaced is undone only in name: it writes nothing, and opens a case."""
    found: list[tuple[Op, str]] = []
    forecast = SetterForecast(readings)
    for op in (each for each in can if f.contract(each).shape == "setter"):
        if why := forecast.why_not_undone(f, op):
            found.append(
                (op, f"{why}. Nothing would be written: a case would open, and earlier steps wait for it")
            )
    replaced = {op.id for op, _ in found}
    return [op for op in can if op.id not in replaced], [*cannot, *found]


def relying_on(f: Facts, ops: list[Op]) -> list[Tx]:
    """The other transactions that were given one of these receipts."""
    return [*{tx.id: tx for op in ops for tx in f.shared.replayers(op.id, f.tx.id)}.values()]


def preview_id(f: Facts, can: list[Op], cannot: list[tuple[Op, str]]) -> str:
    """It changes with anything that a person who read the preview would have to read again."""
    undone = [(op.id, undo_tool(op), op.outcome.reference) for op in can]
    others = sorted(tx.id for tx in relying_on(f, can))
    return f"undo_{digest(f.tx.id, undone, [op.id for op, _ in cannot], others, length=24)}"


def undone_by_denial(f: Facts) -> list[Op]:
    """The steps that turning back would compensate, last first: also those that are still under way."""
    steps = [] if f.past_undoing or not f.tx.forward else map(f.current, reversed(f.steps))
    return [
        op for op in steps if op.undo and (op.is_unsettled or (op.stands and op.state is not S.COMPENSATING))
    ]


def send_back_turns_back(f: Facts, gate: GateRecord) -> bool:
    """Whether a step would fail that the transaction can't do without."""
    gated = (f.ops[each] for each in gate.ops)
    return f.tx.sealed and any(not op.place.optional and f.current(op.step).id == op.id for op in gated)


def refusal_preview(f: Facts, gate: GateRecord) -> str:
    """It changes with what denying the gate, or sending it back, would undo."""
    undone = [(op.id, undo_tool(op)) for op in undone_by_denial(f)]
    return f"undo_{digest(gate.id, undone, send_back_turns_back(f, gate), length=24)}"


def begin_undo(f: Facts, r: Decide, request_id: str, readings: Mapping[str, Reading]) -> None:
    if f.tx.turn and f.tx.turn.request == request_id:
        return
    decision, person = decision_of(f, r.verb, r, request_id)
    if r.input.get("transaction") != f.tx.id:
        message = f"{f.tx.intent!r} has been run again since the preview."
        raise Refused("conflict", message, "Preview it again.")
    can, cannot = undo_scope(f, r.input.get("step"), bool(r.input.get("only")))
    would, would_not = as_previewed(f, can, cannot, readings)
    if r.input.get("preview") not in (None, preview_id(f, would, would_not)):
        now = ", ".join(f"{op.undo.name} for {op.step}" for op in would[:20] if op.undo) or "nothing"
        now += f", and {len(would) - 20} more" * (len(would) > 20)
        changed = f"{f.tx.intent!r} has changed since the preview. Undoing it would now run: {now}."
        raise Refused("conflict", changed, "Read a fresh preview, and confirm that one.", field="preview")
    if not can:
        what = f"step {r.input['step']!r} of " if r.input.get("step") else ""
        message = f"Nothing of {what}{f.tx.intent!r} is left that can be undone."
        raise Refused("prohibited", message, "See its report.")
    authorize(f, r.verb, r.input, person, [op.undo.authority for op in can if op.undo])
    identity.guard(f, [op.terms for op in can])
    for other in relying_on(f, can):
        if other.ended_at is None:
            message = f"The transaction {other.intent!r} relies on this one's effect, and is {other.status}."
            raise Refused("busy", message, "Undo it once that has ended.")
    for op in (each for each in can if f.contract(each).shape == "setter"):
        if (later := series.replacement(f, op)) and later.state not in AT_REST and not later.stands:
            message = f"A later write to {op.terms.business} is under way."
            raise Refused("busy", message, "Preview the undo again once that has ended.")
    identity.hold_for_undo(f, can)
    locks.take(f, [op.terms for op in can])
    note = f.masked(decision.note)
    why = f"{decision.by} asked for an undo" + (f": {note}" if note else ".")
    scope = tuple(op.step for op in can)
    f.update(turn=Turn(reason=why, by=decision.by, roles=person.roles, scope=scope, request=request_id))
    f.update(ended_at=None, halted_by=None, status=Status.COMPENSATING, undos=(*f.tx.undos, decision))
    f.note("undo", why)


def obstacle_to_undoing(f: Facts, op: Op) -> str | None:
    if op.is_erased:
        return "its arguments and its result have been erased"
    if op.undo is None:
        return op.contract.residue or "it has no compensation"
    if op.state is not S.COMMITTED:
        return "a person closed it"
    if op.undo_by is not None and f.now >= op.undo_by:
        return f"{op.undo.name} had to run within {span(op.undo.within or 0)}"
    return None if undo_tool(op) in f.rules.catalog else "no worker has its compensation any more"
