"""The command as a process: a terminal, Ctrl-C, a closed pipe, and nobody at the other end."""

import asyncio
import os
import re
import signal
import socket
import subprocess
import sys
from unittest.mock import patch

import pytest

from counterfoil.cli.planfile import read_plan
from counterfoil.sandbox.reference import PARTS
from tests.cli.commands import COUNTERFOIL, ORDER, TRANSFER, UPGRADE, Terminal, finished, printed_command
from tests.support.serving import until
from tests.support.waiting import eventually

STYLE = re.compile(r"\x1b\[[0-9;?]*[a-zA-Z]")


def test_help_imports_nothing_slow():
    script = "import sys; from counterfoil.cli import main; main([]); print(*sys.modules)"
    loaded = finished(sys.executable, "-c", script).splitlines()[-1].split()
    assert "counterfoil.cli.parser" in loaded
    assert not {"asyncio", "pydantic", "rich", "sqlalchemy", "temporalio", "yaml"} & {*loaded}


def test_closed_pipe_ends_the_command_quietly(tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*COUNTERFOIL, "run", tmp_path / "none"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def test_output_that_cannot_be_written_gives_a_message(tmp_path):
    with open(os.devnull) as read_only:
        done = subprocess.run([*COUNTERFOIL, "init", tmp_path], stdout=read_only, stderr=subprocess.PIPE)
    assert done.returncode == 3 and done.stderr.startswith(b"The command couldn't finish")


async def test_run_on_a_terminal_shows_progress_and_an_unbroken_command(cli, client, deployment, sandbox):
    with Terminal("run", ORDER, env=deployment.env) as terminal:
        await eventually(lambda: "(4 of 5 at rest)" in terminal.drawn.partition("Waiting.")[2])
        assert sandbox.requests("purchase_orders") == []
        await cli(*printed_command(STYLE.sub("", terminal.drawn), "approve"))
        assert await asyncio.to_thread(terminal.process.wait, 120) == 0
    report = STYLE.sub("", terminal.drawn).partition("damaged-ORD-1001 is committed")[2]
    assert re.search(r"restock +place_purchase_order +COMMITTED +po_\d", report)
    assert max(map(len, report.splitlines())) <= 60
    assert len(sandbox.live("purchase_orders")) == 1


async def test_ctrl_c_stops_watching_and_leaves_the_transaction(cli, client, deployment):
    with Terminal("run", TRANSFER, "--tenant=a b", "--intent=-it's", env=deployment.env) as terminal:
        await eventually(lambda: "Waiting." in terminal.drawn)
        terminal.process.send_signal(signal.SIGINT)
        assert await asyncio.to_thread(terminal.process.wait, 120) == 130
    assert "Traceback" not in terminal.drawn
    shown = await cli(*printed_command(STYLE.sub("", terminal.drawn), "show"))
    assert "-it's is awaiting_approval" in shown.out


async def test_run_says_when_its_worker_has_died_and_ends_once_another_is_back(
    deployment, reference, sandbox
):
    worker = await deployment.spawn("worker.py")
    with Terminal("run", ORDER, env=deployment.env) as terminal:
        await eventually(lambda: "Waiting." in terminal.drawn)
        before = len(terminal.drawn)
        worker.end()
        said = "No worker is answering. The transaction carries on when one is back."
        await eventually(lambda: said in " ".join(terminal.drawn[before:].split()), 120)
        client = await deployment.serve(reference)
        await eventually(lambda: "A worker is answering again." in terminal.drawn[before:], 120)
        await client.approve((await client.inbox()).gates[0].id, by="dana")
        assert await asyncio.to_thread(terminal.process.wait, 120) == 0
    assert len(sandbox.live("purchase_orders")) == 1


async def test_undo_on_a_terminal_asks_first(client, deployment, sandbox):
    await until(await client.submit(read_plan(str(UPGRADE))), "committed")
    for reply, code, left in (("\n", 2, 3), ("y\n", 0, 0)):
        with Terminal("undo", "upgrade-acct-42", "--by", "dana", env=deployment.env) as terminal:
            terminal.type(reply)
            assert await asyncio.to_thread(terminal.process.wait, 120) == code
        assert "Go ahead?" in terminal.drawn and len(sandbox.live()) == left


async def test_with_no_worker_a_plan_is_dropped_and_a_decision_is_held(cli, deployment, reference, sandbox):
    with patch("counterfoil.client.attending.WORKER_SECONDS", 0.5):
        assert "No worker is running" in (await cli("run", UPGRADE, code=3)).err
        held = await cli("pause", "charge", "--by", "dana", "--json", code=3)
    assert held.json["queued"] and "Temporal holds the request" in held.err

    client = await deployment.serve(reference)

    async def paused():
        return any(each.paused for each in await client.tools())

    await eventually(paused)
    assert (await client.list()).transactions == [] and sandbox.records() == []


def test_with_no_server_the_message_says_what_to_start(local, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("counterfoil.client.client.EMBEDDED_SECONDS", 0.1)
    ran = local("inbox")
    assert ran.code == 3 and "Start a worker here with `counterfoil worker`" in ran.err
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unanswered.getsockname()[1]}"
        monkeypatch.setenv("TEMPORAL_ADDRESS", address)
        ran = local("run", UPGRADE, "--json")
    assert ran.code == 3 and f"No Temporal server answered at {address}" in ran.json["error"]


RUNTIME = (
    "import counterfoil as cf\n@cf.tool(effect='read_only')\ndef look(op): ...\nmine = cf.Runtime([look])\n"
)
UNDOLESS = RUNTIME.replace("'read_only'", "'compensatable', identity='transaction'")


@pytest.mark.parametrize(
    ("source", "argv", "said"),
    [
        (RUNTIME, ["other.py"], "There is no file other.py"),
        (RUNTIME, [], "Try worker.py:mine"),
        (RUNTIME, ["worker.py:mine", "--queue", "nowhere"], "No tool has queue='nowhere'"),
        (UNDOLESS, [], "@look.compensation"),
        ("\nimport absent", [], "No module named 'absent' (worker.py, line 2)"),
    ],
    ids=["no-file", "other-name", "flags-passed-on", "incomplete-contract", "import-error"],
)
def test_worker_that_cannot_start_says_why_without_a_traceback(tmp_path, source, argv, said):
    (tmp_path / "worker.py").write_text(source)
    done = subprocess.run(
        [*COUNTERFOIL, "worker", *argv], cwd=tmp_path, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 2 and said in done.stderr and "Traceback" not in done.stderr


def test_init_replaces_nothing(local, tmp_path):
    (tmp_path / "worker.py").write_text("mine")
    ran = local("init", tmp_path)
    assert ran.code == 2 and "would replace your worker.py" in ran.err
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [("worker.py", "mine")]
    assert "Name another folder" in local("init", tmp_path / "worker.py" / "inside").err

    written = local("init", tmp_path / "new", "--json").json["written"]
    assert {name.partition("/")[0] for name in written} == {*PARTS}
    assert not any("__pycache__" in name for name in written)
    assert local("init", tmp_path / "new", "--json").json["written"] == []
