"""The ledger's tables. Each record is whole in `body`, as JSON; the other columns are for finding it.

A change here needs a migration: see CONTRIBUTING.md.
"""

from typing import Any

from sqlalchemy import BigInteger, Double, Identity, Index, Integer, LargeBinary, Table, Text, text
from sqlalchemy.orm import registry
from sqlmodel import Field, SQLModel


# A registry of their own keeps these out of an application's `SQLModel.metadata`.
class Row(SQLModel, registry=registry()):
    pass


def _text(**options: Any) -> Any:
    return Field(sa_type=Text, **options)


def _time(**options: Any) -> Any:
    return Field(sa_type=Double, **options)


def _bytes(**options: Any) -> Any:
    return Field(sa_type=LargeBinary, **options)


def _serial(**options: Any) -> Any:
    return Field(primary_key=True, sa_type=BigInteger().with_variant(Integer, "sqlite"), **options)


def _index(table: str, *columns: str, where: str | None = None, unique: bool = False) -> Index:
    only = None if where is None else text(where)
    name = "_".join(["counterfoil", table, "by", *columns])
    return Index(name, *columns, unique=unique, sqlite_where=only, postgresql_where=only)


class Setting(Row, table=True):
    __tablename__ = "counterfoil_settings"
    name: str = _text(primary_key=True)
    value: str = _text()


class Transaction(Row, table=True):
    __tablename__ = "counterfoil_transactions"
    __table_args__ = (
        _index("transactions", "workflow", unique=True),
        _index("transactions", "created_at", "id"),
        _index("transactions", "status", "created_at", "id"),
        _index("transactions", "agent", "created_at", "id"),
        _index("transactions", "tenant", "created_at", "id", where="tenant IS NOT NULL"),
        _index("transactions", "active_at", where="active_at IS NOT NULL"),
    )
    id: str = _text(primary_key=True)
    workflow: str = _text()
    tenant: str | None = _text()
    agent: str = _text()
    status: str = _text()
    created_at: float = _time()
    active_at: float | None = _time()
    """When it last changed, if it needs a workflow."""
    version: int
    body: str = _text()


class Operation(Row, table=True):
    __tablename__ = "counterfoil_operations"
    __table_args__ = (
        _index("operations", "tx", "version"),
        _index("operations", "identity", "generation", where="generation IS NOT NULL", unique=True),
        _index("operations", "key", where="key IS NOT NULL"),
        _index("operations", "reference", where="reference IS NOT NULL"),
        _index("operations", "replays", where="replays IS NOT NULL"),
        _index("operations", "open_since", where="open_since IS NOT NULL"),
        _index("operations", "recheck_at", where="recheck_at IS NOT NULL"),
    )
    id: str = _text(primary_key=True)
    tx: str = _text()
    seq: int
    version: int
    tenant: str | None = _text()
    tool: str = _text()
    state: str = _text()
    identity: str | None = _text()
    generation: int | None
    key: str | None = _text()
    """Its own key: None for a replay."""
    reference: str | None = _text()
    replays: str | None = _text()
    sent_at: float | None = _time()
    open_since: float | None = _time()
    """When it was first sent, while its outcome is open."""
    recheck_at: float | None = _time()
    recovery: str | None = _text()
    complete: int | None
    """Whether it had a full recovery contract, if it is a step that was sent."""
    body: str = _text()


class Journal(Row, table=True):
    __tablename__ = "counterfoil_journal"
    __table_args__ = (_index("journal", "tx", "id"),)
    id: int = _serial()
    tx: str = _text()
    at: float = _time()
    kind: str = _text()
    op: str | None = _text()
    text: str = _text()


class _Awaited(Row):
    id: str = _text(primary_key=True)
    tx: str = _text()
    version: int
    tenant: str | None = _text()
    due_at: float | None = _time()
    """None once it is decided."""
    body: str = _text()


class Gate(_Awaited, table=True):
    __tablename__ = "counterfoil_gates"
    __table_args__ = (_index("gates", "tx"), _index("gates", "due_at", "id", where="due_at IS NOT NULL"))


