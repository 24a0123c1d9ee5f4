"""Running units of work on PostgreSQL."""

import asyncio
import contextvars
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

import psycopg
from psycopg import errors
from sqlalchemy import URL, Dialect, NullPool, create_engine, text
from sqlalchemy.dialects.postgresql.psycopg import PGDialect_psycopg

from counterfoil.ledger.pipeline import Pipeline, Query
from counterfoil.ledger.unit import Database, Later, Statement, Unit
from counterfoil.model.errors import Unavailable

T = TypeVar("T")

CONNECTIONS = 8
RACES = 12
STRIPES = 512
# A frozen worker must not keep the others off a transaction's row for longer than this.
IDLE_IN_TRANSACTION_MS = 15_000

_LOCK_SPACE = 0x43464F49
_DIALECT: Dialect = PGDialect_psycopg(paramstyle="numeric_dollar")  # type: ignore[no-untyped-call]
_CLOCK = Statement(text("SELECT CAST(extract(epoch FROM clock_timestamp()) AS double precision)"))
_GUARD = Statement(
    text(f"SELECT pg_advisory_xact_lock({_LOCK_SPACE}, x) FROM unnest(CAST(:stripes AS int[])) x")
)


class _Unit(Unit):
    """Statements wait until one's rows are needed, so a unit's writes travel with its COMMIT."""

    def __init__(self, pipeline: Pipeline, writes: bool) -> None:
        super().__init__(writes)
        self._pipeline = pipeline
        self._unsent = [Query("BEGIN" if writes else "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")]
        self._guarded: set[int] = set()

    def run_many(self, statement: Statement, rows: Sequence[Mapping[str, Any]]) -> None:
        for row in rows:
            self._add(statement, row)

    def changed(self, statement: Statement, **values: Any) -> int:
        return self._answered(self._add(statement, values)).changed

    def later(self, statement: Statement, **values: Any) -> Later:
        query = self._add(statement, values)
        return lambda: self._answered(query).rows

    def clock(self) -> Callable[[], float]:
        rows = self.later(_CLOCK)
        return lambda: float(rows()[0][0])

    def guard(self, names: Iterable[str]) -> None:
        # Striped, since PostgreSQL has room for only so many locks, and sorted against deadlock.
        stripes = {zlib.crc32(name.encode()) % STRIPES for name in names} - self._guarded
        if stripes and self.writes:
            self.run(_GUARD, stripes=sorted(stripes))
            self._guarded |= stripes

    def end(self, commit: bool) -> None:
        if commit:
            self._pipeline.exchange([*self._unsent, Query("COMMIT")])
        elif not self._pipeline.is_idle:
            self._pipeline.exchange([Query("ROLLBACK")])

    def _add(self, statement: Statement, values: Mapping[str, Any]) -> Query:
        sql, constants, names = statement.for_dialect(_DIALECT)
        query = Query(sql, [values[name] if name in values else constants[name] for name in names])
        self._unsent.append(query)
        return query

    def _answered(self, query: Query) -> Query:
        if not query.done:
            self._pipeline.exchange(self._unsent)
            self._unsent = []
        return query


class Postgres(Database):
    """Units run on threads, each with a connection to itself for as long as it runs."""

    def __init__(self, url: URL) -> None:
        defaults = {"connect_timeout": "5", "tcp_user_timeout": "30000", "application_name": "counterfoil"}
        url = url.set(drivername="postgresql+psycopg", query=defaults | dict(url.query))
        self._options = _DIALECT.create_connect_args(url)[1]
        self.engine = create_engine(url, creator=self._connect, poolclass=NullPool)
        self._threads = ThreadPoolExecutor(CONNECTIONS, "counterfoil-ledger")
        self._idle: deque[Pipeline] = deque()

    async def run(self, work: Callable[[Unit], T], *, writes: bool, slow: bool = False) -> T:
        # In the caller's context, so that probes and log records keep their trace.
        within, loop = contextvars.copy_context().run, asyncio.get_running_loop()
        return await loop.run_in_executor(self._threads, lambda: within(self._retrying, work, writes))

    def close(self) -> None:
        self._threads.shutdown()
        while self._idle:
            self._idle.pop().close()
        super().close()

    def _retrying(self, work: Callable[[Unit], T], writes: bool) -> T:
        for race in range(RACES):
            pipeline = self._take()
            try:
                return _Unit(pipeline, writes).carry_out(work)
            except (errors.UniqueViolation, errors.DeadlockDetected, errors.SerializationFailure):
                if race == RACES - 1:
                    raise
            except (errors.OperationalError, errors.InternalError, errors.InterfaceError) as error:
                # After a restart every idle connection is dead. Each unit is safe to run again, even one
                # whose commit went through unheard.
                pipeline.close()
                if race == RACES - 1:
                    raise Unavailable(f"The ledger can't be used: {_first_line(error)}") from None
            finally:
                self._idle.append(pipeline) if pipeline.is_idle else pipeline.close()
        raise AssertionError("unreachable")

    def _take(self) -> Pipeline:
        with suppress(IndexError):
            return self._idle.pop()
        try:
            return Pipeline(self._connect())
        except psycopg.Error as error:
            raise Unavailable(f"The ledger can't be reached: {_first_line(error)}") from None

    def _connect(self) -> psycopg.Connection[Any]:
        connection = psycopg.connect(**self._options)
        connection.execute(f"SET idle_in_transaction_session_timeout = {IDLE_IN_TRANSACTION_MS}")
        # `guard` relies on each statement seeing what was committed before it.
        connection.execute("SET default_transaction_isolation = 'read committed'")
        if connection.execute("SHOW synchronous_commit").fetchone() == ("off",):
            connection.execute("SET synchronous_commit = on")
        connection.commit()
        return connection


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]
