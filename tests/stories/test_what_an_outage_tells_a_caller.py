"""Temporal or the worker stops while a caller waits. What the caller is told must agree with the provider."""

import asyncio
import json
import os
import signal
import sys
from contextlib import contextmanager
from datetime import timedelta

import pytest
import temporalio.client
import temporalio.service
from temporalio.client import WorkflowExecutionStatus

import counterfoil as cf
from counterfoil.client import attending, transport, updates
from counterfoil.client.toolbox import explained
from counterfoil.engine.requests import dispatch
from counterfoil.model.protocol import names
from tests.production.shop import Provider, shop
from tests.stories.plans import charge
from tests.support.serving import Deployment, until
from tests.support.temporal import TemporalServer
from tests.support.waiting import eventually

DYING_ONCE_IT_HAS_ADMITTED = """
import os, runpy, signal, sys
from counterfoil.engine.requests import dispatch

async def submit(*request, real=dispatch.HANDLERS["submit"]):
    await real(*request)
    os.kill(os.getpid(), signal.SIGKILL)

dispatch.HANDLERS["submit"] = submit
sys.path.insert(0, ".")
runpy.run_path("worker.py")["runtime"].main()
"""

IMPATIENT_CLI = """
from counterfoil import cli
from counterfoil.client import attending

attending.OUTAGE_SECONDS = 0
cli.main()
"""


@pytest.fixture(scope="module")
def server():
    with TemporalServer() as started:
        yield started


@pytest.fixture
async def deployment(server, task_queue, tmp_path):
    made = await Deployment.on(server.address, task_queue, tmp_path)
    yield made
    await made.close()


@pytest.fixture
async def client(deployment):
    """On a connection of its own, as an agent's process is."""
    apart = await temporalio.client.Client.connect(deployment.address)
    return await cf.connect(temporal=apart, task_queue=deployment.queue)


@contextmanager
def impatient():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(attending, "WORKER_SECONDS", 0.2)
        patch.setattr(attending, "OUTAGE_SECONDS", 0)
        yield patch


def without_retries(monkeypatch, method):
    """Left to itself, the SDK hides the first ten seconds of an outage. The event is set when a try ends."""
    send, ended = getattr(temporalio.service.WorkflowService, method), asyncio.Event()

    async def send_once(service, request, **options):
        try:
            return await send(service, request, **options | {"retry": False})
        finally:
            ended.set()

    monkeypatch.setattr(temporalio.service.WorkflowService, method, send_once)
    return ended


async def test_a_plan_whose_reply_died_with_temporal_is_answered_once_temporal_is_back(
    server, deployment, client, reference, sandbox, monkeypatch
):
    await deployment.serve(reference)
    admit = dispatch.HANDLERS["submit"]

    async def admit_then_kill(*request):
        monkeypatch.setitem(dispatch.HANDLERS, "submit", admit)
        answer = await admit(*request)
        server.kill()
        return answer

    monkeypatch.setitem(dispatch.HANDLERS, "submit", admit_then_kill)
    lost = without_retries(monkeypatch, "execute_multi_operation")
    monkeypatch.setattr(attending, "OUTAGE_SECONDS", 200)
    submitting = asyncio.create_task(client.submit(charge()))
    await lost.wait()
    await asyncio.to_thread(server.start)
    assert (await (await submitting).result(120)).status == "committed"
    assert len(sandbox.records("charges")) == 1


async def test_a_call_that_was_admitted_outlasts_an_outage_that_its_update_does_not(
    server, deployment, client, tmp_path, monkeypatch
):
    admitted, admission = asyncio.Event(), updates._admission

    async def note_admission(*given):
        reply = await admission(*given)
        admitted.set()
        return reply

    await deployment.serve(shop(provider := Provider(tmp_path)))
    tx = await client.begin("outlasts")
    monkeypatch.setattr(updates, "_admission", note_admission)
    lost = without_retries(monkeypatch, "update_workflow_execution")
    provider.hold("pay")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(attending, "OUTAGE_SECONDS", 0)
        calling = asyncio.create_task(tx.call("pay", {"item": "a"}, wait=200))
        await eventually(lambda: admitted.is_set() and provider.records("pay"))
        server.kill()
        await lost.wait()
        await asyncio.to_thread(server.start)
    provider.release("pay")
    assert ((await calling).current_state, len(provider.records("pay"))) == ("COMMITTED", 1)


async def test_the_sdks_warnings_stay_out_of_a_commands_json(server, deployment):
    command = await asyncio.create_subprocess_exec(
        sys.executable,
        "-c",
        IMPATIENT_CLI,
        "inbox",
        "--json",
        env=deployment.env,
        stdout=asyncio.subprocess.PIPE,
    )

    async def is_asking():
        return (await deployment.temporal.count_activities(f"TaskQueue = '{deployment.queue}'")).count

    await eventually(is_asking)
    server.kill()
    printed, _ = await command.communicate()
    await asyncio.to_thread(server.start)
    assert "error" in json.loads(printed)


