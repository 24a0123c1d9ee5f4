"""Transactions on PostgreSQL with three workers, while everything is killed and the provider misbehaves.

    python -m benchmarks.soak --transactions 5000

It exits with 1 if the provider's records show a duplicate, an orphan or a missing effect, or if any
transaction is stuck. docs/performance.md has the method.
"""

import argparse
import asyncio
import random
import sys
import time
from collections import Counter
from contextlib import suppress

import psycopg
from temporalio.service import RPCError

from benchmarks.rig import Rig, insist
from benchmarks.soak_jobs import FULL_REGION, judge, make_jobs

WORKERS = 3
JOURNALS_KEPT = 20
VICTIMS = ("worker", "worker", "worker", "temporal", "postgresql")
LEFT_OVER = {
    "active transactions": "counterfoil_transactions WHERE active_at IS NOT NULL",
    "unresolved operations": "counterfoil_operations WHERE open_since IS NOT NULL",
    "locks": "counterfoil_locks",
    "cases": "counterfoil_cases",
}


class Soak(Rig):
    name = "soak"

    def __init__(self, options, folder, stack):
        super().__init__(options, folder, stack)
        self.dice = random.Random(options.seed)
        self.jobs = make_jobs(options.transactions, options.seed)
        self.kills, self.begun = Counter(), 0
        self.sandbox.configure("accounts", full=[FULL_REGION])
        for action in ("entries", "flights"):
            self.sandbox.configure(action, dedupes_for=3600)
        self.sandbox.random_faults(rate=options.fault_rate, seed=options.seed)

    async def run(self):
        await self.start(WORKERS)
        began, waiting = time.monotonic(), iter(self.jobs)

        async def agent():
            for job in waiting:
                self.begun += 1
                await asyncio.gather(*(self.carry_out(job, intent) for intent in job.intents))
                # A slow machine is not a stuck transaction, so the wait is for any job at all to end.
                patience.reschedule(asyncio.get_running_loop().time() + self.options.stuck_after)

        async with asyncio.TaskGroup() as group:
            supervisor = group.create_task(self.supervise(could_not_start))
            with suppress(TimeoutError):
                async with asyncio.timeout(self.options.stuck_after) as patience:
                    await asyncio.gather(
                        self.kill_at_random(), *(agent() for _ in range(self.options.agents))
                    )
            supervisor.cancel()
        return await self.verdict(time.monotonic() - began)

    async def carry_out(self, job, intent):
        """As a patient agent and its approver would: whatever isn't answered is asked again."""
        tx = await insist(lambda: self.client.submit({"steps": job.steps(intent)}, intent=intent))
        job.endings[intent] = "running"
        if job.upset == "terminate":
            with suppress(RPCError):
                await self.temporal.get_workflow_handle(intent).terminate()
                self.kills["workflow"] += 1
        if job.upset == "cancel":
            await asyncio.sleep(self.dice.random())
            await insist(lambda: self.client.cancel(intent), unless="prohibited")
        while job.kind == "order" and not (report := await insist(tx.report)).ended:
            decide = self.client.deny if job.upset == "deny" else self.client.approve
            if report.gates:
                await insist(lambda: decide(report.gates[0].id, by="dana"), unless="conflict")  # noqa: B023
                break
            await asyncio.sleep(2)
        job.endings[intent] = str((await insist(tx.result)).status)

    async def kill_at_random(self):
        """Kills are spread over the work, not over time, so a slow machine gets as many as a quick one."""
        count = self.options.kills
        victims = [VICTIMS[each % len(VICTIMS)] for each in range(count)]
        self.dice.shuffle(victims)
        moments = sorted(self.dice.randrange(len(self.jobs)) for _ in victims)
        for victim, moment in zip(victims, moments, strict=True):
            while self.begun <= moment:
                await asyncio.sleep(0.05)
            await asyncio.sleep(self.dice.random() / 2)
            self.kills[victim] += 1
            print(f"job {self.begun} of {len(self.jobs)}: SIGKILL to {victim}", file=sys.stderr)
            if victim == "worker":
                self.replace(self.dice.randrange(WORKERS))
            else:
                await asyncio.to_thread(self.servers[victim].kill)
                await asyncio.sleep(2 * self.dice.random())
                await asyncio.to_thread(self.servers[victim].start)

    async def verdict(self, seconds):
        stats = await insist(self.client.stats)
        with psycopg.connect(self.ledger) as ledger:
            keys = {key for (key,) in ledger.execute("SELECT key FROM counterfoil_operations")}
            left = {
                what: ledger.execute(f"SELECT count(*) FROM {rows}").fetchone()[0]
                for what, rows in LEFT_OVER.items()
            }
        records = self.sandbox.records()
        faults = judge(self.jobs, records, keys)
        faults["stuck"] += [f"the ledger has {count} {what}" for what, count in left.items() if count]
        named = str(faults)
        for intent in [each for job in self.jobs for each in job.endings if each in named][:JOURNALS_KEPT]:
            events = await insist((await self.client.get(intent)).journal)
            (self.folder / f"{intent}.txt").write_text("\n".join(map(repr, events)))
        return {
            "seconds": round(seconds),
            "endings": Counter(ending for job in self.jobs for ending in job.endings.values()),
            "kills": self.kills,
            "provider_faults": Counter(each["fault"] for each in self.sandbox.requests() if each["fault"]),
            "provider_records": len(records),
            "recoveries": stats.recoveries,
            "faults": faults,
        }


def could_not_start(log):
    """A worker that starts while a server is down exits, and says why. No other may."""
    return "worker is ready" not in log and "Traceback" not in log


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    add = parser.add_argument
    add("--transactions", type=int, default=5000)
    add("--kills", type=int, default=50, help="of every five: three workers, Temporal and PostgreSQL")
    add("--agents", type=int, default=60, help="how many jobs are under way at once")
    add("--fault-rate", type=float, default=0.1, help="the share of the provider's requests that go wrong")
    add("--window", type=float, default=5, help="seconds: each tool's timeout, and the pause allowance")
    add("--stuck-after", type=float, default=600, help="give up after this many seconds in which no job ends")
    add("--seed", type=int, default=1)
    return Soak.main(parser.parse_args(argv))


if __name__ == "__main__":
    sys.exit(main())
