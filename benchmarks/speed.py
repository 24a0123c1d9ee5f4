"""Latency and throughput. Each round runs every contender once, and a ratio is taken within its round."""

import asyncio
import gc
import statistics
import time

from benchmarks.contenders import OURS_LOCAL, PEER, PLAIN, contenders

IN_FLIGHT = 32
LATENCY_SECONDS = 0.8
THROUGHPUT_SECONDS = 3.0


async def latency(run, steps):
    """The median of runs one at a time, in milliseconds."""
    times = []
    while len(times) < 5 or sum(times) < LATENCY_SECONDS:
        began = time.perf_counter()
        await run(steps)
        times.append(time.perf_counter() - began)
    return 1000 * statistics.median(times)


async def throughput(run, steps):
    """Plans a second, up to the end of the last one that was started in time."""

    async def lane():
        count = 0
        while time.perf_counter() < began + THROUGHPUT_SECONDS:
            await run(steps)
            count += 1
        return count

    began = time.perf_counter()
    counts = await asyncio.gather(*(lane() for _ in range(IN_FLIGHT)))
    return sum(counts) / (time.perf_counter() - began)


def spread(values):
    return f"{statistics.median(values):.2f}x ({min(values):.2f} to {max(values):.2f})"


async def measure(deployment, dbos_url, sizes, rounds):
    async with contenders(deployment, dbos_url) as runs:
        for run in runs.values():
            await asyncio.gather(*(run(3) for _ in range(IN_FLIGHT)))
        # As a worker does. Otherwise whoever allocates the most would pay to walk everyone's imports.
        gc.freeze()
        print("| Steps | | Latency, ms | against plain | Plans/s | against plain |\n|" + " --- |" * 6)
        for steps in sizes:
            found = {(name, how): [] for name in runs for how in (latency, throughput)}
            for number in range(rounds):
                order = [*runs][number % len(runs) :] + [*runs][: number % len(runs)]
                for how in (latency, throughput):
                    for name in order:
                        found[name, how].append(await how(runs[name], steps))
                        # The server goes on tidying up after a burst, which the next one mustn't pay for.
                        await asyncio.sleep(0.3 if how is throughput else 0)

            def against(name, other, how, found=found):
                return spread([a / b for a, b in zip(found[name, how], found[other, how], strict=True)])

            for name in runs:
                cells = []
                for how in (latency, throughput):
                    cells.append(f"{statistics.median(found[name, how]):.0f}")
                    cells.append("" if name == PLAIN else against(name, PLAIN, how))
                print(f"| {steps} | {name} | {' | '.join(cells)} |", flush=True)
            print(f"| {steps} | {OURS_LOCAL}, against DBOS | | | | {against(OURS_LOCAL, PEER, throughput)} |")
        for name in (each for each in runs if each != PEER):
            history = await deployment.temporal.get_workflow_handle(await runs[name](3)).fetch_history()
            print(f"\nHistory events for 3 steps, {name}: {len(history.events)}", end="")
        print()
