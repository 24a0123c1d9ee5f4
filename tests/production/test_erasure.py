"""Erasing and pruning on a real Temporal server, judged by dumps of it and of the ledger."""

import json
import shutil
import signal
from pathlib import Path

import pytest
import temporalio.client
from temporalio.service import RPCError, RPCStatusCode

import counterfoil as cf
from counterfoil import codec
from counterfoil.client import erasing
from counterfoil.ledger import erasures, rotation
from counterfoil.model import signing
from tests.production import shop as shop_program
from tests.production.shop import shop
from tests.released.shop import Shop
from tests.released.test_releases_still_open import RELEASES, copy_into_postgres
from tests.support.erasing import ANN, dump, histories
from tests.support.serving import until
from tests.support.waiting import eventually

ADDRESS = "12 rose lane"


def order(deployment, name, item, *tools):
    steps = [{"id": each, "tool": each, "args": {"item": item}} for each in tools]
    return {"intent": f"{name} {deployment.queue}", "steps": steps}


async def holding(deployment, text):
    found = await histories(deployment.temporal, deployment.queue)
    return sorted(name for name, raw in found.items() if text.encode() in raw)


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
async def test_no_dump_has_the_text_and_nothing_is_paid_twice(deployment, provider, database, request):
    if database == "postgresql":
        deployment.ledger = request.getfixturevalue("postgres_url")
    client = await deployment.serve(shop(provider))
    hers = order(deployment, f"for {ANN}", ADDRESS, "pay", "ship")
    tx = await client.submit(hers)
    await client.approve((await until(tx, "awaiting_approval")).gates[0].id, by="dana", note=f"at {ADDRESS}")
    paid = (await tx.result(60)).receipts[0]
    chat = await client.begin(f"chat {deployment.queue}", goal=f"Help {ANN}")
    await chat.call("book", {"item": f"{ADDRESS}, rear"})
    await chat.commit(60)
    other = await client.submit(order(deployment, "for bob", "bob's", "pay"))
    await other.result(60)
    # Requests that the ledger has no row for, and reads that have her address but not the text.
    with pytest.raises(cf.Refused):
        await client.submit(order(deployment, "refused", ANN, "no_such_tool"))
    await client.check(order(deployment, "checked", ANN, "pay"))
    await client.evidence(reference="nobody's", outcome="executed", result={"email": ANN})
    await client.find(ADDRESS), await chat.report(), await other.report()
    assert len(await holding(deployment, ANN)) >= 6

    erasure = await client.erase(ANN, by="dana", preview=await client.preview_erase(ANN))

    assert (erasure.status, erasure.transactions, erasure.evidence) == ("completed", 2, 1)
    for text in (ANN, ADDRESS):
        assert (text in dump(deployment.ledger), await holding(deployment, text)) == (False, [])
        assert not any(text.encode() in each.read_bytes() for each in deployment.folder.glob("ledger.db*"))
    assert other.intent in await holding(deployment, "bob's")

    again = await (await client.submit(hers)).result(60)
    anew = await client.call("pay", {"item": ADDRESS}, intent=f"anew {deployment.queue}", wait=60)
    assert (again.status, again.receipts[0].erased, anew.replayed) == ("committed", True, True)
    assert (await client.evidence(paid.key, outcome="executed", reference=paid.provider_reference)).matched
    assert (len(provider.records("pay", item=ADDRESS)), (await client.inbox()).cases) == (1, [])
    await client.evidence(reference=paid.provider_reference, outcome="reversed")
    (case,) = (await client.inbox()).cases
    await eventually(lambda: deployment.temporal.get_workflow_handle(case.intent).describe())
    await deployment.stop()


async def test_the_histories_of_a_tenants_webhook_and_approval_go_too(deployment, provider):
    client = await deployment.serve(shop(provider))
    acme = client.acting_as("bot", "acme")
    tx = await acme.submit(order(deployment, "hers", ANN, "pay", "ship"))
    await client.approve((await until(tx, "awaiting_approval")).gates[0].id, by="dana", note=ADDRESS)
    paid = (await tx.result(60)).receipts[0]
    await client.evidence(
        paid.key, outcome="executed", reference=paid.provider_reference, result={"at": ADDRESS}
    )
    assert (await client.erase(ANN, by="dana")).status == "completed"
    assert (ADDRESS in dump(deployment.ledger), await holding(deployment, ADDRESS)) == (False, [])


async def test_it_resumes_after_its_worker_is_killed_and_leaves_what_is_unsettled(deployment, provider):
    worker, client = await deployment.spawn(shop_program.__file__), await deployment.client()
    for number in range(3):
        await (await client.submit(order(deployment, number, f"{number} {ANN}", "pay"))).result(60)
    waiting = await client.submit(order(deployment, "waiting", ANN, "ship"))
    await until(waiting, "awaiting_approval")
    begun = await client.erase(ANN, by="dana", wait=0)
    await eventually(lambda: '"stage":"histories"' in dump(deployment.ledger), interval=0.01)
    worker.end(signal.SIGKILL)
    assert '"stage":"ended"' not in dump(deployment.ledger)

    await deployment.serve(shop(provider, sweep_every=1))
    await eventually(lambda: '"stage":"ended"' in dump(deployment.ledger), 60 + erasures.LEASE_SECONDS)

    assert await holding(deployment, ANN) == [waiting.intent]
    erasure = await client.erasure(begun.id)
    assert (erasure.status, [each.intent for each in erasure.left]) == ("incomplete", [waiting.intent])
    await client.approve((await waiting.report()).gates[0].id, by="dana")
    assert (await waiting.result(60)).status == "committed"


