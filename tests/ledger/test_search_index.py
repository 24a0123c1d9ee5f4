"""The search index holds the words of every operation, whoever wrote it and whichever worker indexes it."""

import asyncio
import json
import threading
from contextlib import closing

import psycopg
import pytest

import counterfoil as cf
from counterfoil.core.search import words_of
from counterfoil.engine import indexing
from counterfoil.engine.requests.dispatch import ask
from counterfoil.ledger import search, tables
from counterfoil.ledger.unit import Statement
from counterfoil.model.op_record import Op
from tests.ledger.bank import answer, finish, request, run, submit
from tests.ledger.older import connect, restore
from tests.released.test_releases_still_open import RELEASES, stored
from tests.support.waiting import eventually

RESPELL = (
    "UPDATE counterfoil_operations SET body = replace(body, '\"{0}\"', '\"{1}\"') WHERE body LIKE '%\"{0}\"%'"
)
WAITING_FOR_THE_INDEX = (
    "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'"
)


async def find(engine, text=None, **filters):
    return (await answer(engine, "find", text=text, **filters))["operations"]


async def invoices(engine, text=None, **filters):
    return [each["args"]["invoice"] for each in await find(engine, text, **filters)]


async def assert_exact(engine):
    """It has each word of each operation once, and nothing else."""

    def compare(unit):
        def rows(table):
            return [
                dict(zip(table.c.keys(), row, strict=True)) for row in unit.rows(Statement(table.select()))
            ]

        intents = {each["id"]: json.loads(each["body"])["intent"] for each in rows(tables.transactions)}
        expected = [
            (word, op.requested_at, op.id)
            for row in rows(tables.operations)
            for op in [Op.from_row(row["body"])]
            for word in words_of(op, row["tenant"], intents[row["tx"]])
        ]
        assert sorted(unit.rows(Statement(tables.words.select()))) == sorted(expected)
        assert {each["op"] for each in rows(tables.indexed)} == {op for _, _, op in expected}
        assert rows(tables.unindexed) == []

    await indexing.catch_up(engine)
    await engine.ledger.read(compare)


async def test_each_database_finds_the_same(url, worker):
    engine = worker(url)
    paid = await run(engine, submit("Straße 1"))
    await run(engine, submit("b", agent="Bot", memo="shared") | {"labels": {"prompt": "v42"}})
    await run(engine, submit("c", agent="Bot", tenant="north", memo="Shared", dollars="2.50"))
    gated = await ask(engine, submit("d", "wire"))
    newest, *_, oldest = every = await find(engine)
    for filters, expected in [
        ({}, ["d", "c", "b", "Straße 1"]),
        ({"text": "STRASSE 1"}, ["Straße 1"]),
        ({"text": "strasse"}, ["Straße 1"]),
        ({"text": "1 strasse"}, []),
        ({"text": oldest["provider_reference"]}, ["Straße 1"]),
        ({"text": oldest["key"]}, ["Straße 1"]),
        ({"text": "shared"}, ["c", "b"]),
        ({"text": "shared", "tenant": "north"}, ["c"]),
        ({"text": "shared", "tenant": "south"}, []),
        ({"of_agent": "bot", "tool": "pay", "with_labels": {"prompt": "V42"}, "since": "1h"}, ["b"]),
        ({"of_agent": "bot", "tool": "wire"}, []),
        ({"state": "prepared"}, ["d"]),
        ({"until": "1h"}, []),
    ]:
        assert await invoices(engine, **filters) == expected, filters
    paged, after = [], None
    for _ in every:
        page = await answer(engine, "find", limit=1, after=after)
        paged, after = paged + page["operations"], page["next"]
    assert (paged, after) == (every, None)

    # The first changes its time as well as its state.
    await run(engine, request("approve", within="d", input={"gate": newest["gate"], "by": "dana"}))
    await finish(engine, gated["next"])
    await run(
        engine,
        request(
            "undo",
            within="Straße 1",
            intent="Straße 1",
            input={"transaction": paid["next"]["tx"], "by": "dana"},
        ),
    )
    assert await invoices(engine, state="prepared") == []
    assert await invoices(engine, state="compensated") == ["Straße 1"]
    await assert_exact(engine)


@pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)
async def test_a_released_ledger_is_searched_and_so_is_what_its_workers_go_on_writing(
    release, url, worker, tmp_path, monkeypatch
):
    restore(release, url, tmp_path, monkeypatch)
    monkeypatch.setattr(search, "CHANGES_AT_ONCE", 7)
    receipts = [each for report in stored(release, "reports").values() for each in report["receipts"]]

    async def ids(text=None):
        return {each["operation_id"] for each in await find(engine, text, limit=500)}

    with closing(connect(url)) as older:
        older.execute(RESPELL.format("P4", "P4-changed"))
        engine = worker(url)
        assert await ids() >= {each["operation_id"] for each in receipts} != set()
        assert (
            await ids("CH_a")
            >= {each["operation_id"] for each in receipts if each["provider_reference"] == "ch_A"}
            != set()
        )
        [parcel] = await ids("p4-changed")

        older.execute(RESPELL.format("P4-changed", "P4"))
        # This one was prepared before there were triggers.
        older.execute(RESPELL.format("P4", "P4-changed"))
        older.execute(RESPELL.format("P4-changed", "P4-moved"))
        older.execute(
            "INSERT INTO counterfoil_operations (id, tx, seq, version, tool, state, body) "
            "SELECT 'op_new', tx, 99, version, tool, state, replace(body, id, 'op_new') "
            f"FROM counterfoil_operations WHERE id = '{parcel}'"
        )
        engine.ledger = engine.ledger.twin()
        assert (await ids("p4-changed"), await ids("p4-moved")) == (set(), {parcel, "op_new"})
        await assert_exact(engine)
        older.execute("DELETE FROM counterfoil_operations WHERE id = 'op_new'")
        await assert_exact(engine)


async def test_workers_that_index_at_once_beside_writers_miss_and_double_nothing(url, worker, monkeypatch):
    monkeypatch.setattr(search, "CHANGES_AT_ONCE", 2)
    monkeypatch.setattr(indexing, "PATIENCE", 600)
    engines = [worker(url), worker(url)]

    async def write_and_find(number):
        for intent in (f"{number}x{each}" for each in range(2)):
            admitted = await ask(engines[number % 2], submit(intent, dollars=0))
            assert await invoices(engines[0], intent, state="prepared") == [intent]
            await finish(engines[number % 2], admitted["next"])
            assert await invoices(engines[1], intent, state="committed") == [intent]

    await asyncio.gather(*map(write_and_find, range(4)))
    await assert_exact(engines[0])


async def test_a_change_that_commits_behind_later_ones_is_found(postgres_url, worker):
    engine = worker(postgres_url)
    for intent in "abcd":
        await run(engine, submit(intent, memo=f"old-{intent}"))
    with psycopg.connect(postgres_url) as late, closing(connect(postgres_url)) as prompt:
        late.execute(RESPELL.format("old-a", "new-a"))
        prompt.execute(RESPELL.format("old-b", "new-b"))
        assert (await invoices(engine, "new-a"), await invoices(engine, "new-b")) == ([], ["b"])
        late.commit()
        assert await invoices(engine, "new-a") == ["a"]

        def index(unit):
            read = unit.rows

            def read_then_commit(statement, **values):
                found = read(statement, **values)
                late.commit()
                return found

            unit.rows = read_then_commit
            search.index(unit)

        prompt.execute(RESPELL.format("old-c", "new-c"))
        late.execute(RESPELL.format("new-a", "newer-a"))
        prompt.execute(RESPELL.format("old-d", "new-d"))
        await engine.ledger.write(index)
        assert await invoices(engine, "newer-a") == ["a"]
    await assert_exact(engine)


@pytest.mark.parametrize("commits", [True, False])
async def test_a_search_waits_for_what_another_worker_is_indexing(postgres_url, worker, commits):
    engine, indexed, go_on = worker(postgres_url), threading.Event(), threading.Event()

    def index_and_wait(unit):
        search.index(unit)
        unit.now()
        unit.keep = commits
        indexed.set()
        go_on.wait()

    await run(engine, submit("a"))
    other = asyncio.create_task(engine.ledger.write(index_and_wait))
    try:
        await eventually(indexed.is_set)
        searching = asyncio.create_task(invoices(engine, "a"))
        with closing(connect(postgres_url)) as admin:
            await eventually(lambda: admin.execute(WAITING_FOR_THE_INDEX).fetchone())
    finally:
        go_on.set()
    assert (await asyncio.gather(other, searching))[1] == ["a"]
    await assert_exact(engine)


