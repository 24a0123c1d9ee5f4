"""Pruned transactions, in tables of their own that take a tenth of the room. This is a stored format.

A stub has columns for what finds it and for what the SQL views show. Its body is still the whole of the blank
record, deflated against the words that such records share and against those columns, so that nothing is
stored twice. A stub never changes: if its transaction does, it goes back into the ordinary tables.
"""

import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from pydantic_core import from_json, to_json
from sqlalchemy import ColumnElement, Select, bindparam, func, select

from counterfoil.core.facts import Facts, Holder, op_id
from counterfoil.ledger import tables
from counterfoil.ledger.unit import Row, Statement, Unit, insert_into
from counterfoil.model.identifiers import ERASED_PREFIX, erased_intent, tenant_of, workflow_id
from counterfoil.model.op_record import Op
from counterfoil.model.records import Tx
from counterfoil.model.values import Message

SERIES_CHARS = 16

_COMMON_TX = (
    '"sealed":true,"turn":{"reason":"(erased)"},"undos":[{"choice":"undo","at":"by":"workflow":'
    '"counterfoil::superseded::"denials":["A person refused this before, in words that have been erased."],'
    '"is_pruned":true,"decisions":[["gate","approve","'
)
_COMMON_OP = (
    '"role":"undo.2","parent":"op_"reported":"COMMITTED""reason":"not sent, since (erased)","replays":"op_'
    '"provisional_terms":"sketch":{"final":false,"fingerprint":""effect":"read_only""effect":"idempotent"'
    '"identity":"transaction""identity_for":"shape":"setter""shape":"repeatable""method":"lookup"'
    '"request":"(erased)","approved_by":""effect":"irreversible""verified":true,"after":["'
    '"effect":"compensatable","identity":["_id"]},"terms":{"identity":"'
)

_s, _o = tables.stubs, tables.stub_operations
_HEX = {"id": "op_", "tx": "tx_", "parent": "op_", "replays": "op_", "key": "cf_"}
_ADD, _ADD_OP = insert_into(_s), insert_into(_o)
_REMOVE = {table: Statement(table.delete().where(table.c.id == bindparam("id"))) for table in (_s, _o)}
_by = {
    "id": select(_s).where(_s.c.id == bindparam("name")),
    "workflow": select(_s).where(
        _s.c.intent == bindparam("name"),
        _s.c.is_superseded == 0,
        func.coalesce(_s.c.tenant, "") == bindparam("tenant"),
    ),
}
_HEADS = {
    (by, locks): Statement(query.with_for_update() if locks else query)
    for by, query in _by.items()
    for locks in (False, True)
}
_OPERATION = Statement(select(_o).where(_o.c.id == bindparam("id")))


def holders_where(*conditions: ColumnElement[bool]) -> Select[Any]:
    """A query whose rows are for `holders_in`."""
    return select(*_o.c, *_s.c).join(_s, _s.c.id == _o.c.tx).where(*conditions)


def holders_in(rows: Iterable[Row]) -> list[Holder]:
    txs = ((row, record(row[len(_o.c) :])) for row in rows)
    return [Holder(_op_of(row[: len(_o.c)], tx), tx) for row, tx in txs]


def as_bytes(name: str | None, prefix: str) -> bytes:
    """What isn't one of our ids matches no row."""
    with suppress(ValueError):
        if name and prefix + (raw := bytes.fromhex(name.removeprefix(prefix))).hex() == name:
            return raw
    return b""


def find_later(unit: Unit, by: str, name: str, *, lock: bool) -> Callable[[], Row | None]:
    """`by` is "id" or "workflow"."""
    raw = as_bytes(name, "tx_") if by == "id" else as_bytes(erased_intent(name), ERASED_PREFIX)
    rows = unit.later(_HEADS[by, lock], name=raw, tenant=tenant_of(name) or "")
    return lambda: next(iter(rows()), None)


def record(head: Row) -> Tx:
    return _tx_of(head)[0]


def load(unit: Unit, head: Row) -> Facts:
    tx, version, count = _tx_of(head)
    f = Facts(tx)
    asked = [unit.later(_OPERATION, id=as_bytes(op_id(tx.id, seq), "op_")) for seq in range(1, count + 1)]
    for rows in asked:
        f.index(_op_of(rows()[0], tx))
    f.version, f.stored_tx, f.is_stub = version, tx, True
    return f


def add(unit: Unit, f: Facts) -> None:
    tx = f.tx
    assert tx.erased
    decisions = [*tx.erased.decisions, *(("undo", each.choice, each.by, each.at) for each in tx.undos)]
    row: Message = {
        "id": as_bytes(tx.id, "tx_"),
        "intent": as_bytes(tx.intent, ERASED_PREFIX),
        "is_superseded": int(tx.workflow != workflow_id(tx.tenant, tx.intent)),
        "tenant": tx.tenant,
        "agent": tx.agent,
        "status": tx.status.value,
        "created_at": _microseconds(tx.created_at),
        "ended_at": _microseconds(tx.ended_at),
        "erased_at": _microseconds(tx.erased.at),
        "decisions": to_json(decisions).decode() if decisions else None,
    }
    whole = f"[{tx.model_dump_json(exclude_defaults=True)},{f.version + 1},{len(f.ops)}]"
    unit.run(_ADD, **row, body=_deflated(whole, _words_of_tx(row)))
    unit.run_many(_ADD_OP, [_row_of(op, tx) for op in f.ops.values()])


