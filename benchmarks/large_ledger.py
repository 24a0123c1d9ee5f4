"""Whether a request takes longer with a million operations in the ledger than with a thousand.

    python -m benchmarks.large_ledger

It times a worker's answer, without Temporal, whose share doesn't depend on the ledger's size.
It exits with 1 if any request takes more than twice as long. docs/operating.md has the method.
"""

import argparse
import asyncio
import logging
import random
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

from sqlalchemy import BigInteger, Text, cast, func, literal, select, text, true

from counterfoil.engine.requests.dispatch import ask
from counterfoil.engine.upgrades import check_tools
from counterfoil.engine.upkeep import sweep
from counterfoil.ledger import tables, totals
from counterfoil.ledger.ledger import Ledger
from tests.ledger.bank import answer, engine_on, request, run, submit
from tests.support.postgres import PostgresServer

STEPS = 4
OPEN_GATES = 20
TENANT = "acme"
COPIES_AT_ONCE = 25_000
# A copy's mark goes after each of these, which makes its ids, keys and identities its own.
PREFIXES = ("tx_", "op_", "cf_", "gate_", "seed", '"identity":"')
COPIED = (tables.transactions, tables.operations, tables.gates, tables.journal, tables.postings)


def mark(number):
    """Scattered, as real ids are, so that a copy's rows don't land side by side in an index."""
    return number * 2654435761 % 2**32


async def fill(engine, operations):
    """Run one transaction of four steps and a gate, then copy its rows with SQL."""
    steps = [{"id": f"s{n}", "tool": "pay", "args": {"invoice": f"seed/{n}"}} for n in range(STEPS)]
    steps[-1]["tool"] = "wire"
    await run(engine, request("submit", intent="seed", within="seed", plan={"steps": steps}))
    [gate] = (await answer(engine, "inbox"))["gates"]
    await run(engine, request("approve", within="seed", input={"gate": gate["id"], "by": "dana"}))

    database, copies = engine.ledger.database.engine, operations // STEPS
    with database.begin() as connection:
        for table in COPIED:
            connection.execute(text(f"CREATE TABLE seed_{table.name} AS SELECT * FROM {table.name}"))
    for first in range(1, copies, COPIES_AT_ONCE):
        with database.begin() as connection:
            for table in COPIED:
                connection.execute(copy(table, first, min(first + COPIES_AT_ONCE, copies) - 1))
    while await engine.ledger.write(totals.fold):
        pass
    if database.name == "postgresql":
        # Autovacuum would have, in the time that it takes to gather so many rows.
        with database.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
            # An automatic ANALYZE of another table can keep the folded rows from being removed for a while.
            while connection.scalar(select(func.pg_relation_size(tables.deltas.name))):
                connection.execute(text(f"VACUUM {tables.deltas.name}"))
            connection.execute(text("ANALYZE"))
            connection.execute(text("CHECKPOINT"))
    await run(engine, submit("of-a-tenant", tenant=TENANT))
    for number in range(OPEN_GATES):
        await ask(engine, submit(f"waiting-{number}", "wire", agent="rare"))


def copy(table, first, last):
    numbers = select(cast(literal(first), BigInteger).label("n")).cte(recursive=True, nesting=True)
    numbers = numbers.union_all(select(numbers.c.n + 1).where(numbers.c.n < last))
    own = cast(numbers.c.n * literal(2654435761, BigInteger) % literal(2**32, BigInteger), Text)
    seed, columns = table.to_metadata(type(table.metadata)(), name=f"seed_{table.name}"), {}
    for column in seed.c:
        value = own + column if column.name == "identity" else column
        if column.name in ("id", "tx", "op", "workflow", "key", "reference", "body"):
            if not isinstance(column.type, Text):
                continue
            for prefix in PREFIXES:
                value = func.replace(value, prefix, literal(prefix, Text) + own)
        columns[column.name] = value - numbers.c.n if column.name == "created_at" else value
    # A transaction's rows are written at about the same time, and so lie near each other.
    rows = select(*columns.values()).select_from(numbers.join(seed, true())).order_by(numbers.c.n)
    return table.insert().from_select(list(columns), rows)


def requests(engine, operations, dice):
    """By name, each a function that asks once. Nothing that it asks about is in the worker's cache."""

    def fresh():
        engine.ledger = engine.ledger.twin()
        return engine

    def old():
        return f"seed{mark(dice.randrange(1, operations // STEPS))}"

    async def admit():
        assert "answer" in await ask(fresh(), submit(f"new-{dice.random()}", "pay", dollars=0))

    async def show():
        intent = old()
        assert len((await answer(fresh(), "report", intent=intent))["receipts"]) == STEPS
        assert (await answer(engine, "journal", intent=intent))["events"]

    async def inbox():
        assert len((await answer(fresh(), "inbox"))["gates"]) == OPEN_GATES

    async def listing():
        for only in ({}, {"status": "awaiting_approval"}, {"of_agent": "rare"}):
            assert (await answer(fresh(), "list", limit=OPEN_GATES + 1, **only))["transactions"]

    async def evidence():
        await answer(fresh(), "evidence", input={"reference": old(), "outcome": "executed"})

    async def exposure():
        assert (await answer(fresh(), "exposure"))["balances"]
        assert (await answer(engine, "exposure", tenant=TENANT))["balances"]

    async def stats():
        assert (await answer(fresh(), "stats"))["operations"] > operations
        assert (await answer(engine, "stats", tenant=TENANT))["operations"] == 1

    return {
        "admission": admit,
        "show": show,
        "inbox": inbox,
        "list": listing,
        "evidence": evidence,
        "sweep": lambda: sweep(fresh()),
        "start": lambda: check_tools(fresh()),
        "exposure": exposure,
        "stats": stats,
    }


async def measure(urls, sizes, rounds, folder):
    """Each request's median seconds on each ledger, taking the ledgers in turn."""
    with ExitStack() as stack:
        sides = []
        for url, size in zip(urls, sizes, strict=True):
            engine = engine_on(stack.enter_context(closing(Ledger.open(url))), folder / "provider.jsonl")
            await fill(engine, size)
            sides.append(requests(engine, size, random.Random(1)))
        times = {name: ([], []) for name in sides[0]}
        for name, taken in times.items():
            for turn in range(rounds):
                for side in (turn % 2, 1 - turn % 2):
                    began = time.perf_counter()
                    await sides[side][name]()
                    taken[side].append(time.perf_counter() - began)
    return {name: [*map(statistics.median, taken)] for name, taken in times.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--operations", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--only", choices=["sqlite", "postgresql"])
    options = parser.parse_args()
    logging.getLogger("counterfoil").setLevel(logging.ERROR)
    sizes, worst = (1000, options.operations), 0
    for kind in [options.only] if options.only else ["sqlite", "postgresql"]:
        with ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            urls = [f"sqlite:///{folder}/{name}.db" for name in ("small", "large")]
            if kind == "postgresql":
                server = stack.enter_context(PostgresServer())
                urls = [server.create_database() for _ in sizes]
            medians = asyncio.run(measure(urls, sizes, options.rounds, folder))
        print(f"{kind:<12}{sizes[0]:>12,}{sizes[1]:>12,}   ratio")
        for name, (small, large) in medians.items():
            print(f"  {name:<10}{small * 1000:9.2f} ms{large * 1000:9.2f} ms{large / small:8.2f}")
            worst = max(worst, large / small)
    return int(worst > 2)


if __name__ == "__main__":
    sys.exit(main())
