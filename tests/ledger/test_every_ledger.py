"""What holds on SQLite, on PostgreSQL and in the simulator's store alike."""

import asyncio
from decimal import Decimal

import pytest
from sqlalchemy import text

from counterfoil.engine.actions.perform import perform
from counterfoil.engine.requests.dispatch import ask
from counterfoil.engine.upkeep import sweep
from counterfoil.ledger import evidence, operations, overview, registry
from counterfoil.ledger.shared import Shared
from counterfoil.ledger.unit import Statement
from counterfoil.model.records import Charge
from tests.ledger.bank import answer, engine_on, finish, records, request, run, submit


async def pages(engine, verb, *sections, **fields):
    found, after = [], None
    while True:
        page = await answer(engine, verb, limit=2, after=after, **fields)
        found += [each for section in sections for each in page[section]]
        if not (after := page.get("next")):
            return found


async def test_a_worker_with_no_cache_reads_exactly_what_another_stored(engine, book):
    memo = "nul \x00, quote ', percent %s, colon :name, \U0001f4b8"
    await run(engine, submit("it's 100% :odd", memo=memo, dollars="0.10"))
    other = engine_on(engine.ledger.twin(), book)
    report = await answer(other, "report", intent="it's 100% :odd")
    assert report == await answer(engine, "report", intent="it's 100% :odd")
    assert (report["status"], report["receipts"][0]["result"]["memo"]) == ("committed", memo)


async def test_a_stale_cache_catches_up_with_another_workers_changes(engine, book):
    word = (await ask(engine, submit("a", "wire")))["next"]
    other = engine_on(engine.ledger.twin(), book)
    [gate] = (await answer(other, "inbox"))["gates"]
    await answer(other, "deny", input={"gate": gate["id"], "by": "dana"})
    report = await answer(engine, "report", intent="a")
    assert (word["status"], report["status"], report["gates"]) == ("awaiting_approval", "rejected", [])


async def test_a_change_that_raises_leaves_nothing_in_the_ledger_or_the_cache(engine):
    await ask(engine, submit("a"))

    def spoil(f):
        f.update(goal="changed")
        f.shared.take_lock("lock", f.tx.id)
        raise KeyError

    with pytest.raises(KeyError):
        await engine.change(engine.by_workflow("a"), spoil)
    found = await engine.read(engine.by_workflow("a"), lambda f: (f.tx.goal, f.shared.lock_holder("lock")))
    assert found == ("", None)


async def test_an_action_that_comes_twice_sends_once(engine, book):
    [send] = (await ask(engine, submit("a")))["next"]["actions"]
    await perform(engine, send)
    await perform(engine_on(engine.ledger.twin(), book), send)
    assert len(records(book, "pay")) == 1


async def test_an_identity_is_replayed_until_undone_and_then_gets_a_new_key(engine, book):
    first = (await run(engine, submit("a", invoice="I")))["next"]
    assert (await run(engine, submit("b", invoice="I")))["next"]["report"]["receipts"][0]["replayed"]
    assert (await ask(engine, submit("c", invoice="I", dollars=2)))["refusal"]["code"] == "conflict"
    assert (await answer(engine, "undo_preview", intent="a"))["relied_on_by"] == ["b"]
    undo = request("undo", intent="a", within="a", input={"transaction": first["tx"], "by": "dana"})
    assert (await run(engine, undo))["next"]["status"] == "compensated"
    await run(engine, submit("c", invoice="I", dollars=2))
    assert len({each["key"] for each in records(book, "pay")}) == 2


async def test_tenants_share_no_identity_and_see_only_their_own(engine, book):
    for tenant in ("north", "south"):
        await run(engine, submit("a", tenant=tenant))
        await run(engine, submit("gated", "wire", tenant=tenant))
    assert len({each["key"] for each in records(book, "pay")}) == 2
    [gate] = await pages(engine, "inbox", "gates", tenant="north")
    decision = request("approve", tenant="south", input={"gate": gate["id"], "by": "dana"})
    assert (await ask(engine, decision))["refusal"]["code"] == "not_found"
    assert {each["tenant"] for each in await pages(engine, "list", "transactions", tenant="south")} == {
        "south"
    }
    assert (await answer(engine, "stats", tenant="north"))["operations"] == 1
    assert (await answer(engine, "exposure", tenant="north"))["balances"][0]["settled"] == "1"


async def test_a_lock_is_held_until_its_transaction_ends(engine):
    word = (await ask(engine, submit("a", accounts=["x"])))["next"]
    assert (await ask(engine, submit("b", accounts=["y", "x"])))["refusal"]["code"] == "busy"
    assert "answer" in await run(engine, submit("c", accounts=["y"]))
    await finish(engine, word)
    assert "answer" in await ask(engine, submit("b", accounts=["y", "x"]))


