"""Bringing a ledger's tables up to date."""

from pathlib import Path

from sqlalchemy import Connection, Engine, inspect, text
from sqlalchemy.exc import DBAPIError

from counterfoil.model.errors import SetupError

HEAD = "0007"
VERSION_TABLE = "counterfoil_version"
MIGRATIONS = Path(__file__).with_name("migrations")

DEADLOCKS = 5
# A worker that freezes while it migrates keeps the others from writing for this long.
IDLE_WHILE_MIGRATING_MS = 60_000

_MIGRATING = 0x43464F494C
_DEADLOCK_DETECTED = "40P01"


def migrate(engine: Engine) -> None:
    """Of workers that start at once, one migrates, in one database transaction, and the rest wait."""
    for _ in range(DEADLOCKS):
        try:
            return _migrate_once(engine)
        except DBAPIError as error:
            # Older workers are still writing, and may take the tables in another order.
            if getattr(error.orig, "sqlstate", None) != _DEADLOCK_DETECTED:
                raise
    return _migrate_once(engine)


def _migrate_once(engine: Engine) -> None:
    with engine.begin() as connection:
        if connection.dialect.name == "postgresql":
            connection.execute(
                text(f"SET LOCAL idle_in_transaction_session_timeout = {IDLE_WHILE_MIGRATING_MS}")
            )
            connection.execute(text("SET LOCAL lock_timeout = 0"))
            connection.execute(text(f"SELECT pg_advisory_xact_lock({_MIGRATING})"))
        found = _revision(connection)
        if found is not None and found > HEAD:
            raise SetupError(
                f"The ledger is at schema {found}, and this version of Counterfoil knows only up to {HEAD}. "
                "Upgrade Counterfoil."
            )
        if found != HEAD:
            _upgrade(connection)


def _revision(connection: Connection) -> str | None:
    if not inspect(connection).has_table(VERSION_TABLE):
        return None
    return connection.scalar(text(f"SELECT version_num FROM {VERSION_TABLE}"))  # type: ignore[no-any-return]


def _upgrade(connection: Connection) -> None:
    # Imported only now, since most starts have nothing to migrate.
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    command.upgrade(config, HEAD)
