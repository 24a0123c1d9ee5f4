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
        sizes = (SMALL, SMALL, options.burst, SMALL)
        found = [await _at_once(client, tool, count) for count in sizes]
        errors, rate, read = found.pop(2)
        small = statistics.median(each[1] for each in found)
        failed, slowest = sum(each[0] for each in found), max(each[2] for each in found)
        print(f"| {tool} | {SMALL} | {failed} | {small:.1f} | | {slowest:.1f} |")
        print(f"| {tool} | {options.burst:,} | {errors} | {rate:.1f} | {rate / small:.2f}x | {read:.1f} |")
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
