"""A runtime whose provider is a file, and a way to drive its engine with no Temporal.

As a program, it is one of the racing processes: it reads a line of work, and writes a line of replies.
"""

import asyncio
import json
import sys
import time
import uuid
from decimal import Decimal
from pathlib import Path

import counterfoil as cf
from counterfoil.engine.actions.perform import perform
from counterfoil.engine.probe import Probe
from counterfoil.engine.requests.dispatch import ask
from counterfoil.ledger.ledger import Ledger


def record(op, action, **fields):
    with op.deps.open("a") as book:
        book.write(json.dumps({"action": action, "key": op.key, "intent": op.intent, **fields}) + "\n")
    return {"id": f"ref-{op.key}", **fields}


def records(book, action):
    lines = book.read_text().splitlines() if book.exists() else []
    return [each for each in map(json.loads, lines) if each["action"] == action]


@cf.tool(
    effect="compensatable",
    identity=["invoice"],
    cosmetic=["memo"],
    amount=lambda args: (args.dollars, "USD"),
    locks=lambda args: args.accounts,
)
async def pay(
    op: cf.Operation,
    invoice: str,
    dollars: Decimal = Decimal(1),
    memo: str = "",
    accounts: tuple[str, ...] = (),
) -> dict:
    if memo == "lose the answer":
        raise TimeoutError
    return record(op, "pay", invoice=invoice, memo=memo)


@pay.compensation(residue=None)
async def refund(op: cf.Operation) -> dict:
    return record(op, "refund", invoice=op.undoes.args.invoice)


@cf.tool(effect="irreversible", identity=["invoice"])
async def wire(op: cf.Operation, invoice: str) -> dict:
    return record(op, "wire", invoice=invoice)


def engine_on(ledger, book):
    policy = cf.Policy(budgets=[cf.Budget(name="daily", limit=100, currency="USD", window=86400)])
    return cf.Runtime([pay, wire], policy=policy, deps=book, busy_wait=0)._engine(ledger)


def request(verb, **fields):
    return {"v": 1, "verb": verb, "id": uuid.uuid4().hex, "agent": "agent", **fields}


def submit(intent, tool="pay", *, agent="agent", tenant=None, **args):
    plan = {"steps": [{"id": "only", "tool": tool, "args": {"invoice": intent, **args}}]}
    within = f"{tenant}::{intent}" if tenant else intent
    return request("submit", intent=intent, plan=plan, within=within, agent=agent, tenant=tenant)


async def finish(engine, word):
    """Perform what a workflow would, until there is nothing to do but wait."""
    while word.get("actions"):
        word = (await perform(engine, word["actions"][0]))["next"]
    return word


async def run(engine, message):
    reply = await ask(engine, message)
    return reply | {"next": await finish(engine, reply["next"])}


async def answer(engine, verb, **fields):
    reply = await ask(engine, request(verb, **fields))
    assert "answer" in reply, reply
    return reply["answer"]


class Dawdle(Probe):
    """Holds each change open between its writes and its commit, so that racers really do overlap."""

    def storing(self, f, entries):
        time.sleep(0.01)


async def race():
    opened = engine = None
    print("ready", flush=True)
    for line in sys.stdin:
        url, book, work = json.loads(line)
        if opened != url:
            if engine:
                engine.ledger.close()
            opened, engine = url, engine_on(Ledger.open(url), Path(book))
            engine.probes = [Dawdle()]
        ways = {"ask": ask, "perform": perform, "run": run}
        replies = await asyncio.gather(*(ways[way](engine, message) for way, message in work))
        print(json.dumps(replies), flush=True)


if __name__ == "__main__":
    asyncio.run(race())
