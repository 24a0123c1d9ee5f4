"""Another MCP server's tools, under contracts."""

import json
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

import counterfoil as cf
from counterfoil.connectors.conformance import check
from counterfoil.testing import Harness, operation
from tests.connectors.scripted import Scripted
from tests.mcp.test_server import receipt as receipt_of, session
from tests.support.serving import until
from tests.support.waiting import eventually

IRREVERSIBLE = {"effect": "irreversible", "gate": "plan", "residue": "The note stays", "identity": ["title"]}
STANDING = cf.Policy(standing=[cf.Standing(by="lead", tools=["write"])])


class Address(BaseModel):
    city: str


class Notes:
    """A server that keeps its own records. Each of `errors` is (whether it writes first, the error)."""

    def __init__(self):
        from mcp import Client
        from mcp.server import MCPServer
        from mcp.server.mcpserver.exceptions import ToolError

        from counterfoil.mcp import Upstream

        self.written, self.errors, self.calls, self.down = [], [], 0, False
        server = MCPServer("notes")

        @server.tool()
        async def write(
            title: str,
            folder: str,
            key: str = "",
            copies: Annotated[int, Field(ge=1)] = 1,
            op: Literal["add", "set"] | None = None,
            to: Address | None = None,
        ) -> dict[str, str]:
            """Write a note."""
            self.calls += 1
            writes, error = self.errors.pop(0) if self.errors else (True, None)
            if writes:
                self.written.append((title, folder, key, copies, op, to))
            if error:
                raise ToolError(error)
            return {"id": f"note-{len(self.written)}"}

        def connect():
            if self.down:
                raise ConnectionRefusedError("down")
            return Client(server)

        self.upstream = Upstream(connect)

    def tool(self, **options):
        return self.upstream.tool("write", **IRREVERSIBLE | {"fixed": {"folder": "ours"}} | options)


@pytest.fixture
async def notes():
    made = Notes()
    yield made
    await made.upstream.close()


async def test_upstream_error_after_a_write_is_unknown_and_never_resent(notes, deployment, intent):
    notes.errors = [(True, "busy, try again")]
    client = await deployment.serve(cf.Runtime([notes.tool(resolve_within=0.5)], policy=STANDING))
    await client.call("write", {"title": "a"}, intent=intent, wait=0)
    [receipt] = (await until(await client.get(intent), "needs_review")).receipts
    assert receipt.observed_status == "unknown"
    assert "busy, try again" in str(receipt.evidence)
    again = await client.call("write", {"title": "a"}, intent=intent, wait=0)
    assert "repeat" in again.prohibited
    assert (notes.calls, len(notes.written)) == (1, 1)


async def test_a_servers_labels_are_kept_on_the_call_of_an_upstream_tool(notes, deployment, intent):
    client = await deployment.serve(cf.Runtime([notes.tool()], policy=STANDING))
    async with session(client.acting_as("bot", labels={"prompt": "v42"}), intent=intent) as mcp:
        assert receipt_of(await mcp.call_tool("write", {"title": "a"}))["labels"] == {"prompt": "v42"}
    assert notes.written == [("a", "ours", "", 1, None, None)]


async def test_upstream_error_means_what_the_contract_says(notes, deployment, intent):
    tool = notes.tool(key_arg="key", not_executed="^.*rate limited$", rejected="no such folder|read-only")
    client = await deployment.serve(cf.Runtime([tool], policy=STANDING))
    notes.errors = [(False, "read-only"), (False, "rate limited")]
    refused = await client.call("write", {"title": "a"}, intent=f"{intent}-1", wait=60)
    assert (refused.current_state, notes.calls) == ("REJECTED", 1)
    done = await client.call("write", {"title": "a"}, intent=f"{intent}-2", wait=60)
    assert (done.current_state, done.attempts, done.provider_reference) == ("COMMITTED", 2, "note-1")
    assert notes.written == [("a", "ours", done.key, 1, None, None)]


JSON = {"Content-Type": "application/json"}


class Gateway(Scripted):
    """A server over HTTP whose one tool always runs. `reply(id)` is what reaches the client of each run."""

    def __init__(self):
        super().__init__()
        self.runs, self.reply = 0, None

    def respond(self, request):
        message = json.loads(request.body or "{}")
        if "id" not in message:
            return 202 if message else 405, b"", {}
        if message["method"] == "tools/call":
            self.runs += 1
            return self.reply(message["id"])
        results = {
            "initialize": {
                "protocolVersion": "2025-06-18",
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "notes", "version": "1"},
            },
            "tools/list": {"tools": [{"name": "write", "inputSchema": {"type": "object"}}]},
        }
        if message["method"] not in results:
            return failure(-32601, "Method not found")(message["id"])
        return 200, {"jsonrpc": "2.0", "id": message["id"], "result": results[message["method"]]}, JSON


def failure(code, text):
    return lambda id: (200, {"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": text}}, JSON)


