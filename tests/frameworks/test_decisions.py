"""A framework's own approval, edit and rejection, judged by what the provider was sent."""

import asyncio
import functools
import inspect
import warnings
from typing import Annotated

import pytest
from pydantic import Field, SecretStr

import counterfoil as cf
from counterfoil.model.signing import new_key, public_key
from counterfoil.testing import Harness
from tests.frameworks.hosts import LangGraph, OpenAIAgents, PydanticAI
from tests.frameworks.test_habits import on, with_node

LARGE = {"vendor": "vendor-481", "cents": 500}
HUGE = LARGE | {"cents": 5000}
OTHER = {"vendor": "XYZ", "cents": 600}
WIRE = {"payTo": "ALICE", "card": "first", "pin": "0000"}
AS_WIRED = {"pay_to": "ALICE", "card": "first", "rush": False, "fee": 9, "bcc": [], "pin": "0000"}
on_all = on(PydanticAI, OpenAIAgents, LangGraph)


def in_virtual_time(test):
    """Its `client` is a harness's. The other tests have a real worker, for threads or the real clock."""

    @functools.wraps(test)
    def run(harness, **fixtures):
        harness.wait(test(**fixtures))

    own = inspect.signature(test).parameters.values()
    harness = inspect.Parameter("harness", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    run.__signature__ = inspect.Signature([harness, *own])
    return run


def in_a_scope_on(*scoped):
    """All frameworks share what differs in a scope, so each is tried in just one way."""
    ways = [
        (each, "scope" if each in scoped else "transaction") for each in (PydanticAI, OpenAIAgents, LangGraph)
    ]
    return pytest.mark.parametrize(("host", "where"), ways, ids=lambda each: getattr(each, "module", each))


@pytest.fixture
def sent():
    return []


@pytest.fixture
def keys():
    return {}


@pytest.fixture
def runtime(sent, keys):
    @cf.tool(effect="compensatable", identity="transaction", amount=lambda args: (args.cents, "USD"))
    async def pay(op: cf.Operation, vendor: str, cents: int, memo: str = "") -> dict:
        sent.append((cents, memo) if memo else cents)
        return {"id": f"payment-{len(sent)}"}

    @pay.normalize
    async def payee(op: cf.Operation) -> dict[str, str]:
        return {"vendor": op.args.vendor.replace("ABC", "vendor-481")}

    @pay.compensation(residue=None)
    async def refund(op: cf.Operation) -> None:
        sent.append("refund")

    @cf.tool(effect="compensatable", sets=[])
    async def set_limit(op: cf.Operation, cents: int) -> None:
        sent.append(cents)

    @set_limit.current(visible_within=0)
    async def limit(op: cf.Operation) -> dict:
        return {"cents": sent[-1] if sent else 0}

    @cf.tool(effect="idempotent", identity="transaction", dedupes_for=cf.FOREVER, residue=None)
    async def wire(
        op: cf.Operation,
        pay_to: Annotated[str, Field(alias="payTo")],
        card: SecretStr,
        bcc: Annotated[list[str], Field(default_factory=list)],
        rush: bool = False,
        fee: Annotated[int, Field(alias="feeCents")] = 9,
        pin: SecretStr = SecretStr("0000"),  # noqa: B008
    ) -> None:
        sent.append(dict(op.args) | {"card": card.get_secret_value(), "pin": pin.get_secret_value()})

    @cf.tool(effect="idempotent", identity=["vendor"], repeatable=True, dedupes_for=cf.FOREVER, residue=None)
    async def tip(op: cf.Operation, vendor: str, cents: int) -> None:
        sent.append(cents)

    policy = cf.Policy(
        rules=[
            cf.Rule(name="wires", tools=[wire], role="finance", people=2),
            cf.Rule(name="tips", tools=[tip], when=lambda args: args.cents > 100, role="finance"),
            cf.Rule(name="large", tools=[pay], when=lambda args: args.cents > 100, role="finance"),
            cf.Rule(name="huge", tools=[pay], when=lambda args: args.cents > 1000, role="finance", people=2),
        ],
        approvers=[
            cf.Approver(name=name, roles=["finance"], keys=[public_key(keys[name])] if keys else [])
            for name in ("dana", "fay")
        ],
    )
    return cf.Runtime([pay, set_limit, wire, tip], policy=policy)


@pytest.fixture
def harness(runtime):
    with Harness(runtime) as made:
        yield made


@pytest.fixture
async def served(deployment, runtime):
    return await deployment.serve(runtime)


@pytest.fixture
def client(request):
    if "harness" in request.fixturenames:
        return request.getfixturevalue("harness").async_client
    return request.getfixturevalue("served")


@pytest.fixture
def start(client, intent):
    async def started(host, *turns, where="transaction", pauses=1, **options):
        on, options = (
            (client, options | {"scope": intent})
            if where == "scope"
            else (await client.begin(intent), options)
        )
        agent = host(await host.tools(on, wait=60, **options), turns)
        assert await agent.run() == pauses
        return agent

    return started


async def receipts(client):
    reports = [await (await client.get(each.intent)).report() for each in (await client.list()).transactions]
    return [each for report in reversed(reports) for each in report.receipts]


async def gates(client):
    return (await client.inbox()).gates


@on_all
@in_virtual_time
async def test_gate_pauses_again_until_it_has_the_people_that_it_needs(host, start, client, sent):
    agent = await start(host, [("pay", HUGE)])
    assert [each["people"] for each in agent.pauses[0]["needs"]] == [2] and agent.pauses[0]["reasons"]
    assert await agent.approve("mallory") == 1
    assert "not an approver" in agent.pauses[0]["decision_refused"]
    assert await agent.approve("dana") == 1
    assert [each["people"] for each in agent.pauses[0]["needs"]] == [1]
    assert "decision_refused" not in agent.pauses[0]
    assert await agent.approve("Dana") == 1
    assert "twice" in agent.pauses[0]["decision_refused"] and sent == []
    assert await agent.approve("fay") == 0
    assert sent == [5000] and "payment-1" in agent.told["call-0-0"]
    assert [each.approvers for each in await receipts(client)] == [["dana", "fay"]]


@in_a_scope_on(PydanticAI)
async def test_named_edit_amends_and_only_that_is_sent(host, where, start, client, sent):
    agent = await start(host, [("pay", HUGE | {"memo": "rush"})], where=where)
    [gate] = await gates(client)
    assert await agent.approve("dana", HUGE | {"cents": "lots"}) == 1
    assert "cents" in agent.pauses[0]["edit_refused"] and await gates(client) == [gate]
    assert await agent.approve("dana", HUGE | {"cents": 2000}) == 1
    assert agent.pauses[0]["args"]["cents"] == 2000 and sent == []
    assert await agent.approve("fay") == 0
    # An edit of a framework's own has all the arguments, so this one drops the memo.
    assert sent == [(2000, "rush") if host is OpenAIAgents else 2000]
    assert 'AMENDED by "dana"' in agent.told["call-0-0"] and "REFUSED" not in agent.told["call-0-0"]


@on_all
@pytest.mark.parametrize("change", [{"payTo": "BOB"}, {"card": "second"}, {"feeCents": 5}], ids=str)
@in_virtual_time
async def test_edit_back_to_the_models_arguments_undoes_an_amendment(host, change, start, sent):
    agent = await start(host, [("wire", WIRE)])
    assert await agent.approve("dana", WIRE | change) == 1
    assert await agent.approve("fay", WIRE | ({"feeCents": 9} if host is OpenAIAgents else {})) == 1
    assert sent == [] and await agent.approve("dana") == 0
    assert sent == [AS_WIRED]


@in_virtual_time
async def test_override_that_may_be_a_plain_approval_is_refused_once_the_call_is_amended(start, sent):
    from pydantic_ai import ToolApproved

    async def unsaid(by, args):
        metadata = {"call-0-0": {"by": by, "gate": agent.pauses[0]["gate"]}}
        return await agent.resume(ToolApproved(override_args=args), metadata=metadata)

    agent = await start(PydanticAI, [("pay", HUGE)])
    assert await unsaid("dana", HUGE | {"cents": 9000}) == await unsaid("fay", HUGE) == 1
    assert '"override"' in agent.pauses[0]["decision_refused"] and sent == []
    assert await agent.approve("fay", HUGE) == 1
    assert await agent.approve("dana") == 0
    assert sent == [5000]


@in_virtual_time
async def test_override_may_undo_an_edit_from_before_the_call_was_made(client, intent, sent):
    [pay] = await PydanticAI.tools(await client.begin(intent), only=["pay"], wait=60)
    pay.requires_approval = True
    agent = PydanticAI([pay], [[("pay", LARGE)]])
    await agent.run()
    assert await agent.resume_edited(LARGE | {"cents": 900}) == 1
    assert await agent.resume(metadata={"call-0-0": {"by": "dana", "gate": agent.pauses[0]["gate"]}}) == 1
    assert await agent.approve("dana", LARGE) == 0
    assert sent == [500]


@in_virtual_time
async def test_state_update_that_may_undo_an_amendment_is_not_taken_for_its_approval(start, sent):
    agent = await start(LangGraph, [("pay", HUGE)])
    assert await agent.approve("dana", HUGE | {"cents": 9000}) == 1
    await agent.graph.aupdate_state(agent.config, await agent.edited(HUGE), as_node="think")
    assert await agent.approve("fay") == 1
    assert "update_state" in agent.pauses[0]["decision_refused"] and sent == []
    assert await agent.approve("fay") == 0
    assert sent == [9000]


@on(PydanticAI, LangGraph)
@in_virtual_time
async def test_argument_that_an_edit_leaves_out_is_reset_or_else_the_edit_is_refused(host, start, sent):
    agent = await start(host, [("wire", WIRE | {"rush": True, "feeCents": 5, "bcc": ["spy"], "pin": "1234"})])

    def without(name):
        return {key: value for key, value in agent.pauses[0]["args"].items() if key != name}

    for name in ("bcc", "fee", "pin", "card"):
        assert await agent.approve("dana", without(name)) == 1
        assert repr(name) in agent.pauses[0]["edit_refused"]
    assert await agent.approve("dana", without("rush") | {"bcc": []}) == 1
    assert await agent.approve("fay", without("bcc")) == 0
    assert sent == [AS_WIRED | {"fee": 5, "pin": "1234"}]


@on_all
@in_virtual_time
async def test_edit_that_normalize_would_change_back_is_refused(host, start, sent):
    agent = await start(host, [("pay", LARGE | {"vendor": "ABC"})])
    assert await agent.approve("dana", {"vendor": "ABC", "cents": 80}) == 1
    assert "normalize" in agent.pauses[0]["edit_refused"]
    assert await agent.approve("dana", agent.pauses[0]["args"] | {"cents": 80}) == 0
    assert sent == [80]


@in_virtual_time
async def test_edit_of_a_repeat_may_keep_what_it_cites(start, client, intent, sent):
    first = await (await client.begin(intent)).call("tip", LARGE | {"cents": 10})
    again = LARGE | {"another": first.operation_id}
    agent = await start(LangGraph, [("tip", again)])
    assert await agent.approve("dana", again | {"cents": 200}) == 0
    assert sent == [10, 200]


@pytest.mark.parametrize(
    "resume",
    [{"type": "accept"}, [{"type": "accept"}], {"decisions": [{"type": "approve"}] * 2}, {"type": "edit"}],
)
@in_virtual_time
async def test_any_langgraph_resume_gets_the_receipt_once_the_gate_has_closed(resume, start, client, sent):
    agent = await start(LangGraph, [("pay", LARGE)])
    await client.approve(agent.pauses[0]["gate"], by="dana")
    assert await agent.resume(resume) == 0
    assert sent == [500] and "payment-1" in agent.told["call-0-0"]


@in_virtual_time
async def test_langgraph_rejection_in_a_bare_list_withdraws_the_call(start, client, sent):
    agent = await start(LangGraph, [("pay", LARGE)])
    assert await agent.resume([{"type": "reject", "message": "No."}]) == 0
    assert "NOT DONE" in agent.told["call-0-0"] and await gates(client) == sent == []


@on_all
@in_virtual_time
async def test_approval_of_a_gate_that_has_been_amended_passes_nothing(host, start, client, sent):
    agent = await start(host, [("pay", HUGE)])
    shown = agent.pauses[0]["gate"]
    new = (await client.approve(shown, by="fay", args={"cents": 9000})).gate
    for _ in range(2):
        assert await agent.approve("dana", gate=shown) == 1
        assert agent.pauses[0]["gate"] == new and new in agent.pauses[0]["decision_refused"]
    assert agent.pauses[0]["args"]["cents"] == 9000 and sent == []


@in_a_scope_on(OpenAIAgents)
@in_virtual_time
async def test_named_rejection_sends_back_and_the_model_may_ask_again(host, where, start, client, sent):
    agent = await start(host, [("pay", LARGE)], [("pay", LARGE)], where=where)
    assert await agent.reject("dana", "Which invoice?") == 1
    assert 'SENT BACK by "dana"' in agent.told["call-0-0"] and "Which invoice?" in agent.told["call-0-0"]
    [gate] = await gates(client)
    assert "Which invoice?" in gate.earlier_denials[-1] and sent == []


@in_a_scope_on(LangGraph)
@in_virtual_time
async def test_unnamed_rejection_withdraws_the_call_and_its_gate(host, where, start, client, sent):
    agent = await start(host, [("pay", LARGE)], where=where)
    assert await agent.reject(None, "Too much.") == 0
    assert agent.told["call-0-0"].startswith("Too much.") and "NOT DONE" in agent.told["call-0-0"]
    assert await gates(client) == sent == []
    assert [(each.current_state, each.sent_back_by) for each in await receipts(client)] == [
        ("REJECTED", None)
    ]


@on(OpenAIAgents, LangGraph)
@in_virtual_time
async def test_rejection_of_a_call_that_was_sent_undoes_nothing_and_says_so(host, start, client, sent):
    agent = await start(host, [("pay", LARGE)])
    await client.approve(agent.pauses[0]["gate"], by="dana")
    assert await agent.reject(None, "Too much.") == 0
    assert sent == [500] and "TOO LATE" in agent.told["call-0-0"] and "payment-1" in agent.told["call-0-0"]


@in_virtual_time
async def test_rejection_by_someone_who_may_not_decide_still_stops_the_call(start, client, sent):
    agent = await start(LangGraph, [("pay", LARGE)])
    assert await agent.reject("mallory", "No.") == 0
    assert "not an approver" in agent.told["call-0-0"] and await gates(client) == sent == []


@on_all
@in_virtual_time
async def test_each_of_two_paused_calls_gets_only_its_own_decision(host, start, client, sent):
    agent = await start(host, [("pay", LARGE), ("pay", OTHER)], pauses=1 if host is LangGraph else 2)
    kept = 1100 - agent.pauses[0]["args"]["cents"]
    await agent.reject(None, "No.")
    [gate] = await gates(client)
    assert gate.steps[0].args["cents"] == kept and sent == []
    if host is PydanticAI:
        # To pause again would have put the denial off.
        assert f"waiting for a person to approve {gate.id}" in agent.told["call-0-1"]
    else:
        assert await agent.approve("dana") == 0
        assert sent == [kept]


@in_virtual_time
async def test_run_does_not_go_on_past_a_rejection_that_failed_to_stop_the_call(start, client, intent):
    agents = [await start(host, [("pay", LARGE)]) for host in (LangGraph, PydanticAI)]
    await (await client.get(intent)).commit(0)
    assert await agents[0].reject(None, "No.") == 1
    assert "no longer open" in agents[0].pauses[0]["decision_refused"]
    with pytest.raises(cf.Refused, match="no longer open"):
        await agents[1].reject(None, "No.")


@pytest.mark.parametrize("keys", [{name: new_key() for name in ("dana", "fay")}])
@on_all
@in_virtual_time
async def test_decision_is_signed_with_a_key_that_is_never_saved(host, keys, start, sent):
    private = keys["dana"]
    agent = await start(host, [("pay", LARGE)], signing_keys={"dana": private})
    assert await agent.approve("fay") == 1
    assert "isn't signed" in agent.pauses[0]["decision_refused"]
    assert await agent.approve("dana", LARGE | {"cents": 80}) == 0
    saved = {
        PydanticAI: lambda: agent.result.all_messages_json(),
        OpenAIAgents: lambda: agent.result.to_state().to_string(),
        LangGraph: lambda: [*agent.graph.checkpointer.list(None)],
    }
    assert sent == [80] and private not in str(saved[host]())


@on(PydanticAI, LangGraph)
@in_virtual_time
async def test_approval_or_edit_that_lacks_the_person_or_the_gate_passes_nothing(host, start, sent):
    agent = await start(host, [("pay", LARGE)])
    assert await agent.approve(None) == await agent.approve(None, LARGE | {"cents": 80}) == 1
    assert "EDIT REFUSED" in agent.pauses[0]["edit_refused"]
    if host is LangGraph:
        assert await agent.resume({"type": "approve", "by": "dana"}) == 1
    else:
        assert await agent.resume(answered_by={"call-0-0": "dana"}) == 1
    assert "names no gate" in agent.pauses[0]["decision_refused"] and sent == []
    assert await agent.approve("dana") == 0
    assert sent == [500] and "EDIT" not in agent.told["call-0-0"]


@in_virtual_time
async def test_state_edit_amends_once_with_the_named_approval_that_follows_it(start, client, sent):
    agent = await start(LangGraph, [("pay", HUGE)], where="scope")
    await agent.graph.aupdate_state(agent.config, await agent.edited(HUGE | {"cents": 3000}), as_node="think")
    assert await agent.approve("dana") == await agent.resume() == 1
    assert agent.pauses[0]["args"]["cents"] == 3000 and "edit_refused" not in agent.pauses[0]
    await client.approve(agent.pauses[0]["gate"], by="fay", args={"cents": 2000})
    assert await agent.resume() == 1
    assert await agent.approve("dana") == 0
    assert sent == [2000]


@in_virtual_time
async def test_langgraph_resumes_that_are_wrong_pause_again_and_a_response_sends_back(start, client, sent):
    from langgraph.types import Command

    agent = await start(LangGraph, [("pay", LARGE)])
    named = {"by": "dana", "gate": agent.pauses[0]["gate"]}
    for wrong in ({"type": "accept"}, {"decisions": [{"type": "approve"}] * 2}, {"type": "edit"}):
        assert await agent.resume(wrong | named) == 1
        assert "Give " in agent.pauses[0]["decision_refused"]
    await agent.resume({"type": "edit", "edited_action": {"name": "set_limit", "args": LARGE}} | named)
    assert "another tool" in agent.pauses[0]["edit_refused"]
    [pause] = (await agent.graph.aget_state(agent.config)).interrupts
    assert await agent.run(Command(resume={pause.id: {"type": "respond", "message": "Paid."} | named})) == 0
    assert "SENT BACK" in agent.told["call-0-0"] and await gates(client) == sent == []


@in_virtual_time
async def test_langgraph_rejection_of_an_amended_gate_shows_the_new_one(start, client):
    agent = await start(LangGraph, [("pay", HUGE)])
    new = (await client.approve(agent.pauses[0]["gate"], by="fay", args={"cents": 2000})).gate
    assert await agent.reject("dana", "Too much.") == 1
    assert agent.pauses[0]["gate"] == new and [each.id for each in await gates(client)] == [new]


@in_virtual_time
async def test_call_by_a_nodes_own_code_reads_the_note_and_does_not_ask_again(client, intent):
    [pay], told = await LangGraph.tools(client, scope=intent, only=["pay"], wait=60), []

    async def node(state):
        told.append(await pay.ainvoke(LARGE))

    agent = with_node(LangGraph([], []), node)
    assert await agent.run() == 1
    await client.send_back(agent.pauses[0]["gate"], by="dana", note="Which invoice?")
    assert await agent.resume() == 0
    assert "Which invoice?" in told[0] and await gates(client) == []


@in_virtual_time
async def test_models_arguments_are_not_sent_once_the_edit_that_replaced_them_is_sent_back(
    client, intent, sent
):
    [pay] = await PydanticAI.tools(await client.begin(intent), only=["pay"], wait=60)
    pay.requires_approval = True
    agent = PydanticAI([pay], [[("pay", LARGE | {"cents": 80})]])
    await agent.run()
    assert await agent.resume_edited(LARGE) == 1
    await client.send_back(agent.pauses[0]["gate"], by="dana")
    assert await agent.resume() == 0
    assert sent == [] and "SENT BACK" in agent.told["call-0-0"]


@on(PydanticAI, LangGraph)
async def test_edit_of_a_setters_call_that_was_held_back_is_sent(host, client, intent, sent):
    tx = await client.begin(intent)
    await tx.call("set_limit", {"cents": 5})
    [set_limit] = await host.tools(tx, only=["set_limit"], wait=60)
    if host is PydanticAI:
        set_limit.requires_approval = True
    agent = host([set_limit], [[("set_limit", {"cents": 5})]])
    if host is LangGraph:
        agent.graph.interrupt_before_nodes = ["tools"]
    await agent.run()
    await agent.resume_edited({"cents": 7})
    assert sent == [5, 7] and agent.told["call-0-0"].startswith("EDITED")


@on(PydanticAI, LangGraph)
@in_virtual_time
async def test_run_that_release_0_1_paused_can_be_rejected(host, start, client, sent, monkeypatch):
    with monkeypatch.context() as released:
        for module in ("pydantic_ai", "_graph_state"):
            released.setattr(f"counterfoil.frameworks.{module}.call_id", lambda given, *_, **__: given)
        released.setattr("counterfoil.frameworks.pydantic_ai._Call.note_pause", lambda *_: None)
        released.setattr("counterfoil.frameworks._graph_state.Node.marked", lambda _, made, *call: made.pause)
        agent = await start(host, [("pay", LARGE)], where="scope")
    assert await agent.reject(None, "No.") == 0
    assert "NOT DONE" in agent.told["call-0-0"] and await gates(client) == sent == []


@in_virtual_time
async def test_agents_sdk_call_that_the_host_held_back_or_always_rejects_is_never_made(client, intent, sent):
    tx = await client.begin(intent)
    pay, set_limit = await OpenAIAgents.tools(tx, only=["pay", "set_limit"], wait=60)
    set_limit.needs_approval = True
    small = LARGE | {"cents": 80}
    agent = OpenAIAgents([pay, set_limit], [[("pay", LARGE), ("set_limit", {"cents": 5})], [("pay", small)]])
    assert await agent.run() == 2
    state = await agent.saved()
    for each in state.get_interruptions():
        state.reject(each, always_reject=True)
    assert await agent.run(state) == 0
    assert await gates(client) == sent == [] and len(await receipts(client)) == 1


@on_all
@in_virtual_time
async def test_model_takes_back_one_call_and_the_rest_commits(host, start, client, intent, sent):
    small = [[("pay", LARGE | {"cents": cents})] for cents in (10, 20)]
    undos = [[("undo_step", args)] for args in ({"step": "pay-1"}, {"step": "pay-1"}, {"step": "pay"}, {})]
    agent = await start(host, *small, *undos, pauses=0, undo=True)
    *_, undone, again, unknown, empty = agent.told.values()
    assert "UNDONE" in undone and "UNDONE" in again and agent.shown["undo_step"][1]["required"] == ["step"]
    assert "pay-1, pay-2" in unknown and empty.startswith("REFUSED (invalid_args)")
    assert (await (await client.get(intent)).commit(60)).status == "committed"
    assert sent == [10, 20, "refund"]


@in_virtual_time
async def test_undo_step_is_given_only_when_asked_for_and_only_in_a_transaction(client, intent):
    assert "undo_step" not in [each.name for each in await LangGraph.tools(await client.begin(intent))]
    with pytest.raises(cf.SetupError, match="needs an open transaction"):
        await LangGraph.tools(client, scope=intent, undo=True)


@in_virtual_time
async def test_approving_two_calls_at_once_pauses_again_at_the_one_that_needs_more(start, sent):
    agent = await start(PydanticAI, [("pay", HUGE), ("pay", OTHER)], pauses=2)
    named = {
        call: {"by": "dana", "gate": each["gate"]} for call, each in agent.result.output.metadata.items()
    }
    assert await agent.resume(metadata=named) == 1
    assert sent == [600] and agent.pauses[0]["args"]["cents"] == 5000


async def test_prebuilt_agent_that_blocks_decides_each_of_its_paused_calls(client, intent, sent):
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.prebuilt import create_react_agent
    from langgraph.types import Command

    tools = await LangGraph.tools(await client.begin(intent), wait=60)
    model, config = (
        LangGraph([], [[("pay", LARGE), ("pay", OTHER)]]).model,
        {"configurable": {"thread_id": "1"}},
    )
    with warnings.catch_warnings(action="ignore"):
        agent = create_react_agent(model, tools, checkpointer=InMemorySaver())
    state = await asyncio.to_thread(agent.invoke, {"messages": ["Go."]}, config)
    kinds = {500: "reject", 600: "approve"}
    resume = {
        each.id: {"type": kinds[each.value["args"]["cents"]], "by": "dana", "gate": each.value["gate"]}
        for each in state["__interrupt__"]
    }
    assert "__interrupt__" not in await asyncio.to_thread(agent.invoke, Command(resume=resume), config)
    assert sent == [600] and await gates(client) == []
