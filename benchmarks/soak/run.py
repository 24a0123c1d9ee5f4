"""One run of the soak: its agents, its kills and its recall, and then its verdict."""

import asyncio
import random
import sys
import time
from collections import Counter
from contextlib import suppress

import psycopg

import counterfoil as cf
from benchmarks.rig import Rig, insist
from benchmarks.soak import verdict
from benchmarks.soak.agent import Agent
from benchmarks.soak.job import FULL_REGION
from benchmarks.soak.provider import Provider
from benchmarks.soak.recall import Recall

WORKERS = 3
JOURNALS_KEPT = 20
VICTIMS = ("worker", "worker", "worker", "temporal", "postgresql")
AIMED = "Killed on purpose"
LEFT_OVER = {
    "active transactions": "counterfoil_transactions WHERE active_at IS NOT NULL",
    "unresolved operations": "counterfoil_operations WHERE open_since IS NOT NULL",
    "locks": "counterfoil_locks",
    "cases": "counterfoil_cases",
}


class Soak(Rig):
    name = "soak"
    worker_module = "benchmarks.soak.worker"

    def __init__(self, options, folder, stack):
        super().__init__(options, folder, stack)
        self.dice, self.jobs, self.recall = random.Random(options.seed), options.jobs, Recall(options.jobs)
        self.kills, self.killed_at, self.begun = Counter(), [], 0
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
                try:
                    await job.carry_out(Agent(self, job))
                except cf.Refused as refused:
                    job.refusal = str(refused)
                self.recall.note_at_rest(job)
                # A slow machine is not a stuck transaction, so the wait is for any job at all to end.
                patience.reschedule(asyncio.get_running_loop().time() + self.options.stuck_after)

        async with asyncio.TaskGroup() as group:
            supervisor = group.create_task(self.supervise(may_have_ended))
            with suppress(TimeoutError):
                async with asyncio.timeout(self.options.stuck_after) as patience:
                    await asyncio.gather(
                        self.kill_at_random(),
                        self.recall.run(self.client, self.aim_a_kill),
                        *(agent() for _ in range(self.options.agents)),
                    )
            result = await self.result(time.monotonic() - began)
            supervisor.cancel()
        return result

    async def kill_at_random(self):
        """Kills are spread over the work, not over time, so a slow machine gets as many as a quick one."""
        # The first is left to `aim_a_kill`.
        victims = [VICTIMS[each % len(VICTIMS)] for each in range(1, self.options.kills)]
        self.dice.shuffle(victims)
        moments = sorted(self.dice.randrange(len(self.jobs)) for _ in victims)
        for victim, moment in zip(victims, moments, strict=True):
            while self.begun <= moment:
                await asyncio.sleep(0.05)
            await asyncio.sleep(self.dice.random() / 2)
            self.kills[victim] += 1
            self.killed_at.append(time.time())
            print(f"job {self.begun} of {len(self.jobs)}: SIGKILL to {victim}", file=sys.stderr)
            if victim == "worker":
                self.replace(self.dice.randrange(WORKERS))
            else:
                await asyncio.to_thread(self.servers[victim].kill)
                await asyncio.sleep(2 * self.dice.random())
                await asyncio.to_thread(self.servers[victim].start)

    def aim_a_kill(self, preview):
        """The worker that sends one of the recall's refunds dies between its effect and its record."""
        charges = [each.provider_reference for each in preview.undo if each.tool == "charge"]
        if self.options.kills and charges:
            # The first rule that fires wins, so this one must come before the random faults.
            self.sandbox.clear_faults()
            match = {"of": self.dice.choice(charges)}
            self.sandbox.fault("refunds", "wrong_data", match=match, store={"kills_its_sender": True})
            self.sandbox.random_faults(rate=self.options.fault_rate, seed=self.dice.randrange(2**32))

    async def result(self, seconds):
        stats = await insist(self.client.stats)
        with psycopg.connect(self.ledger) as ledger:
            keys = {key for (key,) in ledger.execute("SELECT key FROM counterfoil_operations")}
            left = {
                what: ledger.execute(f"SELECT count(*) FROM {rows}").fetchone()[0]
                for what, rows in LEFT_OVER.items()
            }
        requests = self.sandbox.requests()
        provider = Provider(self.sandbox.records(), requests)
        aimed = sum(AIMED in log.read_text() for log in self.folder.glob("worker-*.log"))
        by_chance = sum(self.recall.began < at < self.recall.ended for at in self.killed_at)
        covered = verdict.covered(self.jobs, provider, aimed + by_chance)
        stuck = [("stuck", f"the ledger has {count} {what}") for what, count in left.items() if count]
        faults = verdict.judge(self.jobs, provider, keys, [*self.recall.faults(), *stuck])
        await self.keep_journals(str(faults))
        return {
            "seconds": round(seconds),
            "recall_seconds": round(self.recall.ended - self.recall.began),
            "endings": Counter(ending for job in self.jobs for ending in job.endings.values()),
            "kills": self.kills + Counter(worker=aimed),
            "provider_faults": Counter(
                r["fault"] for r in requests if r["fault"] not in (None, "wrong_data")
            ),
            "spoiled_writes": verdict.spoiled_writes(self.jobs, provider),
            "provider_records": len(provider.records),
            "recoveries": stats.recoveries,
            "covered": covered,
            "faults": faults | {"never_happened": verdict.never_happened(covered)},
        }

    async def keep_journals(self, faults):
        named = [job for job in self.jobs if any(each in faults for each in job.intents)]
        for intent in [each for job in named for each in job.endings][:JOURNALS_KEPT]:
            tx = await insist(lambda: self.client.get(intent))  # noqa: B023
            (self.folder / f"{intent}.txt").write_text("\n".join(map(repr, await insist(tx.journal))))


def may_have_ended(log):
    """Only a worker that is aimed at, or one that starts while a server is down and says so."""
    return AIMED in log or ("worker is ready" not in log and "Traceback" not in log)
