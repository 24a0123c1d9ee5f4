"""Runs the examples of docs/agents.md."""

import json

import pytest

from tests.frameworks.examples import example
from tests.frameworks.hosts import ABC, LangGraph, OpenAIAgents, PydanticAI


@pytest.mark.parametrize("host", [PydanticAI, OpenAIAgents, LangGraph], ids=lambda each: each.module)
async def test_documented_agent_waits_for_a_person_and_commits(
    host, client, deployment, sandbox, intent, tmp_path, monkeypatch
):
    monkeypatch.setenv("TEMPORAL_ADDRESS", deployment.address)
    monkeypatch.setenv("COUNTERFOIL_TASK_QUEUE", deployment.queue)
    asked = []

    async def until_decided(gates):
        assert sandbox.requests("charges") == []
        asked.extend(gates)
        await client.approve(*gates, by="dana")

    model = host([], [[("charge", ABC | {"cents": 500_000})]]).model
    handle = example("agents.md", f"with_{host.module}.py", tmp_path)["handle"]
    report = await handle(model, intent, "Charge ABC.", until_decided)
    [charge] = sandbox.live("charges")
    assert (report.status, report.agent, len(asked)) == ("committed", "support-bot", 1)
    assert [each.provider_reference for each in report.receipts] == [charge["id"]]


@pytest.mark.parametrize("host", [PydanticAI, OpenAIAgents, LangGraph], ids=lambda each: each.module)
async def test_documented_host_passes_on_a_persons_approval(host, client, sandbox, intent, tmp_path):
    async def confirms(pause):
        return True

    tx = await client.begin(intent)
    agent = host(await host.tools(tx, wait=60), [[("charge", ABC | {"cents": 500_000})]])
    assert await agent.run() == 1
    approve_as = example("agents.md", f"answer_{host.module}.py", tmp_path)["approve_as"]
    if host is LangGraph:
        pauses = (await agent.graph.aget_state(agent.config)).interrupts
        await approve_as("dana", agent.graph, agent.config, pauses)
    else:
        await approve_as("dana", agent.agent, agent.result, *[confirms] * (host is OpenAIAgents))
    assert len(sandbox.live("charges")) == 1 and (await tx.report()).receipts[0].approved_by == "dana"


async def test_documented_planner_runs_the_models_plan(client, sandbox, intent, tmp_path):
    from agents import set_tracing_disabled
    from agents.testing import ScriptedModel, assistant_message

    set_tracing_disabled(True)
    step = {"id": "pay", "tool": "charge", "args": ABC | {"memo": None}, "after": None, "otherwise": []}
    step["optional"] = False
    model = ScriptedModel([[assistant_message(json.dumps({"goal": "Charge ABC", "steps": [step]}))]])
    tx = await example("agents.md", "planner.py", tmp_path)["handle"](model, client, intent, "Charge ABC.")
    assert (await tx.result(60)).status == "committed"
    assert [each["cents"] for each in sandbox.live("charges")] == [ABC["cents"]]
