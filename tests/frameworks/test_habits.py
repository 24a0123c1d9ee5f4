"""What hosts and models do to a call: edit it, reject it, give it an old id, or page its result."""

import asyncio
import json
import re

import pytest

import counterfoil as cf
from tests.frameworks.hosts import LangGraph, OpenAIAgents, PydanticAI
from tests.support.waiting import eventually

LARGE, SMALL = {"invoice": "1", "cents": 500}, {"invoice": "2", "cents": 80}
ROWS = [{"id": n, "customer": "Lamps & Shades Ltd"} for n in range(276)]


def on(*hosts):
    return pytest.mark.parametrize("host", hosts, ids=lambda each: each.module)


@pytest.fixture
def sent():
    return []


@pytest.fixture
def declines():
    return []


@pytest.fixture
async def client(deployment, sent, declines):
    def payment(name, **options):
        @cf.tool(name=name, effect="idempotent", dedupes_for=cf.FOREVER, residue=None, **options)
        async def pay(op: cf.Operation, invoice: str, cents: int, memo: str = "") -> dict:
            if declines:
                raise cf.Rejected(declines.pop())
            sent.append(cents)
            return {"id": f"payment-{len(sent)}"}

        return pay

    @cf.tool(effect="read_only", gate="step")
    async def salary(op: cf.Operation) -> int:
        sent.append("salary")
        return 4710 + len(sent)

    @cf.tool(effect="read_only")
    async def invoices(op: cf.Operation, year: int) -> list[dict]:
        sent.append("invoices")
        return ROWS

    over_100 = {"authority": lambda args: "finance" if args.cents > 100 else None, "gate": "plan"}
    tools = [
        payment("pay", identity=["invoice"], cosmetic=["memo"], **over_100),
        payment("tip", identity="transaction", **over_100),
        payment("settle", identity=["invoice"]),
    ]
    policy = cf.Policy(
        approvers=[cf.Approver(name="dana", roles=["finance"]), cf.Approver(name="lee")],
        standing=[cf.Standing(tools=["pay", "tip"], by="lee")],
    )
    return await deployment.serve(cf.Runtime([*tools, salary, invoices], policy=policy))


@pytest.fixture
def bind(client, intent):
    """Each use gives new tools, as another process would have."""

    async def tools(host, where="transaction"):
        if where == "scope":
            return await host.tools(client, scope=intent, wait=60)
        return await host.tools(await client.begin(intent), wait=60)

    return tools


async def approve(client):
    [gate] = (await client.inbox()).gates
    await client.approve(gate.id, by="dana")


@on(PydanticAI, LangGraph)
@pytest.mark.parametrize(("where", "tool"), [("transaction", "pay"), ("scope", "pay"), ("scope", "tip")])
async def test_edit_of_an_approved_call_is_refused(host, where, tool, bind, client, sent):
    agent = host(await bind(host, where), [[(tool, LARGE)]])
    assert await agent.run() == 1
    await approve(client)
    assert await agent.resume_edited(SMALL) == 0
    assert sent == [500]
    told = agent.told["call-0-0"]
    assert told.startswith("EDIT REFUSED") and '"cents": 500' in told and "payment-1" in told


@on(PydanticAI, LangGraph)
@pytest.mark.parametrize("where", ["transaction", "scope"])
async def test_edit_of_a_call_at_its_gate_is_refused_and_it_pauses_again(host, where, bind, client, sent):
    agent = host(await bind(host, where), [[("tip", LARGE)]])
    assert await agent.run() == 1
    assert await agent.resume_edited(SMALL) == 1
    [pause] = agent.pauses
    assert pause["args"] == LARGE | {"memo": ""} and "deny" in pause["edit_refused"] and sent == []
    await approve(client)
    assert await agent.resume() == 0
    assert sent == [500] and "payment-1" in agent.told["call-0-0"]


@on(PydanticAI, LangGraph)
async def test_edit_of_a_denied_call_is_sent_and_the_model_is_told_of_both(host, bind, client, sent):
    agent = host(await bind(host, "scope"), [[("pay", LARGE)]])
    await agent.run()
    await client.deny(agent.pauses[0]["gate"], by="dana")
    assert await agent.resume_edited(SMALL) == 0
    assert sent == [80]
    assert re.search('NOT DONE.*EDITED.*"cents": 80.*payment-1', agent.told["call-0-0"], re.DOTALL)


