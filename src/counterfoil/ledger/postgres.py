"""Running units of work on PostgreSQL.

A frozen server's kernel still acknowledges every packet, so only a deadline notices it. A unit that misses
its deadline is abandoned: it sends nothing more, though a COMMIT that has left may still take effect.
"""

import asyncio
import contextvars
import math
import threading
import time
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from typing import Any, TypeVar

import psycopg
from psycopg import errors
from sqlalchemy import URL, Dialect, NullPool, Table, create_engine, text
from sqlalchemy.dialects.postgresql.psycopg import PGDialect_psycopg

from counterfoil.ledger import sessions
from counterfoil.ledger.outages import OutageLog
from counterfoil.ledger.pipeline import Deadline, Overdue, Pipeline, Query
from counterfoil.ledger.unit import Database, Later, Row, Statement, Unit
from counterfoil.model.errors import Unavailable

T = TypeVar("T")

CONNECTIONS = 8
RACES = 12
STRIPES = 512
# The wait for a connection has its own limit, or a long queue would leave no unit the time to finish.
QUEUE_SECONDS = 20.0
# For all the tries of a unit together. Both outlast `sessions.LOCK_WAIT_MS`.
UNIT_SECONDS = 25.0
SLOW_UNIT_SECONDS = 300.0
CLOSING_SECONDS = 5.0
REMEMBERED_SESSIONS = 64

