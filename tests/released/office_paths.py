"""Takes the paths through the workflows that the shop doesn't. Only their histories are kept."""

import asyncio
import uuid
from datetime import timedelta

from counterfoil.engine.driver import ADVANCE
from counterfoil.model import limits, signing
from counterfoil.model.protocol import names
from counterfoil.model.protocol.wire import VERSION
from counterfoil.temporal import sweeper
from tests.released.office import signing_key
from tests.released.office_ledger import DANA, SAM, at_gate, book, call, pay, post
from tests.support.serving import until
from tests.support.waiting import eventually


class Paths:
    def __init__(self, deployment, client, office):
        self._deployment, self._client, self._office = deployment, client, office
        self._handle = deployment.temporal.get_workflow_handle

    async def take_all(self):
        await self._calls()
        await self._slow_calls()
        await self._call_that_must_wait()
        await self._large_replies()
        await self._signals()
        await self._long_id()
        await self._recall_that_waits()
        await self._recall_that_is_cancelled()
        await self._recall_that_the_ledger_lacks()

    async def _calls(self):
        tx = await self._client.acting_as("agent", labels={"prompt": "v2"}).begin("calls")
        await tx.undo(await tx.call(*book("C1")))
        await tx.call("read", {"letters": 1})
        failed = await tx.call(*book("full"))

        # What a caller does that gave up on its Update before a worker took it.
        withdrawn = {"v": VERSION, "verb": "abort", "id": uuid.uuid4().hex}
        await self._handle("calls").signal(names.WAKE, withdrawn["id"])
        assert (await self._handle("calls").execute_update(names.UPDATE, withdrawn))["misdirected"]

        await tx.undo(await tx.call(*post("C2"), stop_at_gate=True))
        assert (await tx.commit(despite=[failed.step])).status == "committed"

    async def _slow_calls(self):
        """One outlasts its caller's wait. Then more callers wait than the workflow has places for."""
        tx = await self._client.begin("slow-calls")
        await tx.call("wait", {"number": 0}, wait=2)
        step = (await tx.report()).receipts[0].operation_id
        hold = {"seconds": 50.0, "stop_at_gate": False, "to_the_end": False}
        request = {"v": VERSION, "verb": "hand_over", "intent": tx.intent, "agent": "agent", "hold": hold}
        request |= {"op": step, "repeated": False, "version": 0}
        waits = [
            asyncio.create_task(
                self._handle(tx.intent).execute_update(names.UPDATE, request | {"id": str(n)})
            )
            for n in range(names.HELD_AT_ONCE + 1)
        ]
        assert (await next(asyncio.as_completed(waits)))["held"] == {"no_place": True}
        self._office.answering.set()
        await asyncio.gather(*waits)
        await tx.commit()

    async def _call_that_must_wait(self):
        holder, waiter = [await self._client.begin(each) for each in ("has-the-room", "wants-the-room")]
        await holder.call(*book("W1"))
        calling = asyncio.create_task(waiter.call(*book("W1")))
        running = f"{sweeper.of_queue(self._deployment.queue, names.REQUEST)} AND ExecutionStatus = 'Running'"

        async def a_request_is_waiting():
            found = [each async for each in self._deployment.temporal.list_workflows(running)]
            return any([await self._has_slept(each.id) for each in found])

        await eventually(a_request_is_waiting, interval=0.2)
        await holder.abort()
        await calling
        await waiter.commit()

    async def _large_replies(self):
        """Each late signal's reply has the whole report, and the workflow ends a task early to store them."""
        deployment = self._deployment
        await call(self._client, "large", ("read", {"letters": limits.READ_RESULT_BYTES - limits.KIB}))
        await self._handle("large").result()
        handle = await deployment.temporal.start_workflow(
            names.TRANSACTION,
            ADVANCE | {"ledger": deployment.engine.ledger.id},
            id="large",
            task_queue=deployment.queue,
            start_delay=timedelta(seconds=3),
        )
        for _ in range(3):
            await handle.signal("cancel")
        await handle.result()

    async def _signals(self):
        async def signal(tx, name, verb, **given):
            await self._handle(tx.intent).signal(name, signing.sign(signing_key(given["by"]), verb, given))

        tx, gate = await at_gate(self._client, "amend-signal", pay("G1", "gil", 30000))
        await signal(tx, "amend", "approve", gate=gate, by="dana", args={"cents": 20000})

        async def new_gate():
            return [each.id for each in (await tx.report()).gates if each.id != gate]

        await signal(tx, "approve", "approve", gate=(await eventually(new_gate))[0], by="fay")
        await until(tx, "committed")

        tx, gate = await at_gate(self._client, "send-back-signal", post("G2"))
        await signal(tx, "send_back", "send_back", gate=gate, by="sam", note="Why?")
        await until(tx, "rejected")

    async def _long_id(self):
        """Its workflow's id is cut short. It is also held by a halt, and released."""
        _, gate = await at_gate(self._client.acting_as("wordy", "t" * 100), "i" * 200, post("G3"))
        await self._client.halt("wordy", **DANA)
        await self._client.approve(gate, **SAM)
        await self._client.release("wordy", **DANA)
        await eventually(lambda: any(each[1] == "G3 Hello" for each in self._office.sent))

    async def _recall_that_waits(self):
        recall, handle = await self._paused_recall("patient")
        first_run = (await handle.describe()).run_id
        while (await handle.describe()).run_id == first_run:
            await handle.signal(names.WAKE)
        await self._client.resume("unbook", by="dana")
        assert (await recall.result()).status == "completed"

    async def _recall_that_is_cancelled(self):
        recall, handle = await self._paused_recall("fickle")
        await handle.cancel()
        assert (await recall.result()).status == "cancelled"

    async def _recall_that_the_ledger_lacks(self):
        deployment, workflow = self._deployment, f"{names.RECALL_IDS}recall_{'0' * 24}"
        await sweeper.wake(deployment.temporal, deployment.queue, deployment.engine.ledger.id, workflow)
        assert (await self._handle(workflow).result())["refusal"]["code"] == "not_found"

    async def _paused_recall(self, agent):
        await call(self._client.acting_as(agent), f"by-{agent}", book(agent))
        await self._client.pause("unbook", by="dana")
        recall = await self._client.recall(await self._client.preview_recall(agent=agent), **DANA)
        await eventually(lambda: self._has_slept(names.RECALL_IDS + recall.id), interval=0.2)
        return recall, self._handle(names.RECALL_IDS + recall.id)

    async def _has_slept(self, workflow):
        history = await self._handle(workflow).fetch_history()
        return any(each.HasField("timer_fired_event_attributes") for each in history.events)
