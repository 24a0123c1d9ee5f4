"""Whether a request takes longer with a million operations in the ledger than with a thousand.

    python -m benchmarks.large_ledger

It times a worker's answer, without Temporal, whose share doesn't depend on the ledger's size.
It exits with 1 if any request takes more than twice as long. docs/performance.md has the method.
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
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

from sqlalchemy import BigInteger, MetaData, Text, cast, func, literal, select, text, true

from counterfoil.engine.requests.dispatch import ask
from counterfoil.engine.upgrades import check_tools
from counterfoil.engine.upkeep import sweep
from counterfoil.ledger import schema, search, tables, totals
from counterfoil.ledger.ledger import Ledger, Location
from counterfoil.ledger.sqlite import Sqlite
from tests.ledger.bank import answer, engine_on, request, run, submit
from tests.support.postgres import PostgresServer

STEPS = 4
OPEN_GATES = 20
TENANT = "acme"
# They take turns, and one of them asks for a transaction every three minutes.
AGENTS = 5
SECONDS_APART = 180
HOUR = 3600
RELEASED_SCHEMA = "0001"
COPIES_AT_ONCE = 25_000
# A copy's mark goes after each of these, which makes its ids, keys, invoices and references its own.
PREFIXES = ("tx_", "op_", "cf_", "gate_", "seed", '"identity":"')
COPIED = (tables.transactions, tables.operations, tables.gates, tables.journal, tables.postings)


class Upgrade(NamedTuple):
    migration_seconds: float
    indexing_seconds: float
    index_bytes: int


def mark(number):
    """Scattered, as real ids are, so that a copy's rows don't land side by side in an index."""
    return number * 2654435761 % 2**32


def intent_of(number):
    """Its first word is in every intent, and in every invoice."""
    return f"inv-seed{mark(number)}"


def database_at(url):
    """Opened without migrating it."""
    place = Location.of(url)
    return Sqlite(str(place.file)) if place.file else place.postgres()


async def seed(book):
    """The rows of one real transaction, of four steps and a gate, and the whole seconds that it ran in."""
    with closing(Ledger.in_memory(time.time)) as ledger:
        engine, began, intent = engine_on(ledger, book), time.time(), "inv-seed"
        steps = [{"id": f"s{n}", "tool": "pay", "args": {"invoice": f"{intent}-{n}"}} for n in range(STEPS)]
        steps[-1]["tool"] = "wire"
        await run(engine, request("submit", intent=intent, within=intent, plan={"steps": steps}))
        [gate] = (await answer(engine, "inbox"))["gates"]
        await run(engine, request("approve", within=intent, input={"gate": gate["id"], "by": "dana"}))
        with ledger.database.engine.connect() as connection:
            rows = {table: connection.execute(table.select()).mappings().all() for table in COPIED}
    return rows, range(int(began), int(time.time()) + 1)


async def fill(database, operations, book):
    """Copy the seed with SQL into the tables of the first release, and upgrade those as a worker would."""
    (rows, seconds), copies = await seed(book), operations // STEPS
    with patch.object(schema, "HEAD", RELEASED_SCHEMA):
        schema.migrate(database.engine)
    seeds = {table: table.to_metadata(MetaData(), name=f"seed_{table.name}") for table in COPIED}
    with database.engine.begin() as connection:
        for table in COPIED:
            connection.execute(text(f"CREATE TABLE seed_{table.name} AS SELECT * FROM {table.name}"))
            connection.execute(seeds[table].insert(), rows[table])
    for first in range(0, copies, COPIES_AT_ONCE):
        numbers = range(first, min(first + COPIES_AT_ONCE, copies))
        with database.engine.begin() as connection:
            for table in COPIED:
                connection.execute(copy(seeds[table], table, numbers, copies, seconds))

    engine = engine_on(Ledger(database, "ledger_large"), book)
    upgraded = await upgrade(engine.ledger)
    await run(engine, submit("of-a-tenant", tenant=TENANT))
    for number in range(OPEN_GATES):
        await ask(engine, submit(f"waiting-{number}", "wire", agent="rare"))
    return engine, upgraded


def copy(source, table, wanted, copies, seconds):
    numbers = select(cast(literal(wanted[0]), BigInteger).label("n")).cte(recursive=True, nesting=True)
    numbers = numbers.union_all(select(numbers.c.n + 1).where(numbers.c.n < wanted[-1]))
    own = cast(numbers.c.n * literal(2654435761, BigInteger) % literal(2**32, BigInteger), Text)
    agent = literal("agent-", Text) + cast(numbers.c.n % AGENTS, Text)
    age, columns = (copies - numbers.c.n) * SECONDS_APART, {}
    for column in source.c:
        value = column
        if column.name in ("id", "tx", "op", "workflow", "key", "reference", "body"):
            if not isinstance(column.type, Text):
                continue
            for prefix in PREFIXES:
                value = func.replace(value, prefix, literal(prefix, Text) + own)
        if column.name == "body":
            value = func.replace(value, '"agent":"agent"', '"agent":"' + agent + '"')
            for second in seconds:
                value = func.replace(value, f":{second}.", ":" + cast(second - age, Text) + ".")
        elif column.name in ("created_at", "sent_at", "at"):
            value = column - age
        elif column.name == "identity":
            value = own + column
        columns[column.name] = agent if column.name == "agent" else value
    # A transaction's rows are written at about the same time, and so lie near each other.
    rows = select(*columns.values()).select_from(numbers.join(source, true())).order_by(numbers.c.n)
    return table.insert().from_select(list(columns), rows)


async def upgrade(ledger):
    database = ledger.database.engine
    before, began = stored_bytes(database), time.perf_counter()
    schema.migrate(database)
    migrated = time.perf_counter()
    while await ledger.write(search.index):
        pass
    indexed = time.perf_counter()
    while await ledger.write(totals.fold):
        pass
    if database.name == "postgresql":
        # Autovacuum would, within minutes.
        with database.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
            for queue in (tables.deltas, tables.unindexed):
                # An automatic ANALYZE of another table can keep its rows from being removed for a while.
                while connection.scalar(select(func.pg_relation_size(queue.name))):
                    connection.execute(text(f"VACUUM {queue.name}"))
            connection.execute(text("ANALYZE"))
            connection.execute(text("CHECKPOINT"))
    return Upgrade(migrated - began, indexed - migrated, stored_bytes(database) - before)


def stored_bytes(database):
    size = "(page_count - freelist_count) * page_size"
    query = f"SELECT {size} FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
    with database.connect() as connection:
        is_sqlite = database.name == "sqlite"
        return connection.scalar(text(query if is_sqlite else "SELECT pg_database_size(current_database())"))


def requests(engine, operations, dice):
    """By name, each a function that asks once. Nothing that it asks about is in the worker's cache."""
    copies = operations // STEPS
    with engine.ledger.database.engine.connect() as connection:
        oldest = connection.scalar(select(func.min(tables.transactions.c.created_at)))
        references = connection.scalars(text(f"SELECT reference FROM seed_{tables.operations.name}")).all()

    def fresh():
        engine.ledger = engine.ledger.twin()
        return engine

    def old():
        return intent_of(dice.randrange(copies))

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

    async def find(**filters):
        return (await answer(fresh(), "find", **filters))["operations"]

    async def find_invoice():
        invoice = f"{old()}-{dice.randrange(STEPS)}"
        assert [each["args"]["invoice"] for each in await find(text=invoice.upper())] == [invoice]

    async def find_reference():
        wanted = dice.choice(references).replace("cf_", f"cf_{mark(dice.randrange(copies))}")
        assert [each["provider_reference"] for each in await find(text=wanted)] == [wanted]

    async def find_hour():
        agent = f"agent-{dice.randrange(AGENTS)}"
        since = int(oldest) + dice.randrange(SECONDS_APART, (copies - 1) * SECONDS_APART - HOUR)
        times = [datetime.fromtimestamp(each, UTC).isoformat() for each in (since, since + HOUR)]
        found = await find(of_agent=agent, since=times[0], until=times[1])
        assert [each["agent"] for each in found] == [agent] * (STEPS * HOUR // SECONDS_APART // AGENTS)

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
        "find invoice": find_invoice,
        "find reference": find_reference,
        "find hour": find_hour,
    }


