"""Decisions as signals, and people and agents who race each other on two workers."""

import asyncio

import pytest
from temporalio.client import Client

import counterfoil as cf
from counterfoil.temporal import worker
from tests.production.shop import plan, shop
from tests.support.serving import until
from tests.support.waiting import eventually

RACES = 4
POLICY = cf.Policy(
    rules=[
        cf.Rule(name="two people", tools=["ship"], people=2),
        cf.Rule(name="three a day", tools=["pay"], over=3, window=86400),
    ]
)


@pytest.fixture
async def clients(deployment, provider, postgres_url):
    """Two workers on PostgreSQL, and for each a client whose requests start on it."""
    deployment.ledger = postgres_url
    first = await deployment.serve(shop(provider, policy=POLICY))
    temporal = await Client.connect(deployment.address)
    async with worker.running(shop(provider, policy=POLICY), temporal, deployment.queue, postgres_url):
        yield first, await cf.connect(temporal=temporal, task_queue=deployment.queue)


async def at_gate(client):
    tx = await client.submit(plan("ship"))
    return tx, (await until(tx, "awaiting_approval")).gates[0].id


def items(provider, action):
    return sorted(each["item"] for each in provider.records(action))


async def test_signals_send_a_call_back_and_amend_the_next(deployment, provider):
    tx = await (await deployment.serve(shop(provider))).begin(deployment.queue)
    workflow = deployment.temporal.get_workflow_handle(tx.intent)
    await tx.call("pay", {"item": "a"}, wait=60)
    asked = await tx.call("ship", {"item": "a"}, wait=60, stop_at_gate=True)
    await workflow.signal("send_back", {"gate": asked.gate, "by": "dana", "note": "Which address?"})
    assert "Which address?" in (await until(tx, "open")).receipts[1].reason

    again = await tx.call("ship", {"item": "a"}, wait=60, stop_at_gate=True)
    await workflow.signal("amend", {"gate": again.gate, "by": "dana", "args": {"item": "b"}})
    await eventually(lambda: provider.records("ship"))
    report = await tx.commit(60)
    assert (report.status, report.receipts[-1].amended_by) == ("committed", "dana")
    assert [(each["action"], each["item"]) for each in provider.records()] == [("pay", "a"), ("ship", "b")]


async def test_of_approvals_at_once_two_people_both_count_and_one_person_counts_once(clients, provider):
    async def race(names):
        tx, gate = await at_gate(clients[0])
        approvals = (client.approve(gate, by=by) for client, by in zip(clients, names, strict=True))
        return tx, await asyncio.gather(*approvals, return_exceptions=True)

    passed = []
    for _ in range(RACES):
        tx, _ = await race(["dana", "fay"])
        assert sorted((await tx.result(60)).receipts[0].approvers) == ["dana", "fay"]
        passed.append(tx.intent)
        tx, answers = await race(["dana", "Dana"])
        assert [each.code for each in answers if isinstance(each, Exception)] == ["conflict"]
        assert len((await tx.report()).gates[0].approvals) == 1
    assert items(provider, "ship") == sorted(passed)


async def test_of_an_amendment_and_the_last_approval_at_once_only_one_is_taken(clients, provider):
    sent = []
    for turn in range(RACES):
        tx, gate = await at_gate(clients[0])
        await clients[0].approve(gate, by="dana")
        racers = [
            clients[0].approve(gate, by="fay"),
            clients[1].approve(gate, by="sam", args={"item": f"amended-{turn}"}),
        ]
        # Each gets the head start in turn.
        order = 1 if turn % 2 else -1
        approval, amendment = (await asyncio.gather(*racers[::order], return_exceptions=True))[::order]
        assert [each.code for each in (approval, amendment) if isinstance(each, Exception)] == ["conflict"]
        if isinstance(approval, cf.Refused):
            assert items(provider, "ship") == sorted(sent)
            await clients[0].approve(amendment.gate, by="fay")
        item, first = (f"amended-{turn}", "sam") if isinstance(approval, cf.Refused) else (tx.intent, "dana")
        assert (await tx.result(60)).receipts[0].approvers == [first, "fay"]
        sent.append(item)
    assert items(provider, "ship") == sorted(sent)


async def test_agents_that_race_for_one_sum_pass_it_only_as_far_as_its_limit(clients, provider):
    calls = [
        clients[n % 2].call("pay", {"item": str(n)}, intent=plan()["intent"], wait=60, stop_at_gate=True)
        for n in range(10)
    ]
    receipts = await asyncio.gather(*calls)
    assert sum(bool(each.gate) for each in receipts) == 7
    assert items(provider, "pay") == [each.args["item"] for each in receipts if not each.gate]
