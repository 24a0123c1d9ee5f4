"""Labels, halts, recalls and signed cancels, as an MCP client meets them."""

import counterfoil as cf
from counterfoil.model.signing import new_key, public_key
from tests.mcp.test_gates import ASKS, PAGE, PLAN
from tests.mcp.test_server import refusal, session, text
from tests.support.world import tool

LABELS = {"prompt": "v42"}


def run(w, story, **options):
    async def served():
        async with session(w.async_client.acting_as("bot", labels=LABELS), **options) as mcp:
            await story(mcp, w.async_client)

    w.wait(served())


def test_the_servers_labels_are_on_every_operation_whatever_the_client_says(world):
    w = world(tool("pay"))

    async def story(mcp, client):
        await mcp.call_tool("pay", {"ref": "2"}, meta={"counterfoil/labels": {"prompt": "v1"}})
        await mcp.call_tool("counterfoil_submit_plan", PLAN)
        chat = {"counterfoil/intent": "chat"}
        await mcp.call_tool("pay", {"ref": "3"}, meta=chat)
        await mcp.call_tool("counterfoil_abort", meta=chat)

    run(w, story)
    assert w.provider.history == ["pay", "pay", "pay", "undo_pay"]
    assert [each.labels for each in w.client.find().operations] == [LABELS] * 4


@ASKS
def test_model_that_polls_is_told_of_the_halt_and_then_of_the_recall(named, request_, world):
    w = world(tool("pay", gate="plan"), tool("book"))

    async def story(mcp, client):
        await mcp.call_tool(*request_)
        await client.halt("bot", by="dana", note="Bad prompt")
        held = await mcp.call_tool(*request_)
        assert "HELD" in text(held) and PAGE not in text(held) and not held.is_error
        await client.approve((await client.inbox()).gates[0].id, by="dana")
        assert "HELD" in text(await mcp.call_tool(*request_))
        new = await mcp.call_tool("book", {"ref": "1"})
        assert refusal(new) == "not_allowed" and "halted by dana: Bad prompt. Stop" in text(new)

        await (await client.recall(await client.preview_recall(labels=LABELS), by="dana")).result()
        await client.release("bot", by="dana")
        assert 'recalled by "dana"' in text(await mcp.call_tool(*request_)).lower()

    run(w, story, review_url=PAGE, **{named: "chat"})
    assert (w.client.inbox().gates, w.provider.requests) == ([], [])


def test_where_cancels_are_signed_the_model_is_told_to_ask_a_person(world):
    dana = cf.Approver(name="dana", keys=public_key(new_key()))
    w = world(tool("pay", gate="plan"), policy=cf.Policy(approvers=[dana], signed=["cancel"]))

    async def story(mcp, client):
        report = (await mcp.call_tool("counterfoil_submit_plan", PLAN)).structured_content["report"]
        told = await mcp.call_tool("counterfoil_abort", {"intent": report["intent"]})
        assert refusal(told) == "not_allowed"
        assert "goes on. Only a person can cancel it" in text(told) and "signing" not in text(told)

    run(w, story)
    assert len(w.client.inbox().gates) == 1
