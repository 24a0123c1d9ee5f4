"""A worker's health port."""

import asyncio
import os
import re
import signal
import socket

import httpx
import pytest

import counterfoil as cf
from counterfoil.temporal import readiness
from tests.support.postgres import PostgresServer
from tests.support.serving import Deployment
from tests.support.temporal import TemporalServer
from tests.support.waiting import eventually

WORKER = """
import asyncio, pathlib
import counterfoil as cf

@cf.tool(effect="idempotent", identity=["name"], dedupes_for=cf.FOREVER, residue=None, timeout=600)
async def wait(op, name: str):
    pathlib.Path("sent").touch()
    while not pathlib.Path("answered").exists():
        await asyncio.sleep(0.05)

cf.Runtime([wait]).main()
"""
READY = (200, "temporal: ok\nledger: ok\n")


async def start(deployment):
    (deployment.folder / "worker.py").write_text(WORKER)
    process = await deployment.spawn("worker.py", "--health-port=0", cwd=deployment.folder)
    return process, re.search(r"http://127\.0\.0\.1:\d+(?=/readyz)", process.log.read_text())[0]


async def answers(url, expected):
    async def answered():
        async with httpx.AsyncClient(trust_env=False, timeout=60) as http:
            answer = await http.get(url)
        assert (answer.status_code, answer.text) == expected
        return True

    await eventually(answered, 120)


async def test_a_worker_is_not_ready_while_it_drains(deployment):
    process, url = await start(deployment)
    for junk in (b"", b"\xff\r\n\r\n", b"x" * 20_000):
        with socket.create_connection(("127.0.0.1", httpx.URL(url).port)) as connection:
            connection.sendall(junk)
    await answers(f"{url}/readyz", READY)
    await answers(f"{url}/", (404, "Use GET /readyz or GET /healthz.\n"))

    await (await deployment.client()).call("wait", {"name": "a"}, intent=deployment.queue, wait=0)
    await eventually((deployment.folder / "sent").exists)
    os.kill(process.pid, signal.SIGTERM)
    await answers(f"{url}/readyz", (503, "temporal: ok\nledger: ok\ndraining\n"))
    await answers(f"{url}/healthz", (200, "ok"))
    (deployment.folder / "answered").touch()
    await eventually(lambda: not process.running)
    assert "Traceback" not in process.log.read_text()


async def test_a_worker_says_which_of_temporal_and_its_ledger_is_down(task_queue, tmp_path):
    with TemporalServer(persistent=False) as temporal, PostgresServer(durable=False) as postgres:
        deployment = await Deployment.on(temporal.address, task_queue, tmp_path)
        deployment.ledger = postgres.url()
        try:
            _, url = await start(deployment)
            postgres.kill()
            await answers(f"{url}/readyz", (503, "temporal: ok\nledger: not answering\n"))
            postgres.restart()
            await answers(f"{url}/readyz", READY)
            temporal.kill()
            await answers(f"{url}/readyz", (503, "temporal: not answering\nledger: ok\n"))
        finally:
            deployment.kill()


async def test_a_part_that_hangs_is_asked_once_however_many_probes_come(monkeypatch):
    monkeypatch.setattr(readiness, "CHECK_SECONDS", 0.01)
    checked, thawed, worker = [], asyncio.Event(), readiness.Readiness()

    async def frozen():
        checked.append(None)
        await thawed.wait()

    assert await worker.verdict() == (503, "starting\n")
    worker.checks = {"ledger": frozen}
    assert [await worker.verdict() for _ in range(3)] == [(503, "ledger: not answering\n")] * 3
    assert len(checked) == 1
    thawed.set()
    assert await worker.verdict() == (200, "ledger: ok\n")


@pytest.mark.parametrize("given", ["http", "70000", "::1:80", ""])
def test_a_health_port_that_is_no_port_is_explained(given, capsys):
    with pytest.raises(SystemExit, match="2"):
        cf.Runtime([]).main([f"--health-port={given}"])
    assert "Give one like 8401 or 0.0.0.0:8401" in capsys.readouterr().err