async def test_a_worker_gets_time_to_come_back_after_an_outage_though_the_plan_is_asked_about_anew(
    deployment, client, reference, sandbox, monkeypatch
):
    plan, waited = charge(), asyncio.Event()
    start, absence = transport.TemporalTransport._start_anywhere, transport.TemporalTransport._absence

    async def arrive_unanswered(self, request, options):
        await deployment.temporal.start_workflow(names.TRANSACTION, request, **options)
        monkeypatch.setattr(transport.TemporalTransport, "_start_anywhere", start)
        raise temporalio.service.RPCError("reset", temporalio.service.RPCStatusCode.UNAVAILABLE, b"")

    async def note_absence(self, delivery, seconds):
        problem = await absence(self, delivery, seconds)
        if delivery.workflow != plan["intent"]:
            waited.set()
        return problem

    monkeypatch.setattr(transport.TemporalTransport, "_start_anywhere", arrive_unanswered)
    monkeypatch.setattr(transport.TemporalTransport, "_absence", note_absence)
    monkeypatch.setattr(attending, "WORKER_SECONDS", 0.2)
    monkeypatch.setattr(attending, "OUTAGE_SECONDS", 200)
    submitting = asyncio.create_task(client.submit(plan))
    await waited.wait()
    await deployment.serve(reference)
    assert (await (await submitting).result(120)).status == "committed"
    assert len(sandbox.records("charges")) == 1


async def test_an_approval_that_temporal_froze_on_is_never_called_not_taken(
    server, deployment, client, reference, sandbox
):
    await deployment.serve(reference)
    tx = await client.submit(charge(cents=200_000))
    [gate] = (await until(tx, "awaiting_approval")).gates
    os.kill(server._process.pid, signal.SIGSTOP)
    try:
        with impatient() as patch, pytest.raises(cf.Unavailable, match="isn't known") as caught:
            patch.setattr(attending, "RPC_TIMEOUT", timedelta(seconds=0.5))
            await client.approve(gate.id, by="dana")
    finally:
        os.kill(server._process.pid, signal.SIGCONT)
    assert not (caught.value.queued or caught.value.not_taken)
    assert "inbox" in str(caught.value) and "may or may not" in explained(caught.value)

    # The first request was in the server's socket all along, so either of the two may win.
    try:
        await client.approve(gate.id, by="dana")
    except cf.Refused as refused:
        assert "decided already: approve by dana" in refused.message
    assert (await tx.result(120)).status == "committed"
    assert len(sandbox.records("charges")) == 1


async def test_an_approval_that_temporal_took_before_it_froze_is_said_to_be_held(
    server, deployment, client, reference, sandbox, monkeypatch
):
    await deployment.serve(reference)
    tx = await client.submit(charge(cents=200_000))
    [gate] = (await until(tx, "awaiting_approval")).gates
    await deployment.stop()

    async def freeze(handle):
        os.kill(server._process.pid, signal.SIGSTOP)
        patch.setattr(attending, "RPC_TIMEOUT", timedelta(seconds=0.5))
        patch.setattr(attending, "OUTAGE_SECONDS", 0)
        return await result(handle)

    result = temporalio.client.WorkflowHandle.result
    try:
        with monkeypatch.context() as patch, pytest.raises(cf.Unavailable, match="Temporal holds") as caught:
            patch.setattr(temporalio.client.WorkflowHandle, "result", freeze)
            await client.approve(gate.id, by="dana")
    finally:
        os.kill(server._process.pid, signal.SIGCONT)
    assert caught.value.queued and not caught.value.not_taken
    await deployment.serve(reference)
    assert (await tx.result(120)).status == "committed"
    assert len(sandbox.records("charges")) == 1


async def test_a_plan_that_a_dying_worker_admitted_is_neither_withdrawn_nor_called_not_taken(
    deployment, client, reference, sandbox, tmp_path
):
    (script := tmp_path / "dying.py").write_text(DYING_ONCE_IT_HAS_ADMITTED)
    worker, plan = await deployment.spawn(script), charge()

    async def once_it_has_died(*asked, absence=transport.TemporalTransport._absence):
        if worker.running:
            return None
        patch.setattr(attending, "ANSWER_SECONDS", 0)
        return await absence(*asked)

    with impatient() as patch, pytest.raises(cf.Unavailable, match="isn't known") as caught:
        patch.setattr(transport.TemporalTransport, "_absence", once_it_has_died)
        await client.submit(plan)
    assert not caught.value.not_taken
    described = await deployment.temporal.get_workflow_handle(plan["intent"]).describe()
    assert described.status is WorkflowExecutionStatus.RUNNING
    await deployment.serve(reference)
    assert (await (await client.get(plan["intent"])).result(120)).status == "committed"
    assert len(sandbox.records("charges")) == 1


async def test_a_slow_start_never_withdraws_the_plan_of_another_caller(deployment, client, monkeypatch):
    plan = charge()
    theirs = await deployment.temporal.start_workflow(
        names.TRANSACTION, {"id": "theirs"}, id=plan["intent"], task_queue=deployment.queue
    )
    monkeypatch.setattr(transport.TemporalTransport, "_start_anywhere", lambda *_: asyncio.Event().wait())
    with impatient(), pytest.raises(cf.Unavailable) as caught:
        await client.submit(plan)
    assert (await theirs.describe()).status is WorkflowExecutionStatus.RUNNING
    assert not caught.value.not_taken


async def test_a_read_that_gets_no_answer_says_nothing_of_the_write_before_it(client):
    with impatient(), pytest.raises(cf.Unavailable, match="No worker is running") as caught:
        await client.get("submitted-just-now")
    assert not caught.value.not_taken and "taken" not in str(caught.value)


async def test_a_plan_runs_on_a_server_that_has_update_with_start_turned_off(
    deployment, client, reference, sandbox, monkeypatch
):
    async def turned_off(*_, **__):
        said = "ExecuteMultiOperation API is disabled on this namespace."
        raise temporalio.service.RPCError(said, temporalio.service.RPCStatusCode.PERMISSION_DENIED, b"")

    await deployment.serve(reference)
    monkeypatch.setattr(temporalio.service.WorkflowService, "execute_multi_operation", turned_off)
    assert (await (await client.submit(charge())).result(120)).status == "committed"
    assert len(sandbox.records("charges")) == 1
