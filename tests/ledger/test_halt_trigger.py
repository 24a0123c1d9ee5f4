"""The database itself refuses to store a claim of a halted agent's, since an older worker knows no halts."""

import json
import logging
import sqlite3
from contextlib import closing

import psycopg

from counterfoil.engine.actions.perform import perform
from counterfoil.engine.probe import Probe
from counterfoil.engine.requests.dispatch import ask
from tests.ledger.bank import answer, finish, records, request, run, submit
from tests.ledger.older import connect

TURNED = {"turn": {"reason": "cancelled"}}
# By intent: the fields of an operation of bot's in north, those of its transaction, and whether it is held.
CLAIMS = {
    "step": ({}, {}, True),
    "retry": ({"state": "NOT_EXECUTED"}, {}, True),
    "resend": ({"state": "RECONCILING"}, {}, True),
    "confirm": ({"role": "confirm"}, {}, True),
    "newer format": ({"role": "step.2"}, {}, True),
    "capitals": ({"agent": "BOT"}, {"agent": "BOT"}, True),
    "handed on": ({}, {"agent": "other"}, True),
    "taken over": ({"agent": "other"}, {}, True),
    "arguments like fields": ({"terms": {"args": {"role": "fix", "agent": "other"}}}, {}, True),
    "nul": ({"terms": {"args": {"a": "\x00", "b": "\\u0000"}}}, {"goal": "\x00"}, True),
    "halted in every tenant": ({"agent": "rogue"}, {"agent": "rogue", "tenant": "south"}, True),
    "halted with no tenant": ({"agent": "rogue"}, {"agent": "rogue", "tenant": None}, True),
    "compensation": ({"role": "undo"}, {}, False),
    "correction": ({"role": "fix.2"}, {}, False),
    "resend to be undone": ({"state": "RECONCILING"}, TURNED, False),
    "resend to be recalled": ({"state": "RECONCILING", "recall": "recall_1"}, {}, False),
    "call that has left": ({"state": "DISPATCHED"}, {}, False),
    "other agent": ({"agent": "other"}, {"agent": "other"}, False),
    "other tenant": ({}, {"tenant": "south"}, False),
    "no tenant": ({}, {"tenant": None}, False),
}


def add(older, name, op, tx):
    op, tx = {"agent": "bot", "state": "PREPARED"} | op, {"agent": "bot", "tenant": "north"} | tx
    tenant = f"'{tx['tenant']}'" if tx["tenant"] else "NULL"
    older.execute(
        "INSERT INTO counterfoil_transactions "
        "(id, workflow, tenant, agent, status, created_at, version, body) "
        f"VALUES ('{name}', '{name}', {tenant}, '{tx['agent']}', 'running', 0, 1, '{json.dumps(tx)}')"
    )
    older.execute(
        "INSERT INTO counterfoil_operations (id, tx, seq, version, tenant, tool, state, body) "
        f"VALUES ('{name}', '{name}', 1, 1, {tenant}, 'pay', '{op['state']}', '{json.dumps(op)}')"
    )


def is_refused(older, name, state="DISPATCHED"):
    try:
        older.execute(f"UPDATE counterfoil_operations SET state = '{state}' WHERE id = '{name}'")
    except (sqlite3.IntegrityError, psycopg.errors.SerializationFailure) as error:
        return "is halted" in str(error)
    return False


async def test_it_refuses_just_the_claims_that_a_halt_holds_until_the_release(url, worker):
    engine, halted = worker(url), {"Bot": "north", "rogue": None}
    for agent, tenant in halted.items():
        await answer(engine, "halt", tenant=tenant, input={"agent": agent, "tenant": tenant, "by": "dana"})
    with closing(connect(url)) as older:
        for name, (op, tx, _) in CLAIMS.items():
            add(older, name, op, tx)
        assert {name: is_refused(older, name) for name in CLAIMS} == {
            name: held for name, (_, _, held) in CLAIMS.items()
        }
        assert not is_refused(older, "step", "REJECTED")

        for agent, tenant in halted.items():
            await answer(
                engine, "release", tenant=tenant, input={"agent": agent, "tenant": tenant, "by": "dana"}
            )
        assert [name for name in CLAIMS if is_refused(older, name)] == []


async def test_a_real_compensation_is_sent_and_a_real_step_is_refused(url, worker, book):
    engine = worker(url)
    paid = await run(engine, submit("paid"))
    [waiting] = (await ask(engine, submit("waiting")))["next"]["actions"]
    await answer(engine, "halt", input={"agent": "agent", "by": "dana"})
    undo = {"transaction": paid["next"]["tx"], "by": "dana"}
    await run(engine, request("undo", intent="paid", within="paid", agent="desk", input=undo))
    assert [each["invoice"] for each in records(book, "refund")] == ["paid"]
    with closing(connect(url)) as older:
        assert is_refused(older, waiting["subject"])


async def test_a_claim_that_a_halt_overtakes_is_held_and_is_no_failure(postgres_url, worker, book, caplog):
    engine, halt = worker(postgres_url), {"agent": "agent", "by": "dana"}
    await answer(engine, "halt", input=halt)
    with psycopg.connect(postgres_url) as halting:
        row = halting.execute("DELETE FROM counterfoil_halts RETURNING *").fetchone()
        halting.commit()
        [send] = (await ask(engine, submit("a")))["next"]["actions"]
        halting.execute("INSERT INTO counterfoil_halts VALUES (%s, %s, %s, %s)", row)
        tries = []

        class HaltBeforeTheCommit(Probe):
            def storing(self, f, entries):
                tries.append(f.ops[send["subject"]].state)
                halting.commit()

        engine.probes = [HaltBeforeTheCommit()]
        caplog.clear()
        reply = await perform(engine, send)
        engine.probes = []

    assert tries == ["DISPATCHED", "PREPARED"]
    assert (reply["next"].get("actions", []), records(book, "pay")) == ([], [])
    assert [each.getMessage() for each in caplog.records if each.levelno >= logging.WARNING] == []
    [receipt] = (await answer(engine, "report", intent="a"))["receipts"]
    assert (receipt["halted_by"], receipt["attempts"]) == ("dana", 0)

    await answer(engine, "release", input=halt)
    await finish(engine, (await ask(engine, request("advance", within="a", signal=True)))["next"])
    assert len(records(book, "pay")) == 1
