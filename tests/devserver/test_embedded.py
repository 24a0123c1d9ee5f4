"""The dev server that a worker starts for itself."""

import asyncio
import json
import os
import shutil
import signal
import socket
import stat
import subprocess
import sys
from contextlib import AsyncExitStack, suppress

import httpx
import psutil
import pytest
from temporalio.client import Client, WorkflowExecutionStatus

from counterfoil.devserver import embedded
from counterfoil.devserver.command import free_port
from counterfoil.devserver.embedded import embedded_server, find_server
from counterfoil.devserver.processes import running
from counterfoil.model.errors import SetupError
from tests.support.waiting import eventually

WORKER = """
import asyncio, pathlib, signal, sys
from counterfoil.devserver import embedded

async def main():
    embedded.PORT = embedded.UI_PORT = 0
    asyncio.get_running_loop().add_signal_handler(signal.SIGINT, lambda: print("draining", flush=True))
    async with embedded.embedded_server(pathlib.Path(sys.argv[1]), ui=False) as server:
        print(server.address, flush=True)
        await asyncio.to_thread(sys.stdin.read)

asyncio.run(main())
"""


@pytest.fixture
def home(tmp_path, temporal_cli, monkeypatch):
    monkeypatch.setenv("COUNTERFOIL_TEMPORAL_BIN", str(temporal_cli))
    # The usual ports may belong to the developer's own server.
    monkeypatch.setattr(embedded, "PORT", free_port())
    monkeypatch.setattr(embedded, "UI_PORT", free_port(other_than=embedded.PORT))
    home = tmp_path / "50% off? #1 é" / ".counterfoil"
    yield home
    left = servers(home)
    for process in left:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    assert not left, "a server outlived its last user"


@pytest.fixture
def start_worker(home):
    """Starts a process that uses the server until its input is closed."""
    workers = []

    def start():
        worker = subprocess.Popen(
            [sys.executable, "-c", WORKER, home],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        workers.append(worker)
        return worker

    yield start
    for worker in workers:
        with worker:
            worker.kill()


def servers(home):
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.cwd() == str(home) and "start-dev" in process.cmdline():
                found.append(process)
    return found


async def said(worker):
    return (await asyncio.to_thread(worker.stdout.readline)).strip()


async def finish(worker):
    worker.stdin.close()
    assert await asyncio.to_thread(worker.wait, 60) == 0


async def kill(process):
    with suppress(psutil.NoSuchProcess):
        process.kill()
    await eventually(lambda: not running(process))


async def start_workflow(address):
    client = await Client.connect(address)
    await client.start_workflow("any", id="kept", task_queue="nobody")


async def has_workflow(address):
    client = await Client.connect(address)
    return (await client.get_workflow_handle("kept").describe()).status == WorkflowExecutionStatus.RUNNING


async def test_it_serves_workflows_and_the_web_ui_from_a_private_folder(home):
    async with embedded_server(home) as server:
        assert server.address == f"127.0.0.1:{embedded.PORT}"
        assert server.ui_url == f"http://127.0.0.1:{embedded.UI_PORT}"
        await start_workflow(server.address)
        async with httpx.AsyncClient(base_url=server.ui_url, trust_env=False, timeout=60) as browser:

            async def shows_the_workflow():
                return (await browser.get("/api/v1/namespaces/default/workflows/kept")).status_code == 200

            # The UI dials the server before that listens, and answers 503 until it redials a second later.
            await eventually(shows_the_workflow)
            assert not (await browser.get("/api/v1/settings")).json().get("NotifyOnNewVersion")
        [process] = servers(home)
        assert {c.laddr.ip for c in process.net_connections() if c.status == "LISTEN"} == {"127.0.0.1"}
        assert stat.S_IMODE(home.stat().st_mode) == 0o700
        assert (home / ".gitignore").read_text() == "*\n"
        assert find_server(home.parent) == find_server(home.parent / "deep" / "inside") == server

        copy = home.parent / "copy" / ".counterfoil"
        copy.mkdir(parents=True)
        shutil.copy(home / "server.json", copy)
        assert find_server(copy.parent) is None
    assert find_server(home.parent) is None


async def test_taken_ports_are_avoided_and_workflows_survive_the_move(home):
    async with embedded_server(home) as first:
        await start_workflow(first.address)
    with (
        socket.create_server(("127.0.0.1", embedded.PORT)),
        socket.create_server(("127.0.0.1", embedded.UI_PORT)),
    ):
        async with embedded_server(home) as second:
            assert second.address != first.address
            assert second.ui_url not in (None, first.ui_url)
            assert await has_workflow(second.address)


async def test_two_folders_that_race_for_a_port_get_a_server_each(home):
    async with AsyncExitStack() as stack:
        one, other = await asyncio.gather(
            stack.enter_async_context(embedded_server(home)),
            stack.enter_async_context(embedded_server(home.parent / "other" / ".counterfoil")),
        )
        assert one.address != other.address
        assert one.ui_url != other.ui_url
        # One server would refuse the second workflow of this id.
        await start_workflow(one.address)
        await start_workflow(other.address)


async def test_workers_share_one_server_until_the_last_leaves_and_ctrl_c_spares_it(home, start_worker):
    first, second = start_worker(), start_worker()
    address = await said(first)
    assert await said(second) == address
    [process] = servers(home)
    for worker in (first, second):
        os.killpg(worker.pid, signal.SIGINT)
        assert await said(worker) == "draining"
    await start_workflow(address)
    await finish(first)
    assert await has_workflow(address)
    assert servers(home) == [process]
    await finish(second)
    assert not running(process)


async def test_a_killed_workers_server_is_adopted_even_without_its_record(home, start_worker):
    worker = start_worker()
    address = await said(worker)
    [orphan] = servers(home)
    worker.kill()
    worker.wait()
    (home / "server.json").write_text('{"pid": ')
    async with embedded_server(home, ui=False) as server:
        assert server.address == address
        assert servers(home) == [orphan]
        assert find_server(home.parent) == server
    assert not running(orphan)


async def test_after_both_are_killed_the_port_and_workflows_return_and_a_reused_pid_is_spared(
    home, start_worker
):
    worker = start_worker()
    address = await said(worker)
    await start_workflow(address)
    worker.kill()
    worker.wait()
    await kill(*servers(home))
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, cwd=home) as bystander:
        record = json.loads((home / "server.json").read_text())
        (home / "server.json").write_text(json.dumps({**record, "pid": bystander.pid}))
        assert find_server(home.parent) is None
        async with embedded_server(home, ui=False) as server:
            assert server.address == address
            assert await has_workflow(address)
        assert bystander.poll() is None


