"""Plans and calls as children of a user's workflow, in the SDK's sandbox."""

import asyncio
import dataclasses
import uuid
import zlib

import pytest
import temporalio.client
from temporalio.api.common.v1 import Payload
from temporalio.api.enums.v1 import EventType
from temporalio.client import WorkflowFailureError
from temporalio.contrib.pydantic import pydantic_data_converter
from temporalio.converter import PayloadCodec
from temporalio.exceptions import CancelledError
from temporalio.worker import Replayer, Worker

import counterfoil as cf
from tests.frameworks import support_desk
from tests.frameworks.eager_workflow import Eager
from tests.frameworks.hosts import ABC, REWORDED, STOCK, TRANSFER
from tests.frameworks.own_workflows import RunCall, RunPlan
from tests.support.serving import until
from tests.support.waiting import eventually
from workflows.renewal import Due, Renewal

WORKFLOWS = [RunPlan, RunCall, Renewal, Eager]
LARGE = {"steps": [{"id": "pay", "tool": "charge", "args": ABC | {"cents": 500_000}}]}
GATED = {
    "steps": [
        {"id": "hold", "tool": "reserve_stock", "args": STOCK},
        {"id": "pay", "tool": "transfer", "args": TRANSFER},
    ]
}


class Zipped(PayloadCodec):
    async def encode(self, payloads):
        return [
            Payload(metadata={"encoding": b"zipped"}, data=zlib.compress(each.SerializeToString()))
            for each in payloads
        ]

    async def decode(self, payloads):
        return [Payload.FromString(zlib.decompress(each.data)) for each in payloads]


CONVERTER = dataclasses.replace(pydantic_data_converter, payload_codec=Zipped())


@pytest.fixture
async def deployment(deployment):
    deployment.temporal = await temporalio.client.Client.connect(deployment.address, data_converter=CONVERTER)
    return deployment


@pytest.fixture
def options(deployment, intent):
    return {"intent": intent, "task_queue": deployment.queue}


@pytest.fixture
async def start(deployment):
    """Starts a user's workflow, on a worker that knows nothing of the runtime."""
    queue = f"own-{deployment.queue}"

    async def start(workflow, *args):
        return await deployment.temporal.start_workflow(
            workflow.run, args=args, id=uuid.uuid4().hex, task_queue=queue
        )

    # The deadlock detector times a workflow's task, and the machine may be busy.
    async with Worker(deployment.temporal, task_queue=queue, workflows=WORKFLOWS, debug_mode=True):
        yield start


async def at_its_gate(client, intent):
    async def found():
        return (await client.inbox()).gates

    [gate] = await eventually(found, interval=0.1)
    assert gate.intent == intent
    return gate


async def replay(*handles):
    replayer = Replayer(workflows=WORKFLOWS, data_converter=CONVERTER, debug_mode=True)
    for each in handles:
        await replayer.replay_workflow(await each.fetch_history())


async def test_example_workflow_run_twice_charges_once(client, deployment, start, sandbox, intent):
    due = Due(invoice=intent, order="ORD-1001", task_queue=deployment.queue)
    first = await start(Renewal, due)
    assert await first.result() == "committed"
    second = await start(Renewal, due)
    assert await second.result() == "committed"
    [charge] = sandbox.records("charges")
    assert [entry["charge"] for entry in sandbox.records("entries")] == [charge["id"]]
    child = await deployment.temporal.get_workflow_handle(f"renew-{intent}").describe()
    assert (child.workflow_type, child.parent_id) == ("counterfoil.transaction", second.id)
    await replay(first, second)


async def test_labels_are_kept_on_a_workflows_plan_and_call(client, start, options):
    labelled = options | {"labels": {"prompt": 42}}
    plan = await start(RunPlan, {"steps": GATED["steps"][:1]}, labelled)
    call = await start(RunCall, "charge", ABC, labelled | {"intent": f"{options['intent']}-call"})
    await asyncio.gather(plan.result(), call.result())
    found = (await client.find(labels={"prompt": "42"})).operations
    assert {"reserve_stock", "charge"} <= {each.tool for each in found}
    assert found == (await client.find()).operations


async def test_call_from_a_workflow_is_replayed_or_refused_as_any_other(client, start, sandbox, options):
    async def call(args):
        return await (await start(RunCall, "charge", args, options | {"tenant": "acme"})).result()

    first, second, third = await call(ABC), await call(REWORDED), await call(ABC | {"cents": 1})
    [charge] = sandbox.records("charges")
    assert first == {"reference": charge["id"], "replayed": False}
    assert second == {"reference": charge["id"], "replayed": True}
    assert (third["code"], third["field"]) == ("conflict", "intent")
    assert "differs in cents" in third["text"]
    assert [each.tenant for each in (await client.list()).transactions] == ["acme"]


@pytest.mark.parametrize(
    ("plan", "code"),
    [
        ({"steps": [{"id": "a", "tool": "nope"}]}, "unknown_tool"),
        (GATED | {"intent": "a::b"}, "invalid_plan"),
    ],
)
async def test_uncaught_refusal_fails_the_workflow_with_its_code(client, start, options, plan, code):
    handle = await start(RunPlan, plan, options | ({"intent": None} if "intent" in plan else {}))
    with pytest.raises(WorkflowFailureError) as failure:
        await handle.result()
    cause = failure.value.cause
    assert (cause.type, cause.non_retryable, cause.details[0]["code"]) == ("Refused", True, code)
    assert cause.details[0]["remedy"] and cause.details[0]["message"] == cause.message


