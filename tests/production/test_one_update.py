"""A call of an open transaction is one Update, and a read is no workflow."""

import asyncio
import uuid
from collections import Counter
from datetime import timedelta

import pytest
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.enums.v1 import EventType
from temporalio.api.workflowservice.v1 import ResetWorkflowExecutionRequest
from temporalio.client import Client, WorkflowHandle, WorkflowUpdateFailedError
from temporalio.service import RPCError, RPCStatusCode, ServiceClient, WorkflowService
from temporalio.worker import Replayer

import counterfoil as cf
from counterfoil.client import attending, lanes, updates
from counterfoil.engine import driver
from counterfoil.engine.requests import dispatch
from counterfoil.model.protocol import names
from counterfoil.temporal.workflows import WORKFLOWS
from tests.mcp.test_server import session
from tests.production import lender, shop as worker
from tests.production.shop import plan, shop, simple
from tests.support.serving import ROOT, until
from tests.support.waiting import eventually
from tests.web.rig import serving

UPDATE = "update_workflow_execution"


@pytest.fixture
async def client(deployment):
    """On a connection of its own, as an agent's process is."""
    return await cf.connect(temporal=await Client.connect(deployment.address), task_queue=deployment.queue)


@pytest.fixture
def asked(client, monkeypatch):
    """How often the client has called each method of Temporal, but for asking whether a worker is there."""
    counts, service = Counter(), client._sender.transport.temporal.service_client
    real = type(service)._rpc_call

    async def counting(self: ServiceClient, rpc, *args, **options):
        if self is service and rpc != "describe_task_queue":
            counts[rpc] += 1
        return await real(self, rpc, *args, **options)

    monkeypatch.setattr(type(service), "_rpc_call", counting)
    # On a slow machine any call may be one that takes long enough to be looked for.
    monkeypatch.setattr(updates, "FIRST_LOOK_SECONDS", 600)
    return counts


async def begin(client):
    return await client.begin(uuid.uuid4().hex)


async def history_of(deployment, tx, run=None):
    return await deployment.temporal.get_workflow_handle(tx.intent, run_id=run).fetch_history()


def items(provider, action):
    return sorted(each["item"] for each in provider.records(action))


@pytest.mark.parametrize("tool", ["pay", "book"])
async def test_each_call_is_one_update_and_nothing_else(deployment, client, provider, asked, tool):
    await deployment.serve(shop(provider))
    tx = await begin(client)
    asked.clear()
    first, second, again = [await tx.call(tool, {"item": item}, wait=60) for item in "aba"]
    assert asked == {UPDATE: 3}
    assert [each.current_state for each in (first, second, again)] == ["COMMITTED"] * 3
    assert (first.replayed, again.replayed, again.result) == (False, True, first.result)
    report = await tx.commit(60)
    assert asked == {UPDATE: 4, "get_workflow_execution_history": 1}
    assert (report.status, report.receipts) == ("committed", [first, second])
    assert items(provider, tool) == ["a", "b"]
    await Replayer(workflows=WORKFLOWS).replay_workflow(await history_of(deployment, tx))


async def test_the_same_update_gives_the_receipt_so_far_or_at_a_gate(deployment, client, provider, asked):
    await deployment.serve(shop(provider))
    tx, other = await begin(client), await begin(client)
    provider.hold("pay")
    asked.clear()
    assert (await tx.call("pay", {"item": "a"}, wait=0.3)).permitted == ["wait"]
    assert (await other.call("ship", {"item": "a"}, wait=600, stop_at_gate=True)).gate
    assert asked == {UPDATE: 2}
    provider.release("pay")


async def test_a_call_does_not_stop_at_a_gate_that_has_just_been_approved(
    deployment, client, provider, monkeypatch
):
    hand_over = dispatch.HANDLERS["hand_over"]

    async def approved_first(context, request):
        monkeypatch.setitem(dispatch.HANDLERS, "hand_over", hand_over)
        await client.approve((await tx.report()).gates[0].id, by="dana")
        return await hand_over(context, request)

    await deployment.serve(shop(provider))
    tx = await begin(client)
    monkeypatch.setitem(dispatch.HANDLERS, "hand_over", approved_first)
    receipt = await tx.call("ship", {"item": "a"}, wait=60, stop_at_gate=True)
    assert (receipt.current_state, receipt.approved_by) == ("COMMITTED", "dana")


