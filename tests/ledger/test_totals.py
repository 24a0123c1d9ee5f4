"""The running totals equal the sums over every row, whoever wrote the rows and whenever they are folded."""

import asyncio
import threading
from collections import Counter, defaultdict
from contextlib import closing
from decimal import Decimal, localcontext

import psycopg
import pytest
import sqlalchemy as sa

from counterfoil.engine.requests.dispatch import ask
from counterfoil.engine.upkeep import sweep
from counterfoil.ledger import read_only, schema, tables, totals
from counterfoil.ledger.ledger import Ledger
from counterfoil.ledger.unit import Statement
from tests.ledger.bank import answer, engine_on, finish, request, run, submit
from tests.ledger.older import connect, restore
from tests.released.test_releases_still_open import RELEASES
from tests.support.waiting import eventually

TENANTS = (None, "north", "south", "nobody")
ACCOUNTS = ("origin", "in_transit", "settled")
POST = (
    "INSERT INTO counterfoil_postings (op, tenant, at, account, currency, amount) "
    "VALUES ('op', 'north', 0, 'settled', 'EUR', '{}')"
)
WAITING = "SELECT count(*) FROM pg_locks WHERE NOT granted AND pg_backend_pid() = ANY(pg_blocking_pids(pid))"


def rows(unit, table, tenant=None):
    every = (dict(zip(table.c.keys(), row, strict=True)) for row in unit.rows(Statement(table.select())))
    return [each for each in every if tenant in (None, each["tenant"])]


def full_sums(unit, tenant):
    operations = rows(unit, tables.operations, tenant)
    books = defaultdict(lambda: dict.fromkeys(ACCOUNTS, Decimal(0)))
    tools, settled = {each["id"]: each["tool"] for each in operations}, defaultdict(Decimal)
    with localcontext(prec=1000):
        for each in rows(unit, tables.postings, tenant):
            books[each["currency"]][each["account"]] += Decimal(each["amount"])
            if each["account"] == "settled" and each["op"] in tools:
                settled[tools[each["op"]], each["currency"]] += Decimal(each["amount"])
    return {
        "operations": sum(each["complete"] is not None for each in operations),
        "operations_with_full_contract": sum(each["complete"] == 1 for each in operations),
        "recoveries": dict(Counter(each["recovery"] for each in operations if each["recovery"])),
        "transactions": dict(Counter(each["status"] for each in rows(unit, tables.transactions, tenant))),
        "unmatched_evidence": sum(each["op"] is None for each in rows(unit, tables.evidence, tenant)),
        "balances": [
            {"currency": currency} | {account: str(amount) for account, amount in book.items()}
            for currency, book in sorted(books.items())
        ],
        "settled": [
            {"tool": tool, "currency": currency, "amount": str(amount)}
            for (tool, currency), amount in sorted(settled.items())
            if amount
        ],
    }


async def reported(engine, tenant=None):
    found = await answer(engine, "stats", tenant=tenant) | await answer(engine, "exposure", tenant=tenant)
    return found | {"recoveries": {name: count for name, count in found["recoveries"].items() if count}}


async def assert_exact(engine):
    for tenant in TENANTS:
        expected = await engine.ledger.read(lambda unit, tenant=tenant: full_sums(unit, tenant))
        found = await reported(engine, tenant)
        assert {name: found[name] for name in expected} == expected


async def assert_exact_before_and_after_a_sweep(engine):
    assert await engine.ledger.read(lambda unit: rows(unit, tables.deltas))
    await assert_exact(engine)
    await sweep(engine)
    assert await engine.ledger.read(lambda unit: rows(unit, tables.deltas)) == []
    await assert_exact(engine)


async def execute(ledger, sql):
    await ledger.write(lambda unit: unit.run(Statement(sa.text(sql))))


