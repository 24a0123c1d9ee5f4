"""What isn't a race: takeover, memory, long plans, commits, bytes, actions, and the start of the CLI."""

import asyncio
import sqlite3
import statistics
import subprocess
import sys
import time
from contextlib import closing
from datetime import timedelta
from itertools import pairwise, product
from pathlib import Path
from urllib.request import urlopen

import psutil

from benchmarks import steps
from counterfoil.engine.probe import Probe
from counterfoil.temporal import sweeper
from tests.support.waiting import eventually

WORKER = Path(steps.__file__)
IDLE_SECONDS = 45
MONTH = timedelta(days=30)


async def takeover(deployment, options):
    """From SIGKILL of the worker that is in a tool, to another worker's lookup."""
    client = await deployment.client()
    workers = [await deployment.spawn(WORKER)]
    for tool in ("step", "local"):
        times = []
        for number in range(options.rounds):
            workers.append(await deployment.spawn(WORKER))
            (folder := deployment.folder / f"{tool}-{number}").mkdir()
            submitted = asyncio.create_task(client.submit(steps.plan(tool, 1, hang_in=str(folder))))
            sent = folder / "sent"
            pid = int(await eventually(lambda sent=sent: sent.exists() and sent.read_text(), interval=0.01))
            [victim] = [each for each in workers if each.pid == pid]
            workers.remove(victim)
            began = time.perf_counter()
            await asyncio.to_thread(victim.end)
            await eventually((folder / "looked").exists, interval=0.01)
            times.append(time.perf_counter() - began)
            assert (await (await submitted).result()).status == "committed"
        print(f"Takeover, {tool}: median {statistics.median(times):.1f} s, worst {max(times):.1f} s")


async def waiting(deployment, options):
    """A worker's memory, and its work, while transactions wait at gates."""
    worker = psutil.Process((await deployment.spawn(WORKER)).pid)
    client, left, peak = await deployment.client(), iter(range(options.waiting)), 0

    async def lane():
        nonlocal peak
        for _ in left:
            await client.submit(steps.plan("gated", 1))
            peak = max(peak, worker.memory_info().rss)

    await asyncio.gather(*(lane() for _ in range(32)))
    assert (await client.stats()).open_gates == options.waiting
    await asyncio.sleep(20)
    before = sum(worker.cpu_times()[:2])
    await asyncio.sleep(30)
    busy = (sum(worker.cpu_times()[:2]) - before) / 30
    peak = max(peak, worker.memory_info().rss)
    print(f"{options.waiting} waiting: at most {peak / 1e6:.0f} MB; then {busy:.1%} of a core, over 30 s")


async def long_plans(deployment, options):
    client = await deployment.serve(steps.runtime())
    for tool in ("step", "local"):
        await steps.run(client, tool, 20)
        clock, cpu = {100: [], 1000: []}, {100: [], 1000: []}
        for count in (100, 100, 1000, 100, 100) * max(options.rounds // 2, 1):
            began, used = time.perf_counter(), time.process_time()
            await steps.run(client, tool, count)
            clock[count].append(1000 * (time.perf_counter() - began) / count)
            cpu[count].append(1000 * (time.process_time() - used) / count)
        # CPU too, since Temporal's pause between runs could hide a step that slows down.
        for what, each in (("Time", clock), ("CPU", cpu)):
            short, long = map(statistics.median, each.values())
            print(f"{what} per step, {tool}: {short:.1f} ms at 100, {long:.1f} at 1,000: {long / short:.2f}x")


async def storage(deployment, options):
    class Counter(Probe):
        commits = 0

        def stored(self, f, entries):
            self.commits = f.version

    runtime, counter = steps.runtime(), Counter()
    runtime._probes.append(counter)
    client = await deployment.serve(runtime)
    for count in options.steps:
        before = _bytes(deployment)
        for _ in range(10):
            await asyncio.gather(*(steps.run(client, "local", count) for _ in range(20)))
        await client.find(limit=1)  # It indexes what is left.
        size = (_bytes(deployment) - before) / 200
        print(f"{count} steps: {counter.commits} ledger commits, and {size / 1000:.1f} kB of SQLite")


async def actions(deployment, options):
    """As the server counts them. The median leaves out the sweeps."""
    near = await deployment.serve(steps.runtime())
    for where, client in (("", near), (", client apart", await steps.client_apart(deployment))):
        for tool, count in product(("step", "local"), options.steps):
            totals = []
            for _ in range(4):
                await asyncio.sleep(1.5)  # The server publishes its counters once a second.
                totals.append(await asyncio.to_thread(_actions, options.metrics_url))
                await steps.run(client, tool, count)
            each = statistics.median(after - before for before, after in pairwise(totals))
            print(f"{count} steps, {tool}{where}: {each:.0f} actions")


async def standing_costs(deployment, options):
    """The actions of an idle queue, and of a slow call."""

    async def billed(work):
        await asyncio.sleep(2)
        before = await asyncio.to_thread(_actions, options.metrics_url)
        await work
        await asyncio.sleep(2)
        return await asyncio.to_thread(_actions, options.metrics_url) - before

    client = await deployment.client()
    for takeover in (2, 30):
        deployment.kill()
        await deployment.spawn(WORKER, TAKEOVER=str(takeover))
        tx = await client.begin(f"slow-{takeover}")
        count = await billed(tx.call("step", {"name": tx.intent, "takes": 10}))
        assert (await tx.commit()).status == "committed"
        print(f"A call that takes 10 s, with takeover={takeover}: {count:.0f} actions")

    idle = await billed(asyncio.sleep(IDLE_SECONDS))
    schedule = deployment.temporal.get_schedule_handle(sweeper.schedule_id(deployment.queue))
    measured, runs = await billed(schedule.trigger()), MONTH / sweeper.SCHEDULED_EVERY
    # Temporal Cloud bills a scheduled run as three, and its local activity as one more.
    month = idle * MONTH.total_seconds() / IDLE_SECONDS + runs * max(measured, 4)
    print(
        f"Idle: {idle:.0f} in {IDLE_SECONDS} s, {measured:.0f} for a scheduled run, {month:,.0f} in 30 days"
    )


async def start(deployment, options):
    commands = (
        [Path(sys.executable).with_name("counterfoil"), "--help"],
        [sys.executable, "-c", "import temporalio.client"],
    )
    times = [[_seconds(command) for command in commands] for _ in range(3 * options.rounds)]
    print(f"--help against importing temporalio.client: {statistics.median(a / b for a, b in times):.2f}x")


def _seconds(command):
    began = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - began


def _actions(url):
    with urlopen(url) as page:
        return sum(float(line.split()[-1]) for line in page if line.startswith(b"action{"))


def _bytes(deployment):
    with closing(sqlite3.connect(deployment.folder / "ledger.db")) as db:
        return db.execute(
            "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        ).fetchone()[0]