async def test_update_that_comes_with_the_resume_cannot_redo_a_call_beside_the_paused_one(bind, client, sent):
    from langgraph.types import Command

    agent = LangGraph(await bind(LangGraph), [[("pay", LARGE), ("settle", SMALL)]])
    assert await agent.run() == 1
    await approve(client)
    await eventually(lambda: len(sent) == 2)
    update = await agent.edited({"invoice": "3", "cents": 70})
    assert await agent.run(Command(resume=True, update=update)) == 0
    assert sorted(sent) == [80, 500]
    assert ["EDIT REFUSED" in each for each in agent.told.values()] == [False, True]


async def test_middleware_may_edit_a_call_only_before_it_is_made(bind, client, sent):
    edits = {"call-0-0": SMALL}

    async def review(request, run):
        call = request.tool_call
        return await run(request.override(tool_call=call | {"args": edits.get(call["id"], call["args"])}))

    agent = LangGraph(await bind(LangGraph), [[("tip", LARGE)]] * 2, awrap_tool_call=review)
    assert await agent.run() == 1
    edits["call-1-0"] = SMALL | {"cents": 70}
    await approve(client)
    assert await agent.resume() == 0
    assert sent == [80, 500]
    assert [text.split(".")[0] for text in agent.told.values()] == ["EDITED", "EDIT REFUSED"]


async def test_second_edit_by_middleware_is_refused_but_the_same_edit_is_not(bind, client, sent):
    edit = LARGE | {"cents": "300"}

    async def review(request, run):
        return await run(request.override(tool_call=request.tool_call | {"args": dict(edit)}))

    agent = LangGraph(await bind(LangGraph), [[("tip", LARGE)]], awrap_tool_call=review)
    assert await agent.run() == await agent.resume() == 1
    assert "edit_refused" not in agent.pauses[0]
    edit["cents"] = 80
    assert await agent.resume() == 1
    await approve(client)
    assert await agent.resume() == 0
    assert sent == [300]


async def test_middleware_that_always_adds_a_memo_has_no_edit_refused(bind, client, sent):
    async def stamp(request, run):
        call = request.tool_call
        return await run(request.override(tool_call=call | {"args": call["args"] | {"memo": "by the bot"}}))

    agent = LangGraph(await bind(LangGraph), [[("pay", LARGE)]], awrap_tool_call=stamp)
    assert await agent.run() == 1
    await approve(client)
    assert await agent.resume() == 0
    assert sent == [500] and agent.told["call-0-0"].startswith("EDITED")


def with_node(agent, node, saver=None):
    """The agent, with code of the host's own in place of `ToolNode`."""
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.graph import START, MessagesState, StateGraph

    graph = StateGraph(MessagesState).add_node("think", lambda _: {"messages": [agent.model.invoke("Go.")]})
    graph.add_node("tools", node).add_edge(START, "think").add_edge("think", "tools")
    agent.graph = graph.compile(checkpointer=saver or InMemorySaver())
    return agent


async def test_calls_by_a_nodes_own_code_are_no_edits_of_the_one_that_paused(bind, client, sent):
    tools, told = {each.name: each for each in await bind(LangGraph)}, []

    async def node(state):
        calls = [("settle", SMALL), ("pay", LARGE), ("pay", {"invoice": "3", "cents": 70})]
        told[:] = [await tools[name].ainvoke(args) for name, args in calls]

    agent = with_node(LangGraph([], []), node)
    assert await agent.run() == 1
    await approve(client)
    assert await agent.resume() == 0
    assert sent == [80, 500, 70] and not [each for each in told if "EDIT" in each]


