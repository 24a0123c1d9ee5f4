"""Statements as tools. Each commits together with a barrier row, which is the record that it happened."""

import contextlib
import inspect
import json
import math
import sqlite3
import typing
from collections.abc import Callable, Iterator
from typing import Any

import sqlalchemy as sa
from pydantic_core import to_json

import counterfoil as cf
from counterfoil._extras import extra
from counterfoil.connectors._shared import copy_signature, quoted
from counterfoil.model.values import Duration, seconds

__all__ = ["BARRIER", "Database"]

BARRIER = sa.Table(
    "counterfoil_barrier",
    sa.MetaData(),
    sa.Column("operation_key", sa.String(64), primary_key=True),
    # "done"; "undone"; or "barred", when the undo came first and the request must never run.
    sa.Column("state", sa.String(8), nullable=False),
    sa.Column("result", sa.Text),
    sa.Column("created_at", sa.DateTime(timezone=True), nullable=False, server_default=sa.func.now()),
)

# A serialization failure, a deadlock, and an exception raised by a deferred trigger.
_COMMIT_REFUSED = ("40001", "40P01", "P0")

_Statement = Callable[..., Any]


class Database:
    """One database, given as a SQLAlchemy URL or engine. The barrier table is made on first use."""

    def __init__(self, engine: str | sa.URL | sa.Engine) -> None:
        if not isinstance(engine, sa.Engine):
            url = sa.make_url(engine)
            if url.drivername in ("postgres", "postgresql"):
                url = url.set(drivername="postgresql+psycopg")
            with extra("postgres") if url.drivername == "postgresql+psycopg" else contextlib.nullcontext():
                engine = sa.create_engine(url, pool_pre_ping=True)
        self.engine = engine
        self._has_barrier = False

    def tool(self, *, timeout: Duration = 30, **contract: Any) -> Callable[[_Statement], cf.Tool]:
        """Make a tool of `def f(op, connection, ...)`, with its lookup. The keywords go to `cf.tool`."""

        def decorate(function: _Statement) -> cf.Tool:
            _require_statement(function)

            def send(op: cf.Operation, **args: Any) -> Any:
                return self._once(op.key, timeout, lambda connection: function(op, connection, **args))

            copy_signature(send, function, hide=(0, 1))
            tool = cf.tool(dedupes_for=cf.FOREVER, timeout=timeout, **contract)(send)
            return self._with_lookup(tool, timeout)

        return decorate

    def compensation(
        self, tool: cf.Tool, *, timeout: Duration = 30, **contract: Any
    ) -> Callable[[_Statement], cf.Tool]:
        """Undo a tool of this database with `def f(op, connection)`, which runs only if the tool did."""

        def decorate(function: _Statement) -> cf.Tool:
            _require_statement(function)

            def undo(op: cf.Operation) -> Any:
                def work(connection: sa.Connection) -> Any:
                    return function(op, connection) if _mark_undone(connection, op.undoes) else None

                return self._once(op.key, timeout, work)

            returns = typing.get_type_hints(function, include_extras=True).get("return", Any)
            copy_signature(undo, function, hide=(0, 1), returns=returns | None)
            compensation = tool.compensation(dedupes_for=cf.FOREVER, timeout=timeout, **contract)(undo)
            return self._with_lookup(compensation, timeout)

        return decorate

    def _with_lookup(self, tool: cf.Tool, timeout: Duration) -> cf.Tool:
        def find(op: cf.Operation) -> list[Any]:
            with self._connect(timeout) as connection:
                # A SELECT would miss a commit that is still on its way. An INSERT waits for it.
                return [] if _insert_barrier(connection, op.key) else [_recorded(connection, op.key)]

        tool.lookup(visible_within=0)(find)
        return tool

    def _once(self, key: str, timeout: Duration, work: Callable[[sa.Connection], Any]) -> Any:
        with contextlib.ExitStack() as stack:
            try:
                connection = stack.enter_context(self._connect(timeout))
                if not _insert_barrier(connection, key):
                    return _recorded(connection, key)
                with _forbid_commit(connection):
                    result = work(connection)
                _record(connection, key, result)
            except (cf.Rejected, cf.NotExecuted):
                raise
            except Exception as error:
                # No COMMIT was sent, so whatever went wrong, nothing happened.
                raise _before_commit(error) from error
            try:
                connection.commit()
            except sa.exc.DBAPIError as error:
                # SQLite's transaction outlives a failed COMMIT, and the pool's next user would commit it.
                connection.invalidate()
                # Only the server's own refusal shows that a COMMIT failed.
                if isinstance(error, sa.exc.IntegrityError) or _sqlstate(error).startswith(_COMMIT_REFUSED):
                    raise _before_commit(error) from error
                raise
            return result

    @contextlib.contextmanager
    def _connect(self, timeout: Duration) -> Iterator[sa.Connection]:
        """A connection in a transaction, which rolls back unless it is committed."""
        if not self._has_barrier:
            try:
                BARRIER.create(self.engine, checkfirst=True)
            except sa.exc.DBAPIError:
                # Another call may have made it at the same moment.
                if not sa.inspect(self.engine).has_table(BARRIER.name):
                    raise
            self._has_barrier = True
        with self.engine.connect() as connection:
            driver = connection.connection.dbapi_connection
            with contextlib.suppress(NotImplementedError):
                if driver and connection.dialect.detect_autocommit_setting(driver):
                    raise RuntimeError(
                        "The engine is in AUTOCOMMIT mode. Give Database one with transactions."
                    )
            if connection.dialect.name == "postgresql":
                # The second setting frees the barrier row of a worker that vanished in mid-transaction.
                connection.execute(
                    sa.text(
                        "SELECT set_config('statement_timeout', :ms, true),"
                        " set_config('idle_in_transaction_session_timeout', :ms, true)"
                    ),
                    {"ms": str(math.ceil(seconds(timeout) * 1000))},
                )
            yield connection