class Case(_Awaited, table=True):
    __tablename__ = "counterfoil_cases"
    __table_args__ = (_index("cases", "tx"), _index("cases", "due_at", "id", where="due_at IS NOT NULL"))


class Evidence(Row, table=True):
    __tablename__ = "counterfoil_evidence"
    __table_args__ = (
        _index("evidence", "reference", where="op IS NULL"),
        _index("evidence", "received_at", "id", where="op IS NULL"),
        _index("evidence", "op", where="op IS NOT NULL"),
    )
    id: str = _text(primary_key=True)
    tenant: str | None = _text()
    key: str | None = _text()
    reference: str | None = _text()
    received_at: float = _time()
    op: str | None = _text()
    """None until it is matched."""
    body: str = _text()


class Lock(Row, table=True):
    __tablename__ = "counterfoil_locks"
    __table_args__ = (_index("locks", "tx"),)
    name: str = _text(primary_key=True)
    tx: str = _text()


class Spending(Row, table=True):
    __tablename__ = "counterfoil_spending"
    bucket: str = _text(primary_key=True)
    slot: int = Field(primary_key=True, sa_type=BigInteger)
    units: int = Field(sa_type=BigInteger)


class Posting(Row, table=True):
    __tablename__ = "counterfoil_postings"
    __table_args__ = (_index("postings", "op"),)
    id: int = _serial()
    op: str = _text()
    tenant: str | None = _text()
    at: float = _time()
    account: str = _text()
    currency: str = _text()
    amount: str = _text()
    """A decimal as text, since SQLite would round a number."""


class Total(Row, table=True):
    __tablename__ = "counterfoil_totals"
    tenant: str = _text(primary_key=True)
    """Empty for the whole ledger."""
    measure: str = _text(primary_key=True)
    label: str = _text(primary_key=True)
    amount: str = _text()


class Delta(Row, table=True):
    """Adds `amount` to a total, `times` times. Triggers write these."""

    __tablename__ = "counterfoil_deltas"
    id: int = _serial(sa_column_args=[Identity()])
    tenant: str | None = _text()
    measure: str = _text()
    label: str = _text()
    amount: str = _text()
    times: int = Field(sa_type=BigInteger)


class Tool(Row, table=True):
    __tablename__ = "counterfoil_tools"
    name: str = _text(primary_key=True)
    identity: str | None = _text()
    paused_by: str | None = _text()


class Word(Row, table=True):
    """The search index: see ledger/search.py."""

    __tablename__ = "counterfoil_words"
    __table_args__ = ({"sqlite_with_rowid": False},)
    word: int = Field(primary_key=True, sa_type=BigInteger)
    at: float = _time(primary_key=True)
    op: str = _text(primary_key=True)


class Indexed(Row, table=True):
    """The entries that an operation has in the search index, so that they can be removed."""

    __tablename__ = "counterfoil_indexed"
    op: str = _text(primary_key=True)
    at: float = _time()
    words: bytes = _bytes()
    """Eight bytes each, big-endian."""


class Unindexed(Row, table=True):
    """An operation that has changed since its words were stored. Only triggers write these."""

    __tablename__ = "counterfoil_unindexed"
    id: int = _serial(sa_column_args=[Identity()])
    op: str = _text()


class Halt(Row, table=True):
    __tablename__ = "counterfoil_halts"
    id: str = _text(primary_key=True)
    agent: str = _text()
    tenant: str | None = _text()
    body: str = _text()


class Recall(Row, table=True):
    __tablename__ = "counterfoil_recalls"
    __table_args__ = (
        _index("recalls", "started_at", "id", where="started_at IS NOT NULL"),
        _index("recalls", "previewed_at", where="ended_at IS NULL"),
    )
    id: str = _text(primary_key=True)
    tenant: str | None = _text()
    previewed_at: float = _time()
    started_at: float | None = _time()
    ended_at: float | None = _time()
    body: str = _text()