async def test_node_that_passes_on_only_the_arguments_has_just_the_edited_call_refused(bind, client, sent):
    tools, told = {each.name: each for each in await bind(LangGraph)}, []

    async def node(state):
        told[:] = [
            await tools[each["name"]].ainvoke(each["args"]) for each in state["messages"][-1].tool_calls
        ]

    agent = with_node(LangGraph([], [[("settle", SMALL), ("pay", LARGE)]]), node)
    assert await agent.run() == 1
    await approve(client)
    assert await agent.resume_edited({"invoice": "3", "cents": 70}) == 0
    assert sent == [80, 500] and ["EDIT REFUSED" in each for each in told] == [False, True]


async def test_tool_that_is_awaited_in_a_graph_whose_saver_only_blocks_is_called(bind, sent):
    from langgraph.checkpoint.base import BaseCheckpointSaver
    from langgraph.checkpoint.memory import InMemorySaver

    class LikeSqliteSaver(InMemorySaver):
        aget_tuple = BaseCheckpointSaver.aget_tuple

    tools = {each.name: each for each in await bind(LangGraph)}

    def node(state):
        asyncio.run(tools["settle"].ainvoke(SMALL))

    agent = with_node(LangGraph([], []), node, LikeSqliteSaver())
    await asyncio.to_thread(agent.graph.invoke, {"messages": ["Go."]}, agent.config)
    assert sent == [80]


async def test_arguments_nested_without_end_are_refused_and_raise_nothing(bind):
    [settle] = [each for each in await bind(LangGraph) if each.name == "settle"]
    args = json.loads('{"invoice": ' * 600 + "1" + "}" * 600)
    told = await settle.ainvoke({"type": "tool_call", "id": "call_0", "name": "settle", "args": args})
    assert told.content.startswith("REFUSED (limit)")


async def test_edit_before_the_call_stands_though_the_next_resume_forgets_it(bind, client, sent):
    tools = await bind(PydanticAI)
    for each in tools:
        each.requires_approval = True
    agent = PydanticAI(tools, [[("tip", LARGE)]])
    await agent.run()
    assert await agent.resume_edited(LARGE | {"cents": 300}) == 1
    await approve(client)
    assert await agent.resume() == 0
    assert sent == [300] and '"cents": 300' in agent.told["call-0-0"]


async def test_pydantic_ai_denial_of_a_call_that_was_sent_is_corrected(bind, client, sent):
    from pydantic_ai import ToolDenied

    agent = PydanticAI(await bind(PydanticAI), [[("pay", LARGE)]])
    await agent.run()
    await approve(client)
    assert await agent.resume(ToolDenied("Too much.")) == 0
    assert sent == [500]
    assert re.match("Too much.*TOO LATE.*payment-1", agent.told["call-0-0"], re.DOTALL)


async def test_model_that_the_hosts_own_message_tells_of_a_rejection_knows_to_ask_for_the_receipt(
    bind, client, sent
):
    from langchain_core.messages import ToolMessage

    agent = LangGraph(await bind(LangGraph), [[("pay", LARGE)]] * 2)
    await agent.run()
    await approve(client)
    rejection = {"messages": [ToolMessage("Rejected.", tool_call_id="call-0-0")]}
    await agent.graph.aupdate_state(agent.config, rejection, as_node="tools")
    await agent.resume()
    assert "make the same call again for its receipt" in agent.shown["pay"][0]
    assert sent == [500] and "payment-1" in agent.told["call-1-0"]


@on(PydanticAI, LangGraph)
@pytest.mark.parametrize("given", ["call_0", "one-id-for-every-call-of-a-server"])
async def test_call_with_the_id_of_one_that_failed_is_a_new_try(host, given, bind, sent, declines):
    declines.append("try later")
    await host(await bind(host), [[(given, "settle", SMALL)]] * 2).run()
    assert sent == [80]


@on(PydanticAI, OpenAIAgents, LangGraph)
async def test_call_with_the_id_of_one_that_failed_in_another_run_is_a_new_try(host, bind, sent, declines):
    declines.append("try later")
    for _ in range(2):
        await host(await bind(host), [[("call_0", "settle", SMALL)]]).run()
    assert sent == [80]