async def test_totals_equal_the_full_sums_after_varied_activity(engine, monkeypatch):
    monkeypatch.setattr(totals, "DELTAS_PER_FOLD", 7)
    for tenant in TENANTS[:3]:

        def about(verb, intent, tenant=tenant, **fields):
            within = f"{tenant}::{intent}" if tenant else intent
            return request(verb, intent=intent, within=within, tenant=tenant, **fields)

        paid = await run(engine, submit("undone", tenant=tenant, dollars="2.50"))
        await run(engine, submit("tiny", tenant=tenant, dollars="1." + "0" * 99 + "7"))
        await run(engine, submit("replayed", tenant=tenant, invoice="tiny", dollars="1." + "0" * 99 + "7"))
        await run(engine, submit("lost", tenant=tenant, dollars="1E+1", memo="lose the answer"))
        await run(engine, submit("gated", "wire", tenant=tenant))
        await answer(engine, "evidence", tenant=tenant, input={"key": f"{tenant}", "outcome": "executed"})
        await ask(engine, submit("cancelled", tenant=tenant))
        await assert_exact_before_and_after_a_sweep(engine)

        await ask(engine, about("cancel", "cancelled"))
        await run(engine, about("undo", "undone", input={"transaction": paid["next"]["tx"], "by": "dana"}))
        [gate] = (await answer(engine, "inbox", tenant=tenant))["gates"]
        await run(engine, about("approve", "gated", input={"gate": gate["id"], "by": "dana"}))
        [lost] = (await answer(engine, "report", intent="lost", tenant=tenant))["receipts"]
        await answer(engine, "evidence", tenant=tenant, input={"key": lost["key"], "outcome": "executed"})
        await assert_exact_before_and_after_a_sweep(engine)
    found = await reported(engine)
    assert found["balances"][0]["settled"] == "33." + "0" * 98 + "21"
    assert (found["recoveries"]["compensation"], found["unmatched_evidence"]) == (3, 3)


async def test_deleting_old_rows_leaves_history_counted_and_lowers_unmatched_evidence(engine):
    await run(engine, submit("a"))
    await answer(engine, "evidence", input={"key": "nobody's", "outcome": "executed"})
    before = await reported(engine)
    for table in (tables.transactions, tables.operations, tables.evidence):
        await execute(engine.ledger, f"DELETE FROM {table.name}")
    assert (before["operations"], before["unmatched_evidence"]) == (1, 1)
    assert await reported(engine) == before | {"unmatched_evidence": 0}


@pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)
async def test_a_released_ledger_is_counted_and_so_is_what_its_workers_go_on_writing(
    release, url, book, tmp_path, monkeypatch
):
    restore(release, url, tmp_path, monkeypatch)
    with closing(connect(url)) as older:
        older.execute(POST.format("0.10"))
        with closing(Ledger.open(url)) as ledger:
            await assert_exact_before_and_after_a_sweep(engine := engine_on(ledger, book))
            assert (await reported(engine))["operations"] > 0
            older.execute(POST.format("0.10"))
            older.execute("UPDATE counterfoil_transactions SET status = 'committed'")
            older.execute("UPDATE counterfoil_operations SET recovery = NULL WHERE recovery = 'review'")
            older.execute("UPDATE counterfoil_operations SET recovery = 'retry', complete = 0 WHERE seq = 1")
            older.execute("UPDATE counterfoil_evidence SET op = 'op'")
            await assert_exact_before_and_after_a_sweep(engine)


@pytest.fixture
def older_ledger(postgres_url, monkeypatch):
    with monkeypatch.context() as then:
        then.setattr(schema, "HEAD", "0001")
        Ledger.open(postgres_url).close()
    return postgres_url


async def test_a_migration_that_deadlocks_with_an_older_worker_starts_again_and_counts_its_rows(
    older_ledger, book
):
    with psycopg.connect(older_ledger) as older, psycopg.connect(older_ledger) as other:
        # So that the migration is the one to notice, and to be rolled back.
        older.execute("SET deadlock_timeout = '1h'")
        older.execute(POST.format(5))
        other.execute("LOCK counterfoil_evidence")
        opening = asyncio.create_task(asyncio.to_thread(Ledger.open, older_ledger))
        await eventually(lambda: other.execute(WAITING).fetchone()[0])
        writing = asyncio.create_task(asyncio.to_thread(older.execute, "DELETE FROM counterfoil_operations"))
        blocked = ("SELECT pg_blocking_pids(%s)", [older.info.backend_pid])
        await eventually(lambda: other.execute(*blocked).fetchone()[0])
        other.commit()
        await writing
    with closing(await opening) as ledger:
        assert (await reported(engine_on(ledger, book)))["balances"][0]["settled"] == "5"


