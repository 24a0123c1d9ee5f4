"""`runtime.local()`, on the real embedded server."""

import asyncio
import os
import signal
import subprocess
import sys
import textwrap

import pytest

import counterfoil as cf
from counterfoil.cli import main
from counterfoil.devserver import instance
from counterfoil.devserver.embedded import FOLDER, find_server

SCRIPT = """
    import os, signal, sys
    from pathlib import Path

    import counterfoil as cf

    bank = Path("bank.txt")

    @cf.tool(effect="idempotent", identity=["invoice"], residue=None, timeout=5)
    def charge(op: cf.Operation, invoice: str) -> None:
        with bank.open("a") as file:
            print(op.key, file=file)
        if "die" in sys.argv:
            os.kill(os.getpid(), signal.SIGKILL)

    @charge.lookup(visible_within=60)
    def find(op: cf.Operation) -> list:
        return [None] * bank.read_text().count(op.key)

    runtime = cf.Runtime([charge])
    with runtime.local() as client:
        if "die" in sys.argv:
            client.call(charge, {"invoice": "1"}, intent="pay", wait=120)
        report = client.get("pay").result(120)
        print(report.status, "by", report.receipts[0].verification_method)
"""


def paying(paid, identity=("invoice",), name="pay"):
    def pay(invoice: str, cents: int = 1):
        paid.append(invoice)

    return cf.Runtime([cf.tool(effect="irreversible", identity=identity, name=name)(pay)])


def test_work_that_a_killed_script_left_carries_on_at_the_next_start(tmp_path):
    (tmp_path / "script.py").write_text(textwrap.dedent(SCRIPT))
    ends = []
    try:
        for words in (["die"], []):
            ran = subprocess.run(
                [sys.executable, "script.py", *words],
                cwd=tmp_path,
                capture_output=True,
                text=True,
                timeout=300,
            )
            ends.append((ran.stdout + ran.stderr, find_server(tmp_path)))
    finally:
        if server := instance.find(tmp_path / FOLDER):
            os.kill(server.process.pid, signal.SIGKILL)
    (first, left), (second, stopped) = ends
    assert "new ledger" in first and "new ledger" not in second and "committed by lookup" in second
    assert (left is not None, stopped) == (True, None)
    assert len((tmp_path / "bank.txt").read_text().split()) == 1


async def test_a_folder_is_shared_only_by_the_same_tools_and_is_reset_only_when_unused(tmp_path, caplog):
    paid = []

    def as_in_a_notebook():
        """A blocking client, under a running event loop, that is left by an exception."""
        with (
            pytest.raises(KeyError),
            paying(paid).local("bot", "acme", labels={"v": "1"}, folder=tmp_path) as bot,
        ):
            receipt = bot.call("pay", {"invoice": "A"}, intent="a", stop_at_gate=True)
            raise KeyError
        return receipt

    waiting = as_in_a_notebook()
    assert (waiting.agent, waiting.tenant, waiting.labels) == ("bot", "acme", {"v": "1"})
    assert "leaves 1 transaction unfinished" in caplog.text and find_server(tmp_path) is None

    async with paying(paid).local("dana", "acme", folder=tmp_path) as client:
        with pytest.raises(cf.SetupError, match="other tools is running"):
            await paying(paid, name="other").local(folder=tmp_path).__aenter__()
        async with paying(paid).local(folder=tmp_path) as second:
            await second.approve(waiting.gate, by="dana")
        assert ((await (await client.get("a")).result(120)).status, paid) == ("committed", ["A"])
        assert await asyncio.to_thread(main, ["reset", str(tmp_path), "--yes"]) == 2
        assert (await client.list()).transactions

    with pytest.raises(cf.Unavailable, match="block has ended") as closed:
        await client.acting_as("other").begin("late")
    assert closed.value.not_taken

    changed = paying(paid, identity=["invoice", "cents"])
    with pytest.raises(cf.SetupError, match=f"identity of pay was .* `counterfoil reset {tmp_path}`"):
        await changed.local(folder=tmp_path).__aenter__()
    assert find_server(tmp_path) is None


async def test_servers_that_are_set_are_used_in_place_of_the_folder(deployment, tmp_path, monkeypatch):
    for name in ("TEMPORAL_ADDRESS", "COUNTERFOIL_TASK_QUEUE", "COUNTERFOIL_LEDGER"):
        monkeypatch.setenv(name, deployment.env[name])
    async with paying([]).local(folder=tmp_path / "unused") as client:
        await client.begin(deployment.queue)
        await deployment.temporal.get_workflow_handle(deployment.queue).describe()
    assert not (tmp_path / "unused").exists()


def test_loading_a_scripts_tools_never_runs_its_agent(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    (tmp_path / "unguarded.py").write_text(textwrap.dedent(SCRIPT))
    assert main(["reach", "unguarded.py"]) == 2
    assert '__name__ == "__main__"' in capsys.readouterr().err
    assert not (tmp_path / FOLDER).exists()
