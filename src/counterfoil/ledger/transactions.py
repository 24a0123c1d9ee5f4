"""Loading one transaction's facts, and storing what changed.

A writer locks the transaction's row first, so each change is a compare-and-set on all of its facts:
a claim and a turn can't pass each other.
"""

from collections.abc import Callable

from sqlalchemy import Table, bindparam, select

from counterfoil.core.facts import Facts, Rules
from counterfoil.ledger import halts, operations, postings, registry, stubs, tables, totals
from counterfoil.ledger.ledger import Ledger
from counterfoil.ledger.sealing import PREFIX, opened, sealed
from counterfoil.ledger.shared import Shared
from counterfoil.ledger.unit import Row, Statement, Unit, for_tenant, insert_into, update_by_id
from counterfoil.model.identifiers import erased_workflow
from counterfoil.model.op_record import Op
from counterfoil.model.records import CaseRecord, GateRecord, Tx
from counterfoil.model.values import Frozen, Message

_t, _j = tables.transactions, tables.journal


def _since(table: Table) -> Statement:
    changed = select(table.c.body).where(
        table.c.tx == bindparam("tx"), table.c.version > bindparam("version")
    )
    return Statement(changed.order_by(table.c.seq if "seq" in table.c else table.c.id))


_head = select(
    _t.c.id, _t.c.workflow, _t.c.version, _t.c.body, registry.ANY_PAUSED, registry.EVER_RESTORED, halts.ANY
)
_HEADS = {
    (column, writes): Statement(query.with_for_update() if writes else query)
    for column in ("id", "workflow")
    for query in [_head.where(_t.c[column].in_([bindparam("name"), bindparam("erased")]))]
    for writes in (False, True)
}
_OPS, _GATES, _CASES = map(_since, (tables.operations, tables.gates, tables.cases))
_INSERTS = {table: insert_into(table) for table in (_t, tables.operations, tables.gates, tables.cases)}
_APPEND = insert_into(_j, without="id")
_JOURNAL = Statement(
    select(_j.c.id, _j.c.at, _j.c.kind, _j.c.op, _j.c.text)
    .where(_j.c.tx == bindparam("tx"), _j.c.id > bindparam("after"))
    .order_by(_j.c.id)
    .limit(bindparam("most"))
)
_OWNER = {
    kind: for_tenant(select(table.c.tx).where(table.c.id == bindparam("id")), table)
    for kind, table in (("gate", tables.gates), ("case", tables.cases))
}


def load(ledger: Ledger, unit: Unit, rules: Rules, by: str, name: str) -> Facts | None:
    """`by` is "id" or "workflow". The caller of a unit that writes must `store` what it loads."""
    head = _head_later(unit, by, name, lock=unit.writes)
    # Read once the row is locked, so that a transaction's changes are in order of time.
    clock = unit.clock()
    if (found := head()) is None:
        # In this order, it is seen even if it is moving between the two.
        stub = stubs.find_later(unit, by, name, lock=unit.writes)
        head, clock = _head_later(unit, by, name, lock=unit.writes), unit.clock()
        if pruned := stub():
            return _attach(ledger, Shared(unit, ledger.id), rules, stubs.load(unit, pruned), clock())
        if (found := head()) is None:
            return None
    tx, _, version, body, any_paused, restored, any_halted = found
    f = ledger.take(tx)
    if f is None or f.version != version:
        stored = Tx.model_validate_json(body)
        # Cached facts can be ahead of a reader's snapshot, or of a ledger that was restored.
        f = Facts(stored) if f is None or f.version > version or f.tx.erased != stored.erased else f
        f.tx = stored
        for (each,) in unit.rows(_OPS, tx=tx, version=f.version):
            f.index(Op.from_row(opened(unit, each)))
        for statement, record in ((_GATES, GateRecord), (_CASES, CaseRecord)):
            for (each,) in unit.rows(statement, tx=tx, version=f.version):
                f.index_awaited(record.model_validate_json(opened(unit, each)))
    f.version, f.stored_tx = version, f.tx
    shared = Shared(unit, ledger.id, any_paused=any_paused, restored=restored, any_halted=any_halted)
    return _attach(ledger, shared, rules, f, clock())


def _head_later(unit: Unit, by: str, name: str, *, lock: bool) -> Callable[[], Row | None]:
    """An intent still finds its transaction once that has been erased, and is known by a hash."""
    rows = unit.later(_HEADS[by, lock], name=name, erased=erased_workflow(name) if by == "workflow" else name)
    # There are two only if a worker of 0.1.0 has taken the intent for a new one.
    return lambda: min(rows(), key=lambda row: row[1] != name, default=None)


def create(ledger: Ledger, unit: Unit, rules: Rules, tx: Tx) -> Facts:
    f = _attach(ledger, Shared(unit, ledger.id), rules, Facts(tx), unit.now())
    f.tx = tx.but(created_at=f.now)
    return f