def _require_statement(function: _Statement) -> None:
    if inspect.iscoroutinefunction(function) or len(inspect.signature(function).parameters) < 2:
        raise TypeError(
            f"Write {function.__name__} as a plain `def {function.__name__}(op, connection, ...)`."
        )


def _insert_barrier(connection: sa.Connection, key: str) -> bool:
    """Insert the key's row, waiting for any other transaction that holds it. False if it is there."""
    try:
        connection.execute(BARRIER.insert(), {"operation_key": key, "state": "done"})
    except sa.exc.IntegrityError:
        connection.rollback()
        return False
    return True


def _record(connection: sa.Connection, key: str, result: Any) -> None:
    """Store the result in this transaction's own row, which is also the proof that it is still there."""
    # A row that another attempt has committed has a result, or is barred.
    ours = BARRIER.c.operation_key == key, BARRIER.c.state == "done", BARRIER.c.result.is_(None)
    stored = to_json(result, fallback=str).decode()
    if not connection.execute(BARRIER.update().where(*ours), {"result": stored}).rowcount:
        raise cf.NotExecuted(
            "The database rolled the transaction back, as a deadlock or ON CONFLICT ROLLBACK does, and the "
            "function went on. Nothing was kept. Let that error out of the function."
        )


def _recorded(connection: sa.Connection, key: str) -> Any:
    row = connection.execute(BARRIER.select().where(BARRIER.c.operation_key == key)).one()
    if row.state == "barred":
        raise cf.Rejected("This operation was undone before it arrived, so it never ran.")
    return json.loads(row.result or "null")


def _mark_undone(connection: sa.Connection, op: cf.Operation) -> bool:
    """Mark an operation as undone. False if there is nothing to undo, and then it can never run."""
    row = BARRIER.c.operation_key == op.key
    if connection.execute(
        BARRIER.update().where(row, BARRIER.c.state == "done"), {"state": "undone"}
    ).rowcount:
        return True
    state = connection.scalar(sa.select(BARRIER.c.state).where(row))
    if state in ("undone", "barred"):
        return False
    try:
        connection.execute(BARRIER.insert(), {"operation_key": op.key, "state": "barred"})
    except sa.exc.IntegrityError:
        raise cf.NotExecuted("The operation committed while its undo was starting.", retry_after=0) from None
    if op.result is not None or op.reference is not None:
        raise cf.Rejected(
            f"The operation has a result, but {BARRIER.name} has no row for {op.key}, so its write may "
            "stand. Check the database, and reverse it by hand if so."
        )
    return False


@contextlib.contextmanager
def _forbid_commit(connection: sa.Connection) -> Iterator[None]:
    """The user's function must not commit or roll back: its statements go with the barrier row."""
    message = "A SQL tool must not commit or roll back. Raise cf.Rejected to give up."

    def refuse(connection: sa.Connection) -> None:
        # Closing it makes the server roll back, even if the function swallows this error.
        connection.invalidate()
        raise cf.Rejected(message)

    def begin_again(connection: sa.Connection, cursor: Any, *_: Any) -> None:
        # Once SQLite has rolled back by itself, it would commit some statements as they run.
        if isinstance(cursor, sqlite3.Cursor) and not cursor.connection.in_transaction:
            cursor.execute("BEGIN")

    transaction = connection.get_transaction()
    sa.event.listen(connection, "commit", refuse)
    sa.event.listen(connection, "before_cursor_execute", begin_again)
    try:
        yield
    finally:
        sa.event.remove(connection, "commit", refuse)
        sa.event.remove(connection, "before_cursor_execute", begin_again)
    if not (transaction and transaction.is_active):
        raise cf.Rejected(message)


def _sqlstate(error: sa.exc.DBAPIError) -> str:
    return getattr(error.orig, "sqlstate", None) or getattr(error.orig, "pgcode", None) or ""


def _before_commit(error: Exception) -> Exception:
    # The driver's own words: SQLAlchemy's would add the statement's parameters.
    cause = getattr(error, "orig", None) or error
    reason = f"Rolled back: {type(cause).__name__}: {quoted(cause)}"
    transient = (sa.exc.OperationalError, sa.exc.InterfaceError, sa.exc.TimeoutError, OSError)
    if isinstance(error, transient) or getattr(error, "connection_invalidated", False):
        return cf.NotExecuted(reason)
    return cf.Rejected(reason)
