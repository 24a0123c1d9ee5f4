"""A recall's workflow on a real Temporal server, and what an operator can do to it there."""

import pytest
from temporalio.api.sdk.v1 import WorkflowMetadata
from temporalio.worker import Replayer

import counterfoil as cf
from counterfoil.engine import recall_driver, recalling
from counterfoil.model.protocol import names
from counterfoil.model.signing import new_key, public_key
from counterfoil.temporal.workflows import WORKFLOWS
from tests.production.shop import Provider, plan, shop, simple
from tests.support.waiting import eventually

WAIT = 180
BAD = {"prompt": "v42"}


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    """However slow the machine, the next undo waits for the last. Each worker's `takeover` is as long."""
    monkeypatch.setattr(recalling, "ORDER_SECONDS", WAIT)


async def committed(client, *tools, labels=BAD):
    tx = await client.acting_as("bot", labels=labels).submit(plan(*tools))
    assert (await tx.result(WAIT)).status == "committed"
    return tx.intent


async def recall_held_at_its_first_undo(client, deployment, provider, key=None):
    intents = [await committed(client, "pay") for _ in range(3)]
    provider.hold("undo_pay")
    recall = await client.recall(await client.preview_recall(labels=BAD), by="dana", signing_key=key)
    await eventually(lambda: provider.records("undo_pay"), WAIT)
    return intents[::-1], recall, deployment.temporal.get_workflow_handle(names.RECALL_IDS + recall.id)


def undone(provider):
    return [each["item"] for each in provider.records("undo_pay")]


async def details(handle):
    return (await handle.query("__temporal_workflow_metadata", result_type=WorkflowMetadata)).current_details


def previous_run(history):
    return history.events[0].workflow_execution_started_event_attributes.continued_execution_run_id


async def replay(*histories):
    for each in histories:
        await Replayer(workflows=WORKFLOWS).replay_workflow(each)


async def test_a_recall_is_one_workflow_that_shows_its_progress_continues_as_new_and_replays(
    deployment, provider, monkeypatch
):
    monkeypatch.setattr(recall_driver, "TURNS_PER_RUN", 3)
    temporal, vault = deployment.temporal, f"{deployment.queue}-vault"
    refund = simple("refund", queue=vault)
    client = await deployment.serve(shop(provider, refund, takeover=WAIT))
    await deployment.serve(shop(Provider(provider.folder, "vault"), refund, takeover=WAIT), queue=vault)
    bad = [await committed(client, "pay", "refund", "book") for _ in range(2)]
    good = await committed(client, "pay", labels={"prompt": "v41"})

    async def last_runs():
        return [(await temporal.get_workflow_handle(each).describe()).run_id for each in (*bad, good)]

    before = await last_runs()
    provider.hold("undo_pay")
    recall = await client.recall(await client.preview_recall(labels=BAD), by="dana")
    handle = temporal.get_workflow_handle(names.RECALL_IDS + recall.id)
    await eventually(lambda: provider.records("undo_pay"), WAIT)
    shown = await details(handle)
    assert all(each in shown for each in ("**running**", "of 6", "dana", "due: 3"))
    provider.release("undo_pay")

    assert (await handle.result())["counts"]["undone"] == 6
    undos = [(each["action"], each["item"]) for each in provider.records() if "undo_" in each["action"]]
    assert undos == [(f"undo_{tool}", each) for each in bad[::-1] for tool in ("book", "refund", "pay")]
    there = [each["action"] for each in provider.records(worker="vault")]
    assert there == ["refund"] * 2 + ["undo_refund"] * 2 + ["find_refund"] * 2
    assert not [each for each in provider.records(worker="main") if "refund" in each["action"]]
    assert await last_runs() == before

    histories = [await handle.fetch_history()]
    while run := previous_run(histories[-1]):
        histories.append(await temporal.get_workflow_handle(handle.id, run_id=run).fetch_history())
    assert len(histories) > 1
    await replay(*histories)


@pytest.mark.parametrize(("signed", "ending", "count"), [([], "cancelled", 1), (["cancel"], "completed", 3)])
async def test_temporals_own_cancel_stops_a_recall_unless_a_cancel_must_be_signed(
    deployment, provider, signed, ending, count
):
    key = new_key()
    policy = cf.Policy(signed=signed, approvers=[cf.Approver(name="dana", keys=[public_key(key)])])
    client = await deployment.serve(shop(provider, policy=policy, takeover=WAIT))
    intents, recall, handle = await recall_held_at_its_first_undo(client, deployment, provider, key)
    await handle.cancel()
    # A query is answered only once the workflow has seen every earlier event.
    await details(handle)
    provider.release("undo_pay")
    assert (await handle.result())["status"] == ending
    assert undone(provider) == intents[:count]
    assert len((await recall.report()).pending) == 3 - count
    await replay(await handle.fetch_history())


async def test_the_sweeper_restarts_a_recall_that_was_terminated_during_an_undo(deployment, provider):
    client = await deployment.serve(shop(provider, sweep_every=1, takeover=WAIT))
    intents, recall, handle = await recall_held_at_its_first_undo(client, deployment, provider)
    await handle.terminate()
    provider.release("undo_pay")
    assert (await recall.result(WAIT)).status == "completed"
    assert undone(provider) == intents
