"""A worker process of version 0.1.0, and a worker of this version that comes and goes beside it.

While the new one is stopped, every request lands on the old one.
"""

import os
import sys

from temporalio.api.enums.v1 import EventType
from temporalio.client import Client
from temporalio.service import RPCError

import counterfoil as cf
from counterfoil.model.protocol import names
from counterfoil.temporal import sweeper
from counterfoil.temporal.older_workers import Rescuer
from counterfoil.temporal.presence import Presence, without_beacon
from tests.production.shop import Provider
from tests.released import desk
from tests.support.processes import Tethered
from tests.support.serving import ROOT, until
from tests.support.waiting import eventually

TWO_PEOPLE = cf.Policy(rules=[cf.Rule(name="two people", tools=["wire", "pay"], people=2)])


class Fleet:
    def __init__(self, deployment, source):
        self.deployment = deployment
        self.provider = Provider(deployment.folder, "new")
        self.old = self.client = None
        self._source = source
        self._env = {
            "PYTHONPATH": os.pathsep.join([str(source), str(ROOT)]),
            "SHOP_FOLDER": str(deployment.folder),
        }
        self._clients = []

    async def start_old(self):
        """First, since it refuses to start on a ledger that has been migrated."""
        self.old = await self.deployment.spawn(desk.__file__, **self._env)
        assert f"Running {self._source}" in self.old.log.read_text()
        # On a connection of its own, so that the new worker is offered nothing first.
        temporal = await Client.connect(self.deployment.address)
        self.client = await cf.connect(temporal=temporal, task_queue=self.deployment.queue)

    async def start_new(self):
        """Gives a client whose workflows start on the new worker."""
        client = await self.deployment.serve(desk.desk(self.provider, policy=TWO_PEOPLE))
        presence = Presence(self.deployment.queue)

        async def both_are_listed():
            await presence.look(self.deployment.temporal, 0)
            return presence.is_mixed

        await eventually(both_are_listed)
        return client

    async def stop_new(self):
        await self.deployment.stop()

    def approve_with_released_client(self, gate, by):
        log = self.deployment.folder / f"client-{len(self._clients)}.log"
        command = [sys.executable, desk.__file__, gate, by]
        self._clients.append(Tethered(command, log=log, env=self.deployment.env | self._env))
        return self._clients[-1]

    async def signal(self, tx, name, **given):
        await self.deployment.temporal.get_workflow_handle(tx.intent).signal(name, given)

    async def until_old_is_stuck_on(self, tx, decisions):
        """On its workflow, and on that many decisions' own. Raises as soon as `wire` is sent instead."""
        running = f"{sweeper.of_queue(self.deployment.queue, names.REQUEST)} AND ExecutionStatus = 'Running'"

        async def is_stuck():
            found = [each.id async for each in self.deployment.temporal.list_workflows(running)]
            held = [each for each in [tx.intent, *found] if await self._is_kept_by_old(each)]
            return self.sent("wire") or len(held) == 1 + decisions

        await eventually(is_stuck, 180, interval=0.3)
        assert self.sent("wire") == []

    async def _is_kept_by_old(self, workflow):
        """It has had the workflow's task for as long as one may last, and has asked for more time."""
        last = (await self.deployment.temporal.get_workflow_handle(workflow).fetch_history()).events[-3:]
        kinds = [EventType.Name(each.event_type).removeprefix("EVENT_TYPE_WORKFLOW_") for each in last]
        holder = last[-1].workflow_task_started_event_attributes.identity
        is_kept = kinds == ["TASK_COMPLETED", "TASK_SCHEDULED", "TASK_STARTED"]
        return is_kept and holder.startswith(f"{self.old.pid}@")

    async def wake(self, *txs):
        """So that none waits for its timer. That may have fired already, and the workflow have ended."""
        for tx in txs:
            try:
                await self.deployment.temporal.get_workflow_handle(tx.intent).signal(names.WAKE)
            except RPCError as error:
                if "already completed" not in error.message:
                    raise

    async def until_it_is_started_afresh(self, recall):
        """Does a new worker's part in that, so that no new worker need be there to take its task by luck."""
        temporal, queue = self.deployment.temporal, self.deployment.queue
        handle = temporal.get_workflow_handle(names.RECALL_IDS + recall.id)
        first, rescuer = await handle.describe(), Rescuer(self.deployment.engine, temporal, queue)

        async def has_another_run():
            await rescuer._free_recall(handle, await without_beacon(temporal, queue))
            return (await handle.describe()).run_id != first.run_id

        await eventually(has_another_run, 180, interval=0.2)

    def old_has_failed_at(self, workflow):
        """Whether the old worker has logged that it couldn't do something of this workflow's."""
        lines = self.old.log.read_text().splitlines()
        return any("Completing activity as failed" in each and workflow in each for each in lines)

    def sent(self, tool):
        return sorted(each["item"] for each in self.provider.records(tool))

    def close(self):
        for each in self._clients:
            each.end()


async def gate_of(tx):
    return (await until(tx, "awaiting_approval")).gates[0]