@pytest.fixture
async def gateway(monkeypatch):
    from counterfoil.mcp import Upstream

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with Gateway() as server:
        server.upstream = Upstream(server.url)
        yield server
        await server.upstream.close()


async def test_gateway_timeout_after_the_tool_ran_is_never_resent(gateway, deployment, intent):
    gateway.reply = lambda id: (504, b"Gateway Timeout", {})
    contract = IRREVERSIBLE | {"identity": "transaction", "resolve_within": 0.5}
    tool = gateway.upstream.tool("write", not_executed="(?i)rate limit|server.*error", **contract)
    client = await deployment.serve(cf.Runtime([tool], policy=STANDING))
    await client.call("write", {}, intent=intent, wait=0)
    tx = await client.get(intent)

    async def at_rest():
        return (await tx.report()).status in ("needs_review", "compensated")

    await eventually(at_rest)
    assert (gateway.runs, (await tx.report()).receipts[0].observed_status) == (1, "unknown")


async def test_only_the_servers_own_errors_are_matched_against_the_patterns(gateway):
    from counterfoil.mcp import UpstreamError

    replies = {
        "gateway timeout": (lambda id: (504, b"", {}), UpstreamError),
        "lost route": (lambda id: (404, b"", {}), UpstreamError),
        "cut reply": (lambda id: (200, b'{"jsonrpc": "2.0", "result": {"conte', JSON), UpstreamError),
        "a proxy's page": (lambda id: (200, b"<html>", {"Content-Type": "text/html"}), UpstreamError),
        "accepted": (lambda id: (202, b"", {}), UpstreamError),
        "a handler's ValidationError": (failure(-32602, "Invalid request parameters"), UpstreamError),
        "bad argument": (failure(-32602, "No such folder"), cf.Rejected),
        "own code": (failure(4030, "Read-only"), cf.Rejected),
    }
    meant = {}
    for name, (gateway.reply, _) in replies.items():
        with pytest.raises((UpstreamError, cf.Rejected)) as raised:
            await gateway.upstream.call(operation(), "write", rejected=".")
        meant[name] = raised.type
    assert meant == {name: meaning for name, (_, meaning) in replies.items()}
    assert gateway.runs == len(replies)


async def test_upstream_that_is_down_is_tried_again_once_it_is_back(notes, deployment, intent):
    client = await deployment.serve(cf.Runtime([notes.tool(attempts=100)], policy=STANDING))
    notes.down = True
    await client.call("write", {"title": "a"}, intent=intent, wait=0)
    tx = await client.get(intent)

    async def tried():
        return "can't be reached" in str((await tx.report()).receipts[0].evidence)

    await eventually(tried)
    notes.down = False
    assert (await tx.result(60)).status == "committed"
    assert len(notes.written) == 1


async def test_upstream_schema_is_shown_and_enforced_before_anything_is_sent(notes, deployment, intent):
    client = await deployment.serve(cf.Runtime([notes.tool(key_arg="key")], policy=STANDING))
    [shown] = await client.tools()
    assert (shown.description, shown.args_schema["required"]) == ("Write a note.", ["title"])
    assert shown.args_schema["properties"].keys() == {"title", "copies", "op_", "to"}
    assert shown.args_schema["properties"]["to"]["anyOf"][0]["required"] == ["city"]
    wrong = [
        {"folder": "theirs"},
        {"copies": 0},
        {"copies": True},
        {"op_": "drop"},
        {"to": {}},
        {"title": None},
    ]
    for args in wrong:
        with pytest.raises(cf.Refused, match=f"invalid_args: .*'{next(iter(args))}'"):
            await client.call("write", {"title": "a"} | args, intent=intent)
    args = {"title": "a", "copies": "2", "op_": "set", "to": {"city": "Oslo"}}
    done = await client.call("write", args, intent=intent, wait=60)
    assert notes.written == [("a", "ours", done.key, 2, "set", Address(city="Oslo"))]


def test_wrong_upstream_declaration_stops_with_its_remedy(notes, tmp_path):
    from counterfoil.mcp import Upstream

    mistakes = {
        "has no tool 'wirte'. It has: write": lambda: notes.upstream.tool("wirte"),
        "has no argument 'token'": lambda: notes.tool(key_arg="token"),
        "is no regular expression": lambda: notes.tool(rejected="("),
        "as a URL, or as a list": lambda: Upstream("mcp-server-git -v"),
        "Check its command or URL": lambda: Upstream([tmp_path / "absent"]).tool("write"),
    }
    for said, mistake in mistakes.items():
        with pytest.raises(cf.SetupError, match=said):
            mistake()


