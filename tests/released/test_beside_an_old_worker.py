"""A real worker of version 0.1.0 beside a new one, on one task queue and one ledger."""

import asyncio
import signal
import subprocess
from pathlib import Path

import pytest

import counterfoil as cf
from counterfoil.client import attending, transport
from counterfoil.temporal import older_workers
from tests.production.shop import plan
from tests.released.fleet import Fleet, gate_of
from tests.support.waiting import eventually

WAIT = 180


@pytest.fixture(scope="session")
def released_source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    subprocess.run(["tar", "-xzf", Path(__file__).with_name("source-0.1.0.tar.gz"), "-C", folder], check=True)
    return folder / "src"


@pytest.fixture
def fleet(deployment, released_source, monkeypatch):
    # A caller outwaits the new worker's absence, however slow the machine.
    monkeypatch.setattr(attending, "OUTAGE_SECONDS", WAIT)
    monkeypatch.setattr(attending, "WORKER_SECONDS", WAIT)
    monkeypatch.setattr(older_workers, "LOOK_SECONDS", 0.3)
    made = Fleet(deployment, released_source)
    yield made
    made.close()


@pytest.fixture
def refusals(monkeypatch):
    """What workers have said at first, which a new client doesn't pass on."""
    said, check = [], transport.is_beyond_0_1_0

    def noting(reply):
        if "refusal" in reply:
            said.append(reply["refusal"]["message"])
        return check(reply)

    monkeypatch.setattr(transport, "is_beyond_0_1_0", noting)
    return said


async def at_gates(client, tool, count):
    txs = [await client.submit(plan(tool)) for _ in range(count)]
    return txs, [(await gate_of(tx)).id for tx in txs]


async def approvers(tx):
    return [each.by for each in (await gate_of(tx)).approvals]


async def test_one_approval_on_an_old_worker_never_passes_a_gate_that_needs_two(fleet, postgres_url):
    fleet.deployment.ledger = postgres_url
    await fleet.start_old()
    txs, gates = await at_gates(await fleet.start_new(), "wire", 3)
    await fleet.stop_new()

    approving = asyncio.create_task(fleet.client.approve(gates[0], by="dana"))
    released = fleet.approve_with_released_client(gates[1], "dana")
    await fleet.signal(txs[2], "approve", gate=gates[2], by="dana")
    await fleet.until_old_is_stuck_on(txs[2], decisions=2)

    client = await fleet.start_new()
    assert [each.people for each in (await approving).needs] == [1]

    async def each_has_one():
        return [await approvers(tx) for tx in txs] == [["dana"]] * 3

    await eventually(each_has_one, WAIT, interval=0.3)
    assert fleet.sent("wire") == []
    await asyncio.gather(*(client.approve(gate, by="fay") for gate in gates))
    for tx in txs:
        assert (await tx.result(WAIT)).receipts[0].approvers == ["dana", "fay"]
    assert fleet.old.running

    await asyncio.to_thread(fleet.old.end, signal.SIGKILL)
    await eventually(lambda: not released.running, WAIT)
    assert "approved" in released.log.read_text().splitlines()
    assert fleet.sent("wire") == sorted(tx.intent for tx in txs)
    assert {each["worker"] for each in fleet.provider.records()} == {"new"}


async def test_a_gate_that_an_old_worker_opened_needs_two_once_the_rule_is_deployed(fleet):
    await fleet.start_old()
    (*txs, signalled, cancelled), gates = await at_gates(fleet.client, "wire", 4)
    await fleet.start_new()
    await fleet.stop_new()

    approving = asyncio.create_task(fleet.client.approve(gates[0], by="dana"))
    await fleet.signal(txs[1], "approve", gate=gates[1], by="dana")
    await fleet.until_old_is_stuck_on(txs[1], decisions=1)
    # These come while it holds their workflows' tasks, and must outlast the resets.
    await fleet.signal(signalled, "cancel")
    await fleet.deployment.temporal.get_workflow_handle(cancelled.intent).cancel()

    client = await fleet.start_new()
    with pytest.raises(cf.Refused, match="has changed with the policy's rules"):
        await approving

    async def the_signal_was_heard():
        return any(each.kind == "ignored" for each in await txs[1].journal())

    await eventually(the_signal_was_heard, WAIT, interval=0.3)
    gates = [(await gate_of(tx)).id for tx in txs]
    for by in ("dana", "fay"):
        assert fleet.sent("wire") == []
        await asyncio.gather(*(client.approve(gate, by=by) for gate in gates))
    endings = [(await tx.result(WAIT)).status for tx in (*txs, signalled, cancelled)]
    assert endings == ["committed", "committed", "rejected", "rejected"]
    assert fleet.sent("wire") == sorted(tx.intent for tx in txs)