@pytest.mark.parametrize("tool", ["pay", "book"])
async def test_taking_a_call_back_is_one_update_too(deployment, client, provider, asked, tool):
    await deployment.serve(shop(provider))
    tx = await begin(client)
    first, _ = [await tx.call(tool, {"item": item}, wait=60) for item in "ab"]
    asked.clear()
    assert (await tx.undo(first, wait=60)).current_state == "COMPENSATED"
    assert asked == {UPDATE: 1}
    assert ((await tx.commit(60)).status, items(provider, f"undo_{tool}")) == ("committed", ["a"])
    await Replayer(workflows=WORKFLOWS).replay_workflow(await history_of(deployment, tx))


@pytest.mark.parametrize("trouble", ["no updates", "no lane", "terminated"])
async def test_a_call_is_taken_back_once_when_its_update_has_to_go_another_way(
    deployment, client, provider, trouble, monkeypatch
):
    async def turned_off(*_, **__):
        raise RPCError("it is disabled", RPCStatusCode.UNIMPLEMENTED, b"")

    await deployment.serve(shop(provider, sweep_every=1))
    tx = await begin(client)
    paid = await tx.call("pay", {"item": "a"}, wait=60)
    if trouble == "no updates":
        monkeypatch.setattr(WorkflowService, UPDATE, turned_off)
    if trouble == "no lane":
        monkeypatch.setattr(updates, "LANE_SECONDS", 0.01)
        for name in ("for_holding", "for_passing"):
            monkeypatch.setattr(lanes, name, lambda _: asyncio.Semaphore(0))
    provider.hold("undo_pay")
    undoing = asyncio.create_task(tx.undo(paid, wait=120))
    await eventually(lambda: provider.records("undo_pay"))
    if trouble == "terminated":
        await deployment.temporal.get_workflow_handle(tx.intent).terminate()
    provider.release("undo_pay")
    assert (await undoing).current_state == "COMPENSATED"
    assert ((await tx.report()).status, items(provider, "undo_pay")) == ("open", ["a"])


async def test_a_call_is_taken_back_once_though_its_worker_is_killed_in_the_compensation(
    deployment, client, provider, monkeypatch
):
    monkeypatch.setattr(attending, "WORKER_SECONDS", 120)
    process = await deployment.spawn(lender.__file__, PYTHONPATH=str(ROOT))
    tx = await begin(client)
    lent = await tx.call("lend", {"item": "a"}, wait=60)
    provider.hold("recall")
    undoing = asyncio.create_task(tx.undo(lent, wait=180))
    await eventually(lambda: provider.records("recall"))
    await asyncio.to_thread(process.end)
    await deployment.serve(shop(provider, lender.lend))
    assert (await undoing).current_state == "COMPENSATED"
    assert ((await tx.commit(60)).status, items(provider, "recall")) == ("committed", ["a"])


async def test_a_call_of_its_own_is_one_update_too(deployment, client, provider, asked):
    await deployment.serve(shop(provider))
    assert (await client.call("ship", {"item": "a"}, intent=uuid.uuid4().hex, stop_at_gate=True)).gate
    assert asked == {"execute_multi_operation": 1}
    paid = await client.call("pay", {"item": "a"}, intent=uuid.uuid4().hex, wait=60, stop_at_gate=True)
    assert paid.current_state == "COMMITTED"


async def test_a_call_over_http_is_one_update(deployment, client, provider, asked):
    await deployment.serve(shop(provider))
    async with serving(client) as door:
        await door.post("bot", "/v1/transaction/begin", intent=(intent := uuid.uuid4().hex))
        asked.clear()
        step = {"intent": intent, "tool": "pay", "args": {"item": "a"}, "wait": 60}
        assert (await door.post("bot", "/v1/transaction/call", **step)).json()["current_state"] == "COMMITTED"
        assert asked == {UPDATE: 1}


