"""What must stay level as work piles up: a worker's memory, and the cost of undoing a step."""

import asyncio
import statistics
import time
import uuid
from itertools import product

import psutil

from benchmarks import steps
from benchmarks.costs import WORKER
from counterfoil.engine.probe import Probe
from counterfoil.testing import Harness

TRANSACTIONS = 20_000
STRETCH = 1000


async def memory(deployment, options):
    """Of every ten transactions, eight are a local step, one is an ordinary step, and one is open."""
    worker = psutil.Process((await deployment.spawn(WORKER)).pid)
    client, sizes = await deployment.client(), {}

    async def lane(numbers, samples):
        for number in numbers:
            if number % 10:
                await steps.run(client, "step" if number % 10 == 5 else "local", 1)
            else:
                await _open_transaction(client)
            samples.append(worker.memory_info().rss)

    for done in range(STRETCH, TRANSACTIONS + 1, STRETCH):
        numbers, samples = iter(range(STRETCH)), []
        await asyncio.gather(*(lane(numbers, samples) for _ in range(16)))
        sizes[done] = statistics.median(samples) / 1e6
        print(f"{done:,} transactions: {sizes[done]:.0f} MB", flush=True)
    for earlier in (TRANSACTIONS // 4, TRANSACTIONS // 2):
        print(f"At {TRANSACTIONS:,}, against {earlier:,}: {sizes[TRANSACTIONS] / sizes[earlier]:.2f}x")


async def undoing(deployment, options):
    """CPU from the turn to the ending, under virtual time, so that it leaves out Temporal and the disk."""
    for shape, cause in product(("chain", "parallel"), ("failure", "cancel", "undo")):
        cpu = {400: [], 2000: []}
        for count in (400, 2000, 400) * max(options.rounds // 4, 1):
            cpu[count].append(await asyncio.to_thread(_seconds_to_undo, shape, cause, count) * 1000 / count)
        short, long = map(statistics.median, cpu.values())
        figures = f"{short:.2f} ms at 400, {long:.2f} at 2,000: {long / short:.2f}x"
        print(f"CPU to undo a step, {shape}, {cause}: {figures}", flush=True)


class _Stopwatch(Probe):
    began = ended = None

    def stored(self, f, entries):
        if f.tx.turn:
            self.ended = time.process_time()
            self.began = self.began or self.ended


def _seconds_to_undo(shape, cause, count):
    plan, runtime, stopwatch = steps.plan("step", count), steps.runtime(), _Stopwatch()
    *first, last = plan["steps"]
    if shape == "parallel":
        for each in first:
            each["after"] = []
        last["after"] = [each["id"] for each in first]
    if cause != "undo":
        last["tool"] = "gated"
    runtime._probes.append(stopwatch)
    with Harness(runtime) as harness:
        report = harness.run(plan)
        if cause == "failure":
            harness.fail("gated", "decline")
            harness.client.approve(report.gates[0].id, by="dana")
        elif cause == "cancel":
            harness.client.cancel(report.intent)
        else:
            harness.client.undo(report.intent, by="dana")
        assert harness.settle(report.intent).status == "compensated"
    return stopwatch.ended - stopwatch.began


async def _open_transaction(client):
    name = uuid.uuid4().hex
    tx = await client.begin(name)
    await tx.call("local", {"name": name})
    report = await tx.commit()
    assert report.status == "committed", str(report)
