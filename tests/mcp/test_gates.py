"""Gates, batches and taking a call back, over MCP."""

import pytest

import counterfoil as cf
from tests.mcp.test_server import receipt, refusal, session, text
from tests.support.provider import Provider
from tests.support.waiting import eventually
from tests.support.world import tool

PAGE = "https://review.example/counterfoil"
PLAN = {"steps": [{"id": "pay", "tool": "pay", "args": {"ref": "1"}}]}
ASKS = pytest.mark.parametrize(
    ("named", "request_"),
    [
        ("intent", ("pay", {"ref": "1"})),
        ("scope", ("pay", {"ref": "1"})),
        ("scope", ("counterfoil_submit_plan", PLAN)),
    ],
    ids=["transaction", "scope", "plan"],
)


@pytest.fixture
def provider():
    return Provider()


@pytest.fixture
async def client(deployment, provider):
    return await deployment.serve(cf.Runtime([tool("book"), tool("pay", gate="plan")], deps=provider))


@ASKS
async def test_model_that_polls_gets_the_link_and_then_the_note(named, request_, client, provider, intent):
    async with session(client, review_url=f"{PAGE}/", **{named: intent}) as mcp:
        waiting = await mcp.call_tool(*request_)
        [gate] = (await client.inbox()).gates
        assert waiting.structured_content["links"] == {gate.id: f"{PAGE}/gates/{gate.id}"}
        assert f"{PAGE}/gates/{gate.id} " in text(waiting)
        await client.send_back(gate.id, by="dana", note="Which booking?")
        assert "Which booking?" in text(await mcp.call_tool(*request_))
        assert (await client.inbox()).gates == []

        async def asked_again():
            await mcp.call_tool(*request_)
            return (await client.inbox()).gates

        [gate] = await eventually(asked_again)
    await client.send_back(gate.id, by="dana", note="Still unclear.")
    async with session(client, **{named: intent}) as restarted:
        told = await restarted.call_tool(*request_)
    assert "Still unclear." in text(told) and "links" not in told.structured_content
    assert provider.records == []


async def test_plan_that_is_partly_done_says_to_ask_for_just_what_was_sent_back(deployment, provider, intent):
    tools = [tool("book", identity="transaction"), tool("pay", gate="step")]
    client = await deployment.serve(cf.Runtime(tools, deps=provider))
    steps = [{"id": "book", "tool": "book", "args": {"ref": "1"}}, PLAN["steps"][0] | {"optional": True}]
    async with session(client, scope=intent) as mcp:
        report = (await mcp.call_tool("counterfoil_submit_plan", {"steps": steps})).structured_content[
            "report"
        ]
        await client.send_back(report["gates"][0]["id"], by="dana", note="Which booking?")
        await (await client.get(report["intent"])).result(60)
        for _ in range(2):
            told = await mcp.call_tool("counterfoil_submit_plan", {"steps": steps})
            assert "ask for just what was sent back (pay)" in text(told)
        assert (await client.inbox()).gates == []
        asked = receipt(await mcp.call_tool("pay", {"ref": "1"}))
        await client.approve(asked["gate"], by="dana")
        await (await client.get(asked["intent"])).result(60)
    assert provider.live == ["book-1", "pay-1"]


def test_review_url_must_be_a_whole_address():
    with pytest.raises(cf.SetupError, match="https://"):
        session(None, review_url="review.example")


async def test_model_takes_back_one_call_of_an_open_transaction(client, provider, intent):
    async with session(client, scope=intent) as mcp:
        assert refusal(await mcp.call_tool("undo_step", {"step": "call"})) == "prohibited"
        meta = {"counterfoil/intent": "chat"}
        calls = [("book", {"ref": "1"}), ("book", {"ref": "2"}), ("pay", {"ref": "3"})]
        first, _, gated = [receipt(await mcp.call_tool(*each, meta=meta))["step"] for each in calls]
        for step, state in ((first, "COMPENSATED"), (gated, "REJECTED")):
            undone = await mcp.call_tool("undo_step", {"step": step}, meta=meta)
            assert (receipt(undone)["current_state"], undone.is_error) == (state, False)
        assert refusal(await mcp.call_tool("undo_step", {"step": 1}, meta=meta)) == "invalid_args"
        assert "is committed" in text(await mcp.call_tool("counterfoil_commit", meta=meta))
    assert provider.live == ["book-2"] and (await client.inbox()).gates == []


async def test_workers_own_undo_step_keeps_its_name(deployment, provider):
    async with session(await deployment.serve(cf.Runtime([tool("undo_step")], deps=provider))) as mcp:
        assert [each.name for each in (await mcp.list_tools()).tools].count("undo_step") == 1
        await mcp.call_tool("undo_step", {"ref": "1"})
    assert len(provider.live) == 1


async def test_batch_leads_with_its_counts_and_failures(client, provider, intent):
    provider.next("book", None, cf.Rejected("card closed"))
    steps = [{"id": f"b{ref}", "tool": "book", "args": {"ref": ref}, "optional": True} for ref in "123"]
    async with session(client, scope=intent) as mcp:
        listed = {each.name: each for each in (await mcp.list_tools()).tools}
        assert "optional" in listed["counterfoil_submit_plan"].input_schema["$defs"]["Step"]["properties"]
        done = await mcp.call_tool("counterfoil_submit_plan", {"steps": steps})
    counts, heading, failure, *_ = text(done).splitlines()
    assert counts.endswith("2 of 3 steps done, 1 failed.") and heading == "Failed:"
    assert "card closed" in failure and not done.is_error and len(provider.live) == 2
