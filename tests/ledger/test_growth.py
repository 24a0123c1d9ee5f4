"""The work of a request, counted in SQLite's own instructions, doesn't grow with the ledger."""

import random
import time
from collections import Counter
from contextlib import closing

from benchmarks.large_ledger import fill, mark, requests
from counterfoil.engine.requests.dispatch import ask
from counterfoil.ledger.ledger import Ledger
from tests.ledger.bank import answer, engine_on, submit


async def instructions(operations, book):
    counts = Counter()
    with closing(Ledger.in_memory(time.time)) as ledger:
        await fill(engine := engine_on(ledger, book), operations)
        for name, once in requests(engine, operations, random.Random(1)).items():
            ledger.database.connection.set_progress_handler(lambda name=name: counts.update([name]), 1)
            await once()
    return counts


async def test_no_everyday_request_does_more_work_in_a_larger_ledger(book):
    small, large = await instructions(200, book), await instructions(4000, book)
    assert len(small) == 9
    assert {name: large[name] / count for name, count in small.items() if large[name] > 1.1 * count} == {}


async def test_the_benchmarks_copies_are_transactions_like_any_other(engine):
    await fill(engine, 40)
    stats = await answer(engine, "stats")
    assert (stats["operations"], stats["transactions"]["committed"]) == (41, 11)
    copy = await answer(engine, "report", intent=f"seed{mark(3)}")
    assert copy["intent"] == f"seed{mark(3)}"
    assert [each["current_state"] for each in copy["receipts"]] == ["COMMITTED"] * 4
    assert (await ask(engine, submit(copy["intent"])))["refusal"]["code"] == "conflict"