async def test_roles_that_could_write_or_read_before_the_migration_still_can(older_ledger, book):
    server, name = older_ledger.rpartition("@")[2].split("/")
    with psycopg.connect(older_ledger, autocommit=True) as admin:
        for role, may in (("Writer", "SELECT, INSERT, UPDATE, DELETE"), ("Reader", "SELECT")):
            admin.execute(f"CREATE ROLE \"{role}_{name}\" LOGIN PASSWORD 'x'")
            admin.execute(f'GRANT {may} ON ALL TABLES IN SCHEMA public TO "{role}_{name}"')
        admin.execute(f'GRANT USAGE ON ALL SEQUENCES IN SCHEMA public TO "Writer_{name}"')
    Ledger.open(older_ledger).close()
    with closing(Ledger.open(f"postgresql://Writer_{name}:x@{server}/{name}")) as ledger:
        tx = (await run(engine := engine_on(ledger, book), submit("a")))["next"]["tx"]
        await assert_exact_before_and_after_a_sweep(engine)
        await answer(engine, "halt", input={"agent": "other", "by": "dana"})
        await answer(engine, "find")
        await run(engine, request("undo", intent="a", within="a", input={"transaction": tx, "by": "dana"}))
        await answer(engine, "release", input={"agent": "other", "by": "dana"})
        assert (await answer(engine, "preview_recall", state="committed"))["undo"] == []
    with closing(Ledger.open(f"postgresql://Reader_{name}:x@{server}/{name}")) as ledger:
        assert await ledger.read(read_only.identify) == ledger.id
        engine = engine_on(ledger, book)
        assert (await reported(engine))["operations"] == 1
        assert len((await answer(engine, "find", state="compensated"))["operations"]) == 1
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            await execute(ledger, "DELETE FROM counterfoil_totals")


async def test_a_writer_waits_for_no_other_and_counts_though_it_commits_during_a_fold(postgres_url, book):
    with closing(Ledger.open(postgres_url)) as ledger, psycopg.connect(postgres_url) as late:
        await execute(ledger, POST.format(1))
        late.execute(POST.format(10))
        await execute(ledger, POST.format(100))

        def fold(unit):
            read = unit.rows

            def read_then_commit(statement, **values):
                found = read(statement, **values)
                late.commit()
                return found

            unit.rows = read_then_commit
            totals.fold(unit)

        await ledger.write(fold)
        assert [each["amount"] for each in await ledger.read(lambda unit: rows(unit, tables.deltas))] == [
            "10"
        ]
        assert (await reported(engine_on(ledger, book)))["balances"][0]["settled"] == "111"


async def test_a_fold_holds_up_another_fold_and_no_step(postgres_url, book):
    folded, go_on = threading.Event(), threading.Event()

    def fold_and_wait(unit):
        totals.fold(unit)
        unit.now()
        folded.set()
        go_on.wait()

    with (
        closing(Ledger.open(postgres_url)) as ledger,
        psycopg.connect(postgres_url, autocommit=True) as admin,
    ):
        admitted = await ask(engine := engine_on(ledger, book), submit("a"))
        first = asyncio.create_task(ledger.write(fold_and_wait))
        try:
            await eventually(folded.is_set)
            assert (await finish(engine, admitted["next"]))["status"] == "committed"
            second = asyncio.create_task(ledger.write(totals.fold))
            waiting = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event = %s"
            await eventually(lambda: admin.execute(waiting, ["advisory"]).fetchone())
        finally:
            go_on.set()
        await asyncio.gather(first, second)
        await assert_exact(engine)
