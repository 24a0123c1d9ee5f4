"""`counterfoil mcp --wrap`, judged by what the wrapped server was sent."""

import asyncio
import json
import os
import re
import shlex
import signal
import subprocess
import sys
from datetime import datetime
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import httpx
import psutil
import pytest
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client
from pydantic import TypeAdapter

import counterfoil as cf
from counterfoil.cli import main
from counterfoil.devserver.embedded import FOLDER, find_server
from counterfoil.devserver.processes import process_tree, running
from counterfoil.engine.upgrades import Migration
from counterfoil.hosting.loading import load_runtime
from counterfoil.mcp import server
from counterfoil.mcp._arguments import parameters, unsupported
from counterfoil.mcp._safest import Wrapping
from counterfoil.temporal import worker
from tests.docs.pages import page
from tests.mcp.test_git_server import git
from tests.support.serving import until
from tests.support.waiting import eventually

AWKWARD = Path(__file__).with_name("awkward_server.py")


@pytest.fixture(autouse=True)
def our_programs(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setattr(sys, "path", [*sys.path])


async def approve_on_the_page(link, folder):
    async with httpx.AsyncClient(trust_env=False, timeout=120, follow_redirects=True) as browser:
        asked = await browser.get(link)
        file = Path(re.search(r"in the file <code>(.*?)</code>", asked.text)[1])
        assert (file, file.stat().st_mode & 0o777) == (folder / FOLDER / "reviewer.token", 0o600)
        shown = await browser.post(asked.url, data={"token": file.read_text()})
        assert "git_create_branch" in shown.text and "counterfoil_session" not in browser.cookies
        headers = {"Authorization": f"Bearer {file.read_text().strip()}"}
        approved = await browser.post(
            f"{link.replace('/gates/', '/v1/gates/')}/approve", headers=headers, json={}
        )
        assert approved.is_success, approved.text


async def test_documented_wrapping_of_the_real_git_server(tmp_path, capsys):
    repository, folder = tmp_path / "repository", tmp_path / "guarded" / "git"
    git(tmp_path, "init", "-b", "main", repository)
    git(repository, "commit", "--allow-empty", "-m", "First")
    [written] = re.findall(r"```json\n(.*?)```", page("mcp"), re.DOTALL)
    entry = json.loads(written.replace("/srv/shop", str(repository)))["mcpServers"]["git"]
    env, where = os.environ | {"HOME": str(tmp_path)}, {"repo_path": str(repository)}
    env.setdefault("XDG_CACHE_HOME", str(Path.home() / ".cache"))
    branch = where | {"branch_name": "feature"}

    def branches():
        return git(repository, "branch", "--format=%(refname:short)").split()

    with (tmp_path / "log").open("w") as log:
        async with Client(stdio_client(StdioServerParameters(**entry, env=env), errlog=log)) as mcp:
            assert "On branch main" in (await mcp.call_tool("git_status", where)).content[0].text
            waiting = await mcp.call_tool("git_create_branch", branch)
            [link] = waiting.structured_content["links"].values()
            assert (folder / FOLDER / "reviewer.token").read_text().strip() not in waiting.model_dump_json()
    assert branches() == ["main"]

    other = ["mcp", "--wrap", shlex.join([sys.executable, str(AWKWARD), "unused"]), "--folder", str(folder)]
    said = await asyncio.to_thread(
        subprocess.run, ["counterfoil", *other], capture_output=True, text=True, timeout=300
    )
    assert (said.returncode, said.stdout) == (2, "") and "is of another command" in said.stderr

    # The next start has the same gate, though a tool that has been used is no longer a read.
    words = [each.replace("git_status,", "") for each in [*entry["args"], "--port=0"]]
    with (tmp_path / "log").open("w") as log:
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "stderr": log}
        process = subprocess.Popen([entry["command"], *words], env=env, **streams)
    with process:
        told = await eventually(
            lambda: re.search(r"review page is at (\S+)\. ", (tmp_path / "log").read_text()), 300
        )
        await eventually(lambda: "Serving MCP" in (tmp_path / "log").read_text())
        await approve_on_the_page(told[1] + httpx.URL(link).path, folder)
        await eventually(lambda: branches() == ["feature", "main"], 120)
        family = process_tree(psutil.Process(process.pid))
        process.terminate()
        assert await asyncio.to_thread(process.wait, 120) == -signal.SIGTERM
    assert [*filter(running, family)] == [] and find_server(folder) is None
    assert "Traceback" not in (tmp_path / "log").read_text()