_REMEDY = "Check that PostgreSQL is running, can be reached and isn't overloaded."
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

    def outwait_readers_of(self, table: Table) -> None:
        # Everyone else waits behind it, so it gives up soon.
        self.run(Statement(text("SET LOCAL lock_timeout = '3s'")))
        self.run(Statement(text(f"LOCK TABLE {table.name}")))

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
        url = url.set(drivername="postgresql+psycopg", query=sessions.URL_DEFAULTS | dict(url.query))
        self._options = _DIALECT.create_connect_args(url)[1]
        self.engine = create_engine(url, creator=self._connect_for_migrations, poolclass=NullPool)
        self._threads = ThreadPoolExecutor(CONNECTIONS, "counterfoil-ledger")
        self._idle: deque[Pipeline] = deque()
        self._abandoned: deque[Row] = deque(maxlen=REMEMBERED_SESSIONS)
        self._outages = OutageLog()
        self._closed = threading.Event()
        self._closes_at = math.inf

    async def run(self, work: Callable[[Unit], T], *, writes: bool, slow: bool = False) -> T:
        try:
            value = await self._on_a_thread(work, writes, SLOW_UNIT_SECONDS if slow else UNIT_SECONDS)
        except Unavailable as error:
            self._outages.failed(error)
            raise
        self._outages.answered()
        return value

    def close(self) -> None:
        self._closes_at = time.monotonic() + CLOSING_SECONDS
        self._closed.set()
        self._threads.shutdown()
        self._close_idle()
        super().close()

    async def _on_a_thread(self, work: Callable[[Unit], T], writes: bool, seconds: float) -> T:
        asked_at = time.monotonic()

        def in_turn() -> T:
            if time.monotonic() > asked_at + QUEUE_SECONDS:
                raise Unavailable(f"No connection to the ledger came free in {QUEUE_SECONDS:g} s. {_REMEDY}")
            return self._retrying(work, writes, self._deadline(seconds))

        # In the caller's context, so that probes and log records keep their trace.
        job = self._threads.submit(contextvars.copy_context().run, in_turn)
        try:
            # A thread can't keep its deadline while it looks up a name or connects.
            async with asyncio.timeout(QUEUE_SECONDS + seconds):
                return await asyncio.wrap_future(job)
        except TimeoutError:
            # If the event loop was blocked, the answer may have come in time.
            if job.done() and not job.cancelled() and not isinstance(job.exception(), Overdue):
                return job.result()
        except Overdue:
            pass
        raise _silent_since(asked_at)

    def _deadline(self, seconds: float) -> Deadline:
        ends_at = time.monotonic() + seconds
        return lambda: min(ends_at, self._closes_at) - time.monotonic()

    def _retrying(self, work: Callable[[Unit], T], writes: bool, deadline: Deadline) -> T:
        for race in range(RACES):
            pipeline = self._take(deadline)
            try:
                self._prepare(pipeline)
                return _Unit(pipeline, writes).carry_out(work)
            except (errors.UniqueViolation, errors.DeadlockDetected, errors.SerializationFailure):
                if race == RACES - 1:
                    raise
            except errors.LockNotAvailable:
                raise Unavailable(
                    "The ledger answers, but another session has held a lock for too long. "
                    "Unless a migration is running, find it with pg_blocking_pids() and end it."
                ) from None
            except Overdue:
                # They lead to the same place, and each would take a whole deadline to find that out.
                self._close_idle()
                raise
            except (errors.OperationalError, errors.InternalError, errors.InterfaceError) as error:
                # After a restart every idle connection is dead. Each unit is safe to run again, even one
                # whose commit went through unheard.
                pipeline.close()
                if race == RACES - 1:
                    raise Unavailable(f"The ledger can't be used: {_cause(error)}. {_REMEDY}") from None
            finally:
                self._give_back(pipeline)
        raise AssertionError("unreachable")

    def _take(self, deadline: Deadline) -> Pipeline:
        if deadline() <= 0:
            raise Overdue
        with suppress(IndexError):
            pipeline = self._idle.pop()
            pipeline.deadline = deadline
            return pipeline
        try:
            return Pipeline(psycopg.connect(**self._options), deadline)
        except psycopg.Error as error:
            raise Unavailable(f"The ledger can't be reached: {_cause(error)}. {_REMEDY}") from None

    def _prepare(self, pipeline: Pipeline) -> None:
        if pipeline.session is None:
            identify = Query(sessions.IDENTIFY)
            pipeline.exchange([*map(Query, sessions.setup()), identify])
            [pipeline.session] = identify.rows
        if abandoned := self._abandoned.copy():
            # A server may forbid it, and then its own timeouts have to do.
            with suppress(errors.InsufficientPrivilege):
                pipeline.exchange(sessions.endings(abandoned))
            for each in abandoned:
                with suppress(ValueError):
                    self._abandoned.remove(each)

    def _give_back(self, pipeline: Pipeline) -> None:
        if pipeline.is_idle:
            self._idle.append(pipeline)
            return
        pipeline.close()
        if pipeline.session:
            self._abandoned.append(pipeline.session)

    def _close_idle(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def _connect_for_migrations(self) -> psycopg.Connection[Any]:
        connection = psycopg.connect(**self._options)
        threading.Thread(
            target=self._watch, args=[connection], name="counterfoil-ledger", daemon=True
        ).start()
        try:
            connection.execute("; ".join(sessions.setup()))
            connection.commit()
        except BaseException:
            connection.close()
            raise
        return connection

    def _watch(self, connection: psycopg.Connection[Any]) -> None:
        """A migration may take any time, as long as the server still answers on another connection."""
        while not self._closed.wait(UNIT_SECONDS) and not connection.closed:
            asked_at = time.monotonic()
            try:
                with closing(
                    Pipeline(psycopg.connect(**self._options), self._deadline(UNIT_SECONDS))
                ) as other:
                    other.exchange([Query("SELECT 1")])
            except (Overdue, errors.ConnectionTimeout):
                self._outages.failed(_silent_since(asked_at))
                sessions.cut(connection)
            except psycopg.Error:
                # A refusal, such as of one connection too many, is an answer.
                continue


def _silent_since(asked_at: float) -> Unavailable:
    return Unavailable(f"The ledger didn't answer in {time.monotonic() - asked_at:.0f} s. {_REMEDY}")


def _cause(error: Exception) -> str:
    return str(error).partition("\n")[0].rstrip(".")
