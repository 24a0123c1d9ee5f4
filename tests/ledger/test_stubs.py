"""Erased and pruned rows, on every kind of ledger."""

import asyncio
import json
from contextlib import closing
from pathlib import Path

import pytest

from counterfoil.engine.requests.dispatch import ask
from counterfoil.ledger import stubs
from tests.ledger.bank import answer, records, run, submit
from tests.ledger.older import connect
from tests.support.erasing import ANN, dump
from tests.support.waiting import eventually


async def ended(engine, verb, message, **fields):
    begun = await answer(engine, verb, input=message | {"by": "dana"}, **fields)

    async def report():
        found = await answer(engine, "erasure", erasure=begun["id"])
        assert found["status"] == "completed", found
        return found

    return await eventually(report, interval=0.02)


def prune(engine):
    return ended(engine, "prune", {"before": 0})


async def test_many_repeats_during_a_prune_and_its_revival_pay_nothing_twice(url, worker, book):
    one, other = worker(url), worker(url)
    invoices = [f"invoice-{number}" for number in range(25)]
    for each in invoices:
        await run(one, submit(each, memo=ANN))
    keys = [each["key"] for each in records(book, "pay")]

    async def repeat(round):
        for each in invoices:
            reply = await run(other, submit(f"{each} {round}", invoice=each))
            assert reply["next"]["report"]["receipts"][0]["replayed"], reply
            assert (await ask(other, submit(each, memo=ANN)))["answer"]["repeated"]

    async def webhooks():
        for key in keys:
            assert (await answer(one, "evidence", input={"key": key, "outcome": "executed"}))["matched"]

    await asyncio.gather(prune(one), repeat(1))
    await asyncio.gather(webhooks(), repeat(2), prune(other))
    await prune(one)
    assert len(records(book, "pay")) == 25
    assert (await answer(one, "stats"))["transactions"] == {"committed": 75}
    assert (await answer(one, "list"))["transactions"] == []
    assert ANN not in dump(url)
    with closing(connect(url)) as db:
        books = db.execute("SELECT account, sum(amount) FROM counterfoil_v1_postings GROUP BY 1 ORDER BY 1")
        assert books.fetchall() == [("origin", -25), ("settled", 25)]


async def test_the_database_refuses_a_pruned_identity_to_a_worker_that_knows_no_stubs(url, worker):
    await run(engine := worker(url), submit("a"))
    with closing(connect(url)) as db:
        (identity,) = db.execute("SELECT identity FROM counterfoil_operations").fetchone()
        await prune(engine)
        columns = "counterfoil_operations (id, tx, seq, version, tool, state, identity, generation, body)"
        db.execute(
            f"INSERT INTO {columns} VALUES ('op_1', 'tx_1', 1, 1, 'pay', 'PREPARED', '{identity}', NULL, '')"
        )
        for binding in (
            f"INSERT INTO {columns} VALUES ('op_2', 'tx_1', 1, 1, 'pay', 'PREPARED', '{identity}', 1, '')",
            "UPDATE counterfoil_operations SET generation = 1",
        ):
            with pytest.raises(Exception, match="was pruned"):
                db.execute(binding)


def test_a_stub_that_was_stored_still_opens():
    """Its body is deflated against words in the code, so those can never change."""
    kept = json.loads(Path(__file__).with_name("stub.json").read_text())
    row = tuple(bytes.fromhex(each["hex"]) if isinstance(each, dict) else each for each in kept["row"])
    ((op, tx),) = stubs.holders_in([row])
    assert json.loads(op.to_row()) == kept["op"]
    assert tx.model_dump(mode="json", exclude_defaults=True) == kept["tx"]