@pytest.mark.parametrize("is_emptied_first", [False, True])
async def test_a_search_does_not_wait_for_changes_that_keep_coming(
    is_emptied_first, worker, tmp_path, monkeypatch
):
    """SQLite starts the ids again once another worker has emptied the queue."""
    engine, index, units = worker(f"sqlite:///{tmp_path / 'ledger.db'}"), search.index, []
    await run(engine, submit("a"))

    def index_beside_a_writer(unit):
        units.append(unit)
        while is_emptied_first and index(unit):
            pass
        unit.run(Statement(tables.operations.update().values(seq=tables.operations.c.seq)))
        return index(unit)

    monkeypatch.setattr(search, "CHANGES_AT_ONCE", 2 if is_emptied_first else 1)
    monkeypatch.setattr(search, "index", index_beside_a_writer)
    assert await invoices(engine, "a") == ["a"]
    assert len(units) <= 3


async def test_a_worker_indexes_with_no_search_and_goes_on_after_a_failure(worker, tmp_path, monkeypatch):
    engine, index = worker(f"sqlite:///{tmp_path / 'ledger.db'}"), search.index
    failures = [RuntimeError(), cf.Unavailable("It is down.")]

    def fail_at_first(unit):
        if failures:
            raise failures.pop()
        return index(unit)

    async def is_indexed():
        return await engine.ledger.read(search.backlog) is None

    await run(engine, submit("a"))
    monkeypatch.setattr(indexing, "EVERY_SECONDS", 0.001)
    monkeypatch.setattr(search, "CHANGES_AT_ONCE", 1)
    monkeypatch.setattr(search, "index", fail_at_first)
    chore = asyncio.create_task(indexing.keep_indexing(engine))
    try:
        await eventually(is_indexed)
    finally:
        chore.cancel()
    await assert_exact(engine)


@cf.tool(effect="idempotent", identity="transaction", dedupes_for=60, residue=None)
async def keep(value: object) -> dict:
    return {"id": "ref\x00"}


def keeping(intent, value):
    plan = {"steps": [{"id": "only", "tool": "keep", "args": {"value": value}}]}
    return request("submit", intent=intent, within=intent, plan=plan)


async def test_awkward_values_are_found_and_a_unit_takes_only_so_many_words(url, worker, monkeypatch):
    monkeypatch.setattr(indexing, "PATIENCE", 600)
    engine = cf.Runtime([keep])._engine(worker(url).ledger)
    values = {
        "many": [*range(10_000)],
        "nul": ["a\x00b", "beside nul"],
        "long": ["x" * 65_000, "beside long"],
        "odd": {"🧾": [1e308, -0.0, True, "", " ", "\u200b", "'%_\\", "🧾"]},
    }
    for intent, value in values.items():
        assert (await run(engine, keeping(intent, value)))["next"]["status"] == "committed"
    assert "refusal" in await ask(engine, keeping("surrogate", "\ud800"))

    await engine.ledger.write(search.index)
    assert len(await engine.ledger.read(lambda unit: unit.rows(Statement(tables.indexed.select())))) == 1
    for text, intent in {
        "9999": "many",
        "beside nul": "nul",
        "beside long": "long",
        "'%_\\": "odd",
        "🧾": "odd",
    }.items():
        assert [each["intent"] for each in await find(engine, text)] == [intent]
    for text in ("a\x00b", "\ud800", "x" * 65_000):
        reply = await ask(engine, request("find", text=text))
        assert "answer" in reply or reply["refusal"]["code"] in ("invalid_args", "limit")
    await assert_exact(engine)


async def test_an_operation_that_cannot_be_read_is_logged_and_holds_up_no_other(url, worker, caplog):
    engine = worker(url)
    for intent in "ab":
        await run(engine, submit(intent, memo=f"memo-{intent}"))
    with closing(connect(url)) as other:
        other.execute(RESPELL.format("memo-a", 'secret"!"'))
        assert await invoices(engine) == ["b"]
        [logged] = [each.getMessage() for each in caplog.records if each.levelname == "ERROR"]
        assert "can't be indexed" in logged
        assert "secret" not in logged
        other.execute(RESPELL.format('secret"!"', "memo-a"))
    assert await invoices(engine) == ["b", "a"]
    await assert_exact(engine)