async def test_a_server_that_dies_is_started_again_once_its_port_is_free(home, caplog):
    async with embedded_server(home) as server, embedded_server(home) as same:
        assert same == server
        await start_workflow(server.address)
        # The lock keeps the users from restarting it before the port is taken.
        async with embedded.locked(home / "server.lock", seconds=60):
            await kill(*servers(home))
            squatter = await eventually(lambda: listen(embedded.PORT))
        with squatter:
            await eventually(lambda: f"has taken port {embedded.PORT}" in caplog.text)
        assert await eventually(lambda: find_server(home.parent)) == server
        assert await has_workflow(server.address)
        assert len(servers(home)) == 1


def listen(port):
    with suppress(OSError):
        return socket.create_server(("127.0.0.1", port))


async def test_a_damaged_database_is_reported_and_kept_unless_it_was_never_finished(home):
    home.mkdir(parents=True)
    (home / "temporal.db").write_text("not a database, " * 100)
    with pytest.raises(SetupError, match=r"(?s)stopped as it started.*temporal\.log.*temporal\.db"):
        async with embedded_server(home):
            pass
    assert (home / "temporal.db").read_text().startswith("not a database")

    (home / "temporal.db.creating").touch()
    async with embedded_server(home, ui=False) as server:
        assert server.ui_url is None
        await start_workflow(server.address)
        assert not (home / "temporal.db.creating").exists()


async def test_a_cancelled_start_leaves_no_server(home):
    async def use():
        async with embedded_server(home):
            await asyncio.Future()

    task = asyncio.create_task(use())
    await eventually(lambda: servers(home), interval=0.01)
    task.cancel()
    await asyncio.wait([task])
    assert task.cancelled()
    assert not servers(home)


async def test_a_home_that_cannot_be_made_is_explained(home):
    home.parent.mkdir()
    home.touch()
    with pytest.raises(SetupError, match=r"Can't keep Temporal's dev server in .* folder that you can write"):
        async with embedded_server(home):
            pass


@pytest.mark.parametrize(
    "record", ["", "[]", "null", '{"pid": 1}', '{"pid": -1, "port": 1, "ui_port": null}', "\udcff"]
)
def test_a_damaged_record_is_no_server(home, record):
    home.mkdir(parents=True)
    (home / "server.json").write_text(record, errors="surrogateescape")
    assert find_server(home.parent) is None


def test_importing_it_loads_neither_temporal_nor_the_installer():
    code = f"import sys, {embedded.__name__}; print({{'temporalio', 'rattler'}} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
