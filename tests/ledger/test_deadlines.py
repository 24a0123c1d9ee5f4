"""A PostgreSQL that stops answering is unavailable, until it answers again.

Most of these move the ledger's clock forward, so that a deadline passes at a chosen point.
"""

import asyncio
import logging
import socket
import sys
import threading
import time
from contextlib import closing, contextmanager, suppress

import psutil
import psycopg
import pytest
from sqlalchemy import text

import counterfoil as cf
from counterfoil.engine.actions.perform import perform
from counterfoil.engine.requests.dispatch import ask
from counterfoil.ledger import postgres, registry, schema, sessions
from counterfoil.ledger.ledger import Ledger
from counterfoil.ledger.unit import Statement, Unit
from tests.connectors.proxy import Proxy
from tests.ledger.bank import answer, engine_on, records, run, submit
from tests.support.postgres import PostgresServer
from tests.support.waiting import eventually

SILENT = r"The ledger didn't answer in \d+ s. Check that PostgreSQL is running"
KEEPALIVE_IDLE = socket.TCP_KEEPALIVE if sys.platform == "darwin" else socket.TCP_KEEPIDLE
SYNC_MESSAGE = b"S\0\0\0\4"


class Clock:
    ahead = 0

    def monotonic(self):
        return time.monotonic() + self.ahead


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(postgres, "time", moved := Clock())
    return moved


@pytest.fixture(scope="module")
def server():
    with PostgresServer(durable=False) as own:
        yield own


@pytest.fixture
def url(server):
    return server.create_database()


@pytest.fixture
def ledger(url):
    with closing(Ledger.open(url)) as opened:
        yield opened


@pytest.fixture
def admin(url):
    with psycopg.connect(url, autocommit=True) as connection:
        yield connection


@contextmanager
def frozen(server):
    main = psutil.Process(int((server.folder / "data/postmaster.pid").read_text().split()[0]))
    main.suspend()
    members = [main, *main.children()]
    try:
        for each in members:
            with suppress(psutil.NoSuchProcess):
                each.suspend()
        yield
    finally:
        for each in members:
            with suppress(psutil.NoSuchProcess):
                each.resume()


def through(proxy, server, url):
    return url.replace(f":{server.port}/", f":{proxy.port}/") + "?sslmode=disable"


async def under_way(call, work=Unit.now, **options):
    started = threading.Event()
    task = asyncio.create_task(call(lambda unit: (started.set(), work(unit))[1], **options))
    await eventually(started.is_set)
    return task


async def open_every_connection(ledger):
    together = threading.Barrier(postgres.CONNECTIONS)
    await asyncio.gather(*(ledger.read(lambda unit: together.wait()) for _ in range(postgres.CONNECTIONS)))


def waits_for_a_lock(admin):
    waiting = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
    return admin.execute(waiting).fetchone()


def pause(by):
    return lambda unit: (registry.set_paused(unit, "pay", by), unit.now())


async def test_a_frozen_server_fails_every_call_is_logged_once_and_is_used_again(
    server, ledger, book, clock, caplog
):
    caplog.set_level(logging.INFO, "counterfoil")
    await open_every_connection(ledger)
    with frozen(server):
        running = [await under_way(ledger.write) for _ in range(postgres.CONNECTIONS)]
        queued = [asyncio.create_task(ledger.read(Unit.now)) for _ in range(20)]
        await asyncio.sleep(0)
        clock.ahead += postgres.UNIT_SECONDS
        for calls, says in ((running, SILENT), (queued, "No connection to the ledger came free")):
            for each in calls:
                with pytest.raises(cf.Unavailable, match=says):
                    await each
    await ledger.read(Unit.now)
    warning, back = caplog.records
    assert (warning.levelname, back.message) == ("WARNING", "The ledger answers again.")
    assert "Check that PostgreSQL is running" in warning.message
    assert (await run(engine_on(ledger, book), submit("a")))["next"]["status"] == "committed"


async def test_after_one_silent_connection_the_idle_ones_are_not_tried(server, ledger, clock):
    await open_every_connection(ledger)
    with frozen(server):
        call = await under_way(ledger.read)
        clock.ahead += postgres.UNIT_SECONDS
        with pytest.raises(cf.Unavailable, match=SILENT):
            await call
        with pytest.raises(cf.Unavailable, match="can't be reached: connection timeout"):
            await ledger.read(Unit.now)


async def test_a_caller_stops_waiting_for_a_connect_that_its_url_lets_go_on(server, url, monkeypatch):
    monkeypatch.setattr(postgres, "QUEUE_SECONDS", 0.1)
    with closing(Ledger.open(f"{url}?connect_timeout=3600")) as ledger, frozen(server):
        monkeypatch.setattr(postgres, "UNIT_SECONDS", 0.5)
        with pytest.raises(cf.Unavailable, match="Check that PostgreSQL is running"):
            await ledger.read(Unit.now)


async def test_setting_a_session_up_has_a_deadline(server, url, clock):
    with Proxy(server.port) as proxy, closing(Ledger.open(through(proxy, server, url))) as ledger:
        fault = proxy.delay_answer(b"idle_in_transaction_session_timeout")
        call = asyncio.create_task(ledger.read(Unit.now))
        await eventually(fault.answered.is_set)
        clock.ahead += postgres.UNIT_SECONDS
        with pytest.raises(cf.Unavailable, match=SILENT):
            await call


async def test_a_slow_unit_has_longer_but_not_for_ever(ledger, clock):
    def taking(seconds):
        def work(unit):
            clock.ahead += seconds
            return unit.now()

        return work

    assert await ledger.read(taking(postgres.UNIT_SECONDS), slow=True)
    for seconds, slow in ((postgres.UNIT_SECONDS, False), (postgres.SLOW_UNIT_SECONDS, True)):
        with pytest.raises(cf.Unavailable, match=SILENT):
            await ledger.read(taking(seconds), slow=slow)


