"""Signed decisions, and tools whose credentials are on other workers."""

import asyncio
import json

import pytest

import counterfoil as cf
from counterfoil.model.signing import new_key, public_key, sign
from tests.production.shop import Provider, plan, shop, simple
from tests.support.serving import until
from tests.support.waiting import eventually

DANA, OMAR, STRANGER = new_key(), new_key(), new_key()
SIGNED = cf.Policy(
    approvers=[
        cf.Approver(name="dana", roles=["finance"], keys=[public_key(DANA)]),
        cf.Approver(name="omar", roles=["support"], keys=[public_key(OMAR)]),
    ]
)


async def ignored(tx):
    return [each.text for each in await tx.journal() if each.kind == "ignored"]


@pytest.fixture
async def client(deployment, provider):
    ship = simple("ship", "irreversible", authority="finance")
    return await deployment.serve(shop(provider, ship, policy=SIGNED))


async def test_only_a_decision_signed_for_this_gate_by_its_authority_counts(
    client, deployment, provider, temporal_cli
):
    earlier, tx = await client.submit(plan("ship")), await client.submit(plan("ship"))
    [old], [gate] = [(await until(each, "awaiting_approval")).gates for each in (earlier, tx)]
    dana = {"gate": gate.id, "by": "dana"}
    replayed = sign(DANA, "approve", dana | {"gate": old.id})
    bad = [
        (dana, "isn't signed"),
        (dana | {"signature": ["not", "text"]}, "isn't signed"),
        (sign(STRANGER, "approve", dana), "isn't signed"),
        (sign(OMAR, "approve", dana), "isn't signed"),
        (sign(DANA, "deny", dana), "isn't signed"),
        (sign(DANA, "approve", dana) | {"note": "added later"}, "isn't signed"),
        (replayed | {"gate": gate.id}, "isn't signed"),
        (replayed, "There is no gate"),
        (sign(OMAR, "approve", dana | {"by": "omar"}), "lacks the role"),
        (sign(STRANGER, "approve", dana | {"by": "eve"}), "not an approver"),
    ]
    for message, _ in bad:
        await deployment.temporal.get_workflow_handle(tx.intent).signal("approve", message)

    async def all_noted():
        return len(await ignored(tx)) == len(bad)

    await eventually(all_noted)
    assert [text for text, (_, why) in zip(await ignored(tx), bad, strict=True) if why not in text] == []
    assert len((await client.inbox()).gates) == 2 and provider.records() == []

    command = ["workflow", "signal", "--address", deployment.address, "--workflow-id", tx.intent]
    for message in (dana, sign(DANA, "approve", dana | {"note": "Vu, d'accord ✓"})):
        process = await asyncio.create_subprocess_exec(
            temporal_cli, *command, "--name", "approve", "--input", json.dumps(message)
        )
        assert await process.wait() == 0
    assert (await tx.result(120)).receipts[0].approved_by == "dana"
    assert len(await ignored(tx)) == len(bad) + 1
    assert [each["item"] for each in provider.records("ship")] == [tx.intent]


async def test_the_client_is_told_of_a_refused_decision_and_the_journal_notes_it(client, provider):
    tx = await client.submit(plan("pay", "ship"))
    [gate] = (await until(tx, "awaiting_approval")).gates
    for decide, by, key in [(client.deny, "dana", None), (client.approve, "omar", OMAR)]:
        with pytest.raises(cf.Refused, match="not_allowed"):
            await decide(gate.id, by=by, signing_key=key)
    await client.approve(gate.id, by="dana", signing_key=DANA)
    with pytest.raises(cf.Refused, match="decided already"):
        await client.approve(gate.id, by="dana", signing_key=DANA)
    assert (await tx.result(120)).status == "committed"
    with pytest.raises(cf.Refused, match="isn't signed"):
        await client.undo(tx.intent, by="dana", signing_key=STRANGER)
    assert len(await ignored(tx)) == 4
    assert [each["action"] for each in provider.records()] == ["pay", "ship"]


def in_the_vault(queue):
    """A tool with every hook, whose first answer is lost."""

    async def send(op: cf.Operation, item: str) -> dict:
        await op.deps.send("pay", op, item=item)
        raise ConnectionResetError

    tool = simple("pay", function=send, queue=queue)
    for hook in ("normalize", "precondition", "postcondition"):
        getattr(tool, hook)(lambda op, hook=hook: op.deps.log(hook, op) and None)
    return tool


async def test_a_queued_tool_and_its_hooks_run_only_on_that_queues_workers(deployment, provider):
    vault = f"{deployment.queue}-vault"
    client = await deployment.serve(shop(provider, in_the_vault(vault)))
    written = plan("book", "pay", "ship")
    await client.dry_run(written)
    tx = await client.submit(written)
    await eventually(lambda: provider.records("book"))
    await deployment.serve(shop(Provider(provider.folder, "vault"), in_the_vault(vault)), queue=vault)
    await client.deny((await until(tx, "awaiting_approval")).gates[0].id, by="dana")
    assert (await tx.result(120)).status == "compensated"
    assert [each["action"] for each in provider.records(worker="main")] == ["book", "undo_book"]
    there = [each["action"] for each in provider.records(worker="vault")]
    assert there == ["normalize", "precondition", "pay", "find_pay", "postcondition", "undo_pay"]


async def test_the_worker_with_the_credentials_judges_an_approval_by_its_own_policy(deployment, provider):
    vault = f"{deployment.queue}-vault"
    ship = simple("ship", "irreversible", queue=vault, authority="finance")
    client = await deployment.serve(shop(provider, ship))
    await deployment.serve(shop(Provider(provider.folder, "vault"), ship, policy=SIGNED), queue=vault)
    tx = await client.submit(plan("ship"))
    [gate] = (await until(tx, "awaiting_approval")).gates
    await client.approve(gate.id, by="dana")
    [again] = (await until(tx, "awaiting_approval")).gates
    assert again.id != gate.id and provider.records() == []
    await client.approve(again.id, by="dana", signing_key=DANA)
    assert (await tx.result(120)).status == "committed"
    assert [each["worker"] for each in provider.records("ship")] == ["vault"]