async def measure(urls, sizes, rounds, folder):
    """Each request's median seconds on each ledger, taking them in turn; and the last one's upgrade."""
    with ExitStack() as stack:
        sides = []
        for url, size in zip(urls, sizes, strict=True):
            database = stack.enter_context(closing(database_at(url)))
            engine, upgraded = await fill(database, size, folder / "provider.jsonl")
            sides.append(requests(engine, size, random.Random(1)))
        times = {name: ([], []) for name in sides[0]}
        for name, taken in times.items():
            for turn in range(rounds):
                for side in (turn % 2, 1 - turn % 2):
                    began = time.perf_counter()
                    await sides[side][name]()
                    taken[side].append(time.perf_counter() - began)
    return {name: [*map(statistics.median, taken)] for name, taken in times.items()}, upgraded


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
            medians, upgraded = asyncio.run(measure(urls, sizes, options.rounds, folder))
        print(f"{kind:<18}{sizes[0]:>12,}{sizes[1]:>12,}   ratio")
        for name, (small, large) in medians.items():
            print(f"  {name:<16}{small * 1000:9.2f} ms{large * 1000:9.2f} ms{large / small:8.2f}")
            worst = max(worst, large / small)
        print(f"  The migration took {upgraded.migration_seconds:.1f} s.")
        print(f"  Indexing took {upgraded.indexing_seconds:.0f} s: ", end="")
        print(f"{sizes[1] / upgraded.indexing_seconds:,.0f} operations a second.")
        print(f"  The index has {upgraded.index_bytes / sizes[1]:,.0f} bytes for each operation.", flush=True)
    return int(worst > 2)


if __name__ == "__main__":
    sys.exit(main())
