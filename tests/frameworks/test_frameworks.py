"""What holds on every framework, judged by the provider's records."""

import sys

import pytest

import counterfoil as cf
from tests.frameworks.hosts import (
    ABC,
    ORDER,
    REWORDED,
    STOCK,
    TRANSFER,
    LangGraph,
    OpenAIAgents,
    PydanticAI,
    plain_charge,
)
from tests.support.waiting import eventually

TWICE = [[("charge", ABC)], [("charge", REWORDED)]]


@pytest.fixture(params=[PydanticAI, OpenAIAgents, LangGraph], ids=lambda each: each.module)
def host(request):
    return request.param


async def test_agent_that_rewords_a_timed_out_payment_pays_twice_on_plain_tools(host, sandbox):
    sandbox.fault("charges", "lose_response", seconds=30)
    agent = host([host.plain(plain_charge(sandbox))], TWICE)
    await agent.run()
    assert agent.told["call-0-0"] == "The request timed out."
    await eventually(lambda: len(sandbox.live("charges")) == 2)


async def test_agent_that_rewords_a_timed_out_payment_pays_once(host, client, sandbox, intent):
    sandbox.fault("charges", "lose_response")
    sandbox.fault("charges", "lookup_down", times=None)
    tx = await client.begin(intent)
    agent = host(await host.tools(tx, wait=0.3), TWICE)
    assert await agent.run() == 0
    for text in agent.told.values():
        assert "Permitted: wait. Prohibited: repeat" in text
    assert len(agent.told) == 2
    sandbox.clear_faults()
    report = await tx.commit(60)
    assert report.status == "committed", str(report)
    [charge] = sandbox.records("charges")
    assert [each.provider_reference for each in report.receipts] == [charge["id"]]


async def test_model_is_shown_schemas_and_told_of_refusals_in_words(host, client, sandbox, intent):
    script = [
        [("charge", ABC | {"intent": "mine"}), ("charge", ABC | {"cents": "lots"})],
        [("charge", ABC)],
        [("charge", REWORDED)],
        [("charge", ABC | {"cents": 1})],
    ]
    agent = host(await host.tools(client, scope=intent, only=["charge", "transfer"], wait=60), script)
    await agent.run()

    assert [*agent.shown] == ["charge", "transfer"]
    description, schema = agent.shown["charge"]
    assert description.startswith("Charge a customer's card for one invoice")
    assert schema["properties"].keys() == {"invoice", "customer", "cents", "memo"}
    assert schema["required"] == ["invoice", "customer", "cents"]
    assert "can't be undone" in agent.shown["transfer"][0]

    [charge] = sandbox.records("charges")
    assert "REFUSED (invalid_args)" in agent.told["call-0-0"]
    assert "Call it as charge(invoice, customer, cents, memo?)" in agent.told["call-0-1"]
    assert "DONE." in agent.told["call-1-0"] and charge["id"] in agent.told["call-1-0"]
    assert "NOTHING NEW HAPPENED" in agent.told["call-2-0"] and charge["id"] in agent.told["call-2-0"]
    assert "REFUSED (conflict)" in agent.told["call-3-0"] and "cents=24000" in agent.told["call-3-0"]
    [made] = (await client.list()).transactions
    assert made.intent.startswith(f"{intent}/charge/")


async def test_pause_at_a_gate_repeats_and_undoes_nothing(host, client, sandbox, intent):
    tx = await client.begin(intent)
    script = [[("charge", ABC)], [("reserve_stock", STOCK), ("transfer", TRANSFER)]]
    agent = host(await host.tools(tx, wait=60), script)
    assert await agent.run() == 1
    [gate] = (await tx.report()).gates
    # The Agents SDK's pause carries no data of ours, and it can't pause a call twice.
    if host is not OpenAIAgents:
        assert [(each["gate"], each["intent"], each["args"]) for each in agent.pauses] == [
            (gate.id, intent, gate.steps[0].args)
        ]
        # The framework's own approval passes nothing.
        assert await agent.resume() == 1
    assert sandbox.requests("transfers") == []
    assert (await tx.report()).gates == [gate]

    sandbox.fault("transfers", "decline", reason="account frozen")
    await client.approve(gate.id, by="dana")
    await eventually(lambda: sandbox.requests("transfers"))
    assert await agent.resume() == 0
    assert "NOT DONE" in agent.told["call-1-1"] and "account frozen" in agent.told["call-1-1"]
    report = await tx.report()
    assert (report.status, report.gates, len(report.receipts)) == ("open", [], 3)
    assert [len(sandbox.requests(each)) for each in ("charges", "reservations", "transfers")] == [1, 1, 1]
    assert len(sandbox.live()) == len(sandbox.records()) == 2


