"""The worker's tools over MCP, through the official client."""

import json
import re

import pytest

import counterfoil as cf
from tests.frameworks.hosts import ABC, REWORDED, STOCK, TRANSFER, plain_charge
from tests.support.provider import Provider
from tests.support.waiting import eventually
from tests.support.world import tool

PLAN = {
    "steps": [
        {"id": "pay", "tool": "charge", "args": ABC},
        {"id": "book", "tool": "post_entry", "args": {"charge": {"$from": "pay.id"}}},
    ]
}


def session(client, **options):
    from mcp import Client

    from counterfoil.mcp import server

    return Client(server(client, **{"wait": 60} | options))


def text(result):
    return result.content[0].text


def receipt(result):
    return result.structured_content["receipt"]


def refusal(result):
    assert result.is_error
    return result.structured_content["refusal"]["code"]


async def test_tools_are_listed_with_true_annotations_and_no_way_to_decide(client):
    async with session(client) as mcp:
        listed = {each.name: each for each in (await mcp.list_tools()).tools}
        assert refusal(await mcp.call_tool("approve", {"gate": "g", "by": "me"})) == "unknown_tool"
    own = {"counterfoil_receipts", "counterfoil_submit_plan", "counterfoil_commit", "counterfoil_abort"}
    assert listed.keys() == own | {"undo_step"} | {each.name for each in await client.tools()}
    hints = {
        name: (each.annotations.read_only_hint, each.annotations.destructive_hint)
        for name, each in listed.items()
    }
    assert hints["get_order"] == hints["counterfoil_receipts"] == (True, False)
    assert hints["charge"] == (False, False)
    assert hints["transfer"] == hints["counterfoil_submit_plan"] == (False, True)
    assert listed["charge"].meta["counterfoil/contract"]["identity"] == ["invoice"]
    assert listed["charge"].input_schema["required"] == ["invoice", "customer", "cents"]
    assert "intent" not in listed["counterfoil_submit_plan"].input_schema["properties"]


async def test_mcp_agent_that_rewords_a_timed_out_payment_pays_twice_on_a_plain_server(sandbox):
    from mcp import Client
    from mcp.server import MCPServer

    plain = MCPServer("plain")
    plain.tool()(plain_charge(sandbox))
    sandbox.fault("charges", "lose_response", seconds=30)
    async with Client(plain) as mcp:
        assert text(await mcp.call_tool("charge", ABC)) == "The request timed out."
        await mcp.call_tool("charge", REWORDED)
    await eventually(lambda: len(sandbox.live("charges")) == 2)


async def test_mcp_agent_that_rewords_a_timed_out_payment_pays_once(client, sandbox, intent):
    sandbox.fault("charges", "lose_response")
    sandbox.fault("charges", "lookup_down", times=None)
    async with session(client, scope=intent, wait=0.3) as mcp:
        first, second = [await mcp.call_tool("charge", args) for args in (ABC, REWORDED)]
        assert not (first.is_error or second.is_error)
        assert "Permitted: wait. Prohibited: repeat" in text(first)
        assert receipt(first)["operation_id"] == receipt(second)["operation_id"]
        envelope = first.structured_content["envelope"]
        assert envelope["args"]["customer"] == "vendor-481" and "refund" in envelope["compensation"]
        assert (first.meta["counterfoil/envelope"], first.meta["counterfoil/receipt"]) == (
            envelope,
            receipt(first),
        )
        sandbox.clear_faults()

        async def settled():
            found = await mcp.call_tool("counterfoil_receipts", {"intent": receipt(first)["intent"]})
            return "is committed" in text(found) and found

        read = await eventually(settled, interval=0.2)
    [charge] = sandbox.records("charges")
    assert charge["id"] in text(read)


async def test_open_transaction_over_mcp_commits_or_aborts_as_a_whole(client, sandbox, intent):
    async with session(client, intent=intent) as mcp:
        await mcp.call_tool("charge", ABC)
        assert "is open" in text(await mcp.call_tool("counterfoil_receipts"))
        other = await mcp.call_tool("charge", ABC, meta={"counterfoil/intent": "other"})
        assert refusal(other) == "not_allowed"
        assert refusal(await mcp.call_tool("counterfoil_submit_plan", PLAN)) == "prohibited"
        assert "is compensated" in text(await mcp.call_tool("counterfoil_abort"))
        assert (await mcp.call_tool("counterfoil_commit")).is_error
        assert refusal(await mcp.call_tool("reserve_stock", STOCK)) == "prohibited"
    assert (len(sandbox.records("charges")), sandbox.live()) == (1, [])

    async with session(client, scope=intent) as mcp:
        assert refusal(await mcp.call_tool("counterfoil_commit")) == "prohibited"
        meta = {"counterfoil/intent": "chat-1"}
        await mcp.call_tool("reserve_stock", STOCK, meta=meta)
        report = (await mcp.call_tool("counterfoil_commit", meta=meta)).structured_content["report"]
    assert (report["intent"], report["status"]) == (f"{intent}/chat-1", "committed")
    assert len(sandbox.live("reservations")) == 1


