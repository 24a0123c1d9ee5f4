"""Keeping the search index up with the ledger."""

import asyncio

from counterfoil.engine.engine import Engine, logger
from counterfoil.ledger import search
from counterfoil.model.errors import Refused, Unavailable

EVERY_SECONDS = 2.0
# How long a search may spend on what is left to index.
PATIENCE = 20.0
# SQLite has one writer, and runs it on the event loop, so others need a turn.
SECONDS_BETWEEN_UNITS = 0.01


async def catch_up(engine: Engine) -> None:
    """Index all that has changed until now, or raise: a search must never be silently short."""
    if (backlog := await engine.ledger.read(search.backlog)) is None:
        return
    # Every committed change has an id up to `last`, and each unit takes the lowest ids that it can see.
    until, last = engine.clock() + PATIENCE, backlog[1]
    while (done := await engine.ledger.write(search.index)) is not None and done < last:
        if engine.clock() > until:
            message = f"The ledger is still being indexed: about {last - done:,} changes are left."
            raise Refused("busy", message, "Ask again shortly. `halt` doesn't need the index.")
        await asyncio.sleep(SECONDS_BETWEEN_UNITS)


async def keep_indexing(engine: Engine) -> None:
    """Until cancelled."""
    while True:
        await asyncio.sleep(EVERY_SECONDS)
        try:
            if await engine.ledger.read(search.backlog):
                await _index_at_half_speed(engine)
        except Unavailable as error:
            engine.outages.failed(f"Indexing has to wait. {error}")
        except Exception:
            logger.exception("Indexing failed")


async def _index_at_half_speed(engine: Engine) -> None:
    """It rests as long as it works, so that a ledger's whole past doesn't hold sends up."""
    while True:
        began = engine.clock()
        if await engine.ledger.write(search.index) is None:
            return
        await asyncio.sleep(max(engine.clock() - began, SECONDS_BETWEEN_UNITS))
