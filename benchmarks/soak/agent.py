"""How a job reaches Counterfoil. Its agent is patient: whatever isn't answered is asked again."""

import asyncio
from contextlib import suppress

from temporalio.service import RPCError

from benchmarks.rig import insist

APPROVER = "dana"
DAY = 86400
SETTLED = ("COMMITTED", "REJECTED", "COMPENSATED", "CLOSED")


class Agent:
    def __init__(self, soak, job):
        self.client = soak.client.acting_as(soak.name, labels={"prompt": job.prompt})
        self.dice, self.recall = soak.dice, soak.recall
        self._soak, self._job = soak, job

    async def submit(self, intent, steps):
        return await self._start(lambda: self.client.submit({"steps": steps}, intent=intent))

    async def begin(self, intent):
        return await self._start(lambda: self.client.begin(intent, expires=DAY))

    async def call(self, tx, tool, args, **how):
        """Its receipt, once that is settled."""
        while True:
            receipt = await insist(lambda: tx.call(tool, args, wait=DAY, **how))
            if receipt.current_state in SETTLED:
                return receipt
            await asyncio.sleep(1)

    async def call_alone(self, intent, tool, args):
        """The receipt of a call that is a transaction of its own."""
        tx = await self.submit(intent, [{"id": "call", "tool": tool, "args": args}])
        return (await self.finish(tx.result)).receipts[0]

    async def gate(self, tx):
        """The gate that it comes to, or None if it ends first."""
        while not (report := await insist(tx.report)).ended:
            if report.gates:
                return report.gates[0]
            await asyncio.sleep(2)
        return None

    async def decide(self, tx, verb, **how):
        if gate := await self.gate(tx):
            await insist(lambda: verb(gate.id, by=APPROVER, **how), unless="conflict")

    async def finish(self, ask):
        """`ask` is a transaction's `result`, `commit` or `abort`."""
        report = await insist(lambda: ask(wait=None))
        self._job.endings[report.intent] = str(report.status)
        return report

    async def _start(self, ask):
        tx = await insist(ask)
        self._job.endings[tx.intent] = "running"
        if self._job.upset == "terminate":
            with suppress(RPCError):
                await self._soak.temporal.get_workflow_handle(tx.intent).terminate()
                self._soak.kills["workflow"] += 1
        return tx
