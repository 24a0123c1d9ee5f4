"""What a recall of some operations would cover, and in which order."""

import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping
from decimal import Decimal
from typing import NamedTuple

from counterfoil.core.admission import identity, series
from counterfoil.core.facts import Facts
from counterfoil.core.lifecycle.backward import undo_tool
from counterfoil.core.lifecycle.optional import is_dispensable, needing
from counterfoil.core.search import leaves
from counterfoil.core.undo import SetterForecast, obstacle_to_undoing, relying_on, takers_of
from counterfoil.model import limits
from counterfoil.model.errors import Refused
from counterfoil.model.incident_records import Item, RecallRecord, Shown
from counterfoil.model.op_record import Op
from counterfoil.model.records import Reading, Tx
from counterfoil.model.states import GONE, UNSENT, State as S, Status
from counterfoil.model.values import clean, digest

UNKNOWN = "its outcome isn't known yet, and it is undone only once it is known to have happened"

# A shorter one, such as a row's number, is as likely to be an amount.
SHORTEST_TELLING_REFERENCE = 6


class Verdict(NamedTuple):
    shown: Shown
    reason: str = ""


def verdict_on(f: Facts, op: Op) -> Verdict | None:
    """What a recall can do about a step now. None if there is nothing to be done."""
    if series.shown_state(f, op) in GONE or (op.is_read and op.state not in UNSENT):
        return None
    if f.stopped:
        return Verdict("cannot", f"its transaction waits for {next(iter(f.open_cases))}; resolve that first")
    if op.state in UNSENT:
        return Verdict("unsent")
    why = _obstacle(f, op)
    return Verdict("cannot", why) if why else Verdict("undo", UNKNOWN if is_open(f, op) else "")


def is_open(f: Facts, op: Op) -> bool:
    """Whether it has left, or its confirm has, and what came of that isn't settled."""
    return op.is_unsettled or any(each.is_unsettled for each in f.children_of(op, "confirm"))


def seen_of(f: Facts, op: Op, shown: Shown) -> dict[str, str]:
    """A hash of each thing that the person who read the preview would have to read again, if it changed."""
    seen: dict[str, object] = {"arguments": len(op.amendment.versions)}
    if shown != "unsent":
        seen |= {"compensation": undo_tool(op), "others": sorted(tx.id for tx in relying_on(f, [op]))}
    return {name: digest(value, length=12) for name, value in seen.items()}


def would_stop_plan(f: Facts, op: Op) -> bool:
    return f.tx.forward and not is_dispensable(f, op)


def left_unfinished(f: Facts) -> list[Op]:
    """What a plan that goes no further would never send, or never confirm."""
    return [
        op
        for op in map(f.current, f.steps)
        if op.state in UNSENT or op.is_hold or (op.is_unsettled and op.lacks_confirm)
    ]


def irreversible_after(f: Facts, op: Op) -> list[Op]:
    """Unsent calls that can't be undone. Each is approved on the ground that the earlier ones stand."""
    later = (each for each in f.live_ops() if f.tx.plan_hash is None and each.seq > op.seq)
    return [
        each
        for each in later
        if each.role == "step" and each.state in UNSENT and each.contract.effect == "irreversible"
    ]


def too_many() -> Refused:
    message = f"That is more than the {limits.RECALL_OPERATIONS:,} operations that one recall may cover."
    return Refused("limit", message, "Narrow it with `since` and `until`, and recall the newest first.")


class _Chosen(NamedTuple):
    item: Item
    op: Op
    resting: list[str]
    """The operations to be dealt with before it."""
    goes_in_series: bool