async def test_a_call_over_mcp_is_one_update_with_its_envelope(deployment, client, provider, asked):
    await deployment.serve(shop(provider))
    async with session(client, intent=uuid.uuid4().hex) as mcp:
        await mcp.call_tool("pay", {"item": "a"})
        asked.clear()
        data = (await mcp.call_tool("pay", {"item": "b"})).structured_content
        assert asked == {UPDATE: 1}
    assert (data["receipt"]["current_state"], data["envelope"]["args"]) == ("COMMITTED", {"item": "b"})
    async with session(client, scope=uuid.uuid4().hex) as mcp:
        await mcp.list_tools()
        asked.clear()
        assert (await mcp.call_tool("ship", {"item": "a"})).structured_content["envelope"]["gate"]
        # In a scope, a tool with a gate first reads whether this call has been sent back.
        one_read = {"start_activity_execution": 1, "poll_activity_execution": 1}
        assert asked == {"execute_multi_operation": 1} | one_read


async def test_calls_at_once_go_past_the_limit_of_updates_and_the_end_of_a_run(
    deployment, client, provider, monkeypatch
):
    monkeypatch.setattr(driver, "TURNS_PER_RUN", 5)
    monkeypatch.setattr(driver, "MOST_TURNS_PER_RUN", 8)
    await deployment.serve(shop(provider))
    tx, wanted = await begin(client), sorted(map(str, range(24)))
    provider.hold("pay")
    calls = asyncio.gather(*(tx.call("pay", {"item": item}, wait=300) for item in wanted))

    async def all_admitted():
        return len((await tx.report()).receipts) == len(wanted)

    await eventually(all_admitted, 120, interval=0.3)
    provider.release("pay")
    assert [(each.args["item"], each.current_state) for each in await calls] == [
        (n, "COMMITTED") for n in wanted
    ]
    report = await tx.commit(60)
    assert (report.status, items(provider, "pay")) == ("committed", wanted)
    assert len(report.runs) > 1
    for run in report.runs:
        await Replayer(workflows=WORKFLOWS).replay_workflow(await history_of(deployment, tx, run))


async def test_callers_with_no_place_to_wait_add_nothing_to_the_history(
    deployment, client, provider, asked, monkeypatch
):
    # As if each were a process of its own.
    monkeypatch.setattr(lanes, "for_holding", lambda _: asyncio.Semaphore())
    monkeypatch.setattr(names, "LONGEST_HOLD", 600)
    await deployment.serve(shop(provider))
    tx, wanted = await begin(client), sorted(map(str, range(names.HELD_AT_ONCE + 2)))
    provider.hold("pay")
    calls = asyncio.gather(*(tx.call("pay", {"item": item}, wait=300) for item in wanted))
    await eventually(lambda: items(provider, "pay") == wanted and asked["query_workflow"] >= 10)
    accepted = EventType.EVENT_TYPE_WORKFLOW_EXECUTION_UPDATE_ACCEPTED
    assert sum(e.event_type == accepted for e in (await history_of(deployment, tx)).events) == 1 + len(wanted)
    provider.release("pay")
    assert {each.current_state for each in await calls} == {"COMMITTED"}


async def test_calls_that_wait_for_another_transaction_hold_up_no_others(
    deployment, client, provider, asked, monkeypatch
):
    monkeypatch.setattr(updates, "LANE_SECONDS", 600)
    await deployment.serve(shop(provider, busy_wait=600))
    holder, tx, wanted = await begin(client), await begin(client), sorted(map(str, range(11)))
    for item in wanted:
        await holder.call("pay", {"item": item}, wait=60)
    calls = asyncio.gather(*(tx.call("pay", {"item": item}, wait=60) for item in wanted))
    await eventually(lambda: asked["start_workflow_execution"] == len(wanted))
    assert (await tx.call("pay", {"item": "free"}, wait=60)).current_state == "COMMITTED"
    assert (await holder.commit(60)).status == "committed"
    assert [each.replayed for each in await calls] == [True] * len(wanted)
    assert items(provider, "pay") == [*wanted, "free"]


