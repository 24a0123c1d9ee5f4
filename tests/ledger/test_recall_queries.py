"""Each query of a recall and of a search runs on both databases, and reads only what an index leads it to."""

import re
from contextlib import closing

from sqlalchemy.dialects import sqlite

from counterfoil.engine.actions.perform import perform
from counterfoil.engine.requests.dispatch import ask
from counterfoil.engine.upkeep import sweep
from counterfoil.ledger import postgres, recalls, search
from counterfoil.ledger.unit import Statement
from counterfoil.model import limits
from tests.ledger.bank import answer, records, run, submit
from tests.ledger.older import connect
from tests.support.waiting import eventually


async def recall(engine, tenant=None, **filters):
    preview = await answer(engine, "preview_recall", tenant=tenant, **filters)
    await answer(
        engine, "recall", tenant=tenant, agent="desk", input={"preview": preview["id"], "by": "dana"}
    )
    return preview["id"]


async def see_through(engine, name):
    """As its workflow would."""
    performed = []

    async def turn():
        nonlocal performed
        told = await answer(engine, "advance_recall", recall=name, performed=performed)
        performed = [each["id"] for each in told["actions"]]
        for action in told["actions"]:
            await perform(engine, action)
        return told["summary"]

    await eventually(turn, interval=0)
    return await answer(engine, "recall_report", recall=name)


async def test_a_recall_is_previewed_run_listed_and_cancelled(url, worker, book, monkeypatch):
    engine = worker(url)
    for intent, agent, tenant in (
        ("a", "bot", None),
        ("b", "good", None),
        ("c", "bot", None),
        ("d", "good", "north"),
    ):
        await run(engine, submit(intent, agent=agent, tenant=tenant))
    await ask(engine, submit("unsent", "wire", agent="bot"))

    first = await recall(engine, of_agent="bot")
    assert [each.id for each in await engine.ledger.read(recalls.running)] == [first]
    report = await see_through(engine, first)
    assert [len(report[each]) for each in ("undone", "withdrawn", "failed", "pending")] == [2, 1, 0, 0]

    second = await recall(engine, "north", of_agent="good")
    record = await engine.ledger.read(lambda unit: recalls.get(unit, second))
    assert await engine.ledger.read(lambda unit: recalls.next_look(unit, record)) == 0
    assert await engine.ledger.read(lambda unit: recalls.first_waiting(unit, second)) is None
    await answer(engine, "cancel_recall", input={"recall": second, "by": "dana"})
    assert len((await see_through(engine, second))["pending"]) == 1
    assert [each["invoice"] for each in records(book, "refund")] == ["c", "a"]

    undecided = (await answer(engine, "preview_recall", of_agent="good"))["id"]
    monkeypatch.setattr(limits, "RECALL_PREVIEW_SECONDS", -1)
    await sweep(engine)
    assert await engine.ledger.read(
        lambda unit: (recalls.get(unit, undecided), recalls.items(unit, undecided, 0, 9))
    ) == (None, [])

    async def listed(**fields):
        page = await answer(engine, "recalls", **fields)
        return [each["id"] for each in page["recalls"]], page["next"]

    newest, after = await listed(limit=1)
    assert (newest, await listed(after=after), await listed(tenant="north")) == (
        [second],
        ([first], None),
        ([second], None),
    )


def statements(module):
    for name, value in vars(module).items():
        values = value.values() if isinstance(value, dict) else value if isinstance(value, list) else [value]
        yield from ((name, each) for each in values if isinstance(each, Statement))


def plan_of(connection, url, statement):
    """With no statistics and no values, as for a prepared statement just after a migration."""
    if url.startswith("sqlite"):
        sql, _, names = statement.for_dialect(sqlite.dialect(paramstyle="named"))
        values = dict.fromkeys(re.findall(r":(\w+)", sql))
        return " ".join(row[3] for row in connection.execute(f"EXPLAIN QUERY PLAN {sql}", values))
    sql, _, names = statement.for_dialect(postgres._DIALECT)
    connection.execute(f"SET plan_cache_mode = force_generic_plan; PREPARE query AS {sql}", prepare=False)
    values = f"({', '.join(['NULL'] * len(names))})" if names else ""
    rows = connection.execute(f"EXPLAIN (COSTS OFF) EXECUTE query{values}", prepare=False).fetchall()
    connection.execute("DEALLOCATE query", prepare=False)
    return " ".join(line for (line,) in rows)


def test_no_query_reads_a_whole_table_and_no_search_sorts(url, worker):
    worker(url)
    searches = {"sample": search._SAMPLE, "having": search._having(2)}
    with closing(connect(url)) as connection:
        for name, statement in [*statements(recalls), *statements(search), *searches.items()]:
            plan = plan_of(connection, url, statement)
            # SQLite calls it a scan though it stops at the limit.
            assert not re.search("Seq Scan|SCAN (?!counterfoil_unindexed$)", plan), (name, plan)
            assert not (name in searches and re.search("Sort|Bitmap|TEMP B-TREE", plan)), (name, plan)
        for statement in (recalls._DUE, recalls._NEXT_LOOK, recalls._WAITING):
            assert "by_recall_stage_place" in plan_of(connection, url, statement)