async def test_plan_over_mcp_runs_once_under_an_intent_that_the_model_did_not_choose(client, sandbox, intent):
    reworded = {"intent": "again", "steps": [PLAN["steps"][0] | {"args": REWORDED}, PLAN["steps"][1]]}
    async with session(client, scope=intent) as mcp:
        first, second = [await mcp.call_tool("counterfoil_submit_plan", each) for each in (PLAN, reworded)]
        assert refusal(await mcp.call_tool("counterfoil_submit_plan", {"steps": []})) == "invalid_plan"
    report = first.structured_content["report"]
    assert report["status"] == "committed" and report["intent"].startswith(f"{intent}/plan/")
    assert second.structured_content["report"] == report
    assert [len(sandbox.records(each)) for each in ("charges", "entries")] == [1, 1]


async def test_gated_call_over_mcp_waits_and_only_its_owner_can_abort_it(client, sandbox, intent):
    async with session(client, scope=intent) as mcp:
        waiting = await mcp.call_tool("transfer", TRANSFER)
        [gate] = (await client.inbox()).gates
        assert (receipt(waiting)["gate"], waiting.is_error) == (gate.id, False)
        named = {"intent": receipt(waiting)["intent"]}
        for stranger in (session(client, scope="other"), session(client.acting_as("other"), scope=intent)):
            async with stranger as theirs:
                assert refusal(await theirs.call_tool("counterfoil_abort", named)) == "not_allowed"
        assert refusal(await mcp.call_tool("counterfoil_abort", {"all": True})) == "invalid_args"
        assert refusal(await mcp.call_tool("counterfoil_abort", {"intent": 5})) == "invalid_plan"
        assert "is rejected" in text(await mcp.call_tool("counterfoil_abort", named))
        assert (await mcp.call_tool("transfer", TRANSFER)).is_error
    assert (await client.inbox()).gates == sandbox.requests("transfers") == []


async def test_mcp_servers_of_two_tenants_share_nothing(client, sandbox, intent):
    async with session(client.acting_as("agent", "acme"), scope=intent) as acme:
        theirs = receipt(await acme.call_tool("charge", ABC))
        assert theirs["intent"] in text(await acme.call_tool("counterfoil_receipts"))
    async with session(client, scope=intent) as mcp:
        assert text(await mcp.call_tool("counterfoil_receipts")) == "No transactions yet."
        assert (
            refusal(await mcp.call_tool("counterfoil_receipts", {"intent": theirs["intent"]})) == "not_found"
        )
        assert not receipt(await mcp.call_tool("charge", ABC))["replayed"]
    assert len(sandbox.live("charges")) == 2


async def test_policy_decides_which_tools_an_mcp_agent_sees_and_uses(deployment):
    @cf.tool(effect="read_only")
    async def look(op: cf.Operation) -> str:
        return op.agent

    @cf.tool(effect="read_only")
    async def pry(op: cf.Operation) -> str:
        return "secret"

    client = await deployment.serve(cf.Runtime([look, pry], policy=cf.Policy(agents={"desk": ["look"]})))
    async with session(client.acting_as("desk")) as mcp:
        assert "pry" not in [each.name for each in (await mcp.list_tools()).tools]
        assert receipt(await mcp.call_tool("look"))["result"] == "desk"
        assert refusal(await mcp.call_tool("pry")) == "unknown_tool"
        plan = {"steps": [{"id": "a", "tool": "pry"}]}
        assert refusal(await mcp.call_tool("counterfoil_submit_plan", plan)) == "not_allowed"