@pytest.mark.parametrize("tries", [1, 3])
async def test_a_call_that_waits_through_an_abort_is_not_made_in_the_next_transaction(
    deployment, client, provider, tries, monkeypatch
):
    call, tried, begun_again = dispatch.HANDLERS["call"], [], asyncio.Event()

    async def held_up(*request):
        tried.append(request)
        if len(tried) > tries:
            await begun_again.wait()
        return await call(*request)

    await deployment.serve(shop(provider, busy_wait=600))
    holder, tx = await begin(client), await begin(client)
    await holder.call("pay", {"item": "a"}, wait=60)
    monkeypatch.setitem(dispatch.HANDLERS, "call", held_up)
    calling = asyncio.create_task(tx.call("pay", {"item": "a"}, wait=60))
    await eventually(lambda: len(tried) > tries)
    for each in (tx, holder):
        assert (await each.abort(60)).ended
    again = await client.begin(tx.intent, again=True)
    begun_again.set()
    with pytest.raises(cf.Refused, match="begun again"):
        await calling
    assert ((await again.commit(60)).receipts, items(provider, "pay")) == ([], ["a"])


async def test_updates_that_keep_failing_do_not_hide_that_there_is_no_worker(client, monkeypatch):
    async def crowded(*_, **__):
        await asyncio.sleep(0.5)
        raise RPCError("too many updates are in flight", RPCStatusCode.RESOURCE_EXHAUSTED, b"")

    async def absent_once_it_has_failed(self, delivery, waited):
        return self._no_worker if delivery.doubtful else None

    monkeypatch.setattr(WorkflowService, UPDATE, crowded)
    monkeypatch.setattr(attending.Attendant, "_absence", absent_once_it_has_failed)
    monkeypatch.setattr(attending, "WORKER_SECONDS", 0.2)
    monkeypatch.setattr(attending, "OUTAGE_SECONDS", 3)
    with pytest.raises(cf.Unavailable, match="No worker is running"):
        await asyncio.wait_for(cf.Transaction(client._sender, "crowded").call("pay", {"item": "a"}), 60)


async def test_an_abort_does_not_queue_behind_calls(deployment, client, provider, monkeypatch):
    await deployment.serve(shop(provider))
    tx = await begin(client)
    await tx.call("pay", {"item": "a"}, wait=60)
    monkeypatch.setattr(lanes, "for_passing", lambda _: asyncio.Semaphore(0))
    assert ((await tx.abort(60)).status, items(provider, "undo_pay")) == ("compensated", ["a"])


async def test_a_receipt_so_far_is_not_from_before_the_local_step_that_delayed_it(
    deployment, client, provider, asked, monkeypatch
):
    monkeypatch.setattr(names, "TASK_TIMEOUT", timedelta(seconds=120))
    await deployment.serve(shop(provider))
    assert (await (await begin(client)).call("book", {"item": "a"}, wait=0)).current_state == "COMMITTED"


async def test_a_call_keeps_to_its_wait_though_its_reply_is_held_up(
    deployment, client, provider, monkeypatch
):
    thawed = asyncio.Event()
    monkeypatch.setitem(dispatch.HANDLERS, "hand_over", lambda *_: thawed.wait())
    await deployment.serve(shop(provider))
    tx = await begin(client)
    receipt = await asyncio.wait_for(tx.call("ship", {"item": "a"}, wait=0.2), 60)
    assert receipt.gate == (await tx.report()).gates[0].id
    thawed.set()


async def test_the_time_that_a_silent_ledger_took_counts_as_waiting(
    deployment, client, provider, monkeypatch
):
    tries = []

    async def silent(*request):
        tries.append(request)
        await asyncio.sleep(0.3)
        raise cf.Unavailable("The ledger didn't answer.")

    await deployment.serve(shop(provider, busy_wait=0.25))
    monkeypatch.setitem(dispatch.HANDLERS, "inbox", silent)
    with pytest.raises(cf.Unavailable, match="The ledger didn't answer"):
        await client.inbox()
    assert len(tries) == 1


