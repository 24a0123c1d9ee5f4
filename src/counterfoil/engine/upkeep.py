"""The ledger's half of a sweep: early evidence, totals, old records, erasures, and second looks."""

import asyncio
from collections.abc import Callable
from functools import partial

from counterfoil.core.agenda import Todo
from counterfoil.engine.engine import Engine
from counterfoil.engine.erasing import stages
from counterfoil.engine.instructions import action_for
from counterfoil.engine.matching import match_each
from counterfoil.ledger import evidence, operations, recalls, requests, totals
from counterfoil.ledger.unit import Unit
from counterfoil.model.protocol.wire import Action

RECHECKS_PER_SWEEP = 200
BATCHES_PER_SWEEP = 200
PREVIEWS_PER_SWEEP = 20
# SQLite has one writer, and runs it on the event loop, so others need a turn.
SECONDS_BETWEEN_BATCHES = 0.01
# Evidence is matched when it comes, or when its reference does. The sweep covers a crash or a race
# between the two, so it needn't read what has matched nothing for weeks.
REMATCH_SECONDS = 30 * 86400.0


async def sweep(engine: Engine) -> list[Action]:
    """Returns the second looks, as actions."""
    await _rematch(engine)
    await _in_batches(engine, totals.fold)
    await _in_batches(engine, partial(requests.remove_old, now=engine.clock()))
    for _ in range(PREVIEWS_PER_SWEEP):
        if not await engine.ledger.write(recalls.remove_expired):
            break
    await stages.resume_all(engine)
    catalog = engine.rules.catalog
    due = await engine.ledger.read(lambda unit: operations.due_for_recheck(unit, catalog, RECHECKS_PER_SWEEP))
    return [
        action_for(
            Todo("recheck", op.id, op.doubt.rechecks), engine.ledger.id, tx, op, catalog, engine.takeover
        )
        for tx, op in due
    ]


async def _in_batches(engine: Engine, batch: Callable[[Unit], bool]) -> None:
    """`batch` says whether there may be more."""
    for _ in range(BATCHES_PER_SWEEP):
        if not await engine.ledger.write(batch):
            return
        await asyncio.sleep(SECONDS_BETWEEN_BATCHES)


async def _rematch(engine: Engine) -> None:
    after = (await engine.ledger.read(Unit.now) - REMATCH_SECONDS, "")
    while page := await engine.ledger.read(partial(evidence.matchable, after=after)):
        after = (page[-1].received_at, page[-1].id)
        await match_each(engine, page)
