"""Fixtures for every test. Each xdist process starts a server of its own when one is first asked for."""

import gc
import os
import signal
import time
import uuid
from contextlib import ExitStack

import pytest

# What earlier tests left makes a Temporal server slower, so one this old is replaced between modules.
TEMPORAL_SECONDS = 240


def pytest_configure():
    # A developer's own settings must never point a test at their real server, ledger or collector.
    for name in list(os.environ):
        if name.startswith(("TEMPORAL_", "OTEL_")) or name in (
            "COUNTERFOIL_LEDGER",
            "COUNTERFOIL_LEDGER_KEY",
            "COUNTERFOIL_TASK_QUEUE",
        ):
            del os.environ[name]
    # A script's background job ignores SIGINT, and so would each command that a test sends Ctrl-C to.
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    # Collect garbage less often, here and in each Temporal server. Both trade memory for CPU.
    gc.set_threshold(20_000)
    os.environ.setdefault("GOGC", "400")
    # Several servers share the cores, so a second thread in each would mostly look for work.
    os.environ.setdefault("GOMAXPROCS", "1")


def pytest_collection_finish():
    # What has been imported by now stays for good, and each full collection would walk it.
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def temporal_cli():
    """The path of the `temporal` program."""
    from tests.support.temporal import temporal_cli

    return temporal_cli()


@pytest.fixture(scope="session")
def _young_temporal_server():
    from tests.support.temporal import MANY_QUEUES, TemporalServer

    server, until = None, 0

    def young():
        nonlocal server, until
        if server is None or time.monotonic() > until:
            stack.close()
            server = stack.enter_context(TemporalServer(persistent=False, settings=MANY_QUEUES))
            until = time.monotonic() + TEMPORAL_SECONDS
        return server

    with ExitStack() as stack:
        yield young


@pytest.fixture(scope="module")
def temporal_server(_young_temporal_server):
    """A shared server with an `address`. To kill one, start a TemporalServer of your own."""
    return _young_temporal_server()


@pytest.fixture(scope="session")
def postgres_server():
    """A shared server. To kill one, start a PostgresServer of your own."""
    from tests.support.postgres import PostgresServer

    with PostgresServer(durable=False) as server:
        yield server


@pytest.fixture
def postgres_url(postgres_server):
    """The postgresql:// URL of an empty database."""
    url = postgres_server.create_database()
    yield url
    postgres_server.drop_database(url)


@pytest.fixture
def task_queue():
    return f"test-{uuid.uuid4().hex}"


@pytest.fixture
async def deployment(temporal_server, task_queue, tmp_path):
    """A task queue and a ledger of this test's own. See tests/support/serving.py."""
    from tests.support.serving import Deployment

    made = await Deployment.on(temporal_server.address, task_queue, tmp_path)
    yield made
    await made.close()


@pytest.fixture(scope="session")
def _sandbox_process():
    from counterfoil.sandbox import Sandbox

    with Sandbox() as started:
        yield started


@pytest.fixture
def sandbox(_sandbox_process, monkeypatch):
    """The reference deployment's providers, with no records and no faults."""
    _sandbox_process.reset()
    monkeypatch.setenv("SANDBOX_URL", _sandbox_process.url)
    return _sandbox_process


@pytest.fixture
def reference(sandbox):
    """The reference deployment's runtime, with providers bound to this test's event loop."""
    import runpy

    from tests.support.serving import ROOT

    return runpy.run_path(str(ROOT / "worker.py"))["runtime"]


@pytest.fixture
def world():
    """Takes tools, and the options of `cf.Runtime`."""
    from tests.support.world import World

    with ExitStack() as stack:
        yield lambda *tools, **options: stack.enter_context(World(*tools, **options))
