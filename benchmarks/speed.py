"""Latency and throughput. Each round runs every contender once, and a ratio is taken within its round."""

import asyncio
import gc
import statistics
import time
from collections import Counter, defaultdict
from contextlib import suppress

import psutil

from benchmarks.contenders import OURS_LOCAL, PEER, PLAIN, contenders

IN_FLIGHT = 32
LATENCY_SECONDS = 0.8
THROUGHPUT_SECONDS = 3.0
PROCESSES = {"temporal": "Temporal", "postgres": "PostgreSQL", "python": "Client and worker"}


async def latency(run, steps):
    """The median of runs one at a time, in milliseconds."""
    times = []
    while len(times) < 5 or sum(times) < LATENCY_SECONDS:
        began = time.perf_counter()
        await run(steps)
        times.append(time.perf_counter() - began)
    return 1000 * statistics.median(times)


async def throughput(run, steps):
    """Plans a second, up to the end of the last one that was started in time, and the CPU that each took."""

    async def lane():
        count = 0
        while time.perf_counter() < began + THROUGHPUT_SECONDS:
            await run(steps)
            count += 1
        return count

    before, began = cpu(), time.perf_counter()
    count = sum(await asyncio.gather(*(lane() for _ in range(IN_FLIGHT))))
    rate = count / (time.perf_counter() - began)
    # The server goes on tidying up after a burst, which the next one mustn't pay for.
    await asyncio.sleep(0.3)
    after = cpu()
    return rate, {name: 1000 * (after[name] - before[name]) / count for name in PROCESSES}


def cpu():
    """Seconds so far, by program. A server's count takes in those of its processes that have ended."""
    used = Counter(python=time.process_time())
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            used["python" if child.name().startswith("python") else child.name()] += sum(
                child.cpu_times()[:4]
            )
    return used


def against(ours, theirs):
    values = [a / b for a, b in zip(ours, theirs, strict=True)]
    return f"{statistics.median(values):.2f}x ({min(values):.2f} to {max(values):.2f})"


async def measure(deployment, new_database, sizes, rounds):
    async with contenders(deployment, new_database) as runs:
        for run in runs.values():
            await asyncio.gather(*(run(3) for _ in range(IN_FLIGHT)))
        # As a worker does. Otherwise whoever allocates the most would pay to walk everyone's imports.
        gc.freeze()
        print("| Steps | Contender | Latency, ms | Ratio | Plans/s | Ratio |\n|" + " --- |" * 6)
        used = {steps: await race(runs, steps, rounds) for steps in sizes}
        print(f"\n| Steps | CPU for a plan, ms | {' | '.join(PROCESSES.values())} |\n|" + " --- |" * 5)
        for steps in sizes:
            for name in runs:
                cells = (statistics.median(each[of] for each in used[steps][name]) for of in PROCESSES)
                print(f"| {steps} | {name} | {' | '.join(f'{each:.1f}' for each in cells)} |")
        for name in (each for each in runs if each != PEER):
            workflow = deployment.temporal.get_workflow_handle(await runs[name](3))
            # A client can hear the ending from its own worker before Temporal does.
            await workflow.result()
            print(
                f"\nHistory events for 3 steps, {name}: {len((await workflow.fetch_history()).events)}",
                end="",
            )
        print()


async def race(runs, steps, rounds):
    """Prints a row for each contender. Gives the CPU that each used, by round."""
    times, rates, used = defaultdict(list), defaultdict(list), defaultdict(list)
    for number in range(rounds):
        order = [*runs][number % len(runs) :] + [*runs][: number % len(runs)]
        for name in order:
            times[name].append(await latency(runs[name], steps))
        for name in order:
            rate, spent = await throughput(runs[name], steps)
            rates[name].append(rate)
            used[name].append(spent)
    for name in runs:
        cells = []
        for found in (times, rates):
            cells.append(f"{statistics.median(found[name]):.0f}")
            cells.append("" if name == PLAIN else against(found[name], found[PLAIN]))
        print(f"| {steps} | {name} | {' | '.join(cells)} |")
    print(
        f"| {steps} | {OURS_LOCAL}, against DBOS | | | | {against(rates[OURS_LOCAL], rates[PEER])} |",
        flush=True,
    )
    return used
