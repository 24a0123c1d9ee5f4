"""One provider's trouble stays its own, and stopping a worker makes none."""

import asyncio
import signal
import time

import psutil
import psycopg
import pytest

import counterfoil as cf
from counterfoil.engine.breaker import FAILURES_TO_OPEN, Breaker
from tests.production import shop as script
from tests.production.shop import Provider, plan, shop, simple
from tests.support.serving import until
from tests.support.waiting import eventually

SIGNALED = "workflow_execution_signaled_event_attributes"


async def deferred(tx, why):
    return any(each.kind == "deferred" and why in each.text for each in await tx.journal())


async def endings(transactions):
    return {(await tx.result(180)).status for tx in transactions}


async def test_a_dead_provider_opens_its_breaker_and_holds_up_nothing_else(deployment, provider, monkeypatch):
    monkeypatch.setattr("counterfoil.engine.breaker.FAILURES_TO_OPEN", 2)
    monkeypatch.setattr("counterfoil.engine.breaker.FIRST_REST", 3600)
    monkeypatch.setattr("counterfoil.engine.breaker.LONGEST_REST", 3600)
    tries = []

    async def pay(op: cf.Operation, item: str) -> dict:
        if item == "before":
            return await op.deps.send("pay", op, item=item)
        tries.append(item)
        raise cf.NotExecuted("connection refused", retry_after=0)

    client = await deployment.serve(shop(provider, simple("pay", function=pay)))
    before = await client.submit(plan("pay", item="before"))
    assert await endings([before]) == {"committed"}
    first = await client.submit(plan("pay"))
    await eventually(lambda: deferred(first, "circuit breaker"))
    second = await client.submit(plan("book", "pay"))
    await eventually(lambda: deferred(second, "circuit breaker"))

    assert await endings([await client.submit(plan("book"))]) == {"committed"}
    await client.cancel(second.intent)
    assert await endings([second, await client.undo(before.intent, by="dana")]) == {"compensated"}
    assert tries == [first.intent] * 2
    assert [len(provider.records(each)) for each in ("undo_pay", "undo_book")] == [1, 1]


def test_an_open_breaker_lets_one_send_through_and_closes_on_an_answer():
    pay, breaker = shop(None)._rules.catalog["pay"], Breaker()
    for _ in range(FAILURES_TO_OPEN):
        assert breaker.deferral(pay, 0) is None
        breaker.record(pay, False, 0)
    assert breaker.deferral(pay, 1.9) and not breaker.deferral(pay, 2)
    with breaker.slot(pay, "send"):
        assert breaker.deferral(pay, 2)
        breaker.record(pay, False, 2)
    assert breaker.deferral(pay, 5.9) and not breaker.deferral(pay, 6)
    breaker.record(pay, True, 6)
    with breaker.slot(pay, "send"):
        assert breaker.deferral(pay, 6) is None


async def test_a_tool_at_its_concurrency_limit_waits_without_using_attempts(deployment, provider):
    client = await deployment.serve(shop(provider, simple("pay", concurrency=2, attempts=1)))
    provider.hold("pay")
    sent = [await client.submit(plan("pay")) for _ in range(2)]
    await eventually(lambda: len(provider.records("pay")) == 2)
    waiting = await client.submit(plan("pay"))
    await eventually(lambda: deferred(waiting, "concurrency limit"))
    assert await endings([await client.submit(plan("book"))]) == {"committed"}
    assert len(provider.records("pay")) == 2
    provider.release("pay")
    assert await endings([*sent, waiting]) == {"committed"}
    assert len(provider.records("pay")) == 3


async def test_the_next_attempt_is_no_earlier_than_retry_after(deployment, provider):
    async def pay(op: cf.Operation, item: str) -> dict:
        op.deps.log("request", op, at=time.time())
        if op.attempt == 1:
            raise cf.NotExecuted("429", retry_after=1.5)
        return {}

    client = await deployment.serve(shop(provider, simple("pay", function=pay)))
    assert await endings([await client.submit(plan("pay"))]) == {"committed"}
    first, second = provider.records("request")
    assert second["at"] - first["at"] >= 1.5


async def test_a_pause_holds_on_every_worker_until_it_is_lifted(deployment, provider):
    client = await deployment.serve(shop(provider))
    await client.pause("pay", by="dana")
    with pytest.raises(cf.Refused, match="unknown_tool"):
        await client.pause("pya", by="dana")
    await deployment.stop()
    await deployment.serve(shop(Provider(provider.folder, "second")))
    tx = await client.submit(plan("book", "pay"))
    await eventually(lambda: deferred(tx, "paused by dana"))
    assert provider.records("pay") == []
    assert [each.paused for each in await client.tools() if each.paused] == [["pay"]]
    await client.resume("pay", by="dana")
    assert await endings([tx]) == {"committed"}
    assert len(provider.records("pay")) == 1


async def test_sigterm_waits_for_answers_and_leaves_no_unknown_outcome(deployment, provider):
    process = await deployment.spawn(script.__file__, SHOP_WORKER="old")
    client = await deployment.client()
    for action in ("pay", "book"):
        provider.hold(action)
    transactions = [await client.submit(plan(*tools)) for tools in (("pay", "book"), ("book", "pay"))]
    await eventually(lambda: len(provider.records()) == 2)
    psutil.Process(process.pid).send_signal(signal.SIGTERM)
    await eventually(lambda: "Stopping" in process.log.read_text())
    await deployment.serve(shop(Provider(provider.folder, "new")))
    # Longer than a heartbeat or a workflow task may take, so that a drain which stops those would show.
    await asyncio.sleep(5)
    assert process.running
    for action in ("pay", "book"):
        provider.release(action)
    await eventually(lambda: not process.running)

    assert await endings(transactions) == {"committed"}
    assert [each["worker"] for each in provider.records()] == ["old", "old", "new", "new"]
    assert "UNKNOWN" not in [each.kind for tx in transactions for each in await tx.journal()]
    assert "Traceback" not in process.log.read_text()


async def test_sigterm_stops_a_worker_that_has_lost_its_ledger_and_another_takes_its_work(
    deployment, provider, postgres_server, postgres_url
):
    deployment.ledger, database = postgres_url, postgres_url.rpartition("/")[2]
    process = await deployment.spawn(script.__file__, SHOP_WORKER="old")
    tx = await (await deployment.client()).submit(plan("ship"))
    gate = (await until(tx, "awaiting_approval")).gates[0].id
    with psycopg.connect(postgres_server.url(), autocommit=True) as admin:
        admin.execute(f"ALTER DATABASE {database} ALLOW_CONNECTIONS false")
        admin.execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s", [database])
        workflow = deployment.temporal.get_workflow_handle(tx.intent)
        await workflow.signal("approve", {"gate": gate, "by": "dana"})

        async def has_taken_the_signal():
            kinds = [each.WhichOneof("attributes") for each in (await workflow.fetch_history()).events]
            return "workflow_task_started_event_attributes" in kinds[kinds.index(SIGNALED) :]

        await eventually(has_taken_the_signal)
        psutil.Process(process.pid).send_signal(signal.SIGTERM)
        await eventually(lambda: not process.running, 60)
        admin.execute(f"ALTER DATABASE {database} ALLOW_CONNECTIONS true")
    await deployment.serve(shop(Provider(provider.folder, "new")))
    assert await endings([tx]) == {"committed"}
    assert [each["worker"] for each in provider.records()] == ["new"]
    assert "Traceback" not in process.log.read_text()
