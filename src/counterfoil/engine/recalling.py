"""Moving a recall on. Each unit locks the recall, and changes at most one transaction with it.

Undoing goes one operation at a time, since an agent's later work may rest on its earlier work in ways that no
ledger can see. The recall's own workflow sends the compensation, unless its transaction has one running.
As soon as that transaction has to wait for anything, it is handed over to a workflow of its own.
"""

import asyncio
from collections.abc import Callable, Collection
from functools import partial
from typing import NamedTuple

from counterfoil.core.facts import Facts
from counterfoil.core.recall import checks, turns
from counterfoil.engine.engine import Engine, logger
from counterfoil.engine.instructions import check_action
from counterfoil.ledger import recalls
from counterfoil.ledger.unit import Unit
from counterfoil.model.errors import Refused
from counterfoil.model.incident_records import SLOWEST_LOOK, Item
from counterfoil.model.protocol.answers import RecallInstructions
from counterfoil.model.protocol.wire import Action
from counterfoil.views import incidents

# The next operation waits this long for one whose undoing is in trouble.
ORDER_SECONDS = 5.0
UNITS_PER_REQUEST = 50
CHECKS_AT_ONCE = 32


class Turn(NamedTuple):
    item: Item
    workflow: str
    actions: list[Action]
    had_workflow: bool
    is_active: bool


class _Busy(Exception):
    def __init__(self, place: int, refused: Refused) -> None:
        self.place, self.refused = place, refused


class LockedRecall:
    """A running recall, within one unit."""

    def __init__(self, engine: Engine, unit: Unit, name: str) -> None:
        found = recalls.get(unit, name)
        assert found and found.decision
        self.engine, self.unit, self.record = engine, unit, found

    def update(self, **changes: object) -> None:
        self.record = self.record.but(**changes)

    def store(self) -> None:
        recalls.put(self.unit, self.record)

    def item(self, place: int) -> Item:
        return recalls.item(self.unit, self.record.id, place)

    def put(self, old: Item, new: Item) -> None:
        if new.stage != old.stage:
            counts = dict(self.record.counts)
            counts[old.stage], counts[new.stage] = counts[old.stage] - 1, counts.get(new.stage, 0) + 1
            self.update(counts=counts)
        if new.stage not in ("due", "waiting", "undoing"):
            for other in (each for each in map(self.item, new.then) if each.stage == "waiting"):
                recalls.put_item(self.unit, self.record.id, other.but(look_at=0.0))
            new = new.but(then=())
        recalls.put_item(self.unit, self.record.id, new)

    def change(self, item: Item, work: Callable[[Facts], Item]) -> Turn:
        """If the transaction changes and needs its workflow to know, the recall remembers that."""
        f = self.engine.by_id(item.tx)(self.unit)
        version, had_workflow = f.version, f.tx.active or item.had_workflow
        change = self.engine.change_in(self.unit, f, work, lambda _: f.tx.active)
        if f.version != version and change.concerns_workflow:
            self.update(unwoken=change.workflow)
        self.put(item, change.value)
        return Turn(change.value, change.workflow, change.next.get("actions", []), had_workflow, f.tx.active)


async def advance(engine: Engine, name: str, performed: Collection[str]) -> RecallInstructions:
    woken: str | None = None
    for _ in range(UNITS_PER_REQUEST):
        try:
            recall, told = await engine.ledger.write(partial(_step, engine, name, performed, woken))
        except _Busy as busy:
            recall, told = await engine.ledger.write(partial(_wait, engine, name, busy, woken)), None
        if woken := recall.record.unwoken:
            await engine.wake(woken)
        if told:
            return told
        # With SQLite nothing above gives way, and the worker has other work.
        await asyncio.sleep(0)
    return _instructions(recall)


def _step(
    engine: Engine, name: str, performed: Collection[str], woken: str | None, unit: Unit
) -> tuple[LockedRecall, RecallInstructions | None]:
    """No instructions means that there is more to do at once."""
    recall = LockedRecall(engine, unit, name)
    if recall.record.ended_at is not None:
        return recall, _instructions(recall)
    if _must_wake(recall, woken):
        return recall, None
    recall.update(unwoken=None)
    told = _next(recall, performed, unit.now())
    recall.store()
    return recall, None if recall.record.unwoken else told


def _must_wake(recall: LockedRecall, woken: str | None) -> bool:
    return recall.record.unwoken not in (None, woken)


