"""The work of a request, counted in SQLite's own instructions, doesn't grow with the ledger."""

import random
from collections import Counter
from contextlib import closing

from benchmarks.large_ledger import database_at, fill, intent_of, requests
from counterfoil.engine.requests.dispatch import ask
from counterfoil.ledger.sqlite import Sqlite
from tests.ledger.bank import answer, submit


async def instructions(operations, book):
    counts = Counter()
    with closing(Sqlite(None)) as database:
        engine, _ = await fill(database, operations, book)
        for name, once in requests(engine, operations, random.Random(1)).items():
            database.connection.set_progress_handler(lambda name=name: counts.update([name]), 1)
            await once()
    return counts


async def test_no_everyday_request_does_more_work_in_a_larger_ledger(book):
    small, large = await instructions(100, book), await instructions(2000, book)
    assert len(small) == 12
    assert {name: large[name] / count for name, count in small.items() if large[name] > 1.1 * count} == {}


async def test_the_benchmarks_copies_are_transactions_like_any_other(url, book):
    with closing(database_at(url)) as database:
        engine, _ = await fill(database, 100, book)
        stats = await answer(engine, "stats")
        assert (stats["operations"], stats["transactions"]["committed"]) == (101, 26)
        copy = await answer(engine, "report", intent=intent_of(3))
        assert copy["intent"] == intent_of(3)
        assert [each["current_state"] for each in copy["receipts"]] == ["COMMITTED"] * 4
        assert (await ask(engine, submit(copy["intent"])))["refusal"]["code"] == "conflict"
        for name, once in requests(engine, 100, random.Random(1)).items():
            if name.startswith("find"):
                await once()