class Selection:
    """Give it each transaction's matches, then each of its `setters` again, and then take the `result`."""

    def __init__(self, transactions: Collection[str]) -> None:
        self._transactions = transactions
        """All that have a match."""
        self._chosen: dict[str, _Chosen] = {}
        self._agents: dict[str, None] = {}

    def add(self, f: Facts, matched: Iterable[Op]) -> None:
        """It keeps nothing until it has all, since the unit that it reads in may be run again."""
        if found := _covered(f, matched, self._transactions):
            self._chosen |= found
            self._agents |= dict.fromkeys([f.tx.agent, *f.tx.former_agents])
        if len(self._chosen) > limits.RECALL_OPERATIONS:
            raise too_many()

    def setters(self) -> list[tuple[str, Op]]:
        """With their transactions: the writes that are to be set back, each resource's newest first."""
        writes = (each for each in self._chosen.values() if each.op.contract.shape == "setter")
        found = [(each.item.tx, each.op) for each in writes if each.item.shown == "undo" and each.op.stands]
        return sorted(found, key=lambda pair: -series.generation(pair[1]))

    def forecast(self, readings: Mapping[str, Reading]) -> SetterForecast:
        made = SetterForecast(readings)
        # These have no value to compare yet. The guard on each undo still sees to that.
        made.gone |= {
            name for name, each in self._chosen.items() if each.item.shown != "cannot" and not each.op.stands
        }
        return made

    def judge_setter(self, f: Facts, op: Op, forecast: SetterForecast) -> None:
        if why := forecast.why_not_undone(f, op):
            later = series.replacement(f, op, forecast.gone)
            # One case is enough for a resource, and a write that is under way may yet fail.
            needs_case = later is None or (later.stands and later.id not in self._chosen)
            why += ". It is left" + ", and a case opens" * needs_case
            item = self._chosen[op.id].item.but(shown="cannot", reason=why, needs_case=needs_case)
            self._chosen[op.id] = self._chosen[op.id]._replace(item=item)

    def result(self, recall: RecallRecord) -> tuple[RecallRecord, list[Item]]:
        """`recall`, with all that its items add up to."""
        ordered = sorted(filter(self._is_worth_showing, self._chosen.values()), key=_order)
        places = {each.op.id: place for place, each in enumerate(ordered, 1)}
        items, counts = [], dict[str, int]()
        for each, later in zip(ordered, _later_ones(ordered), strict=True):
            after = sorted({places[name] for name in (*each.resting, *later) if name in places})
            item = each.item.but(
                place=places[each.op.id], after=tuple(after), reason=clean(each.item.reason, 600)
            )
            items.append(
                item if item.shown != "cannot" or item.needs_case else item.finished("cannot", item.reason)
            )
            counts[items[-1].stage] = counts.get(items[-1].stage, 0) + 1
        undone = [each.op for each in ordered if each.item.shown == "undo"]
        roles = dict.fromkeys(op.undo.authority for op in undone if op.undo and op.undo.authority)
        summed = {"residue": tuple(residue_of(undone)), "totals": totals_of(undone), "counts": counts}
        return recall.but(agents=tuple(self._agents), roles=tuple(roles), **summed), items

    def _is_worth_showing(self, chosen: _Chosen) -> bool:
        """A replay is no second effect."""
        return chosen.item.shown == "unsent" or chosen.op.binding.replays not in self._chosen


def residue_of(undone: Iterable[Op]) -> list[str]:
    return [*dict.fromkeys(op.undo.residue for op in undone if op.undo and op.undo.residue)]


def totals_of(ops: Iterable[Op]) -> dict[str, Decimal]:
    """Signs are ignored, as in budgets."""
    sums: dict[str, Decimal] = {}
    for amount in (op.terms.amount for op in ops if op.terms.amount):
        sums[amount.currency] = sums.get(amount.currency, Decimal(0)) + abs(amount.value)
    return sums


def _covered(f: Facts, matched: Iterable[Op], transactions: Collection[str]) -> dict[str, _Chosen]:
    """The steps of these operations, and all that must go with them."""
    found: dict[str, _Chosen] = {}
    queue, stops = [(f.current(op.step), "") for op in matched], False
    for op, why in queue:
        if op.id in found or (verdict := verdict_on(f, op)) is None:
            continue
        if verdict.shown == "undo" and (other := _wanted_elsewhere(f, op, transactions)):
            remedy = "To undo it all the same, undo only this step, or recall that transaction too"
            verdict = Verdict(
                "cannot", f"{other.intent!r} asked for the same, and was given its receipt. {remedy}"
            )
        resting = [] if verdict.shown == "cannot" else [*_resting_on(f, op)]
        queue += [(each, f"it rests on the step {op.step!r}") for each in resting]
        if verdict.shown != "cannot" and not stops and would_stop_plan(f, op):
            stops, lost = True, f"its plan can't be finished without {op.step!r}"
            queue += [(each, lost) for each in left_unfinished(f)]
        item = Item(
            op=op.id,
            tx=f.tx.id,
            tool=op.name,
            shown=verdict.shown,
            seen=seen_of(f, op, verdict.shown),
            reason="; ".join(filter(None, [why, verdict.reason])),
            stops_plan=stops,
            had_workflow=f.tx.active,
        )
        found[op.id] = _Chosen(item, op, [each.id for each in resting], _goes_in_series(f, op))
    return found


