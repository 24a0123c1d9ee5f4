"""Counterfoil on a Temporal that was there first."""

import asyncio
import sys

import pytest
import temporalio.client
from temporalio import activity
from temporalio.worker import Replayer, Worker

import counterfoil as cf
from counterfoil.temporal import search, settings, worker
from tests.production import shop as script, theirs
from tests.production.shop import plan, shop
from tests.production.tls import tls_front
from tests.support.serving import ROOT, until
from tests.support.waiting import eventually


async def raw_history(deployment, workflow):
    history = await deployment.temporal.get_workflow_handle(workflow).fetch_history()
    return b"".join(each.SerializeToString() for each in history.events)


async def test_the_plugin_runs_beside_their_workflows_converter_and_codec(deployment, provider):
    temporal = await temporalio.client.Client.connect(deployment.address, data_converter=theirs.converter)
    client = await cf.connect(temporal=temporal, task_queue=deployment.queue)
    runtime = shop(provider)

    def their_worker():
        own = {"workflows": [theirs.Welcome], "activities": [theirs.greet]}
        plugin = runtime.plugin(ledger=deployment.ledger)
        return Worker(temporal, task_queue=deployment.queue, plugins=[plugin], max_cached_workflows=0, **own)

    async with their_worker():
        tx = await client.submit(plan("pay", "book", "ship", item="confidential") | {"goal": "confidential"})
        [gate] = (await until(tx, "awaiting_approval")).gates
    # The second start finds the sweeper's schedule, and has to read it through the codec.
    async with their_worker():
        await temporal.get_workflow_handle(tx.intent).signal("approve", {"gate": gate.id, "by": "dana"})
        assert (await tx.result(120)).status == "committed"
        assert await temporal.execute_workflow(
            theirs.Welcome.run, theirs.Guest(name="Ana"), id=deployment.queue, task_queue=deployment.queue
        ) == ("Hello, Ana", True)
    assert [each["action"] for each in provider.records(item="confidential")] == ["pay", "book", "ship"]
    assert b"confidential" not in await raw_history(deployment, tx.intent)
    replayer = Replayer(workflows=[], plugins=[runtime.plugin()], data_converter=theirs.converter)
    await replayer.replay_workflow(await temporal.get_workflow_handle(tx.intent).fetch_history())


async def test_an_activity_of_theirs_with_a_tools_name_stops_the_worker(deployment, provider):
    @activity.defn
    async def pay() -> None: ...

    with pytest.raises(cf.SetupError, match="an activity named 'pay'"):
        Worker(deployment.temporal, task_queue="q", activities=[pay], plugins=[shop(provider).plugin()])


async def test_their_worker_stops_with_the_reason_when_no_ledger_is_named(deployment, provider):
    running = Worker(deployment.temporal, task_queue=deployment.queue, plugins=[shop(provider).plugin()])
    with pytest.raises(cf.SetupError, match="COUNTERFOIL_LEDGER"):
        await running.run()


async def test_tls_an_api_key_a_namespace_and_a_codec_come_from_the_environment(
    deployment, provider, namespace, monkeypatch, tmp_path
):
    async with tls_front(deployment.address, tmp_path) as (env, authorizations):
        env |= {
            "TEMPORAL_NAMESPACE": namespace,
            "TEMPORAL_API_KEY": "an-api-key",
            "COUNTERFOIL_DATA_CONVERTER": "tests.production.theirs:converter",
        }
        process = await deployment.spawn(script.__file__, "--log-level=debug", **env)
        for name, value in env.items():
            monkeypatch.setenv(name, value)
        client = await cf.connect(task_queue=deployment.queue)
        tx = await client.submit(plan("pay", item="confidential"))
        assert (await tx.result(120)).status == "committed"
        assert set(authorizations) == {"Bearer an-api-key"}

        monkeypatch.delenv("TEMPORAL_TLS_SERVER_CA_CERT_PATH")
        with pytest.raises(cf.Unavailable, match=r"UnknownIssuer.*TEMPORAL_TLS") as caught:
            await cf.connect()
    assert "an-api-key" not in process.log.read_text() + str(caught.value)
    assert len(provider.records("pay", item="confidential")) == 1
    assert b"confidential" not in await raw_history(deployment, tx.intent)