async def test_an_old_worker_runs_other_tools_and_sends_none_that_a_rule_covers(fleet, refusals):
    await fleet.start_old()
    client = await fleet.start_new()
    while not fleet.provider.records("book", worker="new"):
        assert (await (await client.submit(plan("book"))).result(WAIT)).status == "committed"
    await fleet.stop_new()
    client = fleet.client
    assert (await (await client.submit(plan("book", "quote"))).result(WAIT)).status == "committed"
    assert [each["worker"] for each in fleet.provider.records()[-2:]] == ["old", "old"]

    # It admits these, since their `pay` is bound only when its turn comes.
    later, alternate = plan("quote", "pay"), plan("decline")
    later["steps"][1]["args"] = {"item": {"$from": "quote.id"}}
    alternate["steps"][0]["otherwise"] = [{"tool": "pay", "args": {"item": "instead"}}]
    for each in (later, alternate):
        report = await (await client.submit(each)).result(WAIT)
        assert fleet.sent("pay") == []
        assert "no longer the ledger's" in str(report.receipts)

    tx = await client.begin(fleet.deployment.queue)
    submitting = asyncio.create_task(client.submit(plan("pay")))
    calling = asyncio.create_task(tx.call("pay", {"item": "called"}, wait=0))
    await eventually(lambda: fleet.sent("pay") or len(refusals) == 2, WAIT)
    assert fleet.sent("pay") == []
    assert all("identity for pay is no longer the ledger's" in each for each in refusals)

    client = await fleet.start_new()
    submitted, called = await submitting, await calling
    for by in ("dana", "fay"):
        assert fleet.sent("pay") == []
        await client.approve((await gate_of(submitted)).id, by=by)
        await client.approve(called.gate, by=by)
    assert [(await submitted.result(WAIT)).status, (await tx.commit(WAIT)).status] == ["committed"] * 2
    assert fleet.sent("pay") == ["called", submitted.intent]


async def test_an_amendment_or_a_send_back_on_an_old_worker_never_sends_the_original(fleet, refusals):
    await fleet.start_old()
    # No rule covers `ship`, so the old worker can read these, and could pass their gates.
    txs, gates = await at_gates(await fleet.start_new(), "ship", 3)
    await fleet.stop_new()

    amending = asyncio.create_task(fleet.client.approve(gates[0], by="dana", args={"item": "amended"}))
    sending_back = asyncio.create_task(fleet.client.send_back(gates[1], by="dana", note="Why?"))
    await fleet.signal(txs[2], "amend", gate=gates[2], by="dana", args={"item": "signalled"})
    await fleet.signal(txs[2], "send_back", gate=gates[2], by="dana")

    async def all_were_refused():
        ignored = [each for each in await txs[2].journal() if each.kind == "ignored"]
        return fleet.sent("ship") or (len(refusals), len(ignored)) == (2, 2)

    await eventually(all_were_refused, WAIT, interval=0.2)
    assert fleet.sent("ship") == []

    await fleet.start_new()
    await asyncio.gather(amending, sending_back)
    amended, sent_back = [(await tx.result(WAIT)).receipts[0] for tx in txs[:2]]
    assert (amended.amended_by, sent_back.failed) == ("dana", True)
    assert (await gate_of(txs[2])).id == gates[2]
    assert fleet.sent("ship") == ["amended"]


