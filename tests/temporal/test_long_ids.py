"""A server on PostgreSQL or MySQL holds ids of 255 characters. A tenant and an intent can come to more."""

import asyncio
import shlex
import uuid

import pytest
from temporalio.service import RPCError
from temporalio.worker import Worker

from counterfoil.cli import main
from counterfoil.devserver import command
from counterfoil.engine import driver
from counterfoil.model.identifiers import temporal_id
from counterfoil.model.protocol import names
from counterfoil.model.protocol.verbs import Submit
from counterfoil.temporal import sweeper
from tests.frameworks.own_workflows import RunPlan
from tests.released.shop import Shop, plan
from tests.support.serving import Deployment, until
from tests.support.temporal import TemporalServer
from tests.support.waiting import eventually

TENANT = "t" * 200
PAY, SHIP = ("charge", {"invoice": "A"}), ("ship", {"parcel": "P"})


@pytest.fixture
def intent():
    return uuid.uuid4().hex.ljust(200, "é")


@pytest.fixture(scope="module")
def strict_server():
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(command._TUNING, "limit.maxIDLength", "255")
        server = TemporalServer(persistent=False).start()
    yield server
    server.stop()


@pytest.fixture
async def strict(strict_server, task_queue, tmp_path):
    made = await Deployment.on(strict_server.address, task_queue.ljust(235, "q"), tmp_path)
    yield made
    await made.close()


async def running(deployment):
    query = f"{sweeper.of_queue(deployment.queue)} AND ExecutionStatus = 'Running'"
    return [each.id async for each in deployment.temporal.list_workflows(query)]


def test_only_an_id_that_does_not_fit_changes_and_always_in_the_same_way():
    assert temporal_id("t::" + "i" * 252) == "t::" + "i" * 252
    assert temporal_id("t::" + "i" * 253) == "t::" + "i" * 210 + "::sha256::793f851a09641189b4560d05143fd61b"
    cut = [temporal_id("é" * 199 + last) for last in "ab"]
    assert len(set(cut)) == 2 and all(len(each.encode()) <= 255 for each in cut)


async def test_the_longest_names_run_and_are_restarted_and_signalled_on_such_a_server(
    strict, intent, capsys, monkeypatch
):
    monkeypatch.setattr(driver, "TURNS_PER_RUN", 2)
    await strict.serve((shop := Shop()).runtime())
    client = await strict.client(tenant=TENANT)
    tx = await client.submit(plan(intent, PAY, SHIP))
    [gate] = (await until(tx, "awaiting_approval")).gates
    flags = ["--by", "dana", "--tenant", TENANT, "--intent", intent, "--print-signal"]
    main(["approve", gate.id, *flags])
    [printed] = [each.partition("=")[2] for each in shlex.split(capsys.readouterr().out) if "-id=" in each]

    handle = strict.temporal.get_workflow_handle(printed)
    await handle.terminate()

    async def is_restarted_and_shows_its_id():
        if (await handle.describe()).close_time is None:
            return printed in (await handle.query("__temporal_workflow_metadata")).current_details

    await eventually(is_restarted_and_shows_its_id)
    await handle.signal("approve", {"gate": gate.id, "by": "dana"})
    assert (await tx.result(120)).status == "committed"
    assert [each[0] for each in shop.sent] == ["charge", "ship"]


async def test_a_users_workflow_runs_a_plan_with_the_longest_names_on_such_a_server(strict, intent):
    await strict.serve((shop := Shop()).runtime())
    options = {"tenant": TENANT, "task_queue": strict.queue}
    async with Worker(strict.temporal, task_queue="own", workflows=[RunPlan], debug_mode=True):
        own = strict.temporal.execute_workflow(
            RunPlan.run, args=[plan(intent, PAY), options], id="own", task_queue="own"
        )
        assert (await asyncio.wait_for(own, 60))["status"] == "committed"
    assert len(shop.sent) == 1


async def test_a_workflow_that_a_release_started_under_a_longer_id_carries_on_alone(
    deployment, intent, monkeypatch
):
    monkeypatch.setattr(sweeper, "SETTLING_SECONDS", 0)
    await deployment.serve((shop := Shop()).runtime())
    client, written = await deployment.client(tenant=TENANT), plan(intent, PAY, SHIP)
    request = client._sender.message(Submit(intent=intent, plan=written))
    old = await deployment.temporal.start_workflow(
        names.TRANSACTION, request, id=f"{TENANT}::{intent}", task_queue=deployment.queue
    )
    await old.execute_update(names.ADMITTED)
    tx = await client.submit(written)
    [gate] = (await until(tx, "awaiting_approval")).gates
    assert await eventually(lambda: running(deployment)) == [old.id]
    await client.approve(gate.id, by="dana")
    assert (await tx.result(120)).status == (await old.result())["report"]["status"] == "committed"
    assert [each[0] for each in shop.sent] == ["charge", "ship"]
    with pytest.raises(RPCError, match="not found"):
        await deployment.temporal.get_workflow_handle(temporal_id(old.id)).describe()