class RecallItem(Row, table=True):
    __tablename__ = "counterfoil_recall_items"
    __table_args__ = (_index("recall_items", "recall", "stage", "place"),)
    recall: str = _text(primary_key=True)
    place: int = Field(primary_key=True)
    stage: str = _text()
    look_at: float | None = _time()
    body: str = _text()


class Erasure(Row, table=True):
    __tablename__ = "counterfoil_erasures"
    __table_args__ = (
        _index("erasures", "started_at", "id"),
        _index("erasures", "leased_until", where="leased_until IS NOT NULL"),
    )
    id: str = _text(primary_key=True)
    tenant: str | None = _text()
    started_at: float = _time()
    leased_until: float | None = _time()
    """None once it has ended."""
    body: str = _text()


class Stub(Row, table=True):
    """A pruned transaction: see ledger/stubs.py. Ids and keys are bytes, and times are microseconds."""

    __tablename__ = "counterfoil_stubs"
    __table_args__ = (_index("stubs", "intent"), {"sqlite_with_rowid": False})
    id: bytes = _bytes(primary_key=True)
    intent: bytes = _bytes()
    is_superseded: int
    tenant: str | None = _text()
    agent: str = _text()
    status: str = _text()
    created_at: int = Field(sa_type=BigInteger)
    ended_at: int = Field(sa_type=BigInteger)
    erased_at: int = Field(sa_type=BigInteger)
    decisions: str | None = _text()
    body: bytes = _bytes()


class StubOperation(Row, table=True):
    __tablename__ = "counterfoil_stub_operations"
    __table_args__ = (
        _index("stub_operations", "series", "generation", where="generation IS NOT NULL"),
        _index("stub_operations", "key", where="key IS NOT NULL"),
        _index("stub_operations", "reference", where="reference IS NOT NULL"),
        _index("stub_operations", "replays", where="replays IS NOT NULL"),
    )
    id: bytes = _bytes(primary_key=True)
    tx: bytes = _bytes()
    name: str = _text()
    role: str | None = _text()
    """None for a step."""
    parent: bytes | None = _bytes()
    agent: str | None = _text()
    """None if it is the transaction's."""
    state: str = _text()
    series: str | None = _text()
    """The start of its identity."""
    generation: int | None
    key: bytes | None = _bytes()
    reference: str | None = _text()
    replays: bytes | None = _bytes()
    amount: str | None = _text()
    currency: str | None = _text()
    approved_by: str | None = _text()
    requested_at: int = Field(sa_type=BigInteger)
    confirmed_at: int | None = Field(sa_type=BigInteger)
    body: bytes = _bytes()


class PostingSum(Row, table=True):
    """The postings of pruned operations, added up for each day in UTC."""

    __tablename__ = "counterfoil_posting_sums"
    __table_args__ = ({"sqlite_with_rowid": False},)
    day: int = Field(primary_key=True)
    tenant: str = _text(primary_key=True)
    """Empty for none."""
    tool: str = _text(primary_key=True)
    account: str = _text(primary_key=True)
    currency: str = _text(primary_key=True)
    amount: str = _text()


class Request(Row, table=True):
    """How a recent request ended. Its id is a hash, and its time is by a worker's clock."""

    __tablename__ = "counterfoil_requests"
    __table_args__ = (_index("requests", "at"), {"sqlite_with_rowid": False})
    id: str = _text(primary_key=True)
    ending: str = _text()
    at: float = _time()


def _table(model: Any) -> Table:
    return Row.metadata.tables[str(model.__tablename__)]


settings, transactions, operations, journal = map(_table, (Setting, Transaction, Operation, Journal))
gates, cases, evidence, locks = map(_table, (Gate, Case, Evidence, Lock))
spending, postings, tools, requests = map(_table, (Spending, Posting, Tool, Request))
totals, deltas, words, indexed, unindexed = map(_table, (Total, Delta, Word, Indexed, Unindexed))
halts, recalls, recall_items = map(_table, (Halt, Recall, RecallItem))
erasures, stubs, stub_operations, posting_sums = map(_table, (Erasure, Stub, StubOperation, PostingSum))
