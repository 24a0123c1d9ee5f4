"""A plan gets the same answers whether its worker shares the client's connection or not."""

import asyncio
import json

import pytest
import temporalio.client
from temporalio.api.enums.v1 import EventType

import counterfoil as cf
from counterfoil.temporal import nearby
from tests.released.shop import Shop, plan
from tests.support.waiting import eventually

PAY = "charge", {"invoice": "A", "memo": ""}
NOTE = "note", {"text": "a"}
SLOWLY = "charge", {"invoice": "A", "memo": "slow"}


def is_nearby(deployment):
    return nearby.has_worker(nearby.place_of(deployment.temporal, deployment.queue))


@pytest.fixture
async def shop(deployment):
    await deployment.serve((shop := Shop()).runtime())
    await eventually(lambda: is_nearby(deployment))
    return shop


@pytest.fixture(params=["shared", "apart"])
async def client(request, deployment, shop):
    apart = request.param == "apart" and await temporalio.client.Client.connect(deployment.address)
    return await cf.connect(temporal=apart or deployment.temporal, task_queue=deployment.queue)


async def updates(deployment, intent):
    history = await deployment.temporal.get_workflow_handle(intent).fetch_history()
    accepted = EventType.EVENT_TYPE_WORKFLOW_EXECUTION_UPDATE_ACCEPTED
    return sum(each.event_type == accepted for each in history.events)


async def test_only_a_client_apart_from_its_worker_needs_an_update(request, deployment, client):
    report = await (await client.submit(plan("eager", PAY))).result()
    assert report.status == "committed"
    assert await updates(deployment, "eager") == (request.node.callspec.id == "apart")
    assert nearby._started == {}


async def test_a_plan_of_local_steps_has_the_same_report_as_its_history_and_names_each_tool(
    deployment, client
):
    report = await (await client.submit(plan("local", NOTE, ("note", {"text": "b"})))).result()
    handle = deployment.temporal.get_workflow_handle("local")
    assert (report.status, report) == (
        "committed",
        cf.Report.model_validate((await handle.result())["report"]),
    )
    markers = [
        each.marker_recorded_event_attributes.details for each in (await handle.fetch_history()).events
    ]
    named = [json.loads(each["data"].payloads[0].data)["activity_type"] for each in markers if each]
    assert (named, nearby._started) == (["counterfoil.ledger", "note", "note"], {})


async def test_only_an_ending_that_never_left_this_process_is_had_without_temporal(
    deployment, shop, monkeypatch
):
    asked, result = [], temporalio.client.WorkflowHandle.result
    monkeypatch.setattr(
        temporalio.client.WorkflowHandle, "result", lambda handle: asked.append(handle.id) or result(handle)
    )
    client = await deployment.client()
    for each in (plan("stays", NOTE), plan("leaves", NOTE, PAY, ("note", {"text": "b"}))):
        assert (await (await client.submit(each)).result()).status == "committed"
    assert asked == ["leaves"]


async def test_a_refusal_is_raised_and_leaves_its_intent_free(client):
    with pytest.raises(cf.Refused, match="unknown_tool"):
        await client.submit(plan("refused", ("nothing", {})))
    assert (await (await client.submit(plan("refused", PAY))).result()).status == "committed"


async def test_a_plan_that_waits_for_another_is_admitted_once_that_has_ended(client):
    await client.submit(plan("holder", SLOWLY))
    [receipt] = (await (await client.submit(plan("waiter", SLOWLY))).result()).receipts
    assert receipt.replayed


async def test_the_same_plan_at_once_and_again_later_is_one_transaction(client):
    both = await asyncio.gather(*(client.submit(plan("twice", SLOWLY)) for _ in range(2)))
    reports = [await each.result() for each in both]
    reports.append(await (await client.submit(plan("twice", SLOWLY))).result())
    assert len({each.id for each in reports}) == 1


async def test_an_admission_that_is_not_passed_on_is_fetched_from_temporal(deployment, shop, monkeypatch):
    monkeypatch.setattr(nearby, "pass_on", lambda *_: None)
    tx = await (await deployment.client()).submit(plan("elsewhere", PAY))
    assert (await tx.result()).status == "committed"


async def test_a_worker_that_has_stopped_is_no_longer_nearby(deployment, shop):
    await deployment.stop()
    assert not is_nearby(deployment)
