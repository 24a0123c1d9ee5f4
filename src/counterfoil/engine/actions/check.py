"""Asking providers whether they show what a recall has undone."""

import asyncio

from counterfoil.core.recall import checks
from counterfoil.engine.engine import Engine
from counterfoil.engine.hooks import HOOKS_AT_ONCE
from counterfoil.engine.invoking import call_hook, call_of, findings_of, handler_of
from counterfoil.engine.probe import Call
from counterfoil.engine.recalling import LockedRecall
from counterfoil.ledger import recalls
from counterfoil.ledger.unit import Unit
from counterfoil.model.protocol.wire import Action, Reply


async def check(engine: Engine, action: Action) -> Reply:
    places = action["items"]
    at_once = min(HOOKS_AT_ONCE, handler_of(engine, action["tool"]).options["concurrency"])
    for start in range(0, len(places), at_once):
        await asyncio.gather(
            *(_check(engine, action["subject"], each) for each in places[start : start + at_once])
        )
    return {}


async def _check(engine: Engine, name: str, place: int) -> None:
    def due(unit: Unit) -> tuple[list[Call], float]:
        item = recalls.item(unit, name, place)
        f = engine.by_id(item.tx)(unit)
        ops = checks.to_look_up(f, f.ops[item.op]) if item.stage == "checking" else []
        return [call_of(engine, f, op, "lookup") for op in ops], f.now

    calls, began = await engine.ledger.read(due)
    found = {call.op.id: findings_of(call.handler, await call_hook(engine, call)) for call in calls}

    def record(unit: Unit) -> str | None:
        recall = LockedRecall(engine, unit, name)
        item, unwoken = recall.item(place), recall.record.unwoken
        if item.stage != "checking":
            return None
        is_cancelled = bool(recall.record.cancelled_by)
        turn = recall.change(item, lambda f: checks.apply(f, item, began, found, is_cancelled=is_cancelled))
        # Several run at once, and a recall remembers only one. If this worker dies, the sweeper starts it.
        recall.update(unwoken=unwoken)
        recall.store()
        return turn.workflow if turn.is_active and turn.item.stage == "failed" else None

    if workflow := await engine.ledger.write(record):
        await engine.wake(workflow)