async def test_the_tries_of_a_unit_share_one_deadline(ledger, clock):
    tries = []

    def work(unit):
        tries.append(unit)
        clock.ahead += postgres.UNIT_SECONDS / 2
        unit.value(Statement(text("SELECT pg_terminate_backend(pg_backend_pid())")))

    with pytest.raises(cf.Unavailable, match=SILENT):
        await ledger.write(work)
    assert len(tries) == 2


async def test_closing_does_not_wait_for_a_frozen_server(server, ledger, monkeypatch):
    monkeypatch.setattr(postgres, "SLOW_UNIT_SECONDS", 86400)
    monkeypatch.setattr(postgres, "CLOSING_SECONDS", 0.1)
    await open_every_connection(ledger)
    with frozen(server):
        call = await under_way(ledger.read, slow=True)
        await eventually(asyncio.create_task(asyncio.to_thread(ledger.close)).done)
        with pytest.raises(cf.Unavailable, match=SILENT):
            await call


async def test_opening_waits_for_a_migration_until_the_server_freezes(
    server, url, admin, monkeypatch, caplog
):
    monkeypatch.setattr(postgres, "UNIT_SECONDS", 2)
    monkeypatch.setattr(sessions, "LOCK_WAIT_MS", 1)
    opened = "SELECT sessions FROM pg_stat_database WHERE datname = current_database()"
    admin.execute("SELECT pg_advisory_lock(%s)", [schema._MIGRATING])
    opening = asyncio.create_task(asyncio.to_thread(Ledger.open, url))
    await eventually(lambda: waits_for_a_lock(admin))
    await eventually(lambda: admin.execute(opened).fetchone()[0] >= 4)
    assert not opening.done()
    with frozen(server):
        await eventually(opening.done)
    with pytest.raises(cf.SetupError, match="can't be opened"):
        await opening
    assert "The ledger didn't answer" in caplog.text


async def test_a_claim_whose_commit_went_unheard_is_never_sent(server, url, ledger, book, clock):
    [send] = (await ask(engine_on(ledger, book), submit("a")))["next"]["actions"]
    with Proxy(server.port) as proxy, closing(Ledger.open(through(proxy, server, url))) as far:
        engine, fault = engine_on(far, book), proxy.delay_answer(b"COMMIT\0")
        sending = asyncio.create_task(perform(engine, send))
        await eventually(fault.answered.is_set)
        clock.ahead += postgres.UNIT_SECONDS
        with pytest.raises(cf.Unavailable, match=SILENT):
            await sending
        await perform(engine, send)
        events = (await answer(engine, "journal", intent="a"))["events"]
    assert "UNKNOWN" in [each["kind"] for each in events]
    assert records(book, "pay") == []


class StallingProxy(Proxy):
    """Passes a request on without its end, and then nothing more: not even that the client has gone."""

    def _deliver_late(self, fault, data, client, server):
        server.sendall(data.removesuffix(SYNC_MESSAGE))
        self._closed.wait()


async def test_the_locks_of_an_abandoned_session_are_freed(server, url, admin, clock):
    held = "SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND database = "
    held += "(SELECT oid FROM pg_database WHERE datname = current_database())"
    with StallingProxy(server.port) as proxy, closing(Ledger.open(through(proxy, server, url))) as ledger:
        proxy.delay_request(b"pg_advisory_xact_lock")
        call = await under_way(ledger.write, lambda unit: (unit.guard(["name"]), unit.now()))
        await eventually(lambda: admin.execute(held).fetchone())
        clock.ahead += postgres.UNIT_SECONDS
        with pytest.raises(cf.Unavailable, match=SILENT):
            await call
        await ledger.read(Unit.now)
        await eventually(lambda: not admin.execute(held).fetchone())


async def test_a_wait_for_a_frozen_workers_row_ends_well(url, ledger, caplog):
    with closing(Ledger.open(url)) as other, other.database.engine.connect() as stuck:
        stuck.execute(text("INSERT INTO counterfoil_tools (name, paused_by) VALUES ('pay', 'frozen')"))
        await ledger.write(pause("dana"))
        stuck.invalidate()
    assert (await ledger.read(registry.paused), caplog.text) == ({"pay": "dana"}, "")


async def test_a_lock_that_is_never_freed_is_named_as_the_cause(ledger, admin, monkeypatch):
    monkeypatch.setattr(sessions, "LOCK_WAIT_MS", 50)
    with admin.transaction():
        admin.execute("LOCK counterfoil_tools")
        with pytest.raises(cf.Unavailable, match="another session has held a lock"):
            await ledger.write(pause("dana"))
    assert await ledger.read(registry.paused) == {}


@pytest.mark.parametrize(
    ("options", "idle"),
    [("", (10, "10")), ("?keepalives_idle=77&options=-c%20tcp_keepalives_idle%3D88", (77, "88"))],
)
async def test_both_ends_send_keepalives_and_the_urls_own_options_win(url, options, idle):
    with closing(Ledger.open(url + options)) as ledger:
        theirs = await ledger.read(lambda unit: unit.value(Statement(text("SHOW tcp_keepalives_idle"))))
        with ledger.database.engine.connect() as connection:
            descriptor = socket.dup(connection.connection.driver_connection.fileno())
            with socket.socket(fileno=descriptor) as end:
                assert end.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
                assert (end.getsockopt(socket.IPPROTO_TCP, KEEPALIVE_IDLE), theirs) == idle
