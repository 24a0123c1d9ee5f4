"""A support agent with setters and repeats ends in the right state, with no person, through each door."""

from contextlib import suppress

import jsonschema
import pytest

from counterfoil.frameworks import plan_type
from counterfoil.testing import Harness
from tests.frameworks.support_desk import Backend, as_asked, conversation, runtime, wishes

WRITES = len(wishes(""))


async def through_pydantic_ai(client, intent, scoped):
    from pydantic_ai import Agent, ModelResponse, TextPart, ToolCallPart, UsageLimits
    from pydantic_ai.models.function import FunctionModel

    from counterfoil.frameworks.pydantic_ai import tools

    calls = conversation(intent)

    async def respond(messages, info):
        try:
            name, args = calls.send(messages[-1].parts[0].content if len(messages) > 1 else None)
        except StopIteration:
            return ModelResponse([TextPart("done")])
        return ModelResponse([ToolCallPart(name, args)])

    on, scope = (client, intent) if scoped else (await client.begin(intent), None)
    agent = Agent(FunctionModel(respond), tools=await tools(on, scope=scope, wait=120))
    await agent.run("Go.", usage_limits=UsageLimits(request_limit=100))


async def through_mcp(client, intent, scoped):
    from mcp import Client

    from counterfoil.mcp import server

    calls, told = conversation(intent), None
    async with Client(server(client, wait=120, **{"scope" if scoped else "intent": intent})) as mcp:
        with suppress(StopIteration):
            while True:
                told = (await mcp.call_tool(*calls.send(told))).content[0].text


async def converse(door, client, intent, scoped, runs):
    for _ in range(runs):
        await door(client, intent, scoped)
    if not scoped:
        assert (await (await client.get(intent)).commit(120)).status == "committed"
    inbox = await client.inbox()
    assert (inbox.gates, inbox.cases) == ([], [])


@pytest.mark.parametrize("scoped", [False, True], ids=["transaction", "scope"])
@pytest.mark.parametrize("door", [through_pydantic_ai, through_mcp])
class TestEachDoor:
    def test_each_answer_lost_in_turn(self, door, scoped):
        for lost in range(1, WRITES + 1):
            with Harness(runtime(backend := Backend(lost=[lost]))) as h:
                h.wait(converse(door, h.async_client, "ticket", scoped, runs=1))
            assert (backend, backend.writes) == (as_asked("ticket"), WRITES), lost

    async def test_every_answer_lost_and_then_a_run_from_the_top(
        self, deployment, intent, door, scoped, request
    ):
        if door is through_mcp:
            deployment.ledger = request.getfixturevalue("postgres_url")
        client = await deployment.serve(runtime(backend := Backend(lost=range(100))))
        await converse(door, client, intent, scoped, runs=2)
        assert backend == as_asked(intent)


def test_a_model_that_is_held_to_a_strict_schema_can_cite_in_a_plan():
    def written(another):
        args = {"sku": "A", "units": 1, "another": another}
        step = {
            "id": "add",
            "tool": "add_stock",
            "args": args,
            "after": None,
            "otherwise": [],
            "optional": False,
        }
        return {"goal": "", "steps": [step]}

    with Harness(runtime(backend := Backend())) as h:
        kind, cited = plan_type(h.client.tools()), None
        for intent in "ab":
            jsonschema.validate(written(cited), kind.model_json_schema())
            cited = h.run(kind.model_validate(written(cited)), intent=intent).receipts[0].operation_id
    assert backend.stock == 2
