"""Bringing a ledger's tables up to date."""

from pathlib import Path

from sqlalchemy import Connection, Engine, inspect, text

from counterfoil.model.errors import SetupError

HEAD = "0001"
VERSION_TABLE = "counterfoil_version"
MIGRATIONS = Path(__file__).with_name("migrations")

_MIGRATING = 0x43464F494C


def migrate(engine: Engine) -> None:
    """Of workers that start at once, one migrates, in one database transaction, and the rest wait."""
    with engine.begin() as connection:
        if connection.dialect.name == "postgresql":
            connection.execute(text("SET LOCAL idle_in_transaction_session_timeout = 0"))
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