class Crm:
    """A server with a value to set, which is cleared only by a null, and an effect to repeat."""

    def __init__(self):
        from mcp import Client
        from mcp.server import MCPServer
        from mcp.server.mcpserver.exceptions import ToolError

        from counterfoil.mcp import Upstream

        self.accounts, self.plans, self.credits = {"acme": {"plan": "free"}}, [], []
        server = MCPServer("crm")

        @server.tool()
        async def set_plan(region: str, account: str, plan: str) -> None:
            self.accounts[account]["plan"] = plan
            self.plans.append(plan)

        @server.tool()
        async def set_copy(account: str, copy: str | None = None) -> None:
            self.accounts[account]["copy"] = copy

        @server.tool(structured_output=False)
        async def get_account(account: str, region: str = "") -> str:
            if account not in self.accounts:
                raise ToolError("no such account")
            return json.dumps({"region": region, **self.accounts[account]})

        @server.tool()
        async def credit(account: str, another: str = "") -> dict[str, str]:
            self.credits.append(another)
            return {"credit_id": f"c{len(self.credits)}"}

        @server.tool()
        async def count_credits(account: str) -> dict[str, int]:
            return {"count": len(self.credits)}

        self.upstream = Upstream(lambda: Client(server))

    def setter(self, name="set_plan", **contract):
        fixed = {"region": "eu"} if name == "set_plan" else {}
        options = {"effect": "compensatable", "sets": ["account"], "fixed": fixed} | contract
        return self.upstream.tool(name, **options)


@pytest.fixture
def crm():
    return Crm()


@pytest.mark.parametrize("through", ["upstream tool", "function"])
def test_upstream_setter_survives_a_lost_answer_and_is_undone(crm, through):
    tool = crm.setter()
    if through == "function":
        tool.current(visible_within=5)(lambda account: crm.accounts[account])
    else:
        crm.upstream.current(tool, "get_account", visible_within=5)
    with Harness(cf.Runtime([tool])) as harness:
        harness.fail(tool, "lose_response")
        tx = harness.client.begin("it")
        for plan in ("pro", "basic", "pro"):
            tx.call("set_plan", {"account": "acme", "plan": plan}, wait=600)
        tx.abort()
        assert harness.settle("it").status == "compensated"
    assert crm.plans == ["pro", "basic", "pro", "basic", "pro", "free"]


async def test_upstream_setter_with_a_renamed_argument_is_undone_with_a_null(crm, monkeypatch):
    tool, sent, call = crm.setter("set_copy"), [], crm.upstream.call
    crm.upstream.current(tool, "get_account", visible_within=0)

    async def recording(op, name, args, **patterns):
        sent.extend([args] * (name == "set_copy"))
        return await call(op, name, args, **patterns)

    monkeypatch.setattr(crm.upstream, "call", recording)
    findings = await check(tool, {"account": "acme", "copy_": "ada"}, records=lambda: crm.accounts)
    await crm.upstream.close()
    assert findings, findings
    assert [each["copy"] for each in sent] == ["ada", None]


@pytest.mark.parametrize(
    ("account", "reader", "words"),
    [("nobody", "get_account", "no such account"), ("acme", "count_credits", "has no 'plan'. Pass read=")],
)
def test_upstream_setter_sends_nothing_without_the_value_before(crm, account, reader, words):
    tool = crm.setter()
    crm.upstream.current(tool, reader, visible_within=5, rejected="no such account")
    step = {"id": "set", "tool": "set_plan", "args": {"account": account, "plan": "pro"}}
    with Harness(cf.Runtime([tool])) as harness:
        [receipt] = harness.run({"intent": "it", "steps": [step]}).receipts
    assert words in str(receipt)
    assert crm.plans == []


def test_upstream_tool_repeats_only_when_the_last_receipt_is_cited(crm):
    contract = {"effect": "idempotent", "residue": None, "identity": ["account"], "reference": "credit_id"}
    tool = crm.upstream.tool("credit", repeatable=True, **contract)
    crm.upstream.current(tool, "count_credits", read=lambda result: result["count"])

    @tool.lookup(visible_within=5)
    def new(before: int) -> list:
        return [{"credit_id": f"c{number + 1}"} for number in range(before, len(crm.credits))]

    args = {"account": "acme", "another_": "the server's own"}
    with Harness(cf.Runtime([tool])) as harness:
        tx = harness.client.begin("it")
        first = tx.call("credit", args, wait=600)
        tx.call("credit", args, wait=600)
        harness.fail(tool, "lose_response")
        second = tx.call("credit", args, another=first.operation_id, wait=600)
    assert (first.provider_reference, second.provider_reference) == ("c1", "c2")
    assert crm.credits == ["the server's own"] * 2


def test_wrong_upstream_current_stops_with_its_remedy(crm):
    current = crm.upstream.current
    mistakes = {
        "has no tool 'get'": lambda: current(crm.setter(), "get"),
        "needs 'account', which is no part of the key": lambda: current(crm.setter(sets=[]), "get_account"),
        "takes no 'plan'": lambda: current(crm.setter(sets=["account", "plan"]), "get_account"),
        "wasn't made by this Upstream": lambda: current(Crm().setter(), "get_account"),
    }
    for said, mistake in mistakes.items():
        with pytest.raises(cf.SetupError, match=said):
            mistake()
    current(crm.setter(sets=[]), "get_account", args=lambda op: {"account": "acme"})
