"""Far more plans at once than one worker can run, from a client in another process."""

import asyncio
import statistics
import time
from collections import Counter

from benchmarks import steps

SMALL = 100
PROVIDER_SECONDS = 0.2


async def burst(deployment, options):
    worker, client = await deployment.spawn(steps.__file__), await deployment.client()
    print("| Steps | Plans at once | Errors | Plans/s | Ratio | Slowest read, s |\n|" + " --- |" * 6)
    for tool in options.tools:
        await _at_once(client, tool, SMALL)
        # The dev server slows down as its database fills, so the small bursts are on both sides of the large.
        sizes = (SMALL, SMALL, options.burst, SMALL, SMALL)
        found = [await _at_once(client, tool, count) for count in sizes]
        errors, rate, read = found.pop(2)
        failed, rates, reads = zip(*found, strict=True)
        small = f"{statistics.mean(rates[:2]):.1f} before, {statistics.mean(rates[2:]):.1f} after"
        print(f"| {tool} | {SMALL} | {sum(failed)} | {small} | | {max(reads):.1f} |")
        ratio = rate / statistics.mean(rates)
        print(f"| {tool} | {options.burst:,} | {errors} | {rate:.1f} | {ratio:.2f}x | {read:.1f} |")
    log = worker.log.read_text()
    print(f"\nOutcomes that became unknown: {log.count(' UNKNOWN ')}. Warnings logged: {log.count('WARN')}.")


async def _at_once(client, tool, count):
    """The errors, the plans committed in a second, and the slowest of the reads that were made meanwhile."""
    began, reads = time.perf_counter(), [0.0]
    plans = (steps.run(client, tool, 3, takes=PROVIDER_SECONDS) for _ in range(count))
    running = asyncio.gather(*plans, return_exceptions=True)

    async def keep_reading():
        while True:
            await asyncio.sleep(2)
            asked = time.perf_counter()
            await client.inbox()
            reads.append(time.perf_counter() - asked)

    async with asyncio.TaskGroup() as group:
        reading = group.create_task(keep_reading())
        errors = Counter(str(each)[:120] for each in await running if isinstance(each, BaseException))
        rate = (count - errors.total()) / (time.perf_counter() - began)
        reading.cancel()
    for error, times in errors.most_common(3):
        print(f"{times} times: {error}")
    return errors.total(), rate, max(reads)
