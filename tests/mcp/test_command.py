"""`counterfoil mcp`, as a process."""

import asyncio
import re
import socket
import sys
from contextlib import asynccontextmanager

import httpx
import pytest

from counterfoil.cli import main
from tests.frameworks.hosts import ABC
from tests.support.processes import Tethered
from tests.support.waiting import eventually

COMMAND = [sys.executable, "-c", "import sys; from counterfoil.cli import main; sys.exit(main())", "mcp"]
TOKEN = "a-token-that-is-long-enough"
PING = {"jsonrpc": "2.0", "id": 1, "method": "ping"}


@asynccontextmanager
async def over_http(deployment, *flags, **env):
    log = deployment.folder / "mcp.log"
    process = Tethered([*COMMAND, "--port=0", *flags], log=log, env=deployment.env | env)
    try:
        await eventually(lambda: "/mcp" in log.read_text() or not process.running, 120)
        assert process.running, log.read_text()
        yield re.search(r"http://127\.0\.0\.1:\d+/mcp", log.read_text())[0]
    finally:
        process.end()


async def status(url, headers, **body):
    async with httpx.AsyncClient(trust_env=False, timeout=60) as http:
        headers = {
            "Accept": "application/json, text/event-stream",
            "Content-Type": "application/json",
        } | headers
        return (await http.post(url, headers=headers, **(body or {"json": PING}))).status_code


async def test_mcp_client_that_times_out_and_reconnects_gets_the_same_receipt(
    client, deployment, sandbox, intent
):
    from mcp import Client

    sandbox.fault("charges", "lose_response")
    sandbox.fault("charges", "lookup_down", times=None)
    async with over_http(deployment, "--wait=120", f"--scope={intent}") as url:
        async with Client(url) as mcp:
            call = asyncio.create_task(mcp.call_tool("charge", ABC))
            await eventually(lambda: sandbox.records("charges"))
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(call, 0.01)
        sandbox.clear_faults()
        async with Client(url, mode="legacy") as mcp:
            again, third = [(await mcp.call_tool("charge", ABC)).structured_content for _ in range(2)]

        assert await status(url, {}) == 200
        assert await status(url, {"Origin": "http://elsewhere.example"}) == 403
        assert await status(url, {"Host": "elsewhere.example"}) == 421
        assert await status(url, {}, content=b" " * (2 * 1024 * 1024 + 1)) == 413
    [charge] = sandbox.records("charges")
    [made] = (await client.list()).transactions
    [first] = (await (await client.get(made.intent)).report()).receipts
    assert again["receipt"] == third["receipt"] == first.model_dump(mode="json") | {"replayed": True}
    assert first.provider_reference == charge["id"]


def test_review_url_comes_from_the_environment_and_is_checked(deployment, monkeypatch, capsys):
    for name, value in (deployment.env | {"COUNTERFOIL_REVIEW_URL": "review.example"}).items():
        monkeypatch.setenv(name, value)
    assert main(["mcp"]) != 0
    assert "review URL" in capsys.readouterr().err


async def test_http_with_a_token_serves_only_those_who_send_it(client, deployment):
    from mcp import Client
    from mcp.client.oauth import BearerAuth

    async with over_http(deployment, COUNTERFOIL_MCP_TOKEN=TOKEN) as url:
        for header in ({}, {"Authorization": f"Bearer {TOKEN}x"}, {"Authorization": TOKEN}):
            assert await status(url, header) == 401
        async with Client(url, auth=BearerAuth(TOKEN)) as mcp:
            assert not (await mcp.call_tool("get_order", {"order": "ORD-1001"})).is_error


async def test_stdio_acts_as_the_agent_and_tenant_of_its_flags(client, deployment, sandbox):
    from mcp import Client, StdioServerParameters, types
    from mcp.client.stdio import stdio_client

    args = [*COMMAND[1:], "--agent=desk", "--tenant=acme", "--wait=120"]
    command = StdioServerParameters(command=COMMAND[0], args=args, env=deployment.env)
    claimed = types.Implementation(name="finance-lead", version="1")
    async with Client(
        stdio_client(command, errlog=sys.__stderr__), client_info=claimed, mode="legacy"
    ) as mcp:
        first, second = [(await mcp.call_tool("charge", ABC)).meta["counterfoil/receipt"] for _ in range(2)]
    [charge] = sandbox.records("charges")
    assert first["provider_reference"] == second["provider_reference"] == charge["id"]
    made = (await client.list()).transactions[0]
    assert (made.agent, made.tenant) == ("desk", "acme") and made.intent.startswith("mcp/desk/charge/")


@pytest.mark.parametrize(
    ("flags", "token", "said"),
    [
        (["--host=0.0.0.0"], " ", "Set COUNTERFOIL_MCP_TOKEN"),
        (["--host="], "", "Set COUNTERFOIL_MCP_TOKEN"),
        (["--host=::"], "", "Set COUNTERFOIL_MCP_TOKEN"),
        (["--http"], "short", "at least 24 ASCII characters"),
    ],
)
def test_http_is_never_open_beyond_loopback_without_a_token(flags, token, said, monkeypatch, capsys):
    monkeypatch.setenv("COUNTERFOIL_MCP_TOKEN", token)
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("it listened"))
    assert main(["mcp", *flags]) == 2
    assert said in capsys.readouterr().err


def test_mcp_on_a_port_that_is_taken_says_so(monkeypatch, capsys):
    monkeypatch.delenv("COUNTERFOIL_MCP_TOKEN", raising=False)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert main(["mcp", f"--port={taken.getsockname()[1]}"]) == 2
    assert "Can't listen on '127.0.0.1'" in capsys.readouterr().err


def test_mcp_verb_without_its_extra_names_it(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "mcp", None)
    monkeypatch.delitem(sys.modules, "counterfoil.mcp", raising=False)
    assert main(["mcp"]) == 2
    assert "pip install 'counterfoil[mcp]'" in capsys.readouterr().err