def _wanted_elsewhere(f: Facts, op: Op, recalled: Collection[str]) -> Tx | None:
    """Work outside the recall that ended on the strength of this effect, which is then its own too."""
    kept = (tx for tx in relying_on(f, [op]) if tx.status in (Status.COMMITTED, Status.CLOSED))
    return next((tx for tx in kept if tx.id not in recalled), None)


def _goes_in_series(f: Facts, op: Op) -> bool:
    """Whether it can be undone only after the next operation that has its identity."""
    shape = f.contract(op).shape
    return shape == "setter" or (shape == "repeatable" and not identity.is_told_apart_by_key(f, op))


def _obstacle(f: Facts, op: Op) -> str | None:
    if op.binding.replays:
        return f"it only replayed {op.binding.replays}, which isn't in this recall"
    if op.state is S.COMPENSATING:
        return "it is being undone already"
    if closed := next((each for each in (op, *f.children_of(op, "confirm")) if each.review.blocked), None):
        return f"a person closed {closed.name} unsettled; resolve {closed.review.blocked} again first"
    if is_open(f, op):
        return None if op.undo else f"its outcome isn't known yet, and {op.name} has no compensation"
    if op.state is S.MANUAL_REVIEW:
        return f"it has an open case; resolve {op.review.case} first"
    if why := obstacle_to_undoing(f, op):
        return why
    if other := next((tx for tx in relying_on(f, [op]) if tx.forward), None):
        return f"{other.intent!r} was given its receipt, and is {other.status}; recall it once that has ended"
    return None


def _resting_on(f: Facts, op: Op) -> Iterator[Op]:
    """The steps that took its result, or are waiting for it to commit. It looks past those that will stay."""
    met: set[str] = set()
    for each in (sources := [op]):
        # Once it is undone, a repeat has no receipt to be given, and would do it all again.
        repeats = () if each.state in UNSENT else f.repeats_of(each)
        unsent = [one for one in (*needing(f, each), *repeats) if one.state in UNSENT]
        for later in (*takers_of(f, each), *(unsent if f.tx.forward else ()), *irreversible_after(f, each)):
            if later.id not in met and later.state not in GONE:
                met.add(later.id)
                yield later
                if (verdict := verdict_on(f, later)) is None or verdict.shown == "cannot":
                    sources.append(later)


def _order(chosen: _Chosen) -> tuple[bool, float, int, str]:
    """What is unsent is withdrawn first, since it could leave at any moment."""
    op = chosen.op
    return chosen.item.shown != "unsent", -op.requested_at, -op.seq, op.id


def _later_ones(ordered: list[_Chosen]) -> Iterator[list[str]]:
    """What rests on each, in any transaction: the next of its series, and any that name its effect."""
    naming: dict[str, list[Op]] = {}
    in_series: dict[str | None, list[Op]] = {}
    for each in ordered:
        for text in {*leaves(each.op.terms.shown)}:
            naming.setdefault(text, []).append(each.op)
        if each.goes_in_series and each.op.binding.generation:
            in_series.setdefault(each.op.terms.identity, []).append(each.op)
    following: dict[str, list[str]] = {}
    for ops in in_series.values():
        ops.sort(key=series.generation)
        following |= {one.id: [later.id] for one, later in itertools.pairwise(ops)}
    for op in (each.op for each in ordered):
        # A reference that is one of its own arguments names something that was there before it.
        reference = op.outcome.reference or ""
        is_telling = len(reference) >= SHORTEST_TELLING_REFERENCE and reference not in leaves(op.terms.shown)
        users = naming.get(reference, []) if is_telling else []
        yield following.get(op.id, []) + [each.id for each in users if each.created_at >= op.requested_at]
