"""A large recall on PostgreSQL, while workers are killed and the provider's answers are lost.

    python -m benchmarks.recall

It exits with 1 unless the provider's records show each recalled operation undone once and no other touched,
and each setter that someone has changed is left with a case. docs/performance.md has the method.
"""

import argparse
import asyncio
import itertools
import random
import sys
import time
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial

import httpx
import psycopg

from benchmarks import recall_jobs as work
from benchmarks.rig import Rig, insist, is_ready
from counterfoil.model.protocol import names
from tests.support.waiting import eventually

AGENTS = 20
UNDOES = {
    "charge": "refunds",
    "post_entry": "reversals",
    "book_hotel": "hotel_cancellations",
    "book_flight": "flight_cancellations",
}
# In turn. The last is sent again only once its window has passed, so a small run goes without it.
LOSSES = ("lose_response", "error_after", "lose_response", "lose_request")
BAD = {"text": work.BAD_OFFER, "labels": {"prompt": work.BAD_PROMPT}}


class LargeRecall(Rig):
    name = "recall"

    def __init__(self, options, folder, stack):
        super().__init__(options, folder, stack)
        self.dice, self.jobs = random.Random(options.seed), options.jobs
        self.steps = [step for job in self.jobs for step in job.steps]
        self.provider = stack.enter_context(httpx.Client(base_url=self.sandbox.url, trust_env=False))
        for action in ("flights", "flight_cancellations"):
            self.sandbox.configure(action, dedupes_for=3600)
        self.seconds, self.random_kills = {}, 0
        self.reading = asyncio.Semaphore(AGENTS)

    async def run(self):
        await self.start(self.options.workers)
        async with asyncio.TaskGroup() as group:
            supervisor = group.create_task(self.supervise(lambda log: "Killed on purpose" in log))
            await self.timed("fill", self.fill())
            await self.change_setters("before")
            whole = await self.timed("preview", insist(lambda: self.client.preview_recall(**BAD)))
            overlapping = await insist(lambda: self.client.preview_recall(**BAD, tool="charge"))
            await self.change_setters("after")
            self.spoil_some_undos()
            began = datetime.now(UTC)
            recalls = await self.timed("recall", self.recall(whole, overlapping))
            result = await self.verdict(recalls, began)
            supervisor.cancel()
        return result

    async def timed(self, what, doing):
        began, outcome = time.monotonic(), await doing
        self.seconds[what] = round(time.monotonic() - began, 1)
        print(f"The {what} took {self.seconds[what]} s", file=sys.stderr)
        return outcome

    async def fill(self):
        for step in (each for each in self.steps if each.tool == "set_plan"):
            self.set_by_hand(step, work.FIRST_PLAN)
        waiting = iter(self.jobs)

        async def agent():
            for job in waiting:
                bot = self.client.acting_as("bot", labels={"prompt": job.prompt})
                async with asyncio.timeout(self.options.stuck_after):
                    await (call_each if job.is_open else submit)(bot, job)

        await asyncio.gather(*(agent() for _ in range(AGENTS)))

    def set_by_hand(self, step, plan):
        self.provider.post("/plans", json={"account": step.item, "plan": plan}).raise_for_status()

    async def change_setters(self, when):
        for step in self.steps:
            if step.change == (when, "by hand"):
                self.set_by_hand(step, work.LATER_PLAN)
            elif step.change == (when, "by a call"):
                args = {"item": step.item, "offer": work.LATER_PLAN}
                await submit(self.client, work.Job(step.item, "", False, [work.Step(tool=step.tool, **args)]))

    def spoil_some_undos(self):
        effects = {each["item"]: each["id"] for each in self.sandbox.records() if "item" in each}

        def spoil(step, kind, **how):
            if step.tool == "set_plan":
                self.sandbox.fault("plans", kind, match={"account": step.item}, **how)
            else:
                self.sandbox.fault(UNDOES[step.tool], kind, match={"of": effects[step.item]}, **how)

        undone = [each for each in self.steps if each.is_undone]
        self.dice.shuffle(undone)
        # A provider that dedupes would give every resend the record that kills.
        fatal = [each for each in undone if each.tool != "book_flight"][: self.options.aimed_kills]
        for step in fatal:
            spoil(step, "wrong_data", store={"kills_its_sender": True})
        lost = [each for each in undone if each not in fatal][: self.options.losses]
        for step, kind in zip(lost, itertools.cycle(LOSSES)):
            spoil(step, kind)

    async def recall(self, whole, overlapping):
        """Kills are spread over the work, not over time. The second recall starts when a third is done."""
        first, second = await insist(lambda: self.client.recall(whole, by="dana")), None
        total, done = len(whole.undo), 0
        kills = sorted(self.dice.randrange(total) for _ in range(self.options.random_kills))
        with suppress(TimeoutError):
            async with asyncio.timeout(self.options.stuck_after) as patience:
                while not (second and all([(await insist(each.progress)).ended for each in (first, second)])):
                    await asyncio.sleep(0.5)
                    # A recall's own count lags, since it checks its undos only at the end.
                    waiting = await asyncio.to_thread(self.still_to_begin, first.id)
                    if total - waiting > done:
                        done = total - waiting
                        patience.reschedule(asyncio.get_running_loop().time() + self.options.stuck_after)
                    if not second and done >= total / 3:
                        second = await insist(lambda: self.client.recall(overlapping, by="fay"))
                    while kills and kills[0] <= done:
                        print(f"{kills.pop(0)} of {total}: SIGKILL to a worker", file=sys.stderr)
                        await self.kill_a_worker()
        return first, second or await insist(lambda: self.client.recall(overlapping, by="fay"))

    def still_to_begin(self, recall):
        with psycopg.connect(self.ledger) as ledger:
            due = "SELECT count(*) FROM counterfoil_recall_items WHERE recall = %s AND stage = 'due'"
            return ledger.execute(due, [recall]).fetchone()[0]

    async def kill_a_worker(self):
        ready = await eventually(
            lambda: [place for place, each in enumerate(self.workers) if each.running and is_ready(each)], 300
        )
        self.replace(self.dice.choice(ready))
        self.random_kills += 1

    async def verdict(self, recalls, began):
        reports = [await insist(each.report) for each in recalls]
        runs = [each async for each in self.temporal.list_workflows(f"StartTime >= '{began.isoformat()}'")]
        wrong_endings = [each for each in await asyncio.gather(*map(self.wrong_ending, self.jobs)) if each]
        cases = list((page := await insist(self.client.inbox)).cases)
        while page.next:
            cases += (page := await insist(partial(self.client.inbox, after=page.next))).cases
        records = self.sandbox.records()
        faults = work.judge_records(self.steps, records)
        faults["misreported"] = work.judge_reports(self.steps, *reports, cases)
        faults["stuck"] = [
            f"{each.id} is {each.status}" for each in reports if not each.ended
        ] + wrong_endings
        spoiled = Counter(each["fault"] for each in self.sandbox.requests() if each["fault"])
        own = [each for each in runs if each.workflow_type == names.RECALL]
        return {
            "seconds": self.seconds,
            "recalls": [{"status": each.status, **each.counts} for each in reports],
            "kills": {"aimed": spoiled.pop("wrong_data", 0), "random": self.random_kills},
            "provider_faults": spoiled,
            "provider_records": len(records),
            "workflow_ids": Counter(kind for kind, _ in {(each.workflow_type, each.id) for each in runs}),
            "workflow_runs": Counter(each.workflow_type for each in runs),
            "largest_history": {
                "events": max(each.history_length for each in own),
                "bytes": max(each.raw_info.history_size_bytes for each in own),
            },
            "faults": faults,
        }

    async def wrong_ending(self, job):
        async with self.reading:
            tx = await insist(lambda: self.client.acting_as("bot").get(job.intent))
            report = await insist(tx.report)
            if job.is_open and report.status == "open":
                report = await insist(lambda: tx.commit(self.options.stuck_after))
        return report.status != job.ending and f"{job.intent} is {report.status}, not {job.ending}"