@pytest.mark.parametrize(
    ("name", "value", "says"),
    [
        ("COUNTERFOIL_DATA_CONVERTER", "tests.production.theirs:nothing", "can't be loaded"),
        ("COUNTERFOIL_DATA_CONVERTER", "tests.production.theirs:Encrypting", "MODULE:NAME"),
        ("TEMPORAL_TLS_SERVER_CA_CERT_PATH", "missing.pem", "missing.pem"),
        ("TEMPORAL_PROFILE", "missing", "TEMPORAL_"),
    ],
)
async def test_a_bad_setting_is_named(temporal_server, monkeypatch, tmp_path, name, value, says):
    monkeypatch.setenv("TEMPORAL_CONFIG_FILE", str(tmp_path / "temporal.toml"))
    monkeypatch.setenv("TEMPORAL_ADDRESS", temporal_server.address)
    monkeypatch.setenv(name, value)
    with pytest.raises(cf.SetupError, match=says):
        await settings.connect(settings.configured())


async def test_a_namespace_that_does_not_exist_stops_the_worker_with_no_traceback(deployment, provider):
    env = deployment.env | {"TEMPORAL_NAMESPACE": "missing"}
    process = await asyncio.create_subprocess_exec(
        sys.executable, script.__file__, env=env, cwd=ROOT, stderr=asyncio.subprocess.PIPE
    )
    said = (await process.communicate())[1].decode()
    assert process.returncode == 2 and "TEMPORAL_NAMESPACE" in said and "Traceback" not in said


async def test_search_attributes_are_used_once_registered_and_not_missed_before(
    deployment, provider, namespace
):
    await deployment.serve(shop(provider))
    client = await deployment.client("support-bot", "north")
    before = await client.submit(plan("pay", "ship"))
    [gate] = (await until(before, "awaiting_approval")).gates
    await deployment.stop()
    await search.register(deployment.temporal)
    await eventually(lambda: search.are_registered(deployment.temporal))
    await deployment.serve(shop(provider))
    after = await client.submit(plan("ship"))

    async def finds(query, tx):
        found = [each.id async for each in deployment.temporal.list_workflows(query)]
        return found == [f"north::{tx.intent}"]

    await eventually(
        lambda: finds("CounterfoilNeedsPerson = true AND CounterfoilAgent = 'support-bot'", after)
    )
    await client.approve(gate.id, by="dana")
    await eventually(lambda: finds("CounterfoilStatus = 'committed' AND CounterfoilTenant = 'north'", before))
    assert await finds("CounterfoilNeedsPerson = true", after)


async def test_a_second_ledger_is_kept_off_a_queue_that_has_running_transactions(deployment, provider):
    client = await deployment.serve(shop(provider))
    tx = await client.submit(plan("ship"))
    [gate] = (await until(tx, "awaiting_approval")).gates
    other = f"sqlite:///{deployment.folder / 'other.db'}"

    async def start(queue, ledger):
        async with worker.running(shop(provider), deployment.temporal, queue, ledger):
            pass

    with pytest.raises(cf.SetupError, match="another ledger"):
        await start(deployment.queue, other)
    with pytest.raises(cf.SetupError, match="in use on the task queue"):
        await start(f"{deployment.queue}-2", deployment.ledger)
    await deployment.stop()
    with pytest.raises(cf.SetupError, match="another ledger"):
        await start(deployment.queue, other)
    await deployment.serve(shop(provider))
    await client.approve(gate.id, by="dana")
    assert (await tx.result(120)).status == "committed"
    assert len(provider.records("ship")) == 1