async def test_mcp_agent_gets_every_row_of_a_long_result_from_one_read(deployment):
    rows, reads = [{"id": n, "customer": "Lamps & Shades Ltd"} for n in range(276)], []

    @cf.tool(effect="read_only")
    async def invoices(op: cf.Operation) -> list[dict]:
        reads.append(op.key)
        return rows

    async def rows_from(answer, tool):
        found = []
        while True:
            found += [row for page in re.findall("of 276: (.*)", text(answer)) for row in json.loads(page)]
            if not (more := re.search('counterfoil_more="(.*)"', text(answer))):
                return found
            answer = await mcp.call_tool(tool, {"counterfoil_more": more[1]})

    async with session(await deployment.serve(cf.Runtime([invoices]))) as mcp:
        listed = {each.name: each.input_schema["properties"] for each in (await mcp.list_tools()).tools}
        assert "counterfoil_more" in listed["invoices"].keys() & listed["counterfoil_receipts"].keys()
        assert (
            await rows_from(await mcp.call_tool("invoices", {"counterfoil_more": None}), "invoices") == rows
        )
        report = await mcp.call_tool("counterfoil_submit_plan", {"steps": [{"id": "a", "tool": "invoices"}]})
        assert await rows_from(report, "counterfoil_receipts") == rows
        assert refusal(await mcp.call_tool("invoices", {"counterfoil_more": "next"})) == "invalid_args"
    assert len(reads) == 2


async def test_json_in_a_string_and_null_for_unset_are_read_as_they_were_meant(deployment, intent):
    sent = []

    @cf.tool(effect="idempotent", identity=["skus"], dedupes_for=cf.FOREVER, residue=None)
    async def pack(op: cf.Operation, skus: list[str], labels: dict[str, str], boxes: int = 1) -> dict:
        sent.append((skus, labels, boxes))
        return {"id": f"parcel-{len(sent)}"}

    written = {"skus": '["lamp"]', "labels": '{"to": "Ann"}', "boxes": None}
    steps = [
        {"id": "first", "tool": "pack", "args": {"skus": ["desk"], "labels": {}}, "after": None},
        {
            "id": "next",
            "tool": "pack",
            "args": {"skus": ["rug"], "labels": '{"with": {"$from": "first.id"}}'},
        },
    ]
    client = await deployment.serve(cf.Runtime([pack]))
    async with session(client, scope=intent) as mcp:
        assert receipt(await mcp.call_tool("pack", written))["current_state"] == "COMMITTED"
        assert receipt(await mcp.call_tool("pack", {"skus": ["lamp"], "labels": {"to": "Ann"}}))["replayed"]
        plans = [
            await mcp.call_tool("counterfoil_submit_plan", {"steps": each, "goal": None})
            for each in (json.dumps(steps), steps)
        ]
        assert "is committed" in text(plans[0]) and text(plans[1]) == text(plans[0])
        await mcp.call_tool("pack", written | {"skus": '["vase"]'}, meta={"counterfoil/intent": "chat"})
    assert sent == [
        (["lamp"], {"to": "Ann"}, 1),
        (["desk"], {}, 1),
        (["rug"], {"with": "parcel-2"}, 1),
        (["vase"], {"to": "Ann"}, 1),
    ]


def test_server_takes_an_intent_or_a_scope_but_not_both():
    with pytest.raises(cf.SetupError, match="not both"):
        session(None, intent="a", scope="b")


async def test_a_scope_lists_its_transactions_behind_any_number_of_others(deployment, intent, monkeypatch):
    monkeypatch.setattr("counterfoil.mcp._server.LATEST", 2)
    monkeypatch.setattr("counterfoil.model.limits.PAGE_ROWS", 2)
    client = await deployment.serve(cf.Runtime([tool("book")], deps=Provider()))
    async with session(client, scope=intent) as agent:
        ours = receipt(await agent.call_tool("book", {"ref": "1"}))["intent"]
        for number in "23":
            await client.call("book", {"ref": number}, intent=f"{intent}-{number}")
        assert ours in text(await agent.call_tool("counterfoil_receipts", {}))


@pytest.mark.parametrize(("despite", "live"), [(["book-2"], ["book-1"]), ("[]", [])])
async def test_commit_over_mcp_accepts_just_the_failures_that_it_names(deployment, intent, despite, live):
    provider = Provider()
    provider.next("book", None, cf.Rejected())
    client = await deployment.serve(cf.Runtime([tool("book")], deps=provider))
    async with session(client, intent=intent) as agent:
        for ref in "12":
            await agent.call_tool("book", {"ref": ref})
        committed = await agent.call_tool("counterfoil_commit", {"despite": despite})
    assert (committed.is_error, provider.live) == (not live, live)