async def test_plans_in_line_are_not_sent_once_those_ahead_have_found_no_worker(client, asked, monkeypatch):
    monkeypatch.setattr(lanes, "STARTS_AT_ONCE", 1)
    monkeypatch.setattr(attending, "WORKER_SECONDS", 1)
    errors = await asyncio.gather(*(client.submit(plan("pay")) for _ in range(4)), return_exceptions=True)
    assert [(each.not_taken, "No worker is running" in str(each)) for each in errors] == [(True, True)] * 4
    assert asked["execute_multi_operation"] == 1


async def test_a_failure_is_not_counted_as_seen_by_a_caller_who_has_gone(deployment, client, provider):
    async def decline(op: cf.Operation, item: str):
        await op.deps.send("decline", op, item=item)
        raise cf.Rejected("declined")

    await deployment.serve(shop(provider, simple("decline", function=decline)))
    tx = await begin(client)
    await tx.call("pay", {"item": "a"}, wait=60)
    provider.hold("decline")
    calling = asyncio.create_task(tx.call("decline", {"item": "a"}, wait=60))
    await eventually(lambda: provider.records("decline"))
    calling.cancel()
    provider.release("decline")

    async def answered():
        events = (await history_of(deployment, tx)).events
        return (
            sum(e.event_type == EventType.EVENT_TYPE_WORKFLOW_EXECUTION_UPDATE_COMPLETED for e in events) == 3
        )

    await eventually(answered)
    assert (await tx.commit(60)).status == "compensated"
    assert items(provider, "undo_pay") == ["a"]


async def test_a_caller_can_be_cancelled_in_a_later_wait_too(
    deployment, client, provider, asked, monkeypatch
):
    monkeypatch.setattr(names, "LONGEST_HOLD", 0.5)
    await deployment.serve(shop(provider))
    calling = asyncio.create_task((await begin(client)).call("ship", {"item": "a"}, wait=600))
    await eventually(lambda: asked[UPDATE] >= 2, interval=0.01)
    calling.cancel()
    await eventually(calling.cancelled)


async def test_a_long_result_stays_out_of_the_history(deployment, client, provider):
    @cf.tool(effect="read_only")
    async def read(op: cf.Operation) -> str:
        return "long " * 100_000

    await deployment.serve(shop(provider, read))
    tx = await begin(client)
    for _ in range(2):
        assert (await tx.call("read", wait=60, call_id="same")).result == "long " * 100_000
    assert len((await history_of(deployment, tx)).to_json()) < 100_000


async def test_a_reset_does_not_make_a_call_that_was_refused(deployment, client, provider):
    await deployment.serve(shop(provider, busy_wait=0))
    holder, tx = await begin(client), await begin(client)
    await holder.call("pay", {"item": "a"}, wait=60)
    with pytest.raises(cf.Refused, match="busy"):
        await tx.call("pay", {"item": "a"})
    assert (await holder.abort(60)).status == "compensated"
    events = (await history_of(deployment, tx)).events
    await deployment.temporal.workflow_service.reset_workflow_execution(
        ResetWorkflowExecutionRequest(
            namespace="default",
            workflow_execution=WorkflowExecution(workflow_id=tx.intent),
            workflow_task_finish_event_id=next(
                e.event_id for e in events if e.event_type == EventType.EVENT_TYPE_WORKFLOW_TASK_COMPLETED
            ),
            request_id=uuid.uuid4().hex,
            reason="a test",
        )
    )
    assert (await tx.call("pay", {"item": "b"}, wait=60)).current_state == "COMMITTED"
    assert [each.args["item"] for each in (await tx.commit(60)).receipts] == ["b"]
    assert items(provider, "pay") == ["a", "b"]


async def test_a_call_is_made_once_though_its_workflow_is_terminated(deployment, client, provider):
    await deployment.serve(shop(provider, sweep_every=1))
    tx = await begin(client)
    provider.hold("pay")
    calling = asyncio.create_task(tx.call("pay", {"item": "a"}, wait=120))
    await eventually(lambda: provider.records("pay"))
    await deployment.temporal.get_workflow_handle(tx.intent).terminate()
    provider.release("pay")
    receipt = await calling
    assert (receipt.current_state, receipt.replayed, items(provider, "pay")) == ("COMMITTED", False, ["a"])


