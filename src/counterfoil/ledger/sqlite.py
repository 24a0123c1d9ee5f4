"""Running units of work on SQLite."""

import asyncio
import sqlite3
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from typing import Any, TypeVar

from sqlalchemy import NullPool, StaticPool, Table, create_engine, event
from sqlalchemy.dialects.sqlite import dialect

from counterfoil.ledger.unit import Database, Later, Statement, Unit
from counterfoil.model.errors import Unavailable

T = TypeVar("T")

BUSY_SECONDS = 30.0
# Writers wait while a checkpoint waits for readers.
CHECKPOINT_SECONDS = 2.0

_DIALECT = dialect(paramstyle="named")


class _Unit(Unit):
    def __init__(self, connection: sqlite3.Connection, clock: Callable[[], float], writes: bool) -> None:
        super().__init__(writes)
        self._cursor = connection.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
        self._clock = clock

    def run_many(self, statement: Statement, rows: Sequence[Mapping[str, Any]]) -> None:
        sql, constants, _ = statement.for_dialect(_DIALECT)
        for row in rows:
            self._cursor.execute(sql, {**constants, **row})

    def changed(self, statement: Statement, **values: Any) -> int:
        self.run_many(statement, [values])
        return self._cursor.rowcount

    def later(self, statement: Statement, **values: Any) -> Later:
        self.run_many(statement, [values])
        return self._cursor.fetchall().copy

    def clock(self) -> Callable[[], float]:
        return self._clock

    def guard(self, names: Iterable[str]) -> None:
        """There is only one writer anyway."""

    def outwait_readers_of(self, table: Table) -> None:
        """Likewise."""

    def end(self, commit: bool) -> None:
        connection = self._cursor.connection
        connection.commit() if commit else connection.rollback()


class Sqlite(Database):
    """Units run on the caller's thread: they are short, and there can be only one writer."""

    def __init__(self, path: str | None, clock: Callable[[], float] = time.time) -> None:
        self._path, self._clock = path, clock
        self._lock = threading.Lock()
        self.connection = self._connect(0)
        if path is None:
            self.engine = create_engine("sqlite://", creator=lambda: self.connection, poolclass=StaticPool)
        else:
            self.engine = create_engine(
                "sqlite://", creator=lambda: self._connect(BUSY_SECONDS), poolclass=NullPool
            )
        event.listen(self.engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN IMMEDIATE"))

    def _connect(self, wait: float) -> sqlite3.Connection:
        connection = sqlite3.connect(
            self._path or ":memory:",
            timeout=BUSY_SECONDS,
            isolation_level=None,
            check_same_thread=False,
            cached_statements=512,
        )
        give_up = time.monotonic() + BUSY_SECONDS
        while True:
            try:
                connection.execute("PRAGMA journal_mode=WAL")
                break
            except sqlite3.OperationalError as error:
                # Changing the mode doesn't wait for another worker that is doing the same.
                if not _is_busy(error) or time.monotonic() > give_up:
                    raise
                time.sleep(0.02)
        for pragma in (
            "synchronous=FULL",
            "fullfsync=ON",
            # Otherwise what is erased or encrypted would stay in the file's free pages.
            "secure_delete=ON",
            "cache_size=-8000",
            f"busy_timeout={int(wait * 1000)}",
        ):
            connection.execute(f"PRAGMA {pragma}")
        return connection

    async def run(self, work: Callable[[Unit], T], *, writes: bool, slow: bool = False) -> T:
        waited, pause = 0.0, 0.001
        while True:
            try:
                if slow and self._path:
                    return await asyncio.to_thread(self._apart, work, writes)
                with self._lock:
                    return self._once(self.connection, work, writes)
            except sqlite3.OperationalError as error:
                if not _is_busy(error) or waited > BUSY_SECONDS:
                    raise Unavailable(f"The ledger can't be used: {error}.") from error
            await asyncio.sleep(pause)
            waited, pause = waited + pause, min(pause * 2, 0.03)

    async def clear_log(self) -> None:
        def checkpoint() -> None:
            with closing(self._connect(CHECKPOINT_SECONDS)) as connection:
                connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")

        if self._path:
            await asyncio.to_thread(checkpoint)

    def _apart(self, work: Callable[[Unit], T], writes: bool) -> T:
        with closing(self._connect(BUSY_SECONDS)) as connection:
            return self._once(connection, work, writes)

    def _once(self, connection: sqlite3.Connection, work: Callable[[Unit], T], writes: bool) -> T:
        return _Unit(connection, self._clock, writes).carry_out(work)

    def close(self) -> None:
        super().close()
        self.connection.close()


def _is_busy(error: sqlite3.OperationalError) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY
