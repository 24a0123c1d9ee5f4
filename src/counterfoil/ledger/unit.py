"""A unit of work: one database transaction, with no network call inside it.

Statements are SQLAlchemy's, compiled once for each dialect and run by the driver itself, which costs a
fraction of what building and running them afresh does.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple, TypeVar

from sqlalchemy import ClauseElement, Dialect, Engine, Table, bindparam

from counterfoil.model.keyring import Keyring

T = TypeVar("T")
Row = tuple[Any, ...]
Later = Callable[[], list[Row]]


class Compiled(NamedTuple):
    sql: str
    constants: dict[str, Any]
    names: Sequence[str]
    """Its parameters in order, where the dialect numbers them."""


class Statement:
    def __init__(self, clause: ClauseElement) -> None:
        self._clause = clause
        self._compiled: dict[str, Compiled] = {}

    def for_dialect(self, dialect: Dialect) -> Compiled:
        if dialect.name not in self._compiled:
            compiled: Any = self._clause.compile(dialect=dialect)
            constants = {name: bind.value for bind, name in compiled.bind_names.items() if not bind.required}
            self._compiled[dialect.name] = Compiled(str(compiled), constants, compiled.positiontup or ())
        return self._compiled[dialect.name]


class Unit(ABC):
    """Statements run in the order given, but perhaps not until one's rows are needed. Errors come then."""

    keyring: Keyring
    stored_keys: Callable[[], str | None]
    """The setting that says which key to write under. Its ledger gives a unit these two."""

    def __init__(self, writes: bool) -> None:
        self.writes = writes
        self.keep = True
        """Set it to False to roll everything back."""
        self.on_commit: list[Callable[[], None]] = []

    @abstractmethod
    def run_many(self, statement: Statement, rows: Sequence[Mapping[str, Any]]) -> None: ...

    @abstractmethod
    def changed(self, statement: Statement, **values: Any) -> int:
        """Run it now, and say how many rows it changed."""

    @abstractmethod
    def later(self, statement: Statement, **values: Any) -> Later:
        """A query whose rows aren't needed yet, so that it can share a round trip with the next."""

    @abstractmethod
    def clock(self) -> Callable[[], float]:
        """`now`, as a query for later."""

    @abstractmethod
    def guard(self, names: Iterable[str]) -> None:
        """Keep other writers off these names until this unit ends."""

    @abstractmethod
    def outwait_readers_of(self, table: Table) -> None:
        """Wait until the writers that have read this table have ended, and keep others off it."""

    @abstractmethod
    def end(self, commit: bool) -> None: ...

    def now(self) -> float:
        """The ledger's clock: with PostgreSQL, the server's, so that workers' clocks needn't agree."""
        return self.clock()()

    def run(self, statement: Statement, **values: Any) -> None:
        self.run_many(statement, [values])

    def rows(self, statement: Statement, **values: Any) -> list[Row]:
        return self.later(statement, **values)()

    def value(self, statement: Statement, **values: Any) -> Any:
        found = self.rows(statement, **values)
        return found[0][0] if found else None

    def carry_out(self, work: Callable[["Unit"], T]) -> T:
        try:
            value = work(self)
            self.end(self.keep)
        except BaseException:
            with suppress(Exception):
                self.end(False)
            raise
        for then in self.on_commit if self.keep else ():
            then()
        return value


class Database(ABC):
    engine: Engine
    """For migrations."""

    @abstractmethod
    async def run(self, work: Callable[[Unit], T], *, writes: bool, slow: bool = False) -> T:
        """`work` may be run more than once. Raises Unavailable if the database is, or takes too long.

        A unit that raised Unavailable may still have been committed. A `slow` one is given longer.
        """

    async def clear_log(self) -> None:  # noqa: B027
        """Drop the earlier versions of rows that the database's own log holds, if it can."""

    def close(self) -> None:
        self.engine.dispose()


def insert_into(table: Table, *, without: str = "") -> Statement:
    values: dict[str, Any] = {each.name: bindparam(each.name) for each in table.c if each.name != without}
    return Statement(table.insert().inline().values(values))


@cache
def update_by_id(table: Table, columns: tuple[str, ...]) -> Statement:
    values: dict[str, Any] = {name: bindparam(name) for name in columns}
    return Statement(table.update().where(table.c.id == bindparam("id")).values(values))


def unbroken_runs(ids: Sequence[int]) -> list[dict[str, int]]:
    """For removing the rows of a queue that were read: a gap in their ids may be a row that commits later."""
    runs: list[dict[str, int]] = []
    for each in ids:
        if runs and runs[-1]["last"] + 1 == each:
            runs[-1]["last"] = each
        else:
            runs.append({"first": each, "last": each})
    return runs


def for_tenant(query: Any, table: Table) -> dict[bool, Statement]:
    """A query for every tenant (under False), and for the one given as `tenant` (under True)."""
    return {False: Statement(query), True: Statement(query.where(table.c.tenant == bindparam("tenant")))}
