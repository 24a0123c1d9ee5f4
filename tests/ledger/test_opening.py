"""Migrations, and what happens when the ledger isn't what or where it should be."""

import sqlite3
import stat
import traceback
from contextlib import closing

import psycopg
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import create_engine, inspect, text

import counterfoil as cf
from counterfoil.devserver.command import free_port
from counterfoil.engine.requests.dispatch import ask
from counterfoil.ledger import registry, schema, tables
from counterfoil.ledger.ledger import Ledger
from tests.ledger.bank import answer, engine_on, records, request, run, submit
from tests.support.postgres import PostgresServer


def refusal(url):
    """All that a traceback of it would show."""
    with pytest.raises(cf.SetupError) as caught:
        Ledger.open(url)
    return "".join(traceback.format_exception(caught.value.with_traceback(None)))


def indexes(connection):
    found = inspect(connection).get_multi_indexes()
    return {
        each["name"]: (each["column_names"], each["unique"], [*map(str, each["dialect_options"].values())])
        for table in found.values()
        for each in table
    }


def test_migrations_make_the_tables_that_the_models_describe(url):
    assert ScriptDirectory(str(schema.MIGRATIONS)).get_heads() == [schema.HEAD]
    with closing(Ledger.open(url)) as ledger, ledger.database.engine.connect() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": schema.VERSION_TABLE})
        assert compare_metadata(context, tables.Row.metadata) == []
        # Alembic doesn't compare the conditions of partial indexes.
        migrated = indexes(connection)
        for view in inspect(connection).get_view_names():
            connection.execute(text(f"DROP VIEW {view}"))
        tables.Row.metadata.drop_all(connection)
        tables.Row.metadata.create_all(connection)
        assert indexes(connection) == migrated != {}


def test_a_ledger_keeps_its_id_and_leaves_an_applications_tables_alone(url):
    theirs = create_engine(url.replace("postgresql:", "postgresql+psycopg:"))
    with theirs.begin() as connection:
        connection.execute(text("CREATE TABLE alembic_version AS SELECT 'ffff' AS version_num"))
    with closing(Ledger.open(url)) as first, closing(Ledger.open(f" {url}\r\n")) as second:
        assert first.id == second.id
    with theirs.begin() as connection:
        assert connection.scalar(text("SELECT version_num FROM alembic_version")) == "ffff"
    theirs.dispose()


def test_a_ledger_newer_than_the_code_is_refused(url):
    with closing(Ledger.open(url)) as ledger, ledger.database.engine.begin() as connection:
        connection.execute(text(f"UPDATE {schema.VERSION_TABLE} SET version_num = '9000'"))
    assert "Upgrade Counterfoil" in refusal(url)


@pytest.mark.parametrize("scheme", ["postgres", "postgresql+psycopg2", "postgresql+asyncpg", "POSTGRESQL"])
def test_any_usual_spelling_of_a_postgresql_url_works(postgres_url, scheme):
    with closing(Ledger.open(postgres_url.replace("postgresql", scheme, 1))) as ledger:
        assert ledger.id.startswith("ledger_")


@pytest.mark.parametrize(
    ("written", "says"),
    [
        ("postgresql://me:hunter2@{nobody}/db", "Connection refused"),
        ("postgresql://me@{nobody}/db?password=hunter2", "Connection refused"),
        ("postgresql://me:x@{nobody}/db?sslpassword=hunter2", "Connection refused"),
        ("postgresql://postgres:hunter2@{server}/postgres", "password authentication failed"),
        ("postgresql://me:hunter2@{server}/db?nonsense=1", "nonsense"),
        ("postgresql://me:hunter2@{server}/db?connect_timeout=soon", "connect_timeout"),
        ("postgresql://me:x@hunter2:port@{nobody}/db", "%40"),
        ("postgresql://me:x@127.0.0.1:{port}/hunter2@{nobody}/db", "%40"),
        ("postgresql://me:hunter2@127.0.0.1:port/db", "can't be read"),
        ("mysql://me:hunter2@{nobody}/db?password=hunter2", "sqlite:///PATH"),
        ("host=127.0.0.1 password=hunter2", "sqlite:///PATH"),
        ("ledger.db", "sqlite:///PATH"),
        ("sqlite://", "sqlite:///PATH"),
        ("sqlite:///:memory:", "sqlite:///PATH"),
    ],
)
def test_a_bad_url_says_why_and_shows_no_password(postgres_server, written, says):
    port = free_port()
    server = f"127.0.0.1:{postgres_server.port}"
    message = refusal(written.format(nobody=f"127.0.0.1:{port}", port=port, server=server))
    assert says in message and "hunter2" not in message


def test_a_role_that_may_not_create_tables_can_use_a_migrated_ledger(postgres_server, postgres_url):
    role = postgres_url.rpartition("/")[2]
    limited = f"postgresql://{role}:hunter2@{postgres_url.partition('@')[2]}"
    with psycopg.connect(postgres_url, autocommit=True) as admin:
        admin.execute(f"CREATE ROLE {role} LOGIN PASSWORD 'hunter2'")
        assert "permission denied" in refusal(limited)
        Ledger.open(postgres_url).close()
        admin.execute(f"GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO {role}")
    Ledger.open(limited).close()


def test_a_file_that_is_no_database_is_refused_and_left_as_it_was(tmp_path):
    notes = tmp_path / "notes.txt"
    notes.write_text("not a database\n" * 99)
    assert "not a database" in refusal(f"sqlite:///{notes}")
    assert notes.read_text() == "not a database\n" * 99
    assert "can't be opened" in refusal(f"sqlite:///{tmp_path}")


def test_only_its_owner_can_read_a_new_sqlite_ledger(tmp_path):
    with closing(Ledger.open(f"sqlite:///{tmp_path}/new folder/ledger.db")):
        assert {stat.S_IMODE(each.stat().st_mode) for each in (tmp_path / "new folder").iterdir()} == {0o600}


async def test_a_sqlite_ledger_that_another_program_has_locked_is_unavailable(tmp_path, monkeypatch):
    with closing(Ledger.open(f"sqlite:///{tmp_path}/l.db")) as ledger:
        monkeypatch.setattr("counterfoil.ledger.sqlite.BUSY_SECONDS", 0.05)
        with closing(sqlite3.connect(tmp_path / "l.db")) as other:
            other.execute("BEGIN IMMEDIATE")
            assert await ledger.read(registry.paused) == {}
            with pytest.raises(cf.Unavailable, match="locked"):
                await ledger.write(registry.paused)
        assert await ledger.write(registry.paused) == {}


async def test_postgresql_that_is_killed_is_unavailable_and_then_has_lost_nothing(book):
    with PostgresServer() as server, closing(Ledger.open(url := server.create_database())) as ledger:
        engine = engine_on(ledger, book)
        await run(engine, submit("before"))
        server.kill()
        said = (await ask(engine, request("inbox")))["unavailable"]
        assert "The ledger can't be reached" in said and url.split(":")[2].partition("@")[0] not in said
        server.start()
        await run(engine, submit("after", invoice="before"))
        assert (await answer(engine, "stats"))["transactions"] == {"committed": 2}
    assert len(records(book, "pay")) == 1


async def test_commits_stay_durable_where_the_database_turns_that_off(postgres_url):
    with psycopg.connect(postgres_url, autocommit=True) as admin:
        admin.execute(f"ALTER DATABASE {admin.info.dbname} SET synchronous_commit = off")
    with closing(Ledger.open(postgres_url)) as ledger, ledger.database.engine.connect() as connection:
        assert connection.scalar(text("SHOW synchronous_commit")) == "on"
