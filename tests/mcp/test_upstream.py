"""Another MCP server's tools, under contracts."""

from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

import counterfoil as cf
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


async def test_upstream_error_means_what_the_contract_says(notes, deployment, intent):
    tool = notes.tool(key_arg="key", not_executed="^.*rate limited$", rejected="no such folder|read-only")
    client = await deployment.serve(cf.Runtime([tool], policy=STANDING))
    notes.errors = [(False, "read-only"), (False, "rate limited")]
    refused = await client.call("write", {"title": "a"}, intent=f"{intent}-1", wait=60)
    assert (refused.current_state, notes.calls) == ("REJECTED", 1)
    done = await client.call("write", {"title": "a"}, intent=f"{intent}-2", wait=60)
    assert (done.current_state, done.attempts, done.provider_reference) == ("COMMITTED", 2, "note-1")
    assert notes.written == [("a", "ours", done.key, 1, None, None)]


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
