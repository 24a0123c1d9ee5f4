"""A worker takes what it can finish, and one that is busy is never taken for absent."""

import asyncio
import uuid
from datetime import timedelta
from types import SimpleNamespace

import pytest
from temporalio.api.enums.v1 import EventType
from temporalio.client import Client
from temporalio.worker import Replayer, Worker

import counterfoil as cf
from counterfoil.client import transport
from counterfoil.model.protocol import names
from counterfoil.temporal import capacity, sweeper
from counterfoil.temporal.workflows import WORKFLOWS
from tests.production.shop import plan, shop
from tests.support.waiting import eventually

NEW = SimpleNamespace(slot_type="workflow", is_sticky=False)
STICKY = SimpleNamespace(slot_type="workflow", is_sticky=True)
ACTIVITY = SimpleNamespace(slot_type="activity", is_sticky=False)


def take_all(slots, kind):
    return [*iter(lambda: slots.try_reserve_slot(kind), None)]


def test_work_under_way_gets_more_room_and_a_wait_for_a_provider_takes_none(monkeypatch):
    monkeypatch.setattr(capacity, "time", clock := SimpleNamespace(monotonic=lambda: 100.0))
    slots = capacity.Slots(engine := SimpleNamespace(calls_awaited=0))
    new = take_all(slots, NEW)
    assert len(new) == capacity.BUSY_FOR_NEW_WORK
    assert len(new + take_all(slots, ACTIVITY)) == capacity.BUSY_FOR_ANY_WORK
    for permit in new[:3]:
        slots.release_slot(SimpleNamespace(permit=permit))
    assert (len(take_all(slots, NEW)), len(take_all(slots, STICKY))) == (0, 3)
    clock.monotonic = lambda: 101 + capacity.LONGEST_WAIT
    assert len(take_all(slots, NEW)) == 1
    engine.calls_awaited = capacity.BUSY_FOR_ANY_WORK
    assert len(take_all(slots, NEW)) == capacity.BUSY_FOR_NEW_WORK - 1


async def test_more_local_steps_wait_for_a_provider_than_a_worker_may_be_busy_with(deployment, provider):
    client, count = await deployment.serve(shop(provider)), capacity.BUSY_FOR_NEW_WORK + 10
    provider.hold("book")
    submitting = asyncio.gather(*(client.submit(plan("book")) for _ in range(count)))
    await eventually(lambda: len(provider.records("book")) == count, 120, interval=0.3)
    provider.release("book")
    assert {(await tx.result(120)).status for tx in await submitting} == {"committed"}


async def test_a_worker_with_no_room_is_waited_for(deployment, provider, monkeypatch):
    looked, absence = [], transport.TemporalTransport._absence

    async def noting(self, delivery, waited):
        looked.append(await absence(self, delivery, waited))
        return looked[-1]

    plugins = [shop(provider).plugin(ledger=deployment.ledger)]
    full = asyncio.Event()

    class Full(capacity.Slots):
        def try_reserve_slot(self, ctx):
            return None if full.is_set() and ctx.slot_type == "workflow" else super().try_reserve_slot(ctx)

    monkeypatch.setattr(capacity, "Slots", Full)
    monkeypatch.setattr(transport.TemporalTransport, "_absence", noting)
    full.set()
    worker: Worker = capacity.new_worker(
        deployment.temporal, deployment.queue, plugins[0], SimpleNamespace(calls_awaited=0), 5
    )
    client = await cf.connect(temporal=await Client.connect(deployment.address), task_queue=deployment.queue)
    async with worker:
        await eventually(client._sender.transport.has_worker)
        submitting = asyncio.create_task(client.submit(plan("pay")))
        await eventually(lambda: looked)
        assert (looked, provider.records()) == ([None], [])
        full.clear()
        assert (await (await submitting).result(120)).status == "committed"


async def test_600_local_steps_side_by_side_never_overfill_a_workflow_task(deployment, monkeypatch):
    # So that a slow machine loses no task, and its results with it.
    monkeypatch.setattr(names, "TASK_TIMEOUT", timedelta(seconds=120))
    sent = []

    @cf.tool(effect="idempotent", identity=["name"], dedupes_for=600, residue=None, local=True)
    async def note(op: cf.Operation, name: str) -> None:
        sent.append(name)

    client = await deployment.serve(cf.Runtime([note]))
    steps = [{"id": f"s{n:060}", "tool": "note", "args": {"name": str(n)}, "after": []} for n in range(600)]
    report = await (await client.submit({"steps": steps}, intent=uuid.uuid4().hex)).result(300)
    assert (report.status, len(sent), len(set(sent))) == ("committed", 600, 600)
    carried = [0]
    for run in report.runs:
        handle = deployment.temporal.get_workflow_handle(report.intent, run_id=run)
        await handle.result()
        for event in (history := await handle.fetch_history()).events:
            assert event.event_type != EventType.EVENT_TYPE_WORKFLOW_TASK_FAILED
            carried += [0] * (event.event_type == EventType.EVENT_TYPE_WORKFLOW_TASK_COMPLETED)
            carried[-1] += event.ByteSize()
        await Replayer(workflows=WORKFLOWS).replay_workflow(history)
    assert max(carried) < 3 * 2**20 < sum(carried)


async def test_undoing_goes_ahead_of_new_work_and_takeover_sets_the_heartbeat(deployment, provider):
    client = await deployment.serve(shop(provider, takeover=30))
    tx = await client.begin(uuid.uuid4().hex)
    await tx.call("pay", {"item": "a"}, wait=60)
    assert (await tx.abort(60)).status == "compensated"
    events = (await deployment.temporal.get_workflow_handle(tx.intent).fetch_history()).events
    scheduled = [each.activity_task_scheduled_event_attributes for each in events]
    assert [
        (each.activity_type.name, each.priority.priority_key, each.heartbeat_timeout.seconds)
        for each in scheduled
        if each.activity_type.name
    ] == [("pay", 0, 30), ("undo_pay", names.URGENT, 30)]


@pytest.mark.parametrize("takeover", [0, 4000, "soon"])
def test_a_takeover_that_makes_no_sense_is_refused(provider, takeover):
    with pytest.raises(cf.SetupError, match="seconds"):
        shop(provider, takeover=takeover)


async def test_workers_sweep_without_a_workflow_and_wake_nothing_that_is_running(
    deployment, provider, monkeypatch
):
    sweeps, real = [], sweeper.sweep

    async def noting(*args):
        sweeps.append(await real(*args))

    async def lagging(*_):
        return {tx.intent: True}

    client = await deployment.serve(shop(provider, sweep_every=1))
    tx = await client.submit(plan("ship"))
    monkeypatch.setattr(sweeper, "_out_of_step", lagging)
    monkeypatch.setattr(sweeper, "sweep", noting)
    await eventually(lambda: len(sweeps) >= 2)
    assert {each["woken"] for each in sweeps} == {0}
    schedule = await deployment.temporal.get_schedule_handle(sweeper.schedule_id(deployment.queue)).describe()
    assert schedule.schedule.spec.intervals[0].every == sweeper.SCHEDULED_EVERY
