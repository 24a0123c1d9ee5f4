"""A plan gets the same answers whether its worker shares the client's connection or not."""

import asyncio
import gc
import json
from datetime import timedelta

import pytest
import temporalio.client
from temporalio.api.enums.v1 import EventType
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.exceptions import WorkflowAlreadyStartedError

import counterfoil as cf
from counterfoil.client.transport import TemporalTransport
from counterfoil.engine.driver import TURNS_PER_RUN
from counterfoil.model.protocol import names
from counterfoil.temporal import nearby, sweeper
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


async def test_the_sdk_still_marks_a_start_as_eager_under_its_private_name(deployment, shop):
    async def was_eager(name, asked):
        started = await deployment.temporal.start_workflow(
            names.REQUEST, {}, id=name, task_queue=deployment.queue, request_eager_start=asked
        )
        return getattr(started, "__temporal_eagerly_started")

    assert (await was_eager("asked", True), await was_eager("not-asked", False)) == (True, False)


async def test_a_start_that_fails_leaves_no_error_for_asyncio_to_log(deployment, caplog):
    options = {"id": "taken", "task_queue": deployment.queue}
    await deployment.temporal.start_workflow(names.TRANSACTION, {}, **options)
    options["id_conflict_policy"] = WorkflowIDConflictPolicy.FAIL
    gc.collect()
    caplog.clear()
    with pytest.raises(WorkflowAlreadyStartedError):
        await TemporalTransport(deployment.temporal, deployment.queue)._start_anywhere({}, options)
    # Until the task yields, the loop still holds the future that woke it, and so the error.
    await asyncio.sleep(0)
    gc.collect()
    assert "never retrieved" not in caplog.text


async def test_a_start_that_fails_before_it_is_sent_raises_its_own_error(deployment):
    options = {"id": "unsent", "task_queue": "q", "id_conflict_policy": WorkflowIDConflictPolicy.FAIL}
    with pytest.raises(TypeError, match="not JSON serializable"):
        await TemporalTransport(deployment.temporal, "q")._start_anywhere({"id": object()}, options)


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


@pytest.mark.parametrize("single", [False, True])
async def test_a_rerun_is_not_given_the_ending_of_the_run_that_it_replaces(deployment, single):
    checking, go_on, sent = asyncio.Event(), asyncio.Event(), []

    @cf.tool(effect="idempotent", identity=["text"], dedupes_for=60, residue=None, local=True)
    async def note(op, text: str):
        sent.append(text)

    @note.precondition
    async def allowed(op):
        checking.set()
        await go_on.wait()
        return True

    client = await deployment.serve(cf.Runtime([note]))
    await eventually(lambda: is_nearby(deployment))
    written = {"intent": "rerun", "steps": [{"id": "call", "tool": "note", "args": {"text": "a"}}]}
    first = await client.submit(written)
    await checking.wait()
    await client.cancel("rerun")
    cancelled = await first.report()

    async def rerun():
        if single:
            return await client.call("note", {"text": "a"}, intent="rerun", again=True)
        return (await (await client.submit(written, again=True)).result()).receipts[0]

    async def is_replaced():
        return (await first.report()).id != cancelled.id

    rerunning = asyncio.create_task(rerun())
    await eventually(is_replaced)
    go_on.set()
    assert ((await rerunning).current_state, sent) == ("COMMITTED", ["a"])


async def test_an_undo_whose_workflow_starts_late_is_not_given_the_ending_before_it(
    deployment, client, shop, monkeypatch
):
    assert (await (await client.submit(plan("undone", PAY))).result()).status == "committed"
    with monkeypatch.context() as patch:
        patch.setattr(sweeper, "wake", lambda *_: asyncio.sleep(0))
        undoing = await client.undo("undone", by="ada")
        for handle in (undoing, await client.get("undone")):
            assert not (await handle.result(0.3)).ended
    assert (await undoing.result()).status == "compensated"
    assert [each[0] for each in shop.sent] == ["charge", "refund"]


GOING_ON = {"next": {"actions": [{"local": True}]}}


async def admitted_nearby(place):
    nearby.expect(place, "moved", {"id": "1"})
    nearby.pass_on(place, "moved", {"id": "1"}, GOING_ON | {"answer": {}})
    assert (place, "moved") in nearby._started


async def test_a_workflow_that_may_have_moved_to_another_worker_is_forgotten(monkeypatch):
    monkeypatch.setattr(names, "TASK_TIMEOUT", timedelta(seconds=0.05))
    await admitted_nearby(place := (object(), "default", "queue"))
    await eventually(lambda: (place, "moved") not in nearby._started)


async def test_a_long_plan_is_forgotten_before_its_workflow_hands_over_to_a_new_run():
    await admitted_nearby(place := (object(), "default", "queue"))
    for _ in range(TURNS_PER_RUN - 1):
        nearby.pass_on(place, "moved", {}, GOING_ON)
    assert (place, "moved") not in nearby._started


async def test_a_worker_that_has_stopped_is_no_longer_nearby(deployment, shop):
    await deployment.stop()
    assert not is_nearby(deployment)
