"""Opening a ledger for a process that must never create, migrate or change it."""

import os
import sqlite3
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from sqlalchemy import select, text

from counterfoil.ledger import registry, schema, tables
from counterfoil.ledger.ledger import Ledger, Location
from counterfoil.ledger.sqlite import Sqlite
from counterfoil.ledger.unit import Statement, Unit
from counterfoil.model.errors import Unavailable
from counterfoil.model.keyring import Keyring

T = TypeVar("T")

_REVISION = Statement(text(f"SELECT version_num FROM {schema.VERSION_TABLE}"))
_EVERY_TABLE = [
    Statement(select(table).where(text("1 = 0"))) for table in tables.Row.metadata.tables.values()
]


class ReadOnlyLedger(Ledger):
    @classmethod
    def at(cls, location: Location) -> "ReadOnlyLedger":
        """It has no id: `identify` finds that."""
        keyring = Keyring.from_environment()
        if location.file is None:
            return cls(location.postgres(), "", keyring)
        if not location.file.is_file():
            raise Unavailable("there is no such file")
        return cls(_ReadOnlySqlite(location.file), "", keyring)

    @property
    def was_replaced(self) -> bool:
        """An open SQLite file can still be read once it is deleted, or another is put in its place."""
        return isinstance(self.database, _ReadOnlySqlite) and self.database.was_replaced()

    async def write(self, work: Callable[[Unit], T]) -> T:
        raise Unavailable("This process only reads the ledger.")


def identify(unit: Unit) -> str | None:
    """The ledger's id, or None if its schema isn't ours. It raises if any table is missing or forbidden."""
    if unit.value(_REVISION) != schema.HEAD:
        return None
    for each in _EVERY_TABLE:
        unit.run(each)
    return registry.setting(unit, "ledger_id")


class _ReadOnlySqlite(Sqlite):
    def __init__(self, file: Path) -> None:
        self._file, self._opened = file, file.stat()
        super().__init__(str(file))

    def was_replaced(self) -> bool:
        return not (self._file.exists() and os.path.samestat(self._file.stat(), self._opened))

    def _connect(self, wait: float) -> sqlite3.Connection:
        uri = f"{self._file.resolve().as_uri()}?mode=ro"
        return sqlite3.connect(uri, uri=True, timeout=wait, isolation_level=None, check_same_thread=False)