async def test_a_call_whose_only_worker_dies_gives_its_receipt_so_far(deployment, client, provider):
    process = await deployment.spawn(worker.__file__)
    tx = await begin(client)
    provider.hold("pay")
    calling = asyncio.create_task(tx.call("pay", {"item": "a"}, wait=5))
    await eventually(lambda: provider.records("pay"))
    await asyncio.to_thread(process.end)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(attending, "OUTAGE_SECONDS", 0)
        receipt = await calling
    assert (receipt.observed_status, receipt.key) == ("unknown", provider.records("pay")[0]["key"])
    assert "repeat" in receipt.prohibited


async def test_a_call_that_found_no_worker_is_not_made_when_one_comes(deployment, client, provider):
    await deployment.serve(shop(provider))
    tx = await begin(client)
    await deployment.stop()
    with pytest.raises(cf.Unavailable, match="No worker is running") as caught:
        await tx.call("pay", {"item": "a"})
    assert not caught.value.queued
    await deployment.serve(shop(provider))
    await tx.call("pay", {"item": "b"}, wait=60)
    assert [each.args["item"] for each in (await tx.commit(60)).receipts] == items(provider, "pay") == ["b"]


@pytest.mark.parametrize("what", [UPDATE, "start_activity_execution"])
async def test_a_server_with_a_feature_turned_off_still_serves(
    deployment, client, provider, what, monkeypatch
):
    async def turned_off(*_, **__):
        raise RPCError("it is disabled", RPCStatusCode.UNIMPLEMENTED, b"")

    await deployment.serve(shop(provider))
    monkeypatch.setattr(WorkflowService, what, turned_off)
    tx = await begin(client)
    assert (await tx.call("pay", {"item": "a"}, wait=60)).current_state == "COMMITTED"
    assert (await tx.report()).status == "open"
    assert ((await tx.commit(60)).status, items(provider, "pay")) == ("committed", ["a"])


async def test_an_update_of_the_wrong_shape_is_rejected_and_does_no_harm(deployment, client, provider):
    await deployment.serve(shop(provider))
    tx = await begin(client)
    handle: WorkflowHandle = deployment.temporal.get_workflow_handle(tx.intent)
    call = {"verb": "call", "id": "1"}
    for args in ([], [1, 2], ["text"], [{}], [call | {"hold": 3}], [call | {"verb": "hand_over"}]):
        with pytest.raises(WorkflowUpdateFailedError):
            await handle.execute_update(names.UPDATE, args=args)
    assert "refusal" in await handle.execute_update(names.UPDATE, call)
    assert (await tx.call("pay", {"item": "a"}, wait=60)).current_state == "COMMITTED"


async def test_reads_start_no_workflow(deployment, client, provider, asked):
    await deployment.serve(shop(provider))
    tx = await client.submit(written := plan("pay", "ship"))
    await until(tx, "awaiting_approval")
    asked.clear()
    reads = (client.inbox, client.list, client.tools, client.stats, client.exposure, tx.report, tx.journal)
    assert all([await read() for read in reads]) and await client.check(written)
    assert asked.keys() == {"start_activity_execution", "poll_activity_execution"}


async def test_a_report_names_the_runs_with_its_steps_after_a_repeat_and_an_undo(
    deployment, client, provider
):
    await deployment.serve(shop(provider))
    written = plan("pay")
    for _ in range(2):
        await (tx := await client.submit(written)).result(60)
        await deployment.temporal.get_workflow_handle(tx.intent).result()
    report = await (await client.undo(tx.intent, by="dana")).result(60)
    found = []
    for run in report.runs:
        events = (await history_of(deployment, tx, run)).events
        found += [
            [name for e in events if (name := e.activity_task_scheduled_event_attributes.activity_type.name)]
        ]
    assert found == [["pay"], ["undo_pay"]]
