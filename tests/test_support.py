"""The servers that other tests stand on."""

import subprocess
import sys
from pathlib import Path

import psycopg
import pytest
from temporalio.client import Client, WorkflowExecutionStatus

from counterfoil.devserver.command import accepts
from tests.support.postgres import PostgresServer
from tests.support.temporal import TemporalServer
from tests.support.waiting import eventually, eventually_sync


async def test_the_shared_temporal_server_starts_workflows(temporal_server, task_queue):
    client = await Client.connect(temporal_server.address)
    handle = await client.start_workflow("any", id=task_queue, task_queue=task_queue)
    assert (await handle.describe()).status == WorkflowExecutionStatus.RUNNING


@pytest.mark.parametrize("turn", [1, 2])
def test_each_test_gets_an_empty_database(postgres_url, turn):
    with psycopg.connect(postgres_url) as connection:
        assert connection.execute("SELECT to_regclass('mine')").fetchone() == (None,)
        connection.execute("CREATE TABLE mine (n int)")


async def test_temporal_keeps_workflows_across_a_kill():
    with TemporalServer() as server:
        client = await Client.connect(server.address)
        handle = await client.start_workflow("any", id="kept", task_queue="nobody")
        server.kill()
        assert not accepts(server.port)
        server.restart()
        assert (await handle.describe()).status == WorkflowExecutionStatus.RUNNING
    assert not accepts(server.port)


def test_postgres_keeps_commits_across_a_kill():
    with PostgresServer(durable=False) as server:
        url = server.create_database()
        with psycopg.connect(url) as connection:
            connection.execute("CREATE TABLE kept AS SELECT 7 AS n")
        server.kill()
        assert not accepts(server.port)
        server.restart()
        with psycopg.connect(url) as connection:
            assert connection.execute("SELECT n FROM kept").fetchall() == [(7,)]
    assert not accepts(server.port)


def test_a_server_ends_when_its_starter_is_killed(tmp_path):
    script = (
        "import sys; from tests.support.temporal import TemporalServer\n"
        "server = TemporalServer(sys.argv[1], persistent=False).start()\n"
        "print(server.port, flush=True); input()"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script, tmp_path],
        cwd=Path(__file__).parent.parent,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as starter:
        port = int(starter.stdout.readline())
        assert accepts(port)
        starter.kill()
    eventually_sync(lambda: not accepts(port))


async def test_eventually_returns_the_value_or_reports_the_last_failure():
    answers = iter([None, 0, "ready"])

    async def ask():
        return next(answers)

    def never():
        raise AssertionError("two charges")

    assert await eventually(ask, interval=0) == "ready"
    with pytest.raises(AssertionError, match="two charges"):
        await eventually(never, timeout=0)


async def test_an_async_condition_that_keeps_failing_is_never_taken_as_true():
    async def never():
        raise AssertionError("not yet")

    with pytest.raises(AssertionError, match="not yet"):
        await eventually(never, 0.05)
