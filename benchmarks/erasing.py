"""What pruning saves, and what pruning, searching, encryption and the SQL views cost.

    python -m benchmarks.erasing

It drives a worker's engine without Temporal, so the deleting of histories isn't timed. Each ratio is of two
figures from the same run. It exits with 1 if a stub takes more than a tenth of its transaction's room.
"""

import argparse
import asyncio
import logging
import os
import statistics
import sys
import tempfile
import time
import uuid
from collections import Counter
from contextlib import ExitStack, closing, contextmanager
from datetime import UTC, datetime
from decimal import Decimal
from functools import partial
from unittest.mock import patch

import psutil

import counterfoil as cf
from counterfoil.ledger import requests, rotation, search, totals
from counterfoil.ledger.ledger import Ledger
from counterfoil.model.keyring import VARIABLE
from tests.ledger.bank import answer, request, run
from tests.ledger.older import connect
from tests.support.postgres import PostgresServer

SHAPES = {"one call": ["charge"], "four steps and a gate": ["charge", "book", "book", "mail"]}
MOST_ROOM = 0.1
AT_ONCE = 4
SECONDS_BETWEEN_SENDS = 0.02
ROUNDS, PLANS_IN_A_ROUND = 30, 10
VIEWS = ("transactions", "operations", "decisions", "postings")


def make_tool(name, effect, **options):
    @cf.tool(effect=effect, identity=["invoice"], name=name, **options)
    async def send(op: cf.Operation, invoice: str, customer: str, cents: int = 1999) -> dict:
        # As long as one of Stripe's, and as little to be squeezed.
        return {"id": f"ch_{uuid.uuid4().hex[:24]}"}

    if effect == "compensatable":
        send.compensation(name=f"undo_{name}", residue=None)(lambda op: None)
    return send


TOOLS = [
    make_tool("charge", "compensatable", amount=lambda args: (Decimal(args.cents) / 100, "USD")),
    make_tool("book", "compensatable"),
    make_tool("mail", "irreversible"),
]


class Rig:
    """Makes ledgers of one kind, and counts the CPU of this process and of their server together."""

    def __init__(self, kind, stack):
        self.stack = stack
        self.folder = stack.enter_context(tempfile.TemporaryDirectory())
        self.server = stack.enter_context(PostgresServer()) if kind == "postgresql" else None

    def url(self):
        return self.server.create_database() if self.server else f"sqlite:///{self.folder}/{uuid.uuid4()}.db"

    async def worker(self, url, key=""):
        with patch.dict(os.environ, {VARIABLE: key}):
            ledger = self.stack.enter_context(closing(Ledger.open(url)))
        await rotation.check_keys(ledger)
        return cf.Runtime(TOOLS)._engine(ledger)

    @contextmanager
    def timing(self):
        taken, wall, cpu = {}, time.perf_counter(), self._cpu()
        yield taken
        taken |= {"wall": time.perf_counter() - wall, "cpu": self._cpu() - cpu}

    def _cpu(self):
        seconds = time.process_time()
        for each in psutil.Process().children(recursive=True):
            try:
                seconds += sum(each.cpu_times()[:4])
            except psutil.NoSuchProcess:
                continue
        return seconds


async def transact(engine, tools=SHAPES["one call"]):
    """Gives its customer's address."""
    name = uuid.uuid4().hex[:10]
    intent, customer = f"order-{name}", f"c{name}@example.com"
    steps = [
        {"id": f"s{n}", "tool": tool, "args": {"invoice": f"INV-{name}-{n}", "customer": customer}}
        for n, tool in enumerate(tools)
    ]
    reply = await run(engine, request("submit", intent=intent, within=intent, plan={"steps": steps}))
    if "mail" in tools:
        [gate] = (await answer(engine, "report", intent=intent))["gates"]
        reply = await run(engine, request("approve", within=intent, input={"gate": gate["id"], "by": "dana"}))
    assert reply["next"]["report"]["status"] == "committed", reply
    return customer


async def fill(engine, count, tools=SHAPES["one call"]):
    customers = []
    for done in range(0, count, AT_ONCE):
        customers += await asyncio.gather(
            *(transact(engine, tools) for _ in range(min(AT_ONCE, count - done)))
        )
    return customers


async def prune(engine, before=0):
    report = await answer(engine, "prune", input={"before": before, "by": "dana"})
    while report["status"] == "running":
        await asyncio.sleep(0.1)
        report = await answer(engine, "erasure", erasure=report["id"])
    assert report["status"] == "completed", report
    return report["transactions"]


async def preview_erase(engine, text):
    pages = [await answer(engine, "preview_erase", text=text)]
    while pages[-1].get("next"):
        pages.append(await answer(engine, "preview_erase", text=text, after=pages[-1]["next"]))
    return sum(len(each["transactions"]) for each in pages)


async def stored_bytes(engine, url):
    """By table and by index, a month on, once the worker has caught up and free room is given back."""
    for chore in (search.index, totals.fold, partial(requests.remove_old, now=time.time() + 30 * 86400)):
        while await engine.ledger.write(chore):
            pass
    with closing(connect(url)) as db:
        if url.startswith("sqlite"):
            db.execute("VACUUM")
            return Counter(dict(db.execute("SELECT name, sum(pgsize) FROM dbstat GROUP BY name")))
        db.execute("VACUUM (FULL, ANALYZE)")
        own = "relnamespace = 'public'::regnamespace AND relkind IN ('r', 'i')"
        return Counter(dict(db.execute(f"SELECT relname, pg_table_size(oid) FROM pg_class WHERE {own}")))


