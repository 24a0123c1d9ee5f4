"""The example of docs/mcp.md, on the real mcp-server-git, judged by the repository."""

import asyncio
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from counterfoil.devserver.processes import running
from counterfoil.engine.probe import Probe
from tests.frameworks.examples import example
from tests.support.waiting import eventually


def git(folder, *words):
    who = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    return subprocess.run(
        ["git", "-C", folder, *who, *words], check=True, capture_output=True, text=True
    ).stdout


def servers(repository):
    found = []
    for child in psutil.Process().children():
        # Any child can end between being listed and being asked.
        with suppress(psutil.NoSuchProcess):
            if running(child) and str(repository) in child.cmdline():
                found.append(child)
    return found


class LoseAnswer(Probe):
    async def around(self, call, proceed):
        value = await proceed()
        if call.hook == "send" and getattr(call.op.args, "branch_name", None) == "lost":
            raise TimeoutError
        return value


async def test_real_git_server_runs_under_contracts(deployment, intent, tmp_path, monkeypatch):
    repository = tmp_path / "repository"
    git(tmp_path, "init", "-b", "main", repository)
    git(repository, "commit", "--allow-empty", "-m", "First")
    monkeypatch.setenv("REPOSITORY", str(repository))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    worker = await asyncio.to_thread(example, "mcp.md", "worker.py", tmp_path)
    worker["runtime"]._probes.append(LoseAnswer())
    client = await deployment.serve(worker["runtime"])

    async def branch(name, tag=""):
        call = {"tool": "git_create_branch", "args": {"branch_name": name}, "intent": f"{intent}-{name}{tag}"}
        if gate := (await client.call(**call, wait=120, stop_at_gate=True)).gate:
            await client.approve(gate, by="dana")
        return await client.call(**call, wait=120)

    try:
        assert "On branch main" in str(await client.call("git_status", intent=intent, wait=120))
        assert (await branch("main")).current_state == "REJECTED"
        lost = await branch("lost")
        assert (lost.current_state, lost.verification_method, lost.attempts) == ("COMMITTED", "lookup", 1)

        [server] = servers(repository)
        server.kill()
        await eventually(lambda: not servers(repository))
        made = await branch("feature")
        assert (made.current_state, made.verification_method) == ("COMMITTED", "response")
        assert (await branch("feature", "-again")).key == made.key

        tx = await client.begin(f"{intent}-checkout")
        await tx.call("git_checkout", {"branch_name": "feature"}, wait=120)
        assert git(repository, "branch", "--show-current").strip() == "feature"
        await tx.abort()
        assert (await tx.result(120)).status == "compensated"
        assert git(repository, "branch", "--show-current").strip() == "main"
    finally:
        await worker["git"].close()
    assert git(repository, "branch", "--format=%(refname:short)").split() == ["feature", "lost", "main"]
    assert servers(repository) == []