async def test_approved_call_in_a_scope_resumes_with_its_receipt(host, client, sandbox, intent):
    large = ABC | {"cents": 500_000}
    agent = host(await host.tools(client, scope=intent, wait=60), [[("charge", large)]])
    assert await agent.run() == 1
    [gate] = (await client.inbox()).gates
    await client.approve(gate.id, by="dana")
    assert await agent.resume() == 0
    [charge] = sandbox.records("charges")
    assert charge["id"] in agent.told["call-0-0"]


async def test_denied_gate_reaches_the_model_and_is_not_asked_again(host, client, sandbox, intent):
    tx = await client.begin(intent)
    agent = host(await host.tools(tx, wait=60), [[("place_purchase_order", ORDER)]])
    assert await agent.run() == 1
    await client.deny((await tx.report()).gates[0].id, by="dana", note="too dear")
    assert await agent.resume() == 0
    assert "NOT DONE" in agent.told["call-0-0"] and "too dear" in agent.told["call-0-0"]
    assert (await client.inbox()).gates == sandbox.requests("purchase_orders") == []


async def test_agents_sdk_approval_does_not_pass_a_gate(client, sandbox, intent):
    tx = await client.begin(intent)
    agent = OpenAIAgents(await OpenAIAgents.tools(tx, wait=60), [[("transfer", TRANSFER)]])
    assert await agent.run() == 1
    assert await agent.resume() == 0
    [gate] = (await tx.report()).gates
    assert f"waiting for a person to approve {gate.id}" in agent.told["call-0-0"]
    assert sandbox.requests("transfers") == []


async def test_agents_sdk_guardrail_stops_a_call_before_it_is_made(client, sandbox, intent):
    from agents import ToolGuardrailFunctionOutput, tool_input_guardrail

    tx = await client.begin(intent)
    [charge] = await OpenAIAgents.tools(tx, only=["charge"])
    charge.tool_input_guardrails = [
        tool_input_guardrail(lambda data: ToolGuardrailFunctionOutput.reject_content("Not today."))
    ]
    agent = OpenAIAgents([charge], [[("charge", ABC)]])
    await agent.run()
    assert agent.told == {"call-0-0": "Not today."}
    assert (await tx.report()).receipts == []


async def test_without_pausing_the_model_is_told_of_the_gate(client, intent):
    tx = await client.begin(intent)
    agent = PydanticAI(await PydanticAI.tools(tx, wait=60, pause_at_gate=False), [[("transfer", TRANSFER)]])
    assert await agent.run() == 0
    assert (await tx.report()).gates[0].id in agent.told["call-0-0"]


async def test_tools_without_an_intent_or_with_a_wrong_name_say_what_to_give(client, intent):
    with pytest.raises(cf.SetupError, match=r"client\.begin\(INTENT\)"):
        await LangGraph.tools(client)
    with pytest.raises(cf.SetupError, match=r"has no tool 'pay'\. It may use: charge, "):
        await LangGraph.tools(client, scope=intent, only=["pay"])
    with pytest.raises(cf.Refused, match="at most 140 characters"):
        await LangGraph.tools(client, scope="x" * 141)


@pytest.mark.parametrize(
    ("module", "package", "extra"),
    [
        ("frameworks.pydantic_ai", "pydantic_ai", "pydantic-ai"),
        ("frameworks.openai_agents", "agents", "openai-agents"),
        ("frameworks.langgraph", "langchain_core.tools", "langgraph"),
        ("mcp", "mcp", "mcp"),
    ],
)
def test_missing_framework_names_its_extra(module, package, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    monkeypatch.delitem(sys.modules, f"counterfoil.{module}", raising=False)
    with pytest.raises(ModuleNotFoundError, match=rf"pip install 'counterfoil\[{extra}\]'"):
        __import__(f"counterfoil.{module}")
