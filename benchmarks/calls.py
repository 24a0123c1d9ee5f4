"""An agent's call and a reviewer's page, with the client and each worker in a process of its own."""

import asyncio
import statistics
import time
import uuid
from collections import defaultdict
from functools import partial

from playwright.async_api import async_playwright

from benchmarks import floors, floors_worker, steps
from benchmarks.speed import against
from counterfoil.web import Reviewer, Service
from tests.web.rig import launch

CALLS = 30


async def calls(deployment, options):
    """`tx.call` against an Update that runs one activity, and the workflows that a transaction makes."""
    await deployment.spawn(steps.__file__)
    await deployment.spawn("-m", floors_worker.__name__)
    client, temporal = await deployment.client(), deployment.temporal

    async def plain(local):
        queue = floors_worker.queue_of(deployment.queue)
        handle = await temporal.start_workflow(floors.PlainUpdates.run, id=uuid.uuid4().hex, task_queue=queue)
        taken = await _median(lambda name: handle.execute_update("call", args=[name, local]))
        await handle.terminate()
        return taken

    async def ours(tool):
        tx = await client.begin(uuid.uuid4().hex)

        async def call(name):
            assert (await tx.call(tool, {"name": name})).current_state == "COMMITTED"

        taken = await _median(call)
        assert (await tx.commit()).status == "committed"
        return taken

    runs = {
        "An Update, one activity": partial(plain, False),
        "`tx.call`": partial(ours, "step"),
        "An Update, one local activity": partial(plain, True),
        "`tx.call`, `local=True`": partial(ours, "local"),
    }
    times = defaultdict(list)
    for number in range(-1, options.rounds):
        for name in [*runs][number % 4 :] + [*runs][: number % 4]:
            times[name].append(await runs[name]())
    print("| Call | Latency, ms | Ratio |\n|" + " --- |" * 3)
    for place, name in enumerate(runs):
        ratio = against(times[name][1:], times[[*runs][place - 1]][1:]) if place % 2 else ""
        print(f"| {name} | {statistics.median(times[name][1:]):.0f} | {ratio} |")
    before = await workflows_made(deployment)
    await ours("step")
    print(f"\nWorkflows for a transaction of {CALLS} calls: {await workflows_made(deployment) - before}")


async def workflows_made(deployment):
    await asyncio.sleep(3)  # Temporal's list lags a little.
    return (await deployment.temporal.count_workflows(f"TaskQueue = '{deployment.queue}'")).count


async def _median(call):
    times = []
    for _ in range(CALLS):
        began = time.perf_counter()
        await call(uuid.uuid4().hex)
        times.append(1000 * (time.perf_counter() - began))
    return statistics.median(times)


async def idle_page(deployment, options):
    """What a review page that updates itself makes in Temporal, with and without a ledger to read."""
    await deployment.spawn(steps.__file__)
    client, temporal = await deployment.client(), deployment.temporal
    await client.submit(steps.plan("gated", 1))

    async def made():
        return await workflows_made(deployment), (await temporal.count_activities()).count

    for ledger in (deployment.ledger, None):
        service = Service(reviewers=[Reviewer("dana", roles=["*"])], ledger=ledger)
        async with service.running(client) as site, async_playwright() as playwright:
            page = await (await launch(playwright)).new_page()
            await page.goto(site.login_link("dana"))
            polls = []
            page.on("response", lambda response, polls=polls: polls.append(response.status))
            before = await made()
            await asyncio.sleep(60)
            workflows, activities = (b - a for a, b in zip(before, await made(), strict=True))
        given = "with" if ledger else "without"
        counts = f"{polls.count(200)} polls, {workflows} workflows, {activities} activities"
        print(f"In a minute, {given} a ledger: {counts}")