def show_rate(what, count, taken):
    print(f"    {what}: {count / taken['wall']:,.0f} a second, {count / taken['cpu']:,.0f} a second of CPU")


def show_reads(rig, url):
    with closing(connect(url)) as db:
        for view in VIEWS:
            # Its rows are counted by the database, with every column worked out.
            columns = [
                each[0] for each in db.execute(f"SELECT * FROM counterfoil_v1_{view} LIMIT 0").description
            ]
            counts = ", ".join(f'count("{each}")' for each in columns)
            with rig.timing() as taken:
                for _ in range(3):
                    rows = db.execute(f"SELECT count(*), {counts} FROM counterfoil_v1_{view}").fetchone()[0]
            if rows:
                show_rate(f"Rows of counterfoil_v1_{view}", 3 * rows, taken)


async def room(rig, options):
    """Fills a ledger with each shape, reads it, searches it and prunes it. Gives the worst ratio of room."""
    worst = 0
    for shape, tools in SHAPES.items():
        count, engine = options.operations // len(tools), await rig.worker(url := rig.url())
        empty = await stored_bytes(engine, url)
        customers = await fill(engine, count, tools)
        whole = await stored_bytes(engine, url) - empty
        print(f"  {count:,} transactions of {shape}")
        show_reads(rig, url)
        with rig.timing() as taken:
            for each in customers[:3]:
                assert await preview_erase(engine, each) == 1
        show_rate("Searched", 3 * count, taken)
        with rig.timing() as taken:
            assert await prune(engine) == count
        show_rate("Pruned", count, taken)
        pruned = await stored_bytes(engine, url) - empty
        ratio = pruned.total() / whole.total()
        before, after = whole.total() / count, pruned.total() / count
        print(f"    Bytes each: {before:,.0f} whole, {after:,.0f} pruned: {ratio:.3f}")
        for name, size in pruned.most_common():
            if size > pruned.total() / 100:
                print(f"      {size / count:6,.0f} in {name}", flush=True)
        worst = max(worst, ratio)
    return worst


async def sends_beside_a_prune(rig, options):
    """The worker that sends also prunes, which is the worse case. Its quiet spells come before and after."""
    engine = await rig.worker(rig.url())
    await fill(engine, options.operations // 2)
    while await engine.ledger.write(search.index):
        pass
    before = datetime.now(UTC).isoformat()

    async def sends(goes_on):
        """From when each is due, since on SQLite a prune's unit holds the event loop."""
        taken = []
        while goes_on(taken):
            due = time.perf_counter() + SECONDS_BETWEEN_SENDS
            await asyncio.sleep(SECONDS_BETWEEN_SENDS)
            await transact(engine)
            taken.append((time.perf_counter() - due) * 1000)
        return taken

    quiet_spell = partial(sends, lambda taken: len(taken) < 150)
    quiet = await quiet_spell()
    pruning = asyncio.create_task(prune(engine, before))
    beside = await sends(lambda taken: not pruning.done())
    quiet += await quiet_spell()
    print(f"  A call, {len(quiet)} times alone and {len(beside)} times beside a prune of {await pruning:,}")
    for name, place in (("Median", 49), ("95th percentile", 94), ("99th percentile", 98)):
        alone, loaded = (
            statistics.quantiles(each, n=100, method="inclusive")[place] for each in (quiet, beside)
        )
        print(f"    {name}: {alone:.1f} ms, and {loaded:.1f} ms: {loaded / alone:.2f}x", flush=True)


async def encryption(rig, options):
    """Two ledgers take turns, at plans of three steps."""
    engines, tools = [await rig.worker(rig.url(), key) for key in ("", "k" * 32)], ["charge", "book", "book"]
    rounds = ([], [])
    for turn in range(ROUNDS + 1):
        for side in (turn % 2, 1 - turn % 2):
            with rig.timing() as taken:
                for _ in range(PLANS_IN_A_ROUND):
                    await transact(engines[side], tools)
            rounds[side].append(taken)
    print("  A step with no key, and with one")
    steps = ROUNDS * PLANS_IN_A_ROUND * len(tools)
    for name, measure in (("CPU", "cpu"), ("Time", "wall")):
        # The first round warms up.
        plain, keyed = (sum(each[measure] for each in side[1:]) * 1000 / steps for side in rounds)
        print(f"    {name}: {plain:.2f} ms, and {keyed:.2f} ms: {keyed / plain:.2f}x", flush=True)


PARTS = {"room": room, "sends": sends_beside_a_prune, "encryption": encryption}


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--operations", type=int, default=4000)
    parser.add_argument("--only", choices=["sqlite", "postgresql"])
    parser.add_argument("--part", choices=PARTS)
    options = parser.parse_args()
    logging.getLogger("counterfoil").setLevel(logging.ERROR)
    worst = 0
    for kind in [options.only] if options.only else ["sqlite", "postgresql"]:
        print(kind, flush=True)
        with ExitStack() as stack:
            rig = Rig(kind, stack)
            for part in [options.part] if options.part else PARTS:
                worst = max(worst, asyncio.run(PARTS[part](rig, options)) or 0)
        print(f"  The load average is {os.getloadavg()[0]:.1f}, on {os.cpu_count()} cores.", flush=True)
    return int(worst > MOST_ROOM)


if __name__ == "__main__":
    sys.exit(main())