def remove(unit: Unit, tx: str, ops: Iterable[Op]) -> None:
    unit.run(_REMOVE[_s], id=as_bytes(tx, "tx_"))
    unit.run_many(_REMOVE[_o], [{"id": as_bytes(op.id, "op_")} for op in ops])


def _row_of(op: Op, tx: Tx) -> Message:
    binding, money, is_own = op.binding, op.terms.amount, op.binding.replays is None
    row: Message = {
        "id": op.id,
        "tx": tx.id,
        "name": op.name,
        "role": None if op.role == "step" else op.role,
        "parent": op.parent,
        "agent": None if op.agent == tx.agent else op.agent,
        "state": op.state.value,
        "series": op.terms.identity and op.terms.identity[:SERIES_CHARS],
        "generation": binding.generation,
        "key": binding.key if is_own else None,
        "reference": op.outcome.reference if is_own and not op.is_read else None,
        "replays": binding.replays,
        "amount": money and str(money.value),
        "currency": money and money.currency,
        "approved_by": ", ".join(op.approval.approvers) or op.approval.by,
        "requested_at": _microseconds(op.requested_at),
        "confirmed_at": _microseconds(op.outcome.confirmed_at),
    }
    row |= {name: row[name] and as_bytes(row[name], prefix) for name, prefix in _HEX.items()}
    # Sorted, since the order of a row's fields otherwise follows from that of a set.
    whole = to_json(dict(sorted(from_json(op.to_row()).items()))).decode()
    return row | {"body": _deflated(whole, _words_of_op(row, tx))}


def _tx_of(head: Row) -> tuple[Tx, int, int]:
    row = dict(zip(_s.c.keys(), head, strict=True))
    tx, version, count = from_json(_inflated(row["body"], _words_of_tx(row)))
    return Tx.model_validate(tx), version, count


def _op_of(found: Row, tx: Tx) -> Op:
    row = dict(zip(_o.c.keys(), found, strict=True))
    return Op.from_row(_inflated(row["body"], _words_of_op(row, tx)))


def _words_of_tx(row: Message) -> str:
    """The record as it most likely is, given its columns. Change a letter, and no stub can be read."""
    intent = ERASED_PREFIX + row["intent"].hex()
    return _COMMON_TX + (
        f'"decisions":{row["decisions"]}"tenant":"{row["tenant"]}",[{{"id":"tx_{row["id"].hex()}",'
        f'"workflow":"{workflow_id(row["tenant"], intent)}","intent":"{intent}","agent":"{row["agent"]}",'
        f'"created_at":{_seconds(row["created_at"])},"plan_hash":"","status":"{row["status"]}",'
        f'"ended_at":{_seconds(row["ended_at"])},"active":false,'
        f'"erased":{{"at":{_seconds(row["erased_at"])},"is_pruned":true}}}},'
    )


def _words_of_op(row: Message, tx: Tx) -> str:
    """Likewise."""
    assert tx.erased
    named = {name: prefix + (row[name] or b"").hex() for name, prefix in _HEX.items()}
    name, at, reference = row["name"], _seconds(row["requested_at"]), row["reference"]
    return _COMMON_OP + (
        f'{named["parent"]}{named["replays"]}"approved_by":"{row["approved_by"]}",'
        f'{{"agent":"{row["agent"] or tx.agent}","attempt":1,"bound_at":{at},'
        f'"confirmed_at":{_seconds(row["confirmed_at"])},"contract":{{"name":"{name}","effect":"compensatable",'
        f'"identity":[""]}},"created_at":{at},"erased_at":{tx.erased.at},"first_sent":{at},'
        f'"generation":{row["generation"]},"id":"{named["id"]}","is_pruned":true,"key":"{named["key"]}",'
        f'"method":"response","reference":"{reference}","role":"step.2","seen":["{reference}"],"seq":1,'
        f'"started":true,"state":"{row["state"]}","step":"{name}-1","terms":{{"identity":"{row["series"]}",'
        f'"amount":{{"value":"{row["amount"]}","currency":"{row["currency"]}"}},"fingerprint":""}},"tool":"{name}"}}'
    )


def _microseconds(at: float | None) -> int | None:
    """A body can be read only with the very same columns, and a float may not survive a dump exactly."""
    return None if at is None else round(at * 1e6)


def _seconds(microseconds: int | None) -> float:
    return (microseconds or 0) / 10**6


def _deflated(text: str, words: str) -> bytes:
    packer = zlib.compressobj(9, wbits=-zlib.MAX_WBITS, zdict=words.encode())
    return packer.compress(text.encode()) + packer.flush()


def _inflated(body: bytes, words: str) -> str:
    return zlib.decompressobj(-zlib.MAX_WBITS, words.encode()).decompress(body).decode()