async def test_without_leave_to_delete_histories_it_says_so_and_does_not_end(
    deployment, provider, monkeypatch
):
    async def denied(*_, **__):
        raise RPCError("denied", RPCStatusCode.PERMISSION_DENIED, b"")

    client = await deployment.serve(shop(provider))
    monkeypatch.setattr(deployment.temporal.workflow_service, "delete_workflow_execution", denied)
    monkeypatch.setattr(erasing, "STUCK_SECONDS", 2)
    erasure = await client.erase(ANN, by="dana")
    assert (erasure.status, erasure.stage) == ("running", "histories")
    assert "PERMISSION_DENIED" in erasure.problem and "delete" in erasure.problem


async def test_the_codec_hides_payloads_follows_a_new_key_and_is_seen_through(
    deployment, provider, monkeypatch
):
    async def serve(keys):
        await deployment.stop()
        monkeypatch.setenv("COUNTERFOIL_LEDGER_KEY", keys)
        converter = codec.converter()
        deployment.temporal = await temporalio.client.Client.connect(
            deployment.address, data_converter=converter
        )
        return await deployment.serve(shop(provider))

    with pytest.raises(cf.SetupError, match="COUNTERFOIL_LEDGER_KEY"):
        codec.converter()
    old, new = "o" * 32, "n" * 32
    client = await serve(old)
    tx = await client.submit(order(deployment, "hers", ANN, "pay") | {"goal": f"Bill {ANN}"})
    assert (await tx.result(60)).receipts[0].args == {"item": ANN}
    await client.check(order(deployment, "checked", ANN, "pay"))
    assert (await holding(deployment, ANN), ANN in dump(deployment.ledger)) == ([], True)

    with_no_codec = await temporalio.client.Client.connect(deployment.address)
    bare = await cf.connect("bot", temporal=with_no_codec, task_queue=deployment.queue)
    for asked in (bare.list(), bare.submit(order(deployment, "bare", "bob's", "pay"))):
        with pytest.raises(cf.SetupError, match=r"may have taken effect.*COUNTERFOIL_DATA_CONVERTER"):
            await asked

    client = await serve(f"{new},{old}")
    before = {*await histories(deployment.temporal, deployment.queue)}
    assert (await client.erase(ANN, by="dana")).status == "completed"
    gone = before - {*await histories(deployment.temporal, deployment.queue)}
    assert tx.intent in gone and any("::check::" in each for each in gone)
    await rotation.encrypt(deployment.engine.ledger)
    assert (await (await serve(new)).call("pay", {"item": ANN}, intent=deployment.queue, wait=60)).replayed


async def test_a_prune_removes_histories_and_those_of_its_own_exports(deployment, provider, tmp_path):
    client = await deployment.serve(shop(provider))
    await (await client.submit(order(deployment, "old", ADDRESS, "pay"))).result(60)
    waiting = await client.submit(order(deployment, "waiting", "kept", "ship"))
    pruned = await client.prune(
        before=0, by="dana", export_to=tmp_path / "out", signing_key=signing.new_key()
    )
    (file,) = (tmp_path / "out").iterdir()
    assert json.loads(file.read_text())["record"]["receipts"][0]["args"] == {"item": ADDRESS}
    assert (pruned.transactions, await holding(deployment, ADDRESS)) == (1, [])
    assert waiting.intent in await holding(deployment, "kept")


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
@pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)
async def test_a_released_ledger_is_erased_and_pruned(release, database, deployment, request, monkeypatch):
    file = shutil.copy(Path(release) / "ledger.sqlite", deployment.folder / "ledger.db")
    if database == "postgresql":
        deployment.ledger = request.getfixturevalue("postgres_url")
        copy_into_postgres(file, deployment.ledger, monkeypatch)
    client = await deployment.serve((released := Shop()).runtime())
    books = (await client.exposure()).balances

    assert "started eagerly" in dump(deployment.ledger)
    assert (await client.erase("Started Eagerly", by="dana")).transactions == 1
    assert "eager" not in dump(deployment.ledger)
    assert (await client.call("note", {"text": "started eagerly"}, intent="eager", wait=60)).erased
    assert (await client.prune(before=0, by="dana")).transactions > 3

    assert (await client.call("charge", {"invoice": "A"}, intent=f"2 {deployment.queue}", wait=60)).replayed
    assert (await client.evidence(reference="ch_A", outcome="executed")).matched
    assert (await (await client.get("committed")).report()).cases == []
    assert ((await client.exposure()).balances, released.sent) == (books, [])
    await deployment.stop()
