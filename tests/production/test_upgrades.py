"""A new version of the tools, deployed while transactions are in flight."""

from contextlib import closing

import pytest

import counterfoil as cf
from counterfoil.engine.upgrades import Migration, check_tools
from counterfoil.ledger.ledger import Ledger
from counterfoil.temporal import worker
from tests.production.shop import plan, shop, simple
from tests.support.serving import until
from tests.support.waiting import eventually


async def waiting(client, *tools, **args):
    tx = await client.submit(plan(*tools, **args))
    return tx, (await until(tx, "awaiting_approval")).gates[0].id


async def deploy(deployment, runtime):
    await deployment.stop()
    return await deployment.serve(runtime)


async def test_a_tool_in_use_can_be_retired_and_only_then_removed(deployment, provider):
    client = await deployment.serve(shop(provider, simple("lease")))
    tx, gate = await waiting(client, "lease", "ship")
    with pytest.raises(cf.SetupError, match=r"lease.*retired=True"):
        await deploy(deployment, shop(provider))

    await deploy(deployment, shop(provider, simple("lease", retired=True)))
    with pytest.raises(cf.Refused, match="is retired"):
        await client.submit(plan("lease"))
    await client.deny(gate, by="dana")
    assert (await tx.result(120)).status == "compensated"
    assert [each["action"] for each in provider.records()] == ["lease", "undo_lease"]

    await deploy(deployment, shop(provider))
    assert [each.tool for each in (await tx.report()).receipts if each.attempts] == ["lease", "undo_lease"]


async def test_a_compensation_that_was_removed_is_a_case_until_it_is_put_back(deployment, provider):
    client = await deployment.serve(shop(provider))
    tx, gate = await waiting(client, "pay", "ship")
    await deploy(deployment, shop(provider, simple("pay", "irreversible")))
    await client.deny(gate, by="dana")
    [case] = (await until(tx, "needs_review")).cases
    assert case.kind == "undo_failed"
    await deploy(deployment, shop(provider))
    await client.resolve(case.id, "retry", by="dana")
    assert (await tx.result(120)).status == "compensated"
    assert [each["action"] for each in provider.records()] == ["pay", "undo_pay"]


async def pay_in(op: cf.Operation, item: str, currency: str = "USD") -> dict:
    return await op.deps.send("pay", op, item=item, currency=currency)


async def test_a_new_argument_with_a_default_changes_no_earlier_intention(deployment, provider):
    client = await deployment.serve(shop(provider))
    await client.call("pay", {"item": "old"}, intent=plan()["intent"], wait=120)
    await client.pause("pay", by="dana")
    unsent = await client.submit(written := plan("pay"))

    await deploy(deployment, shop(provider, simple("pay", function=pay_in)))
    await client.resume("pay", by="dana")
    assert (await unsent.result(120)).status == "committed"
    assert (await (await client.submit(written)).result(120)).status == "committed"
    assert (await client.call("pay", {"item": "old"}, intent=plan()["intent"], wait=120)).replayed
    with pytest.raises(cf.Refused, match="conflict"):
        await client.submit(plan("pay", item="old", currency="EUR"))
    assert [each.get("currency") for each in provider.records("pay")] == [None, "USD"]


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
async def test_a_changed_identity_needs_a_migration_and_then_knows_old_requests(
    deployment, provider, request, database
):
    if database == "postgresql":
        deployment.ledger = request.getfixturevalue("postgres_url")
    client = await deployment.serve(shop(provider))
    done = await client.call("pay", {"item": "old"}, intent=plan()["intent"], wait=120)
    tx, gate = await waiting(client, "pay", "ship")
    changed = shop(provider, simple("pay", function=pay_in, identity=["item", "currency"]))
    with pytest.raises(cf.SetupError, match="--migrate-identity pay"):
        await deploy(deployment, changed)

    async with worker.running(
        changed, deployment.temporal, deployment.queue, deployment.ledger, Migration(["pay"])
    ):
        again = await client.call("pay", {"item": "old"}, intent=plan()["intent"], wait=120)
        assert (again.replayed, again.key) == (True, done.key)
        await client.call("pay", {"item": "old", "currency": "EUR"}, intent=plan()["intent"], wait=120)
        await client.deny(gate, by="dana")
        assert (await tx.result(120)).status == "compensated"
    assert [each.get("currency") for each in provider.records("pay", item="old")] == [None, "EUR"]
    assert [each["item"] for each in provider.records("undo_pay")] == [tx.intent]
    with pytest.raises(cf.SetupError, match="The identity of pay was"):
        await deploy(deployment, shop(provider))


async def test_a_worker_that_missed_an_identity_migration_admits_nothing_of_that_tool(deployment, provider):
    client = await deployment.serve(shop(provider, busy_wait=0))
    await client.call("pay", {"item": "old"}, intent=plan()["intent"], wait=120)
    changed = shop(provider, simple("pay", function=pay_in, identity=["item", "currency"]))
    with closing(Ledger.open(deployment.ledger)) as ledger:
        await check_tools(changed._engine(ledger), Migration(["pay"]))
    with pytest.raises(cf.Refused, match="identity"):
        await client.call("pay", {"item": "old"}, intent=plan()["intent"], wait=120)
    assert len(provider.records("pay")) == 1


async def test_a_migration_that_stops_half_way_keeps_every_worker_out_until_it_is_finished(
    deployment, provider
):
    async def needs_currency(op: cf.Operation, item: str, currency: str) -> dict: ...

    async def migrate(function):
        changed = shop(provider, simple("pay", function=function, identity=["item", "currency"]))
        async with worker.running(
            changed, deployment.temporal, deployment.queue, deployment.ledger, Migration(["pay"])
        ):
            return await client.call("pay", {"item": "old"}, intent=plan()["intent"], wait=120)

    client = await deployment.serve(shop(provider))
    await client.call("pay", {"item": "old"}, intent=plan()["intent"], wait=120)
    await deployment.stop()
    with pytest.raises(cf.SetupError, match="Give new arguments a default"):
        await migrate(needs_currency)
    with pytest.raises(cf.SetupError, match=r"was cut short.*--migrate-identity pay"):
        await deployment.serve(shop(provider))
    assert (await migrate(pay_in)).replayed
    assert len(provider.records("pay")) == 1


async def test_a_stricter_gate_applies_to_a_step_that_was_admitted_under_the_old_one(deployment, provider):
    client = await deployment.serve(shop(provider))
    await client.pause("pay", by="dana")
    tx = await client.submit(plan("pay"))
    await deploy(deployment, shop(provider, simple("pay", gate="step")))
    await client.resume("pay", by="dana")
    [gate] = (await until(tx, "awaiting_approval")).gates
    assert provider.records() == []
    await client.approve(gate.id, by="dana")
    assert (await tx.result(120)).status == "committed"


async def test_a_dedupe_window_added_later_does_not_resend_an_older_unknown_operation(deployment, provider):
    async def fax(op: cf.Operation, item: str) -> dict:
        await op.deps.send("fax", op, item=item)
        raise ConnectionResetError

    def version(**contract):
        return shop(provider, cf.tool(effect="irreversible", identity=["item"], **contract)(fax))

    client = await deployment.serve(version())
    tx, gate = await waiting(client, "fax")
    await client.approve(gate, by="dana")
    await until(tx, "reconciling")
    await deploy(deployment, version(dedupes_for=cf.FOREVER))
    later, gate = await waiting(client, "fax")
    await client.approve(gate, by="dana")
    await deployment.engine.wake(tx.intent)
    await eventually(lambda: len(provider.records(item=later.intent)) >= 3)
    assert len(provider.records(item=tx.intent)) == 1