@on(PydanticAI, LangGraph)
@pytest.mark.parametrize("given", ["call_0", ""])
async def test_gated_read_runs_once_for_each_call_whatever_its_id(host, given, bind, client, sent):
    agent = host(await bind(host, "scope"), [[(given, "salary", {})]] * 2)
    assert await agent.run() == 1
    for pauses in (1, 0):
        await approve(client)
        assert await agent.resume() == pauses
    assert sent == ["salary"] * 2 and "Result: 4712" in [*agent.told.values()][-1]


async def test_agents_sdk_run_that_carries_on_a_conversation_may_reuse_its_ids(bind, client, sent):
    history = []
    for _ in range(2):
        agent = OpenAIAgents(await bind(OpenAIAgents), [[("call_0", "salary", {})]])
        assert await agent.run([*history, {"role": "user", "content": "Look."}]) == 1
        await approve(client)
        assert await agent.resume() == 0
        history = agent.result.to_input_list()
    assert sent == ["salary"] * 2


async def test_agents_sdk_run_is_not_given_an_answer_that_another_left_behind(client, intent):
    from agents import RunContextWrapper
    from agents.tool_context import ToolContext

    [pay] = await OpenAIAgents.tools(client, scope=intent, only=["pay"], wait=60)
    cancelled = RunContextWrapper(None)
    assert not await pay.needs_approval(cancelled, SMALL, "call_0")
    later = ToolContext(None, tool_name="pay", tool_call_id="call_0", tool_arguments=json.dumps(SMALL))
    assert "NOTHING NEW HAPPENED" in await pay.on_invoke_tool(later, later.tool_arguments)


async def test_calls_that_share_an_id_in_one_turn_are_each_made(bind, sent):
    await LangGraph(await bind(LangGraph), [[("", "tip", SMALL), ("", "tip", SMALL | {"cents": 70})]]).run()
    assert sorted(sent) == [70, 80]


@on(PydanticAI, OpenAIAgents, LangGraph)
async def test_run_that_was_paused_under_the_models_own_id_resumes_that_call(
    host, bind, client, sent, declines, monkeypatch
):
    agent = host(await bind(host), [[("call_0", "pay", LARGE)]])
    with monkeypatch.context() as released:
        for module in ("pydantic_ai", "_graph_state"):
            released.setattr(f"counterfoil.frameworks.{module}.call_id", lambda given, *_, **__: given)
        released.setattr("counterfoil.frameworks.pydantic_ai._Call.note_pause", lambda *_: None)
        released.setattr(
            "counterfoil.frameworks._graph_state.Node.marked", lambda _, answer, *call: answer.pause
        )
        assert await agent.run() == 1
    declines.append("account frozen")
    await approve(client)
    await eventually(lambda: not declines)
    assert await agent.resume() == 0
    assert "account frozen" in agent.told["call_0"] and (await client.inbox()).gates == sent == []


@on(PydanticAI, OpenAIAgents, LangGraph)
@pytest.mark.parametrize("where", ["transaction", "scope"])
async def test_model_gets_every_row_of_a_long_result_from_one_read(host, where, bind, sent):
    found, more = [], None
    while more or not found:
        agent = host(await bind(host, where), [[("invoices", {"year": 2026, "counterfoil_more": more})]])
        await agent.run()
        found += json.loads(re.search("of 276: (.*)", agent.told["call-0-0"])[1])
        more = next(iter(re.findall('counterfoil_more="(.*)"', agent.told["call-0-0"])), None)
    assert found == ROWS and sent == ["invoices"]
    assert "counterfoil_more" in agent.shown["invoices"][1]["properties"]


async def test_cursor_reads_only_its_own_tools_result_in_its_own_scope(bind, client, sent):
    agent = PydanticAI(tools := await bind(PydanticAI, "scope"), [[("invoices", {"year": 2026})]])
    await agent.run()
    more = {"counterfoil_more": re.search('counterfoil_more="(.*)"', agent.told["call-0-0"])[1]}
    elsewhere = await PydanticAI.tools(client, scope="another")
    for given, call in [(elsewhere, ("invoices", more)), (tools, ("settle", SMALL | more))]:
        await (agent := PydanticAI(given, [[call]])).run()
        assert agent.told["call-0-0"].startswith("REFUSED (invalid_args)")
    assert sent == ["invoices"]
