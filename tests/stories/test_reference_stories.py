"""The reference stories, on a real server, with each ledger."""

import pytest

from tests.stories.plans import story
from tests.support.serving import until
from workflows.support import converse


@pytest.fixture(params=["sqlite", "postgresql"])
async def client(request, deployment, reference):
    if request.param == "postgresql":
        deployment.ledger = request.getfixturevalue("postgres_url")
    return await deployment.serve(reference)


async def test_upgrade_whose_response_is_lost_charges_once(client, sandbox):
    sandbox.fault("charges", "lose_response")
    report = await (await client.submit(story("upgrade.yaml"))).result(60)
    assert report.status == "committed", str(report)
    [charge] = sandbox.records("charges")
    assert report.receipts[0].provider_reference == charge["id"]
    assert report.receipts[0].verification_method == "lookup"
    assert [entry["charge"] for entry in sandbox.live("entries")] == [charge["id"]]


async def test_trip_whose_hotel_is_full_leaves_nothing_live(client, sandbox):
    report = await (await client.submit(story("trip.yaml"))).result(60)
    assert report.status == "compensated", str(report)
    assert [len(sandbox.records(each)) for each in ("flights", "holds", "captures")] == [1, 1, 0]
    assert sandbox.live("flights") == sandbox.live("holds") == []


async def test_order_waits_for_a_person_before_its_purchase_order(client, sandbox):
    tx = await client.submit(story("order.yaml"))
    [gate] = (await until(tx, "awaiting_approval")).gates
    assert sandbox.requests("purchase_orders") == []
    assert (await client.inbox()).gates == [gate]
    await client.approve(gate.id, by="dana")
    assert (await tx.result(60)).status == "committed"
    [order] = sandbox.live("purchase_orders")
    assert gate.steps[0].args.items() <= order.items()
    exposure = await client.exposure()
    assert [(each.in_transit, each.settled) for each in exposure.balances] == [(0, 2529)]
    assert (await client.stats()).transactions == {"committed": 1}
    assert [each.intent for each in (await client.list()).transactions] == [tx.intent]
    assert (await tx.journal())[-1].text == "committed"


async def test_support_conversation_with_lost_answers_does_what_was_asked_and_a_rerun_nothing(
    client, sandbox
):
    sandbox.fault("plans", "lose_response", match={"plan": "basic"})
    sandbox.fault("order_refunds", "lose_response", times=2)
    for _ in range(2):
        report = await converse(client)
        assert report.status == "committed", str(report)
        assert [each["plan"] for each in sandbox.records("plans")] == ["pro", "basic", "pro"]
        assert [each["cents"] for each in sandbox.records("order_refunds")] == [1000, 1000]