async def test_a_budget_gets_back_what_was_never_sent(engine):
    await ask(engine, submit("a", dollars=60))
    assert (await ask(engine, submit("b", dollars=41)))["refusal"]["code"] == "limit"
    await answer(engine, "cancel", intent="a")
    assert "answer" in await ask(engine, submit("b", dollars=100))


async def test_spending_leaves_a_window_no_earlier_than_it_should(ledger):
    charge, at = Charge(budget="b", bucket="b", units=2**40, limit=0, window=600), 1.8e9 + 1
    await ledger.write(lambda unit: Shared(unit, ledger.id).spend(charge, at, 1))
    spent = await ledger.read(
        lambda unit: [Shared(unit, "").spent(charge, at + age) for age in (0, 600, 611)]
    )
    assert spent == [2**40, 2**40, 0]


async def test_postings_balance_exactly_and_an_unknown_payment_stays_in_transit(engine):
    for number in range(3):
        await run(engine, submit(f"paid-{number}", dollars="0.1"))
    await run(engine, submit("lost", dollars="0.07", memo="lose the answer"))
    exposure = await answer(engine, "exposure")
    [balance] = exposure["balances"]
    found = [Decimal(balance[each]) for each in ("origin", "in_transit", "settled")]
    assert found == [Decimal("-0.37"), Decimal("0.07"), Decimal("0.3")]
    assert [(each["tool"], each["count"]) for each in exposure["in_transit"]] == [("pay", 1)]
    assert await engine.ledger.read(operations.tools_in_use) == ["pay"]
    assert [*await engine.ledger.read(overview.active)] == ["lost"]


async def test_pages_give_each_row_once_and_in_order(engine):
    intents = [f"t{number}" for number in range(7)]
    for number, intent in enumerate(intents):
        await run(engine, submit(intent, "wire" if number % 2 else "pay", agent=f"agent-{number % 3}"))
        await answer(engine, "evidence", input={"key": intent, "outcome": "executed"})

    async def listed(**filters):
        return [each["intent"] for each in await pages(engine, "list", "transactions", **filters)]

    assert await listed() == intents[::-1]
    assert await listed(status="committed", of_agent="agent-0") == ["t6", "t0"]
    assert [each["intent"] for each in await pages(engine, "inbox", "gates")] == intents[1::2]
    assert [each["key"] for each in await pages(engine, "unmatched", "evidence")] == intents


async def test_evidence_that_was_filed_just_before_a_crash_is_matched_by_the_sweep(engine):
    await run(engine, submit("lost", memo="lose the answer"))
    key = (await answer(engine, "report", intent="lost"))["receipts"][0]["key"]
    await answer(engine, "evidence", input={"key": "another", "outcome": "executed"})

    def file_only(unit):
        [piece] = evidence.unmatched(unit, None, (0, ""), 9)
        evidence.file(unit, piece._replace(id="ev_early", key=key))

    await engine.ledger.write(file_only)
    await sweep(engine)
    assert (await answer(engine, "report", intent="lost"))["status"] == "committed"
    assert [each["key"] for each in await pages(engine, "unmatched", "evidence")] == ["another"]


@pytest.mark.parametrize("table", ["counterfoil_journal", "counterfoil_postings"])
async def test_the_database_itself_refuses_to_rewrite_history(engine, table):
    await run(engine, submit("a"))
    everything = Statement(text(f"SELECT * FROM {table} ORDER BY id"))
    before = await engine.ledger.read(lambda unit: unit.rows(everything))
    changes = [f"UPDATE {table} SET at = 0", f"DELETE FROM {table}"]
    if engine.ledger.database.engine.name == "postgresql":
        changes.append(f"TRUNCATE {table}")
    for change in map(Statement, map(text, changes)):
        with pytest.raises(Exception, match="append-only"):
            await engine.ledger.write(lambda unit, change=change: unit.run(change))
    assert await engine.ledger.read(lambda unit: unit.rows(everything)) == before != []


async def test_pausing_a_tool_keeps_its_identity(ledger):
    await ledger.write(lambda unit: registry.set_identity(unit, "pay", "x"))
    await ledger.write(lambda unit: registry.set_paused(unit, "pay", "dana"))
    assert await ledger.read(registry.paused) == {"pay": "dana"}
    await ledger.write(lambda unit: registry.set_paused(unit, "pay", None))
    assert [await ledger.read(each) for each in (registry.paused, registry.identities)] == [{}, {"pay": "x"}]


async def test_many_requests_at_once_all_get_a_connection(engine, book):
    replies = await asyncio.gather(*(run(engine, submit(f"t{number}")) for number in range(40)))
    assert {reply["next"]["status"] for reply in replies} == {"committed"}
    assert len(records(book, "pay")) == 40
