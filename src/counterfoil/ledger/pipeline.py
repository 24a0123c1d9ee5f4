"""Many statements to PostgreSQL in one round trip, through libpq's pipeline mode.

psycopg has a pipeline of its own, but polls the socket for each statement, and each poll gives up the GIL.
"""

import selectors
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import psycopg
from psycopg.adapt import PyFormat, Transformer
from psycopg.pq import ExecStatus, TransactionStatus
from psycopg.pq.abc import PGresult

from counterfoil.ledger.unit import Row

# A deadline can move closer during a wait, when the ledger is closed.
LOOK_SECONDS = 0.5

Deadline = Callable[[], float]
"""Gives the seconds that are left."""


class Overdue(Exception):
    """The deadline has passed. What was sent may still be carried out."""


@dataclass
class Query:
    sql: str
    values: Sequence[Any] = ()
    rows: list[Row] = field(default_factory=list)
    changed: int = 0
    done: bool = False


class Pipeline:
    """One connection, for one thread. Each statement is prepared the first time that it is sent."""

    def __init__(self, connection: psycopg.Connection[Any], deadline: Deadline) -> None:
        self.deadline = deadline
        self.session: Row | None = None
        """What the server knows it by."""
        self._connection, self._wire = connection, connection.pgconn
        self._types = Transformer(connection)
        self._prepared: dict[str, bytes] = {}
        self._selector = selectors.DefaultSelector()
        self._socket = self._selector.register(self._wire.socket, selectors.EVENT_READ).fd
        self._wire.enter_pipeline_mode()

    @property
    def is_idle(self) -> bool:
        """Whether it is alive, with no transaction open and no answer unread."""
        return self._wire.transaction_status == TransactionStatus.IDLE

    def exchange(self, queries: Sequence[Query]) -> None:
        """Raises the first error. The server skips whatever follows it, a COMMIT included."""
        if self.deadline() <= 0:
            raise Overdue
        texts = [
            self._types.dump_sequence(each.values, [PyFormat.TEXT] * len(each.values)) for each in queries
        ]
        names = dict(self._prepared)
        awaited: list[Query | str] = []
        for query, values in zip(queries, texts, strict=True):
            if query.sql not in names:
                names[query.sql] = b"counterfoil_%d" % len(names)
                self._wire.send_prepare(names[query.sql], query.sql.encode())
                awaited.append(query.sql)
            self._wire.send_query_prepared(names[query.sql], values)
            awaited.append(query)
        self._wire.pipeline_sync()
        while self._wire.flush():
            self._wait(selectors.EVENT_READ | selectors.EVENT_WRITE)

        *results, _sync = [self._result() for _ in range(len(awaited) + 1)]
        for each, result in zip(awaited, results, strict=True):
            _check(result)
            if isinstance(each, str):
                self._prepared[each] = names[each]
                continue
            each.done, each.changed = True, result.command_tuples or 0
            if result.ntuples:
                self._types.set_pgresult(result)
                each.rows = self._types.load_rows(0, result.ntuples, tuple)

    def close(self) -> None:
        self._selector.close()
        self._connection.close()

    def _result(self) -> PGresult:
        # libpq puts one None after each statement's result, and gives only None once the server has gone.
        for _ in range(2):
            while self._wire.is_busy():
                self._wait(selectors.EVENT_READ)
            if (result := self._wire.get_result()) is not None:
                return result
        raise psycopg.OperationalError("the server closed the connection")

    def _wait(self, events: int) -> None:
        self._selector.modify(self._socket, events)
        while not self._selector.select(min(self.deadline(), LOOK_SECONDS)):
            if self.deadline() <= 0:
                raise Overdue
        self._wire.consume_input()


def _check(result: PGresult) -> None:
    if result.status not in (ExecStatus.COMMAND_OK, ExecStatus.TUPLES_OK):
        error = psycopg.errors.error_from_result(result)
        # An error with no code is libpq's own, about the connection.
        raise error if error.sqlstate else psycopg.OperationalError(str(error))