async def test_each_tool_is_gated_sent_once_and_repeated_only_on_request(
    deployment, tmp_path, monkeypatch, intent
):
    monkeypatch.setenv("SERVERS_OWN", "1")
    monkeypatch.setenv("COUNTERFOIL_MCP_TOKEN", "ours")
    monkeypatch.setattr("counterfoil.mcp._safest.RESOLVE_WITHIN", 0.5)
    # The default scope goes by the hour, which mustn't turn meanwhile.
    monkeypatch.setattr("counterfoil.mcp._server.datetime", Mock(now=lambda zone: datetime(2030, 1, 1)))
    (log := tmp_path / "sent").touch()
    wrapping = Wrapping(shlex.join([sys.executable, str(AWKWARD), str(log)]), [])
    next(each for each in wrapping.drafts if each.upstream_name == "runtime").options["timeout"] = 5
    client = await deployment.serve(cf.Runtime(wrapping.tools(), pause_allowance=0.5))

    async def approved(name, args):
        sent, receipt = log.read_text(), (await mcp.call_tool(name, args)).structured_content["receipt"]
        assert receipt["gate"] and log.read_text() == sent
        await client.approve(receipt["gate"], by="dana")
        return await client.get(receipt["intent"])

    async with Client(server(client.acting_as(intent), wait=120, review_url="http://page")) as mcp:
        [first] = (await (await approved("tool_2fa_reset", {})).result(120)).receipts
        assert first.result == "I have ['SERVERS_OWN']"
        outcome, repeat = [(await mcp.call_tool("tool_2fa_reset", {})).content[0].text for _ in range(2)]
        assert [("was waiting" in each, "That was at" in each) for each in (outcome, repeat)] == [
            (True, True),
            (False, True),
        ]
        await (await approved("tool_2fa_reset", {"another": first.operation_id})).result(120)
        await (await approved("mail_send_", {"from_": "me", "another_": "x"})).result(120)
        await (await approved("mail_send", {"size": 2**53 + 1})).result(120)
        await (await approved("mail_send", {"size": 2**53 + 1, "due": None})).result(120)
        assert (await mcp.call_tool("mail_send", {"due": "soon"})).is_error
        lost = await approved("runtime", {"die": True})
        [case] = (await until(lost, "needs_review")).cases
        told = await mcp.call_tool("counterfoil_receipts", {"intent": lost.intent})
        assert told.structured_content["links"] == {case.id: f"http://page/cases/{case.id}"}

        async def may_say_so():
            return "not_executed" in (await lost.report()).cases[0].choices

        await eventually(may_say_so, 120, interval=0.5)
        await client.resolve(case.id, "not_executed", by="dana")
        await lost.result(120)
        failed, again, waiting = [await mcp.call_tool("runtime", {"die": True}) for _ in range(3)]
        [gate] = (await client.inbox()).gates
        assert "asks a person again" in failed.content[0].text and "earlier try" in again.content[0].text
        assert failed.is_error and {
            *again.structured_content["links"],
            *waiting.structured_content["links"],
        } == {gate.id}
    await wrapping.upstream.close()
    assert log.read_text().splitlines() == [
        *["2fa/reset {}"] * 2,
        "mail.send {'from': 'me', 'another': 'x'}",
        f"mail_send {{'size': {2**53 + 1}}}",
        f"mail_send {{'size': {2**53 + 1}, 'due': None}}",
        "runtime {'die': True}",
    ]


async def test_a_server_that_drops_a_tool_or_an_argument_still_starts(
    deployment, tmp_path, monkeypatch, intent
):
    (log := tmp_path / "sent").touch()
    command = shlex.join([sys.executable, str(AWKWARD), str(log)])
    tools, schemas = Wrapping(command, []).with_retired({})
    client = await deployment.serve(cf.Runtime(tools))
    calls = {"runtime": {}, "mail_send": {"to": "a"}}
    for name, args in calls.items():
        await client.call(name, args, intent=f"{intent}-{name}", stop_at_gate=True, wait=120)
    await deployment.stop()

    monkeypatch.setenv("UPDATED", "1")
    tools, _ = Wrapping(command, []).with_retired(schemas)
    migration = Migration([each.name for each in tools], without_erased=True, without_unfit=True)
    async with worker.running(
        cf.Runtime(tools), deployment.temporal, deployment.queue, deployment.ledger, migration
    ):
        assert "runtime" not in [each.name for each in await client.tools()]
        for gate in (await client.inbox()).gates:
            await client.approve(gate.id, by="dana")
        reports = [await (await client.get(f"{intent}-{name}")).result(120) for name in calls]
    assert [each.receipts[0].current_state for each in reports] == ["REJECTED"] * 2
    assert log.read_text() == ""


