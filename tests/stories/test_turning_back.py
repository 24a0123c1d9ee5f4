"""Failure, cancellation and undo."""

import asyncio
import random

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import DeleteWorkflowExecutionRequest
from temporalio.service import RPCError

import counterfoil as cf
from tests.stories.plans import plan_of, story
from tests.support.serving import until
from tests.support.waiting import eventually


def actions(sandbox):
    return [each["action"] for each in sandbox.records()]


async def test_a_late_failure_is_undone_in_reverse_once_each_though_a_refund_loses_its_response(
    client, sandbox
):
    sandbox.configure("accounts", full=["eu", "us"])
    sandbox.fault("refunds", "lose_response")
    report = await (await client.submit(story("upgrade.yaml"))).result(60)
    assert report.status == "compensated"
    assert actions(sandbox) == ["charges", "entries", "reversals", "refunds"]
    assert report.residue == ["The charge and its refund both stay on the card statement"]


async def test_a_compensation_that_fails_opens_a_case_and_the_steps_before_it_wait(client, sandbox):
    sandbox.configure("accounts", full=["eu", "us"])
    sandbox.fault("reversals", "decline")
    tx = await client.submit(story("upgrade.yaml"))
    [case] = (await until(tx, "needs_review")).cases
    assert (case.step, actions(sandbox)) == ("book", ["charges", "entries"])
    await client.resolve(case.id, "retry", by="dana")
    assert (await tx.result(60)).status == "compensated"
    assert actions(sandbox) == ["charges", "entries", "reversals", "refunds"]


async def test_undo_works_after_temporal_has_dropped_the_history(client, deployment, sandbox):
    tx = await client.submit(story("upgrade.yaml"))
    assert (await tx.result(60)).status == "committed"
    temporal = deployment.temporal
    await temporal.workflow_service.delete_workflow_execution(
        DeleteWorkflowExecutionRequest(
            namespace=temporal.namespace, workflow_execution=WorkflowExecution(workflow_id=tx.intent)
        )
    )

    async def gone():
        try:
            await temporal.get_workflow_handle(tx.intent).describe()
        except RPCError:
            return True

    await eventually(gone, 120, interval=0.3)
    assert (await (await client.undo(tx.intent, by="dana")).result(60)).status == "compensated"
    assert actions(sandbox)[3:] == ["deprovisions", "reversals", "refunds"]
    assert sandbox.live() == []


async def test_a_cancel_at_fifty_random_moments_leaves_everything_or_nothing(deployment):
    dice, done, undone = random.Random(7), [], []

    @cf.tool(effect="compensatable", identity=["plan", "step"])
    async def put(op, plan: int, step: int):
        await asyncio.sleep(dice.uniform(0.05, 0.15))
        done.append((plan, step))

    @put.compensation(residue=None)
    async def remove(op):
        await asyncio.sleep(dice.uniform(0.05, 0.15))
        undone.append((op.args.plan, op.args.step))

    client, room = await deployment.serve(cf.Runtime([put])), asyncio.Semaphore(5)

    async def one(plan, steps_first, pause):
        async with room:
            tx = await client.submit(plan_of(*(("put", {"plan": plan, "step": n}) for n in range(3))))
            await eventually(lambda: not steps_first or (plan, steps_first - 1) in done, interval=0.01)
            await asyncio.sleep(pause)
            await deployment.temporal.get_workflow_handle(tx.intent).cancel()
            await asyncio.sleep(0.15)
            try:
                await client.cancel(tx.intent)
            except cf.Refused as refused:
                assert "committed" in refused.message
            return (await tx.result(120)).status

    async def tolerant(plan):
        try:
            return await one(plan, plan % 4, dice.uniform(0, 0.15))
        except RPCError as error:
            assert "already completed" in str(error)
            return "committed"

    endings = await asyncio.gather(*map(tolerant, range(50)))
    for plan, ending in enumerate(endings):
        made, removed = ([step for of, step in log if of == plan] for log in (done, undone))
        assert ending in ("committed", "compensated", "rejected")
        assert (made, removed) == (
            ([0, 1, 2], []) if ending == "committed" else (sorted({*made}), made[::-1])
        )
    assert {"committed", "compensated"} <= {*endings}


async def test_a_cancel_from_temporal_that_is_refused_doesnt_speak_for_the_next(deployment):
    sent = []

    def send(op, ref: str):
        sent.append(ref)
        return {"id": ref}

    contract = {"effect": "idempotent", "identity": ["ref"], "dedupes_for": 86400, "residue": None}
    now, later = cf.tool(name="now", **contract)(send), cf.tool(name="later", delay=3600, **contract)(send)
    client = await deployment.serve(cf.Runtime([now, later]))
    done = await client.submit(plan_of(("now", {"ref": "a"})))
    # A case keeps its workflow running.
    await client.evidence((await done.result(60)).receipts[0].key, outcome="reversed")
    await deployment.temporal.get_workflow_handle(done.intent).cancel()

    async def is_ignored():
        return any(each.kind == "ignored" for each in await done.journal())

    await eventually(is_ignored)
    waiting = await client.submit(plan_of(("later", {"ref": "b"})))
    await deployment.temporal.get_workflow_handle(waiting.intent).cancel()
    assert ((await waiting.result(60)).status, sent) == ("rejected", ["a"])
