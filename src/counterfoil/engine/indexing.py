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
    until, last = engine.clock() + PATIENCE, backlog[1]
    while (done := await engine.ledger.write(search.index)) is not None and done < last:
        if engine.clock() > until:
            message = f"The ledger is still being indexed: about {last - done:,} changes are left."
            raise Refused("busy", message, "Ask again shortly. `halt` doesn't need the index.")
        await asyncio.sleep(SECONDS_BETWEEN_UNITS)


async def keep_indexing(engine: Engine) -> None:
    """Until cancelled. It rests as long as it works, so that a ledger's whole past doesn't hold sends up."""
    while True:
        await asyncio.sleep(EVERY_SECONDS)
        try:
            while (backlog := await engine.ledger.read(search.backlog)) is not None:
                began = engine.clock()
                if (await engine.ledger.write(search.index) or backlog[1]) >= backlog[1]:
                    break
                await asyncio.sleep(max(engine.clock() - began, SECONDS_BETWEEN_UNITS))
        except Unavailable as error:
            engine.outages.failed(f"Indexing has to wait. {error}")
        except Exception:
            logger.exception("Indexing failed")