def test_written_contracts_are_the_ones_that_are_served(tmp_path, capsys):
    command, file = shlex.join([sys.executable, str(AWKWARD), "unused"]), tmp_path / "saved_contracts.py"
    argv = ["mcp", "--wrap", command, "--read", "mail_send, 2fa/reset", "--write", str(file)]
    assert main([*argv, "--folder", "kept"]) == 0
    assert (Path.cwd(), file.stat().st_mode & 0o777) == (tmp_path / "kept", 0o600)
    assert f"--folder {tmp_path / 'kept'}" in capsys.readouterr().err
    served = cf.Runtime(Wrapping(command, ["mail_send", "tool_2fa_reset"]).tools())
    contracts = [
        {each.key: each.contract for each in runtime._rules.catalog.tools}
        for runtime in (load_runtime(str(file)), served)
    ]
    assert contracts[0] == contracts[1] and len(contracts[0]) == 6
    assert [name for name, each in contracts[0].items() if not each.gate] == ["mail_send", "tool_2fa_reset"]
    assert not any(each.can_retry for each in contracts[0].values() if each.gate)
    file.write_text("mine")
    assert (main(argv), file.read_text()) == (2, "mine")


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--wrap", "no-such-program"], "Check its command"),
        (["--wrap", "it's"], "Check its quotes"),
        (["--wrap", " "], "needs the command"),
        (["--wrap", shlex.join([sys.executable, str(AWKWARD)]), "--read", "Mail.Send"], "'mail.send'?"),
        (["--wrap", "server --root=./data", "--folder", "elsewhere"], "whole path"),
        (["--wrap", "server ..", "--folder", "elsewhere"], "whole path"),
        (["--read", "a"], "Name it with --wrap"),
        (["--folder", "a"], "is for --wrap"),
    ],
)
def test_a_wrong_wrapping_says_what_to_do_and_leaves_nothing(flags, said, tmp_path, capsys):
    assert main(["mcp", *flags]) == 2
    assert said in capsys.readouterr().err and [*tmp_path.iterdir()] == []


@pytest.mark.parametrize("order", [1, -1])
def test_only_the_file_that_was_saved_from_a_folders_command_takes_its_place(
    order, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr("counterfoil.cli.wrapping.asyncio", SimpleNamespace(run=lambda work: work.close()))
    for name in ("format_logs", "forward_core_logs", "logging"):
        monkeypatch.setattr(f"counterfoil.cli.wrapping.{name}", Mock())
    wrap = ["mcp", "--wrap", shlex.join([sys.executable, str(AWKWARD), "unused"])]
    (tmp_path / "stranger.py").write_text("import counterfoil as cf\nruntime = cf.Runtime([])")
    other = ["mcp", "--wrap", shlex.join([sys.executable, str(AWKWARD), "other"]), "--write", "other.py"]
    # It was this command's file once.
    assert main([*wrap, "--write", "other.py"]) == 0
    (tmp_path / "other.py").unlink()
    assert [*map(main, [wrap, [*wrap, "--write", "own.py"]][::order]), main(other)] == [0, 0, 0]
    assert [main(["mcp", "--worker", file]) for file in ("stranger.py", "other.py", "own.py")] == [2, 2, 0]
    assert main(wrap) == 2 and capsys.readouterr().err.count("is of another command") == 3


@pytest.mark.parametrize(
    ("schema", "is_whole"),
    [
        ({"properties": {"a": {"type": "string"}}, "additionalProperties": False}, True),
        ({"additionalProperties": True}, False),
        ({"anyOf": [{"properties": {"a": {}}}]}, False),
        ({"properties": {"a": {"type": "strng"}}}, False),
    ],
)
def test_a_schema_that_allows_more_than_we_take_is_noticed(schema, is_whole):
    assert (unsupported(schema) is None) == is_whole


def test_a_fault_deep_in_an_argument_is_placed():
    lists = {"type": "array", "items": {"properties": {"tags": {"items": {"type": "string"}}}}}
    schema = {"properties": {"notes": lists, "odd": {"oneOf": None, "anyOf": None}}}
    notes = TypeAdapter(parameters(schema, set(), set(), sends_null=True)["notes"].annotation)
    with pytest.raises(ValueError, match=r"its \[0\].tags\[1\] must have type"):
        notes.validate_python([{"tags": ["a", 5]}])


def test_a_command_without_its_quotes_is_told_so(capsys):
    with pytest.raises(SystemExit):
        main(["mcp", "--wrap", "mcp-server-git", "--repository", "."])
    assert "whole command in quotes" in capsys.readouterr().err
