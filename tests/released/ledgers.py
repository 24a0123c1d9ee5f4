"""Putting a release's ledger, unmigrated, where a worker will find it."""

import shutil
import sqlite3
from contextlib import closing

import sqlalchemy as sa

from counterfoil.ledger import schema


def restore(folder, database, deployment, request, monkeypatch):
    file = shutil.copy(folder / "ledger.sqlite", deployment.folder / "ledger.db")
    if database == "postgresql":
        deployment.ledger = request.getfixturevalue("postgres_url")
        copy_into_postgres(file, deployment.ledger, monkeypatch)


def engine_for(url):
    return sa.create_engine(url.replace("postgresql://", "postgresql+psycopg://"))


def copy_into_postgres(file, url, monkeypatch):
    engine = engine_for(url)
    with closing(sqlite3.connect(file)) as db, monkeypatch.context() as then:
        db.row_factory = sqlite3.Row
        then.setattr(schema, "HEAD", db.execute(f"SELECT * FROM {schema.VERSION_TABLE}").fetchone()[0])
        schema.migrate(engine)
        (tables := sa.MetaData()).reflect(engine)
        with engine.begin() as connection:
            # What triggers would write is among the rows that are copied, and would count twice.
            connection.exec_driver_sql("SET LOCAL session_replication_role = replica")
            connection.execute(tables.tables["counterfoil_settings"].delete())
            for table in (each for name, each in tables.tables.items() if name != schema.VERSION_TABLE):
                if rows := _rows(db, table):
                    connection.execute(table.insert(), rows)
    engine.dispose()


def _rows(db, table):
    """In the order of their serial numbers, and without them, so that PostgreSQL's sequence moves on."""
    serial = getattr(table.autoincrement_column, "name", None)
    rows = map(dict, db.execute(f"SELECT * FROM {table.name} ORDER BY {serial or 'NULL'}"))
    return [{name: value for name, value in row.items() if name != serial} for row in rows]