def _next(recall: LockedRecall, performed: Collection[str], now: float) -> RecallInstructions | None:
    record = recall.record
    if record.newest is not None:
        return _see_newest_through(recall, recall.item(record.newest), performed, now)
    if record.cancelled_by and (
        item := record.counts.get("waiting") and recalls.first_waiting(recall.unit, record.id)
    ):
        recall.change(item, lambda f: turns.let_go(f, record, item).finished("cancelled"))
        return None
    if due := recalls.due(recall.unit, record, now, 1):
        return _ask_for_checks(recall, now) if due[0].stage == "checking" else _give_turn(recall, due[0])
    if any(record.counts.get(each) for each in record.stages_to_do):
        return _instructions(
            recall, sleep=(recalls.next_look(recall.unit, record) or now + SLOWEST_LOOK) - now
        )
    recall.update(ended_at=now)
    counts = incidents.summary(recall.record).counts
    recall.unit.on_commit.append(lambda: logger.warning("The recall %s has ended: %s", record.id, counts))
    return _instructions(recall)


def _give_turn(recall: LockedRecall, item: Item) -> RecallInstructions | None:
    after, in_the_way = item.after, None
    for cleared, later in enumerate(map(recall.item, item.after)):
        if turns.is_in_the_way(later):
            after, in_the_way = item.after[cleared:], later
            break
    try:
        turn = recall.change(
            item, lambda f: turns.take_turn(f, recall.record, item.but(after=after), in_the_way)
        )
    except Refused as refused:
        raise _Busy(item.place, refused) from None
    if in_the_way and turn.item.stage == "waiting" and turn.item.look_at is None:
        recall.put(in_the_way, in_the_way.but(then=(*in_the_way.then, item.place)))
    if turn.item.stage != "undoing" or item.stage == "undoing":
        return None
    recall.update(newest=item.place)
    if turn.had_workflow or not _are_all_its_own(turn.actions):
        return None
    recall.update(driven=turn.workflow, unwoken=None)
    return _instructions(recall, turn.actions)


def _see_newest_through(
    recall: LockedRecall, item: Item, performed: Collection[str], now: float
) -> RecallInstructions | None:
    turn = recall.change(item, lambda f: turns.take_turn(f, recall.record, item, None))
    if recall.record.driven:
        is_new = all(each["id"] not in performed for each in turn.actions)
        if is_new and turn.item.stage == "undoing" and _are_all_its_own(turn.actions):
            recall.update(unwoken=None)
            return _instructions(recall, turn.actions)
        recall.update(driven=None, unwoken=turn.workflow if turn.is_active else None)
    if turn.item.stage == "undoing" and now < (turn.item.since or 0) + ORDER_SECONDS:
        return _instructions(recall, sleep=(turn.item.look_at or now) - now)
    recall.update(newest=None)
    return None


def _are_all_its_own(actions: list[Action]) -> bool:
    return bool(actions) and all(each["kind"] in ("send", "lookup", "verify") for each in actions)


def _ask_for_checks(recall: LockedRecall, now: float) -> RecallInstructions | None:
    record, engine = recall.record, recall.engine
    places: dict[str, list[int]] = {}
    for item in recalls.due(recall.unit, record, now, CHECKS_AT_ONCE):
        recall.put(item, tried := checks.tried(item, now, is_cancelled=bool(record.cancelled_by)))
        if tried.stage == "checking" and (tool := item.looked_up_by or "") in engine.rules.catalog:
            places.setdefault(tool, []).append(item.place)
    actions = [
        check_action(engine.rules.catalog[tool], engine.ledger.id, record.id, items, engine.takeover)
        for tool, items in places.items()
    ]
    return _instructions(recall, actions) if actions else None


def _wait(engine: Engine, name: str, busy: _Busy, woken: str | None, unit: Unit) -> LockedRecall:
    recall = LockedRecall(engine, unit, name)
    # Another worker may have had the same turn in between.
    if (item := recall.item(busy.place)).stage in ("due", "waiting") and not _must_wake(recall, woken):
        # The step that was busy has been rolled back, and with it the note that this was woken.
        recall.update(unwoken=None)
        recall.change(item, lambda f: turns.wait_while_busy(f, recall.record, item, busy.refused))
        recall.store()
    return recall


def _instructions(
    recall: LockedRecall, actions: list[Action] | None = None, sleep: float = 0.0
) -> RecallInstructions:
    record = recall.record
    summary = None if record.ended_at is None else incidents.summary(record)
    given = [{**each, "for_recall": True} for each in actions or ()]
    return RecallInstructions(
        details=incidents.details(record), actions=given, sleep=max(sleep, 0.0), summary=summary
    )