def store(unit: Unit, f: Facts) -> None:
    if f.tx is f.stored_tx and not (f.stored_ops or f.stored_awaited or f.entries):
        return
    if f.is_stub:
        _revive(unit, f)
    tx, version = f.tx, f.version + 1
    own = {"tx": tx.id, "tenant": tx.tenant}
    always: Message = {"version": version, "active_at": f.now if tx.active else None}
    if tx is not f.stored_tx:
        always["body"] = _body(tx)
    _write(unit, _t, _columns(f.stored_tx) if f.stored_tx else None, _columns(tx), always)

    changed = [(before, f.ops[each]) for each, before in f.stored_ops.items()]
    # One that gives a generation up goes before the one that may take it.
    changed.sort(key=lambda pair: (pair[0] is None, pair[1].binding.generation is not None))
    for before, op in changed:
        stored = own | operations.columns(before) if before else None
        always = {"version": version, "body": sealed(unit, tables.operations, op.to_row())}
        _write(unit, tables.operations, stored, own | operations.columns(op), always)
    postings.post(unit, f, changed)

    for table, records in ((tables.gates, f.gates), (tables.cases, f.cases)):
        for each in (records[name] for name in f.stored_awaited if name in records):
            due = f.deadline(each) if isinstance(each, GateRecord) else each.due_at
            row = own | {"id": each.id}
            body = sealed(unit, table, _body(each))
            always = {"version": version, "body": body, "due_at": None if each.decision else due}
            _write(unit, table, row if f.stored_awaited[each.id] else None, row, always)
    unit.run_many(_APPEND, [entry.__dict__ | {"tx": tx.id} for entry in f.entries])
    f.version, f.stored_tx, f.stored_ops, f.stored_awaited, f.entries = version, tx, {}, {}, []


def record(unit: Unit, by: str, name: str) -> Tx | None:
    """Without its operations, and with no lock."""
    if found := _head_later(unit, by, name, lock=False)():
        return Tx.model_validate_json(found[3])
    return stubs.record(stub) if (stub := stubs.find_later(unit, by, name, lock=False)()) else None


def exists(unit: Unit, name: str, by: str = "id") -> bool:
    return record(unit, by, name) is not None


def is_sealed(unit: Unit, tx: str) -> bool:
    """Whether any of its records is encrypted."""
    return any(
        body.startswith(PREFIX)
        for each in (_OPS, _GATES, _CASES)
        for (body,) in unit.rows(each, tx=tx, version=0)
    )


def owner(unit: Unit, kind: str, awaited: str, tenant: str | None) -> str | None:
    """The transaction that has a gate or a case."""
    return unit.value(_OWNER[kind][tenant is not None], id=awaited, tenant=tenant)  # type: ignore[no-any-return]


def journal(unit: Unit, tx: str, after: int, most: int) -> list[Row]:
    return unit.rows(_JOURNAL, tx=tx, after=after, most=most)


def _attach(ledger: Ledger, shared: Shared, rules: Rules, f: Facts, now: float) -> Facts:
    f.now, f.rules, f.shared = now, rules, shared
    shared.unit.on_commit.append(lambda: ledger.give_back(f))
    return f


def _revive(unit: Unit, f: Facts) -> None:
    """Put a pruned transaction back into the ordinary tables, as it was loaded."""
    tx, ops = f.stored_tx, [*filter(None, (f.stored_ops.get(op.id, op) for op in f.ops.values()))]
    assert tx
    unit.guard(op.terms.identity for op in ops if op.terms.identity)
    stubs.remove(unit, tx.id, ops)
    _write(unit, _t, None, _columns(tx), {"version": f.version, "active_at": None, "body": _body(tx)})
    totals.discount(unit, tx.tenant, "status", tx.status.value)
    for op in ops:
        row = {"tx": tx.id, "tenant": tx.tenant} | operations.columns(op)
        body = sealed(unit, tables.operations, op.to_row())
        _write(unit, tables.operations, None, row, {"version": f.version, "body": body})
    f.is_stub = False


def _write(unit: Unit, table: Table, stored: Message | None, row: Message, always: Message) -> None:
    if stored is None:
        unit.run(_INSERTS[table], **row, **always)
        return
    # SQLite rewrites each index whose column is named, even if its value stays the same.
    changes = {name: value for name, value in row.items() if value != stored[name]} | always
    unit.run(update_by_id(table, tuple(changes)), id=row["id"], **changes)


def _columns(tx: Tx) -> Message:
    names = {"id": tx.id, "workflow": tx.workflow, "tenant": tx.tenant, "agent": tx.agent}
    return names | {"status": tx.status.value, "created_at": tx.created_at}


def _body(record: Frozen) -> str:
    return record.model_dump_json(exclude_defaults=True)