async def test_an_old_worker_sends_nothing_of_a_halted_agent_until_its_release(fleet, postgres_url):
    fleet.deployment.ledger = postgres_url
    await fleet.start_old()
    bot = fleet.client.acting_as("bot")
    fleet.provider.hold("top_up")
    await fleet.client.pause("quote", by="dana")
    queued, resent = await bot.submit(plan("quote")), await bot.submit(plan("top_up"))
    await eventually(lambda: fleet.sent("top_up"), WAIT)
    # On a slow machine it could be given up on, and sent again before the halt.
    await fleet.client.pause("top_up", by="dana")
    halt = await (await fleet.start_new()).halt("Bot", by="dana")
    assert (halt.count, halt.under_way) == (1, 1)
    await fleet.stop_new()

    await asyncio.gather(*(fleet.client.resume(each, by="dana") for each in ("quote", "top_up")))
    fleet.provider.release("top_up")
    await fleet.wake(queued)
    # It knows no halts, so it admits these. `book` is a local activity.
    later, local = await bot.submit(plan("quote")), await bot.submit(plan("book"))
    other = await fleet.client.submit(plan("quote"))
    assert (await other.result(WAIT)).status == "committed"
    held = [queued, resent, later, local]

    def sent_so_far():
        return sorted(each["item"] for each in fleet.provider.records() if "item" in each)

    before = sorted([resent.intent, other.intent])
    await eventually(
        lambda: sent_so_far() != before or all(fleet.old_has_failed_at(tx.intent) for tx in held), WAIT
    )
    assert sent_so_far() == before

    client = await fleet.start_new()
    assert [(each.count, each.under_way) for each in await client.halts()] == [(3, 1)]
    assert sent_so_far() == before
    await client.release("bot", by="dana")
    assert [(await tx.result(WAIT)).status for tx in held] == ["committed"] * 4
    assert sent_so_far() == sorted([*before, *(tx.intent for tx in held)])


async def test_labels_only_and_a_recall_hold_beside_an_old_worker(fleet, refusals):
    await fleet.start_old()
    bot = fleet.client.acting_as("bot")
    past, *partly = [await each.submit(plan("book", "quote")) for each in (bot, fleet.client, fleet.client)]
    assert [(await tx.result(WAIT)).status for tx in (past, *partly)] == ["committed"] * 3
    opened = await bot.begin(fleet.deployment.queue)
    await opened.call("quote", {"item": "unlabelled"}, wait=WAIT)
    labelled = bot.acting_as("bot", labels={"prompt": "v42"})
    opened = await labelled.get(opened.intent)

    client = await fleet.start_new()
    await client.pause("undo_book", by="dana")
    await client.undo(partly[0].intent, step="book", only=True, by="dana")
    recall = await client.recall(await client.preview_recall(agent="bot"), by="dana")
    await eventually(lambda: len(fleet.sent("undo_quote")) == 2, WAIT)
    await fleet.stop_new()

    # The old worker gets the recall's workflow, which it doesn't know, and carries out the accepted undo.
    await fleet.client.resume("undo_book", by="dana")
    await fleet.wake(partly[0])
    assert await eventually(lambda: fleet.sent("undo_book"), WAIT) == [partly[0].intent]
    await fleet.until_it_is_started_afresh(recall)

    refusals.clear()
    submitting = asyncio.create_task(labelled.submit(plan("book")))
    calling = asyncio.create_task(opened.call("book", {"item": "a"}, wait=WAIT))
    undoing = asyncio.create_task(fleet.client.undo(partly[1].intent, step="book", only=True, by="dana"))
    asked = [submitting, calling, undoing]
    await eventually(lambda: len(refusals) >= 3 or any(each.done() for each in asked), WAIT)
    assert not any(each.done() for each in asked)

    client = await fleet.start_new()
    submitted, _, undone = await asyncio.gather(*asked)
    assert [(await tx.result(WAIT)).status for tx in (submitted, undone)] == ["committed", "closed"]
    found = await client.find(labels={"prompt": "v42"}, state="COMMITTED")
    assert sorted(each.args["item"] for each in found.operations) == ["a", submitted.intent]
    report = await recall.result(WAIT)
    assert (report.status, len(report.undone)) == ("completed", 3)
    assert fleet.sent("undo_quote") == sorted([past.intent, "unlabelled"])
    assert fleet.sent("undo_book") == sorted(tx.intent for tx in (past, *partly))


async def test_an_old_worker_does_nothing_again_that_was_erased_or_pruned(fleet, refusals):
    await fleet.start_old()
    client = await fleet.start_new()
    pruned, erased = plan("quote"), plan("quote")
    await (await client.submit(pruned)).result(WAIT)
    await client.prune(before=0, by="dana")
    await (await client.submit(erased)).result(WAIT)
    assert (await client.erase(erased["intent"], by="dana")).transactions == 1
    await fleet.stop_new()

    refusals.clear()
    again = [asyncio.create_task(fleet.client.submit(each)) for each in (pruned, erased)]
    await eventually(lambda: len(fleet.sent("quote")) > 2 or len(refusals) == 2, WAIT)
    await fleet.start_new()
    for each in again:
        assert (await (await each).result(WAIT)).receipts[0].erased
    assert len(fleet.sent("quote")) == 2