async def test_workflow_joins_an_intent_that_is_running_and_never_cancels_it(client, start, sandbox, options):
    await client.submit(LARGE, intent=options["intent"])
    gate = await at_its_gate(client, options["intent"])
    staying, leaving, other = [await start(RunPlan, plan, options) for plan in (LARGE, LARGE, GATED)]
    with pytest.raises(WorkflowFailureError) as failure:
        await other.result()
    assert failure.value.cause.details[0]["code"] == "conflict"

    async def waiting():
        histories = [(await each.fetch_history()).events for each in (staying, leaving)]
        return all(EventType.EVENT_TYPE_TIMER_STARTED in [e.event_type for e in h] for h in histories)

    await eventually(waiting)
    await leaving.cancel()
    with pytest.raises(WorkflowFailureError) as failure:
        await leaving.result()
    assert isinstance(failure.value.cause, CancelledError)
    await client.approve(gate.id, by="dana")
    assert await staying.result() == {"status": "committed", "steps": ["pay"]}
    assert len(sandbox.records("charges")) == 1
    await replay(staying, leaving, other)


async def test_cancelled_parent_ends_only_once_its_plan_is_undone(client, start, sandbox, options):
    handle = await start(RunPlan, GATED, options)
    await at_its_gate(client, options["intent"])
    await handle.cancel()
    with pytest.raises(WorkflowFailureError) as failure:
        await handle.result()
    assert isinstance(failure.value.cause, CancelledError)
    assert (len(sandbox.records("reservations")), sandbox.live()) == (1, [])
    assert (await (await client.get(options["intent"])).report()).status == "compensated"
    await replay(handle)


async def test_terminated_parent_has_its_plan_undone(client, start, sandbox, options):
    handle = await start(RunPlan, GATED, options)
    await at_its_gate(client, options["intent"])
    await handle.terminate()
    await until(await client.get(options["intent"]), "compensated")
    assert (len(sandbox.records("reservations")), sandbox.live()) == (1, [])


async def test_detached_plan_outlives_its_cancelled_parent(client, start, sandbox, options):
    handle = await start(RunPlan, LARGE, options | {"detach": True})
    gate = await at_its_gate(client, options["intent"])
    await handle.cancel()
    with pytest.raises(WorkflowFailureError):
        await handle.result()
    await client.approve(gate.id, by="dana")
    await until(await client.get(options["intent"]), "committed")
    assert len(sandbox.live("charges")) == 1


async def test_parent_outlives_a_child_that_is_terminated(client, deployment, start, sandbox, options):
    handle = await start(RunPlan, LARGE, options)
    gate = await at_its_gate(client, options["intent"])
    await deployment.temporal.get_workflow_handle(options["intent"]).terminate()
    await client.approve(gate.id, by="dana")
    assert (await handle.result())["status"] == "committed"
    assert len(sandbox.records("charges")) == 1


async def test_report_too_large_for_one_page_reaches_the_workflow_whole(deployment, start, options):
    @cf.tool(effect="read_only")
    async def export(op: cf.Operation, part: int) -> str:
        return "x" * 100_000

    await deployment.serve(cf.Runtime([export]))
    steps = [{"id": f"s{n}", "tool": "export", "args": {"part": n}, "after": []} for n in range(8)]
    result = await (await start(RunPlan, {"steps": steps}, options)).result()
    assert result == {"status": "committed", "steps": [each["id"] for each in steps]}


async def test_refusal_is_caught_by_a_workflow_that_imported_its_name_first(client, start, options):
    handle = await start(Eager, options)
    assert await asyncio.wait_for(handle.result(), 60) == "unknown_tool"


async def test_call_from_a_workflow_can_cite(deployment, intent):
    await deployment.serve(support_desk.runtime(backend := support_desk.Backend()))
    client, args = await deployment.client(), {"order": "7", "cents": 5}
    first = await client.call("refund", args, intent=intent, wait=120)
    options = {"intent": f"{intent}-2", "task_queue": deployment.queue, "another": first.operation_id}
    async with Worker(deployment.temporal, task_queue=intent, workflows=[RunCall]):
        run = {"args": ["refund", args, options], "id": f"own-{intent}", "task_queue": intent}
        assert (await deployment.temporal.execute_workflow(RunCall.run, **run))["reference"] == "re_2"
    assert backend.refunds == [5, 5]


async def test_a_batch_commits_without_the_item_that_failed(deployment, reference, sandbox, start, options):
    await deployment.serve(reference)
    steps = [
        {"id": "lost", "tool": "get_order", "args": {"order": "none"}, "optional": True},
        {"id": "pay", "tool": "charge", "args": ABC},
    ]
    assert (await (await start(RunPlan, {"steps": steps}, options)).result())["status"] == "committed"
    assert len(sandbox.live("charges")) == 1