async def submit(client, job):
    steps = [
        {"id": each.item, "tool": each.tool, "args": arguments(each, {"$from": f"{each.takes}.id"})}
        for each in job.steps
    ]
    tx = await insist(lambda: client.submit({"steps": steps}, intent=job.intent))
    await insist(tx.result)


async def call_each(client, job):
    tx, references = await insist(lambda: client.begin(job.intent, expires=86400)), {}
    for step in job.steps:
        call = partial(tx.call, step.tool, arguments(step, references.get(step.takes)), wait=3600)
        references[step.item] = (await insist(call)).result["id"]


def arguments(step, taken):
    return {"item": step.item, "offer": step.offer} | ({"charge": taken} if step.takes else {})


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    add = parser.add_argument
    add("--operations", type=int, default=10_000)
    add("--recalled", type=int, default=2000, help="how many of them are to be undone")
    add("--changed", type=int, default=40, help="how many more are setters that someone changes")
    add("--workers", type=int, default=3)
    add("--aimed-kills", type=int, default=15, help="between an undo's effect and its record")
    add("--random-kills", type=int, default=15)
    add("--losses", type=int, default=40, help="how many undos lose their answer or their request")
    add("--window", type=float, default=5, help="seconds: each tool's timeout, and the pause allowance")
    add("--stuck-after", type=float, default=600, help="give up after this many seconds without progress")
    add("--seed", type=int, default=1)
    options = parser.parse_args(argv)
    try:
        options.jobs = work.make_jobs(options.operations, options.recalled, options.changed, options.seed)
    except ValueError as error:
        parser.error(str(error))
    return LargeRecall.main(options)


if __name__ == "__main__":
    sys.exit(main())
